"""Turns runs into tables and a chart. A run is compared with the native one of its round."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean, median

from tools import TOOLS, Figures

TITLES = {"cold": "full, cold cache", "blocking": "CUDA_LAUNCH_BLOCKING=1"}
COLOURS = {
    "watch": "#7fb8e0",
    "full": "#0b5fa5",
    "blocking": "#b5b5b5",
    "compute-sanitizer": "#d9822b",
}


def markdown(rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def spread(values: list[float], form: str) -> str:
    middle = format(median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if values[1:] else middle


class Results:
    def __init__(self, runs: Iterable[Figures]) -> None:
        self.runs = {(run["workload"], run["tool"], run["round"]): run for run in runs}
        self.workloads = list(dict.fromkeys(key[0] for key in self.runs))

    def of(self, workload: str, tool: str, key: str) -> dict[int, float]:
        """By round."""
        runs = (run for names, run in self.runs.items() if names[:2] == (workload, tool))
        return {run["round"]: run[key] for run in runs if key in run}

    def against_native(
        self, workload: str, tool: str, key: str, compare: Callable[[float, float], float]
    ) -> list[float]:
        native, own = self.of(workload, "native", key), self.of(workload, tool, key)
        return [compare(own[number], native[number]) for number in own if number in native]

    def ratios(self, workload: str, tool: str) -> list[float]:
        return self.against_native(workload, tool, "step_ms", operator.truediv)

    def table(self, title: str, key: str, cell: Callable[[str, str], str]) -> list[list[str]]:
        def has(name: str, tool: str) -> bool:
            needs_native = key != "launches"
            own = self.of(name, tool, key).keys()
            return bool(own & self.of(name, "native", key).keys() if needs_native else own)

        tools = [tool for tool in TOOLS if any(has(name, tool) for name in self.workloads)]
        return [[title, *(TITLES.get(tool, tool) for tool in tools)]] + [
            [name, *(cell(name, tool) if has(name, tool) else "" for tool in tools)]
            for name in self.workloads
            if any(has(name, tool) for tool in tools)
        ]

    def step(self, workload: str, tool: str) -> str:
        if tool == "native":
            return f"{median(self.of(workload, tool, 'step_ms').values()):.3g} ms"
        ratios = self.ratios(workload, tool)
        return spread(ratios, ".1f" if median(ratios) > 5 else ".3f")

    def steps(self) -> list[list[str]]:
        """A tool has a mean only if it ran every workload."""
        rows = self.table("Step time", "step_ms", self.step)
        names = {title: tool for tool, title in TITLES.items()}
        means = ["Geometric mean", ""]
        for title in rows[0][2:]:
            ratios = [self.ratios(row[0], names.get(title, title)) for row in rows[1:]]
            means.append(f"{geometric_mean(map(median, ratios)):.3f}" if all(ratios) else "")
        return [*rows, means] if rows[2:] else rows

    def first_step(self, workload: str, tool: str) -> str:
        if tool == "native":
            return f"{median(self.of(workload, tool, 'first_step_s').values()):.2f}"
        return spread(self.against_native(workload, tool, "first_step_s", operator.sub), "+.2f")

    def memory(self, workload: str, tool: str) -> str:
        keys = "gpu_mib", "host_mib"
        if tool == "native":
            return " / ".join(
                f"{median(self.of(workload, tool, key).values()):,.0f}" for key in keys
            )
        added = (median(self.against_native(workload, tool, key, operator.sub)) for key in keys)
        return " / ".join(f"{each:+,.0f}" for each in added)

    def share(self, workload: str, tool: str) -> str:
        keys = "checked_launches", "launches"
        checked, launches = (sum(self.of(workload, tool, key).values()) for key in keys)
        return f"{1000 * checked // launches / 10:g}%" if launches else ""

    def text(self) -> str:
        tables = (
            self.steps(),
            self.table("First step, s", "first_step_s", self.first_step),
            self.table("GPU / host memory, MiB", "gpu_mib", self.memory),
            self.table("Launches checked", "launches", self.share),
        )
        return "\n\n".join(markdown(table) for table in tables if table[1:])

    def draw(self, path: Path) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        colours = {
            tool: colour
            for tool, colour in COLOURS.items()
            if any(self.ratios(name, tool) for name in self.workloads)
        }
        figure = Figure(figsize=(9.5, 3.6), layout="constrained")
        axes = figure.subplots()
        width = 0.88 / len(colours)
        for number, (tool, colour) in enumerate(colours.items()):
            names = [name for name in self.workloads if self.ratios(name, tool)]
            places = [self.workloads.index(name) + (number + 0.5) * width - 0.44 for name in names]
            heights = [median(self.ratios(name, tool)) for name in names]
            label = f"cushadow, {tool}" if tool in ("watch", "full") else TITLES.get(tool, tool)
            bars = axes.bar(places, heights, width, color=colour, label=label)
            figures = [f"{each:.2f}" if each < 10 else f"{each:.0f}" for each in heights]
            axes.bar_label(bars, figures, fontsize=7, rotation=90, padding=2)
        axes.set(yscale="log", ylabel="Step time, in multiples of native")
        axes.set_ylim(0.8, 2 * axes.get_ylim()[1])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter(lambda x, _: f"{x:g}" if 1 < x < 4 else "")
        axes.set_xticks(
            range(len(self.workloads)), self.workloads, fontsize=8, rotation=35, ha="right"
        )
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
