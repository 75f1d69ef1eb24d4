"""Usage: around.py NAME [CUPTI]. Programs that go around cushadow, or use CUPTI themselves."""

import ctypes
import sys
from pathlib import Path

import driver
from driver import Gpu, call, empty, read, zeros


class Unseen:
    """Within this, the driver's functions are found by glibc's own dlsym."""

    def __enter__(self):
        dlvsym = ctypes.CDLL(None).dlvsym
        dlvsym.restype = ctypes.c_void_p
        kind = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)
        self.dlsym = kind(
            dlvsym(None, b"dlsym", b"GLIBC_2.2.5") or dlvsym(None, b"dlsym", b"GLIBC_2.17")
        )
        self.usual, driver.cuda = driver.cuda, lambda: self

    def __exit__(self, *_):
        driver.cuda = self.usual

    def __getattr__(self, name):
        return ctypes.CFUNCTYPE(ctypes.c_int)(self.dlsym(self.usual()._handle, name.encode()))


def one_launch(gpu):
    out = zeros(4)
    gpu.launch("fill", 1, 4, out, 4, 1)
    with Unseen():
        gpu.launch("fill", 1, 2, out, 2, 7)
    print(read(out, 4))


def late_launch(gpu):
    out = zeros(4)
    for _ in range(8200):
        gpu.launch("fill", 1, 1, out, 1, 1)
    with Unseen():
        if sys.argv[3] == "own_kernel":
            gpu.load("kernels_sm90.cubin")
        gpu.launch("fill", 1, 2, out, 2, 7)


def allocation(gpu):
    with Unseen():
        out = empty(16)
        gpu.load("kernels_sm90.cubin")
        fill = gpu.function("fill")
    gpu.launch(fill, 1, 4, out, 4, 1)
    print(read(out, 4), flush=True)
    gpu.launch(fill, 1, 5, out, 5, 1)
    call("cuCtxSynchronize")


def freed_argument(gpu):
    out = zeros(4)
    call("cuMemFree_v2", out)
    gpu.launch("fill", 1, 1, out, 0, 0)
    call("cuCtxSynchronize")


def ptx(gpu):
    gpu.load("kernels.ptx")
    gpu.launch("fill", 1, 5, zeros(4), 5, 1)
    call("cuCtxSynchronize")


def subscribe(gpu, library):
    gpu.launch("fill", 1, 4, zeros(4), 4, 1)
    callback = ctypes.CFUNCTYPE(None)(lambda: None)
    print(library.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None))
    gpu.launch("fill", 1, 4, zeros(4), 4, 1)


def subscribe_by_handle(gpu):
    subscribe(gpu, ctypes.CDLL(sys.argv[2]))


def subscribe_by_symbol(gpu):
    subscribe(gpu, ctypes.CDLL(None))


def resets(_gpu):
    """Prints the MiB that 24 resets keep, and the buffers that a later profiler gets."""
    resident = []
    for _ in range(28):
        call("cuDevicePrimaryCtxReset_v2", 0)
        Gpu().launch("fill", 1, 4, zeros(4), 4, 1)
        resident.append(int(Path("/proc/self/statm").read_text().split()[1]) >> 8)
    print(resident[-1] - resident[3])
    library, count, size = ctypes.CDLL(sys.argv[2]), ctypes.c_size_t(), ctypes.c_size_t(8)
    subscribe(Gpu(), library)
    preallocated = 6
    library.cuptiActivityGetAttribute(preallocated, ctypes.byref(size), ctypes.byref(count))
    print(count.value)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        ctypes.CDLL(sys.argv[2])
    globals()[sys.argv[1]](Gpu())
