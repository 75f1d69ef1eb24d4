"""Usage: unruly.py NAME. Does to its process what programs do, while threads keep launching."""

import _ctypes
import atexit
import ctypes
import os
import signal
import sys
import threading
import time

import bugs
from driver import BUILD, DriverError, Gpu, call, cuda, image, make, read, zeros

DEINITIALIZED = 4  # What a real driver answers once its own exit handler has run.


def keep_launching(threads=4):
    def loop():
        call("cuCtxSetCurrent", context)
        while not stop.is_set():
            block = zeros(8)
            bugs.fill(block, 8)
            assert read(block, 8) == list(range(8))
            call("cuMemFree_v2", block)
            going.set()

    bugs.gpu()
    context, going, stop = make("cuCtxGetCurrent"), threading.Event(), threading.Event()
    for _ in range(threads):
        (thread := threading.Thread(target=loop, daemon=True)).start()
        atexit.register(thread.join)  # Python would free their arguments under them.
    atexit.register(stop.set)
    going.wait()


def forks():
    keep_launching()
    for number in range(30):
        if (child := os.fork()) == 0:
            ctypes.CDLL(str(BUILD / "tests/libarena.so"))  # It needs the loader's locks.
            if number % 3 == 0:
                os.execv("/bin/sh", ["sh", "-c", "exit 7"])
            (os._exit if number % 3 == 1 else ctypes.CDLL(None).exit)(7)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def exit_from_a_thread():
    def unless_shut_down(failure, report=threading.excepthook):
        if not (failure.exc_type is DriverError and failure.exc_value.status == DEINITIALIZED):
            report(failure)

    threading.excepthook = unless_shut_down
    keep_launching()
    threading.Thread(target=ctypes.CDLL(None).exit, args=[5]).start()
    time.sleep(60)


def exit_from_two_threads():
    keep_launching()
    for _ in range(2):
        threading.Thread(target=ctypes.CDLL(None)._exit, args=[5]).start()
    time.sleep(60)


def allocates_as_python_ends():
    """Only this thread can be made to call CUDA at that point, where no Python frame is read."""

    class Late:
        def __del__(self, allocate=cuda().cuMemAlloc_v2, out=ctypes.byref(ctypes.c_uint64())):  # noqa: B008
            allocate(out, 8)

    bugs.gpu()
    bugs.late = sys.late = Late()


def interrupted():
    keep_launching()
    print("ready", flush=True)
    for _ in range(6000):  # The signal may go to another thread, and so not end a long sleep.
        time.sleep(0.01)


def interrupted_without_a_handler():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    interrupted()


def libraries_come_and_go():
    bugs.gpu()
    for _ in range(20):
        _ctypes.dlclose(ctypes.CDLL(str(BUILD / "tests/libarena.so"))._handle)
        _ctypes.dlclose(ctypes.CDLL("libcuda.so.1")._handle)
        bugs.none()
    _ctypes.dlclose(cuda()._handle)
    bugs.overrun()


def resets():
    for _ in range(5):
        gpu = Gpu()
        block = zeros(8)
        gpu.launch("fill", 1, 8, block, 8, 1)
        assert read(block, 8) == list(range(1, 9))
        call("cuDevicePrimaryCtxReset_v2", 0)
    Gpu().launch("fill", 1, 32, zeros(8), 9, 0)


def load_library():
    return make("cuLibraryLoadData", image("kernels_sm90.cubin"), 0, 0, 0, 0, 0, 0)


def library_across_resets():
    Gpu()
    library = load_library()
    count_up = make("cuLibraryGetKernel", library, b"count_up")
    for _ in range(3):
        Gpu().launch(count_up, 1, 32)
        counters = make("cuLibraryGetGlobal", None, library, b"counters")
        assert read(counters, 32) == [1, 2, 3, 4] * 8
        call("cuDevicePrimaryCtxReset_v2", 0)
    Gpu().launch(count_up, 1, 33)


def variable_after_reset():
    gpu = Gpu()
    if sys.argv[2] == "library":
        counters = make("cuLibraryGetGlobal", None, load_library(), b"counters")
    else:
        counters = gpu.variable("counters")
    call("cuDevicePrimaryCtxReset_v2", 0)
    Gpu().launch("fill", 1, 8, counters, 8, 0)


def replaces_itself():
    bugs.commit("none")
    os.execv(sys.executable, [sys.executable, bugs.__file__, "none"])


if __name__ == "__main__":
    globals()[sys.argv[1]]()
