"""Each kind of bug in each framework, and correct programs that come close to one, on a GPU."""

import glob
import subprocess

import pytest
from conftest import PROGRAMS, PYTHON, needs
from marked import bugs_in, check_bug, check_fix

BUGS, CORRECT = PROGRAMS / "frameworks.py", PROGRAMS / "correct.py"
CONFIGURATION = "PYTORCH_CUDA_ALLOC_CONF"
# The arrays of frameworks.py, their environment, and the bugs that they cannot have or show.
ARRAYS = {
    "torch": ("torch", {}, ()),
    "torch_expandable": ("torch", {CONFIGURATION: "expandable_segments:True"}, ()),
    "torch_async": ("torch", {CONFIGURATION: "backend:cudaMallocAsync"}, ()),
    "torch_pool": ("torch_pool", {}, ("stale_pointer",)),
    "torch_pinned": ("torch_pinned", {}, ("missing_guard",)),
    "cupy": ("cupy", {}, ()),
    "cupy_pinned": ("cupy_pinned", {}, ("missing_guard",)),
    "cupy_into_torch": ("cupy_into_torch", {}, ()),
    "jax": ("jax", {}, ()),
    "numba": ("numba", {}, ("side_stream",)),
}
NEEDS = {name: needs(name) for name in ("torch", "cupy", "jax", "numba")}


def shared_runtime():
    script = "import site; print(*site.getsitepackages())"
    folders = subprocess.check_output([PYTHON, "-c", script], text=True).split()
    found = [path for each in folders for path in glob.glob(f"{each}/nvidia/*/lib/libcudart.so.*")]
    return found[0] if found else "libcudart.so"


@pytest.mark.parametrize(
    ("arrays", "name"),
    [
        pytest.param(arrays, name, marks=NEEDS[arrays.split("_")[0]])
        for arrays, (_, _, impossible) in ARRAYS.items()
        for name in bugs_in(BUGS)
        if name not in impossible
    ],
)
def test_bug_is_found_and_its_fix_is_silent(gpu, arrays, name):
    framework, variables, _ = ARRAYS[arrays]
    gpu.environment.update(variables, FRAMEWORK=framework, RUNTIME=shared_runtime())
    options = ["--virtual-devices=2"] * (name == "missing_guard")
    check_bug(gpu, BUGS, name, options=options)
    check_fix(gpu, BUGS, name, options=options)


def check_correct(gpu, name, options=(), **variables):
    native = gpu.unchecked(PYTHON, CORRECT, name, **variables)
    result = gpu.checked(PYTHON, CORRECT, name, options=options, **variables)
    assert native.status == 0, native
    assert (result.status, result.findings, result.stdout) == (0, [], native.stdout), result
    assert result.all_checked, result
    return result


@NEEDS["torch"]
@pytest.mark.parametrize(
    "name",
    [
        "data_loader",
        "prefetching",
        "unrelated_streams",
        "checkpointing",
        "memory_history",
        "recurrent",
        "products_through_pointers",
        "shared_between_processes",
        pytest.param("offloading", marks=needs("accelerate")),
        pytest.param("flax_training", marks=needs("flax")),
        pytest.param("cupy_solvers", marks=NEEDS["cupy"]),
        pytest.param("two_frameworks", marks=NEEDS["cupy"]),
        pytest.param("numba_arrays", marks=NEEDS["numba"]),
        pytest.param("numba_grid_sync", marks=NEEDS["numba"]),
    ],
)
def test_correct_program_is_silent(gpu, name):
    check_correct(gpu, name)


@NEEDS["torch"]
@pytest.mark.parametrize("arrays", ["torch_expandable", "torch_async"])
def test_prefetching_is_silent_with_other_allocators(gpu, arrays):
    check_correct(gpu, "prefetching", **ARRAYS[arrays][1])


@NEEDS["torch"]
@pytest.mark.parametrize("arrays", ["torch", "torch_expandable", "torch_async"])
def test_model_split_over_virtual_devices(gpu, arrays):
    result = check_correct(gpu, "split_model", ["--virtual-devices=2"], **ARRAYS[arrays][1])
    assert "cuda:1" in result.stderr


@NEEDS["torch"]
def test_nccl_between_virtual_devices_is_refused_clearly(gpu):
    script = "import torch; torch.cuda.nccl.all_reduce([torch.ones(1, device=n) for n in (0, 1)])"
    result = gpu.checked(PYTHON, "-c", script, options=["--virtual-devices=2"])
    assert result.status != 0 and "NCCL cannot run between virtual devices" in result.stderr


@NEEDS["torch"]
@pytest.mark.alone
def test_program_that_fills_the_card_still_runs(gpu):
    check_correct(gpu, "cache_from_free_memory")
