"""What autotuners choose by timing twins must not reach native runs."""

import json

from conftest import PYTHON, ROOT, needs

TUNE = PYTHON, ROOT / "benchmarks/winners.py", "triton", "inductor"
STAND_IN = """
import os
class FileCacheManager:
    def _make_path(self, filename):
        return os.path.abspath(filename)
"""
USE = """
import os, sys, driver
from triton.runtime.cache import FileCacheManager
driver.Gpu()
path = FileCacheManager()._make_path(sys.argv[1])
print(open(path).read() if os.path.exists(path) else None)
if sys.argv[2:]:
    open("draft", "w").write(sys.argv[2])
    os.replace("draft", path)
"""


def test_choices_go_only_from_native_runs_to_checked_ones(fake):
    (package := fake.folder / "triton/runtime").mkdir(parents=True)
    for folder in (package, package.parent):
        (folder / "__init__.py").touch()
    (package / "cache.py").write_text(STAND_IN)
    turns = [
        (fake.checked, "k.autotune.json skewed", "None"),
        (fake.checked, "k.autotune.json", "skewed"),
        (fake.native, "k.autotune.json true", "None"),
        (fake.checked, "k.autotune.json skewed", "true"),
        (fake.native, "k.autotune.json", "true"),
        (fake.checked, "k.cubin code", "None"),
        (fake.native, "k.cubin", "code"),
    ]
    for start, arguments, seen in turns:
        assert start(PYTHON, "-c", USE, *arguments.split()).stdout == f"{seen}\n", arguments


@needs("triton")
def test_real_caches(gpu):
    gpu.timeout = 300
    caches = {"TORCHINDUCTOR_CACHE_DIR": f"{gpu.folder}/i", "TRITON_CACHE_DIR": f"{gpu.folder}/t"}
    patterns = "**/*.autotune.json", "**/*.best_config", "i/fxgraph/*/*", "i/aotautograd/*"

    def stored(suffix):
        found = (gpu.folder.glob(pattern + suffix) for pattern in patterns)
        return [any(suffix or path.suffix != ".cushadow" for path in each) for each in found]

    checked = gpu.checked(*TUNE, **caches)
    assert checked.status == 0 and checked.all_checked, checked
    assert (stored(""), stored(".cushadow")) == ([False] * 4, [True] * 4)
    native = gpu.unchecked(*TUNE, **caches)
    assert stored("") == [True] * 4
    assert json.loads(gpu.checked(*TUNE, **caches).stdout) == json.loads(native.stdout)
