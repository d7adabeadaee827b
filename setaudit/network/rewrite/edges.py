"""Finds an EdgeConv: a maximum, over each element's nearest neighbours, of one function of the two.

The gather lays the neighbours side by side in the channels. Each step after it must do the same to every one.
"""

from typing import Literal

import numpy as np

from setaudit.arrays import Ints
from setaudit.network import ops
from setaudit.network.functions import slope_range
from setaudit.network.network import Node, ancestry, make, spread
from setaudit.network.ops.pointwise import added

Part = Literal["own", "partner", "pair"]
"""Of a linear function of two elements, the terms of one of them. Or else any function, on all pairs."""


class _NoMatch(Exception):
    """The neighbours are not all treated alike, or not by a function of the kind that was asked for."""


def neighbour_max(node: Node) -> Node | None:
    """Replaces a maximum over the neighbours of a `Nearest` by a `NeighbourMax`."""
    if not (isinstance(node.op, ops.Grouped) and node.op.kind == "max"):
        return None
    (source,), count = node.inputs, node.op.size
    gathers = [one for one in ancestry([source]) if isinstance(one.op, ops.Nearest)]
    if [getattr(one.op, "count", 0) for one in gathers] != [count]:
        return None
    op = source.op
    if isinstance(op, ops.Activation) and all(len(one) == 1 for one in op.params):
        inner = np.all(slope_range(op)[0] >= 0) and neighbour_max(make(node.op, *source.inputs))
        if inner:
            return make(op, inner, name=source.name)
    edges, index = _Edges(gathers[0]), np.arange(source.width).reshape(-1, count).T

    def over_neighbours(part: Part) -> Node:
        scores, values = gathers[0].inputs[0], edges.of(source, index, part)
        return make(ops.NeighbourMax(count), scores, values, name=gathers[0].name)

    try:
        return added(edges.of(source, index, "own"), over_neighbours("partner"))
    except _NoMatch:
        try:
            return over_neighbours("pair")
        except _NoMatch:
            return None


class _Edges:
    """The steps after one gather, as functions of an element and one partner."""

    def __init__(self, gather: Node) -> None:
        self._gather = gather

    def of(self, node: Node, index: Ints, part: Part) -> Node:
        """The value that, for the neighbour of rank `r`, equals the channels `index[r]` of `node`."""
        op, gather = node.op, self._gather
        if isinstance(op, ops.Select):
            return self.of(node.inputs[0], op.index[index], part)
        if node is gather:
            ranks, channels = np.divmod(index, gather.inputs[1].width)
            if np.any(ranks != np.arange(len(index))[:, None]):
                raise _NoMatch
            return _side(gather.inputs[1], _alike(channels), part, 1)
        if gather not in ancestry([node]) and np.all(index == index[0]):
            return _side(node, index[0], part, 0)
        shift = float(part != "partner")
        match op:
            case ops.Concat():
                return self._joined(node, index, part)
            case ops.Affine():
                used = [np.flatnonzero(op.weight_size[rows].any(axis=0)) for rows in index]
                if {len(columns) for columns in used} != {max(len(used[0]), 1)}:
                    raise _NoMatch
                at = index[:, :, None], np.stack(used)[:, None]
                weight, bias = _alike(op.weight[at]), shift * _alike(op.bias[index])
                op = ops.Affine(weight, bias, op.weight_size[at].max(axis=0), op.bias_size[index].max(axis=0))
                index = np.stack(used)
            case ops.Scale():
                scale, offset = (
                    _alike(np.broadcast_to(one, node.width)[index]) for one in (op.scale, op.shift)
                )
                op = ops.Scale(scale, shift * offset)
            case ops.Binary(kind=kind) if part == "pair" or kind in ("add", "sub"):
                pass
            case ops.Activation() if part == "pair":
                params = (_alike(np.broadcast_to(one, node.width)[index]) for one in op.params)
                op = ops.Activation(op.kind, tuple(params))
            case _:
                raise _NoMatch
        return make(op, *(self.of(source, index, part) for source in node.inputs), name=node.name)

    def _joined(self, node: Node, index: Ints, part: Part) -> Node:
        starts = np.cumsum([0, *(source.width for source in node.inputs)])
        which = _alike(np.searchsorted(starts, index, "right") - 1)
        pieces = (
            self.of(node.inputs[at], index[:, which == at] - starts[at], part) for at in np.unique(which)
        )
        return make(ops.Select(np.argsort(which, kind="stable").argsort()), make(ops.Concat(), *pieces))


def _alike(rows: np.ndarray) -> np.ndarray:
    """The row that every neighbour has."""
    if np.any(rows != rows[0]):
        raise _NoMatch
    return np.asarray(rows[0])


def _side(node: Node, channels: Ints, part: Part, axis: int) -> Node:
    """Channels of the element (axis 0) or of its partner (axis 1)."""
    value = make(ops.Select(channels), node)
    if part == "pair":
        return spread(value, 2, (axis,))
    return value if part == ("own", "partner")[axis] else spread(make(ops.Const(np.zeros(len(channels)))))
