"""Frees, and the reuse of freed memory. See marks.py."""

import ctypes
import sys

from driver import BUILD, Gpu, call, capturing, empty, make, read, zeros
from marks import finds

NON_BLOCKING = 1


def stream(flags=NON_BLOCKING):
    return make("cuStreamCreate", flags)


def event_after(work):
    event = make("cuEventCreate", 0)
    call("cuEventRecord", event, work)
    return event


@finds("invalid-free", size=40, says="is freed again", type="free")
def freed_twice(_gpu, bug):
    first = empty(40)  # ALLOCATED
    call("cuMemFree_v2", first)  # FREED
    second = empty(40)  # It would have the same address.
    call("cuMemFree_v2", first if bug else second)  # CULPRIT


@finds("invalid-free", size=100 << 20, says="is freed again")
def too_large_for_quarantine_and_freed_twice(_gpu, bug):
    block = empty(100 << 20)  # ALLOCATED
    call("cuMemFree_v2", block)  # FREED
    call("cuMemFree_v2", block if bug else 0)  # CULPRIT


@finds("invalid-free", size=400, says="256 bytes into")
def interior_free(_gpu, bug):
    block = empty(400)  # ALLOCATED
    call("cuMemFree_v2", block + 256 * bug)  # CULPRIT


@finds("invalid-free", size=40, says="cannot be freed by this call", call="cuMemFreeHost")
def device_memory_freed_as_pinned(_gpu, bug):
    block = empty(40)  # ALLOCATED
    call("cuMemFreeHost" if bug else "cuMemFree_v2", block)  # CULPRIT


@finds("invalid-free", size=4096, memory="pinned")
def registered_memory_freed_as_pinned(_gpu, bug):
    data = ctypes.create_string_buffer(4096)
    call("cuMemHostRegister_v2", data, 4096, 0)  # ALLOCATED
    call("cuMemFreeHost" if bug else "cuMemHostUnregister", data)  # CULPRIT


@finds("invalid-free", says="is in no allocation")
def host_memory_freed(_gpu, bug):
    call("cuMemFree_v2", ctypes.create_string_buffer(64) if bug else 0)  # CULPRIT


@finds("use-after-free", size=128)
def stale_pointer_after_new_allocations(gpu, bug):
    old = empty(128)  # ALLOCATED
    call("cuMemFree_v2", old)  # FREED
    new = [zeros(32) for _ in range(20)]
    gpu.launch("fill", 1, 32, old if bug else new[0], 32, 1)  # CULPRIT
    return read(new[0], 32)


@finds("use-after-free", size=1_500_000)
def stale_pointer_to_a_block_that_was_used_before(gpu, bug):
    for _ in range(100):
        call("cuMemFree_v2", empty(1_500_000))
    old = empty(1_500_000)  # ALLOCATED
    call("cuMemFree_v2", old)  # FREED
    new = empty(1_500_000)
    gpu.launch("fill", 1, 32, old if bug else new, 32, 1)  # CULPRIT
    return read(new, 32)


@finds("use-after-free", size=128, memory="pooled")
def stale_pointer_into_a_stream_ordered_pool(gpu, bug):
    old = make("cuMemAllocAsync", 128, 0)  # ALLOCATED
    call("cuMemFreeAsync", old, 0)  # FREED
    new = make("cuMemAllocAsync", 128, 0)
    gpu.launch("fill", 1, 32, old if bug else new, 32, 1)  # CULPRIT
    return read(new, 32)


@finds("stream-race", size=128, kernel="fill")
def freed_on_another_stream(gpu, bug):
    main, side = stream(), stream()
    block = make("cuMemAllocAsync", 128, main)  # ALLOCATED
    call("cuStreamSynchronize", main)
    gpu.launch("fill", 1, 32, block, 32, 1, stream=side)  # CULPRIT
    if not bug:
        call("cuStreamWaitEvent", main, event_after(side), 0)
    call("cuMemFreeAsync", block, main)  # FREED
    make("cuMemAllocAsync", 128, main)  # REISSUED


class Arena:
    """A pool of the program's own, which declares its blocks."""

    def __init__(self):
        self.header = ctypes.CDLL(BUILD / "tests/libarena.so")
        self.base = empty(2 << 20)

    def take(self, offset, size, work=None):
        words = ctypes.c_uint64(self.base + offset), ctypes.c_uint64(size)
        if work is None:
            self.header.allocated(*words)
        else:
            self.header.allocated_for_stream(*words, ctypes.c_uint64(work))
        return self.base + offset

    def give_back(self, block):
        self.header.freed(ctypes.c_uint64(block))


@finds("out-of-bounds", size=100)
def declared_block_overrun(gpu, bug):
    arena = Arena()
    block = arena.take(256, 100)  # ALLOCATED
    gpu.launch("fill", 1, 32, block, 25 + bug, 1)  # CULPRIT
    return read(block, 25), call("cuMemFree_v2", arena.base)


@finds("invalid-free", size=100, call="cushadow_freed")
def declared_block_freed_twice(_gpu, bug):
    arena = Arena()
    block = arena.take(0, 100)  # ALLOCATED
    arena.give_back(block)  # FREED
    arena.give_back(block if bug else 0)  # CULPRIT


@finds("stream-race", size=128, call="cuMemsetD32Async")
def memset_races_with_reuse(_gpu, bug):
    arena, main, side = Arena(), stream(), stream()
    block = arena.take(0, 128, main)  # ALLOCATED
    call("cuMemsetD32Async", block, 0, 32, side if bug else main)  # CULPRIT
    arena.give_back(block)  # FREED
    arena.take(64, 16, main)  # REISSUED


@finds("stream-race", size=128, kernel="fill")
def replay_races_with_reuse(gpu, bug):
    arena, main, side, graph = Arena(), stream(), stream(), ctypes.c_uint64()
    block = arena.take(0, 128, main)  # ALLOCATED
    with capturing(graph) as capture:
        gpu.launch("fill", 1, 32, block, 32, 1, stream=capture)  # RECORDED
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, side if bug else main)  # CULPRIT
    arena.give_back(block)  # FREED
    arena.take(0, 128, main)  # REISSUED


if __name__ == "__main__":
    print(globals()[sys.argv[1]](Gpu(), int(sys.argv[2] == "bug")))
