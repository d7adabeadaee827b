"""Each corruption against its definition, worked out again with SciPy or plain loops."""

import itertools

import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.stats import binom

from setaudit.data.collection import SetCollection
from setaudit.threats.corruptions import CORRUPTIONS, SEVERITIES, Clouds, lies_apart

ALL = CORRUPTIONS["pointcloud-c"] | CORRUPTIONS["modelnet-c"]
BALL = np.random.default_rng(1).normal(size=(6, 1024, 3))
BALL /= np.linalg.norm(BALL, axis=2).max(axis=1)[:, None, None]


def rng():
    return np.random.default_rng(0)


def raw(name, severity, points=BALL):
    """Before the bounding box is fitted."""
    return ALL[name].apply(points, ALL[name].amount(points.shape[1], severity), rng())


def corrupted(name, severity, sets, columns=(0, 1, 2)):
    return Clouds(sets, columns, lies_apart(sets, columns)).corrupted(ALL[name], severity, rng())


def test_sizes_are_the_published_ones():
    sizes = {name: [one.size_after(1024, level) for level in SEVERITIES] for name, one in ALL.items()}
    assert {name: found for name, found in sizes.items() if found != [1024] * 5} == {
        "dropout_global": [768, 640, 512, 384, 256],
        "dropout_local": [924, 824, 724, 624, 524],
        "add_global": [1034, 1044, 1054, 1064, 1074],
        "add_local": [1124, 1224, 1324, 1424, 1524],
        "background": [1046, 1049, 1053, 1058, 1075],
        "upsampling": [1228, 1280, 1365, 1536, 2048],
        "cutout": [964, 934, 874, 814, 724],
        "density": [949, 874, 799, 724, 649],
    }
    assert ALL["dropout_local"].size_after(64, 4) == 39 and ALL["add_global"].size_after(16, 1) == 17


@pytest.mark.parametrize("columns", [(3, 1, 2), (1, 2)])
@pytest.mark.parametrize("name", ALL)
def test_features_and_labels_follow_their_points_at_any_size_and_scale(name, columns):
    sizes = [1, 2, 3, 7, 7, 40, 3, 150]
    rows = np.column_stack([np.arange(sum(sizes)), 5 + rng().normal(size=(sum(sizes), 3))])
    sets = SetCollection.from_sets(np.split(rows, np.cumsum(sizes)[:-1]), element_labels=np.arange(len(rows)))
    far = sets.with_sets(one * [1, 30, 30, 30] + [0, 500, 500, 500] for one in sets)
    for severity in (1, 5):
        after, origins = corrupted(name, severity, sets, columns)
        assert after.sizes.tolist() == [ALL[name].size_after(size, severity) for size in sizes]
        assert np.array_equal(after.element_labels, origins) and np.isfinite(after.rows).all()
        assert np.array_equal(after.rows[origins >= 0, 0], origins[origins >= 0])
        assert all(np.isin(new[:, 0], old[:, 0]).all() for old, new in zip(sets, after, strict=True))
        assert (origins < 0).sum() == max(0, len(origins) - len(rows))
        scaled = corrupted(name, severity, far, columns)[0].take(range(1, len(sizes)))
        np.testing.assert_allclose(scaled.rows[:, 1:], 30 * after.rows[after.sizes[0] :, 1:] + 500)


def test_points_that_a_corruption_leaves_alone_stay_where_they_are():
    sets = SetCollection.from_sets(7 * BALL[:, :50] + 100)
    for name in ("dropout_local", "add_local", "density_inc"):
        after, origins = corrupted(name, 3, sets)
        np.testing.assert_allclose(after.rows[origins >= 0], sets.rows[origins[origins >= 0]], rtol=1e-15)


@pytest.mark.parametrize(
    ("name", "deviation"), [("jitter", 0.04), ("gaussian", 0.025), ("uniform", 0.04 / 3**0.5)]
)
def test_noise_has_its_deviation(name, deviation):
    assert (raw(name, 4).points - BALL).std() == pytest.approx(deviation, rel=0.02)


def test_impulses_and_the_box():
    moves = np.abs(raw("impulse", 5).points - BALL)
    assert (moves.any(axis=2).sum(axis=1) == 102).all() and np.allclose(moves[moves.any(axis=2)], 0.1)
    for one in corrupted("impulse", 5, SetCollection.from_sets(BALL))[0]:
        assert np.ptp(one, axis=0).max() == pytest.approx(2) and np.allclose(
            one.min(axis=0), -one.max(axis=0)
        )


