"""Bound propagation against searches, brute force and closed forms."""

import numpy as np
import pytest

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.functions import FUNCTIONS
from setaudit.network.network import SetNet, make, spread
from setaudit.network.rewrite.passes import cheapest, lower
from setaudit.proofs.certify.certifier import Certifier, NoCertificate
from setaudit.proofs.certify.edits import Grid
from setaudit.threats.domain import Domain
from setaudit.threats.threat import Edit, Move
from setaudit.tuning.slopes import tighten
from tests.support.certify import BOX, SCALE, grid, least_edited, least_moved, margins, subject_of
from tests.support.chains import RELU, affine, cube, dense, distance, elements, pooled
from tests.support.perturb import ACTIVATIONS, FED_BACK, GRAPHS, activation, deep_set, graph


def check_moves(net, random):
    """Sound at every radius, and close to the truth at a small one."""
    certifier, subject = Certifier(net, SCALE, BOX), subject_of(net, random.normal(size=(4, 2)), 1e9)
    for radius in (0.5, 0.08, 1e-4):
        truth = least_moved(net, subject, radius, random)
        quick = certifier.surplus(subject, Move(radius)) + 1e9
        assert quick <= truth + 1e-6
        for goal in (truth - 1e-3, truth + 1e-9):
            tight = certifier.surplus(subject_of(net, subject.points, goal), Move(radius), tighten)
            assert tight + goal <= truth + 1e-12
    assert quick > truth - 0.02


@pytest.mark.parametrize("kind", ACTIVATIONS)
@pytest.mark.parametrize("pool", ["max", "mean"])
def test_moves_are_sound_for_every_activation(kind, pool):
    random = np.random.default_rng(len(kind))
    bend = activation(kind)
    if kind in ("exp", "power"):
        check_moves(pooled(2, [dense(random, 2, 4), bend], pool, [dense(random, 4, 3)]), random)
    else:
        check_moves(deep_set(random, pool, bend), random)


def test_every_continuous_activation_is_tried():
    assert {kind for kind, function in FUNCTIONS.items() if not function.jumps} == {*ACTIVATIONS, "log"}


@pytest.mark.parametrize("name", GRAPHS | FED_BACK)
def test_moves_are_sound_through_graphs(name):
    random = np.random.default_rng(1)
    net = graph(name, random)
    sets = random.normal(size=(3, 5, 2))
    for rewrite in (lower, cheapest):
        np.testing.assert_allclose(evaluate(rewrite(net), sets), evaluate(net, sets), atol=1e-10)
    check_moves(net, random)


@pytest.mark.parametrize("seed", range(12))
def test_moves_are_sound_on_random_networks_with_ties(seed):
    random = np.random.default_rng(seed)
    net = deep_set(random, ["max", "min", "sum"][seed % 3])
    points = random.normal(size=(1 + seed % 4, 2)).repeat(1 + seed % 3, axis=0)
    truth = least_moved(net, subject_of(net, points), 0.2, random)
    assert Certifier(net, SCALE, BOX).surplus(subject_of(net, points, truth), Move(0.2), tighten) <= 1e-12


@pytest.mark.parametrize("name", GRAPHS)
def test_edits_are_sound_through_graphs(name, monkeypatch):
    monkeypatch.setattr("setaudit.proofs.certify.certifier._MOST_CELLS", 1024)
    random = np.random.default_rng(2)
    net = graph(name, random)
    points, certifier = random.normal(size=(5, 2)), Certifier(net, SCALE, BOX)
    for threat in (Edit(0, 1), Edit(0, 2), Edit(2, 0), Edit(1, 1), Edit(0, 2, copies=True)):
        truth = least_edited(net, subject_of(net, points), threat, grid(7))
        for tight in (None, tighten):
            assert certifier.surplus(subject_of(net, points, truth), threat, tight) <= 1e-10


@pytest.mark.parametrize(("pool", "factor"), [("sum", 3), ("mean", 1), ("max", 1)])
def test_a_linear_model_attains_the_bound_on_moves(pool, factor):
    net = pooled(2, [affine([[3, 8]])], pool, [affine([[0], [1]], [0, 50])])
    subject = subject_of(net, np.array([[0.0, 0], [1, 1], [-1, 0]]))
    clean = margins(net, subject.points[None], 1)[0]
    assert Certifier(net, SCALE, BOX).surplus(subject, Move(0.1)) == pytest.approx(clean - factor * 0.1 * 5)


