import numpy as np
import pytest

from setaudit.network.evaluate import evaluate
from setaudit.search.witness.climber import WeightedNet, takes_multiplicities
from tests.support.bounds import LAYERS, POOLS, concat, elements, net_of, pairs, pool


def check_gradient(output, counts, rng):
    """Against central differences of the plain evaluator, on the set written out in full."""
    net, counts = net_of(output), np.array(counts)
    sets, move = rng.normal(size=(2, 2, len(counts), 2))
    direction = rng.normal(size=(2, output.width))
    ahead, behind = (evaluate(net, np.repeat(sets + step * move, counts, axis=1)) for step in (1e-6, -1e-6))
    subject = WeightedNet(net, counts, {}, np.float64)
    values = subject.forward(sets)
    assert subject.output(values) == pytest.approx(ahead, abs=1e-3, rel=1e-3)
    expected = ((ahead - behind) * direction).sum(axis=1) / 2e-6
    assert (subject.backward(values, direction) * move).sum(axis=(1, 2)) == pytest.approx(
        expected, 1e-4, 1e-6
    )


@pytest.mark.parametrize("name", LAYERS)
def test_layer_gradients(name):
    rng = np.random.default_rng(0)
    check_gradient(pool(LAYERS[name](elements(2), rng), "mean"), [1, 1, 1], rng)


@pytest.mark.parametrize("name", POOLS)
def test_pool_gradients_with_multiplicities_where_the_pool_takes_them(name):
    rng = np.random.default_rng(0)
    output = POOLS[name](elements(2), rng, 0)
    check_gradient(output, [1, 3, 2] if takes_multiplicities(net_of(output)) else [1, 1, 1], rng)


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("axis", [0, 1])
def test_gradients_through_pairs(name, axis):
    rng = np.random.default_rng(0)
    joined = LAYERS["tanh"](concat(*pairs(elements(2))), rng)
    check_gradient(pool(POOLS[name](joined, rng, axis), "sum"), [1, 1, 1], rng)
