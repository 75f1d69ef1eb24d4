"""What makes the driver see each array of RMM and TensorFlow, mostly with stand-ins."""

import sys

import pytest
from conftest import PROGRAMS, PYTHON, needs
from marked import bugs_in, check_bug, check_fix

POOL, RMM = "PoolMemoryResource", PROGRAMS / "rmm_pools.py"


def printed(fake, source, **variables):
    fake.environment["PYTHONPATH"] += f":{PROGRAMS / 'stand_ins'}:{fake.folder}"
    result = fake.checked(PYTHON, "-c", f"import driver; driver.Gpu(); {source}", **variables)
    assert result.status == 0, result
    return result.stdout.strip(), result.summary["fallbacks"]


@pytest.mark.parametrize(
    ("source", "made"),
    [
        (f"print({POOL}(CudaMemoryResource()))", f"{POOL}[Async[], {sys.maxsize}]"),
        (f"print({POOL}(ManagedMemoryResource(), 1, '2KB'))", f"{POOL}[Managed[], 2000]"),
        (f"print({POOL}(CudaMemoryResource(), initial_pool_size=1).get_upstream())", "Cuda[]"),
        (
            "print(ArenaMemoryResource(CudaMemoryResource(), arena_size='1.5 KiB'))",
            "ArenaMemoryResource[Async[], 1536]",
        ),
        ("rmm.reinitialize(); print(resources)", "{0: Cuda[]}"),
        (
            "rmm.reinitialize(pool_allocator=True, maximum_pool_size=7, devices=[1], logging=True);"
            "print(resources, rmm._cuda.gpu.current)",
            f"{{1: Logging[{POOL}[Async[], 7], None]}} [0, 1, 0]",
        ),
    ],
)
def test_rmm_allocates_from_the_driver(fake, source, made):
    assert printed(fake, f"import rmm; from rmm.mr import *; {source}") == (made, [])


@needs("rmm")
@pytest.mark.parametrize("name", bugs_in(RMM))
def test_overrun_between_rmms_buffers(gpu, name):
    check_bug(gpu, RMM, name)
    check_fix(gpu, RMM, name)


def test_tensorflow_allocates_from_the_driver(fake):
    (fake.folder / "tensorflow").mkdir()
    show = "import os; print(os.environ['TF_GPU_ALLOCATOR'])"
    (fake.folder / "tensorflow/__init__.py").write_text(show)
    assert printed(fake, "import tensorflow") == ("cuda_malloc_async", [])
    chosen, (reason,) = printed(fake, "import tensorflow", TF_GPU_ALLOCATOR="bfc")
    assert (chosen, "TensorFlow" in reason) == ("bfc", True)