@pytest.mark.parametrize("pool", ["sum", "mean", "max"])
@pytest.mark.parametrize("threat", [Edit(0, 2), Edit(2, 0), Edit(1, 1), Edit(0, 1, copies=True)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_linear_model_attains_the_bound_on_edits(pool, threat, sign):
    net = pooled(2, [affine([[1, -2]])], pool, [affine([[0], [sign]], [0, 50])])
    subject = subject_of(net, np.random.default_rng(0).uniform(-1, 1, (4, 2)))
    truth = least_edited(net, subject, threat, grid(2))
    assert Certifier(net, SCALE, BOX).surplus(subject, threat) == pytest.approx(truth)


def test_tokens_stand_in_for_the_box():
    net = pooled(2, [affine([[1, -2]])], "mean", [affine([[0], [1]], [0, 50])])
    subject, tokens = subject_of(net, np.zeros((3, 2))), np.array([[0.5, 0.5], [-0.5, 0.0], [0.0, -1.0]])
    truth = least_edited(net, subject, Edit(0, 1), tokens)
    assert Certifier(net, SCALE, BOX, tokens).surplus(subject, Edit(0, 1)) == pytest.approx(truth)


def test_tuning_proves_what_the_quick_bound_cannot():
    gains = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        net = deep_set(random)
        certifier, points = Certifier(net, SCALE, BOX), random.normal(size=(6, 2))
        quick = certifier.surplus(subject_of(net, points), Move(0.5))
        gains.append(certifier.surplus(subject_of(net, points, quick + 1e-3), Move(0.5), tighten))
    assert np.count_nonzero(np.array(gains) > 0) >= 5


@pytest.mark.parametrize("guess", [1e-3, 0.3, 20.0])
def test_the_radius_of_a_linear_model_is_found_from_any_guess(guess):
    net = pooled(2, [affine([[3, 8]])], "mean", [affine([[0], [1]], [0, 2])])
    radius = Certifier(net, SCALE, BOX).radius(subject_of(net, np.zeros((2, 2))), 2.0, 0.0, guess)
    assert 0.9 * 0.4 < radius < 0.4


def test_a_pole_in_reach_certifies_nothing():
    net = pooled(2, [activation("power", -1.0)], "mean", [affine([[0, 0], [1, 1]])])
    certifier, subject = Certifier(net, SCALE, BOX), subject_of(net, np.ones((2, 2)))
    assert certifier.surplus(subject, Move(0.1)) > 0
    assert certifier.surplus(subject, Move(1.5), tighten) == -np.inf
    assert certifier.surplus(subject, Edit(0, 1), tighten) == -np.inf


def test_what_has_no_relaxation_is_named():
    x = elements(2)
    stairs = make(ops.Activation("round"), x, name="quantiser")
    pairs = make(ops.Pool("mean"), make(RELU, spread(x, 2, (0,)), name="edges"))
    for node, words in [(stairs, "quantiser, which jumps"), (pairs, "elements interact")]:
        with pytest.raises(NoCertificate, match=words):
            Certifier(SetNet(x, make(ops.Pool("max"), node)), SCALE, BOX).check(Edit(0, 1), 5)
    with pytest.raises(NoCertificate, match="fed back"):
        Certifier(graph("centred", np.random.default_rng(0)), SCALE, BOX).check(Edit(0, 1), 5)


def test_cells_cover_the_box():
    box = cube(3, -1, 3)
    cells = Grid.covering(box, 100)
    points = np.random.default_rng(0).uniform(-1, 3, (500, 3))
    inside = (np.abs(points[:, None] - cells.centres) <= cells.half_widths).all(axis=2)
    assert len(cells.centres) == 64 and (inside.sum(axis=1) == 1).all()


@pytest.mark.parametrize("threat", [Edit(0, 2), Edit(2, 0), Edit(2, 2), Edit(0, 2, copies=True)])
def test_no_edit_goes_further_than_its_reach(threat):
    random = np.random.default_rng(0)
    for _ in range(10):
        points = random.normal(size=(4, 2))
        new = random.permutation(points if threat.copies else grid(2))[: threat.added]
        after = np.vstack([points[threat.dropped :], new])
        for metric, reach in threat.reach(points, Domain(box=BOX, scale=SCALE)).items():
            assert distance(points, after, metric) <= reach + 1e-9
