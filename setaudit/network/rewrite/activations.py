"""Fuses activations that exporters spell as products. The factors alone have no finite bound."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.network.rewrite.match import (
    argument,
    close,
    constant_of,
    either_order,
    linear,
    operands,
    uniform,
)
from setaudit.network.rewrite.rewriter import Rewriter, Rule

_SOFTPLUS_THRESHOLD = 20


def self_scaled(r: Rewriter, node: Node) -> Node | None:
    """`u * c * g(k * u)` is `(c / k) * f(k * u)`, where `f(x) = x * g(x)` is a known activation."""
    for u, factor in either_order(node, "mul"):
        a, b, base = linear(u)
        for kind, c, v in _factors(factor, base):
            slope = v.coef[-1]
            if v.degree() == 1 and slope != 0 and close(v.coef[0] * a, b * slope):
                x = base if close(slope, 1) and b == 0 else r.scale(base, slope, b * slope / a)
                result = r.activation(kind, x, *[1] * (kind == "silu"))
                outer = c * a / (1 if x is base else slope)
                return r.scale(result, 1 if close(outer, 1) else outer)
    return None


def _factors(node: Node, base: Node) -> list[tuple[str, float, Polynomial]]:
    """Each `(kind, c, v)` with `node = c * g(v)`, where v is a polynomial in `base`."""
    a, b, outer = linear(node)
    if not isinstance(outer.op, ops.Activation):
        return []
    kind, inner = outer.op.kind, outer.inputs[0]
    if kind == "tanh" and b == 0 and (x := argument(inner, "softplus")) is not None:
        kind, inner = "mish", x
    v = _polynomial(inner, base)
    if v is None:
        return []
    if kind in ("sigmoid", "mish") and b == 0:
        return [("silu" if kind == "sigmoid" else kind, a, v)]
    if kind == "erf" and a == b:
        return [("gelu", 2 * a, v * math.sqrt(2))]
    if kind == "tanh" and a == b and v.degree() == 3:
        cubic = v.coef[3] / (0.044715 * math.sqrt(2 / math.pi))
        x = Polynomial([v.coef[2] / (3 * v.coef[3]), 1]) * np.cbrt(cubic)
        return (
            [("gelu_tanh", 2 * a, x)]
            if close((math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).coef, v.coef)
            else []
        )
    if kind == "clip" and b == 0 and uniform(outer.op.params[0]) == 0:
        high = uniform(outer.op.params[1]) or math.inf
        return [("hardswish", a * high, v * (6 / high) - 3)] if 0 < high < math.inf else []
    return []


def _polynomial(node: Node, base: Node, depth: int = 8) -> Polynomial | None:
    """The node as a polynomial in `base`, the same in every channel."""
    if node is base:
        return Polynomial([0.0, 1.0])
    a, b, inner = linear(node)
    op, sources = node.op, (inner,) if inner is not node else node.inputs
    exponent = uniform(op.params[0]) if isinstance(op, ops.Activation) and op.kind == "power" else None
    if not depth or not (
        inner is not node or exponent in (2, 3) or operands(node, "add") or operands(node, "mul")
    ):
        return None
    parts = [part for source in sources if (part := _polynomial(source, base, depth - 1)) is not None]
    if len(parts) < len(sources):
        return None
    if len(parts) == 2:
        return parts[0] + parts[1] if operands(node, "add") else parts[0] * parts[1]
    return parts[0] ** int(exponent) if exponent else a * parts[0] + b


def thresholded_softplus(r: Rewriter, node: Node) -> Node | None:
    """`where(x > 20, x, softplus(x))` is how torch computes softplus; the two differ by under 3e-9."""
    if not isinstance(node.op, ops.Where) or not (test := operands(node.inputs[0], "lt")):
        return None
    a, b, base = linear(node.inputs[1])
    scale, shift, soft = linear(node.inputs[2])
    k, offset, tested = linear(test[1])
    same = argument(soft, "softplus") is test[1] and tested is base and shift == 0
    if same and close(scale * np.array([k, offset]), np.array([a, b])):
        return node.inputs[2] if (uniform(constant_of(test[0])) or 0) >= _SOFTPLUS_THRESHOLD else None
    return None


def softsign(r: Rewriter, node: Node) -> Node | None:
    """`x / (1 + |x|)`."""
    pair = operands(node, "div")
    a, b, magnitude = linear(pair[1]) if pair else (0, 0, node)
    return (
        r.activation("softsign", pair[0]) if a == b == 1 and argument(magnitude, "abs") is pair[0] else None
    )


def log_sigmoid(r: Rewriter, node: Node) -> Node | None:
    """`log(sigmoid(x))` is `-softplus(-x)`."""
    inner = argument(node, "log")
    x = None if inner is None else argument(inner, "sigmoid")
    return None if x is None else r.scale(r.activation("softplus", r.scale(x, -1)), -1)


def sign_switch(r: Rewriter, node: Node) -> Node | None:
    """`where(x > 0, a * x, b * x)` is continuous: a leaky ReLU."""
    if not isinstance(node.op, ops.Where):
        return None
    test, *branches = node.inputs
    pair = operands(test, "lt") or operands(test, "le")
    if not pair:
        return None
    x, (above, below) = (pair[1], branches) if constant_of(pair[1]) is None else (pair[0], branches[::-1])
    high, low = _slope(above, x), _slope(below, x)
    if uniform(constant_of(pair[x is pair[0]])) != 0 or not high or low is None:
        return None
    return r.scale(r.activation("leaky_relu", x, low / high), high)


def _slope(node: Node, x: Node) -> float | None:
    """`k`, if the node is `k * x`."""
    if uniform(constant_of(node)) == 0:
        return 0.0
    line = _polynomial(node, x)
    return float(line.coef[1]) if line is not None and line.degree() == 1 and line.coef[0] == 0 else None


RULES: tuple[Rule, ...] = (self_scaled, thresholded_softplus, softsign, log_sigmoid, sign_switch)
