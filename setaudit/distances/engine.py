"""Distances between many pairs of sets."""

from collections.abc import Iterable, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import ArrayLike

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import PairBlock, slices, tiles
from setaudit.distances.job import Job
from setaudit.distances.limits import check_set_sizes, check_table
from setaudit.distances.metric import Metric
from setaudit.distances.route import choose_kernels
from setaudit.distances.runner import Runner
from setaudit.distances.single import DistanceTable, check_metrics, check_widths
from setaudit.errors import InputError
from setaudit.options.common import RIGID_METRICS, SET_METRICS
from setaudit.options.engine import EngineOptions

_SAMPLED_PAIRS = 1024


def pairwise(
    a: SetCollection,
    b: SetCollection | None = None,
    metrics: Sequence[str] = SET_METRICS,
    options: EngineOptions | None = None,
) -> dict[str, DistanceTable]:
    """Each metric's `[len(a), len(b)]` table. Without `b`, the symmetric table of `a` against itself."""
    within = b is None or b is a
    b = a if b is None else b
    check_table(len(a) * len(b), len(metrics), a.origin.path)
    job = make_job(a, b, metrics)
    check_all_sizes(job)
    pairs = len(a) * (len(a) - 1) // 2 if within else len(a) * len(b)
    i, j = np.random.default_rng(0).integers([len(a), len(b)], size=(_SAMPLED_PAIRS, 2)).T
    if within:
        i, j = i[i != j], j[i != j]
    kernels = plan_listed(job, i, j, pairs)
    blocks = tiles(a.sizes, None if within else b.sizes, _has_rigid(job))
    with (
        closing(Runner(job, options or EngineOptions())) as runner,
        progress.task("Distances", pairs) as advance,
    ):
        return _fill(runner, blocks, kernels, (len(a), len(b)), within, advance)


def listed(
    a: SetCollection,
    b: SetCollection,
    i: ArrayLike,
    j: ArrayLike,
    metrics: Sequence[str] = SET_METRICS,
    options: EngineOptions | None = None,
) -> dict[str, DistanceTable]:
    """Each metric's distances between `a[i[k]]` and `b[j[k]]`."""
    i, j = np.asarray(i, dtype=np.int64), np.asarray(j, dtype=np.int64)
    if i.ndim != 1 or i.shape != j.shape or (i < 0).any() or (j < 0).any():
        raise ValueError("i and j must be equally long lists of non-negative positions")
    check_table(len(i), len(metrics), a.origin.path)
    job = make_job(a, b, metrics)
    if len(i):
        largest = np.argmax(a.sizes[i] * b.sizes[j])
        check_set_sizes(int(a.sizes[i[largest]]), int(b.sizes[j[largest]]), metrics, a.origin.path)
    with (
        closing(Runner(job, options or EngineOptions())) as runner,
        progress.task("Distances", len(i)) as advance,
    ):
        return run_listed(runner, i, j, plan_listed(job, i, j, len(i)), advance)


def plan_listed(job: Job, i: Ints, j: Ints, expected: int) -> tuple[str, ...]:
    """The kernels worth having for `expected` pairs like these."""
    step = max(1, len(i) // _SAMPLED_PAIRS)
    return choose_kernels(job.a.sizes[i[::step]], job.b.sizes[j[::step]], expected, job.a.dim, job.metrics)


def run_listed(
    runner: Runner, i: Ints, j: Ints, kernels: Sequence[str], advance: progress.Advance
) -> dict[str, DistanceTable]:
    """Solve listed pairs of a job that is already open."""
    blocks = slices(runner.job.a.sizes, runner.job.b.sizes, i, j, _has_rigid(runner.job))
    return _fill(runner, blocks, kernels, (len(i),), False, advance)


def make_job(a: SetCollection, b: SetCollection, metrics: Sequence[str]) -> Job:
    """A job on checked input. SciPy and POT would turn NaN into a distance of 0."""
    check_metrics(metrics)
    check_widths(a.dim, b.dim, a.origin.path)
    if all(Metric(metric).pads for metric in metrics):
        a, b = (_with_origins(a),) * 2 if b is a else (_with_origins(a), _with_origins(b))
    for sets in (a,) if b is a else (a, b):
        if sets.sizes.min() < 1 or not (np.isfinite(sets.rows.min()) and np.isfinite(sets.rows.max())):
            raise InputError(
                f"{sets.origin.path or 'The data'} has a set that is empty or holds NaN or infinity, "
                "so it has no distance. Remove that set."
            )
    return Job(a, b, tuple(dict.fromkeys(metrics)))


def _with_origins(sets: SetCollection) -> SetCollection:
    """Matching pads a set with the origin, so the origin alone stands for an empty set."""
    if sets.sizes.min() > 0:
        return sets
    return sets.with_sets(one if len(one) else np.zeros((1, sets.dim)) for one in sets)


def check_all_sizes(job: Job) -> None:
    """Refuse the job if its largest pair of different sets is too large."""
    a, b = job.a, job.b
    m, n = np.sort([0, *a.sizes])[-2:] if b is a else (a.sizes.max(), b.sizes.max())
    check_set_sizes(int(m), int(n), job.metrics, a.origin.path)


def _has_rigid(job: Job) -> bool:
    return any(metric in RIGID_METRICS for metric in job.metrics)


def _fill(
    runner: Runner,
    blocks: Iterable[PairBlock],
    kernels: Sequence[str],
    shape: tuple[int, ...],
    mirror: bool,
    advance: progress.Advance,
) -> dict[str, DistanceTable]:
    tables = {metric: _zero_table(metric, shape) for metric in runner.job.metrics}

    def receive(block: PairBlock, found: Floats) -> None:
        for (metric, table), columns in zip(tables.items(), found, strict=True):
            arrays = (table.value, table.lower, table.exact) if metric in RIGID_METRICS else (table.value,)
            for array, entries in zip(arrays, columns, strict=False):
                array.reshape(-1)[block.slots] = entries
                if mirror:
                    array[block.j, block.i] = entries
        advance(len(block.i))

    runner.run(blocks, kernels, receive)
    return tables


def _zero_table(metric: str, shape: tuple[int, ...]) -> DistanceTable:
    value = np.zeros(shape)
    if metric in RIGID_METRICS:
        return DistanceTable(value, np.zeros(shape), np.ones(shape, bool))
    return DistanceTable(value, value, np.broadcast_to(True, shape))
