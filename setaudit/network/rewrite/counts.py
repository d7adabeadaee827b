"""Rules about the set size: sums over it are means, and guards against an empty set go."""

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.network.rewrite.match import (
    ABSORBED,
    constant_of,
    count_plus,
    either_order,
    of_size_alone,
    operands,
    pooled,
    scalar_of,
    uniform,
    unspread,
)
from setaudit.network.rewrite.rewriter import Rewriter, Rule

_SMALL = 1e-3
"""`sum / (n + c)` is still called a mean up to this c."""


def pool_of_repeats(r: Rewriter, node: Node) -> Node | None:
    """Pooling a value that is the same for every element."""
    op = node.op
    if not isinstance(op, ops.Pool) or op.kind not in ("sum", "mean", "max", "min"):
        return None
    source = node.inputs[0]
    if not isinstance(source.op, ops.Spread) or op.axis in source.op.axes:
        return None
    value = r.spread(unspread(source), node.order, tuple(axis - (axis > op.axis) for axis in source.op.axes))
    if op.kind != "sum":
        return value
    return r.make(ops.Binary("mul"), value, r.broadcast(r.make(ops.Count()), value))


def one_channel(r: Rewriter, node: Node) -> Node | None:
    """Work on the size before repeating it over channels."""
    op = node.op
    if not isinstance(op, ops.Scale | ops.Activation) or node.width == 1 or node.order:
        return None
    scalar = scalar_of(node.inputs[0])
    params = (op.scale, op.shift) if isinstance(op, ops.Scale) else op.params
    if not of_size_alone(scalar) or any(uniform(param) is None for param in params):
        return None
    first = [param[:1] for param in params]
    single = ops.Scale(*first) if isinstance(op, ops.Scale) else ops.Activation(op.kind, tuple(first))
    return r.broadcast(r.make(single, scalar), node)


def never_empty(r: Rewriter, node: Node) -> Node | None:
    """A set has at least one element."""
    op = node.op
    offsets = [count_plus(source) for source in node.inputs]
    if isinstance(op, ops.Activation) and op.kind in ("clip", "relu") and offsets == [0]:
        low, high = op.params or (np.zeros(1), np.full(1, np.inf))
        return node.inputs[0] if np.all(low <= 1) and np.all(high > 1e38) else None
    if isinstance(op, ops.Scale) and 0 < (count_plus(node) or 0) < ABSORBED:
        return r.broadcast(r.make(ops.Count()), node)
    if isinstance(op, ops.Binary) and op.kind in ("eq", "lt", "le") and 0 in offsets:
        count_first = offsets[0] == 0
        limit = uniform(constant_of(node.inputs[count_first]))
        if limit is not None and (limit < 1 or (limit == 1 and op.kind == ("lt" if count_first else "le"))):
            return r.constant(float(op.kind != "eq" and not count_first), node)
    return None


def factor_out_size(r: Rewriter, node: Node) -> Node | None:
    """Weights that depend only on the size move out of a sum."""
    if (found := pooled(node, "sum")) is None:
        return None
    terms = found[0]
    pairs = either_order(terms, "mul") or [operands(terms, "div")]
    for x, factor in filter(None, pairs):
        if of_size_alone(scalar_of(factor)):
            return r.make(terms.op, r.make(node.op, x, name=node.name), r.broadcast(scalar_of(factor), node))
    return None


def mean(r: Rewriter, node: Node) -> Node | None:
    """`sum / n` is a mean, and `sum / (n + c)` a mean times `n / (n + c)`."""
    pair = operands(node, "div")
    offset = count_plus(pair[1]) if pair else None
    if offset is None or not 0 <= offset <= _SMALL:
        return None
    average = _repooled(r, pair[0], "sum", "mean")
    if average is None or offset == 0:
        return average
    count = r.make(ops.Count())
    shrinkage = r.make(ops.Binary("div"), count, r.scale(count, shift=offset))
    return r.make(ops.Binary("mul"), average, r.broadcast(shrinkage, node))


def total(r: Rewriter, node: Node) -> Node | None:
    """`mean * n` is a sum."""
    factors = [x for x, count in either_order(node, "mul") if count_plus(count) == 0]
    return _repooled(r, factors[0], "mean", "sum") if factors else None


def _repooled(r: Rewriter, node: Node, old: str, new: str) -> Node | None:
    """The node with its pool changed, if it is a linear function of the pool `old`."""
    op = node.op
    if found := pooled(node, old):
        return r.make(ops.Pool(new, found[1]), found[0], name=node.name)
    unshifted = isinstance(op, ops.Scale) and uniform(op.shift) == 0
    if not (unshifted or isinstance(op, ops.Select | ops.Spread)):
        return None
    inner = _repooled(r, node.inputs[0], old, new)
    if inner is None:
        return None
    return r.spread(inner, node.order, op.axes) if isinstance(op, ops.Spread) else r.make(op, inner)


RULES: tuple[Rule, ...] = (pool_of_repeats, one_channel, never_empty, factor_out_size, mean, total)
