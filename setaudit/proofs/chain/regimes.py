"""Reduces a metric and a size regime to a multiple of one of a few constants of the model.

`across`: the output's change when one element moves, with a lone mean counted as a sum.
`channels`: a max pool under Hausdorff distance, from a constant for each channel.
`apart`: the element run's constant times the head's.
`attention`: the derivative in one element at a fixed size. `transport`: attention under EMD.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.network.interval import Interval
from setaudit.proofs.chain.extract import Pooled
from setaudit.proofs.graph.coupling import detour


@dataclass(frozen=True, eq=False)
class Claim:
    """The sets that a bound is about."""

    metric: str
    sizes: str
    size: int | None
    box: Interval | None

    @property
    def equal(self) -> int | None:
        """The size of both sets, if that is fixed."""
        return self.size if self.sizes == "equal" or self.most == 1 else None

    @property
    def most(self) -> float:
        return math.inf if self.sizes == "any" or self.size is None else self.size


@dataclass(frozen=True, eq=False)
class Reduction:
    """A claim holds with `factor` times the constant of `rule`."""

    rule: str
    factor: float
    box: Interval | None
    """Where the rule's constant must hold."""
    size: int | None
    """The size of the sets, or their largest size where that serves as well."""
    assumptions: tuple[str, ...] = ()


def reductions(model: Pooled, claim: Claim) -> Iterator[Reduction]:
    """Every way to bound this claim. No two of them have the same rule and assumptions."""
    if claim.metric not in SET_DISTANCES:
        return
    if model.kind == "attention":
        yield from _attention(claim)
        return
    if model.kind == "joined":
        yield from _joined(model, claim)
        return
    if (factor := _FACTORS[model.kind](claim)) < math.inf:
        yield Reduction("across", factor, claim.box, claim.equal)
    if Metric(claim.metric).pads and not claim.equal:
        yield from _padded(model, claim)
    if Metric(claim.metric).ignores_counts and model.kind in ("max", "min"):
        yield Reduction("channels", 1.0, claim.box, None)
        if (edges := max(2 * claim.most - 2, 1)) < model.pool.width:
            yield Reduction("apart", math.sqrt(edges), claim.box, None)


def _is_transport(claim: Claim) -> bool:
    """Whether the metric is at least EMD, as Hausdorff distance is for one or two elements."""
    return Metric(claim.metric).averages or (Metric(claim.metric).ignores_counts and claim.most <= 2)


def _mean(claim: Claim) -> float:
    """The mean's change averages the changes along a transport plan."""
    if Metric(claim.metric).pads:
        return 1 / claim.equal if claim.equal else max(1, detour(claim.box) / 2)
    return 1 if _is_transport(claim) else math.inf


def _sum(claim: Claim) -> float:
    return claim.equal * _mean(claim) if claim.equal else math.inf


def _max(claim: Claim) -> float:
    """Copies of an element pad the smaller set for free, and one element can carry 1 / size of the plan."""
    if Metric(claim.metric).pads:
        return 1 if claim.equal else detour(claim.box)
    return claim.most if _is_transport(claim) else math.inf


_FACTORS = {"mean": _mean, "sum": _sum, "max": _max, "min": _max}


def _padded(model: Pooled, claim: Claim) -> Iterator[Reduction]:
    """If a zero element never changes the pool, the constant at equal sizes holds across sizes."""
    if model.kind == "mean":
        return
    latent, origin = model.pool.inputs[0], np.zeros(model.net.input.width)
    at_origin = model.net.intervals(Interval(origin, origin))[latent]
    if at_origin.low.any() or at_origin.high.any():
        return
    if model.kind != "sum":
        values = model.net.intervals(claim.box)[latent]
        if not np.all(values.low >= 0 if model.kind == "max" else values.high <= 0):
            return
    box = claim.box and Interval(np.minimum(claim.box.low, 0), np.maximum(claim.box.high, 0))
    yield Reduction("across", 1.0, box, None, ("a zero element adds nothing to the pool (checked)",))


def _joined(model: Pooled, claim: Claim) -> Iterator[Reduction]:
    """Under EMD, means and maxima of smaller sets move no more than those of the largest size."""
    if claim.equal and (factor := _sum(claim)) < math.inf:
        yield Reduction("across", factor, claim.box, claim.equal)
    elif _is_transport(claim) and claim.most < math.inf and "sum" not in model.joined_kinds:
        yield Reduction("across", claim.most, claim.box, claim.size)


def _attention(claim: Claim) -> Iterator[Reduction]:
    if claim.box is None:
        return
    if claim.equal and (factor := _sum(claim)) < math.inf:
        yield Reduction("attention", factor, claim.box, claim.equal)
    if _is_transport(claim):
        yield Reduction("transport", 1.0, claim.box, claim.size if claim.most < math.inf else None)
