"""Rules for the operations that act on each element alone. `d` is the difference between the two sets."""

import math
from collections.abc import Callable

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.functions import FUNCTIONS, slope_range
from setaudit.network.interval import Interval
from setaudit.proofs.graph import pools
from setaudit.proofs.graph.reach import Reach, least
from setaudit.proofs.graph.site import WHOLE, Change, NoBound, Site, added, each
from setaudit.proofs.grouped import grouped_constant

_PRODUCT = "multiplies two values, of which one moves with the set and the other is unbounded"
_JUMPS = "is discontinuous: its output can jump when an element barely moves"


def fixed(at: Site, op: ops.Const | ops.Held) -> Change:
    """`d = 0`: both sets see the same constants and the same context."""
    return {}


def linear(at: Site, op: ops.Affine | ops.Select, x: Change) -> Change:
    """`d(Wx + b) = W dx`."""
    return each(x, lambda reach: reach.mapped(op))


def scale(at: Site, op: ops.Scale, x: Change) -> Change:
    """`d(s * x + b) = s * dx`."""
    return at.multiplied(x, Interval.of(op.scale, op.scale), "has a factor that is not finite")


def activation(at: Site, op: ops.Activation, x: Change) -> Change:
    """`d f(x) = s * dx`, with each `s` between the least and the greatest slope on the range of `x`."""
    slopes = Interval(*slope_range(op, at.ranges[0].low, at.ranges[0].high))
    if x and FUNCTIONS[op.kind].jumps:
        raise NoBound(at.node, "jump", _JUMPS)
    return at.multiplied(x, slopes, "has an unbounded slope")


def _product(at: Site, a: Change, b: Change) -> Change:
    """`d(ab) = b' da + a db`."""
    return added(at.multiplied(a, at.ranges[1], _PRODUCT), at.multiplied(b, at.ranges[0], _PRODUCT))


def _quotient(at: Site, a: Change, b: Change) -> Change:
    """`d(a / b) = da / b' - (a / b) db / b'`."""
    inverse = at.ranges[1].reciprocal()
    why = "divides by a value that can come near 0, or divides an unbounded one"
    return added(at.multiplied(a, inverse, why), at.multiplied(b, at.result * inverse, why))


def _extreme(at: Site, a: Change, b: Change) -> Change:
    """`d max(a, b) = t * da + (1 - t) * db` with `t` in [0, 1], and the same for min."""
    share = Interval.of(0.0, 1.0)
    return added(*(each(change, lambda reach: reach.multiplied(share)) for change in (a, b)))


def _comparison(at: Site, a: Change, b: Change) -> Change:
    """`d = 0` if neither side moves. Otherwise it can jump."""
    if a or b:
        raise NoBound(at.node, "jump", _JUMPS)
    return {}


_BINARY: dict[str, Callable[[Site, Change, Change], Change]] = {
    "add": lambda at, a, b: added(a, b),
    "sub": lambda at, a, b: added(a, b),
    "mul": _product,
    "div": _quotient,
    "max": _extreme,
    "min": _extreme,
    "eq": _comparison,
    "lt": _comparison,
    "le": _comparison,
}


def binary(at: Site, op: ops.Binary, a: Change, b: Change) -> Change:
    """`d(a + b) = da + db`, and the rules above for the other kinds."""
    return _BINARY[op.kind](at, a, b)


def where(at: Site, op: ops.Where, condition: Change, a: Change, b: Change) -> Change:
    """`d = t * da + (1 - t) * db` with `t` 0 or 1, if both sets take the same branch."""
    surely, possibly = at.ranges[0].clearance > 0, at.ranges[0].magnitude > 0
    if condition:
        raise NoBound(at.node, "jump", _JUMPS)
    taken = Interval.of(surely.astype(float), possibly.astype(float))
    left = Interval.of(1.0, 1.0) - taken
    return added(
        each(a, lambda reach: reach.multiplied(taken)), each(b, lambda reach: reach.multiplied(left))
    )


def concat(at: Site, op: ops.Concat, *parts: Change) -> Change:
    """`|d|^2` is the sum of the parts' squared norms."""
    placed: dict[int, list[tuple[int, Reach]]] = {}
    first = 0
    for source, part in zip(at.node.inputs, parts, strict=True):
        for term, reach in part.items():
            placed.setdefault(term, []).append((first, reach))
        first += source.width
    return {term: at.kind.joined(reaches, at.node.width) for term, reaches in placed.items()}


def grouped(at: Site, op: ops.Grouped, x: Change) -> Change:
    """`|d| <= L |dx|`, with the constant of the function on the range of `x`."""
    constant = grouped_constant(op, at.ranges[0])
    if x:
        at.bounded(constant, "has an unbounded slope")
    return each(x, lambda reach: reach.ball(constant * reach.radius, at.node.width))


def matrix_product(at: Site, op: ops.MatrixProduct, a: Change, b: Change) -> Change:
    """`d(AB) = dA B' + A dB`. No matrix has a larger norm than that of its entries' magnitudes."""
    left = at.ranges[0].magnitude.reshape(op.groups, op.rows, op.inner)
    right = at.ranges[1].magnitude.reshape(op.groups, op.inner, op.cols)

    def product(reach: Reach, other: Floats, channels: Callable[[Floats], Floats]) -> Reach:
        at.bounded(other, _PRODUCT)
        norm = float(np.linalg.norm(other, 2, axis=(1, 2)).max())
        return least(
            reach.ball(norm * reach.radius, at.node.width), reach.box(channels(reach.channels).ravel())
        )

    return added(
        each(a, lambda reach: product(reach, right, lambda da: da.reshape(left.shape) @ right)),
        each(b, lambda reach: product(reach, left, lambda db: left @ db.reshape(right.shape))),
    )


def spread(at: Site, op: ops.Spread, x: Change) -> Change:
    """`d = dx`, with the set axes renamed."""
    return {WHOLE if term == WHOLE else op.axes[term]: reach for term, reach in x.items()}


def count(at: Site, op: ops.Count) -> Change:
    """`|dn| <= count * D`."""
    if at.coupling.same_size:
        return {}
    if math.isinf(at.coupling.count):
        raise at.needs_equal_sizes()
    return {WHOLE: at.kind.ball(at.coupling.count, 1)}


RULES: dict[type[ops.Op], Callable[..., Change]] = {
    ops.Held: fixed,
    ops.Const: fixed,
    ops.Count: count,
    ops.Affine: linear,
    ops.Scale: scale,
    ops.Select: linear,
    ops.Activation: activation,
    ops.Binary: binary,
    ops.Where: where,
    ops.Concat: concat,
    ops.Grouped: grouped,
    ops.MatrixProduct: matrix_product,
    ops.Spread: spread,
    ops.Pool: pools.pool,
    ops.SortPool: pools.sort_pool,
    ops.Attention: pools.attention,
    ops.SetSoftmax: pools.set_softmax,
}
"""An operation that is not listed is bounded through its expansion."""
