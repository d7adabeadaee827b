"""The look of every plot. Each colour is a stand-in for a CSS variable, so plots turn dark with the page."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from setaudit.report.results import Evidence
from setaudit.report.text import printable

INK, MUTED, GRID, GOOD, BAD = "#010101", "#010102", "#010103", "#010104", "#010105"
SERIES = tuple(f"#01020{index}" for index in range(6))
VARIABLES = {
    INK: "--ink",
    MUTED: "--muted",
    GRID: "--grid",
    GOOD: "--good",
    BAD: "--bad",
    **{colour: f"--series-{index}" for index, colour in enumerate(SERIES)},
}

SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "setaudit",
    "font.size": 9.5,
    "text.parse_math": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GRID,
    "axes.facecolor": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 9.5,
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.facecolor": "none",
}

_WIDTH = 4.8
"""Inches. At this width the text is readable both on a phone and two plots abreast."""
_LEGEND_ROW = 0.2
_LEGEND_CHARACTERS = 56


def new_figure(height: float) -> Figure:
    return Figure(figsize=(_WIDTH, height), layout="constrained")


def label(text: str, evidence: Evidence | None = None, limit: int = 52) -> str:
    """A name as plot text. matplotlib would leave one that starts with an underscore out of a legend."""
    text = printable(text)
    text = text if len(text) <= limit else text[: limit - 1] + "…"
    if evidence and evidence not in text:
        text += f" ({evidence})"
    return f" {text}" if text.startswith("_") else text


def add_legend(figure: Figure, axes: Axes) -> None:
    """Put the legend below the plot, where it hides nothing, and make room for it."""
    handles, labels = axes.get_legend_handles_labels()
    if not labels:
        return
    columns = min(len(labels), max(1, _LEGEND_CHARACTERS // (max(map(len, labels)) + 4)))
    rows = -(-len(labels) // columns)
    figure.set_figheight(figure.get_figheight() + _LEGEND_ROW * rows)
    figure.legend(
        handles, labels, loc="outside lower center", ncols=columns, columnspacing=1, handletextpad=0.4
    )
