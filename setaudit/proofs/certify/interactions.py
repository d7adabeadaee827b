"""Relaxations of the operations through which elements interact.

Each rule gets the ranges of its inputs and also their zonotopes, from which it bounds differences between
elements. Those are far narrower than the ranges where the elements move together.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.network.ops.fused import SET_LETTERS, set_letters
from setaudit.proofs.certify.mixing import CentringMap, TensorMap, along, range_after
from setaudit.proofs.certify.region import Unbounded
from setaudit.proofs.certify.rules import Propagation
from setaudit.proofs.certify.steps import LinearStep, Maximum, Relaxation
from setaudit.proofs.certify.zonotope import Zonotope

_UNDERFLOW = 1e-300
_TIE_STEPS = 64
"""Scores within this many of the runtime's rounding steps of each other may be ranked either way."""


@dataclass(frozen=True, eq=False)
class RuleSite:
    """A node, with what is known of each of its inputs."""

    node: Node
    context: Propagation
    ranges: Sequence[Interval]
    forms: Sequence[Zonotope]
    magnitude: Callable[[Node], float]
    """The largest absolute value of an earlier node."""


Relaxed = tuple[Relaxation, Interval | None]
"""A step, and a range of its output if the rule knows more than the zonotope will."""


def _spread(at: RuleSite, op: ops.Spread) -> Relaxed:
    every, source = SET_LETTERS[: at.node.order], "".join(SET_LETTERS[axis] for axis in op.axes)
    new = "".join(letter for letter in every if letter not in source)
    repeat = TensorMap(f"{source}c", np.ones([at.context.elements] * len(new)), new, f"{every}c", {"c": -1})
    return LinearStep([repeat]), Interval(repeat.push(at.ranges[0].low), repeat.push(at.ranges[0].high))


def _pool(at: RuleSite, op: ops.Pool) -> Relaxed:
    (x,), order, size = at.ranges, at.node.order + 1, at.context.elements
    if op.kind != "max":
        total = along(op.axis, order, np.full(size, 1 / size if op.kind == "mean" else 1.0))
        wide = x.outwards(at.context.rounding)
        return LinearStep([total]), Interval(total.push(wide.low), total.push(wide.high))
    if order == 1:
        return JointMaximum(x, at.forms[0], at.context.rounding), Interval(x.low.max(0), x.high.max(0))
    every = np.ones(x.low.shape, dtype=bool)
    leaders, rest, found = _about_leaders(x, every, every, size, op.axis)
    return _with_rest([along(op.axis, order, leaders)], rest), found


def _with_rest(maps: Sequence[Any], rest: Interval, terms: Floats | float = 0.0) -> LinearStep:
    return LinearStep(maps, rest.centre, rest.radius, terms)


def _sides(op: ops.Contraction, a: Floats, b: Floats) -> list[TensorMap]:
    """The maps `x -> x * b` and `y -> a * y`."""
    return [
        TensorMap(op.left, op.split(b, op.right), op.right, op.result, dict(op.sizes)),
        TensorMap(op.right, op.split(a, op.left), op.left, op.result, dict(op.sizes)),
    ]


def _contraction(at: RuleSite, op: ops.Contraction) -> Relaxed:
    """A sum of products differs from its tangent plane at the centre by at most that of the radii."""
    a, b = at.ranges
    bias, error = -op.product(a.centre, b.centre), op.product(a.radius, b.radius)
    return LinearStep(_sides(op, a.centre, b.centre), bias, error, op.product(a.magnitude, b.magnitude)), None


