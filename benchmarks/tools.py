"""The workloads, and the ways to run them."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
TRAINERS = ("resnet50", "gpt2", "compiled", "tiny")
WORKLOADS = (*TRAINERS, "decode", "decode_graph", "gather", "scatter", "sparse", "stencil")
TOOLS = ("native", "full", "cold", "watch", "blocking", "compute-sanitizer")
STEPS = {"compiled": 40, "tiny": 100, "decode": 100, "decode_graph": 200}
DEFAULT_STEPS, FEWEST_STEPS = 20, 3

Figures = dict[str, Any]


class Tool:
    """A server.py under one tool. `cold` is `full`, with cushadow's cache emptied before a run."""

    def __init__(self, name: str, build: Path, folder: Path, profile: bool = False) -> None:
        self.name, self.build, self.log = name, build, folder / f"{name}.jsonl"
        self.profiles = profile
        self.cache = folder / ("cold" if name == "cold" else "warm")
        # Otherwise an import may start CUDA, which a child could then not use.
        variables = {**os.environ, "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
        prefix = []
        if name == "blocking":
            variables["CUDA_LAUNCH_BLOCKING"] = "1"
        elif name == "compute-sanitizer":
            # By default it gives up 10 s after its start, and whatever then uses CUDA hangs.
            patient, log = "--launch-timeout=0", f"--log-file={folder}/sanitizer.log"
            prefix = [name, "--report-api-errors=no", patient, log]
        elif name != "native":
            mode = "watch" if name == "watch" else "full"
            options = f"--mode={mode}", f"--json={self.log}", f"--cache={self.cache}"
            prefix = [str(build / "bin/cushadow"), "run", *options, "--"]
        with (folder / f"{name}.stderr").open("w") as stderr:
            self.stderr = Path(stderr.name)
            self.server = subprocess.Popen(
                [*prefix, sys.executable, HERE / "server.py", "profile" if profile else "time"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                env=variables,
                text=True,
                start_new_session=True,
            )

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.server.pid, signal.SIGTERM)
        self.server.communicate()

    def read(self) -> Figures:
        assert self.server.stdout
        if not (line := self.server.stdout.readline()):
            sys.exit(f"{self.name} could not run:\n{self.stderr.read_text()}")
        figures: Figures = json.loads(line)
        return figures

    def command(self, workload: str, steps: int) -> list[str]:
        if workload == "stencil":
            return [str(self.build / "benchmarks/stencil"), str(steps)]
        return [
            str(HERE / ("train.py" if workload in TRAINERS else "hard.py")),
            workload,
            str(steps),
        ]

    def send(self, commands: list[list[str]], limit: int = 0) -> list[Figures]:
        print(json.dumps([limit, *commands]), file=self.server.stdin, flush=True)
        return [self.read() for _ in commands]

    def warm_up(self, workloads: list[str]) -> None:
        """Fills the caches on disk: Inductor's, the driver's and cushadow's."""
        self.send([self.command(workload, FEWEST_STEPS + 2) for workload in workloads])

    def run(self, workload: str, limit: int) -> Figures:
        """Empty if it failed, which is said."""
        if self.name == "cold":
            shutil.rmtree(self.cache, ignore_errors=True)
        brief = self.name in ("cold", "compute-sanitizer")
        steps = FEWEST_STEPS if brief else STEPS.get(workload, DEFAULT_STEPS)
        if self.profiles:
            steps //= 4
        said = self.stderr.stat().st_size
        (figures,) = self.send([self.command(workload, steps)], limit)
        if not figures:
            problem = self.stderr.read_bytes()[said:].decode(errors="replace")
            print(f"{workload} failed under {self.name}:\n{problem}", file=sys.stderr)
        pid = figures.pop("pid", None)
        for line in self.log.read_text().splitlines() if self.log.exists() else []:
            if (record := json.loads(line))["type"] == "summary" and record["pid"] == pid:
                figures.update({key: record[key] for key in ("launches", "checked_launches")})
        return figures
