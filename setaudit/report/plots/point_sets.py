"""Draws one set before and after a change."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from setaudit.arrays import Bools, Floats
from setaudit.report.document import Segments, SetChange
from setaudit.report.plots.theme import BAD, GRID, INK, MUTED, SERIES, add_legend, label, new_figure

_MAX_ELEMENTS = 400
_MAX_SPATIAL = 4


def before_and_after(change: SetChange) -> Figure | None:
    """Both sets on the same axes, with the changed elements picked out unless most of them changed."""
    before, after = (np.array(rows, dtype=np.float64, ndmin=2) for rows in (change.before, change.after))
    if before.size == 0 or after.size == 0 or not np.isfinite([before.sum(), after.sum()]).all():
        return None
    plane = _plane(np.concatenate([before, after]))
    figure = new_figure(2.2)
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    removed, added = _absent_from(before, after), _absent_from(after, before)
    if change.segments:
        _draw_segments(panels, before @ plane, after @ plane, change.segments)
        add_legend(figure, panels[1])
    elif removed.mean() > 0.5 and added.mean() > 0.5:
        _draw(panels[0], before @ plane, SERIES[0], change.before_label)
        _draw(panels[1], before @ plane, GRID, "")
        _draw(panels[1], after @ plane, SERIES[1], change.after_label)
    else:
        for axes, rows, changed in zip(panels, (before, after), (removed, added), strict=True):
            _draw(axes, rows[~changed] @ plane, SERIES[0], "unchanged")
            _draw(axes, rows[changed] @ plane, BAD, "changed", large=changed.mean() < 0.25)
        add_legend(figure, panels[1])
    for axes, title in zip(panels, (change.before_label, change.after_label), strict=True):
        axes.set(title=label(title, limit=30), xticks=[], yticks=[], aspect="equal")
        axes.spines[:].set_visible(True)
    if before.shape[1] > 2:
        spatial = before.shape[1] <= _MAX_SPATIAL
        panels[0].set_ylabel("features 0 and 1" if spatial else "principal axes", color=MUTED, fontsize=8)
    _make_square(panels[0])
    return figure


def _draw_segments(panels: Sequence[Axes], before: Floats, after: Floats, segments: Segments) -> None:
    """A colour for each of the commonest classes, and a ring round each element whose class changed."""
    common = sorted(dict(Counter([*segments.before, *segments.after]).most_common(len(SERIES))))
    for axes, points, names in zip(panels, (before, after), (segments.before, segments.after), strict=True):
        for name, colour in zip(common, SERIES, strict=False):
            _draw(axes, points[np.equal(names, name)], colour, label(name, limit=18), among=len(points))
        if (others := ~np.isin(names, common)).any():
            _draw(axes, points[others], MUTED, "other classes", among=len(points))
    ring = {"markersize": 7 if len(after) < 150 else 4.5, "markeredgewidth": 0.6, "fillstyle": "none"}
    panels[1].plot(*after[np.array(segments.flipped)].T, "o", color=INK, label="class changed", **ring)


def _plane(rows: Floats) -> Floats:
    """The `[d, 2]` projection: the first two features of a point cloud, else the principal axes."""
    if rows.shape[1] <= _MAX_SPATIAL:
        return np.eye(rows.shape[1], 2)
    directions = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[2]
    return directions[:2].T


def _absent_from(rows: Floats, other: Floats) -> Bools:
    """Which rows `other` lacks, comparing in single precision since a model may have rounded them."""
    present = {row.tobytes() for row in other.astype(np.float32)}
    return np.array([row.tobytes() not in present for row in rows.astype(np.float32)])


def _draw(axes: Axes, points: Floats, colour: str, name: str, large: bool = False, among: int = 0) -> None:
    shown = points[:: math.ceil(len(points) / _MAX_ELEMENTS) or 1]
    size = 7 if large else 4 if (among or len(points)) < 150 else 2.2
    axes.plot(*shown.T, "o", color=colour, markersize=size, markeredgewidth=0, label=name)


def _make_square(axes: Axes) -> None:
    """Equal ranges on both axes, so that a flat set does not flatten its panel."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    half = max(right - left, top - bottom) / 2
    x, y = (left + right) / 2, (bottom + top) / 2
    axes.set(xlim=(x - half, x + half), ylim=(y - half, y + half))
