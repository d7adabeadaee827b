"""Fuses normalisations over channels: LayerNorm, RMSNorm, unit length and softmax."""

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.network.rewrite.match import argument, grouped, grouped_back, linear, operands, uniform
from setaudit.network.rewrite.rewriter import Rewriter, Rule


def _minus(node: Node, kind: str) -> tuple[Node, int] | None:
    """`(x, size)`, if the node is `x` less its own reduction `kind` over each run of `size`."""
    pair = operands(node, "sub")
    found = grouped_back(pair[1]) if pair else None
    return (pair[0], found[1]) if found and grouped(found[0], kind, found[1]) is pair[0] else None


def euclidean_norm(r: Rewriter, node: Node) -> Node | None:
    """`sqrt(sum(x^2))`, perhaps with a floor under the sum."""
    total = argument(node, "power", 0.5)
    if total is None:
        return None
    floored = argument(total, "clip")
    op = (floored or total).op
    if not (isinstance(op, ops.Grouped) and op.kind == "sum"):
        return None
    x = argument((floored or total).inputs[0], "power", 2)
    norm = None if x is None else r.make(ops.Grouped("norm", op.size), x)
    if norm is None or not isinstance(total.op, ops.Activation):
        return norm
    return r.make(ops.Activation("clip", tuple(np.sqrt(np.maximum(p, 0)) for p in total.op.params)), norm)


def common_divisor(r: Rewriter, node: Node) -> Node | None:
    """`g * x / s - g * mean(x) / s` is how Keras spells `g * (x - mean(x)) / s`."""
    subtracts = bool(operands(node, "sub"))
    terms = [_as_quotient(r, term) for term in operands(node, "sub") or operands(node, "add")]
    if not terms or terms[0] is None or terms[1] is None:
        return None
    (gain, shift, x, divisor), (other_gain, other_shift, mean, same) = terms[0], terms[1]
    if same is not divisor or not np.array_equal(gain, other_gain if subtracts else -other_gain):
        return None
    centred = r.make(ops.Binary("sub"), x, mean)
    if not _minus(centred, "mean"):
        return None
    shift = shift - other_shift if subtracts else shift + other_shift
    return r.scale(r.make(ops.Binary("div"), centred, divisor), gain, shift)


def _as_quotient(r: Rewriter, node: Node) -> tuple[Floats, Floats, Node, Node] | None:
    """`(g, c, a, b)` with `node = g * a / b + c`."""
    op = node.op
    if pair := operands(node, "div"):
        return np.ones(node.width), np.zeros(node.width), pair[0], pair[1]
    found = _as_quotient(r, node.inputs[0]) if isinstance(op, ops.Scale | ops.Select) else None
    if found is None:
        return None
    gain, shift, a, b = found
    if isinstance(op, ops.Select):
        return gain[op.index], shift[op.index], r.make(op, a), r.make(op, b)
    return (op.scale * gain, op.scale * shift + op.shift, a, b) if isinstance(op, ops.Scale) else None


def normalised(r: Rewriter, node: Node) -> Node | None:
    """A value over its own sum, norm or deviation is a softmax or a normalisation."""
    pair = operands(node, "div")
    found = grouped_back(pair[1]) if pair else None
    if found is None:
        return None
    x, (divisor, size) = pair[0], found
    if (exponent := argument(x, "exp")) is not None and grouped(divisor, "sum", size) is x:
        return r.make(ops.Grouped("softmax", size), exponent)
    if grouped(divisor, "norm", size) is x:
        return r.make(ops.Grouped("l2_normalize", size), x)
    op = divisor.op
    if isinstance(op, ops.Activation) and op.kind == "clip" and grouped(divisor.inputs[0], "norm", size) is x:
        eps = uniform(op.params[0])
        unbounded = (uniform(op.params[1]) or 0) > 1e19
        return r.make(ops.Grouped("l2_normalize", size, eps), x) if eps and eps > 0 and unbounded else None
    variance = argument(divisor, "power", 0.5)
    return None if variance is None else _standardised(r, x, variance, size)


def _standardised(r: Rewriter, x: Node, variance: Node, size: int) -> Node | None:
    """`x / sqrt(a * mean(x^2) + b)`."""
    a, b, reduced = linear(variance)
    squares = grouped(reduced, "mean", size)
    if squares is None:
        squares, a = grouped(reduced, "sum", size), a * size
    if squares is None or argument(squares, "power", 2) is not x or a <= 0 or b < 0:
        return None
    centred = _minus(x, "mean")
    if centred and centred[1] == size:
        return r.scale(r.make(ops.Grouped("layer_norm", size, b / a), centred[0]), a**-0.5)
    return r.scale(r.make(ops.Grouped("rms_norm", size, b / a), x), a**-0.5)


def softmax_forms(r: Rewriter, node: Node) -> Node | None:
    """Softmax ignores a shift by the maximum, and its logarithm has two spellings."""
    op = node.op
    if isinstance(op, ops.Grouped) and op.kind in ("softmax", "log_softmax"):
        shifted = _minus(node.inputs[0], "max")
        return r.make(op, shifted[0]) if shifted and shifted[1] == op.size else None
    if found := _minus(node, "logsumexp"):
        return r.make(ops.Grouped("log_softmax", found[1]), found[0])
    inner = argument(node, "log")
    if inner is not None and isinstance(inner.op, ops.Grouped) and inner.op.kind == "softmax":
        return r.make(ops.Grouped("log_softmax", inner.op.size), *inner.inputs)
    return None


RULES: tuple[Rule, ...] = (euclidean_norm, common_divisor, normalised, softmax_forms)
