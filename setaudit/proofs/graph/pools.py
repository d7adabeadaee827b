"""Rules for the operations that reduce a set axis.

The input's change splits into `own`, the term of the reduced axis, and `rest`. Each rule writes the pool's
difference as a weighted sum of the differences `dh[p]` over pairs `p` of elements. Then `own` is multiplied
by a bound on `sum_p weight[p] |x - y|`, and `rest` by one on `sum_p weight[p]`.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval, times
from setaudit.network.ops.sets import largest_weight
from setaudit.proofs.graph.coupling import Coupling, diameter
from setaudit.proofs.graph.reach import Reach, least
from setaudit.proofs.graph.site import WHOLE, Change, NoBound, Site, added, each

_SHARE = Interval.of(0.0, 1.0)
_SIGNED = Interval.of(-1.0, 1.0)


def _split(x: Change, axis: int) -> tuple[Change, Change]:
    """The term of `axis`, now a term of the whole set, and the others with their axes renumbered."""
    own = {WHOLE: x[axis]} if axis in x else {}
    return own, {term - (term > axis): reach for term, reach in x.items() if term != axis}


def _weighted(at: Site, own: Change, factor: float) -> Change:
    """`own` times a factor from the coupling. An infinite factor has one of three causes."""
    if own and math.isinf(factor) and math.isinf(at.coupling.mean):
        if not at.coupling.metric.ignores_counts:
            raise at.needs_equal_sizes()
        why = (
            f"depends on how often each element occurs, which the {at.coupling.metric.label} distance ignores"
        )
        raise NoBound(at.node, "multiplicity", why)
    return _growing(at, own, factor)


def _growing(at: Site, change: Change, factor: float) -> Change:
    if change and math.isinf(factor):
        raise NoBound(at.node, "large sets", "has no constant that holds for sets of every size")
    return each(change, lambda reach: reach.scaled(factor))


def _multiplied(change: Change, slopes: Interval) -> Change:
    return each(change, lambda reach: reach.multiplied(slopes))


def _mixed(at: Site, rest: Change) -> Change:
    """Each channel weighs the pairs in its own way. Two sets need no more pairs than they have elements."""
    return each(rest, lambda reach: reach.mixed(2 * at.coupling.sizes[1]))


def _require_same_size(at: Site) -> None:
    if not at.coupling.same_size:
        raise at.needs_equal_sizes()


def _padded(at: Site, top: bool) -> Site:
    """At equal size, if padding with the origin cannot change the largest (or smallest) values."""
    padding, values = at.padding, at.ranges[-1]
    if padding is None or not np.all(padding.high <= values.low if top else padding.low >= values.high):
        return at
    return replace(at, coupling=replace(at.coupling, same_size=True, total=1.0))


def _mean(at: Site, op: ops.Pool, own: Change, rest: Change) -> Change:
    """`d = E dh` under a plan."""
    return added(_weighted(at, own, at.coupling.mean), rest)


def _sum(at: Site, op: ops.Pool, own: Change, rest: Change) -> Change:
    """`d = sum dh` over a matching, plus `h` of each unmatched element, or `h(0)` if it is paired with 0."""
    unmatched: Change = {}
    if not at.coupling.same_size:
        extra = times(at.coupling.count, (at.padding or at.ranges[0]).magnitude)
        if np.isinf(extra).any():
            raise at.needs_equal_sizes()
        if extra.any():
            unmatched = {WHOLE: at.kind.box(extra)}
    return added(_weighted(at, own, at.coupling.matched), _growing(at, rest, at.coupling.sizes[1]), unmatched)


def _extreme(at: Site, op: ops.Pool, own: Change, rest: Change) -> Change:
    """Each channel of `d` lies between the differences at the pairs that hold the two sets' extremes.

    Under a plan those pairs have weights of at most the larger size times the plan's. Under the Hausdorff
    distance they are within D, and at most `2M - 2` pairs cover two sets of at most M elements.
    """
    at = _padded(at, top=op.kind == "max")
    if at.coupling.metric.ignores_counts:
        pairs = max(2 * at.coupling.sizes[1] - 2, 1)
        return added(each(own, lambda reach: reach.mixed(pairs)), _mixed(at, rest))
    return added(_weighted(at, _multiplied(own, _SHARE), at.coupling.total), _mixed(at, rest))


def _logsumexp(at: Site, op: ops.Op, own: Change, rest: Change) -> Change:
    """`d = sum w dh` over a matching, for softmax weights `w` somewhere between the two sets."""
    _require_same_size(at)
    weights = Interval.of(0.0, largest_weight(at.ranges[0].span, at.coupling.sizes[0]))
    return added(_weighted(at, _multiplied(own, weights), at.coupling.matched), _mixed(at, rest))


def _std(at: Site, op: ops.Pool, own: Change, rest: Change) -> Change:
    """`d = sqrt(n / (n - ddof)) E g dh` under a plan, with `|g| <= sqrt(n - 1)` and `E |g| <= 1`."""
    if op.ddof:
        _require_same_size(at)
    smallest, largest = at.coupling.sizes
    stretch, worst = math.sqrt(smallest / (smallest - op.ddof)), max(smallest, 2)
    by_mean = float(times(at.coupling.mean, math.sqrt(largest - 1)))
    factor = stretch * min(by_mean, at.coupling.total * math.sqrt(worst - 1) / worst)
    moved = _weighted(at, _multiplied(own, _SIGNED), factor)
    return added(moved, _multiplied(_mixed(at, rest), Interval.of(-stretch, stretch)))


def _product(at: Site, op: ops.Pool, own: Change, rest: Change) -> Change:
    """`d = sum g dh` over a matching, where `g` is a product of `n - 1` values."""
    _require_same_size(at)
    others = np.maximum(*(at.ranges[0].magnitude ** (size - 1) for size in at.coupling.sizes))
    moved = added(_weighted(at, own, at.coupling.matched), _growing(at, rest, at.coupling.sizes[1]))
    return at.multiplied(moved, Interval.of(-others, others), "multiplies unbounded values")


_POOLS: dict[str, Callable[[Site, ops.Pool, Change, Change], Change]] = {
    "mean": _mean,
    "sum": _sum,
    "max": _extreme,
    "min": _extreme,
    "logsumexp": _logsumexp,
    "std": _std,
    "product": _product,
}


def pool(at: Site, op: ops.Pool, x: Change) -> Change:
    """The rule for the pool's kind."""
    return _POOLS[op.kind](at, op, *_split(x, op.axis))


