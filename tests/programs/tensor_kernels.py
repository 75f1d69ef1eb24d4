"""The kernels of terms.py and views.py, and a model to run them in."""

import ctypes
import functools
from pathlib import Path

import driver
import quick_triton  # noqa: F401
import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def add_one(x_ptr, count, step, first):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    place = x_ptr + (first + at * step)
    tl.store(place, tl.load(place, at < count) + 1, at < count)


@triton.jit
def copy_rows(source_ptr, target_ptr, source_stride, target_stride, width):
    row, columns = tl.program_id(0), tl.arange(0, 64)
    values = tl.load(source_ptr + row * source_stride + columns, columns < width)
    tl.store(target_ptr + row * target_stride + columns, values, columns < width)


@triton.jit
def clear_tile(descriptor):
    descriptor.store([0, 0], tl.zeros((32, 128), tl.float32))


def touch(x, count, step=1, first=0):
    add_one[(triton.cdiv(count, 128),)](x, count, step, first)


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda")


@functools.cache
def extension():
    """With the last two arguments of its functions."""
    from torch.utils import cpp_extension

    folder = driver.BUILD / "tests" / f"extension-{torch.__version__}"
    folder.mkdir(exist_ok=True)
    source = str(Path(__file__).with_name("extension.cpp"))
    module = cpp_extension.load("demo", [source], build_directory=str(folder))
    launch = ctypes.cast(driver.cuda().cuLaunchKernel, ctypes.c_void_p).value
    return module, (driver.Gpu().function("fill"), launch)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(3, 8))
        self.action = None

    def forward(self, x):
        x = x + self.scale
        return self.action(self, x) if self.action else x


class Model(nn.Module):
    """Its third block also runs `action`."""

    def __init__(self, action):
        super().__init__()
        self.blocks = nn.Sequential(*(Block() for _ in range(4)))
        self.blocks[2].action = action
        self.cuda()

    def forward(self, x):
        return self.blocks(x)


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), 0.01, foreach=False)
    for step in range(steps):
        model.step = step
        model(ones(3, 8)).backward(ones(3, 8))
        optimizer.step()
