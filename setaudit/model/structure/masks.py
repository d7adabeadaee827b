"""Finds what tells real elements from padding, and which pools ignore the padded rows."""

from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.structure import raw
from setaudit.model.structure.signature import LENGTH_NAME
from setaudit.model.structure.summary import DerivedMask
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
from setaudit.network.network import Node, ancestry
from setaudit.network.rewrite.match import argument, constant_of, on_vectors, operands, scalar_of, uniform
from setaudit.network.rewrite.rewriter import Rewriter

MASK = Node(raw.Mask(), (), 1, 1, "mask")
_NEARLY_ZERO = 1e-6
_SMALL = 0.25
"""A higher threshold makes a mask only if it keeps every row that is this far from a padding row."""
_TESTS = ("eq", "lt", "le")
_PLAIN = (ops.Input, ops.Const, ops.Spread, ops.Select, ops.Grouped, ops.Activation)
"""What a padding test may be made of: nothing that is learned or pooled."""
_HUGE = 1e4
"""A score or activation below minus this is taken to lose every maximum; running the model tests that."""
_AS_GOOD_AS_INFINITE = 1e37
_NEVER_NEGATIVE = ("relu", "sigmoid", "softplus", "exp", "abs")
_ACROSS_ELEMENTS = (ops.Pool, ops.SortPool, ops.SetSoftmax)


@dataclass(frozen=True)
class FoundMasks:
    """The masks that a model computes for itself."""

    swaps: dict[Node, Node]
    """Each node that is a mask, and the same in terms of `MASK`."""
    derived: DerivedMask | None = None
    pad_token: int | None = None
    also_dropped: Floats | None = None
    """An element that the derived mask drops, though it is not a padding row."""


def position_below_length(r: Rewriter, node: Node) -> Node | None:
    """`position < length` is the mask."""
    if not (isinstance(node.op, ops.Binary) and node.order == 1 and node.width == 1):
        return None
    form = (node.op.kind, *(type(scalar_of(source).op) for source in node.inputs))
    if form == ("lt", raw.Position, raw.Length):
        return MASK
    return r.scale(MASK, -1, 1) if form == ("le", raw.Length, raw.Position) else None


def find_masks(output: Node, dim: int) -> FoundMasks:
    """The masks that are computed from a padding token, or from elements of `dim` features."""
    nodes = ancestry([output])
    return _token_masks(nodes) or _element_masks(nodes, dim) or FoundMasks({})


def _as_mask(node: Node, real: float, padded: float) -> Node:
    op = ops.Scale(np.array([real - padded]), np.array([padded]))
    return Node(op, (MASK,), 1, 1, node.name)


def _token_masks(nodes: tuple[Node, ...]) -> FoundMasks | None:
    """`ids == pad`, and `ids > 0` for the padding token 0."""
    swaps, pads = {}, set()
    for node in nodes:
        if not (isinstance(node.op, ops.Binary) and any(isinstance(x.op, raw.Token) for x in node.inputs)):
            continue
        left, right = (uniform(constant_of(source)) for source in node.inputs)
        if node.op.kind == "eq" and (left, right) != (None, None):
            swaps[node] = _as_mask(node, 0, 1)
            pads.add(int(left or right or 0))
        elif node.op.kind == "lt" and left == 0:
            swaps[node] = _as_mask(node, 1, 0)
            pads.add(0)
    return FoundMasks(swaps, pad_token=pads.pop()) if len(pads) == 1 else None


def _element_masks(nodes: tuple[Node, ...], dim: int) -> FoundMasks | None:
    """A test that gives one answer for almost every element, and the other for a padding row."""
    discrete = _truth_values(nodes)
    used = [source for node in nodes if node not in discrete for source in node.inputs if source in discrete]
    candidates = [scalar_of(node) for node in used if scalar_of(node).width == 1]
    found = {node: values for node in candidates if (values := _real_and_padded(node, dim, discrete[node]))}
    if not found:
        return None
    first = next(iter(found))
    mask = DerivedMask(first, found[first][0], discrete[first])
    if _has_threshold(first):
        mask = replace(mask, reach=_reach(mask, dim))
    swaps = {node: _as_mask(node, *values) for node, values in found.items() if _tests(node) == _tests(first)}
    return FoundMasks(swaps, derived=mask, also_dropped=_also_dropped(mask, dim))


