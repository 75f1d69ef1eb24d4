"""Usage: overrun.py FATBIN

Launches whole blocks of 256 threads on 1,000 rows, so the last 24 threads write past the output.
Natively nothing faults. It calls the driver directly, and so needs no framework.
"""

import ctypes
import sys
from pathlib import Path

ROWS, BLOCK = 1000, 256
cuda = ctypes.CDLL("libcuda.so.1")


def succeed(status: int) -> None:
    if status:
        sys.exit(f"the CUDA driver returned {status}")


def main() -> None:
    context, module, kernel, values, scaled = (ctypes.c_void_p() for _ in range(5))
    succeed(cuda.cuInit(0))
    succeed(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    succeed(cuda.cuCtxSetCurrent(context))
    succeed(cuda.cuModuleLoadData(ctypes.byref(module), Path(sys.argv[1]).read_bytes()))
    succeed(cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"scale"))

    blocks = -(-ROWS // BLOCK)
    succeed(cuda.cuMemAlloc_v2(ctypes.byref(values), ctypes.c_size_t(4 * blocks * BLOCK)))
    succeed(cuda.cuMemAlloc_v2(ctypes.byref(scaled), ctypes.c_size_t(4 * ROWS)))
    factor = ctypes.c_int(3)
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, (values, scaled, factor)))
    succeed(cuda.cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, None, arguments, None))
    succeed(cuda.cuCtxSynchronize())
    print("finished without an error")


if __name__ == "__main__":
    main()
