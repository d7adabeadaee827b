import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from setaudit.errors import InputError
from setaudit.threats import motions


@pytest.mark.parametrize("dim", [2, 3, 5])
def test_motions_keep_distances_and_the_centroid(dim):
    rng = np.random.default_rng(dim)
    points = rng.normal(size=(9, dim)) + 4
    turned, mirrored = motions.rotate(points, rng), motions.reflect(points, rng)
    for moved in (turned, mirrored):
        assert pdist(moved) == pytest.approx(pdist(points))
        assert moved.mean(0) == pytest.approx(points.mean(0))
        assert np.abs(moved - points).max() > 0.1
    assert motions.is_rigid(points, turned.astype(np.float32), proper=True)
    assert motions.is_rigid(points, mirrored, proper=False)
    assert not motions.is_rigid(points, mirrored, proper=True)
    assert not motions.is_rigid(points, 1.001 * turned, proper=False)


def test_rotations_are_uniform_or_of_the_given_angle():
    rng = np.random.default_rng(0)
    drawn = np.array([motions.random_rotation(3, rng) for _ in range(2000)])
    assert np.linalg.det(drawn) == pytest.approx(1)
    assert np.abs(drawn.mean(0)).max() < 0.05
    assert Rotation.from_matrix(drawn).magnitude().mean() == pytest.approx(np.pi / 2 + 2 / np.pi, abs=0.05)
    assert Rotation.from_matrix(motions.random_rotation(3, rng, 0.3)).magnitude() == pytest.approx(0.3)


def test_other_features_stay():
    rng = np.random.default_rng(1)
    points = rng.normal(size=(6, 4))
    moved = motions.rotate(points, rng, columns=(1, 3))
    assert (moved[:, [0, 2]] == points[:, [0, 2]]).all()
    assert motions.is_rigid(points, moved, proper=True)


def test_coordinate_columns():
    assert motions.coordinate_columns(None, 2) == (0, 1)
    assert motions.coordinate_columns(None, 6) == (0, 1, 2)
    assert motions.coordinate_columns("all", 4) == (0, 1, 2, 3)
    assert motions.coordinate_columns("2, 1", 4) == (2, 1)
    for text in ("0,0", "0,4", "x", "-1", ""):
        with pytest.raises(InputError, match="features 0 to 3"):
            motions.coordinate_columns(text, 4)
    with pytest.raises(InputError, match="at least 2 coordinates"):
        motions.rotate(np.ones((3, 1)), np.random.default_rng(0))