def _weighted_mean(at: RuleSite, op: ops.WeightedMean) -> Relaxed:
    """For any `m`, the mean is `m + N / S`, with `N = sum(a * (v - m)) - offset * m`, `S = offset + sum(a)`.

    With `m` the mean at the centre, `N` is small. It is relaxed as a sum of products, `1 / S` by its range.
    """
    (a, v), source, rounding = at.ranges, at.node.inputs[0], at.context.rounding
    every = set_letters(op.left)
    (axis,) = (place for place, letter in enumerate(every) if letter not in op.result)
    total = along(axis, len(every), np.ones(at.context.elements))
    if isinstance(source.op, ops.SetSoftmax) and source.op.axis == axis:
        sums = Interval.point(np.ones_like(total.push(a.low)))
    else:
        wide = a.outwards(rounding)
        sums = range_after(total, at.forms[0], rounding).within(total.push(wide.low), total.push(wide.high))
    divisor = Interval(sums.low + op.offset, sums.high + op.offset).outwards(rounding)
    inverse = divisor.reciprocal().outwards(rounding)
    gain, doubt = (one.repeat(op.sizes["c"], axis=-1) for one in (inverse.centre, inverse.radius))
    mean = op.product(a.centre, v.centre) / (op.offset + total.push(a.centre)).repeat(op.sizes["c"], axis=-1)

    def in_full(values: Floats) -> Floats:
        """From the result's axes to those of the weights."""
        return np.expand_dims(values, axis)

    letters = set_letters(op.right)
    own = np.einsum(f"{letters}c->{''.join(sorted(letters))}c", v.centre)
    apart = np.expand_dims(own, [every.index(one) for one in every if one not in letters]) - in_full(mean)
    gaps = replace(op, right=f"{every}gc")
    by_weights, by_values = _sides(gaps, a.centre, apart)[0], _sides(op, a.centre, v.centre)[1]
    constant = -by_values.push(v.centre) - op.offset * mean
    products = op.product(a.radius, v.radius)
    most = np.abs(by_weights.push(a.centre) - op.offset * mean) + products
    most += by_weights.spread(a.radius) + by_values.spread(v.radius)
    maps = [
        _sides(gaps, a.centre, apart * in_full(gain))[0],
        _sides(op, a.centre * in_full(inverse.centre), v.centre)[1],
    ]
    terms = op.product(a.magnitude, v.magnitude) + gaps.product(a.magnitude, np.abs(apart))
    terms = np.abs(mean) + (np.abs(gain) + doubt) * (terms + np.abs(op.offset * mean))
    return LinearStep(maps, mean + gain * constant, np.abs(gain) * products + doubt * most, terms), None


def _softmax(at: RuleSite, op: ops.SetSoftmax | ops.Grouped) -> Relaxed:
    """With `P` the weights at the centre, `p = P * exp(z) / S`, for the scores' change less its mean, `z`.

    That mean is weighted by `P`, so `1 <= S <= sum(P * (exp(r) - r))` for `|z| <= r`: `S` changes only to
    second order. A weight stays under the chord of `P * exp(z)`, and above a tangent over the largest `S`.
    """
    (form,), rounding = at.forms, at.context.rounding
    size, axis = (op.size, at.node.order + 1) if isinstance(op, ops.Grouped) else (1, op.axis)
    shape = (*form.centre.shape[:-1], -1, size)
    scores = form.centre.reshape(shape)
    logs = scores - np.expand_dims(NUMPY.logsumexp(scores, axis), axis)
    centring = CentringMap(np.exp(logs), axis)
    r = range_after(centring, form, rounding).radius.reshape(shape)
    blur = rounding * (1 + (np.abs(scores) + r).max(axis, keepdims=True))
    top, bottom = np.exp(logs + r + blur) + _UNDERFLOW, np.exp(logs - r - blur)
    largest = (top - centring.weights * r).sum(axis, keepdims=True) * (1 + blur)

    def others(values: Floats, sign: int) -> Floats:
        return np.maximum(values.sum(axis, keepdims=True) * (1 + sign * rounding) - values, 0)

    low = np.fmax(bottom / np.fmin(largest, bottom + others(top, 1)), 0)
    high = np.fmin(np.fmin(top, top / (top + others(bottom, -1))), 1)
    slope = (top - bottom) / (2 * r * np.sqrt(largest))
    touch = np.clip(np.log(slope * largest) - logs, -r, r)
    rest = Interval(
        np.exp(logs + touch) / largest - slope * touch, np.maximum(top - slope * r, bottom + slope * r)
    )
    sloped = rest.span < high - low
    rest = Interval(np.where(sloped, rest.low, low), np.where(sloped, rest.high, high))
    line = replace(centring, factors=np.where(sloped, slope, 0.0).reshape(form.centre.shape))
    spare = np.where(sloped, blur * top + _UNDERFLOW, 0.0).reshape(form.centre.shape)
    rest, found = rest.reshape(*form.centre.shape), Interval(low, high).reshape(*form.centre.shape)
    terms = line.terms(form.range.magnitude) + found.high
    return LinearStep([line], rest.centre - line.push(form.centre), rest.radius + spare, terms), found


