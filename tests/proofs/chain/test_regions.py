import itertools
import math

import numpy as np
import pytest
from scipy.optimize import linprog

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.proofs.chain import regions as regions_module
from setaudit.proofs.chain.arrangement import TooManyCellsError, estimate_count
from setaudit.proofs.chain.cells import Cells, stages_of
from setaudit.proofs.chain.enclosure import enclosure_of
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.chain.links import layers_of
from setaudit.proofs.chain.regions import affordable_depth, regions_of
from setaudit.tuning.bounds import chain_bound
from tests.support.chains import RELU, affine, cube, dense, gradients, pooled, ratio


def run_of(features, layers):
    return extract(pooled(features, layers, "mean")).element


def listed(layers, box):
    maps = layers[::2]
    regions = regions_of(run_of(len(box.low), layers), box, len(maps))
    width = sum(len(op.bias) for op in maps)
    return [tuple(row) for row in np.unpackbits(regions.cells.signs, axis=1)[:, :width].tolist()]


def occurring(layers, box):
    """Every pattern of signs that holds on an open set, by one linear program for each."""
    maps, found = layers[::2], set()
    for signs in itertools.product((0, 1), repeat=sum(len(op.bias) for op in maps)):
        weight, bias, left, rows, limits = np.eye(len(box.low)), np.zeros(len(box.low)), signs, [], []
        for op in maps:
            on, left = np.array(left[: len(op.bias)]), left[len(op.bias) :]
            weight, bias = op.weight @ weight, op.weight @ bias + op.bias
            rows.append(np.column_stack([(1 - 2 * on)[:, None] * weight, weight.any(axis=1) | (on == 1)]))
            limits.append((2 * on - 1) * bias)
            weight, bias = on[:, None] * weight, on * bias
        ranges = [*zip(box.low, box.high, strict=True), (0, 1)]
        solved = linprog(-np.eye(len(ranges))[-1], np.vstack(rows), np.concatenate(limits), bounds=ranges)
        if solved.success and -solved.fun > 1e-7:
            found.add(signs)
    return found


@pytest.mark.parametrize(
    ("features", "widths"), [(1, [6]), (2, [6]), (3, [6]), (4, [6]), (5, [6]), (2, [3, 4]), (3, [3, 2, 2])]
)
def test_general_weights_give_exactly_the_patterns_that_occur(features, widths):
    random, layers = np.random.default_rng(features), []
    for before, after in itertools.pairwise([features, *widths]):
        layers += [dense(random, before, after), RELU]
    assert sorted(listed(layers, cube(features))) == sorted(occurring(layers, cube(features)))


DEGENERATE = {
    "duplicate rows": ([[1, 2, 3], [1, 2, 3], [2, 4, 6], [3, -1, 1], [3, -1, 1]], [0.3, 0.3, 0.6, 0.1, 0.1]),
    "opposite rows": ([[1, 2, 3], [-1, -2, -3], [3, -1, 1], [-3, 1, -1]], [0.3, -0.3, 0.1, -0.1]),
    "parallel rows": ([[1, 2, 3]] * 3 + [[0, 0, 1]] * 2, [0.3, -0.2, 0.9, 0.5, -0.5]),
    "zero rows": ([[0, 0, 0], [0, 0, 0], [0, 0, 0], [1, 2, 3]], [0, 1, -1, 0.2]),
    "zero biases": (np.random.default_rng(0).normal(size=(6, 3)), np.zeros(6)),
    "most biases zero": (np.random.default_rng(0).normal(size=(7, 3)), np.eye(7)[0]),
    "a shared line": ([[1, 0, 0], [0, 1, 0], [1, 1, 0], [1, -1, 0], [1, 2, 0]], [-0.5, 0, -0.5, -0.5, -0.5]),
    "corners and faces": ([[1, 1, 1], [1, -1, 0], [1, 0, 0], [1, 1, 1], [0, 1, 1]], [-1, 0, -1, -3, 0]),
}


@pytest.mark.parametrize("name", DEGENERATE)
def test_degenerate_weights_lose_no_pattern_and_no_slope(name):
    first, random = affine(*DEGENERATE[name]), np.random.default_rng(0)
    assert occurring([first, RELU], cube(3)) <= set(listed([first, RELU], cube(3)))
    net = pooled(3, [first, RELU, dense(random, len(first.bias), 3, bias=0), RELU], "mean")
    steepest = np.linalg.norm(gradients(net, random.uniform(-0.99, 0.99, (2000, 3))), 2, axis=(1, 2)).max()
    assert chain_bound(net, "emd", "any", None, cube(3), "tight").upper >= steepest * (1 - 1e-7)


