"""Timings inside one process, with the kernels loaded. Times are CPU seconds unless they say otherwise."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.distances import peers, workloads
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.engine import listed, pairwise
from setaudit.distances.kernels import store
from setaudit.distances.top import top_ratios
from setaudit.options.engine import EngineOptions

ONE_THREAD = EngineOptions(jobs=1)
EMD = ("emd",)


def timed(
    work: Callable[[], Any], repeats: int = 1, clock: Callable[[], float] = time.process_time
) -> tuple[float, Any]:
    """The least time of the repeats, and the result."""
    for name in store.KERNELS:
        store.kernel(name)
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = work()
        seconds.append(clock() - start)
    return min(seconds), result


def _peer(
    route: Callable[..., Any], sets: SetCollection, i: Ints, j: Ints, metrics: Sequence[str], ours: Floats
) -> float:
    """The time that `route` takes for these pairs, after checking that it finds `ours`."""
    arrays = list(sets)
    seconds, theirs = timed(lambda: [route(arrays[a], arrays[b], metrics) for a, b in zip(i, j, strict=True)])
    np.testing.assert_allclose(ours, np.transpose(theirs), rtol=1e-9)
    return seconds


def _versus(name: str, seconds: float, ours: float, target: float | None) -> str:
    return f"{name} {seconds:.3g} s = {seconds / ours:.1f}x" + (f" (target {target}x)" if target else "")


def _all_pairs(sets: SetCollection, metrics: Sequence[str], loop_target: float, library_target: float) -> str:
    seconds, tables = timed(lambda: pairwise(sets, None, metrics, ONE_THREAD), repeats=3)
    i, j = np.triu_indices(len(sets), 1)
    ours = np.array([tables[metric].value[i, j] for metric in metrics])
    routes = [peers.library] + [partial(peers.library, cost=peers.by_product)] * (sets.dim > 3)
    loop = _peer(peers.loop, sets, i, j, metrics, ours)
    library = min(_peer(route, sets, i, j, metrics, ours) for route in routes)
    return (
        f"setaudit {seconds:.3g} s; {_versus('loop', loop, seconds, loop_target)}; "
        f"{_versus('library', library, seconds, library_target)}"
    )


def w1(corpus: Path) -> str:
    return _all_pairs(workloads.clouds(corpus, 100), peers.METRICS, 12, 5)


def w2(corpus: Path) -> str:
    return _all_pairs(workloads.texts(corpus, "polarity", 100, range(1, 100)), peers.METRICS, 10, 4)


def w5(corpus: Path) -> str:
    return _all_pairs(workloads.texts(corpus, "amazon4", 40, range(50, 401)), EMD, 2, 2)


def _neighbours(sets: SetCollection, jobs: int) -> Floats:
    first = np.arange(len(sets) - 1)
    return listed(sets, sets, first, first + 1, EMD, EngineOptions(jobs=jobs))["emd"].value


def w3(corpus: Path) -> str:
    sets = workloads.dense_clouds(corpus)
    seconds, ours = timed(lambda: _neighbours(sets, 1), repeats=3)
    i = np.arange(len(ours))
    pot, scipy = (_peer(route, sets, i, i + 1, EMD, ours[None]) for route in (peers.loop, peers.library))
    others = _versus("POT", pot, seconds, 12), _versus("SciPy", scipy, seconds, 12)
    return f"setaudit {seconds:.3g} s; {'; '.join(others)}"


def w4(corpus: Path) -> str:
    """The loop is timed on 2,000 pairs. The ten pairs are checked against the engine's full table."""
    sets = workloads.clouds(corpus, 1000)
    i, j = np.triu_indices(len(sets), 1)
    full, tables = timed(lambda: pairwise(sets, None, EMD, ONE_THREAD))
    distances = tables["emd"].value[i, j]
    some = np.random.default_rng(0).permutation(len(i))[:2000]
    lines = [f"every pair {full:.3g} s"]
    for name in ("mean", "max"):
        outputs = workloads.outputs(corpus, name, sets)
        seconds, top = timed(partial(top_ratios, sets, outputs, "emd", 10, ONE_THREAD), repeats=3)
        loop = _peer(peers.loop, sets, i[some], j[some], EMD, distances[None, some]) * len(i) / len(some)
        ratios = np.linalg.norm(outputs[i] - outputs[j], axis=1) / distances
        np.testing.assert_allclose(top.worst.ratio, np.sort(ratios)[::-1][:10], rtol=1e-9)
        solved = f"{top.solved:,} of {top.pairs:,} pairs solved"
        lines.append(
            f"{name} model: setaudit {seconds:.3g} s, {solved}; {_versus('loop', loop, seconds, 200)}"
        )
    return "\n    ".join(lines)


def threads(corpus: Path) -> str:
    """Wall time, so this needs two idle cores."""
    sets = workloads.dense_clouds(corpus)
    (one, first), (two, second) = (
        timed(partial(_neighbours, sets, jobs), 5, time.perf_counter) for jobs in (1, 2)
    )
    np.testing.assert_array_equal(first, second)
    return f"W3 on two threads {two:.3g} s of wall time; {_versus('one thread', one, two, 1.6)}"


def scaling(corpus: Path) -> str:
    figures = []
    for count, repeats in ((50, 5), (500, 1)):
        sets = workloads.clouds(corpus, count)
        seconds = timed(partial(pairwise, sets, None, peers.METRICS, ONE_THREAD), repeats)[0]
        figures.append(f"{count} clouds {2e6 * seconds / (count * (count - 1)):.1f} microseconds a pair")
    return "; ".join(figures)