def _truth_values(nodes: tuple[Node, ...]) -> dict[Node, float]:
    """Each node that is computed from plain tests of an element, and the value that they look for."""
    found: dict[Node, float] = {}
    for node in nodes:
        sources = [source for source in node.inputs if constant_of(source) is None]
        if sources and isinstance(node.op, ops.Local) and all(source in found for source in sources):
            found[node] = found[sources[0]]
        elif isinstance(node.op, ops.Binary) and node.op.kind in _TESTS and len(sources) == 1:
            limit = uniform(constant_of(node.inputs[node.inputs[0] is sources[0]]))
            plain = node.order == 1 and all(isinstance(one.op, _PLAIN) for one in ancestry(sources))
            if plain and limit is not None and (node.op.kind == "eq" or abs(limit) <= _SMALL):
                found[node] = limit if node.op.kind == "eq" else 0.0
    return found


def _tests(node: Node) -> set[Node]:
    return {one for one in ancestry([node]) if isinstance(one.op, ops.Binary) and one.op.kind in _TESTS}


def _values(node: Node, rows: Floats) -> Floats:
    return evaluate_nodes([node], Run(NUMPY, rows[None]))[0][0, :, 0]


def _has_threshold(node: Node) -> bool:
    """Whether a test compares with more than a guard against rounding."""
    limits = [constant_of(x) for test in _tests(node) if not operands(test, "eq") for x in test.inputs]
    return any(limit is not None and np.any(np.abs(limit) > _NEARLY_ZERO) for limit in limits)


def _offsets(dim: int) -> Floats:
    """Rows with one feature that is not 0, with one that is, and whose features cancel."""
    units = np.eye(dim)
    rows = np.concatenate([units, 1 - units, units - np.roll(units, 1, axis=1)])
    return rows[rows.any(axis=1)]


def _real_and_padded(node: Node, dim: int, pad_value: float) -> tuple[float, float] | None:
    generic = np.random.default_rng(0).normal(size=(256, dim))
    generic *= np.logspace(0, 3, 256)[:, None] / np.linalg.norm(generic, axis=1, keepdims=True).clip(max=1)
    near = [pad_value + sign * _SMALL * _offsets(dim) for sign in (1, -1) if _has_threshold(node)]
    real = uniform(_values(node, np.concatenate([generic, np.abs(generic), -np.abs(generic), *near])))
    padded = float(_values(node, np.full((1, dim), pad_value))[0])
    return None if real is None or real == padded else (real, padded)


def _reach(mask: DerivedMask, dim: int) -> float:
    low, high = 0.0, _SMALL
    for _ in range(50):
        middle = (low + high) / 2
        kept = np.all(_values(mask.node, mask.pad_value + middle * np.eye(dim)) == mask.real)
        low, high = (low, middle) if kept else (middle, high)
    return low


def _also_dropped(mask: DerivedMask, dim: int) -> Floats | None:
    rows = mask.pad_value + np.concatenate([_offsets(dim), (0.99 * mask.reach or 1e-9) * np.eye(dim)])
    return next(iter(rows[_values(mask.node, rows) != mask.real]), None)


def counts_elements(output: Node, name: str) -> bool:
    """Whether the lengths input behaves like one: it makes the mask, or is named so and only divides."""
    nodes = ancestry([output])
    carriers = {node for node in nodes if isinstance(node.op, raw.Length)}
    for node in nodes:
        if carriers.intersection(node.inputs):
            if isinstance(node.op, ops.Select | ops.Spread) or argument(node, "clip"):
                carriers.add(node)
            elif not (pair := operands(node, "div")) or pair[0] in carriers:
                return MASK in nodes
    return MASK in nodes or bool(LENGTH_NAME.search(name))


@dataclass(frozen=True)
class Padding:
    """What padded rows do to the pools."""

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
    if not isinstance(op, ops.Local):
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
