"""Draws scatter plots, curves, heat maps and brackets. `None` means that there is nothing to draw."""

import math
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from setaudit import figures
from setaudit.arrays import Floats
from setaudit.report.document import Bracket, Brackets, Curves, HeatMap, Line, Scatter, Series
from setaudit.report.plots.theme import BAD, GOOD, INK, MUTED, SERIES, add_legend, label, new_figure

_HEIGHT = 2.9
_MAX_POINTS = 1200
_FLATTENING = 8
"""A line this many times above the points would press them onto the axis."""
_MARKERS = "osD^v"


def scatter(plot: Scatter) -> Figure | None:
    every = np.concatenate([np.empty((0, 2)), *(_points(series) for series in plot.series)])
    if len(every) == 0:
        return None
    flattened = _is_flattened(every, plot.lines)
    log_y = plot.log_y or flattened
    figure, axes = _axes(plot, plot.log_x or flattened, log_y, every)
    for series, colour in zip(plot.series, cycle(SERIES)):
        points = _thinned(_points(series), _MAX_POINTS // len(plot.series))
        style = {"markersize": 2.5, "alpha": 0.55} if len(points) > 60 else {"markersize": 6}
        name = label(series.label, series.evidence)
        axes.plot(*points.T, "o", color=colour, markeredgewidth=0, label=name, **style)
    _name_points(axes, plot)
    _draw_lines(axes, plot.lines, every, log_y)
    add_legend(figure, axes)
    return figure


def curves(plot: Curves) -> Figure | None:
    every = np.concatenate([np.empty((0, 2)), *(_points(series) for series in plot.series)])
    if len(every) == 0:
        return None
    figure, axes = _axes(plot, plot.log_x, plot.log_y, every)
    for series, colour, marker in zip(plot.series, cycle(SERIES), cycle(_MARKERS)):
        points = _points(series)
        if len(points):
            line = "--" if series.evidence == "proved" else "-"
            name = label(series.label, series.evidence)
            axes.plot(
                *points.T, marker * plot.markers + line, color=colour, markersize=4, linewidth=1.5, label=name
            )
    if plot.percent_y:
        axes.set_ylim(-0.03, 1.03)
    if plot.markers and not plot.log_x and np.all(every[:, 0] % 1 == 0):
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True))
    add_legend(figure, axes)
    return figure


def heat_map(plot: HeatMap) -> Figure:
    values = np.array(plot.values, dtype=np.float64)
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    strengths = np.clip((values - finite.min()) / (np.ptp(finite) or 1), 0, 1)
    figure = new_figure(0.6 + 0.26 * len(plot.rows))
    axes = figure.add_subplot(xlabel=label(plot.x_label), ylim=(len(plot.rows) - 0.5, -0.5))
    for (y, x), strength in np.ndenumerate(strengths):  # see-through, so that it suits a light or dark page
        axes.bar(x, 0.92, 0.97, y - 0.46, color=BAD, alpha=0.04 + 0.56 * strength, linewidth=0)
        axes.text(x, y, label(plot.texts[y][x]), ha="center", va="center", size=8.5)
    axes.set_xticks(range(len(plot.columns)), [*map(label, plot.columns)])
    axes.set_yticks(range(len(plot.rows)), [label(row, limit=26) for row in plot.rows], color=INK)
    axes.tick_params(length=0)
    axes.margins(x=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)
    return figure


def brackets(plot: Brackets) -> Figure | None:
    rows = [one for one in plot.brackets if any(map(_is_drawable, (one.lower, one.upper, one.spectral)))]
    if not rows:
        return None
    figure = new_figure(0.75 + 0.42 * len(rows))
    axes = figure.add_subplot(xscale="log", xlabel=label(plot.x_label), ylim=(len(rows) - 0.5, -0.7))
    axes.set_yticks(range(len(rows)), [label(row.label, limit=26) for row in rows], color=INK)
    axes.grid(False, axis="y")
    for name, field, marker, colour in _BRACKET_ENDS:
        ends = [(getattr(row, field), y) for y, row in enumerate(rows) if _is_drawable(getattr(row, field))]
        if ends:
            axes.plot(*zip(*ends, strict=True), marker, color=colour, label=name, zorder=3)
    axes.margins(x=0.2)
    axes.set_xlim(axes.get_xlim())
    for y, row in enumerate(rows):
        _draw_span(axes, row, y)
    _format_log_axis(axes.xaxis)
    add_legend(figure, axes)
    return figure


