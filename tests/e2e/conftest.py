"""Runs client programs under the built library, on the fake driver and, if there is one, a GPU."""

import dataclasses
import functools
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import skips

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ.get("CUSHADOW_BUILD", ROOT / "build")).resolve()
PROGRAMS = ROOT / "tests/programs"
CUSHADOW = BUILD / "bin/cushadow"
LIBRARY = BUILD / "lib/libcushadow.so"

SITE = BUILD / "tests/site"  # Where the wheel is installed.
BUGS = PROGRAMS / "bugs.py"

SANITIZER = os.environ.get("CUSHADOW_SANITIZER")  # The runtime that the library then needs.
PYTHON = os.environ.get("PYTHON", sys.executable)

CUBIN = BUILD / "tests/kernels_sm90.cubin"
WORKOUT = (BUILD / "tests/workout", CUBIN)
OVERRUN = (PYTHON, PROGRAMS / "scenarios.py", "one_past_the_end", "bug")
UNSAMPLED = ("--mode=watch", "--watch-budget=0")

sys.path.insert(0, str(PROGRAMS))


@functools.cache
def has_hopper():
    if not shutil.which("nvidia-smi"):
        return False
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=False).stdout.startswith(
        "9.0"
    )


def needs(module):
    """Marks tests whose programs import a framework."""
    probe = f"import importlib.util as u; exit(not u.find_spec('{module}'))"
    missing = subprocess.run([PYTHON, "-c", probe], check=False).returncode != 0
    return pytest.mark.skipif(missing, reason=f"needs {module}")


def pytest_configure(config):
    config.pluginmanager.register(skips)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Comes before a test's other reasons, which matter only where there is a GPU."""
    if item.get_closest_marker("gpu") and not has_hopper():
        pytest.skip(skips.NO_GPU)
    if item.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip(skips.NOT_ALONE)


@dataclasses.dataclass
class Result:
    status: int
    stdout: str
    stderr: str
    findings: list
    summaries: list

    def __repr__(self):
        return f"status {self.status}\n{self.stderr}"

    @property
    def finding(self):
        assert len(self.findings) == 1, self
        return self.findings[0]

    @property
    def summary(self):
        assert len(self.summaries) == 1, self
        return self.summaries[0]

    @property
    def all_checked(self):
        """Whether there were launches, and none in any process went unchecked."""
        checked = sum(summary["checked_launches"] for summary in self.summaries)
        return checked == sum(summary["launches"] for summary in self.summaries) > 0


class Runner:
    def __init__(self, folder, is_gpu):
        self.is_gpu = is_gpu
        self.folder = folder
        self.python = PYTHON
        self.timeout = 150
        self.log = folder / "log.jsonl"
        self.environment = {
            **os.environ,
            "CUSHADOW_BUILD": str(BUILD),
            "PYTHONPATH": f"{PROGRAMS}:{SITE}",
        }
        for name in ("PYTEST_XDIST_WORKER", "PYTEST_ADDOPTS"):
            self.environment.pop(name, None)
        self.environment["XDG_CACHE_HOME"] = str(BUILD / "tests/cache")
        if SANITIZER:
            self.environment["LD_PRELOAD"] = SANITIZER
        if not is_gpu:
            self.environment["LD_LIBRARY_PATH"] = str(BUILD / "tests/fake_driver")

    def native(self, *command, **variables):
        self.log.unlink(missing_ok=True)
        if SANITIZER and "LD_PRELOAD" in variables:
            variables["LD_PRELOAD"] += f":{SANITIZER}"
        done = subprocess.run(
            [str(word) for word in command],
            env={**self.environment, **variables},
            cwd=self.folder,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=self.timeout,
            check=False,
        )
        records = (
            [json.loads(line) for line in self.log.read_bytes().splitlines()]
            if self.log.exists()
            else []
        )
        assert all(record["schema"] == 1 and record["pid"] > 0 for record in records)
        findings, summaries = (
            [r for r in records if r["type"] == kind] for kind in ("finding", "summary")
        )
        return Result(done.returncode, done.stdout, done.stderr, findings, summaries)

    def unchecked(self, *command, **variables):
        """For comparison. Left alone, JAX would take most of the GPU from tests beside this one."""
        return self.native(*command, XLA_PYTHON_CLIENT_PREALLOCATE="false", **variables)

    def checked(self, *command, options=(), **variables):
        return self.native(
            CUSHADOW, "run", f"--json={self.log}", *options, "--", *command, **variables
        )

    def preloaded(self, *command, options=""):
        return self.native(
            *command, LD_PRELOAD=str(LIBRARY), CUSHADOW_OPTIONS=f"json={self.log.name}:{options}"
        )


@pytest.fixture(params=["fake", pytest.param("real", marks=pytest.mark.gpu)])
def run(request, tmp_path):
    """A runner for each driver."""
    return Runner(tmp_path, request.param == "real")


@pytest.fixture
def fake(tmp_path):
    return Runner(tmp_path, False)


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu)])
def gpu(tmp_path):
    return Runner(tmp_path, True)


@pytest.fixture
def whole(run):
    """A runner whose `python` has PyTorch and Triton. The fake driver gives up on some kernels."""
    if run.is_gpu:
        return run
    if "CUSHADOW_TORCH" not in os.environ or SANITIZER:
        pytest.skip("needs CUSHADOW_TORCH")
    run.python, run.timeout = os.environ["CUSHADOW_TORCH"], 400
    drivers = run.environment["LD_LIBRARY_PATH"]
    run.environment["PYTHONPATH"] += f":{PROGRAMS / 'quick_python'}"
    run.environment.update(
        LD_PRELOAD=f"{drivers}/libcudart.so.13",
        CUSHADOW_OPTIONS="cupti=off",
        FAKE_GIVES_UP="1",
        FAKE_MEMORY="8192",
        TRITON_LIBCUDA_PATH=drivers,
        TRITON_CACHE_DIR=str(BUILD / "tests/cache/triton"),
        TORCHINDUCTOR_CACHE_DIR=str(BUILD / "tests/cache/inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
    )
    return run


def source_line(stack, file):
    """The text of the innermost line of `file` in a stack."""
    frame = next(frame for frame in stack if Path(frame["file"]).name == Path(file).name)
    return Path(file).read_text().splitlines()[frame["line"] - 1]
