"""Distances between many pairs of sets."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import PairBlock, slices, tiles
from setaudit.distances.job import Job
from setaudit.distances.kernels import store
from setaudit.distances.limits import check_memory, check_set_sizes, check_table
from setaudit.distances.metric import Metric
from setaudit.distances.route import choose_kernels, pair_seconds
from setaudit.distances.runner import Runner, solving_threads
from setaudit.distances.single import DistanceTable, check_metrics, check_widths
from setaudit.distances.threads import available_cores
from setaudit.errors import InputError
from setaudit.options.common import RIGID_METRICS, SET_METRICS
from setaudit.options.engine import EngineOptions

SMALLER = "fewer sets (--sample N) or smaller ones (--points N)"
_SAMPLED_PAIRS = 1024
_SOLVER_BYTES = 160 << 20
"""What numba and the kernels add to the process."""
_CELL_BYTES = {"kernels": 12, "libraries": 56}
_PARALLEL_SHARE = 0.7
"""What each further thread adds, as a share of the first."""


@dataclass(frozen=True)
class Forecast:
    """What solving some pairs will take, beyond the memory for their results."""

    pairs: int
    entries: int
    cpu_seconds: float
    """From the sizes alone, so the same on every machine."""
    threads: int
    """0 on a cluster, whose speed and memory are not known."""
    working_bytes: int
    source: str | None

    @property
    def seconds(self) -> float:
        """On the threads of this run."""
        speed = 1 + _PARALLEL_SHARE * (min(self.threads, available_cores()) - 1)
        return self.cpu_seconds / speed if self.threads else 0.0

    def accept(self, result_bytes: float, smaller: str = SMALLER) -> None:
        """Refuse the job if it does not fit in memory, and announce it if it is long."""
        check_table(self.entries, self.source)
        what = f"{self.pairs:,} distances" if self.pairs != 1 else "this distance"
        check_memory(result_bytes + self.working_bytes, what, smaller, self.source)
        progress.expect(f"Distances of {self.pairs:,} pairs", self.seconds, smaller)


def forecast(
    a: SetCollection,
    b: SetCollection | None,
    metrics: Sequence[str],
    options: EngineOptions,
) -> Forecast:
    """For the pairs of `pairwise(a, b)`. Refuses sets that are too large."""
    job = Job(a, a if b is None else b, tuple(metrics))
    check_all_sizes(job)
    (i, j), pairs, entries = _some_pairs(job), _pair_count(job), len(job.a) * len(job.b)
    seconds = pairs * pair_seconds(job.a.sizes[i], job.b.sizes[j], a.dim, metrics)
    if options.scheduler:
        return Forecast(pairs, entries, seconds, 0, 0, a.origin.path)
    threads = min(solving_threads(job, options.jobs or available_cores()), max(pairs, 1))
    compiled = not _has_rigid(job) and seconds > 0.05
    working = threads * job.cells * _CELL_BYTES["kernels" if compiled else "libraries"]
    if (compiled or pairs > 10_000) and store.load_seconds():
        working += _SOLVER_BYTES
    return Forecast(pairs, entries, seconds, threads, working, a.origin.path)


def table_bytes(metrics: Sequence[str]) -> int:
    """What one entry takes in the tables of these metrics."""
    return sum(17 if metric in RIGID_METRICS else 8 for metric in metrics)


def pairwise(
    a: SetCollection,
    b: SetCollection | None = None,
    metrics: Sequence[str] = SET_METRICS,
    options: EngineOptions | None = None,
    seed: int = 0,
) -> dict[str, DistanceTable]:
    """Each metric's `[len(a), len(b)]` table. Without `b`, the symmetric table of `a` against itself.

    Under a time limit the sets come in an order drawn from `seed`, and some pairs may stay unsolved.
    """
    within, options = b is None or b is a, options or EngineOptions()
    b = a if b is None else b
    job = make_job(a, b, metrics)
    forecast(job.a, job.b, metrics, options).accept(len(a) * len(b) * table_bytes(metrics))
    kernels = plan_listed(job, *_some_pairs(job), _pair_count(job))
    rng = None if progress.time_left() == math.inf else np.random.default_rng(seed)
    blocks = tiles(a.sizes, None if within else b.sizes, _has_rigid(job), rng)
    with (
        closing(Runner(job, options)) as runner,
        progress.task("Distances", _pair_count(job), SMALLER) as advance,
    ):
        return _fill(runner, blocks, kernels, (len(a), len(b)), within, advance)


def _pair_count(job: Job) -> int:
    return len(job.a) * (len(job.a) - 1) // 2 if job.b is job.a else len(job.a) * len(job.b)


def _some_pairs(job: Job) -> tuple[Ints, Ints]:
    i, j = np.random.default_rng(0).integers([len(job.a), len(job.b)], size=(_SAMPLED_PAIRS, 2)).T
    return (i[i != j], j[i != j]) if job.b is job.a else (i, j)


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
    check_table(len(i), a.origin.path)
    job = make_job(a, b, metrics)
    if len(i):
        largest = np.argmax(a.sizes[i] * b.sizes[j])
        check_set_sizes(int(a.sizes[i[largest]]), int(b.sizes[j[largest]]), metrics, a.origin.path)
    with (
        closing(Runner(job, options or EngineOptions())) as runner,
        progress.task("Distances", len(i), SMALLER) as advance,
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
    finished = np.eye(shape[0], dtype=bool) if mirror else np.zeros(shape, bool)

    def receive(block: PairBlock, found: Floats) -> None:
        for (metric, table), columns in zip(tables.items(), found, strict=True):
            arrays = (table.value, table.lower, table.exact) if metric in RIGID_METRICS else (table.value,)
            for array, entries in zip(arrays, columns, strict=False):
                array.reshape(-1)[block.slots] = entries
                if mirror:
                    array[block.j, block.i] = entries
        finished.reshape(-1)[block.slots] = True
        if mirror:
            finished[block.j, block.i] = True
        advance(len(block.i))

    runner.run(blocks, kernels, receive)
    if finished.all():
        return tables
    missed = ~finished
    for table in tables.values():
        table.value[missed] = table.lower[missed] = np.nan
    return {
        metric: DistanceTable(table.value, table.lower, table.exact & finished, finished)
        for metric, table in tables.items()
    }


def _zero_table(metric: str, shape: tuple[int, ...]) -> DistanceTable:
    value = np.zeros(shape)
    if metric in RIGID_METRICS:
        return DistanceTable(value, np.zeros(shape), np.ones(shape, bool))
    return DistanceTable(value, value, np.broadcast_to(True, shape))
