"""Tightens a lower bound by gradient ascent on the slopes of the linear relaxations, as in alpha-CROWN.

The bound is attained at one point of the relaxed network. Replaying that point forwards gives the bound's
gradient in every slope, so no automatic differentiation is needed.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.proofs.certify.branch.supposition import supposing
from setaudit.proofs.certify.enclosure import JOINT
from setaudit.proofs.certify.region import Attempt, LinearBound, Region, StepSlopes, both_ends, end_rows
from setaudit.proofs.certify.steps import Rectifier


@dataclass(frozen=True)
class Schedule:
    """How long and how fast the slopes are tuned."""

    steps: int
    rate: float
    patience: int = 4
    """A row is given up when its gain over this many steps, kept up to the end, would not reach its goal."""


ROWS, RANGES = Schedule(20, 0.4), Schedule(6, 0.4)
PASSES = 2
RANGE_WORK = {"tight": 1e6, "exhaustive": np.inf}
"""Ranges are tuned too if the undecided units, times the numbers in the widest layer, are within this."""
MOMENTUM = 0.5
LAST_SHARE = 0.1
"""The rate falls to this share of itself by the last step."""
_NO_SLOPES = np.zeros(0)
_RECOVERABLE = 0.1
"""Narrower ranges win back at most about this share of what the head's relaxations cost."""
_BATCH_VALUES = 1 << 19
_MOST_AXES, _MOST_ENDS = 32, 128
"""A wider output is enclosed along its own axes, and one wider still only by its range."""


@dataclass(frozen=True, eq=False)
class Offer:
    """Slopes for some rows of a claim, or for some ends of the input of `node`."""

    slopes: StepSlopes
    index: Ints
    node: Node | None = None
    signs: Floats = field(default_factory=lambda: np.zeros(0))
    row: int | None = None
    """The offer is made on the supposition that this row of the claim fails."""

    def target(self, attempt: Attempt) -> Attempt:
        """The attempt whose steps the slopes are for."""
        return attempt if self.row is None else supposing(attempt, self.row)

    def make(self, attempt: Attempt) -> None:
        """Has the attempt work out what these slopes prove."""
        attempt = self.target(attempt)
        if self.node is None:
            attempt.offer(self.index, self.slopes)
        else:
            attempt.narrow(self.node, self.index, self.signs, self.slopes)


Make = Callable[[Any, Attempt], None]
"""Makes an offer, and may keep a record of it."""


def make_offer(offer: Any, attempt: Attempt) -> None:
    """Makes an offer and keeps no record."""
    offer.make(attempt)


def tighten(attempt: Attempt, level: str = "tight", make: Make = make_offer) -> None:
    """Offers slopes for the rows that are not proved, and narrower ranges for the head's undecided ReLUs."""
    raise_rows(attempt, make)
    for _ in range(PASSES):
        short = ~(attempt.surplus > 0)
        costs = head_costs(attempt, short)
        total = sum(cost.sum(axis=1) for cost in costs.values())
        if not _affordable(attempt, costs, level) or np.any(-attempt.surplus[short] > _RECOVERABLE * total):
            return
        narrow_inputs(attempt, make, costs)
        raise_rows(attempt, make)


def maximise(attempt: Attempt, level: str = "tight", make: Make = make_offer) -> None:
    """Raises the bound on every row as far as tuning can, whatever its limit."""
    every = np.arange(len(attempt.rows))
    if _affordable(attempt, costs := head_costs(attempt, every), level):
        narrow_inputs(attempt, make, costs)
    for which in batches(attempt.region, every):
        slopes, _ = best_slopes(attempt.region, attempt.output, attempt.rows[which], np.inf, ROWS)
        make(Offer(slopes, which), attempt)


def principal_axes(region: Region, output: Node) -> Floats | None:
    """The directions in which the output changes most, first to last, by the linear part of its bounds."""
    if output.width <= JOINT or output.width > _MOST_AXES:
        return np.eye(output.width) if output.width <= _MOST_ENDS else None
    spread = np.zeros((output.width, output.width))
    for leaf, rows in region.pull(output, np.eye(output.width), {}).leaves.items():
        columns = (rows * region.ranges[leaf].radius).reshape(output.width, -1)
        spread += columns @ columns.T
    if not 0 < np.trace(spread) < np.inf:
        return np.eye(output.width)
    # Distinct eigenvalues give the same axes on every machine.
    spread = spread / np.trace(spread) + np.diag(1e-6 * np.arange(output.width))
    return np.linalg.eigh(spread)[1].T[::-1]


def _affordable(attempt: Attempt, costs: Mapping[Node, Floats], level: str) -> bool:
    units = sum(np.count_nonzero(cost.any(axis=0)) for cost in costs.values())
    return bool(0 < units * _widest(attempt.region) <= RANGE_WORK[level])


