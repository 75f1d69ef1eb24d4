"""Uses of unwritten memory, and legal programs that look like them. See marks.py."""

import contextlib
import ctypes
import struct
import sys

from copies import box
from driver import (
    DriverError,
    Gpu,
    array,
    call,
    capturing,
    empty,
    graph_of,
    make,
    read,
    write,
    zeros,
)
from marks import finds

COUNT = 32
POISON = 0x7FF67FF6


def run(kernel, *arguments, threads=COUNT, stream=0):
    gpu.launch(kernel, 1, threads, *arguments, stream=stream)


def fresh():
    return empty(4 * COUNT)


def written(count):
    data = empty(4 * COUNT)
    run("set", data, 5, threads=count)
    return data


@finds("uninitialized-read", says="all of a device allocation", kernel="sum_into")
def atomic_sum(bug):
    total = empty(4) if bug else zeros(1)  # ALLOCATED
    run("sum_into", array([2] * COUNT), total)  # CULPRIT
    print(read(total, 1))  # REACHED


@finds("uninitialized-read", says="bytes 124 to 127", unwritten={"offset": 124, "size": 4})
def last_element(bug):
    data, out = written(COUNT - bug), fresh()
    run("increment", data, out)  # CULPRIT
    print(read(out, COUNT))


@finds("uninitialized-read", unwritten={"offset": 127, "end": 128, "size": 1})
def last_byte(bug):
    data, out = fresh(), fresh()
    call("cuMemsetD8Async", data, 1, 4 * COUNT - bug, 0)
    run("add", data, data, out)  # CULPRIT
    print(read(out, COUNT))


@finds("uninitialized-read", kernel="increment", unwritten={"offset": 64})
def through_copies_and_launches(bug):
    data = empty(4 * COUNT)  # ALLOCATED
    write(data, [1] * (16 if bug else COUNT))
    copies = [fresh() for _ in range(5)]
    run("copy", data, copies[0])
    call("cuMemcpyDtoDAsync_v2", copies[1], copies[0], 4 * COUNT, 0)
    run("increment", copies[1], copies[2])  # CULPRIT
    call("cuMemcpyDtoDAsync_v2", copies[3], copies[2], 4 * COUNT, 0)
    run("increment", copies[3], copies[4])
    print(read(copies[4], COUNT))


@finds("uninitialized-read", kernel="is_positive")
def comparison(bug):
    """The result is a small number either way."""
    out = fresh()
    run("is_positive", written(COUNT - bug), out)  # CULPRIT
    print(read(out, COUNT))


@finds("uninitialized-read", unwritten={"offset": 16})
def second_of_two_operands(bug):
    harmless = written(16)
    data = empty(4 * COUNT)  # ALLOCATED
    run("set", data, 1, threads=4 if bug else 8)
    out = fresh()
    run("add", harmless, data, out, threads=8)  # CULPRIT
    print(read(out, 8))


@finds("uninitialized-read", bad_access="out-of-bounds", says="an address", kernel="gather")
def index(bug):
    ids = empty(4 * COUNT)  # ALLOCATED
    write(ids, [1] * (COUNT - bug))
    run("gather", zeros(8), ids, fresh())  # CULPRIT


@finds("uninitialized-read", kernel="blend")
def scalar_changes(bug):
    for step in range(6):
        out = fresh()
        run("blend", written(COUNT), out, 2 * (bug and step == 5))  # CULPRIT
        assert read(out, COUNT) == [5] * COUNT


@finds("uninitialized-read", unwritten={"offset": 120})
def writer_falls_short_late(bug):
    for step in range(6):
        data, out = fresh(), fresh()
        run("set_first", array([COUNT - 2 * (bug and step == 5)]), data)
        run("increment", data, out)  # CULPRIT
        assert read(out, COUNT) == [2] * COUNT


@finds("uninitialized-read", kernel="add_first")
def reader_goes_too_far_late(bug):
    cache = written(16)
    for step in range(6):
        out = fresh()
        run("add_first", cache, array([16 + (bug and step == 5)]), out)  # CULPRIT
        assert read(out, COUNT) == [6] * 16 + [0] * 16


@finds("uninitialized-read", kernel="add_time")
def results_vary(bug):
    out = fresh()
    run("add_time", written(COUNT - bug), out)  # CULPRIT
    read(out, COUNT)


