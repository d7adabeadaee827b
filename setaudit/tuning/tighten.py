"""The slow, tight proof: tuned relaxations, and tuned ranges for the undecided ReLUs of the head."""

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.network import Node
from setaudit.proofs.certify.propagate import Region
from setaudit.proofs.certify.steps import Range, Rectifier
from setaudit.tuning.slopes import full_bound

STEPS = 20
RANGE_STEPS = 6
PASSES = 2
_RECOVERABLE = 0.1
"""Narrower ranges win back at most about this share of what the head's relaxations cost."""
_BATCH_VALUES = 1 << 19


def tight_bound(region: Region, output: Node, rows: Floats, goal: float, work: float) -> Floats:
    """Lower bounds on `rows @ output`, raised no further than needed to exceed `goal`.

    Ranges are tuned too if the undecided units, times the numbers in the widest layer, are within `work`.
    """
    bounds = _in_batches(region, output, rows, goal, STEPS)
    for _ in range(PASSES):
        short = ~(bounds > goal)
        costs = _costs(region, output, rows[short]) if short.any() else {}
        total = sum(cost.sum(axis=1) for cost in costs.values())
        units = sum(np.count_nonzero(cost.any(axis=0)) for cost in costs.values())
        if not 0 < units * _widest(region) <= work or np.any(goal - bounds[short] > _RECOVERABLE * total):
            break
        _tune_ranges(region, costs)
        bounds[short] = np.fmax(bounds[short], _in_batches(region, output, rows[short], goal, STEPS))
    return bounds


def _widest(region: Region) -> int:
    return max(found.low.size for found in region.ranges.values())


def _in_batches(region: Region, node: Node, rows: Floats, goal: float, steps: int) -> Floats:
    """Once a row misses a finite goal, the set cannot be certified, and later rows are left unbounded."""
    batch = max(1, _BATCH_VALUES // _widest(region))
    bounds = np.full(len(rows), -np.inf)
    for start in range(0, len(rows), batch):
        part = slice(start, start + batch)
        bounds[part] = full_bound(region, node, rows[part], goal, steps)
        if np.isfinite(goal) and not (bounds[part] > goal).all():
            break
    return bounds


def _costs(region: Region, output: Node, rows: Floats) -> dict[Node, Floats]:
    """For each ReLU of the head, how much each unit's relaxation can cost each row."""
    passed = region.pull(output, rows, {}, region.pools).passed
    costs = {}
    for node in reversed(passed):
        if isinstance(step := region.steps[node], Rectifier):
            costs[node] = np.abs(passed[node]) * step.gap
    return costs


def _tune_ranges(region: Region, costs: dict[Node, Floats]) -> None:
    for node, cost in costs.items():
        if len(units := np.flatnonzero(cost.any(axis=0))):
            source, picks = node.inputs[0], np.eye(node.width)[units]
            ends = _in_batches(region, source, np.concatenate([picks, -picks]), np.inf, RANGE_STEPS)
            region.narrow_to(source, units, Range(ends[: len(units)], -ends[len(units) :]))
            region.visit(node)