def test_linear_maps():
    axes = np.tile(np.eye(3), (200, 1, 1))
    angles = np.abs(Rotation.from_matrix(raw("rotate", 5, axes).points).as_euler("ZYX", degrees=True))
    assert 29 < angles.max() <= 30 and angles.min() < 1
    angles = np.abs(Rotation.from_matrix(raw("rotation", 5, axes).points).as_euler("XYZ", degrees=True))
    assert 12.5 <= angles.min() < 12.6 and 17.4 < angles.max() <= 17.5
    shears = np.abs(raw("shear", 2, axes).points - np.eye(3))
    assert np.array_equal(shears.any(axis=0), [[0, 0, 1], [1, 0, 1], [1, 0, 0]])
    assert 0.05 <= shears[shears > 0].min() < shears.max() <= 0.15
    scaled = raw("scale", 5).points
    assert np.allclose(scaled.mean(axis=1), 0) and np.allclose(np.linalg.norm(scaled, axis=2).max(axis=1), 1)
    factors = scaled.std(axis=1) / BALL.std(axis=1)
    assert 1.5 < (factors.max(axis=1) / factors.min(axis=1)).max() <= 4


def test_free_form_distortion_is_a_bernstein_polynomial():
    moves = rng().uniform(-0.3, 0.3, (3, 5, 5, 5))
    x, y, z = binom.pmf(np.arange(5)[:, None], 4, (BALL[0].T[:, None] + 1) / 2)
    expected = BALL[0] + 2 * np.einsum("dkji,in,jn,kn->nd", moves, x, y, z)
    np.testing.assert_allclose(raw("distortion", 3, BALL[:1]).points[0], expected, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "kernel"), [("distortion_rbf", "multiquadric"), ("distortion_rbf_inv", "inverse_multiquadric")]
)
def test_radial_distortion_agrees_with_scipy(name, kernel):
    nodes = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=3)))
    moved = raw(name, 4, np.vstack([nodes, BALL[0]])[None]).points[0]
    np.testing.assert_allclose(np.linalg.norm(moved[:125] - nodes, axis=1), 0.1)
    expected = RBFInterpolator(nodes, moved[:125], kernel=kernel, epsilon=2, degree=1)(BALL[0])
    np.testing.assert_allclose(moved[125:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "count", "reach"), [("cutout", 30, 30), ("density", 75, 100), ("density_inc", 50, 50)]
)
def test_a_patch_lies_among_the_nearest_of_one_point(name, count, reach):
    for cloud, sources in zip(BALL, ALL[name].apply(BALL, count, rng()).sources, strict=True):
        uses, ranks = np.bincount(sources, minlength=1024), cdist(cloud, cloud).argsort(axis=1)
        if name == "density_inc":
            assert (uses[ranks[:, :reach]] == 2).all(axis=1).any()
            continue
        assert (uses[ranks[:, :reach]] == 0).sum(axis=1).max() == count == (uses == 0).sum()
        assert ((uses[ranks[:, :count]] == 0).all(axis=1).any()) == (count == reach)


def test_local_dropout_removes_one_to_seven_runs_of_a_line():
    line = np.tile(np.linspace(-1, 1, 1024)[:, None], (60, 1, 3))
    kept = np.pad(raw("dropout_local", 1, line).sources, ((0, 0), (1, 1)), constant_values=(-1, 1024))
    assert set((np.diff(kept) > 1).sum(axis=1).tolist()) == set(range(1, 8))


def test_added_points():
    radii = np.linalg.norm(raw("add_global", 5, np.tile(BALL[:1], (40, 1, 1))).points[:, 1024:], axis=2)
    assert radii.max() <= 1 and np.mean(radii**3) == pytest.approx(0.5, abs=0.02)
    for name, deviation in (("add_local", 0.1), ("upsampling", 0.05 / 3**0.5)):
        points, sources = raw(name, 5)
        gaps = points - np.take_along_axis(BALL, sources[..., None], axis=1)
        assert gaps[:, 1024:].std() == pytest.approx(deviation, rel=0.1) and not gaps[:, :1024].any()
        assert max(len(set(one[1024:])) for one in sources) <= (7 if name == "add_local" else 1024)
    on_sphere = BALL / np.linalg.norm(BALL, axis=2, keepdims=True)
    assert np.linalg.norm(raw("add_local", 5, on_sphere).points, axis=2).max() < 1 + 1e-12
