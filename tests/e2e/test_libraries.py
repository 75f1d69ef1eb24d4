"""NCCL and XLA, on a GPU."""

import pytest
from conftest import PROGRAMS, PYTHON, needs, source_line

COLLECTIVES = PROGRAMS / "collectives.py"
# NCCL runs a small one within its kernel, and a large one through its table of functions.
SIZES = pytest.mark.parametrize("count", [1001, 3_000_001])


@needs("torch")
@SIZES
def test_all_gather_into_too_small_a_buffer(gpu, count):
    result = gpu.checked(PYTHON, COLLECTIVES, count, "bug")
    finding = result.finding
    assert (result.status, finding["kind"]) == (1, "out-of-bounds")
    assert finding["allocation"]["size"] == 4 * count - 16
    assert source_line(finding["stack"], COLLECTIVES).endswith("# CULPRIT")


@needs("torch")
def test_result_of_a_collective_is_read_before_its_wait(gpu):
    finding = gpu.checked(PYTHON, COLLECTIVES, 1001, "race").finding
    assert (finding["kind"], finding["other"]["call"]) == ("stream-race", "ncclAllReduce")
    assert source_line(finding["stack"], COLLECTIVES).endswith("# TOO EARLY")


@needs("torch")
@SIZES
def test_collectives_are_silent(gpu, count):
    result = gpu.checked(PYTHON, COLLECTIVES, count, "fixed")
    assert (result.status, result.stdout.splitlines()[-1]) == (0, "[2.0, 4.0]"), result
    assert [row for summary in result.summaries for row in summary["unchecked"]] == []


@needs("jax")
def test_command_buffers_are_silent(gpu):
    program = (PYTHON, PROGRAMS / "command_buffers.py")
    result = gpu.checked(*program)
    assert (result.status, result.stdout) == (0, gpu.native(*program).stdout), result
    assert result.summary["checked_launches"] == result.summary["launches"] > 0
