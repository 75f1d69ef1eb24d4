"""Times training steps with and without cushadow, in interleaved runs, and prints a table."""

from __future__ import annotations

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
WORKLOADS = ("resnet50", "gpt2", "compiled", "tiny")
STEPS = {"tiny": 100}
DEFAULT_STEPS = 20


class Run:
    """One process, which waits for its turn once it has imported the frameworks."""

    def __init__(self, cushadow: Path | None, action: str, workload: str, log: Path) -> None:
        self.log = log
        steps = str(STEPS.get(workload, DEFAULT_STEPS))
        command = [sys.executable, str(HERE / "take_turn.py"), action, str(HERE / "train.py")]
        prefix = [str(cushadow), "run", f"--json={log}", "--"] if cushadow else []
        self.process = subprocess.Popen(
            [*prefix, *command, workload, steps],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_until_ready(self) -> None:
        assert self.process.stdout
        if self.process.stdout.readline() != "ready\n":
            sys.exit("a workload could not start")

    def finish(self, lines: int = 1) -> dict[str, Any]:
        output, _ = self.process.communicate("go\n")
        if self.process.returncode:
            sys.exit(f"a workload ended with status {self.process.returncode}")
        results = map(json.loads, output.splitlines()[-lines:])
        return {key: value for result in results for key, value in result.items()}

    def checked_share(self) -> float:
        records = [json.loads(line) for line in self.log.read_text().splitlines()]
        summaries = [record for record in records if record["type"] == "summary"]
        checked: int = sum(summary["checked_launches"] for summary in summaries)
        launches: int = sum(summary["launches"] for summary in summaries)
        return checked / launches


def start(options: argparse.Namespace, workload: str, folder: Path) -> list[Run]:
    """Native and checked runs in alternation."""
    action, rounds = ("profile", 1) if options.kernels else ("time", options.rounds)
    return [
        Run(
            options.cushadow if number % 2 else None,
            action,
            workload,
            folder / f"{workload}{number}",
        )
        for number in range(2 * rounds)
    ]


def print_times(workload: str, runs: list[Run]) -> None:
    results = [run.finish(lines=2) for run in runs]
    pairs = list(zip(results[::2], results[1::2]))
    ratios = [checked["step_ms"] / native["step_ms"] for native, checked in pairs]
    delays = [checked["first_step_s"] - native["first_step_s"] for native, checked in pairs]
    cells = [
        workload,
        f"{statistics.median(native['step_ms'] for native, _ in pairs):.1f}",
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
        f"{statistics.median(delays):+.1f} ({min(delays):+.1f} to {max(delays):+.1f})",
        *(
            " to ".join(f"{max(each[key] for each in results[first::2]):,}" for first in (0, 1))
            for key in ("gpu_mib", "peak_mib")
        ),
        f"{min(run.checked_share() for run in runs[1::2]):.1%}",
        "same" if len({result["loss"] for result in results}) == 1 else "varies",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def print_kernels(workload: str, runs: list[Run], count: int) -> None:
    native, checked = (run.finish() for run in runs)
    total = sum(time for _, time in native.values())
    extra = {name: checked[name][1] - time for name, (_, time) in native.items() if name in checked}
    print(f"{workload}: {sum(time for _, time in checked.values()) / total:.3f} of native GPU time")
    print("  added  share  ratio launches kernel")
    for name in sorted(extra, key=lambda name: -extra[name])[:count]:
        launches, time = native[name]
        shares = f"{extra[name] / total:7.2%}{time / total:7.1%}"
        print(f"{shares}{1 + extra[name] / time:7.2f}{launches:9} {name}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--cushadow", type=Path, default=HERE.parent / "build/bin/cushadow")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--kernels", type=int, metavar="N", help="list the N costliest twins")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {min(unknown)}")
    if not options.kernels:
        columns = ["Workload", "Native step, ms", "Step ratio", "First step, s"]
        columns += ["GPU memory, MiB", "PyTorch's peak, MiB", "Checked", "Loss"]
        print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    with tempfile.TemporaryDirectory() as folder:
        started = {name: start(options, name, Path(folder)) for name in options.workloads}
        for run in itertools.chain(*started.values()):
            run.wait_until_ready()
        for workload, runs in started.items():
            if options.kernels:
                print_kernels(workload, runs, options.kernels)
            else:
                print_times(workload, runs)


if __name__ == "__main__":
    main()