@pytest.mark.parametrize("gap", [1e-3, 1e-9, 1e-12, 1e-13, 2.0**-54])
@pytest.mark.parametrize(("kind", "metric"), [("mean", "emd"), ("max", "hausdorff")])
def test_a_region_thinner_than_rounding_still_counts(gap, kind, metric):
    ramp = [affine([[0.6, 0.8]] * 2, [-0.25, -0.25 - gap]), RELU, affine([[1, -1]])]
    assert 1 <= chain_bound(pooled(2, ramp, kind), metric, "any", None, cube(2), "tight").upper < 1.001


@pytest.mark.parametrize(
    "box", [cube(3), cube(3, 0, 2), Interval(np.array([-1.0, 0, -3]), np.array([0.1, 0, 0]))]
)
def test_without_biases_each_cone_is_listed_with_a_box_around_it(box):
    random = np.random.default_rng(0)
    first, second = dense(random, 3, 32, bias=0), dense(random, 32, 16, bias=0)
    cells = regions_of(run_of(3, [first, RELU, second, RELU]), box, 2).cells
    free = box.high > box.low
    for spot in random.uniform(-1, 1, (300, free.sum())):
        point = box.low.copy()
        point[free] += (spot + 1) / 2 * (box.high - box.low)[free]
        hidden = first.weight @ point
        signs = np.packbits(np.hstack([hidden > 0, second.weight @ np.maximum(hidden, 0) > 0]))
        around = np.all(np.abs(spot - cells.centres) <= cells.halves, axis=1)
        assert np.any(around & np.all(cells.signs == signs, axis=1))


def test_too_many_kinks_through_one_point_fall_back_to_other_bounds():
    weight = np.random.default_rng(0).normal(size=(40, 2))
    net = pooled(2, [affine(weight, weight @ [0.25, 0.5]), RELU, affine(np.ones((1, 40)))], "mean")
    assert affordable_depth(extract(net).element, cube(2)) == 0
    steepest = np.linalg.norm(
        gradients(net, np.random.default_rng(1).uniform(-1, 1, (2000, 2))), axis=1
    ).max()
    assert chain_bound(net, "emd", "any", None, cube(2), "tight").upper >= steepest * (1 - 1e-7)


def test_planes_that_nearly_meet_give_the_textbook_count():
    random = np.random.default_rng(0)
    layers = [dense(random, 3, 12, bias=1e-5), RELU]
    assert len(set(listed(layers, cube(3)))) == sum(math.comb(12, k) for k in range(4))


def test_many_regions_are_estimated_and_all_found():
    random = np.random.default_rng(0)
    first, second = dense(random, 3, 24), dense(random, 24, 24, bias=0.1)
    layers, box = [first, RELU, second, RELU], Interval(np.array([-1.0, -1, -1]), np.array([3.0, 1, 2.5]))
    found = listed(layers, box)
    hidden = random.uniform(box.low, box.high, (20000, 3)) @ first.weight.T + first.bias
    seen = np.hstack([hidden > 0, np.maximum(hidden, 0) @ second.weight.T + second.bias > 0])
    assert set(map(tuple, seen.astype(int).tolist())) <= set(found)
    estimate = estimate_count(stages_of(run_of(3, layers), box), box, 10**6)
    assert len(found) > 4000 and estimate == pytest.approx(len(found), rel=0.3)


@pytest.mark.parametrize(
    "activation", [RELU, ops.Activation("abs"), ops.Activation("leaky_relu", (np.array([2.0]),))]
)
def test_without_a_head_the_regions_give_the_true_constant(activation):
    random = np.random.default_rng(1)
    net = pooled(
        2, [dense(random, 2, 6), activation, dense(random, 6, 5), activation, dense(random, 5, 3)], "mean"
    )
    true = np.linalg.norm(gradients(net, random.uniform(-1, 1, (20000, 2))), 2, axis=(1, 2)).max()
    bound = chain_bound(net, "emd", "any", None, cube(2), "tight")
    assert bound.method == "regions" and bound.upper == pytest.approx(true, rel=1e-6)


