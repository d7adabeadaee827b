import numpy as np
import pytest

from setaudit.data.collection import SetCollection
from setaudit.distances.engine import pairwise, plan_listed, run_listed
from setaudit.distances.job import Job
from setaudit.distances.runner import Runner
from setaudit.distances.single import FLOORS
from setaudit.distances.sketch import sketch
from setaudit.distances.top import top_ratios
from setaudit.options.common import METRICS, RIGID_METRICS, SET_METRICS
from setaudit.options.engine import EngineOptions
from tests.support.distances import KINDS, collection, force_route

ALL = slice(None)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    force_route(monkeypatch, "kernels")


def stretched(count, sizes):
    rng = np.random.default_rng(0)
    sets = [rng.normal(size=(rng.choice(sizes), 3)) * rng.uniform(0.1, 3, size=3) for _ in range(count)]
    return SetCollection.from_sets(sets), np.array([np.abs(one).mean(axis=0) for one in sets])


def assert_is_the_top(top, sets, outputs, metric, k):
    i, j = np.triu_indices(len(sets), 1)
    table = pairwise(sets, None, [metric])[metric].value
    apart = table[i, j] > 0
    ratios = np.linalg.norm(outputs[i] - outputs[j], axis=1)[apart] / table[i, j][apart]
    np.testing.assert_allclose(top.worst.ratio, np.sort(ratios)[::-1][:k], rtol=1e-12)
    np.testing.assert_allclose(top.worst.distance, table[top.worst.i, top.worst.j], rtol=1e-12)
    assert top.pairs == np.count_nonzero(table[i, j] >= 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", METRICS)
def test_no_sketch_exceeds_the_distance(kind, metric):
    sets = collection(kind, (1, 1, 4, 4, 4) if metric in RIGID_METRICS else (1, 1, 2, 5, 16, 17, 17, 40, 90))
    sets = sets.with_sets([*sets, sets[4][::-1]])
    assert not (sketch(sets, metric).lower(ALL, ALL) > pairwise(sets, None, [metric])[metric].value).any()


@pytest.mark.parametrize("metric", METRICS)
def test_a_sketch_can_attain_the_distance(metric):
    sets = SetCollection.from_sets([[[-1.0], [1.0]], [[-3.0], [3.0]]])
    lower = sketch(sets, metric).lower(ALL, ALL)
    assert lower[0, 1] == pytest.approx(pairwise(sets, None, [metric])[metric].value[0, 1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("metric", FLOORS)
def test_floors_hold_and_agree_between_routes(kind, metric):
    sets = collection(kind, (1, 1, 4, 8, 8, 17, 40))
    i, j = np.indices((len(sets), len(sets))).reshape(2, -1)
    runner = Runner(Job(sets, sets, (FLOORS[metric],)), EngineOptions())
    library, compiled = (
        run_listed(runner, i, j, names, lambda steps: None)[FLOORS[metric]].value
        for names in ((), plan_listed(runner.job, i, j, len(i)))
    )
    exact = pairwise(sets, None, [metric])[metric].value[i, j]
    np.testing.assert_allclose(compiled, library, rtol=1e-12)
    attained = (i == 0) & ((j == 1) | (metric == "emd"))
    np.testing.assert_allclose(compiled[attained], exact[attained], rtol=1e-12)
    assert (compiled <= exact * (1 + 1e-12)).all()


@pytest.mark.parametrize("metric", SET_METRICS)
@pytest.mark.parametrize("sizes", [[30], [12, 20, 31]])
def test_pruning_finds_the_largest_ratios(metric, sizes):
    sets, outputs = stretched(100, sizes)
    top = top_ratios(sets, outputs, metric, 7)
    assert_is_the_top(top, sets, outputs, metric, 7)
    assert top.solved < top.pairs / 2


@pytest.mark.parametrize("metric", RIGID_METRICS)
def test_rigid_metrics_compare_within_each_size(metric):
    sets, outputs = stretched(24, [4, 5])
    assert_is_the_top(top_ratios(sets, outputs, metric, 3), sets, outputs, metric, 3)


@pytest.mark.parametrize("metric", ["emd", "hausdorff"])
def test_a_shortlist_that_is_too_short_loses_nothing(metric, monkeypatch):
    monkeypatch.setattr("setaudit.distances.top.SHORTLIST", 10)
    monkeypatch.setattr("setaudit.distances.top._TILE", 16)
    sets, outputs = stretched(50, [9, 10])
    assert_is_the_top(top_ratios(sets, outputs, metric, 40), sets, outputs, metric, 40)


def test_threads_and_routes_change_nothing(monkeypatch):
    sets, outputs = stretched(60, [10, 20])
    first = top_ratios(sets, outputs, "emd", 5, EngineOptions(jobs=1))
    force_route(monkeypatch, "libraries")
    second = top_ratios(sets, outputs, "emd", 5, EngineOptions(jobs=3))
    assert (first.solved, *first.worst.i, *first.worst.j) == (second.solved, *second.worst.i, *second.worst.j)


def test_every_conflict_is_counted_beyond_rounding():
    sets, outputs = stretched(40, [10])
    chosen = [*range(40), *[0] * 20]
    sets, outputs = sets.take(chosen), outputs[chosen]
    outputs[40:, 0] += np.arange(1, 21) * 1e-3
    outputs[40] = outputs[0] + 1e-9
    top = top_ratios(sets, outputs, "emd", 2, allowance=np.full(60, 1e-8))
    assert top.conflict_count == 21 * 20 // 2 - 1
    assert (top.conflicts.i[0], top.conflicts.j[0], top.conflicts.distance[0]) == (0, 59, 0)
    assert_is_the_top(top, sets, outputs, "emd", 2)


def test_fewer_pairs_than_asked_for_and_constant_outputs():
    sets, outputs = stretched(4, [5])
    assert top_ratios(sets, 0 * outputs, "emd", 10).worst.ratio.tolist() == [0] * 6
    assert top_ratios(sets.take([0]), outputs[:1], "emd", 10).pairs == 0
