"""Turns runs into tables and a chart. A run is compared with the native one of its round."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median

from tools import TOOLS, WORKLOADS, Figures

TITLES = {"cold": "full, cold cache", "blocking": "CUDA_LAUNCH_BLOCKING=1"}
TIMED = [tool for tool in TOOLS if tool not in ("native", "cold")]


def markdown(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def spread(values: list[float], form: str) -> str:
    middle = format(median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if values[1:] else middle


class Results:
    def __init__(self, runs: Iterable[Figures]) -> None:
        self.runs = {(run["workload"], run["tool"], run["round"]): run for run in runs}
        self.workloads = [name for name in WORKLOADS if self.of(name, "native")]

    def of(self, workload: str, tool: str) -> list[Figures]:
        return [run for key, run in self.runs.items() if key[:2] == (workload, tool)]

    def against_native(
        self, workload: str, tool: str, key: str, compare: Callable[[float, float], float]
    ) -> list[float]:
        native = {run["round"]: run[key] for run in self.of(workload, "native")}
        runs = [run for run in self.of(workload, tool) if run["round"] in native]
        return [compare(run[key], native[run["round"]]) for run in runs]

    def ratios(self, workload: str, tool: str) -> list[float]:
        return self.against_native(workload, tool, "step_ms", operator.truediv)

    def table(
        self, title: str, tools: Iterable[str], cell: Callable[[str, str], str]
    ) -> list[list[str]]:
        tools = [tool for tool in tools if any(self.of(name, tool) for name in self.workloads)]
        return [[title, *(TITLES.get(tool, tool) for tool in tools)]] + [
            [name, *(cell(name, tool) if self.of(name, tool) else "" for tool in tools)]
            for name in self.workloads
        ]

    def step(self, workload: str, tool: str) -> str:
        if tool == "native":
            return f"{median(run['step_ms'] for run in self.of(workload, tool)):.3g} ms"
        ratios = self.ratios(workload, tool)
        return spread(ratios, ".1f" if median(ratios) > 5 else ".3f")

    def first_step(self, workload: str, tool: str) -> str:
        if tool == "native":
            return f"{median(run['first_step_s'] for run in self.of(workload, tool)):.2f}"
        return spread(self.against_native(workload, tool, "first_step_s", operator.sub), "+.2f")

    def memory(self, workload: str, tool: str) -> str:
        keys = "gpu_mib", "host_mib"
        if tool == "native":
            peaks = (median(run[key] for run in self.of(workload, tool)) for key in keys)
            return " / ".join(f"{peak:,.0f}" for peak in peaks)
        added = (median(self.against_native(workload, tool, key, operator.sub)) for key in keys)
        return " / ".join(f"{each:+,.0f}" for each in added)

    def share(self, workload: str, tool: str) -> str:
        runs = self.of(workload, tool)
        checked, launches = (sum(r[key] for r in runs) for key in ("checked_launches", "launches"))
        return f"{1000 * checked // launches / 10:g}%"

    def text(self) -> str:
        tables = (
            self.table("Step time", ["native", *TIMED], self.step),
            self.table("First step, s", TOOLS, self.first_step),
            self.table("GPU / host memory, MiB", ["native", *TIMED], self.memory),
            self.table("Launches checked", ["full", "watch"], self.share),
            self.table("Runs", TOOLS, lambda name, tool: str(len(self.of(name, tool)))),
        )
        return "\n\n".join(map(markdown, tables))

    def draw(self, path: Path) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        colours = {"watch": "#7fb8e0", "full": "#0b5fa5", "blocking": "#b5b5b5"}
        colours["compute-sanitizer"] = "#d9822b"
        figure = Figure(figsize=(9.5, 3.6), layout="constrained")
        axes = figure.subplots()
        width = 0.88 / len(colours)
        for number, (tool, colour) in enumerate(colours.items()):
            names = [name for name in self.workloads if self.ratios(name, tool)]
            places = [self.workloads.index(name) + (number - 1.5) * width for name in names]
            heights = [median(self.ratios(name, tool)) for name in names]
            label = f"cushadow, {tool}" if tool in ("watch", "full") else TITLES.get(tool, tool)
            bars = axes.bar(places, heights, width, color=colour, label=label)
            figures = [f"{each:.2f}" if each < 10 else f"{each:.0f}" for each in heights]
            axes.bar_label(bars, figures, fontsize=7, rotation=90, padding=2)
        axes.set(yscale="log", ylabel="Step time, in multiples of native")
        axes.set_ylim(0.8, 2 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_xticks(range(len(self.workloads)), self.workloads, fontsize=8)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(colours), frameon=False, fontsize=9)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "cushadow"}):
            figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def costliest_twins(workload: str, native: Figures, checked: Figures, count: int) -> str:
    """From each kernel's launches and microseconds."""
    total = sum(time for _, time in native.values())
    extra = {name: checked[name][1] - time for name, (_, time) in native.items() if name in checked}
    ratio = sum(time for _, time in checked.values()) / total
    lines = [f"{workload}: {ratio:.3f} of native GPU time", "  added  share  ratio launches kernel"]
    for name in sorted(extra, key=lambda name: -extra[name])[:count]:
        launches, time = native[name]
        shares = f"{extra[name] / total:7.2%}{time / total:7.1%}"
        lines.append(f"{shares}{1 + extra[name] / time:7.2f}{launches:9} {name}")
    return "\n".join(lines)
