"""Imports the frameworks once, and then runs each workload in a fresh child of its own.

A line of input is a JSON list: a limit in seconds, or 0, and commands, which run side by side. Each
gives a line of JSON with its figures. With the argument `profile` those are each kernel's launches
and microseconds.
"""

import contextlib
import io
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import traceback
from pathlib import Path
from typing import Any

import torch
import torchvision  # noqa: F401
from transformers import GPT2LMHeadModel  # noqa: F401

Figures = dict[str, Any]


def memory_of(pid: int) -> Figures:
    """Frameworks keep what they have reserved, so the GPU's figure is a peak too."""
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    peak = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]
    return {"pid": pid, "gpu_mib": int(subprocess.check_output(query)), "host_mib": int(peak) >> 10}


def run_script(command: list[str]) -> Figures:
    sys.argv = command
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path(command[0], run_name="__main__")
    return {**json.loads(output.getvalue().splitlines()[-1]), **memory_of(os.getpid())}


def run_program(command: list[str]) -> Figures:
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout
        return {**json.loads(program.stdout.readline()), **memory_of(program.pid)}


def profile_script(command: list[str]) -> Figures:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run_script(command)
    events = [event for event in profile.key_averages() if event.self_device_time_total]
    return {"kernels": {each.key: [each.count, each.self_device_time_total] for each in events}}


def start(command: list[str], limit: int) -> tuple[int, int]:
    """The child's process id, and the pipe that its figures come through."""
    reading, writing = os.pipe()
    if child := os.fork():
        os.close(writing)
        return child, reading
    signal.alarm(limit)
    try:
        script = profile_script if sys.argv[1:] == ["profile"] else run_script
        figures = (script if command[0].endswith(".py") else run_program)(command)
        with open(writing, "w") as pipe:
            print(json.dumps(figures), file=pipe)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def main() -> None:
    print("{}", flush=True)
    for line in sys.stdin:
        limit, *commands = json.loads(line)
        for child, reading in [start(command, limit) for command in commands]:
            with open(reading) as pipe:
                figures = pipe.readline().strip()
            status = os.waitpid(child, 0)[1]
            print(figures if figures and status == 0 else "{}", flush=True)


if __name__ == "__main__":
    main()
