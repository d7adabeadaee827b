import json

import numpy as np
import pytest

from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.distances.single import set_distance
from setaudit.options.common import METRICS, RIGID_METRICS, SET_METRICS


def test_metrics_are_the_choices_of_the_flag_and_stand_in_for_their_names():
    assert tuple(Metric) == METRICS
    assert SET_DISTANCES == SET_METRICS
    assert tuple(metric for metric in Metric if metric.rigid) == RIGID_METRICS
    assert json.dumps({Metric.EMD: [Metric.HARD_GW]}) == '{"emd": ["hard-gw"]}'


@pytest.mark.parametrize("metric", Metric)
def test_steps_bound_the_distance(metric):
    rng = np.random.default_rng(0)
    x, moves = rng.normal(size=(5, 2)), rng.normal(size=(5, 2)) / 1000
    value, bound = set_distance(x, x + moves, metric).value, metric.of_steps(np.linalg.norm(moves, axis=1))
    assert value <= bound * (1 + 1e-9)
    assert metric.rigid or value == pytest.approx(bound)


@pytest.mark.parametrize("metric", SET_DISTANCES)
def test_counting_finds_the_pairs_at_distance_zero(metric):
    rng = np.random.default_rng(0)
    pairs = [[rng.integers(2, size=(rng.integers(1, 5), 1)) * 1.0 for _ in "xy"] for _ in range(60)]
    zero = [set_distance(x, y, metric).value < 1e-12 for x, y in pairs]
    assert [metric.is_zero(x, y) for x, y in pairs] == zero
    assert 0 < sum(zero) < len(zero)


def test_pools_choose_their_distance():
    kinds = [["max", "min"], ["sum"], ["sum", "max"], ["mean"], []]
    assert [Metric.for_pools(one) for one in kinds] == ["hausdorff", "matching", "emd", "emd", "emd"]
