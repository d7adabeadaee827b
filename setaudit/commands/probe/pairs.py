"""Runs each set once, measures the pairs, and sorts them into ratios, conflicts and duplicates."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.perturb.plan import turns
from setaudit.commands.probe.options import ProbeOptions
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import norms
from setaudit.distances.engine import SMALLER, forecast, listed, pairwise, table_bytes
from setaudit.distances.metric import Metric
from setaudit.distances.top import Pairs, top_ratios
from setaudit.errors import InputError
from setaudit.model import rounding
from setaudit.model.structure.summary import FoundPool

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

RESOLUTION = 8
"""Sets within this many rounding steps of each other are the same to the model's arithmetic."""
LISTED = 10
"""Worst pairs and conflicts in a result, unless `--top` says otherwise."""
_SLOW_SECONDS, _SAMPLE_SECONDS, _FEWEST_PAIRS, _MOST_PAIRS = 10.0, 1.0, 100, 1_000_000
"""`--pairs auto` samples the pairs if all would take this CPU time, and spends that on the sample."""
_PAIR_BYTES, _METRIC_BYTES = 100, 10
"""The measured peak for each pair, and for each metric beyond its table."""
_ROUNDING_STEPS = 64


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
    output_sets: SetCollection | None = None
    """For an output per element: the outputs as sets. `outputs` and `allowance` then go by element."""

    def slack(self, metric: str) -> Floats:
        """How far rounding may have moved each set's output."""
        return (
            reach(self.output_sets, self.allowance[:, None], metric) if self.output_sets else self.allowance
        )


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
    if pool is None and model.per == "element":
        return _observe_elements(model, sets)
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


def _observe_elements(model: Model, sets: SetCollection) -> Observed:
    every = SetCollection(model.run_elements(sets), sets.offsets, sets.ids)
    finite = np.array([np.isfinite(one).all() for one in every])
    sets, kept = sets.take(np.flatnonzero(finite)), every.take(np.flatnonzero(finite))
    sizes = norms(kept.rows)
    allowance = _ROUNDING_STEPS * model.precision * (sizes + (np.median(sizes) if len(sizes) else 0))
    casts = model.as_seen(sets).rows - sets.rows
    return Observed(sets, kept.rows, allowance, casts, model.precision, every.ids[~finite], kept)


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
    spread: Pairs | None = None
    """The pairs that show the spread of the ratios: `pairs` itself, or a random sample."""
    open_ceiling: float = 0.0
    """If the time limit left pairs unsolved, the most that their ratios can be."""


def pairs_to_sample(sets: SetCollection, options: ProbeOptions, per_element: bool) -> int | None:
    """How many pairs the spread is estimated from, or None to solve all. Refuses a job that cannot fit."""
    whole, count = forecast(sets, None, options.metric, options), math.inf
    if options.pairs == "auto" and whole.cpu_seconds > _SLOW_SECONDS:
        count = min(max(whole.pairs * _SAMPLE_SECONDS / whole.cpu_seconds, _FEWEST_PAIRS), _MOST_PAIRS)
    elif isinstance(options.pairs, int):
        count = options.pairs
    if count >= whole.pairs and 2 * whole.seconds > progress.time_left():
        count = min(whole.pairs - 1, _MOST_PAIRS)
    sampled = 0 if options.top else None if count >= whole.pairs or per_element else int(count)
    if tabled := [one for one in options.metric if sampled is None or per_element or Metric(one).rigid]:
        each = _PAIR_BYTES + _METRIC_BYTES * len(tabled) + 2 * table_bytes(tabled) * (1 + per_element)
        advice = SMALLER if sampled is not None or per_element else f"--pairs auto, {SMALLER}"
        forecast(sets, None, tabled, options).accept(whole.pairs * each, advice)
    return sampled


def measure(observed: Observed, options: ProbeOptions, gated: Collection[str]) -> dict[str, MeasuredPairs]:
    """Each metric's pairs. Under a time limit the largest ratios of the `gated` metrics come first.

    Rigid metrics are never pruned: a gate needs the lower bound of every inexact distance.
    """
    sets, measured = observed.sets, {}
    if len(sets) < 2:
        return {}
    count = pairs_to_sample(sets, options, observed.output_sets is not None)
    prunes = count is not None and observed.output_sets is None
    pruned = [one for one in options.metric if prunes and not Metric(one).rigid]
    twins = {"emd", "matching"} if {"emd", "matching"} <= set(pruned) and np.ptp(sets.sizes) == 0 else set()
    jobs = [[one] for one in pruned if one not in twins] + [sorted(twins)]
    jobs.append([one for one in options.metric if one not in pruned])
    for job, share in turns(filter(None, jobs), lambda job: set(job) & set(gated)):
        with progress.time_share(share):
            if job[0] in pruned:
                measured[job[-1]] = _measure_top(observed, job[-1], options)
            else:
                measured |= _measure_all(observed, job, options)
    if twins:  # at one size, EMD is the matching distance over that size
        found, size = measured["matching"], sets.sizes[0]
        pairs = replace(found.pairs, distance=found.pairs.distance / size, lower=found.pairs.lower / size)
        measured["emd"] = replace(found, pairs=pairs, open_ceiling=float(found.open_ceiling * size))
    if count and (settled := [one for one in pruned if not measured[one].open_ceiling]):
        for metric, sample in _sample(observed, settled, count, options).items():
            measured[metric] = replace(measured[metric], spread=sample)
    return measured


