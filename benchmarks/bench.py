"""Times workloads natively and under each tool, in interleaved runs of one process at a time."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from results import Results, costliest_twins
from tools import HERE, TOOLS, TRAINERS, WORKLOADS, Figures, Tool


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    add("--tools", type=lambda text: text.split(","), default=TOOLS, help=",".join(TOOLS[1:]))
    add("--rounds", type=int, default=5, help="default 5; with 0, only show what --save holds")
    add("--timeout", type=int, default=150, metavar="SECONDS", help="for each run; default 150")
    add("--save", type=Path, metavar="FILE", help="add the runs to this file, and show all of its")
    add("--chart", type=Path, metavar="FILE", help="draw the step times, as .svg or .png")
    add("--kernels", type=int, metavar="N", help="instead, list the N twins that add most GPU time")
    options = parser.parse_args()
    for unknown in (set(options.workloads) - set(WORKLOADS)) | (set(options.tools) - set(TOOLS)):
        parser.error(f"unknown workload or tool '{unknown}'")
    needed = ["nvidia-smi", *{"compute-sanitizer"}.intersection(options.tools)]
    for program in needed if options.rounds > 0 else []:
        if not shutil.which(program):
            parser.error(f"{program} is not in the PATH")
    return options


@contextlib.contextmanager
def started(names: list[str], options: argparse.Namespace) -> Iterator[list[Tool]]:
    build = Path(os.environ.get("CUSHADOW_BUILD", HERE.parent / "build")).resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        tools = [Tool(name, build, Path(folder), bool(options.kernels)) for name in names]
        for tool in tools:
            stack.callback(tool.close)
        for tool in tools:
            tool.read()
        for tool in tools:
            if tool.name in ("native", "full", "watch") and not options.kernels:
                tool.warm_up(options.workloads)
        yield tools


def measure(options: argparse.Namespace, first_round: int) -> Iterator[Figures]:
    """A run that failed is empty."""
    with started([name for name in TOOLS if name in ("native", *options.tools)], options) as tools:
        for number in range(first_round, first_round + options.rounds):
            for workload in options.workloads:
                for tool in tools if number % 2 else reversed(tools):
                    if tool.name != "cold" or workload in TRAINERS:
                        figures = tool.run(workload, options.timeout)
                        yield figures and {**figures, "tool": tool.name, "round": number}


def list_kernels(options: argparse.Namespace) -> None:
    with started(["native", "watch" if options.tools == ["watch"] else "full"], options) as tools:
        for workload in (name for name in options.workloads if name != "stencil"):
            native, checked = (tool.run(workload, options.timeout).get("kernels") for tool in tools)
            if native and checked:
                print(costliest_twins(workload, native, checked, options.kernels), flush=True)


def main() -> None:
    options = parse()
    if options.kernels:
        return list_kernels(options)
    saved = options.save.read_text() if options.save and options.save.exists() else ""
    runs = [json.loads(line) for line in saved.splitlines()]
    first_round = 1 + max((run["round"] for run in runs), default=0)
    for run in measure(options, first_round) if options.rounds > 0 else []:
        runs.append(run)
        if options.save and run:
            with options.save.open("a") as file:
                print(json.dumps(run), file=file)
    results = Results(filter(None, runs))
    print(results.text())
    if options.chart:
        results.draw(options.chart)
    sys.exit(0 if all(runs) else "some runs failed")


if __name__ == "__main__":
    main()
