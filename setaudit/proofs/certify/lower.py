"""Rewrites a set network, without changing its function, in the few operations that have relaxations.

What remains: `Affine`, `Scale`, `Select`, `Concat`, `Spread`, sums and products of two values, continuous
activations, and sum, mean and max pools.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.functions import FUNCTIONS
from setaudit.network.network import Node, SetNet, make, spread
from setaudit.network.slopes import slope_range

MAX_PRODUCTS = 4096
"""A matrix product is written out term by term, up to this many terms."""


class NoCertificate(Exception):
    """Bound propagation does not apply. The message is a sentence that says why."""


def lower(net: SetNet) -> SetNet:
    """The same function in core operations. Raises `NoCertificate`, naming the node, if there is none."""
    done: dict[Node, Node] = {}
    for node in net.nodes:
        if node.order > 1:
            raise NoCertificate("Bound propagation does not cover models that work on pairs of elements.")
        if isinstance(node.op, ops.Opaque):
            raise _no_rule(node, node.op.reason)
        if _commutes_with_pool(node):
            activation = node.inputs[0]
            pooled = _pool(node, node.op, done[activation.inputs[0]])
            done[node] = _activation(activation, activation.op, pooled)
        elif type(node.op) in _RULES:
            done[node] = _RULES[type(node.op)](node, node.op, *(done[source] for source in node.inputs))
        else:
            raise _no_rule(node, f"is a {type(node.op).__name__}, which has no linear relaxation")
    return SetNet(net.input, done[net.output])


def simplify(net: SetNet) -> SetNet:
    """The same function with less work per element: affine maps merged, activations after max pools."""
    done: dict[Node, Node] = {}
    for node in net.nodes:
        if _commutes_with_pool(node):
            done[node] = make(node.inputs[0].op, make(node.op, done[node.inputs[0].inputs[0]]))
        else:
            rule = _RULES[ops.Scale] if isinstance(node.op, ops.Scale) else _unchanged
            done[node] = rule(node, node.op, *(done[source] for source in node.inputs))
    return SetNet(net.input, done[net.output])


def _no_rule(node: Node, why: str) -> NoCertificate:
    return NoCertificate(f"Bound propagation stops at node {node.name}, which {why.removesuffix('.')}.")


def _commutes_with_pool(node: Node) -> bool:
    """A non-decreasing activation may come after a max or min pool, where it is relaxed only once."""
    if not (isinstance(node.op, ops.Pool) and node.op.kind in ("max", "min")):
        return False
    before = node.inputs[0].op
    return isinstance(before, ops.Activation) and bool(np.all(slope_range(before)[0] >= 0))


def _affine(x: Node, weight: Floats, bias: Floats | float = 0.0) -> Node:
    """`weight @ x + bias`, merged with an affine map before it."""
    bias = np.broadcast_to(bias, len(weight))
    if isinstance(x.op, ops.Scale):
        return _affine(x.inputs[0], weight * x.op.scale, weight @ x.op.shift + bias)
    if isinstance(x.op, ops.Affine):
        return _affine(x.inputs[0], weight @ x.op.weight, weight @ x.op.bias + bias)
    return make(ops.Affine(weight, bias), x)


def _scale(x: Node, scale: Floats | float, shift: Floats | float = 0.0) -> Node:
    scale, shift = np.broadcast_to(scale, x.width), np.broadcast_to(shift, x.width)
    if isinstance(x.op, ops.Affine):
        return make(ops.Affine(scale[:, None] * x.op.weight, scale * x.op.bias + shift), *x.inputs)
    return make(ops.Scale(scale, shift), x)


def _apply(kind: str, x: Node, *params: float) -> Node:
    return make(ops.Activation(kind, tuple(np.array([one]) for one in params)), x)


def _add(a: Node, b: Node) -> Node:
    return make(ops.Binary("add"), a, b)


def _subtract(a: Node, b: Node) -> Node:
    return _add(a, _scale(b, -1.0))


def _multiply(a: Node, b: Node) -> Node:
    return _apply("power", a, 2.0) if a is b else make(ops.Binary("mul"), a, b)


def _divide(a: Node, b: Node) -> Node:
    return _multiply(a, _apply("power", b, -1.0))


def _repeat(x: Node, times: int) -> Node:
    return make(ops.Select(np.arange(x.width).repeat(times)), x)


def _group_sums(x: Node, size: int) -> Node:
    return _affine(x, np.eye(x.width // size).repeat(size, axis=1))


def _clip(x: Node, low: Floats, high: Floats) -> Node:
    """`max(x, low) = low + relu(x - low)`, and likewise for the upper limit."""
    if np.isfinite(low).all():
        x = _scale(_apply("relu", _scale(x, 1.0, -low)), 1.0, low)
    if np.isfinite(high).all():
        x = _scale(_apply("relu", _scale(x, -1.0, high)), -1.0, high)
    return x


def _activation(node: Node, op: Any, x: Node) -> Node:
    if FUNCTIONS[op.kind].jumps:
        raise _no_rule(node, f"jumps ({op.kind})")
    if op.kind in ("leaky_relu", "abs"):
        left = op.params[0] if op.params else -1.0
        return _add(_scale(x, left), _scale(_apply("relu", x), 1 - left))
    if op.kind == "clip" and all(np.isfinite(limit).all() or np.isinf(limit).all() for limit in op.params):
        return _clip(x, *op.params)
    return make(op, x)


_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "add": _add,
    "sub": _subtract,
    "mul": _multiply,
    "div": _divide,
    "max": lambda a, b: _add(a, _apply("relu", _subtract(b, a))),
    "min": lambda a, b: _subtract(a, _apply("relu", _subtract(a, b))),
}


def _binary(node: Node, op: ops.Binary, a: Node, b: Node) -> Node:
    if op.kind not in _BINARY:
        raise _no_rule(node, "jumps (a comparison)")
    return _BINARY[op.kind](a, b)


def _squares(x: Node, size: int) -> Node:
    return _group_sums(_multiply(x, x), size)


def _over_root(x: Node, squares: Node, size: int) -> Node:
    return _multiply(x, _repeat(_apply("power", squares, -0.5), size))


def _rms_norm(x: Node, size: int, eps: float) -> Node:
    return _over_root(x, _scale(_squares(x, size), 1 / size, eps), size)


def _layer_norm(x: Node, size: int, eps: float) -> Node:
    centring = np.kron(np.eye(x.width // size), np.eye(size) - 1 / size).astype(np.float64)
    return _rms_norm(_affine(x, centring), size, eps)


def _l2_normalize(x: Node, size: int, eps: float) -> Node:
    return _over_root(x, _clip(_squares(x, size), np.array(eps**2), np.array(np.inf)), size)


def _softmax(x: Node, size: int, eps: float) -> Node:
    weights = _apply("exp", x)
    return _divide(weights, _repeat(_group_sums(weights, size), size))


def _logsumexp(x: Node, size: int, eps: float) -> Node:
    return _apply("log", _group_sums(_apply("exp", x), size))


_GROUPED: dict[str, Callable[[Node, int, float], Node]] = {
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
    "softmax": _softmax,
    "logsumexp": _logsumexp,
    "log_softmax": lambda x, size, eps: _subtract(x, _repeat(_logsumexp(x, size, eps), size)),
    "norm": lambda x, size, eps: _apply("power", _squares(x, size), 0.5),
}


def _grouped(node: Node, op: ops.Grouped, x: Node) -> Node:
    if op.kind not in _GROUPED:
        raise _no_rule(node, f"takes a {op.kind} over channels")
    return _GROUPED[op.kind](x, op.size, op.eps)


def _matrix_product(node: Node, op: ops.MatrixProduct, a: Node, b: Node) -> Node:
    if node.width * op.inner > MAX_PRODUCTS:
        raise _no_rule(node, "multiplies two large computed matrices")
    group, row, col, inner = np.indices((op.groups, op.rows, op.cols, op.inner)).reshape(4, -1)
    left = make(ops.Select((group * op.rows + row) * op.inner + inner), a)
    right = make(ops.Select((group * op.inner + inner) * op.cols + col), b)
    return _group_sums(_multiply(left, right), op.inner)


def _sum(x: Node) -> Node:
    return make(ops.Pool("sum"), x)


def _mean(x: Node) -> Node:
    """The mean commutes with an affine map, which can then merge with the head's first."""
    if isinstance(x.op, ops.Affine) and x.inputs[0].width <= x.width:
        return make(x.op, _mean(x.inputs[0]))
    return make(ops.Pool("mean"), x)