class JointMaximum(Maximum):
    """A max pool of elements that may move together.

    The maximum exceeds a weighted mean of the likely leaders by at most the largest gap between an element
    and that mean. A further slope mixes this upper bound with the one of `Maximum`.
    """

    def __init__(self, before: Interval, form: Zonotope, rounding: float) -> None:
        super().__init__(before)
        leaders = np.arange(self.elements)[:, None] == form.centre.argmax(axis=0)
        behind = range_after(CentringMap(leaders[..., None] * 1.0, 0), form, rounding)
        may_lead = (behind.high > 0) & (before.high >= before.low.max(axis=0)) & (behind.low < 0)
        odds = np.where(leaders, 1.0, np.where(may_lead, np.minimum(behind.high / -behind.low, 1), 0.0))
        self._weights = odds / odds.sum(axis=0)
        self._mean = along(0, 1, self._weights)
        gaps = range_after(CentringMap(self._weights[..., None], 0), form, rounding)
        self._terms = self._mean.push(before.magnitude)
        self._gap = np.where(before.high >= before.low.max(axis=0), gaps.high, -np.inf).max(axis=0)
        centre, plain = before.centre, super().start(1)
        above = super().replay(-np.ones((1, len(self._gap))), plain, centre[None])[0][0]
        self._is_better = self._mean.push(centre) + self._gap <= above
        found = Interval(before.low.max(axis=0), before.high.max(axis=0))
        sloped = self._gap < found.span
        rest = Interval(np.where(sloped, 0.0, found.low), np.where(sloped, self._gap, found.high))
        self.parallel = _with_rest([along(0, 1, self._weights * sloped)], rest, self._terms)

    def size(self, *inputs: Interval) -> Floats:
        return super().size(*inputs) + self._terms + np.abs(self._gap)

    def start(self, rows: int) -> Floats:
        return np.concatenate([super().start(rows), np.tile(self._is_better, (rows, 1, 1))], axis=1)

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[Sequence[Floats], Floats]:
        slopes = self.start(len(coefficients)) if slopes is None else slopes
        joint = np.minimum(coefficients, 0) * slopes[:, -1]
        (pulled,), constant = super().pull(coefficients - joint, slopes[:, :-1])
        return [pulled + joint[:, None] * self._weights], constant + joint @ self._gap

    def replay(self, coefficients: Floats, slopes: Floats, x: Floats) -> tuple[Floats, Floats]:
        negative = np.minimum(coefficients, 0)
        value, gradient = super().replay(coefficients - negative * slopes[:, -1], slopes[:, :-1], x)
        step = (coefficients < 0) * (self._mean.push(x) + self._gap - value)
        return value + slopes[:, -1] * step, np.concatenate([gradient, (negative * step)[:, None]], axis=1)


def _about_leaders(
    x: Interval, certain: Bools, possible: Bools, count: int, axis: int
) -> tuple[Floats, Interval, Interval]:
    """For a maximum over `count` entries along `axis`, which include the certain ones and are all possible.

    Gives a 1 at the best certain entry, the range of the maximum less that entry, and the maximum's range.
    """
    lows, highs = np.where(certain, x.low, -np.inf), np.where(possible, x.high, -np.inf)
    worst_choice = np.partition(np.where(possible, x.low, np.inf), count - 1, axis).take(count - 1, axis)
    found = Interval(np.maximum(lows.max(axis), worst_choice), highs.max(axis))
    places = np.arange(lows.shape[axis]).reshape(-1, *[1] * (lows.ndim - axis - 1))
    leaders = places == np.expand_dims(lows.argmax(axis), axis)
    gap = np.maximum(np.where(leaders, -np.inf, highs).max(axis) - lows.max(axis), 0)
    sloped = gap < found.span
    rest = Interval(np.where(sloped, 0.0, found.low), np.where(sloped, gap, found.high))
    return 1.0 * (leaders & np.expand_dims(sloped, axis)), rest, found


