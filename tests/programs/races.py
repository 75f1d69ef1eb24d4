"""Races on live memory, each with the wait that mends it. See marks.py."""

import ctypes
import os
import struct
import sys

from driver import BUILD, Gpu, argument_list, call, cuda, empty, graph_of, make, tensor_map, zeros
from marks import finds

COUNT = 32
OFFSET = int(os.environ.get("OFFSET", "0"))


def streams(count=2):
    return [make("cuStreamCreate", 1) for _ in range(count)]


def stream_of_a_library():
    create = ctypes.CDLL(str(BUILD / "tests/fake_nccl/libnccl.so.2")).fakeCreateStream
    create.restype = ctypes.c_uint64
    return create(cuda().cuStreamCreate)


def wait(stream, other):
    event = make("cuEventCreate", 2)
    call("cuEventRecord", event, other)
    call("cuStreamWaitEvent", stream, event, 0)


def fill(address, stream, count=COUNT):
    gpu.launch("fill", (count + 63) // 64, 64, address, count, 1, stream=stream)


def read(address, stream, count=COUNT):
    gpu.launch("copy4", count // 32, 32, address, SINK, stream=stream)


def pinned(size):
    address = make("cuMemHostAlloc", size, 2)
    ctypes.memset(address, 0, size)
    return address


def kernel_node(graph, after, name, threads, *arguments):
    pointers, _keep = argument_list(arguments)
    sizes = 1, 1, 1, threads, 1, 1, 0
    launch = struct.pack("Q7I4Q", gpu.function(name), *sizes, ctypes.addressof(pointers), 0, 0, 0)
    edges = struct.pack(f"{len(after)}Q", *after) or None
    return make("cuGraphAddKernelNode_v2", graph, edges, len(after), launch)


def launch_dependent(name, *arguments, stream=0):
    pointers, _keep = argument_list(arguments)
    attribute = ctypes.create_string_buffer(struct.pack("i4xi", 6, 1), 72)
    config = struct.pack("7I2QI4x", 1, 1, 1, COUNT, 1, 1, 0, stream, ctypes.addressof(attribute), 1)
    call("cuLaunchKernelEx", config, gpu.function(name), pointers, None)


@finds("stream-race", between="streams", type="read", other={"kernel": "fill"}, size=128)
def only_once(bug):
    (one, other), data = streams(), empty(128)
    fill(data, one)  # OTHER
    if not bug:
        wait(other, one)
    read(data, other)  # CULPRIT


@finds("stream-race", says="stream", type="write", other={"access": {"type": "read"}})
def wait_is_too_early(bug):
    (one, other), data = streams(), empty(128)
    fill(data, one)
    wait(other, one)
    wait(one, other)  # WAITED
    read(data, other)  # OTHER
    if not bug:
        wait(one, other)
    fill(data, one)  # CULPRIT


@finds("stream-race", between="streams", type="read")
def on_the_stream_of_a_library(bug):
    other, data = stream_of_a_library(), empty(128)
    read(SINK, other)
    fill(data, 0)  # OTHER
    if not bug:
        wait(other, 0)
    read(data, other)  # CULPRIT


@finds("stream-race", says="the default stream")
def forgot_its_stream(bug):
    (side,), data = streams(1), empty(128)
    fill(data, side)  # OTHER
    read(data, 0 if bug else side)  # CULPRIT


@finds("stream-race", says="124 bytes into", type="write")
def halves(bug):
    (one, other), data = streams(), empty(256)
    fill(data, one)  # OTHER
    fill(data + 128 - 4 * bug, other)  # CULPRIT


@finds("stream-race", says="8 bytes into")
def columns(bug):
    (one, other), data = streams(), empty(512)
    gpu.launch("stripe", 1, COUNT, data, 2, stream=one)  # OTHER
    gpu.launch("stripe", 1, COUNT, data + 4 + 4 * bug, 2, stream=other)  # CULPRIT


@finds("stream-race", type="write")
def far_from_both_pointers(bug):
    """The first look is at the first bytes, and the next at a sample of all."""
    (one, other), data = streams(), empty(4 * 8192)
    for _ in range(3):
        fill(data, one, 5120 if bug else 4096)  # OTHER
        fill(data + 4 * 4096, other, 4096)  # CULPRIT
        call("cuCtxSynchronize")


@finds("stream-race", type="write")
def late_in_a_run(bug):
    (one, other), data = streams(), empty(128)
    for step in range(20):
        fill(data, one)  # OTHER
        if not bug or step < 15:
            wait(other, one)
        fill(data, other)  # CULPRIT
        call("cuCtxSynchronize")


@finds("stream-race", other={"kernel": "fill"})
def after_many_launches(bug):
    (one, other), data, busy = streams(), empty(128), empty(128)
    fill(data, one)  # OTHER
    for _ in range(200):
        fill(busy, one)
    if not bug:
        wait(other, one)
    read(data, other)  # CULPRIT


@finds("stream-race", type="atomic", other={"call": "cuMemsetD32Async"})
def atomics(bug):
    (one, other), data = streams(), empty(128)
    call("cuMemsetD32Async", data, 0, COUNT, one)  # OTHER
    if not bug:
        wait(other, one)
    gpu.launch("count_into", 1, COUNT, data, stream=one)
    gpu.launch("count_into", 1, COUNT, data, stream=other)  # CULPRIT


@finds("stream-race", call="cuMemsetD2D8Async", says="31 bytes into")
def pitched_memsets(bug):
    (one, other), data = streams(), empty(64 * 8)
    call("cuMemsetD2D8Async", data, 64, 1, 32, 8, one)  # OTHER
    call("cuMemsetD2D8Async", data + 32 - bug, 64, 2, 32, 8, other)  # CULPRIT


@finds(
    "stream-race", call="cuMemcpyHtoDAsync", memory="pinned", other={"access": {"type": "write"}}
)
def download_then_upload(bug):
    (one, other), host = streams(), pinned(128)
    call("cuMemcpyDtoHAsync_v2", host, zeros(COUNT), 128, one)  # OTHER
    if not bug:
        wait(other, one)
    call("cuMemcpyHtoDAsync_v2", empty(128), host, 128, other)  # CULPRIT


@finds("stream-race", between="host", says="100 bytes into", call="cuMemcpyHtoDAsync")
def upload_is_rewritten(bug):
    host, event = pinned(128), make("cuEventCreate", 2)
    call("cuMemcpyHtoDAsync_v2", empty(128), host, 128, 0)  # CULPRIT
    call("cuEventRecord", event, 0)
    if not bug:
        call("cuEventSynchronize", event)
    ctypes.memset(host + 100, 1, 4)


@finds("stream-race", between="host")
def end_of_a_large_upload_is_rewritten(bug):
    host, data, size = pinned(2 << 20), empty(1 << 20), 1 << 20
    call("cuMemcpyHtoDAsync_v2", data, host, size, 0)  # CULPRIT
    read(data, 0)
    ctypes.memset(host + size - bug, 1, size)


@finds("stream-race", between="host", says="124 bytes into", kernel="copy4", type="read")
def kernel_reads_what_the_host_rewrites(bug):
    host = pinned(256)
    read(host, 0)  # CULPRIT
    ctypes.memset(host + 128 - 4 * bug, 1, 128)


@finds("stream-race", between="reuse", kernel="per_block")
def picked_pointer_is_freed(bug):
    """The kernel takes only the first two of its pointers."""
    one, other = streams()
    rows = [make("cuMemAllocAsync", 128, one) for _ in range(3)]
    for row in rows:
        fill(row, one)
    wait(other, one)
    lists = struct.pack("480Q64B", *rows, *[0] * 477, 0, 1, *[0] * 62)
    gpu.launch("per_block", 2, COUNT, lists, 0, stream=other)  # CULPRIT
    call("cuMemFreeAsync", rows[2 - bug], one)  # FREED
    make("cuMemAllocAsync", 128, one)  # REISSUED


@finds("stream-race", between="dependent-launch", type="read", other={"kernel": "produce"})
def dependent_launch(bug):
    data, weights = empty(512) + OFFSET, zeros(COUNT)
    gpu.launch("produce", 1, COUNT, data)  # OTHER
    launch_dependent("consume", data if bug else weights, data, SINK)  # CULPRIT


@finds("stream-race", between="dependent-launch", type="read", other={"kernel": "produce"})
def dependent_launch_in_a_graph(bug):
    data, weights = empty(128), zeros(COUNT)

    def record(stream):
        gpu.launch("produce", 1, COUNT, data, stream=stream)
        launch_dependent("consume", data if bug else weights, data, SINK, stream=stream)  # RECORDED

    call("cuGraphLaunch", graph_of(record), 0)  # CULPRIT


@finds("stream-race", between="branches")
def branches(bug):
    graph, data = make("cuGraphCreate", 0), empty(256)
    first = kernel_node(graph, [], "fill", COUNT, data, COUNT, 1)
    kernel_node(graph, [], "fill", COUNT, data + 128, COUNT, 1)
    kernel_node(graph, [] if bug else [first], "copy4", COUNT, data, SINK)
    executable = make("cuGraphInstantiateWithFlags", graph, 0)
    for _ in range(4):
        call("cuGraphLaunch", executable, 0)  # CULPRIT


@finds("stream-race", between="streams", other={"kernel": "fill"})
def replay_then_launch(bug):
    (one, other), data = streams(), empty(128)
    executable = graph_of(lambda stream: fill(data, stream))
    for _ in range(3):
        call("cuGraphLaunch", executable, one)  # OTHER
        if not bug:
            wait(other, one)
        read(data, other)  # CULPRIT
        call("cuCtxSynchronize")


@finds("stream-race", kernel="copy4", other={"call": "cuMemsetD32Async"})
def memset_then_replay(bug):
    (one, other), data = streams(), empty(128)
    executable = graph_of(lambda stream: read(data, stream))  # RECORDED
    for _ in range(3):
        call("cuMemsetD32Async", data, 0, COUNT, one)  # OTHER
        if not bug:
            wait(other, one)
        call("cuGraphLaunch", executable, other)  # CULPRIT
        call("cuCtxSynchronize")


@finds("stream-race", kernel="per_block", other={"kernel": "fill"})
def array_of_pointers(bug):
    """The kernel takes only the first two of its pointers."""
    (one, other), rows = streams(), [zeros(COUNT) for _ in range(3)]
    fill(rows[2 - bug], one)  # OTHER
    lists = struct.pack("480Q64B", *rows, *[0] * 477, 0, 1, *[0] * 62)
    gpu.launch("per_block", 2, COUNT, lists, 0, stream=other)  # CULPRIT


@finds("stream-race", kernel="copy4", other={"kernel": "tile_store"})
def tile(bug):
    (one, other), data = streams(), empty(4 * 8 * 8)
    gpu.launch("tile_store", 1, 1, tensor_map(data, 8, 8), 0, 0, 0, 0, stream=one)  # OTHER
    read(data if bug else data + 128, other)  # CULPRIT


def stream_comes_late(bug):
    data = empty(128)
    fill(data, 0)
    (other,) = streams(1)
    if not bug:
        wait(other, 0)
    read(data, other)


def launch_beside_an_unused_stream():
    {"nobody": list, "library": stream_of_a_library, "program": streams}[os.environ["CREATOR"]]()
    fill(empty(128), 0)


def legal_flag():
    (one, other), data, flag = streams(), empty(128), zeros(1)
    fill(data, one)
    gpu.launch("raise_flag", 1, 1, flag, stream=one)
    gpu.launch("await_flag", 1, 1, flag, stream=other)
    read(data, other)


def legal_flag_of_a_plain_store():
    (one, other), data, flag = streams(), empty(128), zeros(1)
    fill(data, one)
    fill(flag, one, 1)
    gpu.launch("await_flag", 1, 1, flag, stream=other)
    read(data, other)


def legal_flag_that_a_copy_polls():
    (one, other), data, flag, host = streams(), empty(128), zeros(1), pinned(4)
    fill(data, one)
    gpu.launch("raise_flag", 1, 1, flag, stream=one)
    while not ctypes.c_int.from_address(host).value:
        call("cuMemcpyDtoHAsync_v2", host, flag, 4, other)
        call("cuStreamSynchronize", other)
    read(data, other)


def legal_look_at_a_counter():
    (one, other), counter = streams(), zeros(1)
    gpu.launch("count_into", 1, 1, counter, stream=one)
    call("cuMemcpyDtoHAsync_v2", pinned(4), counter, 4, other)


def legal_readers():
    (one, other), data = streams(), zeros(COUNT)
    read(data, one)
    gpu.launch("copy4", 1, COUNT, data, empty(128), stream=other)


def legal_writers_of_an_upload():
    """A download, a kernel, a kernel's loaded pointer and a host function change its source."""
    (stream,), host, data = streams(1), pinned(128), zeros(COUNT)
    table = empty(8)
    call("cuMemcpyHtoD_v2", table, struct.pack("Q", host), 8)
    change = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: ctypes.memset(host, 9, 128) and None)
    for writer in (
        lambda: call("cuMemcpyDtoHAsync_v2", host, SINK, 128, stream),
        lambda: fill(host, stream),
        lambda: gpu.launch("through_table", 1, 1, table, 3, stream=stream),
        lambda: call("cuLaunchHostFunc", stream, change, 0),
    ):
        for writes_first in (False, True):
            ctypes.memset(host, 5, 128)
            if writes_first:
                writer()
            call("cuMemcpyHtoDAsync_v2", data, host, 128, stream)
            if not writes_first:
                writer()
            call("cuStreamSynchronize", stream)


def legal_free_of_an_upload():
    host = pinned(1 << 20)
    call("cuMemcpyHtoDAsync_v2", empty(1 << 20), host, 1 << 20, 0)
    call("cuMemFreeHost", host)


if __name__ == "__main__":
    gpu = Gpu()
    SINK = zeros(COUNT)
    globals()[sys.argv[1]](*(each == "bug" for each in sys.argv[2:]))
    call("cuCtxSynchronize")
