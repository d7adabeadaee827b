from itertools import permutations

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import special_ortho_group

from setaudit.distances.rigid import optimal
from setaudit.distances.rigid.align import align
from setaudit.distances.rigid.gromov import gromov_cost, improve_order
from setaudit.errors import InputError
from setaudit.options.common import RIGID_METRICS


def cost_of(x, y, metric):
    """The metric's cost with row i matched to row i, from the definitions."""
    if metric == "hard-gw":
        return np.abs(cdist(x, x) - cdist(y, y)).sum()
    x, y = x - x.mean(0), y - y.mean(0)
    if metric == "procrustes":
        return np.linalg.norm(y @ orthogonal_procrustes(y, x)[0] - x)
    singular = np.linalg.svd(x.T @ y, compute_uv=False)
    singular[-1] *= np.sign(np.linalg.det(x.T @ y))
    return np.sqrt(max((x**2).sum() + (y**2).sum() - 2 * singular.sum(), 0))


def brute_force(x, y, metric):
    return min(cost_of(x, y[list(order)], metric) for order in permutations(range(len(x))))


def moved(points, rng):
    rotation = special_ortho_group.rvs(points.shape[1], random_state=rng)
    return rng.permutation(points) @ rotation.T + rng.normal(size=points.shape[1])


@pytest.mark.parametrize("metric", RIGID_METRICS)
@pytest.mark.parametrize("size, dim", [(1, 3), (2, 2), (5, 1), (5, 2), (7, 2), (6, 3), (5, 4), (4, 9)])
def test_small_sets_equal_brute_force(metric, size, dim):
    rng = np.random.default_rng([size, dim])
    for _ in range(1 if size > 5 else 3):
        x, y = rng.normal(size=(2, size, dim))
        found = align(x, y, metric)
        assert found.exact and found.lower == found.value
        assert found.value == pytest.approx(brute_force(x, y, metric), abs=1e-9)


def test_eight_points_in_space_equal_brute_force():
    x, y = np.random.default_rng(0).normal(size=(2, 8, 3))
    x, y = x - x.mean(0), y - y.mean(0)
    matched = y[np.array(list(permutations(range(8))))]
    nuclear = np.linalg.svd(x.T @ matched, compute_uv=False).sum(1).max()
    gromov = np.abs(np.linalg.norm(matched[:, None] - matched[:, :, None], axis=-1) - cdist(x, x))
    assert align(x, y, "procrustes").value ** 2 == pytest.approx((x**2).sum() + (y**2).sum() - 2 * nuclear)
    assert align(x, y, "hard-gw").value == pytest.approx(gromov.sum((1, 2)).min())
    assert all(align(x, y, metric).exact for metric in RIGID_METRICS)


@pytest.mark.parametrize("proper", [True, False])
def test_planar_solver_equals_exhaustive_search_with_ties(proper):
    rng = np.random.default_rng(1)
    metric = "procrustes-proper" if proper else "procrustes"
    for trial in range(40):
        x, y = rng.integers(0, 3, size=(2, 7, 2)) + (trial % 2) * rng.normal(size=(2, 7, 2))
        order = optimal.best_procrustes_order(x - x.mean(0), y - y.mean(0), proper)
        assert align(x, y, metric).value == pytest.approx(cost_of(x, y[order], metric), abs=1e-7)


def test_planar_solver_beats_a_fine_sweep_of_angles():
    x, y = np.random.default_rng(2).normal(size=(2, 30, 2))
    found = align(x, y, "procrustes-proper")
    swept = []
    for angle in np.linspace(0, 2 * np.pi, 1000):
        turned = y @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        order = linear_sum_assignment(cdist(x, turned, "sqeuclidean"))[1]
        swept.append(cost_of(x, y[order], "procrustes-proper"))
    assert found.exact and found.value == pytest.approx(min(swept))


@pytest.mark.parametrize("metric", RIGID_METRICS)
@pytest.mark.parametrize("size, dim", [(6, 3), (25, 2), (25, 3), (12, 20), (200, 3)])
def test_the_reported_motion_attains_the_value(metric, size, dim):
    x, y = np.random.default_rng(size).normal(size=(2, size, dim)) + 3
    found = align(x, y, metric)
    placed = y[found.correspondence] @ found.rotation.T + found.translation
    attained = cost_of(x, placed, metric) if metric == "hard-gw" else np.linalg.norm(x - placed)
    assert sorted(found.correspondence) == list(range(size))
    assert found.rotation @ found.rotation.T == pytest.approx(np.eye(dim))
    assert metric != "procrustes-proper" or np.linalg.det(found.rotation) > 0
    assert 0 < found.lower <= found.value == pytest.approx(attained)
    assert found.exact == (size <= 8 or (dim == 2 and metric != "hard-gw"))
    assert size > 25 or align(y, x, metric).value == found.value