def _widest(region: Region) -> int:
    return max(found.low.size for found in region.ranges.values())


def batches(region: Region, index: Ints) -> Iterator[Ints]:
    """`index` in pieces that fit in memory as rows of a bound, for as long as there is time."""
    size = max(1, _BATCH_VALUES // _widest(region))
    for start in range(0, len(index), size):
        if progress.time_left():
            yield index[start : start + size]


def raise_rows(attempt: Attempt, make: Make, schedule: Schedule = ROWS) -> None:
    """The worst rows go first. Once one misses its limit, the later ones are not worth tuning."""
    order = np.argsort(attempt.surplus, kind="stable")
    for which in batches(attempt.region, order[~(attempt.surplus[order] > 0)]):
        rows, goals = attempt.rows[which], attempt.limits[which]
        make(Offer(best_slopes(attempt.region, attempt.output, rows, goals, schedule)[0], which), attempt)
        if not (attempt.surplus[which] > 0).all():
            return


def head_costs(attempt: Attempt, which: Bools | Ints) -> dict[Node, Floats]:
    """For each activation of the head, how much each unit's relaxation can cost each of these rows."""
    region, rows = attempt.region, attempt.rows[which]
    passed = region.pull(attempt.output, rows, {}, region.pools).passed if len(rows) else {}
    costs = {}
    for node in reversed(passed):
        step = region.steps[node]
        if isinstance(node.op, ops.Activation) and not node.order:
            gap = step.gap if isinstance(step, Rectifier) else 2 * getattr(step, "error", 0.0)
            costs[node] = np.abs(passed[node]) * gap
    return costs


def narrow_inputs(
    attempt: Attempt, make: Make, costs: Mapping[Node, Floats], schedule: Schedule = RANGES
) -> None:
    """Offers slopes for both ends of the input of each unit that has a cost, layer by layer."""
    for node, cost in costs.items():
        (source,), (channels, signs) = node.inputs, both_ends(np.flatnonzero(cost.any(axis=0)))
        for part in batches(attempt.region, np.arange(len(channels))):
            if attempt.surplus.min() > 0 and attempt.stand_in(source) is not source:
                return
            rows = end_rows(source, channels[part], signs[part])
            slopes, _ = best_slopes(attempt.region, attempt.stand_in(source), rows, np.inf, schedule)
            make(Offer(slopes, channels[part], node, signs[part]), attempt)


def best_slopes(
    region: Region,
    node: Node,
    rows: Floats,
    goals: Floats | float,
    schedule: Schedule,
) -> tuple[dict[Node, Floats], Floats]:
    """The slopes of the best lower bound on `rows @ value` that was seen, and that bound, unrounded.

    A row stops at its goal.
    """
    found = {one: step.start(len(rows)) for one, step in region.steps.items()}
    slopes = {one: values for one, values in found.items() if values is not None}
    best = {one: list(values) for one, values in slopes.items()}
    moments = {one: np.zeros((2, *values.shape)) for one, values in slopes.items()}
    history, active = [np.full(len(rows), -np.inf)], np.arange(len(rows))
    for turn in range(schedule.steps + 1):
        bound = region.pull(node, rows[active], slopes)
        least, attained = region.least_at_leaves(bound.leaves) if bound.leaves else (np.zeros(()), {})
        history.append(history[-1].copy())
        history[-1][active] = np.fmax(history[-1][active], bound.constant + least)
        for at in np.flatnonzero((history[-1] > history[-2])[active]):
            for one, values in slopes.items():
                best[one][active[at]] = values[at]
        keep = _worth_tuning(history, goals, schedule.steps - turn, schedule.patience)[active]
        if not keep.any() or not progress.time_left():
            break
        rate = schedule.rate * LAST_SHARE ** (turn / schedule.steps)
        for one, gradient in _gradients(region, bound, slopes, attained).items():
            slopes[one] = _turned(slopes[one], gradient, moments[one], rate)
        if not keep.all():
            active = active[keep]
            slopes = {one: values[keep] for one, values in slopes.items()}
            moments = {one: moment[:, keep] for one, moment in moments.items()}
    return {one: np.stack(values) for one, values in best.items() if one in bound.passed}, history[-1]


def _worth_tuning(history: list[Floats], goal: Floats | float, remaining: int, patience: int) -> Bools:
    best = history[-1]
    gain = best - history[max(0, len(history) - 1 - patience)]
    within_reach = np.isinf(goal) | (best + gain * remaining / patience > goal)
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


def _turned(slopes: Floats, gradient: Floats, moments: Floats, rate: float) -> Floats:
    """One step of ascent, each entry scaled by the recent size of its own gradient."""
    moments[0] = MOMENTUM * moments[0] + gradient
    moments[1] = MOMENTUM * moments[1] + np.abs(gradient)
    return np.clip(slopes + rate * moments[0] / (moments[1] + 1e-300), 0, 1)
