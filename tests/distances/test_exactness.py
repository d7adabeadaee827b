from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import cdist, directed_hausdorff

from setaudit.data.collection import SetCollection
from setaudit.distances import transport
from setaudit.distances.costs import cost_matrix
from setaudit.distances.engine import listed, pairwise
from setaudit.distances.single import set_distance
from setaudit.errors import InputError, InternalError
from setaudit.options.common import SET_METRICS
from tests.support.distances import KINDS, collection, force_route, reference, reference_table, replicated_emd

SIZES = (1, 1, 2, 3, 7, 8, 8, 9, 16, 17, 24, 24, 33, 57, 64, 64, 64, 65)


@pytest.fixture(params=["libraries", "kernels"])
def distances(request, monkeypatch):
    force_route(monkeypatch, request.param)

    def between(x, y):
        tables = pairwise(SetCollection.from_sets([x]), SetCollection.from_sets([y]))
        return {metric: table.value[0, 0] for metric, table in tables.items()}

    return between


@pytest.mark.parametrize("kind", KINDS)
def test_both_routes_match_scipy_and_pot(kind, monkeypatch):
    sets = collection(kind, SIZES)
    expected = {metric: reference_table(sets, sets, metric) for metric in SET_METRICS}
    for route in ("libraries", "kernels"):
        force_route(monkeypatch, route)
        for metrics in (SET_METRICS, *zip(SET_METRICS)):
            for metric, table in pairwise(sets, None, metrics).items():
                np.testing.assert_allclose(table.value, expected[metric], rtol=1e-9, atol=0)
                assert table.exact.all() and np.array_equal(table.lower, table.value)


@pytest.mark.parametrize("kind", ["normal", "ties", "far apart"])
def test_larger_sets(kind, distances):
    x, y, z = collection(kind, (260, 260, 231))
    for other in (y, z):
        assert distances(x, other) == pytest.approx(
            {m: reference(x, other, m) for m in SET_METRICS}, rel=1e-9
        )


def test_known_answers(distances):
    found = distances([[3.0, 4.0]], [[3.0, 4.0], [6.0, 8.0]])
    assert found == {"emd": 2.5, "hausdorff": 5.0, "matching": 10.0}


def test_matching_equals_brute_force(distances):
    x, y = collection("normal", (4, 6))
    padded = np.pad(x, ((0, 2), (0, 0)))
    best = min(np.linalg.norm(padded - y[list(order)], axis=1).sum() for order in permutations(range(6)))
    assert distances(x, y)["matching"] == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("kind", ["normal", "ties", "repeated words", "far offset"])
def test_a_true_zero_is_exactly_zero(kind, distances):
    (x,) = collection(kind, [70])
    shuffle = np.random.default_rng(1).permutation
    assert set(distances(x, shuffle(x)).values()) == {0}
    assert distances(x.repeat(2, axis=0), shuffle(x.repeat(3, axis=0)))["emd"] == 0
    assert distances(x, shuffle(np.pad(x, ((0, 30), (0, 0)))))["matching"] == 0


@pytest.mark.parametrize("scale", [1e-300, 1e-170, 1e-29, 1e29, 1e170, 1e300])
def test_extreme_scales(scale, distances):
    x, y, z = collection("normal", (30, 30, 19))
    for other in (y, z):
        expected = {metric: scale * reference(x, other, metric) for metric in SET_METRICS}
        assert distances(scale * x, scale * other) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize("spread", [1e-4, 1e-8, 1e-13])
def test_tight_clusters_far_apart(spread, distances):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(2, 3))
    x, y, z = (centres.repeat(n, axis=0) + spread * rng.normal(size=(2 * n, 3)) for n in (14, 14, 11))
    assert distances(x, z)["emd"] == pytest.approx(replicated_emd(x, z), rel=1e-9, abs=0)
    for other in (y, np.pad(y, ((0, 20), (0, 0)))):
        assert distances(x, other)["matching"] == pytest.approx(reference(x, y, "matching"), rel=1e-9, abs=0)


def test_tokens_and_vectors_give_the_same(distances):
    rng = np.random.default_rng(0)
    words = SetCollection(
        rng.normal(size=(20, 40)), np.array([0, 30, 60, 71]), np.arange(3), rng.integers(20, size=71)
    )
    i, j = np.array([0, 2, 1, 1]), np.array([1, 0, 2, 1])
    for metric, table in listed(words, words.with_sets(words), i, j).items():
        np.testing.assert_allclose(table.value, reference_table(words, words, metric)[i, j], rtol=1e-9)


def test_wide_costs_do_not_cancel():
    rng = np.random.default_rng(0)
    x = 1e3 + rng.normal(size=(60, 300))
    y = np.concatenate([x[:20], x[20:] + 1e-9 * rng.normal(size=(40, 300))])
    np.testing.assert_allclose(cost_matrix(x, y), cdist(x, y), rtol=1e-11)


@pytest.mark.parametrize("dim", [3, 20])
def test_hausdorff_of_large_sets(dim):
    rng = np.random.default_rng(dim)
    x, y = rng.normal(size=(3000, dim)), rng.normal(size=(1500, dim)).repeat(2, axis=0)
    for a, b in ((x, y), (y, 2 * x), (x, x + 1e-6)):
        expected = max(directed_hausdorff(a, b)[0], directed_hausdorff(b, a)[0])
        assert set_distance(a, b, "hausdorff").value == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shape", [(1, 5), (6, 6), (4, 6), (40, 20), (23, 31)])
def test_transport_of_a_given_matrix(shape):
    costs = np.random.default_rng(0).random(shape)
    expected = transport.load_pot().emd2([], [], costs)
    assert transport.transport_cost(1e-15 * costs) == pytest.approx(1e-15 * expected, rel=1e-9, abs=0)


@pytest.mark.filterwarnings("ignore:numItermax")
def test_an_unfinished_solver_is_an_error(monkeypatch):
    monkeypatch.setattr(transport, "_MAX_PIVOTS", 3)
    with pytest.raises(InternalError, match="did not converge"):
        set_distance(*collection("normal", (23, 31)), "emd")


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_non_finite_elements_are_not_at_distance_zero(bad):
    with pytest.raises(InputError, match="NaN or infinity"):
        set_distance([[bad]], [[0.0]], "hausdorff")
    with pytest.raises(InputError, match="NaN or infinity"):
        pairwise(SetCollection.from_sets([[[bad]], [[0.0]]]))
    with pytest.raises(InternalError, match="finite"):
        transport.transport_cost(np.array([[bad, 1.0]]))


def test_a_distance_beyond_float64_is_an_error(distances):
    with pytest.raises(InputError, match="too large for float64"):
        distances([[1.7e308]], [[-1.7e308]])
