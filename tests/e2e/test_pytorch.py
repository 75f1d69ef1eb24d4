"""Stock PyTorch on a GPU."""

import pytest
from conftest import PROGRAMS, PYTHON, needs, source_line

SCRIPT = PROGRAMS / "torch_programs.py"

pytestmark = needs("torch")


def marker(stack):
    return source_line(stack, SCRIPT).rpartition("# ")[2]


@pytest.mark.parametrize(
    "setting",
    [
        {},
        {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
        {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
        {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ],
    ids=["default", "expandable", "async", "uncached"],
)
def test_overrun_names_the_tensor_and_both_lines(gpu, setting):
    result = gpu.checked(PYTHON, SCRIPT, "one_element_too_many", "bug", **setting)
    finding = result.finding
    assert (result.status, finding["kind"], finding["kernel"]) == (1, "out-of-bounds", "add_one")
    assert finding["allocation"]["size"] == 2002
    assert (marker(finding["stack"]), marker(finding["allocation"]["stack"])) == (
        "CULPRIT",
        "ALLOCATED",
    )
    assert "0 bytes past the end of argument 1" in result.stderr
    assert "site-packages" not in result.stderr


def test_plain_preload(gpu):
    result = gpu.preloaded(PYTHON, SCRIPT, "one_element_too_many", "bug")
    assert (result.status, marker(result.finding["stack"])) == (1, "CULPRIT")


def test_backward_launch_names_its_forward_line(gpu):
    finding = gpu.checked(PYTHON, SCRIPT, "in_backward", "bug").finding
    assert (marker(finding["stack"]), marker(finding["forward_stack"])) == ("CULPRIT", "FORWARD")


def test_free_inside_the_pool(gpu):
    finding = gpu.checked(PYTHON, SCRIPT, "freed_inside_the_pool", "bug").finding
    assert (finding["kind"], marker(finding["allocation"]["free_stack"])) == (
        "use-after-free",
        "FREED",
    )


def test_tensor_map_built_in_the_kernel(gpu):
    finding = gpu.checked(PYTHON, SCRIPT, "map_built_in_the_kernel", "bug").finding
    assert (marker(finding["stack"]), marker(finding["allocation"]["stack"])) == (
        "CULPRIT",
        "ALLOCATED",
    )


def test_finding_in_a_forked_worker(gpu):
    result = gpu.checked(PYTHON, SCRIPT, "worker_that_leaves", "bug")
    assert (result.status, result.finding["kind"]) == (1, "out-of-bounds")


@pytest.mark.parametrize(
    "name",
    [
        "in_backward",
        "out_of_memory",
        "odd_shapes",
        "graphs_in_one_pool",
        "reduce_overhead",
        "map_built_in_the_kernel",
    ],
)
def test_correct_program_is_silent_and_exact(gpu, name):
    native = gpu.native(PYTHON, SCRIPT, name, "fixed")
    result = gpu.checked(PYTHON, SCRIPT, name, "fixed")
    assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
    assert result.all_checked, result