def _measure_all(
    observed: Observed, metrics: Sequence[str], options: ProbeOptions
) -> dict[str, MeasuredPairs]:
    """Every pair that has a distance, as far as the time limit allows."""
    outputs, moved, measured = observed.outputs, None, {}
    if observed.output_sets:
        with progress.time_share(0.5):
            moved = pairwise(observed.output_sets, None, metrics, options, options.seed)
    tables = pairwise(observed.sets, None, metrics, options, options.seed)
    i, j = np.triu_indices(len(observed.sets), 1)
    if not moved:
        changes = np.concatenate([norms(outputs[row + 1 :] - outputs[row]) for row in range(len(outputs))])
    for metric, table in tables.items():
        changes, value = moved[metric].value[i, j] if moved else changes, table.value[i, j]
        lower = value if table.lower is table.value else table.lower[i, j]
        pairs = Pairs(i, j, value, lower, table.exact[i, j], changes).take(~np.isnan(value + changes))
        rated, conflict = classify(observed, pairs, metric)
        covered = pair_count(observed.sets, metric)
        ceiling = math.inf if len(rated) < covered else 0.0
        measured[metric] = MeasuredPairs(
            pairs, rated, conflict, int(conflict.sum()), covered, len(rated), pairs, ceiling
        )
    return measured


def pair_count(sets: SetCollection, metric: str) -> int:
    """The pairs that have a distance: under a rigid metric, those of equal size."""
    groups = np.unique(sets.sizes * Metric(metric).rigid, return_counts=True)[1]
    return int((groups * (groups - 1) // 2).sum())


def _measure_top(observed: Observed, metric: str, options: ProbeOptions) -> MeasuredPairs:
    """At least the largest ratios that are listed. The search widens while duplicates take up places."""
    wanted = count = options.top or LISTED
    while True:
        top = top_ratios(observed.sets, observed.outputs, metric, wanted, options, observed.allowance)
        pairs = top.worst.joined(top.conflicts)
        rated, conflict = classify(observed, pairs, metric)
        if rated.sum() >= count or len(top.worst.i) < wanted or top.open_ceiling:
            counts = top.conflict_count, top.pairs, top.solved
            return MeasuredPairs(pairs, rated, conflict, *counts, open_ceiling=top.open_ceiling)
        wanted *= 4


def _sample(
    observed: Observed, metrics: Sequence[str], count: int, options: ProbeOptions
) -> dict[str, Pairs]:
    """Random pairs in a random order, so that those which the time limit leaves are a fair sample too."""
    ends, outputs = np.cumsum(np.arange(len(observed.sets))), observed.outputs
    names = np.random.default_rng(options.seed).choice(ends[-1], count, replace=False)
    j = np.searchsorted(ends, names, side="right")
    i = names - ends[j - 1]
    pieces = np.array_split(np.arange(count), 1 + count * outputs.shape[1] // _MOST_PAIRS)
    changes = np.concatenate([norms(outputs[i[some]] - outputs[j[some]]) for some in pieces])
    tables = listed(observed.sets, observed.sets, i, j, metrics, options)
    return {
        metric: Pairs(i, j, table.value, table.lower, table.exact, changes).take(~np.isnan(table.value))
        for metric, table in tables.items()
    }


def classify(observed: Observed, pairs: Pairs, metric: str) -> tuple[Bools, Bools]:
    """Which pairs have a ratio, and which are conflicts."""
    step = RESOLUTION * observed.precision * reach(observed.sets, observed.sets.rows, metric)
    sets_differ = pairs.distance > step[pairs.i] + step[pairs.j]
    slack = observed.slack(metric)
    outputs_differ = pairs.output_distance > slack[pairs.i] + slack[pairs.j]
    apart = pairs.distance > 0
    return apart & (sets_differ | outputs_differ), ~apart & outputs_differ


def quotients(changes: Floats, distances: Floats) -> Floats:
    """`changes / distances`, where no change gives 0 and a change over no distance gives infinity."""
    with np.errstate(divide="ignore", over="ignore"):
        return np.divide(changes, distances, out=np.zeros(len(changes)), where=changes > 0)
