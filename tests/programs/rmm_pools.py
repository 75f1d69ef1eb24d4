"""Overruns between the buffers of RMM's pools. See marks.py."""

import sys

import rmm
from driver import Gpu, read
from marks import finds


def fill_first_of_two(bug):
    gpu = Gpu()
    first, _second = rmm.DeviceBuffer(size=1024), rmm.DeviceBuffer(size=1024)
    gpu.launch("fill", 2, 256, first.ptr, 256 + bug, 1)
    print(read(first.ptr, 256))


@finds("out-of-bounds", type="write", size=1024)
def pool(bug):
    rmm.reinitialize(pool_allocator=True, initial_pool_size=1 << 24)
    fill_first_of_two(bug)  # CULPRIT


@finds("out-of-bounds", type="write", size=1024)
def arena(bug):
    resource = rmm.mr.ArenaMemoryResource(rmm.mr.CudaMemoryResource(), arena_size=1 << 24)
    rmm.mr.set_current_device_resource(resource)
    fill_first_of_two(bug)  # CULPRIT


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2] == "bug")
