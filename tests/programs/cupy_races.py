"""Races in CuPy. See marks.py."""

import sys

import cupy
import cupyx
from marks import finds


@finds("stream-race", between="streams", size=1024)
def two_streams(bug):
    one, other = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    with one:
        values = cupy.empty(256, "f")
        cupy.add(cupy.arange(256, dtype="f"), 1, out=values)  # OTHER
    if not bug:
        other.wait_event(one.record())
    with other:
        cupy.sqrt(values)  # CULPRIT
    cupy.cuda.Device().synchronize()


@finds("stream-race", between="host", memory="pinned")
def staging(bug):
    stream, host = cupy.cuda.Stream(non_blocking=True), cupyx.zeros_pinned(256, "f")
    with stream:
        values = cupy.empty(256, "f")
        values.set(host, stream)  # CULPRIT
        if not bug:
            stream.synchronize()
        host[:] = 1
        cupy.sqrt(values)
    stream.synchronize()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2] == "bug")
