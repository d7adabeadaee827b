"""Runs each set once, measures the pairs, and sorts them into ratios, conflicts and duplicates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.probe.options import ProbeOptions
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import norms
from setaudit.distances.engine import pairwise
from setaudit.distances.metric import Metric
from setaudit.distances.top import Pairs, top_ratios
from setaudit.errors import InputError
from setaudit.model import rounding
from setaudit.model.structure.summary import FoundPool
from setaudit.options.engine import EngineOptions

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

RESOLUTION = 8
"""Sets within this many rounding steps of each other are the same to the model's arithmetic."""


@dataclass(frozen=True, eq=False)
class Observed:
    """The sets with finite outputs. At a pool, `sets` are the latent sets."""

    sets: SetCollection
    outputs: Floats
    allowance: Floats
    """How far rounding may have moved each output."""
    casts: Floats
    """How far each of `sets.rows` moves when it is cast to the model's input type."""
    precision: float
    """The relative rounding step of the model's arithmetic."""
    non_finite: Ints
    """The ids of the other sets."""


def chosen_pool(model: Model, options: ProbeOptions) -> FoundPool | None:
    """The pool that `--at pool` looks at, or None for the model's output."""
    if options.at != "pool":
        if options.pool is not None:
            raise InputError("--pool chooses the pool for --at pool. Add --at pool, or drop --pool.")
        return None
    pools = model.structure.pools
    usable = [number for number, pool in enumerate(pools, 1) if pool.node.order == 0]
    if not usable:
        raise InputError(f"{model.path}: no pool over the whole set was found. Drop --at pool.")
    number = options.pool or usable[-1]
    if number not in usable:
        choices = ", ".join(f"{one} ({pools[one - 1].kind})" for one in usable)
        raise InputError(f"{model.path}: --pool {number} is no pool over the whole set. Choose {choices}.")
    return pools[number - 1]


def observe(model: Model, sets: SetCollection, pool: FoundPool | None) -> Observed:
    """The outputs of the model, or of one of its pools. `sets` must share their context inputs."""
    if pool is None:
        outputs = model.run(sets)
        finite = np.isfinite(outputs).all(axis=1)
    else:
        sets, outputs = model.latent(sets, pool)
        finite = np.isfinite(outputs).all(axis=1) & np.array([np.isfinite(one).all() for one in sets])
    non_finite = sets.ids[~finite]
    if len(non_finite):
        sets, outputs = sets.take(np.flatnonzero(finite)), outputs[finite]
    if not len(sets):
        allowance = np.zeros(0)
    elif pool is None:
        allowance = model.rounding(sets, outputs, each=True)
    else:
        allowance = rounding.of_pool(sets, outputs, pool.kind, model.precision)
    casts = (sets if pool else model.as_seen(sets)).rows - sets.rows
    return Observed(sets, outputs, allowance, casts, model.precision, non_finite)


def reach(sets: SetCollection, moves: Floats, metric: str) -> Floats:
    """For each set, an upper bound on its distance from itself after `moves` is added to `sets.rows`."""
    steps = norms(moves)
    if sets.tokens is not None:
        steps = steps[sets.tokens]
    return np.array([Metric(metric).of_steps(one) for one in np.split(steps, sets.offsets[1:-1])])


@dataclass(frozen=True, eq=False)
class MeasuredPairs:
    """The pairs that were looked at under one metric: all of them, or those with the largest ratios."""

    pairs: Pairs
    rated: Bools
    """The pair has a ratio."""
    conflict: Bools
    """The pair is at distance 0 and its outputs differ. A pair that is neither is a duplicate."""
    conflict_count: int
    covered: int
    solved: int


def measure_all(
    observed: Observed, metrics: Sequence[str], options: EngineOptions
) -> dict[str, MeasuredPairs]:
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
        measured[metric] = MeasuredPairs(pairs, rated, conflict, int(conflict.sum()), len(rated), len(rated))
    return measured


def measure_top(observed: Observed, metric: str, count: int, options: EngineOptions) -> MeasuredPairs:
    """At least the `count` largest ratios. The search widens while duplicates take up places."""
    wanted = count
    while True:
        top = top_ratios(observed.sets, observed.outputs, metric, wanted, options, observed.allowance)
        pairs = top.worst.joined(top.conflicts)
        rated, conflict = classify(observed, pairs, metric)
        if rated.sum() >= count or len(top.worst.i) < wanted:
            return MeasuredPairs(pairs, rated, conflict, top.conflict_count, top.pairs, top.solved)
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
