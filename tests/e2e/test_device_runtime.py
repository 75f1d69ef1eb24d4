"""Kernels that allocate memory, and kernels that launch kernels."""

import subprocess

import pytest
from builds import BUILDS, needs_nvcc, nvcc
from conftest import PROGRAMS, PYTHON, ROOT

pytestmark = needs_nvcc

HEAP = ROOT / "tests/kernels/heap.cu"
PARENT = PROGRAMS / "parent_overrun.cu"
SUMS = {
    "grows_in_place": 640,
    "past_the_end": 1536,
    "before_the_start": 320,
    "some_allocate": 406,
    "in_a_later_kernel": 512,
    "some_free": 512,
    "after_the_free": 555,
}
BUGS = {  # The kind, the block's size, and the offset in it.
    "past_the_end": ("out-of-bounds", 100, 100),
    "before_the_start": ("out-of-bounds", 16, -4),
    "in_a_later_kernel": ("out-of-bounds", 148, 148),
    "after_the_free": ("use-after-free", 148, 0),
}


def offset_of(finding):
    return int(finding["access"]["address"], 16) - int(finding["allocation"]["address"], 16)


def heap_program(runner, build):
    cubin = runner.folder / "kernels.cubin"
    link = ["-dlink"] if build == "rdc" else []
    subprocess.run([*nvcc(build), *link, "-cubin", HEAP, "-o", cubin], check=True)
    return PYTHON, PROGRAMS / "heap.py", cubin


@pytest.mark.parametrize("build", ["plain", "debug", "rdc"])
def test_blocks_from_malloc_have_exact_bounds(run, build):
    program = heap_program(run, build)
    correct = run.checked(*program, 0, *SUMS, options=["--fail-on-unchecked"])
    assert correct.stdout == "".join(f"{name} {total}\n" for name, total in SUMS.items()), correct
    assert (correct.status, correct.findings) == (0, []), correct

    result = run.checked(*program, 1, *SUMS, options=["--keep-going"])
    found = {}
    for each in result.findings:
        block = each["allocation"]
        assert (block["memory"], each["access"]["thread"]) == ("device-heap", [37, 0, 0]), result
        assert block["stack"], result
        found[each["kernel"]] = each["kind"], block["size"], offset_of(each)
    assert found == BUGS, result


def test_blocks_of_an_unchecked_kernel_are_listed_not_reported(run):
    program = heap_program(run, "plain")
    options = ["--kernel-name=kns=in_a_later_kernel"]
    result = run.checked(*program, 0, "some_allocate", "in_a_later_kernel", options=options)
    assert (result.status, result.findings) == (0, []), result
    (row,) = result.summary["partly_checked"]
    assert row["kernel"] == "in_a_later_kernel" and "malloc in a kernel" in row["reason"]


@pytest.mark.parametrize("arguments", [[], ["graph"]], ids=["eager", "graph"])
@pytest.mark.parametrize("build", BUILDS)
def test_kernel_that_launches_another_is_checked(gpu, build, arguments):
    program = gpu.folder / "parent"
    subprocess.run([*nvcc(build), "-rdc=true", PARENT, "-o", program], check=True)
    result = gpu.checked(program, *arguments)
    finding = result.finding
    assert (finding["kind"], offset_of(finding)) == ("out-of-bounds", 128), result
    assert finding["kernel"] == "Parent(int*, int)"
    (row,) = result.summary["partly_checked"]
    assert row["reason"] == "the kernels that it launches run unchecked"