def _deviation(x: Node, op: ops.Pool) -> Node:
    centred = _subtract(x, spread(_mean(x)))
    divisor = _repeat(_scale(make(ops.Count()), 1.0, -op.ddof), x.width)
    variance = _divide(_sum(_multiply(centred, centred)), divisor)
    return _apply("power", _scale(variance, 1.0, op.eps), 0.5)


_POOLS: dict[str, Callable[[Node, ops.Pool], Node]] = {
    "sum": lambda x, op: _sum(x),
    "mean": lambda x, op: _mean(x),
    "max": lambda x, op: make(op, x),
    "min": lambda x, op: _scale(make(ops.Pool("max"), _scale(x, -1.0)), -1.0),
    "logsumexp": lambda x, op: _apply("log", _sum(_apply("exp", x))),
    "std": _deviation,
}


def _pool(node: Node, op: Any, x: Node) -> Node:
    if op.kind not in _POOLS:
        raise _no_rule(node, f"is a {op.kind} pool")
    return _POOLS[op.kind](x, op)


def _attention(node: Node, op: ops.Attention, scores: Node, values: Node) -> Node:
    weights = _apply("exp", scores)
    weighted = _sum(_multiply(make(ops.Select(op.head), weights), values))
    return _multiply(weighted, make(ops.Select(op.head), _apply("power", _sum(weights), -1.0)))


def _set_softmax(node: Node, op: ops.SetSoftmax, x: Node) -> Node:
    weights = _apply("exp", x)
    return _multiply(weights, spread(_apply("power", _sum(weights), -1.0)))


def _unchanged(node: Node, op: ops.Op, *inputs: Node) -> Node:
    return Node(op, inputs, node.width, node.order, node.name) if inputs else node


_RULES: dict[type[ops.Op], Callable[..., Node]] = {
    ops.Input: _unchanged,
    ops.Held: _unchanged,
    ops.Const: _unchanged,
    ops.Count: _unchanged,
    ops.Select: _unchanged,
    ops.Concat: _unchanged,
    ops.Spread: _unchanged,
    ops.Affine: lambda node, op, x: _affine(x, op.weight, op.bias),
    ops.Scale: lambda node, op, x: _scale(x, op.scale, op.shift),
    ops.Activation: _activation,
    ops.Binary: _binary,
    ops.Grouped: _grouped,
    ops.MatrixProduct: _matrix_product,
    ops.Pool: _pool,
    ops.Attention: _attention,
    ops.SetSoftmax: _set_softmax,
}
