import itertools

import numpy as np
import pytest
from scipy.optimize import minimize

from setaudit.network import ops
from setaudit.network.network import SetNet, ancestry
from setaudit.proofs.chain.closed_form import best_closed_form
from setaudit.proofs.chain.links import Linear, Slopes, chain_of, is_bounded, links_of
from setaudit.proofs.chain.shapes import InfeasibleError, Shape, load, shape_after, through_slopes
from setaudit.tuning import multipliers as tune
from setaudit.tuning.multipliers import made_feasible
from tests.support.chains import RELU, affine, cube, dense, elements, run


def relu_chain(weights):
    links = []
    for weight in weights:
        links += [Linear.of(weight), Slopes(np.zeros(len(weight)), np.ones(len(weight)))]
    return links[:-1]


def random_weights(random, widths):
    return [random.normal(size=(after, before)) for before, after in itertools.pairwise(widths)]


def run_bound(nodes, ranges=None):
    links = links_of(nodes, ranges)
    return best_closed_form(chain_of(links, 2)).shape.radius if is_bounded(links) else np.inf


def nodes_of(features, layers):
    return ancestry([run(elements(features), layers)])[1:]


@pytest.mark.parametrize("seed", range(20))
def test_the_shape_after_an_activation_holds_every_choice_of_slopes(seed):
    random = np.random.default_rng(seed)
    shape = Shape(random.normal(size=(4, 1 + seed % 4)), random.random(4) * (seed % 2))
    low = random.normal(size=4)
    slopes = Slopes(low, low + random.random(4) * [1, 1, 1, seed % 3])
    multipliers = random.random(4)
    multipliers *= np.linalg.eigvalsh(load(shape, slopes, multipliers))[-1] * random.choice([1.001, 2, 10])
    after = through_slopes(shape, slopes, multipliers).matrix()
    for ends in itertools.product(*zip(slopes.low, slopes.high, strict=True)):
        assert np.linalg.eigvalsh(after - np.outer(ends, ends) * shape.matrix())[0] > -1e-12


def test_the_slope_inequality_is_attained():
    after = through_slopes(
        Shape(np.array([[3.0]]), np.zeros(1)), Slopes(np.zeros(1), np.ones(1)), np.array([4.5])
    )
    assert after.extents == pytest.approx([3])


@pytest.mark.parametrize("multiplier", [0.25, 0.2, 0, -1, np.nan, np.inf])
def test_multipliers_that_do_not_satisfy_the_inequality_are_refused(multiplier):
    with pytest.raises(InfeasibleError):
        shape_after(relu_chain([np.ones((1, 1))] * 2), [np.array([multiplier])])


def eclipse_fast(weights):
    inverse = np.eye(weights[0].shape[1])
    for weight in weights[:-1]:
        shape = weight @ inverse @ weight.T
        multiplier = 2 / np.linalg.eigvalsh(shape)[-1]
        inverse = np.linalg.inv(multiplier * np.eye(len(shape)) - multiplier**2 / 4 * shape)
    return np.linalg.eigvalsh(weights[-1] @ inverse @ weights[-1].T)[-1] ** 0.5


@pytest.mark.parametrize("widths", [(3, 8, 2), (5, 4, 9, 3), (3, 70, 90, 40, 10), (2, 1, 1, 2)])
def test_closed_form_is_never_above_eclipse_fast_and_tuning_never_above_that(widths):
    weights = random_weights(np.random.default_rng(0), widths)
    closed = best_closed_form(relu_chain(weights)).shape.radius
    assert closed <= eclipse_fast(weights) * (1 + 1e-6)
    assert tune.for_radius(relu_chain(weights), 200).shape.radius <= closed


@pytest.mark.parametrize("seed", range(3))
def test_tuning_reaches_the_optimum_of_lipsdp(seed):
    first, second = random_weights(np.random.default_rng(seed), (3, 5, 2))

    def least_eigenvalue(variables):
        multipliers = np.diag(variables[1:])
        corner = -multipliers @ first
        blocks = [[variables[0] * np.eye(3), corner.T], [corner, 2 * multipliers - second.T @ second]]
        return np.linalg.eigvalsh(np.block(blocks))

    start = np.array([1000.0, *[10.0] * 5])
    constraint = {"type": "ineq", "fun": least_eigenvalue}
    solved = minimize(lambda v: v[0], start, constraints=constraint, method="SLSQP", options={"maxiter": 500})
    assert least_eigenvalue(solved.x)[0] > -1e-4
    assert tune.for_radius(relu_chain([first, second]), 200).shape.radius == pytest.approx(
        solved.fun**0.5, rel=2e-3
    )


def test_any_suggestion_is_made_into_a_valid_bound():
    random = np.random.default_rng(1)
    first, second = random_weights(random, (3, 6, 2))
    true = max(np.linalg.norm(second * on @ first, 2) for on in itertools.product((0, 1), repeat=6))
    for scale in (0, 1e-9, 1, 1e9):
        assert (
            made_feasible(relu_chain([first, second]), [scale * random.random(6)], 1e-5).shape.radius >= true
        )


def test_a_merge_that_cancels_only_in_floating_point_keeps_a_bound_above_the_truth():
    layers = [affine([[1], [1e-17], [-1]]), affine([[1, 1, 1]]), affine([[1e17]])]
    assert run_bound(nodes_of(1, layers)) >= 1


def test_scaling_neurons_far_apart_does_not_spoil_the_bound():
    random = np.random.default_rng(2)
    first, second = random_weights(random, (3, 8, 2))
    scale = 10.0 ** random.integers(-3, 3, 8)
    bounds = [
        run_bound(nodes_of(3, [affine(s[:, None] * first), RELU, affine(second / s)]))
        for s in (scale**0, scale)
    ]
    assert bounds[1] < 1.1 * bounds[0]


@pytest.mark.parametrize(
    ("layers", "constant"),
    [
        ([], 1),
        ([RELU], 1),
        ([ops.Activation("sigmoid"), ops.Scale(np.array([-8.0, 1]), np.zeros(2))], 2),
        ([ops.Select(np.array([0, 0, 0, 0]))], 2),
        ([affine([[3, 0], [0, 1]]), ops.Grouped("softmax", 2)], 1.5),
        ([ops.Grouped("layer_norm", 2, 1e-4), affine([[2, 0]])], 200),
        ([ops.Activation("gelu")], 1.128904),
        ([affine([[0, 0]]), RELU, affine([[1]])], 0),
        ([ops.Activation("exp")], np.inf),
        ([ops.Activation("round")], np.inf),
    ],
)
@pytest.mark.filterwarnings("error")
def test_constants_of_plain_runs(layers, constant):
    assert run_bound(nodes_of(2, layers)) == pytest.approx(constant, rel=1e-5)


def test_ranges_narrow_the_slopes():
    layers = [affine([[1], [-1]], [2, -2]), RELU, affine([[1, 100]]), ops.Activation("exp")]
    x = elements(1)
    net = SetNet(x, run(x, layers))
    assert run_bound(net.nodes[1:], net.intervals(cube(1))) == pytest.approx(np.exp(3))


def test_only_straight_nodes_have_links():
    with pytest.raises(TypeError, match="Pool"):
        links_of(nodes_of(2, [dense(np.random.default_rng(0), 2, 2), ops.Pool("max")]))
