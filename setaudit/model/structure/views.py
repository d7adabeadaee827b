"""A tensor seen as a node of the set network, plus where each of its entries comes from.

Each dimension is an ordered product of batch, set and feature factors. Factors keep their identity
through reshapes and transposes, so a set axis is never recognised by its length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from setaudit.arrays import Ints
from setaudit.model.graph.size import Dim, Size, exact_quotient, pinned, set_size
from setaudit.model.graph.trace import UnsupportedError, current
from setaudit.network import ops
from setaudit.network.network import Node, make, spread
from setaudit.network.rewrite.algebra import fold_constants
from setaudit.network.rewrite.rewriter import Rewriter


@dataclass(frozen=True)
class Factor:
    """One of the axes whose product is a dimension of a tensor."""

    role: Literal["batch", "set", "feature"]
    size: int
    slot: int | None = None
    """Which batch axis, or which of the node's set axes. None for a set axis that only repeats a value."""


Dimension = tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class TensorView:
    """A node, and the layout of its channels and set axes in a tensor."""

    node: Node
    dims: tuple[Dimension, ...]
    index: Ints
    """The node's channel for each entry. One axis per factor, of length 1 where the channel does not vary."""

    @property
    def factors(self) -> list[Factor]:
        return [factor for dim in self.dims for factor in dim]

    def span(self, axis: int) -> range:
        """The positions of a dimension's factors."""
        start = sum(len(dim) for dim in self.dims[:axis])
        return range(start, start + len(self.dims[axis]))

    def repeats_along(self, axis: int) -> bool:
        """Whether the value is the same all along this dimension."""
        return all(self.factors[at].slot is None and self.index.shape[at] == 1 for at in self.span(axis))

    def with_dim(self, axis: int, dim: Dimension) -> TensorView:
        """The view with a dimension that only repeats replaced by another."""
        span = self.span(axis)
        shape = (*self.index.shape[: span.start], *[1] * len(dim), *self.index.shape[span.stop :])
        return TensorView(
            self.node, (*self.dims[:axis], dim, *self.dims[axis + 1 :]), self.index.reshape(shape)
        )


def apply(op: ops.Op, *inputs: Node) -> Node:
    """A new node, named after the file's node that is being followed."""
    return make(op, *inputs, name=current().node)


def features(size: int) -> Dimension:
    """A dimension that holds only features."""
    return () if size == 1 else (Factor("feature", size),)


def length(dim: Dimension) -> int:
    """The dimension's length at the traced size."""
    return math.prod(factor.size for factor in dim)


def repeated(dim: Dim) -> Dimension:
    """The factors of a new dimension along which a value is repeated."""
    if not isinstance(dim, Size):
        return features(dim)
    rest = exact_quotient(dim, set_size(dim.n))
    if rest is None:  # such as n + 1, which a sum must not take for n
        return features(pinned(dim))
    return (*repeated(rest), Factor("set", dim.n))


def whole(node: Node, dims: Sequence[Dimension]) -> TensorView:
    """The view that lays out all of the node's channels, in order, over the feature factors."""
    shape = [factor.size if factor.role == "feature" else 1 for dim in dims for factor in dim]
    return TensorView(node, tuple(dims), np.arange(node.width).reshape(shape))


def select(node: Node, index: Ints) -> Node:
    """The node's channels in the order of `index`."""
    flat = index.reshape(-1)
    if len(flat) == node.width and np.array_equal(flat, np.arange(node.width)):
        return node
    return apply(ops.Select(flat), node)


def compact(view: TensorView) -> TensorView:
    """The same tensor, on a node that holds exactly its channels, in order."""
    return TensorView(
        select(view.node, view.index), view.dims, np.arange(view.index.size).reshape(view.index.shape)
    )


def widen(index: Ints, factors: Sequence[Factor], positions: Sequence[int]) -> Ints:
    """`index` written out in full along the feature factors at these positions."""
    shape = [
        factor.size if at in positions and factor.role == "feature" else index.shape[at]
        for at, factor in enumerate(factors)
    ]
    return np.broadcast_to(index, shape)


