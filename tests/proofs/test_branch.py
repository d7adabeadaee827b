"""Proofs by cases against searches and brute force, and splits that do not cover the threat."""

import io
import zipfile
from functools import partial

import numpy as np
import pytest
from scipy.spatial import Delaunay

from setaudit.proofs.certify.branch import InvalidSplits
from setaudit.proofs.certify.branch.boxes import pieces_of
from setaudit.proofs.certify.branch.mesh import Mesh, check_mesh
from setaudit.proofs.certify.certifier import Certifier, SetClaim
from setaudit.threats.threat import Edit, Move
from setaudit.tuning.branching import EFFORTS, ball_grid, branch
from setaudit.tuning.slopes import tighten
from setaudit.tuning.stored import SlopeFile
from tests.support.certify import BOX, SCALE, grid, least_edited, least_moved, subject_of
from tests.support.chains import RELU, affine, pooled
from tests.support.perturb import activation, deep_set, graph


@pytest.fixture(autouse=True)
def _few_cells(monkeypatch):
    monkeypatch.setattr("setaudit.proofs.certify.certifier._MOST_CELLS", 64)


def network(name, random):
    if name in ("max", "mean", "min", "sum"):
        return deep_set(random, name)
    return deep_set(random, "max", activation(name)) if name in ("tanh", "gelu") else graph(name, random)


NETWORKS = ["max", "mean", "min", "sum", "tanh", "gelu", "two pools", "shared layer", "attention", "size"]


@pytest.mark.parametrize("name", [*NETWORKS, "raw elements", "centred", "transform"])
def test_no_split_of_the_moves_proves_more_than_is_true(name):
    random = np.random.default_rng(len(name))
    net, points = network(name, random), random.normal(size=(3, 2)).repeat([1, 1, 2], axis=0)
    for radius in (0.1, 0.6):
        truth = least_moved(net, subject_of(net, points), radius, random)
        claim = subject_of(net, points, truth + 1e-9)
        assert Certifier(net, SCALE, BOX).surplus(claim, Move(radius), branch) <= 0


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("copies", [False, True])
def test_splitting_the_box_closes_on_brute_force(name, copies):
    random = np.random.default_rng(len(name))
    net, points, threat = network(name, random), random.normal(size=(4, 2)), Edit(0, 1, copies=copies)
    truth, certifier = (
        least_edited(net, subject_of(net, points), threat, grid(201)),
        Certifier(net, SCALE, BOX),
    )
    assert certifier.surplus(subject_of(net, points, truth + 1e-9), threat, branch) <= 0
    assert certifier.surplus(subject_of(net, points, truth - 0.02), threat, branch) > 0


def test_the_channels_of_an_added_element_stay_tied():
    """`relu(x)` and `relu(-x)` can each reach 1, but not both at once."""
    net = pooled(2, [affine([[1, 0], [-1, 0]]), RELU], "max", [affine([[0, 0], [1, 1]], [1.2, 0])])
    certifier, claim = Certifier(net, SCALE, BOX), subject_of(net, np.zeros((3, 2)))
    assert certifier.surplus(claim, Edit(0, 1), tighten) == pytest.approx(-0.8)
    assert certifier.surplus(claim, Edit(0, 1), branch) == pytest.approx(0.2)


def test_a_mesh_attains_what_one_relaxation_of_the_ball_cannot():
    """On the unit circle `|x| + |y|` reaches √2, and the chords of the four ReLUs allow 2."""
    each = [affine([[1, 0], [-1, 0], [0, 1], [0, -1]]), RELU]
    net = pooled(2, each, "sum", [affine([[0] * 4, [1] * 4], [5, 0])])
    certifier, points = Certifier(net, np.ones(2), BOX), np.zeros((1, 2))

    def proves(reach, tune):
        return certifier.surplus(subject_of(net, points, 5 - reach), Move(1.0), tune) > 0

    finest = partial(branch, effort=EFFORTS[-1])
    assert not proves(1.99, tighten) and proves(1.02 * 2**0.5, finest) and not proves(2**0.5 - 1e-9, finest)


