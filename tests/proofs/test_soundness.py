"""Attacks every rule: no pair of sets may have a ratio above a bound, or a value outside its range."""

import numpy as np
import pytest

from setaudit.distances.single import exact_distances
from setaudit.model.structure.findings import least_size
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes
from setaudit.network.rewrite.passes import standard
from tests.support.bounds import (
    LAYERS,
    METRICS,
    POOLS,
    awkward_pairs,
    cube,
    elements,
    net_of,
    pool,
    random_network,
    table,
)

BOXES = [None, cube(-1, 1, 2), cube(0.5, 1.5, 2)]


def attack(output, box, size, rng, count=40):
    """Checks every proved cell, and returns how many there are."""
    net = net_of(output)
    proofs = [proof for proof in table(output, size, box).values() if proof.upper is not None]
    for x, y in awkward_pairs(rng, count if proofs else 0, box, size + (rng.random() < 0.2)):
        if min(len(x), len(y)) < least_size(net):
            continue
        outputs = np.concatenate([evaluate(net, x[None]), evaluate(net, y[None])])
        change = np.linalg.norm(outputs[0] - outputs[1]) - 1e-12 * (1 + np.abs(outputs).max())
        distances = dict(zip(METRICS, exact_distances(x, y, METRICS), strict=True))
        for proof in proofs:
            if proof.cell.holds_sizes(len(x), len(y)):
                assert change <= proof.upper * distances[proof.metric], (proof, x, y)
                assert proof.spectral is None or proof.upper <= proof.spectral
    return len(proofs)


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_rule_holds(name):
    rng = np.random.default_rng(1)
    output = pool(LAYERS[name](elements(2), rng), "max")
    assert attack(output, BOXES[1], 2, rng) >= 6


@pytest.mark.parametrize("name", POOLS)
@pytest.mark.parametrize("box", BOXES[1:])
def test_each_pool_rule_holds(name, box):
    rng = np.random.default_rng(2)
    assert attack(POOLS[name](elements(2), rng, 0), box, 4, rng, count=80) >= 2


@pytest.mark.parametrize("seed", range(20))
def test_random_networks_stay_under_their_bounds(seed):
    rng = np.random.default_rng(seed)
    assert sum(attack(random_network(rng), box, int(rng.integers(2, 6)), rng) for box in BOXES) > 0


@pytest.mark.parametrize("seed", range(40))
def test_values_stay_in_their_ranges_and_respelling_keeps_them(seed):
    rng = np.random.default_rng(seed)
    net, box = net_of(random_network(rng)), BOXES[seed % 3]
    sets = rng.normal(size=(30, 4, 2)) * 2
    sets = sets if box is None else np.clip(sets, box.low, box.high)
    ranges = net.intervals(box, (3, 5))
    for node, value in zip(net.nodes, evaluate_nodes(net.nodes, Run(NUMPY, sets)), strict=True):
        slack = 1e-9 * (1 + np.abs(value))
        assert np.all((value >= ranges[node].low - slack) & (value <= ranges[node].high + slack)), node
    assert evaluate(standard(net), sets) == pytest.approx(evaluate(net, sets), rel=1e-8, abs=1e-10)
