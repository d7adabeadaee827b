"""Lines up the factors of several views, as broadcasting lines up their dimensions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from setaudit.model.graph.trace import UnsupportedError, current
from setaudit.model.structure.views import Dimension, Factor, View, length, merge_features, regroup
from setaudit.network import ops
from setaudit.network.network import spread


class BatchError(UnsupportedError):
    """The node takes the batch apart or treats its sets differently, which a batch of one would not show."""


def align(views: Sequence[View], skip: int | None = None) -> list[View]:
    """The views with equal rank and, but for dimension `skip`, the same factors in each dimension."""
    rank = max(len(view.dims) for view in views)
    aligned = [replace(view, dims=((),) * (rank - len(view.dims)) + view.dims) for view in views]
    for axis in range(rank):
        if axis != skip:
            pattern = max((view.dims[axis] for view in aligned), key=_richness)
            aligned = [conform(view, axis, pattern) for view in aligned]
    return aligned


def _richness(dim: Dimension) -> tuple[int, ...]:
    live = sum(factor.slot is not None for factor in dim)
    return live, sum(factor.role != "feature" for factor in dim), length(dim), len(dim)


def conform(view: View, axis: int, pattern: Dimension) -> View:
    """The view with one dimension factored like `pattern`."""
    blank = tuple(replace(factor, slot=None) if factor.role == "set" else factor for factor in pattern)
    if view.dims[axis] and _sets(view.dims[axis]) != _sets(pattern):
        current().bake_size()
    if view.repeats_along(axis):
        return view.with_dim(axis, blank)
    lengths = [length(dim) for dim in view.dims]
    parts = regroup(view, [*lengths[:axis], *(factor.size for factor in pattern), *lengths[axis + 1 :]])
    for offset, factor in enumerate(blank):
        parts = _as_factor(parts, axis + offset, factor)
    joined = tuple(factor for dim in parts.dims[axis : axis + len(pattern)] for factor in dim)
    return replace(parts, dims=(*parts.dims[:axis], joined, *parts.dims[axis + len(pattern) :]))


def _sets(dim: Dimension) -> int:
    return sum(factor.role == "set" for factor in dim)


def _as_factor(view: View, axis: int, wanted: Factor) -> View:
    dim = view.dims[axis]
    if all(factor.role == "feature" for factor in dim):
        view = merge_features(view, axis, len(dim))
        return view if wanted.role == "feature" else _as_repetition(view, axis, wanted)
    if dim == (wanted,) or [factor.role for factor in dim] == [wanted.role] == ["set"]:
        return view
    raise UnsupportedError("lines up the set or batch axis with a different axis")


def _as_repetition(view: View, axis: int, wanted: Factor) -> View:
    """A feature factor may stand for the set or the batch only if nothing varies along it."""
    at = view.span(axis).start
    op = view.node.op
    entries = op.value[view.index] if isinstance(op, ops.Const) else view.index
    if np.all(entries == entries.take([0], at)):
        return replace(view, index=view.index.take([0], at)).with_dim(axis, (wanted,))
    if wanted.role == "batch":
        raise BatchError("treats the sets of a batch differently")
    raise UnsupportedError("gives each position in the set its own weights, so order matters")


def share_set_axes(views: Sequence[View], also: Sequence[int] = ()) -> list[View]:
    """Aligned views on nodes with the same set axes: those of any view, and those at positions `also`."""
    columns = list(zip(*(view.factors for view in views), strict=True))
    live = [
        at
        for at, column in enumerate(columns)
        if column[0].role == "set" and (at in also or any(factor.slot is not None for factor in column))
    ]
    return [_with_set_axes(view, live) for view in views]


def _with_set_axes(view: View, live: list[int]) -> View:
    factors = view.factors
    own = sorted((factors[at].slot, slot) for slot, at in enumerate(live) if factors[at].slot is not None)
    node = spread(view.node, len(live), tuple(slot for _, slot in own))
    renumbered = [replace(f, slot=live.index(at)) if at in live else f for at, f in enumerate(factors)]
    dims = tuple(tuple(renumbered[at] for at in view.span(axis)) for axis in range(len(view.dims)))
    return View(node, dims, view.index)