_BRACKET_ENDS = (
    ("witnessed", "lower", "o", SERIES[0]),
    ("proved", "upper", "s", GOOD),
    ("spectral", "spectral", "x", MUTED),
)


def _draw_span(axes: Axes, row: Bracket, y: int) -> None:
    """The stretch in which the true value lies; dotted where one end is open."""
    left, right = axes.get_xlim()
    low, high = (end if _is_drawable(end) else None for end in (row.lower, row.upper))
    closed = low is not None and high is not None
    axes.plot([low or left, high or right], [y, y], "-" if closed else ":", color=MUTED, linewidth=1.5)
    for end, text, side in ((low, figures.lower(low, 3), "right"), (high, figures.upper(high, 3), "left")):
        if end:
            offset = (-2 if side == "right" else 2, 5)
            axes.annotate(text, (end, y), offset, textcoords="offset points", ha=side, fontsize=8.5)


def _is_drawable(value: float | None) -> bool:
    return value is not None and 1e-100 < value < 1e100


def _points(series: Series) -> Floats:
    points = np.array([series.x, series.y], dtype=np.float64).T
    return points[(np.abs(points) < 1e100).all(axis=1)]


def _thinned(points: Floats, limit: int) -> Floats:
    """At most `limit` points: an even sample, and those of the largest and smallest ratio."""
    if len(points) <= limit:
        return points
    order = np.argsort(np.arctan2(points[:, 1], points[:, 0]), kind="stable")
    edge = max(1, limit // 24)
    middle = order[edge:-edge][np.linspace(0, len(order) - 2 * edge - 1, max(0, limit - 2 * edge), dtype=int)]
    return points[np.concatenate([order[:edge], middle, order[-edge:]])]


def _is_flattened(points: Floats, lines: Sequence[Line]) -> bool:
    right, top = points.max(axis=0)
    return top > 0 and any(line.slope * right + line.intercept > _FLATTENING * top for line in lines)


def _axes(plot: Scatter | Curves, log_x: bool, log_y: bool, points: Floats) -> tuple[Figure, Axes]:
    figure = new_figure(_HEIGHT)
    axes = figure.add_subplot(xlabel=label(plot.x_label), ylabel=label(plot.y_label, limit=38))
    scales = ((axes.set_xscale, axes.xaxis, log_x), (axes.set_yscale, axes.yaxis, log_y))
    for values, (set_scale, axis, logarithmic) in zip(points.T, scales, strict=True):
        positive = values[values > 0]
        if logarithmic and len(positive) == len(values):
            set_scale("log")
            _format_log_axis(axis)
        elif logarithmic and len(positive):
            set_scale("symlog", linthresh=10 ** math.floor(math.log10(positive.min())), linscale=0.5)
            axis.set_major_formatter(lambda value, _: f"{value:g}")
    if plot.percent_y:
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1))
    return figure, axes


def _format_log_axis(axis: Axis) -> None:
    """Plain numbers in place of matplotlib's math text, between the decades too if there are few."""

    def minor(value: float, _: float) -> str:
        low, high = sorted(axis.get_view_interval())
        leading = f"{value:e}"[0]
        return f"{value:g}" if high < 3 * low or (high < 30 * low and leading in "25") else ""

    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(minor)


def _name_points(axes: Axes, plot: Scatter) -> None:
    first = plot.series[0]
    for name, x, y in zip(plot.point_labels, first.x, first.y, strict=False):
        if x is not None and y is not None:
            axes.annotate(
                label(name, limit=18), (x, y), (0, 6), textcoords="offset points", ha="center", size=8
            )
    if plot.point_labels:
        axes.margins(0.15)


def _draw_lines(axes: Axes, lines: Sequence[Line], points: Floats, log_y: bool) -> None:
    low, high = points[:, 0].min(), points[:, 0].max()
    from_origin = not log_y and axes.get_xscale() == "linear"
    x = np.linspace(min(low, 0) if from_origin else low, high, 80)
    for line, style in zip(lines, cycle(("-", "--", ":"))):
        if abs(line.slope) < 1e100:
            colour = GOOD if line.evidence == "proved" else MUTED
            name = label(line.label, line.evidence)
            axes.plot(x, line.slope * x + line.intercept, style, color=colour, linewidth=1.5, label=name)
