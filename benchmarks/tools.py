"""The ways to run a workload, and the live processes that run it."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("CUSHADOW_BUILD", HERE.parent / "build")).resolve()
# `control` is native again, and shows the noise. `cold` is `full` with an empty cache.
TOOLS = ("native", "control", "full", "cold", "watch", "deep", "blocking", "compute-sanitizer")
CHECKED = ("full", "cold", "watch", "deep")

Figures = dict[str, Any]


class Worker:
    """One workload under one tool. After a failure, which is said, it gives no more answers."""

    def __init__(self, tool: Tool, link: Connection) -> None:
        self.tool, self.link, self.failed = tool, link, False
        self.workload, self.pid = link.recv()

    def send(self, request: str | None) -> None:
        with contextlib.suppress(OSError):
            self.link.send(request)

    def receive(self, deadline: float) -> Any:
        with contextlib.suppress(EOFError, OSError):
            if not self.failed and self.link.poll(max(0, deadline - time.monotonic())):
                return self.link.recv()
        if not self.failed:
            print(f"{self.workload} failed or timed out under {self.tool.name}", file=sys.stderr)
            print(self.tool.stderr.read_text(errors="replace")[-4000:], file=sys.stderr)
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.failed = True
        return None

    def ask(self, request: str, seconds: float) -> Any:
        self.send(request)
        return self.receive(time.monotonic() + seconds)

    def keep_to(self, cores: list[int]) -> None:
        if self.failed:
            return
        for thread in Path(f"/proc/{self.pid}/task").glob("*"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread.name), cores)

    def end(self) -> Figures:
        """Returns the figures of cushadow's summary, if it wrote one."""
        self.send(None)
        self.link.poll(30)  # Returns as the process ends.
        lines = self.tool.log.read_text().splitlines() if self.tool.log.exists() else []
        for record in map(json.loads, lines):
            if record["type"] == "summary" and record["pid"] == self.pid:
                return {key: record[key] for key in ("launches", "checked_launches", "findings")}
        return {}


class Tool:
    """A server.py under one tool."""

    def __init__(self, name: str, file: Path, folder: Path) -> None:
        self.name, self.log, self.stderr = name, folder / f"{name}.jsonl", folder / f"{name}.txt"
        self.cache = folder / ("cold" if name == "cold" else "warm")
        address = str(folder / f"{name}.socket")
        self.listener = Listener(address, backlog=128)
        with self.stderr.open("w") as stderr:
            self.server = subprocess.Popen(
                [*self.prefix(), sys.executable, HERE / "server.py", file, address],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=self.variables(),
                text=True,
                start_new_session=True,
            )

    def prefix(self) -> list[str]:
        if self.name == "compute-sanitizer":
            # By default it gives up 10 s after its start, and whatever then uses CUDA hangs.
            return [
                self.name,
                "--report-api-errors=no",
                "--launch-timeout=0",
                "--log-file=/dev/null",
            ]
        if self.name not in CHECKED:
            return []
        mode = "full" if self.name == "cold" else self.name
        options = f"--mode={mode}", f"--json={self.log}", f"--cache={self.cache}", "--keep-going"
        return [str(BUILD / "bin/cushadow"), "run", *options, "--"]

    def variables(self) -> dict[str, str]:
        # The first keeps imports from starting CUDA, which a forked worker could then not use.
        names = [
            "PYTORCH_NVML_BASED_CUDA_CHECK",
            "OMP_NUM_THREADS",
            "TORCHINDUCTOR_COMPILE_THREADS",
        ]
        names += ["CUDA_LAUNCH_BLOCKING"] if self.name == "blocking" else []
        shares = {} if self.name in CHECKED else {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return {**os.environ, **dict.fromkeys(names, "1"), **shares}

    def workloads(self) -> list[str]:
        """Once, before any start."""
        assert self.server.stdout
        if not (line := self.server.stdout.readline()):
            sys.exit(f"{self.name} could not run:\n{self.stderr.read_text(errors='replace')}")
        names: list[str] = json.loads(line)
        return names

    def start(self, workload: str) -> Worker:
        print(workload, file=self.server.stdin, flush=True)
        return Worker(self, self.listener.accept())

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.server.pid, signal.SIGTERM)
        self.server.communicate()
        self.listener.close()
