"""Races in PyTorch and Triton. See marks.py."""

import sys

import quick_triton  # noqa: F401
import torch
import triton
import triton.language as tl
from marks import finds
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def produce(out_ptr):
    gdc_launch_dependents()
    tl.store(out_ptr + tl.arange(0, 128), 1)


@triton.jit
def consume(in_ptr, out_ptr, waits_first: tl.constexpr):
    if waits_first:
        gdc_wait()
    values = tl.load(in_ptr + tl.arange(0, 128), volatile=True)
    if not waits_first:
        gdc_wait()
    tl.store(out_ptr + tl.arange(0, 128), values)


def zeros(*shape):
    tensor = torch.zeros(shape, dtype=torch.int32, device="cuda")
    torch.cuda.synchronize()
    return tensor


@finds(
    "stream-race",
    operator="aten::add_",
    tensor={"dtype": "int32", "shape": [4, 1024], "index": [0, 0]},
    other={"operator": "aten::fill_"},
)
def wrong_wait(bug):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    gradient, total = zeros(4, 1024), zeros(4, 1024)
    with torch.cuda.stream(producer):
        gradient.fill_(1)  # OTHER
        gradient[0, :8].sum(dtype=torch.int32)  # Its code could signal, through a null pointer.
    consumer.wait_stream(torch.cuda.default_stream() if bug else producer)
    with torch.cuda.stream(consumer):
        total.add_(gradient)  # CULPRIT
    torch.cuda.synchronize()


@finds("stream-race", tensor={"index": [0, 31]})
def columns(bug):
    streams, matrix = (torch.cuda.Stream(), torch.cuda.Stream()), zeros(16, 64)
    for _ in range(3):
        with torch.cuda.stream(streams[0]):
            matrix[:, :32].add_(1)  # OTHER
        with torch.cuda.stream(streams[1]):
            matrix[:, 32 - bug :].add_(1)  # CULPRIT
        torch.cuda.synchronize()


@finds("stream-race", operator="aten::cat", other={"operator": "aten::fill_"})
def concatenation(bug):
    side, parts = torch.cuda.Stream(), [zeros(4, 64) for _ in range(3)]
    with torch.cuda.stream(side):
        parts[1].fill_(1)  # OTHER
    if not bug:
        torch.cuda.current_stream().wait_stream(side)
    torch.cat(parts)  # CULPRIT
    torch.cuda.synchronize()


@finds("stream-race", between="reuse", operator="aten::cat")
def part_of_a_concatenation_is_reissued(bug):
    side, parts = torch.cuda.Stream(), [zeros(4, 64) for _ in range(3)]
    with torch.cuda.stream(side):
        torch.cat(parts)  # CULPRIT
    if not bug:
        parts[1].record_stream(side)
    del parts[1]  # FREED
    zeros(4, 64)


@finds("stream-race", between="host", memory="pinned")
def staging(bug):
    host, device = torch.zeros(256, dtype=torch.int32, pin_memory=True), zeros(256)
    uploaded = torch.cuda.Event()
    for step in range(3):
        if not bug:
            uploaded.synchronize()
        host.numpy()[:] = step
        device.copy_(host, non_blocking=True)  # CULPRIT
        uploaded.record()
        torch.cat([device, device])


@finds("stream-race", between="dependent-launch", kernel="consume")
def dependent_launch(bug):
    hidden, out = zeros(128), zeros(128)
    for _ in range(2):
        produce[(1,)](hidden)  # OTHER
        consume[(1,)](hidden, out, not bug, launch_pdl=True)  # CULPRIT
        torch.cuda.synchronize()


def legal_graph_with_random_numbers(_bug):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.randint(10, (8,), device="cuda")
    for _ in range(3):
        graph.replay()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2] == "bug")
    torch.cuda.synchronize()
