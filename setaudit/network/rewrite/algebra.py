"""Rules of plain algebra: constants fold, and arithmetic with a constant becomes a layer."""

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.network.ops.linear import merged
from setaudit.network.rewrite.match import (
    CHANNELWISE,
    argument,
    constant_of,
    on_vectors,
    operands,
    uniform,
    unspread,
)
from setaudit.network.rewrite.rewriter import Rewriter, Rule

_LARGEST_DENSE = 1 << 20
_FLOAT32_LIMIT = 3e38


def fold_constants(r: Rewriter, node: Node) -> Node | None:
    """An operation on constants is a constant."""
    values = [value for source in node.inputs if (value := constant_of(source)) is not None]
    if not isinstance(node.op, CHANNELWISE) or len(values) < len(node.inputs):
        return None
    return r.constant(on_vectors(node, values), node)


def hoist_spread(r: Rewriter, node: Node) -> Node | None:
    """Compute once, then repeat."""
    if isinstance(node.op, ops.Spread) and isinstance(inner := node.inputs[0].op, ops.Spread):
        return r.spread(
            unspread(node.inputs[0]), node.order, tuple(node.op.axes[axis] for axis in inner.axes)
        )
    if not isinstance(node.op, CHANNELWISE) or not all(isinstance(x.op, ops.Spread) for x in node.inputs):
        return None
    layouts = [source.op.axes for source in node.inputs if isinstance(source.op, ops.Spread)]
    axes = max(layouts, key=len)
    if any(layout not in (axes, ()) for layout in layouts):
        return None
    inputs = [unspread(x) if unspread(x).order else r.spread(unspread(x), len(axes)) for x in node.inputs]
    return r.spread(r.make(node.op, *inputs), node.order, axes)


def merge_selects(r: Rewriter, node: Node) -> Node | None:
    """Selections in a row are one, and a selection from one part of a concatenation reads that part."""
    if isinstance(node.op, ops.Concat) and len(node.inputs) == 1:
        return node.inputs[0]
    if not isinstance(node.op, ops.Select):
        return None
    source, index = node.inputs[0], node.op.index
    if np.array_equal(index, np.arange(source.width)):
        return source
    if isinstance(source.op, ops.Select):
        return r.make(ops.Select(source.op.index[index]), *source.inputs)
    start = 0
    for part in source.inputs if isinstance(source.op, ops.Concat) else ():
        if start <= index.min() and index.max() < start + part.width:
            return r.make(ops.Select(index - start), part)
        start += part.width
    return None


def constant_operand(r: Rewriter, node: Node) -> Node | None:
    """Arithmetic with a constant is a scale, and a max or min with one is a clip."""
    if not isinstance(node.op, ops.Binary):
        return None
    (a, b), kind = node.inputs, node.op.kind
    left, right = constant_of(a), constant_of(b)
    x, c = (a, right) if right is not None else (b, left)
    if c is None or kind in ("eq", "lt", "le"):
        return None
    if kind in ("add", "mul"):
        return r.scale(x, shift=c) if kind == "add" else r.scale(x, c)
    if kind == "sub":
        return r.scale(x, shift=-c) if right is not None else r.scale(x, -1, c)
    if kind == "div":
        with np.errstate(divide="ignore"):
            return r.scale(x, 1 / c) if right is not None else r.scale(r.activation("power", x, -1), c)
    c = c if uniform(c) is None else c[:1]
    return r.activation("clip", x, *((c, np.inf) if kind == "max" else (-np.inf, c)))


def trivial_scale(r: Rewriter, node: Node) -> Node | None:
    """A scale by 1 does nothing, and a scale by 0 is a constant."""
    if isinstance(node.op, ops.Scale) and uniform(node.op.scale) == 1 and uniform(node.op.shift) == 0:
        return node.inputs[0]
    if isinstance(node.op, ops.Scale) and uniform(node.op.scale) == 0:
        return r.constant(node.op.shift, node)
    return None


def tidy_clip(r: Rewriter, node: Node) -> Node | None:
    """Nested clips are one, and `max(x, 0)` is ReLU."""
    x = argument(node, "clip")
    if x is None or not isinstance(node.op, ops.Activation):
        return None
    low, high = node.op.params
    if np.all(low < -_FLOAT32_LIMIT) and np.all(high > _FLOAT32_LIMIT):
        return x
    if isinstance(x.op, ops.Activation) and x.op.kind in ("clip", "relu"):
        inner = x.op.params or (np.zeros(1), np.full(1, np.inf))
        limits = tuple(np.minimum(np.maximum(limit, low), high) for limit in inner)
        return r.make(ops.Activation("clip", limits), *x.inputs)
    return r.activation("relu", x) if argument(node, "clip", 0, np.inf) else None