@pytest.mark.parametrize("metric", RIGID_METRICS)
def test_bounds_of_the_search_enclose_the_optimum(metric, monkeypatch):
    rng = np.random.default_rng(3)
    pairs = []
    for noise in np.geomspace(1e-3, 3, 30):
        x = rng.normal(size=(7, 3))
        pairs.append((x, moved(x + noise * rng.normal(size=x.shape), rng)))
    truths = [align(x, y, metric).value for x, y in pairs]
    monkeypatch.setattr(optimal, "MAX_SIZE", 0)
    found = [align(x, y, metric) for x, y in pairs]
    for one, truth in zip(found, truths, strict=True):
        assert one.lower <= truth * (1 + 1e-9) and truth * (1 - 1e-9) <= one.value <= 1.1 * truth
    assert {one.exact for one in found} == {True, False}


def test_the_lower_bound_is_attained_by_a_scaled_copy():
    x = np.random.default_rng(4).normal(size=(20, 3))
    found = align(x, 2 * x, "procrustes")
    assert found.lower == pytest.approx(np.linalg.norm(x - x.mean(0))) == found.value


@pytest.mark.parametrize("metric", RIGID_METRICS)
@pytest.mark.parametrize("dim", [2, 3, 5])
def test_moved_copies_are_at_distance_zero(metric, dim):
    rng = np.random.default_rng(dim)
    x = rng.normal(size=(30, dim))
    cube = np.array(np.meshgrid(*[[0.0, 1.0, 2.0][: 2 + (dim < 5)]] * dim)).reshape(dim, -1).T
    for points in (x, cube, np.ones((12, dim))):
        found = align(points, moved(points, rng), metric)
        assert found.value == 0 and found.exact
    mirrored = align(x, moved(x * np.r_[-1, np.ones(dim - 1)], rng), metric)
    assert (mirrored.value > 0.1) == (metric == "procrustes-proper")


@pytest.mark.parametrize("size", [60, 300])
def test_noisy_copies_in_space_are_recovered(size):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(size, 3)) * [1, 0.8, 0.5]
    noise = 0.02 * rng.normal(size=x.shape)
    assert align(x, moved(x + noise, rng), "procrustes").value <= np.linalg.norm(noise)


def test_no_swap_improves_the_local_search():
    x, y = np.random.default_rng(5).normal(size=(2, 12, 3))
    within = cdist(x, x), cdist(y, y)
    order = improve_order(*within, np.arange(12))
    for i, j in permutations(range(12), 2):
        swapped = order.copy()
        swapped[[i, j]] = order[[j, i]]
        assert gromov_cost(*within, swapped) >= gromov_cost(*within, order) - 1e-9


def test_theorem_2_1_holds_in_both_directions():
    rng = np.random.default_rng(6)
    for _ in range(300):
        size, dim = rng.integers(2, 7), rng.integers(1, 5)
        x = rng.normal(size=(size, dim)) * 10 ** rng.uniform(-3, 0, dim)
        y = x + 10 ** rng.uniform(-3, 1) * rng.normal(size=x.shape)
        radius = np.linalg.norm(np.r_[x, y], axis=1).max()
        procrustes, gromov = (align(x / radius, y / radius, m).value for m in ("procrustes", "hard-gw"))
        # Both constants are tighter than the paper's 2 n^1.5 and 4n + 2, so they imply its statement.
        assert gromov <= size * np.sqrt(2 * (size - 1)) * procrustes * (1 + 1e-9)
        assert procrustes**2 <= (2 * size + 2) * gromov


def test_theorem_2_4_family_has_exponent_two():
    flat = np.array([[0.0, 0], [0.5, 0], [-0.8, 0], [0.3, 0]])
    lift = np.array([[0.0, 1], [0, -1], [0, 0], [0, 0]])
    (p1, g1), (p2, g2) = (
        [align(flat, flat + eps * lift, m).value for m in ("procrustes", "hard-gw")] for eps in (1e-2, 1e-4)
    )
    assert np.log(g1 / g2) / np.log(p1 / p2) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("scale, offset", [(1e-200, 0), (1e200, 0), (1, 4e6)])
def test_extreme_coordinates(scale, offset):
    x, y = np.random.default_rng(7).normal(size=(2, 12, 2))
    found = align(x * scale + offset, y * scale - offset, "procrustes")
    assert found.value / scale == pytest.approx(align(x, y, "procrustes").value)


@pytest.mark.parametrize(
    "y, metric, message",
    [
        (np.zeros((5, 3)), "procrustes", "4 and 5 points.*--points 4"),
        (np.zeros((4, 2)), "hard-gw", "same width"),
        (np.full((4, 3), np.nan), "procrustes", "finite"),
        (np.zeros((4, 3)), "emd", "not a rigid-motion metric"),
    ],
)
def test_bad_input_is_explained(y, metric, message):
    with pytest.raises(InputError, match=message):
        align(np.zeros((4, 3)), y, metric)
