"""Tracks what padded rows hold, to tell which pools ignore them."""

from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.structure import raw
from setaudit.network import ops
from setaudit.network.network import Node, ancestry
from setaudit.network.rewrite.match import CHANNELWISE, on_vectors

_HUGE = 1e4
"""A score or activation below minus this is taken to lose every maximum; running the model tests that."""
_AS_GOOD_AS_INFINITE = 1e37
_NEVER_NEGATIVE = ("relu", "sigmoid", "softplus", "exp", "abs")
_ACROSS_ELEMENTS = (ops.Pool, ops.SortPool, ops.SetSoftmax)


@dataclass(frozen=True)
class Padding:
    leaky: set[str]
    """The names of the pools whose value padding can change."""
    finite_fill: bool
    """Some pool is shielded by a large number, not by infinity."""


def follow_padding(output: Node) -> Padding:
    """What padded rows do to the pools of a raw network."""
    nodes = ancestry([output])
    rows: dict[tuple[Node, int | None], Floats] = {}
    leaky: set[str] = set()
    finite_fill = False
    for node in nodes:
        for axis in (None, *range(node.order)):
            rows[node, axis] = _padded_row(node, axis, rows)
        if isinstance(node.op, _ACROSS_ELEMENTS):
            row = rows[node.inputs[0], node.op.axis]
            weights = {one.name for one in ancestry(node.inputs) if isinstance(one.op, ops.SetSoftmax)}
            if not _is_neutral(node, row) or weights & leaky:
                leaky.add(node.name)
            finite_fill |= bool(np.any((np.abs(row) >= _HUGE) & (np.abs(row) < _AS_GOOD_AS_INFINITE)))
    if any(isinstance(node.op, ops.Count) for node in nodes):  # the padded size, not the number of elements
        leaky.update(node.name for node in nodes if isinstance(node.op, ops.Pool) and node.op.kind == "sum")
    return Padding(leaky, finite_fill)


def _padded_row(node: Node, axis: int | None, rows: dict[tuple[Node, int | None], Floats]) -> Floats:
    """The node's channels where set axis `axis` is at a padded row (None: anywhere). NaN is "anything"."""
    op, unknown = node.op, np.full(node.width, np.nan)
    if isinstance(op, ops.Const):
        return op.value
    if isinstance(op, raw.Mask):
        return unknown if axis is None else np.zeros(1)
    if isinstance(op, ops.Spread):
        return rows[node.inputs[0], op.axes.index(axis) if axis in op.axes else None]
    if isinstance(op, raw.Joined):
        return rows.get((node.inputs[-1], axis), unknown) if node.inputs[-1].width == node.width else unknown
    if isinstance(op, ops.SetSoftmax) and axis == op.axis:
        return np.where(rows[node.inputs[0], axis] <= -_HUGE, 0.0, np.nan)
    if not isinstance(op, CHANNELWISE):
        return unknown
    inputs = [rows[source, axis] for source in node.inputs]
    with np.errstate(all="ignore"):
        return _through(node, inputs, on_vectors(node, inputs))


def _through(node: Node, inputs: list[Floats], value: Floats) -> Floats:
    """Correct plain evaluation where an unknown operand does not matter, or must not look known."""
    op = node.op
    if isinstance(op, ops.Where):
        return np.where(np.isnan(inputs[0]), np.nan, value)
    if not isinstance(op, ops.Binary):
        return value
    a, b = inputs
    if op.kind in ("mul", "div"):
        return np.where((a == 0) | ((b == 0) & (op.kind == "mul")), 0.0, value)
    if op.kind in ("add", "sub"):
        known = np.nan_to_num(a) + np.nan_to_num(b) * (1 if op.kind == "add" else -1)
        return np.where(np.abs(known) >= _HUGE, known, value)
    return np.where(np.isnan(a) | np.isnan(b), np.nan, value)


def _is_neutral(node: Node, row: Floats) -> bool:
    op = node.op
    kind = op.kind if isinstance(op, ops.Pool) else "max"
    if isinstance(op, ops.SortPool) and max(op.ranks) >= 0:
        kind = "min"
    if kind in ("sum", "product"):
        return bool(np.all(row == (kind == "product")))
    if kind == "max" and not isinstance(op, ops.SetSoftmax) and _never_negative(node.inputs[0]):
        return bool(np.all(row <= 0))
    return bool(np.all(row >= _HUGE if kind == "min" else row <= -_HUGE)) and kind != "mean"


def _never_negative(node: Node) -> bool:
    """Whether the node is at least 0 on real elements."""
    op = node.op
    if isinstance(op, ops.Activation):
        return op.kind in _NEVER_NEGATIVE
    if isinstance(op, ops.Scale):
        source = node.inputs[0]
        return bool(np.all(op.scale >= 0) and np.all(op.shift >= 0)) and _never_negative(source)
    if isinstance(op, ops.Where):
        return all(map(_never_negative, node.inputs[1:]))
    if isinstance(op, ops.Select | ops.Spread | ops.Concat) or (
        isinstance(op, ops.Binary) and op.kind == "mul"
    ):
        return all(map(_never_negative, node.inputs))
    return isinstance(op, raw.Mask) or (isinstance(op, ops.Const) and bool(np.all(op.value >= 0)))
