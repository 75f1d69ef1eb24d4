"""Usage: portable.py CUBIN KERNEL WORDS. Runs a kernel of portable.ptx on so many words."""

import sys

from driver import Gpu, array, read, zeros


def main(cubin, kernel, words):
    gpu = Gpu()
    gpu.load(cubin)
    if kernel == "branches":
        row = zeros(words)
        for which in (1, 3, 4):
            gpu.launch(kernel, 1, 1, row, which)
        print(read(row, words))
    else:
        out = zeros(1)
        gpu.launch(kernel, 1, 1, array(range(words)), out)
        print(read(out, 1))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
