"""Runs a cubin's kernels that index local memory: local_memory.py CUBIN MORE KERNEL..."""

import struct
import sys

from driver import Gpu, call, read, zeros

if __name__ == "__main__":
    gpu = Gpu()
    gpu.load(sys.argv[1])
    call("cuCtxSetLimit", 0, 12288)  # Bytes of stack.
    for name in sys.argv[3:]:
        out = zeros(65)
        call("cuMemcpyHtoD_v2", out, struct.pack("64i", *range(64)), 256)
        gpu.launch(name, 1, 1, out, int(sys.argv[2]))
        print(name, read(out, 65)[64], flush=True)
