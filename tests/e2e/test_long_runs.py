"""Memory stays flat, and a launch does not slow down among many tensors."""

import os
import re

import pytest
from conftest import BUILD, CUBIN, PYTHON, Runner

SOAK = (BUILD / "tests/soak", CUBIN)
pytestmark = pytest.mark.unsanitized

EVER_NEW_PYTHON = """
import bugs
bugs.gpu()
block = bugs.zeros(8)
for step in range(200_000):
    exec(compile("\\n" * (step % 50) + "bugs.fill(block, 8)", f"cell{step // 50}", "exec"))
    if step in (119_999, 199_999):
        print(int(open("/proc/self/statm").read().split()[1]) >> 8)
bugs.call("cuMemFree_v2", block)
bugs.read(block, 1)
"""


@pytest.fixture(params=["fake", pytest.param("real", marks=[pytest.mark.gpu, pytest.mark.alone])])
def run(request, tmp_path):
    """Other tests would show in the GPU's memory and in the times."""
    return Runner(tmp_path, request.param == "real")


def readings(result):
    """Host and GPU memory in MiB, at each tenth of the run."""
    return [[*map(int, pair)] for pair in re.findall(r"host (\d+) MiB, GPU (\d+)", result.stdout)]


@pytest.mark.parametrize("mode", ["full", "watch"])
def test_ever_new_shapes_stacks_and_kernels(run, mode):
    options = [f"--mode={mode}", f"--cache={run.folder}"]
    result = run.checked(*SOAK, "long", 400_000, options=options, FAKE_SKIPS_KERNELS="1")
    memory = readings(result)
    assert (result.status, result.summary["launches"]) == (0, 400_000), result
    assert result.all_checked  # In watch mode too, since each shape is new.
    # Memory dips whenever a full table is cleared, so the halves' peaks are compared.
    assert all(max(each[5:]) - max(each[:5]) <= 6 for each in zip(*memory)), result.stdout
    assert len(memory) == 10


def test_unloaded_kernels_leave_no_more_gpu_memory_taken_than_natively(run):
    command = (*SOAK, "kernels", 6000)
    native = run.native(*command, FAKE_SKIPS_KERNELS="1")
    result = run.checked(*command, options=[f"--cache={run.folder}"], FAKE_SKIPS_KERNELS="1")
    assert (native.status, result.status, result.all_checked) == (0, 0, True), result
    natively, checked = (readings(each)[9][1] - readings(each)[1][1] for each in (native, result))
    assert checked <= natively + 4, (native.stdout, result.stdout)


def test_entries_in_the_cache_take_no_memory(fake):
    def memory(cache):
        result = fake.checked(*SOAK, "kernels", 10, options=[f"--cache={cache}"])
        assert (result.status, result.all_checked) == (0, True), result
        return readings(result)[9][0]

    crowded = fake.folder / f"crowded/twins-{os.geteuid()}"
    crowded.mkdir(mode=0o700, parents=True)
    for number in range(40_000):
        (crowded / f"{number:032x}.entry").touch()
    assert memory(crowded.parent) - memory(fake.folder / "empty") <= 4


def test_unchecked_launches_do_not_keep_unloaded_modules(fake):
    variables = {"FAKE_SKIPS_KERNELS": "1", "FAKE_BREAKS_IN": "self_test"}
    result = fake.checked(*SOAK, "kernels", 1000, options=[f"--cache={fake.folder}"], **variables)
    assert (result.summary["launches"], result.summary["checked_launches"]) == (1000, 0), result
    assert readings(result)[9][0] - readings(result)[1][0] <= 12, result.stdout


@pytest.mark.parametrize(
    ("kind", "rounds"),
    [
        ("contexts", 400),
        ("libraries", 400),
        ("streams", 200_000),
        ("mappings", 200_000),
        ("pinned", 200_000),
    ],
)
def test_objects_of_the_driver_come_and_go(fake, kind, rounds):
    command = (BUILD / "tests/churn", CUBIN, kind, rounds)
    result = fake.checked(*command, FAKE_SKIPS_KERNELS="1", FAKE_PINS_PAGES="1")
    assert (result.status, result.summary["launches"], result.all_checked) == (0, rounds, True)
    memory = readings(result)
    assert all(late - early <= 8 for early, late in zip(memory[5], memory[9])), result.stdout


def test_ever_new_python_stacks_spare_the_first_and_the_latest(fake):
    result = fake.checked(PYTHON, "-c", EVER_NEW_PYTHON, FAKE_SKIPS_KERNELS="1")
    early, late = map(int, result.stdout.split())
    assert late - early <= 8
    allocation = result.finding["allocation"]
    lines = [
        [f["line"] for f in allocation[key] if f["file"] == "<string>"]
        for key in ("stack", "free_stack")
    ]
    assert lines == [[4], [9]]


def test_launch_among_a_million_tensors(run):
    few, many = (
        run.checked(*SOAK, "live", count, FAKE_SKIPS_KERNELS="1") for count in (1000, 1_000_000)
    )
    assert many.all_checked and int(many.stdout) < 3 * int(few.stdout) + 1000
