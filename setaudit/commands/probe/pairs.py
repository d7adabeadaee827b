"""Measures pairs of sets, and sorts them into those with a ratio, conflicts and duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.commands.probe.observe import Observed
from setaudit.commands.probe.reach import reach
from setaudit.distances.costs import norms
from setaudit.distances.engine import pairwise
from setaudit.distances.top import Pairs, top_ratios
from setaudit.options.engine import EngineOptions

RESOLUTION = 8
"""Sets within this many rounding steps of each other are the same to the model's arithmetic."""


@dataclass(frozen=True, eq=False)
class Measured:
    """The pairs that were looked at under one metric: all of them, or those with the largest ratios."""

    pairs: Pairs
    rated: Bools
    """The pair has a ratio."""
    conflict: Bools
    """The pair is at distance 0 and its outputs differ. A pair that is neither is a duplicate."""
    conflict_count: int
    covered: int
    solved: int


def measure_all(observed: Observed, metrics: Sequence[str], options: EngineOptions) -> dict[str, Measured]:
    """Every pair that has a distance."""
    tables = pairwise(observed.sets, None, metrics, options)
    outputs = observed.outputs
    i, j = np.triu_indices(len(outputs), 1)
    changes = np.concatenate([norms(outputs[row + 1 :] - outputs[row]) for row in range(len(outputs))])
    measured = {}
    for metric, table in tables.items():
        pairs = Pairs(i, j, table.value[i, j], table.lower[i, j], table.exact[i, j], changes)
        pairs = pairs.take(~np.isnan(pairs.distance))
        rated, conflict = classify(observed, pairs, metric)
        measured[metric] = Measured(pairs, rated, conflict, int(conflict.sum()), len(rated), len(rated))
    return measured


def measure_top(observed: Observed, metric: str, count: int, options: EngineOptions) -> Measured:
    """At least the `count` largest ratios. The search widens while duplicates take up places."""
    wanted = count
    while True:
        top = top_ratios(observed.sets, observed.outputs, metric, wanted, options, observed.allowance)
        pairs = top.worst.joined(top.conflicts)
        rated, conflict = classify(observed, pairs, metric)
        if rated.sum() >= count or len(top.worst.i) < wanted:
            return Measured(pairs, rated, conflict, top.conflict_count, top.pairs, top.solved)
        wanted *= 4


def classify(observed: Observed, pairs: Pairs, metric: str) -> tuple[Bools, Bools]:
    """Which pairs have a ratio, and which are conflicts."""
    step = RESOLUTION * observed.precision * reach(observed.sets, observed.sets.rows, metric)
    sets_differ = pairs.distance > step[pairs.i] + step[pairs.j]
    outputs_differ = pairs.output_distance > observed.allowance[pairs.i] + observed.allowance[pairs.j]
    apart = pairs.distance > 0
    return apart & (sets_differ | outputs_differ), ~apart & outputs_differ


def quotients(changes: Floats, distances: Floats) -> Floats:
    """`changes / distances`, where no change gives 0 and a change over no distance gives infinity."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.divide(changes, distances, out=np.zeros(len(changes)), where=changes > 0)
