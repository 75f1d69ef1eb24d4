"""Usage: orderings.py NAME. A block is used on one stream, and then reissued for another."""

import contextlib
import ctypes
import sys
import time

from driver import Gpu, call, empty, read, zeros
from lifetimes import Arena, event_after, stream

ORDERED, UNORDERED = {}, {}
BLOCKING, LEGACY = 0, 0


def ordered(function):
    return ORDERED.setdefault(function.__name__, function)


def unordered(function):
    return UNORDERED.setdefault(function.__name__, function)


def wait(work, event):
    call("cuStreamWaitEvent", work, event, 0)


# Each is given `use(stream)`, and returns the stream that the block is reissued for.


@ordered
def same_stream(use):
    return use(stream())


@ordered
def event(use):
    wait(main := stream(), event_after(use(stream())))
    return main


@ordered
def chain_of_events(use):
    wait(middle := stream(), event_after(use(stream())))
    wait(main := stream(), event_after(middle))
    return main


@ordered
def stream_synchronised(use):
    call("cuStreamSynchronize", use(stream()))
    return stream()


@ordered
def later_stream_synchronised(use):
    wait(middle := stream(), event_after(use(stream())))
    call("cuStreamSynchronize", middle)
    return stream()


@ordered
def destroyed_stream_and_context_synchronised(use):
    call("cuStreamDestroy_v2", use(stream()))
    call("cuCtxSynchronize")
    return stream()


@ordered
def event_queried(use):
    done = event_after(use(stream()))
    time.sleep(0.5)
    with contextlib.suppress(RuntimeError):
        call("cuEventQuery", done)
    return stream()


@ordered
def host_function_ran(use):
    ran = []
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ran.append)
    call("cuLaunchHostFunc", use(stream()), function, 5)
    while ran != [5]:
        time.sleep(0.01)
    return stream()


@ordered
def legacy_after_blocking(use):
    use(stream(BLOCKING))
    return LEGACY


@ordered
def blocking_after_legacy(use):
    use(LEGACY)
    return stream(BLOCKING)


@ordered
def blocking_streams_with_legacy_work_between(use):
    word = empty(4)
    use(stream(BLOCKING))
    call("cuMemsetD32Async", word, 0, 1, LEGACY)
    return stream(BLOCKING)


@ordered
def copy_to_the_host_returned(use):
    word = zeros(1)
    use(LEGACY)
    read(word, 1)
    return stream()


@ordered
def driver_free_returned(use):
    word = empty(4)
    use(stream())
    call("cuMemFree_v2", word)
    return stream()


@unordered
def only_time_passed(use):
    use(stream())
    time.sleep(0.5)
    return stream()


@unordered
def event_recorded_too_early(use):
    early = event_after(side := stream())
    use(side)
    wait(main := stream(), early)
    call("cuEventSynchronize", early)
    return main


@unordered
def wrong_stream_waits(use):
    wait(use(stream()), event_after(main := stream()))
    return main


@unordered
def other_stream_synchronised(use):
    use(stream())
    call("cuStreamSynchronize", main := stream())
    return main


@unordered
def legacy_after_non_blocking(use):
    word = zeros(1)
    use(stream())
    read(word, 1)
    return LEGACY


@unordered
def two_blocking_streams(use):
    use(stream(BLOCKING))
    return stream(BLOCKING)


@unordered
def used_again_after_the_wait(use):
    call("cuStreamSynchronize", side := use(stream()))
    use(side)
    return stream()


def main():
    gpu, arena = Gpu(), Arena()
    block = arena.take(0, 128)

    def use(work):
        gpu.launch("fill", 1, 32, block, 32, 1, stream=work)
        return work

    work = {**ORDERED, **UNORDERED}[sys.argv[1]](use)
    arena.give_back(block)
    arena.take(0, 128, work)


if __name__ == "__main__":
    main()