def regroup(view: TensorView, lengths: Sequence[int]) -> TensorView:
    """Reshape. Feature factors may be split and merged; batch and set factors stay whole."""
    factors, index, at, dims = view.factors, view.index, 0, []
    for wanted in lengths:
        start = at
        while wanted > 1:
            roles = [factor.role for factor in factors[at : at + 2]]
            if wanted % factors[at].size == 0:
                wanted //= factors[at].size
                at += 1
            elif roles[0] == "feature" and factors[at].size % wanted == 0:
                factors, index = _refactor(
                    factors, index, range(at, at + 1), [wanted, factors[at].size // wanted]
                )
            elif roles == ["feature", "feature"]:
                factors, index = _refactor(
                    factors, index, range(at, at + 2), [length((*factors[at : at + 2],))]
                )
            else:
                raise UnsupportedError("cuts the set or batch axis into pieces")
        dims.append(tuple(factors[start:at]))
    return TensorView(view.node, tuple(dims), index)


def merge_features(view: TensorView, axis: int, count: int) -> TensorView:
    """The view with the first `count` factors of a dimension, all features, as one (of size 1 if none)."""
    span, dim = view.span(axis), view.dims[axis]
    size = length(dim[:count])
    _, index = _refactor(view.factors, view.index, span[:count] or range(span.start, span.start), [size])
    merged = (Factor("feature", size), *dim[count:])
    return TensorView(view.node, (*view.dims[:axis], merged, *view.dims[axis + 1 :]), index)


def tidy(view: TensorView) -> TensorView:
    """The view without feature factors of size 1."""
    shape = [size for size, factor in zip(view.index.shape, view.factors, strict=True) if factor.size != 1]
    dims = tuple(tuple(factor for factor in dim if factor.size != 1) for dim in view.dims)
    return TensorView(view.node, dims, view.index.reshape(shape))


def without_slot(dims: Sequence[Dimension], slot: int) -> tuple[Dimension, ...]:
    """The dimensions after the node's set axis `slot` has been pooled away."""

    def renumbered(factor: Factor) -> Factor:
        later = factor.role == "set" and factor.slot is not None and factor.slot > slot
        return replace(factor, slot=(factor.slot or 0) - 1) if later else factor

    return tuple(tuple(renumbered(f) for f in dim if (f.role, f.slot) != ("set", slot)) for dim in dims)


def _refactor(factors: list[Factor], index: Ints, span: range, sizes: list[int]) -> tuple[list[Factor], Ints]:
    varies = any(index.shape[at] != 1 for at in span)
    index = widen(index, factors, span) if varies else index
    middle = sizes if varies else [1] * len(sizes)
    index = index.reshape(*index.shape[: span.start], *middle, *index.shape[span.stop :])
    return [
        *factors[: span.start],
        *(Factor("feature", size) for size in sizes),
        *factors[span.stop :],
    ], index


class BatchError(UnsupportedError):
    """The node takes the batch apart or treats its sets differently, which a batch of one would not show."""


def align(views: Sequence[TensorView], skip: int | None = None) -> list[TensorView]:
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


def conform(view: TensorView, axis: int, pattern: Dimension) -> TensorView:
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


def _as_factor(view: TensorView, axis: int, wanted: Factor) -> TensorView:
    dim = view.dims[axis]
    if all(factor.role == "feature" for factor in dim):
        view = merge_features(view, axis, len(dim))
        return view if wanted.role == "feature" else _as_repetition(view, axis, wanted)
    if dim == (wanted,) or [factor.role for factor in dim] == [wanted.role] == ["set"]:
        return view
    raise UnsupportedError("lines up the set or batch axis with a different axis")


def _as_repetition(view: TensorView, axis: int, wanted: Factor) -> TensorView:
    """A feature factor may stand for the set or the batch only if nothing varies along it."""
    at = view.span(axis).start
    op = (view.node if view.node.order else Rewriter([fold_constants]).rewrite(view.node)).op
    entries = op.value[view.index] if isinstance(op, ops.Const) else view.index
    if np.all(entries == entries.take([0], at)):
        return replace(view, index=view.index.take([0], at)).with_dim(axis, (wanted,))
    if wanted.role == "batch":
        raise BatchError("treats the sets of a batch differently")
    raise UnsupportedError("gives each position in the set its own weights, so order matters")


def share_set_axes(views: Sequence[TensorView], also: Sequence[int] = ()) -> list[TensorView]:
    """Aligned views on nodes with the same set axes: those of any view, and those at positions `also`."""
    columns = list(zip(*(view.factors for view in views), strict=True))
    live = [
        at
        for at, column in enumerate(columns)
        if column[0].role == "set" and (at in also or any(factor.slot is not None for factor in column))
    ]
    return [_with_set_axes(view, live) for view in views]


def _with_set_axes(view: TensorView, live: list[int]) -> TensorView:
    factors = view.factors
    own = sorted((factors[at].slot, slot) for slot, at in enumerate(live) if factors[at].slot is not None)
    node = spread(view.node, len(live), tuple(slot for _, slot in own))
    renumbered = [replace(f, slot=live.index(at)) if at in live else f for at, f in enumerate(factors)]
    dims = tuple(tuple(renumbered[at] for at in view.span(axis)) for axis in range(len(view.dims)))
    return TensorView(node, dims, view.index)