def test_branching_closes_most_of_the_gap_that_tuning_leaves():
    closed = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        net, points = deep_set(random), random.normal(size=(5, 2))
        certifier, truth = Certifier(net, SCALE, BOX), least_moved(net, subject_of(net, points), 0.7, random)
        tuned = truth + certifier.surplus(subject_of(net, points, truth), Move(0.7), tighten)
        closed.append(certifier.surplus(subject_of(net, points, (tuned + truth) / 2), Move(0.7), branch) > 0)
    assert sum(closed) >= 4


@pytest.mark.parametrize(("dim", "side"), [(2, 4), (2, 9), (3, 4)])
def test_the_cells_of_a_mesh_cover_the_ball(dim, side):
    mesh, random = Mesh(ball_grid(dim, side)), np.random.default_rng(0)
    points = random.normal(size=(600, dim))
    points *= np.minimum(random.uniform(0, 2, (600, 1)), 1) / np.linalg.norm(points, axis=1, keepdims=True)
    inside = [Delaunay(mesh.vertices[cell]).find_simplex(points) >= 0 for cell in mesh.corners.T]
    assert np.any(inside, axis=0).all()


def dented(vertices):
    vertices[0, 2] *= 0.9
    return vertices


@pytest.mark.parametrize(
    "spoil",
    [
        lambda one: 0.999 * one,
        lambda one: one + 0.2,
        lambda one: one[:-1],
        lambda one: np.abs(one) + 2,
        lambda one: one * np.nan,
        lambda one: one[0],
        dented,
    ],
)
def test_a_mesh_that_leaves_a_part_out_is_refused(spoil):
    with pytest.raises(InvalidSplits):
        Mesh(spoil(ball_grid(2, 4)))


def test_splits_must_fit_the_threat():
    random = np.random.default_rng(0)
    net = deep_set(random)
    certifier, claim = Certifier(net, SCALE, BOX), subject_of(net, random.normal(size=(3, 2)), 1e3)
    for threat, tune in [
        (Move(0.1), pieces_of),
        (Edit(0, 2), pieces_of),
        (Edit(1, 1), pieces_of),
        (Edit(0, 1), partial(check_mesh, grid=ball_grid(2, 4))),
        (Move(0.1), partial(check_mesh, grid=ball_grid(3, 4))),
    ]:
        with pytest.raises(InvalidSplits):
            certifier.surplus(claim, threat, tune)


@pytest.mark.parametrize("threat", [Move(0.7), Edit(0, 1)], ids=str)
def test_stored_splits_prove_the_same_and_edited_ones_nothing_false(threat, tmp_path):
    random, path = np.random.default_rng(1), tmp_path / "slopes.zip"
    net, points = deep_set(random), random.normal(size=(5, 2))
    certifier, clean, stored = Certifier(net, SCALE, BOX), subject_of(net, points), SlopeFile(path)
    if isinstance(threat, Move):
        truth = least_moved(net, clean, threat.radius, random)
    else:
        truth = least_edited(net, clean, threat, grid(201))
    tuned = truth + certifier.surplus(subject_of(net, points, truth), threat, tighten)
    hard = subject_of(net, points, tuned + (truth - tuned) / 3)
    assert certifier.surplus(hard, threat, partial(stored.record, "set", branch)) > 0
    stored.write()
    replay = partial(SlopeFile(path).replay, "set")
    assert certifier.surplus(hard, threat, replay) > 0 > certifier.surplus(hard, threat, tighten)

    with zipfile.ZipFile(path) as archive:
        honest = {name: archive.read(name) for name in archive.namelist()}
    false = SetClaim(points, clean.rows, np.full(len(clean.rows), truth + 1e-9))
    for _ in range(25):
        arrays = dict(np.load(io.BytesIO(honest[name := random.choice(list(honest))])))
        key, stream = random.choice(list(arrays)), io.BytesIO()
        edit = random.choice([lambda a: a // 2, lambda a: a / 2, lambda a: -a, lambda a: a + 1, np.ravel])
        np.savez(stream, **{**arrays, key: edit(arrays[key])})
        with zipfile.ZipFile(path, "w") as archive:
            for one, content in (honest | {name: stream.getvalue()}).items():
                archive.writestr(one, content)
        assert certifier.surplus(false, threat, replay) <= 0
