"""What a distance D between two sets says about pairs of their elements.

A plan is a probability distribution over pairs `(x, y)` whose marginals are uniform on the two sets.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from setaudit.distances.metric import Metric
from setaudit.network.interval import Interval, Sizes


@dataclass(frozen=True, eq=False)
class Coupling:
    """Each factor is a multiple of D, and infinite where the distance gives no such bound."""

    metric: Metric
    sizes: Sizes
    same_size: bool
    box: Interval | None
    mean: float = math.inf
    """Bounds the mean of `|x - y|` under a plan."""
    total: float = math.inf
    """Bounds that mean times the larger size."""
    matched: float = math.inf
    """Bounds the sum of `|x - y|` over a one-to-one matching of the smaller set into the larger."""
    count: float = math.inf
    """Bounds the difference in size."""
    pads: bool = False
    """The box holds the origin, and `matched` also covers the distances of unmatched elements from it."""


def emd(sizes: Sizes, box: Interval | None) -> Coupling:
    """At equal size an optimal plan is a matching."""
    same_size = sizes[0] == sizes[1]
    matched = sizes[1] if same_size else math.inf
    return Coupling(Metric.EMD, sizes, same_size, box, mean=1.0, total=sizes[1], matched=matched)


def hausdorff(sizes: Sizes, box: Interval | None) -> Coupling:
    """There is no plan, but each element of either set has a partner within D."""
    return Coupling(Metric.HAUSDORFF, sizes, sizes[0] == sizes[1], box)


def matching_at_equal_size(sizes: Sizes, box: Interval | None) -> Coupling:
    """Both sets have the same size, which is anywhere in `sizes`."""
    return Coupling(Metric.MATCHING, sizes, True, box, mean=1 / sizes[0], total=1.0, matched=1.0)


def matching(sizes: Sizes, box: Interval | None) -> Coupling:
    """An unmatched element costs at least the box's distance from the origin, and is near every element."""
    if not clearance(box):
        return Coupling(Metric.MATCHING, sizes, False, box, matched=1.0)
    factor = detour(box)
    return Coupling(Metric.MATCHING, sizes, False, box, factor / sizes[0], factor, 1.0, 1 / clearance(box))


def padded_matching(sizes: Sizes, box: Interval | None) -> Coupling:
    """The smaller set is padded with the origin, which the box is widened to hold."""
    widened = None if box is None else Interval(np.minimum(box.low, 0), np.maximum(box.high, 0))
    return replace(matching(sizes, box), box=widened, pads=True)


def couplings(metric: Metric, sizes: Sizes, box: Interval | None) -> list[Coupling]:
    """Each way in which `metric` pairs the elements of two sets of these sizes."""
    if not metric.pads:
        return [emd(sizes, box) if metric.averages else hausdorff(sizes, box)]
    if sizes[0] == sizes[1]:
        return [matching_at_equal_size(sizes, box)]
    return [padded_matching(sizes, box), *([matching(sizes, box)] if clearance(box) else [])]


def clearance(box: Interval | None) -> float:
    """The least norm of an element."""
    return 0.0 if box is None else math.hypot(*np.abs(np.clip(0, box.low, box.high)))


def diameter(box: Interval | None) -> float:
    """The greatest distance between two elements."""
    return math.inf if box is None else math.hypot(*(box.high - box.low))


def detour(box: Interval | None) -> float:
    """How much more it can cost to pair an element with any other than to leave it unmatched."""
    return max(1.0, diameter(box) / clearance(box)) if clearance(box) else math.inf