def known_condition(r: Rewriter, node: Node) -> Node | None:
    """A choice by a constant condition is a selection."""
    condition = constant_of(node.inputs[0]) if isinstance(node.op, ops.Where) else None
    if condition is None:
        return None
    both = r.make(ops.Concat(), *node.inputs[1:])
    return r.make(ops.Select(np.arange(node.width) + node.width * (condition == 0)), both)


def constant_matrix(r: Rewriter, node: Node) -> Node | None:
    """A matrix product with a constant is a linear layer."""
    op = node.op
    if not isinstance(op, ops.MatrixProduct):
        return None
    left, right = map(constant_of, node.inputs)
    if right is not None:
        x, blocks = node.inputs[0], [(np.eye(op.rows), one.T) for one in right.reshape(-1, op.inner, op.cols)]
    elif left is not None:
        x, blocks = node.inputs[1], [(one, np.eye(op.cols)) for one in left.reshape(-1, op.rows, op.inner)]
    else:
        return None
    if node.width * x.width > max(_LARGEST_DENSE, *(source.width for source in node.inputs)):
        return None
    weight = np.zeros((op.groups, node.width // op.groups, op.groups, x.width // op.groups))
    for group, factors in enumerate(blocks):
        weight[group, :, group] = np.kron(*factors)
    return r.make(ops.Affine(weight.reshape(node.width, x.width), np.zeros(node.width)), x)


def powers(r: Rewriter, node: Node) -> Node | None:
    """One spelling for squares, and division for negative powers."""
    if (pair := operands(node, "mul")) and pair[0] is pair[1]:
        return r.activation("power", pair[0], 2)
    if (x := argument(node, "power", 1)) is not None:
        return x
    if (x := argument(node, "power", 2)) is not None and (inner := argument(x, "abs")) is not None:
        return r.activation("power", inner, 2)
    if (x := argument(node, "power", -0.5)) is not None:
        return r.activation("power", r.activation("power", x, 0.5), -1)
    for a, b in (pair, pair[::-1]) if pair else ():
        if (divisor := _reciprocal(r, b)) is not None:
            return r.make(ops.Binary("div"), a, divisor)
        unshifted = isinstance(b.op, ops.Scale) and uniform(b.op.shift) == 0
        if unshifted and (divisor := _reciprocal(r, b.inputs[0])) is not None:
            return r.make(b.op, r.make(ops.Binary("div"), a, divisor))
    return None


def _reciprocal(r: Rewriter, node: Node) -> Node | None:
    """`x`, if the node is `1 / x`, perhaps repeated."""
    if not isinstance(node.op, ops.Select | ops.Spread):
        return argument(node, "power", -1)
    inner = _reciprocal(r, node.inputs[0])
    if inner is None:
        return None
    return (
        r.spread(inner, node.order, node.op.axes)
        if isinstance(node.op, ops.Spread)
        else r.make(node.op, inner)
    )


def merge_layers(r: Rewriter, node: Node) -> Node | None:
    """A bias joins its linear layer, scales in a row are one, and unused rows of a layer go."""
    match node.op, node.inputs and node.inputs[0].op:
        case ops.Scale(), ops.Scale():
            name = None
        case ops.Scale(scale=scale), ops.Affine() if uniform(scale) == 1:
            name = node.inputs[0].name
        case ops.Select(index=index), ops.Affine() if len(set(index.tolist())) == node.width:
            name = node.inputs[0].name
        case _:
            return None
    (x,) = node.inputs[0].inputs
    both = merged(node.inputs[0].op, node.op, x.width)
    return None if both is None else r.make(both, x, name=name)


def channel_sums(r: Rewriter, node: Node) -> Node | None:
    """A sum or mean over channels is a linear layer."""
    op = node.op
    if not (isinstance(op, ops.Grouped) and op.kind in ("sum", "mean")):
        return None
    weights = np.full(op.size, 1.0 if op.kind == "sum" else 1 / op.size)
    product = ops.MatrixProduct(1, node.width, op.size, 1)
    return r.make(product, node.inputs[0], r.spread(r.make(ops.Const(weights)), node.order))


BASIC: tuple[Rule, ...] = (
    fold_constants,
    hoist_spread,
    merge_selects,
    constant_operand,
    trivial_scale,
    tidy_clip,
    known_condition,
    constant_matrix,
    powers,
)
FINAL: tuple[Rule, ...] = (merge_layers, channel_sums)
"""Applied last, because they hide the patterns that fusing looks for."""
