"""A thin client of the CUDA driver, real or fake, for the scenarios."""

import contextlib
import ctypes
import functools
import os
import struct
from pathlib import Path

BUILD = Path(os.environ.get("CUSHADOW_BUILD", Path(__file__).parents[2] / "build"))


@functools.cache
def cuda():
    return ctypes.CDLL("libcuda.so.1")


class DriverError(RuntimeError):
    def __init__(self, name, status):
        super().__init__(f"{name} returned {status}")
        self.status = status


def call(name, *arguments):
    """Calls the driver. Integers are passed as 64 bits."""
    wide = [ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments]
    if status := getattr(cuda(), name)(*wide):
        raise DriverError(name, status)


def make(name, *arguments):
    """Calls a function whose first parameter receives a handle or an address."""
    out = ctypes.c_uint64()
    call(name, ctypes.byref(out), *arguments)
    return out.value


@functools.cache
def image(name):
    """KERNEL_BUILD names another build of the same source."""
    built = name.replace("sm90", os.environ.get("KERNEL_BUILD", "sm90"))
    return (BUILD / "tests" / built).read_bytes()


class Gpu:
    def __init__(self, device=0):
        call("cuInit", 0)
        call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", device))
        self.load("kernels_sm90.cubin")

    def load(self, name):
        self.module = make("cuModuleLoadData", image(name))

    def function(self, name):
        return make("cuModuleGetFunction", self.module, name.encode())

    def variable(self, name):
        return make("cuModuleGetGlobal_v2", None, self.module, name.encode())

    def launch(self, kernel, blocks, threads, *arguments, shared=0, stream=0):
        function = self.function(kernel) if isinstance(kernel, str) else kernel
        pointers, _keep = argument_list(arguments)
        call(
            "cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared, stream, pointers, None
        )


def argument_list(arguments):
    """Each argument is bytes, or an integer of up to 64 bits."""
    buffers = [
        ctypes.create_string_buffer(a if isinstance(a, bytes) else struct.pack("q", a))
        for a in arguments
    ]
    return (ctypes.c_void_p * len(buffers))(*map(ctypes.addressof, buffers)), buffers


@contextlib.contextmanager
def capturing(graph):
    stream = make("cuStreamCreate", 1)
    call("cuStreamBeginCapture_v2", stream, 0)
    yield stream
    call("cuStreamEndCapture", stream, ctypes.byref(graph))


def graph_of(record):
    graph = ctypes.c_uint64()
    with capturing(graph) as stream:
        record(stream)
    return make("cuGraphInstantiateWithFlags", graph.value, 0)


def empty(size):
    return make("cuMemAlloc_v2", size)


def write(address, values, code="i"):
    data = struct.pack(f"{len(values)}{code}", *values)
    call("cuMemcpyHtoD_v2", address, data, len(data))
    return address


def array(values, code="i"):
    return write(empty(len(values) * struct.calcsize(code)), values, code)


def zeros(count):
    return array([0] * count)


def read(address, count, code="i"):
    data = ctypes.create_string_buffer(count * struct.calcsize(code))
    call("cuMemcpy", data, address, len(data))
    return list(struct.unpack(f"{count}{code}", data.raw))


def tensor_map(address, columns, rows, row_step=1):
    """Describes a matrix of 32-bit integers, in tiles of four rows of eight."""
    room = ctypes.create_string_buffer(192)
    at = -ctypes.addressof(room) % 64
    sizes = struct.pack("2Q", columns, rows), struct.pack("Q", 4 * columns)
    tile = struct.pack("2I", 8, 4), struct.pack("2I", 1, row_step)
    out = ctypes.addressof(room) + at
    call("cuTensorMapEncodeTiled", out, 3, 2, address, *sizes, *tile, 0, 0, 0, 0)
    return room.raw[at : at + 128]


ALL_MEMORY_COLUMNS = 1 << 15
ALL_MEMORY_TILE_WORDS = 3 * ALL_MEMORY_COLUMNS + 8


def tile_in_all_memory(address):
    """A tensor map with a null base, as cuBLAS makes them, and an address's column and row."""
    row, column = divmod(address // 4, ALL_MEMORY_COLUMNS)
    return bytes(8) + tensor_map(address, ALL_MEMORY_COLUMNS, 1 << 31)[8:], column, row