@finds("uninitialized-read", memory="pooled")
def stream_ordered_memory(bug):
    stream, host = make("cuStreamCreate", 1), make("cuMemHostAlloc", 128, 2)
    data = make("cuMemAllocAsync", 4 * COUNT, stream)  # ALLOCATED
    if not bug:
        call("cuMemsetD32Async", data, 0, COUNT, stream)
    run("accumulate", array([3] * COUNT), data, stream=stream)  # CULPRIT
    call("cuMemcpyDtoHAsync_v2", host, data, 128, stream)  # REACHED
    call("cuStreamSynchronize", stream)
    print(ctypes.string_at(host, 8))


@finds("uninitialized-read", kernel="increment", unwritten={"offset": 12})
def replay(bug):
    count, data, copy, out = array([3]), fresh() if bug else zeros(COUNT), fresh(), fresh()

    def record(stream):
        call("cuMemsetD32Async", out, 0, COUNT, stream)
        run("set_first", count, data, stream=stream)
        call("cuMemcpyAsync", copy, data, 4 * COUNT, stream)
        run("increment", copy, out, stream=stream)  # RECORDED

    call("cuGraphLaunch", graph_of(record), 0)  # CULPRIT
    print(read(out, COUNT))


def child_that_increments(data, out):
    middle, child = fresh(), ctypes.c_uint64()
    with capturing(child) as stream:
        call("cuMemsetD32Async", out, 0, COUNT, stream)
        call("cuMemcpyAsync", middle, data, 4 * COUNT, stream)
        run("increment", middle, middle, stream=stream)
        run("accumulate", middle, out, stream=stream)
    return child.value


def replay_updated_child(data):
    out, parent = fresh(), make("cuGraphCreate", 0)
    node = make(
        "cuGraphAddChildGraphNode", parent, None, 0, child_that_increments(written(COUNT), out)
    )
    executable = make("cuGraphInstantiateWithFlags", parent, 0)
    call("cuGraphLaunch", executable, 0)
    first, other = read(out, COUNT), child_that_increments(data, out)
    call("cuGraphExecChildGraphNodeSetParams", executable, node, other)
    call("cuGraphDestroy", other)
    call("cuGraphLaunch", executable, 0)
    print(first, read(out, COUNT))


@finds("uninitialized-read", kernel="increment", unwritten={"offset": 12})
def updated_child_graph(bug):
    replay_updated_child(written(3 if bug else COUNT))  # CULPRIT


def legal_updated_child_graph():
    replay_updated_child(array(range(COUNT)))


def replay_updated_node(kind, first, updated):
    """Each describes the graph's one node, given its target. The updated one gets another."""
    graph, context = make("cuGraphCreate", 0), make("cuCtxGetCurrent")
    before, after, out = fresh(), fresh(), fresh()
    node = make(f"cuGraphAdd{kind}Node", graph, None, 0, first(before), context)
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, 0)
    call(f"cuGraphExec{kind}NodeSetParams", executable, node, updated(after), context)
    call("cuGraphLaunch", executable, 0)
    run("add", before, after, out)
    print(read(out, COUNT))


@finds("uninitialized-read", kernel="add", unwritten={"offset": 124, "size": 4})
def updated_copy_node(bug):
    def copy_of(source):
        size = 4 * COUNT
        return lambda to: box(to, source, (size, 1, 1), (size, 1), (size, 1))

    first, updated = copy_of(array(range(COUNT))), copy_of(written(COUNT - bug))
    replay_updated_node("Memcpy", first, updated)  # CULPRIT


@finds("uninitialized-read", kernel="add", unwritten={"offset": 124, "size": 4})
def updated_memset_node(bug):
    def set_to(value, count):
        return lambda to: struct.pack("2Q2I2Q", to, 4 * count, value, 4, count, 1)

    replay_updated_node("Memset", set_to(3, COUNT), set_to(40, COUNT - bug))  # CULPRIT


@finds("uninitialized-read", kernel="add_either")
def kernel_that_might_load_its_pointers(bug):
    out = zeros(COUNT)
    run("add_either", written(COUNT - bug), out, 0)  # CULPRIT
    print(read(out, COUNT))


