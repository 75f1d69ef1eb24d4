"""Races on the buffers of collectives, with a stand-in for NCCL. See marks.py."""

import ctypes
import sys

from driver import BUILD, Gpu, array, call, empty, make, zeros
from marks import finds

COUNT, FLOAT, SUM = 32, 7, 0
Launch = ctypes.CFUNCTYPE(None, ctypes.c_uint64)


class Communicator(ctypes.Structure):
    _fields_ = (("ranks", ctypes.c_int), ("rank", ctypes.c_int), ("launch", Launch))


def nccl(name, *arguments):
    """Finds the function as the loader would for a module that is linked with NCCL."""
    function = getattr(ctypes.CDLL(None), name, getattr(LIBRARY, name))
    assert function(*map(ctypes.c_uint64, arguments)) == 0


def all_reduce(data, stream):
    nccl("ncclAllReduce", data, data, COUNT, FLOAT, SUM, SECOND_OF_TWO, stream)


def wait(stream, other):
    event = make("cuEventCreate", 2)
    call("cuEventRecord", event, other)
    call("cuStreamWaitEvent", stream, event, 0)


def fill(address, stream):
    gpu.launch("fill", 1, COUNT, address, COUNT, 1, stream=stream)


def read(address, stream):
    gpu.launch("copy4", 1, COUNT, address, SINK, stream=stream)


@finds("stream-race", call="ncclAllReduce", other={"kernel": "fill"})
def reduced_too_early(bug):
    first, second = empty(128), empty(128)
    all_reduce(first, SIDE)
    fill(second, MAIN)  # OTHER
    if not bug:
        wait(SIDE, MAIN)
    all_reduce(second, SIDE)  # CULPRIT


@finds("stream-race", kernel="copy4", other={"call": "ncclAllReduce"})
def read_too_early(bug):
    data = empty(128)
    all_reduce(data, SIDE)  # OTHER
    if not bug:
        wait(MAIN, SIDE)
    read(data, MAIN)  # CULPRIT


@finds("stream-race", says="124 bytes into")
def own_part_of_a_gather_is_only_read(bug):
    data = zeros(2 * COUNT)
    nccl("ncclAllGather", data + 128, data, COUNT, FLOAT, SECOND_OF_TWO, SIDE)  # OTHER
    read(data + 128 - 4 * bug, MAIN)  # CULPRIT


@finds("stream-race", type="write", other={"access": {"type": "read"}})
def group(bug):
    sent, received = zeros(2 * COUNT), empty(128)
    nccl("ncclGroupStart")
    nccl("ncclSend", sent, COUNT, FLOAT, 0, SECOND_OF_TWO, SIDE)
    nccl("ncclRecv", received, COUNT, FLOAT, 0, SECOND_OF_TWO, SIDE)
    nccl("ncclGroupEnd")  # OTHER
    fill(sent + 128 - 4 * bug, MAIN)  # CULPRIT


@finds("stream-race", between="reuse", call="ncclAllReduce")
def freed_while_reduced(bug):
    data = make("cuMemAllocAsync", 128, MAIN)
    wait(SIDE, MAIN)
    all_reduce(data, SIDE)  # CULPRIT
    if not bug:
        wait(MAIN, SIDE)
    call("cuMemFreeAsync", data, MAIN)
    make("cuMemAllocAsync", 128, MAIN)  # REISSUED


def legal_order_through_the_other_rank():
    """That rank takes part in the second collective only after the last one."""
    data = empty(128)
    fill(data, MAIN)
    all_reduce(empty(128), SIDE)
    all_reduce(data, SIDE)
    all_reduce(empty(128), MAIN)


if __name__ == "__main__":
    gpu = Gpu()
    LIBRARY = ctypes.CDLL(str(BUILD / "tests/fake_nccl/libnccl.so.2"))
    SINK, RAISED = zeros(COUNT), array([1])
    MAIN, SIDE = make("cuStreamCreate", 1), make("cuStreamCreate", 1)
    kernel = Launch(lambda stream: gpu.launch("await_flag", 1, 1, RAISED, stream=stream))
    communicator = Communicator(2, 1, kernel)
    SECOND_OF_TWO = ctypes.addressof(communicator)
    globals()[sys.argv[1]](*(each == "bug" for each in sys.argv[2:]))
    call("cuCtxSynchronize")
