"""Figures as bars: the median, with a line for the range."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure as Canvas

from harness.figures import BRIDGE, FLOOR, PEER, Figure, short

COLOURS = {BRIDGE: "#2563eb", FLOOR: "#9ca3af", PEER: "#f59e0b"}


def draw(figures: Sequence[Figure], path: Path) -> None:
    heights = [len(figure.samples) for figure in figures]
    canvas = Canvas(figsize=(8, 0.26 * sum(heights) + 0.5 * len(figures)), layout="constrained")
    for axes, figure in zip(canvas.subplots(len(figures), height_ratios=heights), figures, strict=True):
        longest = max(map(max, figure.samples.values()))
        for name, values in figure.samples.items():
            median = statistics.median(values)
            axes.barh(name, median, color=COLOURS[name.split(",")[0]])
            axes.hlines(name, min(values), max(values), color="#111827", linewidth=1)
            axes.text(max(values) + longest / 100, name, short(median), va="center")
        axes.set_title(f"{figure.title} ({figure.unit})", loc="left", fontsize=10, fontweight="bold")
        axes.set(xlim=(0, 1.1 * longest), xticks=[])
        axes.invert_yaxis()
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "pi-bridge"}):
        canvas.savefig(path, metadata={"Date": None})