def legal_kernel_that_does_load_its_pointers():
    out, table = zeros(COUNT), write(fresh(), [written(COUNT)], "Q")
    for _ in range(3):
        run("add_either", table, array([out], "Q"), 1)
    print(read(out, COUNT))


def legal_padding():
    for _ in range(20):
        data, middle, out = written(9), fresh(), fresh()
        run("increment", data, middle)
        run("accumulate", middle, middle)
        run("add_first", middle, array([9]), out)
        print(read(middle, 9), read(out, COUNT))


def legal_rows_beside_padding():
    data, out, host = fresh(), fresh(), ctypes.create_string_buffer(32)
    call("cuMemsetD2D8Async", data, 32, 1, 8, 4, 0)
    run("increment", data, out)
    source = struct.pack("2Qi4x4Q", 0, 0, 2, 0, out, 0, 32)
    target = struct.pack("2Qi4x4Q", 0, 0, 1, ctypes.addressof(host), 0, 0, 8)
    call("cuMemcpy2D_v2", source + target + struct.pack("2Q", 8, 4))
    print(host.raw)


def legal_copy_of_garbage():
    copy = fresh()
    run("copy", written(5), copy)
    print(read(copy, COUNT)[:5], len(read(fresh(), COUNT)))


def legal_data_that_equals_poison():
    for step in range(20):
        for data in array([POISON] * COUNT), fresh():
            out = fresh()
            run("set", data, POISON if step % 5 == 4 else step)
            run("increment", data, out)
            print(read(out, COUNT))


def legal_results_that_vary():
    for _ in range(5):
        out = fresh()
        run("add_time", written(8), out, threads=16)
        print(len(read(out, 8)))


def legal_updates_happen_once():
    total, padded = zeros(COUNT), written(16)
    for _ in range(20):
        run("accumulate", padded, total, threads=16)
        run("sum_into", padded, total, threads=16)
    print(read(total, COUNT))


def legal_writes_through_loaded_pointers():
    data, out = written(8), fresh()
    run("is_positive", data, out)
    run("set", data, 0)
    run("increment_rows", array([data], "Q"))
    run("increment", data, out)
    print(read(out, COUNT))


def legal_loaded_pointer_with_an_offset():
    total = zeros(2)
    run("increment_at", array([total], "Q"), 4, written(8), threads=1)
    print(read(total, 2))


def legal_new_tensor_filled_through_a_loaded_pointer():
    """Its reader has been cleared by the time that its data looks like garbage."""
    for step in range(6):
        data, out = fresh(), fresh()
        run("set_rows", array([data], "Q"), POISON - 1 if step == 5 else step)
        run("increment", data, out)
        run("increment", out, data)
        print(read(data, COUNT))


def legal_end_pointer():
    """No redzone follows a whole mebibyte, so the pointer to its end is in the next one."""
    first, second = sorted([empty(1 << 20), empty(1 << 20)])
    last = first + (1 << 20) - 4 * COUNT
    write(last, [0] * COUNT)
    for _ in range(2):
        run("increment_backwards", first + (1 << 20))
    print(read(last, COUNT), second > first)


def legal_printing_kernel():
    out = zeros(COUNT)
    run("increment_aloud", written(8), out, 0, threads=8)
    print(read(out, COUNT))


def legal_exported_memory():
    data, out = written(8), zeros(COUNT)
    call("cuIpcGetMemHandle", ctypes.create_string_buffer(64), out)
    run("accumulate", data, out, threads=8)
    print(read(out, COUNT))


def legal_replays():
    data, total = written(8), zeros(COUNT)
    graph = graph_of(lambda stream: run("accumulate", data, total, threads=8, stream=stream))
    for _ in range(70):
        call("cuGraphLaunch", graph, 0)
    print(read(total, COUNT))


def all_memory():
    data, out = empty(4 << 20), empty(4 << 20)
    run("set", data, 1, threads=8)
    run("increment", data, out)
    mebibytes = 0
    with contextlib.suppress(DriverError):
        while empty(1 << 20):
            mebibytes += 1
    print(mebibytes, *read(out, 8))


if __name__ == "__main__":
    gpu = Gpu()
    gpu.load("values_sm90.cubin")
    globals()[sys.argv[1]](*(each == "bug" for each in sys.argv[2:]))
    call("cuCtxSynchronize")
