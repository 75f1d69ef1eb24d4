"""The same bugs on the arrays of the framework that $FRAMEWORK names. See marks.py."""

import ctypes
import os
import sys
import time

from driver import Gpu, call, make, read
from marks import finds


def c10():
    from c10 import Allocator

    allocator = Allocator()
    return allocator.empty, lambda tensor: tensor.address


def torch():
    import torch

    return lambda size: torch.empty(size, dtype=torch.int8, device="cuda"), torch.Tensor.data_ptr


def torch_pool():
    import torch

    torch_pool.pool = torch.cuda.MemPool()

    def empty(size):
        with torch.cuda.use_mem_pool(torch_pool.pool):
            return torch.empty(size, dtype=torch.int8, device="cuda")

    return empty, torch.Tensor.data_ptr


def torch_pinned():
    import torch

    return lambda size: torch.empty(size, dtype=torch.int8, pin_memory=True), torch.Tensor.data_ptr


def cupy():
    import cupy

    return lambda size: cupy.empty(size, "int8"), lambda array: array.data.ptr


def cupy_pinned():
    import cupy

    return cupy.cuda.alloc_pinned_memory, lambda memory: memory.ptr


def cupy_into_torch():
    import cupy
    import torch

    return lambda size: torch.from_dlpack(cupy.empty(size, "int8")), torch.Tensor.data_ptr


def jax():
    import jax
    import numpy

    def empty(size):
        return jax.device_put(numpy.zeros(size, "int8")).block_until_ready()

    return empty, lambda array: array.unsafe_buffer_pointer()


def numba():
    from numba import cuda

    def address(array):
        return array.__cuda_array_interface__["data"][0]

    return lambda size: cuda.device_array(size, "int8"), address


def let_other_threads_free():
    time.sleep(0.2)


@finds("out-of-bounds", size=100)
def overrun(gpu, empty, address, bug):
    array = empty(100)  # ALLOCATED
    gpu.launch("fill", 1, 32, address(array), 25 + bug, 1)  # CULPRIT
    return read(address(array), 25)


@finds("use-after-free", size=128)
def stale_pointer(gpu, empty, address, bug):
    old = empty(128)  # ALLOCATED
    stale = address(old)
    del old
    let_other_threads_free()
    new = [empty(128) for _ in range(20)]
    gpu.launch("fill", 1, 32, stale if bug else address(new[0]), 32, 1)  # CULPRIT
    return read(address(new[0]), 32)


@finds("invalid-copy", size=100)
def copy_too_long(_gpu, empty, address, bug):
    array = empty(100)  # ALLOCATED
    call("cuMemcpy", address(array), bytes(101), 100 + bug)  # CULPRIT
    return read(address(array), 25)


@finds("invalid-free", size=100)
def freed_behind_its_back(_gpu, empty, address, bug):
    array = empty(100)  # ALLOCATED
    call("cuMemFree_v2", address(array) + 4 if bug else 0)  # CULPRIT


@finds("stream-race", size=128)
def side_stream(gpu, empty, address, bug):
    array, side = empty(128), make("cuStreamCreate", 1)  # ALLOCATED
    gpu.launch("fill", 1, 32, address(array), 32, 1, stream=side)  # CULPRIT
    if not bug:
        call("cuStreamSynchronize", side)
    del array
    let_other_threads_free()
    return len([empty(128) for _ in range(20)])  # REISSUED


@finds("wrong-device", size=128)
def missing_guard(gpu, empty, address, bug):
    array = empty(128)  # ALLOCATED
    ctypes.CDLL(os.environ["RUNTIME"]).cudaSetDevice(bug)  # SWITCHED
    gpu.launch("fill", 1, 32, address(array), 32, 1)  # CULPRIT
    return read(address(array), 32)


if __name__ == "__main__":
    arrays = globals()[os.environ["FRAMEWORK"]]()
    print(globals()[sys.argv[1]](Gpu(), *arrays, int(sys.argv[2] == "bug")))
