"""Usage: processes.py START END bug|fixed

Runs a worker that launches one kernel and leaves without waiting for it. The parent ignores how
the worker fared.
"""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

from driver import Gpu, call, zeros


def work(end, bug):
    Gpu().launch("fill", 1, 32, zeros(8), 9 if bug == "bug" else 8, 0)
    if end == "kill":
        call("cuCtxSynchronize")
    if end == "_exit":
        os._exit(0)
    if end in ("term", "kill"):
        os.kill(os.getpid(), signal.SIGTERM if end == "term" else signal.SIGKILL)
        time.sleep(30)


if __name__ == "__main__":
    start, *arguments = sys.argv[1:]
    if start == "here":
        work(*arguments)
    elif start == "exec":
        subprocess.run([sys.executable, __file__, "here", *arguments], cwd="/", check=False)
    else:
        worker = multiprocessing.get_context(start).Process(target=work, args=arguments)
        worker.start()
        worker.join()
