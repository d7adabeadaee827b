"""Tightens a lower bound by gradient ascent on the slopes of the linear relaxations, as in alpha-CROWN.

The bound is attained at one point of the relaxed network. Replaying that point forwards gives the bound's
gradient in every slope, so no automatic differentiation is needed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.network.network import Node
from setaudit.proofs.certify.region import Attempt, LinearBound, Region, StepSlopes, both_ends, end_rows
from setaudit.proofs.certify.steps import Rectifier

STEPS, RANGE_STEPS, PASSES = 20, 6, 2
RANGE_WORK = {"tight": 1e6, "exhaustive": np.inf}
"""Ranges are tuned too if the undecided units, times the numbers in the widest layer, are within this."""
RATE, MOMENTUM = 0.4, 0.5
LAST_SHARE = 0.1
"""The rate falls to this share of itself by the last step."""
PATIENCE = 4
"""A row is given up when its gain over this many steps, kept up to the end, would not reach its goal."""
_NO_SLOPES = np.zeros(0)
_RECOVERABLE = 0.1
"""Narrower ranges win back at most about this share of what the head's relaxations cost."""
_BATCH_VALUES = 1 << 19


@dataclass(frozen=True, eq=False)
class Offer:
    """Slopes for some rows of a claim, or for some ends of the input of `node`."""

    slopes: StepSlopes
    index: Ints
    node: Node | None = None
    signs: Floats = field(default_factory=lambda: np.zeros(0))

    def make(self, attempt: Attempt) -> None:
        """Has the attempt work out what these slopes prove."""
        if self.node is None:
            attempt.offer(self.index, self.slopes)
        else:
            attempt.narrow(self.node, self.index, self.signs, self.slopes)


def tighten(
    attempt: Attempt, level: str = "tight", make: Callable[[Offer, Attempt], None] = Offer.make
) -> None:
    """Offers slopes for the rows that are not proved, and narrower ranges for the head's undecided ReLUs."""
    region = attempt.region
    _raise_rows(attempt, make)
    for _ in range(PASSES):
        short = ~(attempt.surplus > 0)
        costs = _costs(region, attempt.output, attempt.rows[short]) if short.any() else {}
        total = sum(cost.sum(axis=1) for cost in costs.values())
        units = sum(np.count_nonzero(cost.any(axis=0)) for cost in costs.values())
        if not 0 < units * _widest(region) <= RANGE_WORK[level] or np.any(
            -attempt.surplus[short] > _RECOVERABLE * total
        ):
            return
        for node, cost in costs.items():
            _narrow_input(attempt, make, node, np.flatnonzero(cost.any(axis=0)))
        _raise_rows(attempt, make)


def _widest(region: Region) -> int:
    return max(found.low.size for found in region.ranges.values())


def _batches(region: Region, index: Ints) -> Iterator[Ints]:
    size = max(1, _BATCH_VALUES // _widest(region))
    return (index[start : start + size] for start in range(0, len(index), size))


def _raise_rows(attempt: Attempt, make: Callable[[Offer, Attempt], None]) -> None:
    """The worst rows go first. Once one misses its limit, the later ones are not worth tuning."""
    order = np.argsort(attempt.surplus, kind="stable")
    for which in _batches(attempt.region, order[~(attempt.surplus[order] > 0)]):
        rows, goals = attempt.rows[which], attempt.limits[which]
        make(Offer(_best_slopes(attempt.region, attempt.output, rows, goals, STEPS), which), attempt)
        if not (attempt.surplus[which] > 0).all():
            return


def _costs(region: Region, output: Node, rows: Floats) -> dict[Node, Floats]:
    """For each ReLU of the head, how much each unit's relaxation can cost each row."""
    passed = region.pull(output, rows, {}, region.pools).passed
    costs = {}
    for node in reversed(passed):
        if isinstance(step := region.steps[node], Rectifier):
            costs[node] = np.abs(passed[node]) * step.gap
    return costs


def _narrow_input(attempt: Attempt, make: Callable[[Offer, Attempt], None], node: Node, units: Ints) -> None:
    region, (source,), (channels, signs) = attempt.region, node.inputs, both_ends(units)
    for part in _batches(region, np.arange(len(channels))):
        rows = end_rows(source, channels[part], signs[part])
        slopes = _best_slopes(region, source, rows, np.full(len(part), np.inf), RANGE_STEPS)
        make(Offer(slopes, channels[part], node, signs[part]), attempt)


def _best_slopes(region: Region, node: Node, rows: Floats, goals: Floats, steps: int) -> StepSlopes:
    """The slopes of the best lower bound on `rows @ value` that was seen. A row stops at its goal."""
    found = {one: step.start(len(rows)) for one, step in region.steps.items()}
    slopes = {one: values for one, values in found.items() if values is not None}
    best = {one: list(values) for one, values in slopes.items()}
    moments = {one: np.zeros((2, *values.shape)) for one, values in slopes.items()}
    history, active = [np.full(len(rows), -np.inf)], np.arange(len(rows))
    for turn in range(steps + 1):
        bound = region.pull(node, rows[active], slopes)
        least, attained = region.least_at_leaves(bound.leaves) if bound.leaves else (np.zeros(()), {})
        history.append(history[-1].copy())
        history[-1][active] = np.fmax(history[-1][active], bound.constant + least)
        for at in np.flatnonzero((history[-1] > history[-2])[active]):
            for one, values in slopes.items():
                best[one][active[at]] = values[at]
        keep = _worth_tuning(history, goals, steps - turn)[active]
        if not keep.any():
            break
        for one, gradient in _gradients(region, bound, slopes, attained).items():
            slopes[one] = _turned(slopes[one], gradient, moments[one], turn / steps)
        if not keep.all():
            active = active[keep]
            slopes = {one: values[keep] for one, values in slopes.items()}
            moments = {one: moment[:, keep] for one, moment in moments.items()}
    return {one: np.stack(values) for one, values in best.items() if one in bound.passed}


def _worth_tuning(history: list[Floats], goal: Floats, remaining: int) -> Bools:
    best = history[-1]
    gain = best - history[max(0, len(history) - 1 - PATIENCE)]
    within_reach = np.isinf(goal) | (best + gain * remaining / PATIENCE > goal)
    return (best <= goal) & within_reach & (remaining > 0)


def _gradients(
    region: Region, bound: LinearBound, slopes: StepSlopes, attained: dict[Node, Floats]
) -> StepSlopes:
    values, gradients = dict(attained), {}
    for node, coefficients in reversed(bound.passed.items()):
        inputs = (values[source] for source in node.inputs)
        values[node], gradient = region.steps[node].replay(
            coefficients, slopes.get(node, _NO_SLOPES), *inputs
        )
        if gradient is not None:
            gradients[node] = np.nan_to_num(gradient, copy=False)
    return gradients


def _turned(slopes: Floats, gradient: Floats, moments: Floats, progress: float) -> Floats:
    """One step of ascent, each entry scaled by the recent size of its own gradient."""
    moments[0] = MOMENTUM * moments[0] + gradient
    moments[1] = MOMENTUM * moments[1] + np.abs(gradient)
    return np.clip(slopes + RATE * LAST_SHARE**progress * moments[0] / (moments[1] + 1e-300), 0, 1)
