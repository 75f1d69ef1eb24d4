"""CUPTI's second view of the driver, and making way for its other users."""

from pathlib import Path

import pytest
from conftest import BUILD, CUBIN, LIBRARY, PROGRAMS, PYTHON, ROOT, needs

SCRIPT = PROGRAMS / "around.py"
WENT_AROUND = "its launch did not pass through cushadow"


@pytest.fixture
def cupti(run):
    if not run.is_gpu:
        return BUILD / "tests/fake_driver/libcupti.so.13"
    found = sorted(Path("/usr/local/cuda/").rglob("libcupti.so.1[0-9]"))
    return found[0] if found else pytest.skip("needs the toolkit's CUPTI")


def test_launch_that_went_around_is_unchecked(run, cupti):
    result = run.checked(PYTHON, SCRIPT, "one_launch", cupti)
    summary = result.summary
    assert (result.status, result.stdout) == (0, "[7, 8, 3, 4]\n"), result
    assert summary["unchecked"] == [{"kernel": "fill", "reason": WENT_AROUND, "launches": 1}]
    assert [summary[n] for n in ("checked_launches", "launches", "cupti_launches")] == [1, 2, 2]


@pytest.mark.parametrize(
    ("kernel", "options", "count"), [("own_kernel", [], None), ("", ["--fail-on-unchecked"], 8201)]
)
def test_late_launch_that_went_around_is_unchecked(run, cupti, kernel, options, count):
    summary = run.checked(PYTHON, SCRIPT, "late_launch", cupti, kernel, options=options).summary
    assert summary["unchecked"] == [{"kernel": "fill", "reason": WENT_AROUND, "launches": 1}]
    assert summary.get("cupti_launches") == count


def test_memory_and_modules_that_went_around_are_known(run, cupti):
    result = run.checked(PYTHON, SCRIPT, "allocation", options=[f"--cupti={cupti}"])
    assert result.stdout == "[1, 2, 3, 4]\n", result
    assert (result.finding["kind"], result.finding["allocation"]["size"]) == ("out-of-bounds", 16)


def test_code_that_the_driver_compiled_is_checked(run, cupti):
    assert run.checked(PYTHON, SCRIPT, "ptx", cupti).finding["kind"] == "out-of-bounds"


def test_ptx_is_checked_without_cupti(gpu):
    result = gpu.checked(PYTHON, SCRIPT, "ptx", options=["--cupti=off"])
    assert result.finding["kind"] == "out-of-bounds"


def test_captured_launches_are_not_counted(run, cupti):
    result = run.checked(PYTHON, PROGRAMS / "behaviours.py", "graph", options=[f"--cupti={cupti}"])
    assert (result.summary["cupti_launches"], result.summary["checked_launches"]) == (1, 7)


@pytest.mark.parametrize("way", ["subscribe_by_handle", "subscribe_by_symbol"])
def test_program_can_still_subscribe(run, cupti, way):
    result = run.checked(PYTHON, SCRIPT, way, cupti)
    assert (result.stdout, result.summary["checked_launches"]) == ("0\n", 2), result
    assert "cupti_launches" not in result.summary


@pytest.mark.unsanitized
@pytest.mark.unemulated
def test_resets_leave_no_buffers_behind_and_a_profiler_still_gets_its_own(run, cupti):
    result = run.checked(PYTHON, SCRIPT, "resets", cupti)
    kept, refusal, buffers = map(int, result.stdout.split())
    assert (kept <= 8, refusal, buffers, result.all_checked) == (True, 0, 3, True), result.stdout


@pytest.mark.parametrize(("option", "count"), [("auto", 1), ("off", None)])
def test_native_program_gets_the_toolkits(run, cupti, option, count):
    program = (BUILD / "tests/linked_client", "linked", CUBIN)
    result = run.checked(*program, options=[f"--cupti={option}", "--keep-going"])
    assert (result.status, result.summary.get("cupti_launches")) == (1, count)


def test_python_gets_none_that_it_did_not_load(run):
    assert "cupti_launches" not in run.checked(PYTHON, SCRIPT, "freed_argument").summary


def test_missing_cupti_is_a_warning(fake):
    result = fake.checked(PYTHON, SCRIPT, "freed_argument", options=["--cupti=/no/such.so"])
    assert "going on without CUPTI: /no/such.so" in result.stderr
    assert (result.status, result.summary["checked_launches"]) == (0, 1)


def test_injection_counts_and_warns_but_does_not_check(run, cupti):
    variables = {"CUDA_INJECTION64_PATH": str(LIBRARY), "CUSHADOW_OPTIONS": f"json={run.log}"}
    result = run.native(PYTHON, SCRIPT, "freed_argument", **variables)
    assert result.summary["unchecked"] == [{"kernel": "fill", "reason": WENT_AROUND, "launches": 1}]
    assert "NO KERNEL WILL BE CHECKED" in result.stderr
    assert "argument 0 of the unchecked kernel fill points into freed memory" in result.stderr


def test_injection_beside_the_preload_changes_nothing(run):
    result = run.checked(PYTHON, SCRIPT, "freed_argument", CUDA_INJECTION64_PATH=str(LIBRARY))
    assert (result.summary["checked_launches"], "WARNING" in result.stderr) == (1, False), result


@needs("torch")
@pytest.mark.parametrize("name", ["profiled", "profiled_after_a_reset"])
def test_profiler_sees_the_same_kernels(gpu, name):
    program = (PYTHON, PROGRAMS / "torch_programs.py", name, "fixed")
    native, checked = gpu.native(*program), gpu.checked(*program)
    assert checked.stdout == native.stdout
    assert "elementwise_kernel" in checked.stdout


@needs("torch")
@pytest.mark.parametrize("trainer", ["resnet50", "gpt2", "compiled", "tiny"])
def test_both_counts_agree_on_trainers(gpu, trainer):
    summaries = gpu.checked(PYTHON, ROOT / "benchmarks/train.py", trainer, 3).summaries
    busiest = max(summaries, key=lambda summary: summary["launches"])
    assert busiest["cupti_launches"] == busiest["launches"] == busiest["checked_launches"] > 0
