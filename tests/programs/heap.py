"""Runs a cubin's kernels that use malloc: heap.py CUBIN MORE KERNEL..."""

import sys

from driver import Gpu, read, zeros

if __name__ == "__main__":
    gpu = Gpu()
    gpu.load(sys.argv[1])
    table, out = zeros(128), zeros(64)
    for name in sys.argv[3:]:
        gpu.launch(name, 1, 64, table, out, int(sys.argv[2]))
        print(name, sum(read(out, 64)), flush=True)
