"""Relaxations of attention, products, joint maxima, ranks and nearest neighbours: attacked, and attained."""

from itertools import product

import numpy as np
import pytest

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet, make, spread
from setaudit.proofs.certify import coupled, interactions
from setaudit.proofs.certify.certifier import Certifier, NoCertificate, SetClaim
from setaudit.proofs.certify.rules import Propagation
from setaudit.threats.threat import Edit, Move
from setaudit.tuning.slopes import maximise, principal_axes, tighten
from tests.support.certify import BOX, SCALE, least_moved, subject_of
from tests.support.chains import RELU, affine, dense, elements, pooled, run
from tests.support.perturb import activation, deep_set, head

WIDTH = 4


def binary(kind, a, b):
    return make(ops.Binary(kind), a, b)


def scores(random, h, heads=1):
    """`q_i . k_j` for each head."""
    queries, keys = (spread(make(dense(random, WIDTH, WIDTH), h), 2, (axis,)) for axis in (0, 1))
    return make(ops.MatrixProduct(heads, 1, WIDTH // heads, 1), queries, keys)


def attended(random, h, heads=1):
    values = spread(make(dense(random, WIDTH, WIDTH), h), 2, (1,))
    return make(ops.Attention(np.arange(WIDTH) // (WIDTH // heads), 1), scores(random, h, heads), values)


def offset_attention(random, h):
    """The softmax runs along one axis, and its weights are normalised again along the other."""
    weights = make(ops.SetSoftmax(1), scores(random, h))
    total = make(ops.Scale(np.ones(1), np.full(1, 1e-9)), make(ops.Pool("sum", axis=0), weights))
    weights = make(ops.Select(np.zeros(WIDTH, int)), binary("div", weights, spread(total, 2, (1,))))
    return binary("sub", h, make(ops.Pool("sum", axis=0), binary("mul", weights, spread(h, 2, (0,)))))


def closeness(x):
    gaps = binary("sub", spread(x, 2, (0,)), spread(x, 2, (1,)))
    return make(affine(-np.ones((1, x.width))), binary("mul", gaps, gaps))


def transformed(random, h):
    matrix = spread(make(dense(random, WIDTH, WIDTH**2), make(ops.Pool("max"), h)))
    return make(ops.MatrixProduct(1, 1, WIDTH, WIDTH), h, matrix)


def gated(random, h):
    gates = [run(h, [dense(random, WIDTH, 3), activation(kind)]) for kind in ("tanh", "sigmoid")]
    weights = make(dense(random, 3, 1), binary("mul", *gates))
    return binary("add", h, spread(make(ops.Attention(np.zeros(WIDTH, int)), weights, h)))


def edges(random, h):
    return run(binary("sub", spread(h, 2, (1,)), spread(h, 2, (0,))), [dense(random, WIDTH, WIDTH), RELU])


def ranked(h, *ranks):
    """Each element times the sum of these ranks of its channel."""
    total = make(affine(np.tile(np.eye(WIDTH), len(ranks))), make(ops.SortPool(ranks), h))
    return binary("mul", h, spread(total))


LAYERS = {
    "attention": lambda r, x, h: binary("add", h, attended(r, h)),
    "two heads": lambda r, x, h: attended(r, h, 2),
    "two layers": lambda r, x, h: attended(r, binary("add", h, attended(r, h))),
    "layer norm": lambda r, x, h: make(
        ops.Grouped("layer_norm", WIDTH, 0.1), binary("add", h, attended(r, h))
    ),
    "offset attention": lambda r, x, h: offset_attention(r, h),
    "gated pool": lambda r, x, h: gated(r, h),
    "transform": lambda r, x, h: transformed(r, h),
    "median": lambda r, x, h: ranked(h, 2),
    "both ends of a sort": lambda r, x, h: ranked(h, -1, -2, 0),
    "pair mean": lambda r, x, h: make(ops.Pool("mean", axis=1), edges(r, h)),
    "pair max": lambda r, x, h: make(ops.Pool("max", axis=1), edges(r, h)),
    "neighbours": lambda r, x, h: make(ops.NeighbourMax(2), closeness(x), h),
    "edges of neighbours": lambda r, x, h: make(ops.NeighbourMax(3), closeness(h), edges(r, h)),
}


def network(name, pool, random):
    x = elements(2)
    hidden = LAYERS[name](random, x, run(x, [dense(random, 2, WIDTH), activation("leaky_relu")]))
    return SetNet(x, head(random, make(ops.Pool(pool), hidden)))


def every_value(net, sets):
    return {node: evaluate(SetNet(net.input, node), sets) for node in net.nodes if node in net.varying}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("pool", "shared"), [("max", True), ("mean", False)])
def test_no_move_leaves_a_range_or_beats_a_bound(name, pool, shared, monkeypatch):
    """Without room for shared unknowns, as on a large set, each element keeps only its own."""
    if not shared:
        monkeypatch.setattr(coupled, "shares_moves", lambda *arguments: False)
    random = np.random.default_rng(len(name))
    net, points = network(name, pool, random), random.normal(size=(5, 2))
    certifier = Certifier(net, SCALE, BOX)
    for radius in (0.02, 0.2):
        steps = random.normal(size=(300, 5, 2))
        steps[:50] = steps[:50, :1]
        moved = points + radius * SCALE * steps / np.linalg.norm(steps, axis=2, keepdims=True)
        with np.errstate(all="ignore"):
            region = coupled.Coupled(certifier.coupled, points, radius * SCALE, Propagation(5, 5, 2.0**-40))
        for node, values in every_value(certifier.coupled, moved).items():
            assert np.all((region.ranges[node].low <= values) & (values <= region.ranges[node].high)), node.op
        truth = least_moved(net, subject_of(net, points), radius, random)
        assert certifier.surplus(subject_of(net, points, truth), Move(radius), tighten) <= 1e-12


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("pool", ["max", "mean"])
def test_a_small_move_along_the_gradient_attains_the_bound(name, pool):
    random, radius = np.random.default_rng(len(name)), 1e-6
    net, points = network(name, pool, random), random.normal(size=(5, 2))
    row, steps = random.normal(size=3), radius * (np.eye(10).reshape(10, 5, 2) * SCALE)
    slopes = (evaluate(net, points + steps) - evaluate(net, points - steps)) @ row / 2
    fall = np.linalg.norm(slopes.reshape(5, 2), axis=1).sum()
    claim = SetClaim(points, row[None], evaluate(net, points[None]) @ row)
    assert -Certifier(net, SCALE, BOX).surplus(claim, Move(radius)) == pytest.approx(fall, rel=0.02, abs=1e-8)


def test_every_rule_is_met_in_these_layers():
    nets = (Certifier(network(name, "max", np.random.default_rng(0)), SCALE, BOX).coupled for name in LAYERS)
    assert set(interactions.RULES) - {type(node.op) for net in nets for node in net.nodes} <= {ops.Grouped}


@pytest.mark.parametrize("radius", [0.01, 0.2, 5])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_shift_attains_the_bound_on_a_rank_however_many_elements_may_hold_it(radius, sign):
    x = elements(2)
    net = SetNet(x, make(ops.SortPool((-2,)), make(ops.Select(np.array([0])), x)))
    points = np.array([[0.3, 0], [1, 0], [0.0, 0], [0.4, 0]])
    claim = SetClaim(points, np.full((1, 1), sign), np.array([0.4 * sign]))
    assert Certifier(net, np.array([1.0, 0.0]), BOX).surplus(claim, Move(radius)) == pytest.approx(-radius)


def test_no_point_of_a_box_leaves_the_lines_of_a_sort_pool_and_its_corners_attain_them():
    random, op = np.random.default_rng(0), ops.SortPool((-1, -2, 2, 0))
    low, span = random.normal(size=(5, 200)), random.uniform(0, 0.4, (5, 200))
    site = interactions.RuleSite(None, None, [Interval(low, low + span)], [], None)
    step, found = interactions.RULES[ops.SortPool](site, op)
    shares = np.vstack([list(product((0, 1), repeat=5)), random.random((300, 5))])
    sets = low + shares[..., None] * span
    values = np.sort(sets, axis=1)[:, op.ranks].reshape(len(sets), -1)
    errors = values - step.push([sets])
    follows = step.maps[0].spread(np.ones_like(low)) > 0

    assert not follows.all() and np.any(follows & (step.error > 0))
    np.testing.assert_allclose([errors.min(0), errors.max(0)], [-step.error, step.error], atol=1e-12)
    np.testing.assert_allclose([values.min(0), values.max(0)], [found.low, found.high], atol=1e-12)


def test_a_sort_pool_proves_nothing_of_edits_or_of_a_set_that_lacks_its_rank():
    x = elements(2)
    certifier = Certifier(SetNet(x, make(ops.SortPool((-3,)), x, name="top")), SCALE, BOX)
    claim = SetClaim(np.eye(2), np.ones((1, 2)), np.array([-100.0]))
    assert certifier.surplus(claim, Move(0.1)) == -np.inf
    with pytest.raises(NoCertificate, match="Node top sorts the set"):
        certifier.check(Edit(added=1), 5)


def test_a_neighbour_counts_from_the_move_at_which_it_becomes_possible():
    """The element at 0 has partners at -1 and 1.3. They tie once all three have moved by 0.075."""
    x = elements(2)
    farthest_right = make(ops.NeighbourMax(2), closeness(x), make(ops.Select(np.array([0])), x))
    net = SetNet(x, make(ops.Pool("sum"), farthest_right))
    claim = SetClaim(np.array([[0, 0], [-1, 0], [1.3, 0.0]]), -np.ones((1, 1)), np.array([-2.0]))
    certifier = Certifier(net, np.array([1.0, 0.0]), BOX)
    assert certifier.surplus(claim, Move(0.065)) > 0 > certifier.surplus(claim, Move(0.0751))
    assert evaluate(net, (claim.points + 0.0751 * np.array([[1, 0], [-1, 0], [-1, 0]]))[None]) > 2


@pytest.mark.parametrize("outputs", [1, 2, 3, 6])
@pytest.mark.parametrize("name", ["max", "mean", "attention"])
def test_no_move_leaves_the_enclosure_of_the_output(name, outputs):
    random = np.random.default_rng(outputs)
    net = network(name, "mean", random) if name in LAYERS else deep_set(random, name)
    net = SetNet(net.input, make(dense(random, 3, outputs), net.output))
    points, steps = random.normal(size=(3, 2)), random.normal(size=(4000, 3, 2))
    moved = evaluate(net, points + 0.1 * SCALE * steps / np.linalg.norm(steps, axis=2, keepdims=True))
    for tune in (None, maximise):
        claim = SetClaim(points, np.zeros((0, outputs)), np.zeros(0))
        found = Certifier(net, SCALE, BOX).enclosure(claim, Move(0.1), principal_axes, tune)
        for point in (evaluate(net, points[None])[0], random.normal(size=outputs)):
            assert np.linalg.norm(moved - point, axis=1).max() <= found.farthest(point)
            assert (moved @ point).max() <= found.highest(point)


@pytest.mark.parametrize("outputs", [1, 2, 5])
def test_a_linear_model_of_rank_one_attains_the_enclosure(outputs):
    column = np.random.default_rng(0).normal(size=(outputs, 1))
    net, points = pooled(2, [affine([[3, 8]])], "mean", [affine(column)]), np.ones((3, 2))
    claim = SetClaim(points, np.zeros((0, outputs)), np.zeros(0))
    found = Certifier(net, SCALE, BOX).enclosure(claim, Move(0.1), principal_axes)
    assert found.farthest(evaluate(net, points[None])[0]) == pytest.approx(0.5 * np.linalg.norm(column), 1e-4)
