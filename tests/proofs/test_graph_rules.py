"""Each rule is attained: a pair of sets comes within a thousandth of the bound."""

import math

import numpy as np
import pytest

from setaudit.network import ops
from setaudit.network.network import make, spread
from setaudit.proofs.graph.walk import CHAINS, NORMS, graph_bound
from tests.support.bounds import (
    act,
    affine,
    attend,
    binary,
    concat,
    cube,
    elements,
    net_of,
    pairs,
    pool,
    ratio,
)

E = 1e-5
ANY = (1, math.inf)
X, X2, X3 = elements(1), elements(2), elements(3)
UNIT = cube(-1, 1)


def grouped(x, kind, eps=0.0):
    return pool(make(ops.Grouped(kind, x.width, eps), x), "mean")


def constant(value):
    return spread(make(ops.Const(np.array([value], float))))


def one(output, x, step, box=None):
    """A rule on elements, seen through the mean of a set of one."""
    output = pool(output, "mean") if output.order else output
    return output, "emd", ANY, box, [x], [np.add(x, np.multiply(step, E))]


CASES = {
    "affine": one(affine(X2, [[3, 4]]), [0, 0], [3, 4]),
    "scale": one(make(ops.Scale(np.array([-3.0, 1]), np.ones(2)), X2), [0, 0], [1, 0]),
    "select": one(make(ops.Select(np.array([0, 0, 1])), X2), [0, 0], [1, 0]),
    "gelu": one(act(X, "gelu"), [math.sqrt(2)], [1]),
    "exp on a box": one(act(X, "exp"), [1], [-1], UNIT),
    "residual": one(binary("add", X, act(X)), [1], [1]),
    "product": one(binary("mul", X, act(X)), [1], [-1], UNIT),
    "quotient": one(binary("div", constant(3), X), [2], [1], cube(2, 3)),
    "max with a constant": one(binary("max", X, constant(0)), [1], [1]),
    "where": one(make(ops.Where(), constant(0), affine(X, 5), affine(X, 2)), [1], [1]),
    "concat": one(concat(X, act(affine(X, 2))), [1], [1]),
    "matrix product": one(make(ops.MatrixProduct(1, 1, 1, 1), X, act(X)), [1], [-1], UNIT),
    "softmax": one(grouped(X2, "softmax"), [0, 0], [1, -1]),
    "log softmax": one(grouped(X3, "log_softmax"), [30, 0, 0], [2, -1, -1]),
    "layer norm": one(grouped(X2, "layer_norm", 0.01), [0, 0], [1, -1]),
    "rms norm": one(grouped(X2, "rms_norm", 0.01), [0, 0], [1, 0]),
    "l2 normalize": one(grouped(X2, "l2_normalize", 0.1), [0, 0], [1, 0]),
    "channel sum": one(grouped(X2, "sum"), [0, 0], [1, 1]),
    "channel product": one(grouped(X2, "product"), [1, 1], [-1, -1], cube(-1, 1, 2)),
    "channel norm": one(grouped(X2, "norm"), [1, 0], [1, 0]),
    "mean, matching": (pool(X, "mean"), "matching", (3, 3), None, [0, 1, 2], [E, 1, 2]),
    "sum, emd": (pool(X, "sum"), "emd", (3, 3), None, [0, 1, 2], [E, 1, 2]),
    "sum, padded": (pool(act(X), "sum"), "matching", ANY, None, [1], [1, 2]),
    "sum, off the origin": (pool(affine(X, 1, 3), "sum"), "matching", ANY, cube(2, 9), [2], [2, 2]),
    "max, hausdorff": (pool(X2, "max"), "hausdorff", ANY, None, np.eye(2), np.eye(2) * (1 + E)),
    "max, few elements": (pool(X3, "max"), "hausdorff", (1, 2), None, np.eye(3)[:2], np.eye(3)[:2] * (1 + E)),
    "max, emd": (pool(X, "max"), "emd", (1, 4), None, [0], [0, 0, 0, 1]),
    "max, padded": (pool(act(X), "max"), "matching", ANY, None, [0], [0, 1]),
    "min, matching": (pool(X, "min"), "matching", (2, 2), None, [0, 1], [E, 1]),
    "logsumexp": (pool(X, "logsumexp"), "matching", (3, 3), UNIT, [1, -1, -1], [1 - E, -1, -1]),
    "std, emd": (pool(X, "std"), "emd", (1, 5), None, [0], [0, 0, 0, 0, 1]),
    "sample std": (pool(X, "std", ddof=1), "matching", (4, 4), None, [0] * 4, [0, 0, 0, 1]),
    "product pool": (pool(X, "product"), "matching", (3, 3), cube(0, 2), [2, 2, 2], [2, 2, 1]),
    "sort": (make(ops.SortPool((-1, -2)), X), "matching", (3, 3), None, [0, 1, 2], [0, 1 + E, 2]),
    "ranks that meet": (make(ops.SortPool((1, -2)), X), "matching", (3, 3), None, [0, 1, 2], [0, 1 + E, 2]),
    "mean and max": (concat(pool(X, "mean"), pool(X, "max")), "emd", (1, 3), None, [0], [0, 0, 1]),
    "spread back": (pool(binary("add", X, spread(pool(X, "mean"))), "mean"), "emd", ANY, None, [0], [1]),
    "stacked max": (pool(binary("add", X, spread(pool(X, "max"))), "max"), "hausdorff", ANY, None, [0], [1]),
    "pairs": (
        pool(pool(binary("add", *pairs(X)), "sum"), "sum"),
        "matching",
        (3, 3),
        None,
        [0] * 3,
        [0, 0, 1],
    ),
    "count": (binary("add", pool(X, "sum"), make(ops.Count())), "matching", ANY, cube(2, 3), [2], [2, 2]),
    "even attention": (attend(constant(1), X), "emd", ANY, None, [0], [0, 1]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_bound_is_attained(name):
    output, metric, sizes, box, x, y = CASES[name]
    bounds = [graph_bound(net_of(output), metric, sizes, box, method).upper for method in (NORMS, CHAINS)]
    assert min(bounds) * (1 - 1e-3) <= ratio(output, x, y, metric) <= min(bounds)


def test_the_score_term_of_attention_is_attained():
    """Steep scores, and two elements of equal weight with values at the two ends of their range."""
    first, second = (make(ops.Select(np.array([k])), X2) for k in range(2))
    output = attend(affine(first, 1e4), act(second, "tanh"))
    bound = graph_bound(net_of(output), "matching", (2, 2), None, NORMS).upper
    assert 0.999 * bound <= ratio(output, [[0, 9], [0, -9]], [[1e-8, 9], [0, -9]], "matching") <= bound


def test_softmax_over_the_set_is_within_a_known_factor():
    output = pool(make(ops.SetSoftmax(), X), "max")
    bound = graph_bound(net_of(output), "matching", (2, 2), None, NORMS).upper
    assert bound / 8.01 <= ratio(output, [0, 0], [0, E], "matching") <= bound