def _sort_pool(at: RuleSite, op: ops.SortPool) -> Relaxed:
    """The value `y` of rank `r` rises with each element, so `sort(low)[r] <= y <= sort(high)[r]`.

    If element `e` holds the rank at the centre, then `y - x[e]` is rank `r` of `x - x[e]`. So it lies between
    rank `r` of `low - high[e]` and of `high - low[e]`, each with 0 in place of entry `e`.
    """
    (x,), ranks = at.ranges, list(op.ranks)
    size, width = x.low.shape
    if not -size <= min(ranks) <= max(ranks) < size:
        raise Unbounded
    holders = np.argsort(x.centre, axis=0)[ranks]
    holds = np.arange(size)[:, None, None] == holders

    def ranked_gaps(others: Floats, own: Floats) -> Floats:
        gaps = np.where(holds, 0.0, others[:, None] - np.take_along_axis(own, holders, axis=0))
        return np.sort(gaps, axis=0)[ranks, np.arange(len(ranks))].ravel()

    gaps = Interval(ranked_gaps(x.low, x.high), ranked_gaps(x.high, x.low))
    found = Interval(np.sort(x.low, axis=0)[ranks].ravel(), np.sort(x.high, axis=0)[ranks].ravel())
    sloped = 4 * gaps.span < found.span  # following an element gains less than a wide error loses
    rest = Interval(np.where(sloped, gaps.low, found.low), np.where(sloped, gaps.high, found.high))
    weights = 1.0 * (holds & sloped.reshape(holders.shape))
    return _with_rest([TensorMap("ic", weights, "irc", "rc", {"r": len(ranks), "c": width})], rest), found


def _neighbour_max(at: RuleSite, op: ops.NeighbourMax) -> Relaxed:
    """A partner is certain, possible or impossible, by how many others may or must outscore it."""
    size, (scores, values) = at.context.elements, at.node.inputs
    count, ranks = min(op.count, size), (-at.forms[0].centre).argsort(axis=1).argsort(axis=1)
    at_the_cut = 0.5 * ((ranks == count - 1) | (ranks == min(count, size - 1))) * (1 + (count == size))
    ahead = range_after(CentringMap(at_the_cut[..., None], 1), at.forms[0], at.context.rounding)
    tie = _TIE_STEPS * at.context.precision * at.magnitude(scores)
    low, high = ahead.low - tie, ahead.high + tie
    possible = high >= np.sort(low, axis=1)[:, [size - count]]
    certain = low > np.sort(high, axis=1)[:, [size - count - 1]] if count < size else possible
    shape = size, size, values.width
    pairs = Interval(np.broadcast_to(at.ranges[1].low, shape), np.broadcast_to(at.ranges[1].high, shape))
    leaders, rest, found = _about_leaders(pairs, certain, possible, count, 1)
    ignore = TensorMap("ijs", np.zeros((size, 1, values.width)), "jsc", "ic", {"s": 1, "c": values.width})
    pick = TensorMap("ijc"[2 - values.order :], leaders, "ijc", "ic", {"c": -1})
    return _with_rest([ignore, pick], rest), found


RULES: dict[type[ops.Op], Callable[[RuleSite, Any], Relaxed]] = {
    ops.Spread: _spread,
    ops.Pool: _pool,
    ops.Contraction: _contraction,
    ops.WeightedMean: _weighted_mean,
    ops.SetSoftmax: _softmax,
    ops.Grouped: _softmax,
    ops.NeighbourMax: _neighbour_max,
    ops.SortPool: _sort_pool,
}
