"""Usage: behaviours.py NAME. Programs for what is not a single bug with a fixed form."""

import ctypes
import sys
import threading
import time

from driver import Gpu, array, call, empty, make, read, tensor_map, zeros


def several_bugs(gpu):
    table, out = array([5] * 8), array([1] * 16)
    ids = array([0, 8, 1, 1 << 30], "q")
    for _ in range(3):
        gpu.launch("gather", 1, 4, table, ids, out)
    neighbour = array([9] * 8)
    gpu.launch("shifted_base", 1, 1, table, (neighbour - table) // 4)
    print(read(out, 4), read(neighbour, 2))


def refused_copies(gpu):
    """Each must leave zeros, and complete its barrier."""
    out, source = zeros(32), array([7] * 16)
    for plain in (0, source):
        gpu.launch("tile_load", 1, 1, tensor_map(source, 8, 1 << 24), plain, 0, 1 << 23, out, 0)
        print(set(read(out, 32)))
    gpu.launch("shared_sums", 1, 32, out, 1 << 10)
    print(read(out, 1))


def every_thread_wrong(gpu):
    gpu.launch("fill", int(sys.argv[2]), 256, zeros(1), 1 << 30, 0)
    call("cuCtxSynchronize")


def no_access(gpu):
    gpu.launch("no_access", 1, 1)
    call("cuCtxSynchronize")


def unsupported(gpu):
    out = zeros(4)
    gpu.launch("fill", 1, 1, out, 1, 0)
    gpu.load("linked_sm90.cubin")
    for _ in range(2):
        gpu.launch("replace_storer", 1, 1, out)
    print(read(out, 4))


def unchecked_with_freed_argument(gpu):
    out = zeros(4)
    call("cuMemFree_v2", out)
    gpu.load("linked_sm90.cubin")
    gpu.launch("replace_storer", 1, 1, out)


def graph(gpu):
    out, stream, captured = zeros(4), make("cuStreamCreate", 1), ctypes.c_uint64()
    call("cuStreamBeginCapture_v2", stream, 0)
    for value in (1, 2):
        gpu.launch("fill", 1, 4, out, 4, value, stream=stream)
    call("cuStreamEndCapture", stream, ctypes.byref(captured))
    executable = make("cuGraphInstantiateWithFlags", captured, 0)
    for _ in range(3):
        call("cuGraphLaunch", executable, stream)
    gpu.launch("fill", 1, 1, out, 1, 7, stream=stream)
    call("cuStreamSynchronize", stream)
    print(read(out, 4))


def refused_launch(gpu):
    try:
        gpu.launch("fill", 1, 2048, zeros(1), 1, 0)
    except RuntimeError as error:
        print(error)


def address_range(_gpu):
    size = ctypes.c_size_t()
    make("cuMemGetAddressRange_v2", ctypes.byref(size), empty(1024))
    print(size.value)


def threads(gpu):
    context = make("cuCtxGetCurrent")
    results = {}

    def work(number):
        call("cuCtxSetCurrent", context)
        for _ in range(25):
            row = zeros(4)
            table = array([row], "Q")
            gpu.launch("through_table", 1, 1, table, 3)
            gpu.launch("fill", 1, 4, row, 3, number)
            results[number] = read(row, 4)
            for block in (row, table):
                call("cuMemFree_v2", block)

    workers = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    print(sorted(results.items()))


def never_waits(gpu):
    gpu.launch("fill", 1, 32, zeros(8), 9, 0)
    time.sleep(60)


def waits_for_a_later_launch(gpu):
    flag, first, second = zeros(1), make("cuStreamCreate", 1), make("cuStreamCreate", 1)
    waiter, setter = gpu.function("wait_for"), gpu.function("fill")
    gpu.launch(waiter, 1, 1, flag, stream=first)
    gpu.launch(setter, 1, 1, flag, 1, 1, stream=second)
    call("cuCtxSynchronize")
    gpu.launch(setter, 1, 1, flag, 1, 2)
    print(read(flag, 1))


def launches_around_a_wait(gpu):
    row = zeros(1)
    gpu.launch("fill", 1, 1, row, 1, 1)
    gpu.launch("fill", 1, 1, row, 1, 2)
    call("cuCtxSynchronize")
    gpu.launch("fill", 1, 1, row, 1, 3)
    print(read(row, 1))


def large_table(gpu):
    gpu.load("linked_sm90.cubin")
    row = zeros(4)
    for at, which in enumerate((17, 19, 17, 19, 19)):
        gpu.launch("by_large_table", 1, 1, row, at, which)
        print(read(row, 4), flush=True)


def large_table_in_the_same_file(gpu):
    gpu.load("linked_sm90.cubin")
    row = zeros(4)
    for at, which in ((0, 17), (4, 20)):
        gpu.launch("beside_large_table", 1, 1, row, at, which)
        print(read(row, 4), flush=True)


def large_table_with_a_namesake(gpu):
    gpu.load("linked_sm90.cubin")
    gpu.launch("by_large_table", 1, 1, zeros(4), 4, 24)


def mixed_table(gpu):
    gpu.load("linked_sm90.cubin")
    row = zeros(4)
    for at in (0, 4):
        gpu.launch("by_mixed_table", 1, 1, row, at, 0)
        read(row, 4)


def function_in_no_table(gpu):
    gpu.load("linked_sm90.cubin")
    row = zeros(4)
    gpu.launch("replace_storer", 1, 1, row)
    for _ in range(2):
        gpu.launch("by_table", 1, 4, row, 0)
        print(read(row, 4))


def separate_printing(gpu):
    gpu.load("linked_sm90.cubin")
    gpu.launch("greet", 1, 1, array([5]))
    call("cuCtxSynchronize")


if __name__ == "__main__":
    globals()[sys.argv[1]](Gpu())
