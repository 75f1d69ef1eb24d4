"""Bugs that must be reported in PyTorch's terms. See marks.py."""

import gc
import sys
import threading

import torch
from marks import finds
from tensor_kernels import Model, extension, ones, touch, train
from torch.utils import checkpoint


@finds(
    "out-of-bounds",
    tensor={"name": "x_ptr", "dtype": "float32", "shape": [3, 8], "index": [3, 0]},
    module="blocks.2",
    module_class="Block",
    step=6,
)
def late_step(bug):
    def action(_block, x):
        touch(x.detach(), 24 + (bug and model.step == 6))  # CULPRIT
        return x

    model = Model(action)
    train(model, 8)


@finds("out-of-bounds", tensor={"name": "blocks.2.scale", "index": [3, 0]}, step=None)
def weight(bug):
    model = Model(lambda block, x: touch(block.scale.detach(), 24 + bug) or x)  # CULPRIT
    model(ones(3, 8)).cpu()


@finds("out-of-bounds", tensor={"name": "blocks.1.scale"}, module=None)
def weight_of_frozen_model(bug):
    model = Model(None)
    gc.freeze()
    touch(model.blocks[1].scale.detach(), 24 + bug)  # CULPRIT
    torch.cuda.synchronize()


@finds("out-of-bounds", module="blocks.2", step=2)
def backward(bug):
    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(_context, x):
            return x.clone()

        @staticmethod
        def backward(_context, gradient):
            touch(gradient.clone(), 24 + (bug and model.step == 2))  # CULPRIT
            return gradient

    model = Model(lambda _block, x: Probe.apply(x))
    train(model, 4)


@finds("out-of-bounds", module="blocks.2.inner")
def recomputed(bug):
    calls = []

    def inner(_block, x):
        calls.append(x)
        touch(x.detach(), 24 + (bug and len(calls) == 2))  # CULPRIT
        return x * x

    model = Model(lambda block, x: checkpoint.checkpoint(block.inner, x, use_reentrant=False))
    model.blocks[2].inner = Model(inner).blocks[2]
    train(model, 1)
    torch.cuda.synchronize()


@finds("out-of-bounds", module="blocks.2")
def other_thread(bug):
    model = Model(lambda _block, x: touch(x.detach(), 24 + bug) or x)  # CULPRIT
    thread = threading.Thread(target=lambda: model(ones(3, 8)).cpu())
    thread.start()
    thread.join()


@finds("out-of-bounds", tensor={"name": "x_ptr", "index": [3, 0]}, module="blocks.2", step=3)
def replay(bug):
    count = 24
    model = Model(lambda _block, x: touch(x.detach(), count) or x)  # RECORDED
    train(model, 1)
    x, graph = ones(3, 8), torch.cuda.CUDAGraph()
    touch(ones(25), 25)
    count += bug
    with torch.no_grad(), torch.cuda.graph(graph):
        model(x)
    count = 24
    train(model, 2)
    graph.replay()  # CULPRIT
    torch.cuda.synchronize()


@finds(
    "out-of-bounds",
    tensor={
        "strides": [0, 1],
        "observations": [
            "the access would fit if the tensor were contiguous, but dimension 0 has a stride of 0"
        ],
    },
)
def expanded(bug):
    x = ones(8).expand(4, 8)
    touch(x if bug else x.contiguous(), 32)  # CULPRIT


@finds(
    "out-of-bounds",
    tensor={
        "dtype": "int16",
        "index": [-1, 6],
        "observations": ["the offset is negative: the access is 2 elements before the first"],
    },
)
def negative(bug):
    touch(ones(4, 8, dtype=torch.int16), 1, first=-2 if bug else 30)  # CULPRIT


@finds(
    "out-of-bounds",
    tensor={"name": None, "dtype": "int32", "shape": [3, 5], "index": [3, 0]},
    module="blocks.2",
    operator=None,
)
def function_of_extension(bug):
    module, handles = extension()
    target = ones(15, dtype=torch.int32).view(3, 5)
    model = Model(lambda _block, x: module.fill(target, 15 + bug, *handles) or x)  # CULPRIT
    model(ones(3, 8)).cpu()


@finds("out-of-bounds", tensor={"name": "target", "shape": [3, 5]}, operator="demo::fill")
def operator_of_extension(bug):
    _, handles = extension()
    torch.ops.demo.fill(ones(15, dtype=torch.int32).view(3, 5), 15 + bug, *handles)  # CULPRIT


@finds(
    "out-of-bounds",
    tensor={"shape": [2, 3, 4, 5], "strides": [60, 1, 15, 3], "name": None},
    operator="demo::fill",
)
def operator_late_in_a_run(bug):
    _, handles = extension()
    torch.cuda.synchronize()
    for late in (False, True):
        x = ones(1)
        for _ in range(4100 * late):
            x.fill_(2)
        x = torch.empty(2, 3, 4, 5, device="cuda", memory_format=torch.channels_last)
        torch.ops.demo.fill(x, 120 + (bug and late), *handles)  # CULPRIT


@finds("use-after-free", operator="aten::mul", tensor={"dtype": "float32", "shape": [4, 8]})
def stock_operator(bug):
    x = ones(4, 8)
    place = {"shape": (4, 8), "typestr": "<f4", "data": (x.data_ptr(), False), "version": 2}
    alias = torch.as_tensor(type("Array", (), {"__cuda_array_interface__": place})(), device="cuda")
    if bug:
        del x
    (alias * 2).cpu()  # CULPRIT


@finds("out-of-bounds", tensor={"shape": [3, 8], "index": [3, 0], "as_allocated": True})
def compiled(bug):
    def overrun(x):
        touch(x, 24 + bug)
        return x

    torch.compile(overrun, fullgraph=True)(ones(3, 8))  # CULPRIT


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2] == "bug")
    torch.cuda.synchronize()