def test_smooth_activations_are_bounded_on_a_grid():
    random = np.random.default_rng(1)
    net = pooled(2, [dense(random, 2, 8), ops.Activation("gelu"), dense(random, 8, 3)], "mean")
    true = np.linalg.norm(gradients(net, random.uniform(-1, 1, (5000, 2))), 2, axis=(1, 2)).max()
    assert true <= chain_bound(net, "emd", "any", None, cube(2), "tight").upper <= 1.05 * true


def test_features_that_cannot_vary_are_left_out():
    net = pooled(8, [affine([[3, *[100] * 7]]), RELU], "mean")
    box = Interval(np.array([-1.0, *[0] * 7]), np.array([1.0, *[0] * 7]))
    reached = ratio(net, [box.high], [box.high / 2], "emd")
    assert chain_bound(net, "emd", "any", None, box, "tight").upper == pytest.approx(reached)
    assert chain_bound(net, "emd", "any", None, Interval(box.high, box.high), "tight").upper >= 0


@pytest.mark.parametrize(("features", "width", "bias"), [(3, 1024, 0.3), (5, 200, 0.3), (12, 8, 0.3)])
def test_layers_with_too_many_regions_are_not_listed(features, width, bias):
    run = run_of(features, [dense(np.random.default_rng(0), features, width, bias), RELU])
    assert affordable_depth(run, cube(features)) == 0
    with pytest.raises(TooManyCellsError):
        regions_of(run, cube(features), 1)


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("wide", [False, True])
def test_channel_constants_hold_at_every_depth_and_precision(depth, wide, monkeypatch):
    monkeypatch.setattr(regions_module, "_WIDE", 0 if wide else math.inf)
    random = np.random.default_rng(2)
    layers = [dense(random, 2, 8), RELU, dense(random, 8, 6), RELU, dense(random, 6, 5), RELU]
    found = np.linalg.norm(gradients(pooled(2, layers, "max"), random.uniform(-1, 1, (5000, 2))), axis=1).max(
        axis=0
    )
    constants = regions_of(run_of(2, layers), cube(2), depth).channel_constants
    assert np.all(found <= constants + 1e-8)
    assert depth < 2 or np.linalg.norm(constants) < 1.5 * np.linalg.norm(found)


@pytest.mark.parametrize("kind, metric", [("mean", "matching"), ("max", "hausdorff")])
def test_threads_do_not_change_a_bound(kind, metric, monkeypatch):
    monkeypatch.setattr(regions_module, "_BATCH_VALUES", 1)
    monkeypatch.setattr("setaudit.proofs.chain.regions._ROUND", 32)
    random, found = np.random.default_rng(4), []
    layers = [dense(random, 2, 32), RELU, dense(random, 32, 4)]
    for batches in (math.inf, 2):
        monkeypatch.setattr("setaudit.proofs.chain.regions._WORTH_THREADS", batches)
        found.append(chain_bound(pooled(2, layers, kind), metric, "equal", 5, cube(2), "tight"))
    assert [one.method for one in found] == ["regions"] * 2
    assert found[0].upper == found[1].upper


@pytest.mark.parametrize("kind", ["relu", "tanh", "gelu", "sin", "hardswish"])
def test_an_enclosure_holds_the_values_and_gradients_of_its_box(kind):
    random, box = np.random.default_rng(3), Interval(np.array([-1.0, 0]), np.array([3.0, 1]))
    scale = ops.Scale(random.normal(size=5), random.normal(size=5))
    layers = [dense(random, 2, 5), ops.Activation(kind), scale, dense(random, 5, 4), ops.Activation(kind)]
    cells = Cells.grid(np.array([2, 0.5]), 64)
    found = enclosure_of(cells, (), box).through(layers_of(run_of(2, layers)))
    low, high = found.ranges()
    for _ in range(10):
        points = (cells.centres + cells.halves * random.uniform(-0.99, 0.99, (64, 2))) * [2, 0.5] + [1, 0.5]
        values = evaluate(pooled(2, layers, "mean"), points[:, None])
        assert np.all((low <= values) & (values <= high))
        errors = np.linalg.norm(gradients(pooled(2, layers, "mean"), points) - found.jacobians, axis=1)
        assert np.all(errors <= found.radii + 1e-7)