def sort_pool(at: Site, op: ops.SortPool, x: Change) -> Change:
    """`d[rank] = sum_i P[rank, i] dh[i]` over a matching, for a doubly stochastic `P` in each channel."""
    if set(op.ranks) <= {0, -1}:
        ends = [pool(at, ops.Pool("max" if rank else "min", op.axis), x) for rank in op.ranks]
        width = at.node.inputs[0].width
        placed = {term: [(k * width, end[term]) for k, end in enumerate(ends)] for term in ends[0]}
        return {term: at.kind.joined(parts, at.node.width) for term, parts in placed.items()}
    if max(op.ranks) < 0 or min(op.ranks) >= 0:
        at = _padded(at, top=op.ranks[0] < 0)
    _require_same_size(at)
    own, rest = _split(x, op.axis)
    repeats = math.sqrt(_most_repeats(op.ranks, at.coupling))
    spaced = each(own, lambda reach: reach.ball(repeats * reach.radius, at.node.width))
    tiled = each(rest, lambda reach: reach.box(np.tile(reach.channels, len(op.ranks))))
    return added(_weighted(at, spaced, at.coupling.matched), tiled)


def _most_repeats(ranks: tuple[int, ...], coupling: Coupling) -> int:
    """How many of the ranks can be one element. Ranks from the two ends meet in small sets."""
    smallest, largest = coupling.sizes
    apart = max(smallest, 2 * max(map(abs, ranks)) + 1)
    sizes = range(smallest, int(min(largest, apart)) + 1)
    return max(int(np.bincount(np.mod(ranks, size)).max()) for size in sizes)


def set_softmax(at: Site, op: ops.SetSoftmax, x: Change) -> Change:
    """`d = w * (ds - d logsumexp(s))`, for softmax weights `w` somewhere between the two sets."""
    normaliser = _logsumexp(at, op, *_split(x, op.axis))
    restored = {term + (term >= op.axis): reach for term, reach in normaliser.items()}
    return _multiplied(added(x, restored), Interval.of(0.0, at.result.high))


def attention(at: Site, op: ops.Attention, scores: Change, values: Change) -> Change:
    """`d = sum w dv + sum u (v - z) ds`, where `w` are softmax weights and `z` is the output.

    Over a matching `u = w`, and `w (v - z)` is at most `w (1 - w)` times a difference of two values. Under
    any other plan, `w` and `u` are at most the plan's weights times n times the largest softmax weight.
    """
    coupling, heads = at.coupling, len(np.unique(op.head))
    span = at.ranges[0].span[op.head].max()
    share = float(largest_weight(span, coupling.sizes[0]))
    boost = _largest_boost(span, coupling.sizes[1])
    weight = coupling.matched * share if coupling.same_size else min(coupling.mean * boost, coupling.total)
    own, rest = _split(values, op.axis)
    if not own:
        return rest
    from_scores = _from_scores(at, op, scores, own[WHOLE], heads)
    if heads > 1:
        own, rest = _multiplied(own, _SHARE), each(rest, lambda reach: reach.mixed(heads))
    own_scores, rest_scores = from_scores
    damping = 1 - share if share <= 0.5 else 0.25 / share
    return added(
        _weighted(at, own, weight),
        rest,
        _weighted(at, own_scores, weight * damping if coupling.same_size else weight),
        _growing(at, rest_scores, 0.5 if coupling.same_size else boost),
    )


def _largest_boost(span: Floats, size: float) -> float:
    """The largest softmax weight over the uniform weight. It rises with the size, towards `exp(span)`."""
    return float(np.exp(span) if math.isinf(size) else size * largest_weight(span, size))


def _from_scores(at: Site, op: ops.Attention, scores: Change, value: Reach, heads: int) -> list[Change]:
    """Both parts of the scores' change, times the differences between two values of one set."""
    if not scores:
        return [{}, {}]
    across = diameter(at.coupling.box)
    spans = np.minimum(at.ranges[1].span, times(across, value.channels))
    at.bounded(spans, "weighs unbounded values by scores that move with the set")

    def by_channel(score: Reach) -> Reach:
        return score.box(spans * score.channels[op.head])

    def at_best(score: Reach) -> Reach:
        if heads > 1 or math.isinf(across):
            return by_channel(score)
        return least(by_channel(score), value.scaled(across * score.channels[op.head[0]]))

    own, rest = _split(scores, op.axis)
    return [each(own, at_best), each(rest, by_channel)]
