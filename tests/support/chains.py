"""Small set networks with one pool, and a search for pairs of sets that move them far."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, make, spread

RELU = ops.Activation("relu")


def affine(weight, bias=None):
    weight = np.array(weight, float)
    return ops.Affine(weight, np.zeros(len(weight)) if bias is None else np.array(bias, float))


def dense(random, inputs, outputs, bias=0.5):
    return affine(random.normal(size=(outputs, inputs)) / inputs**0.5, bias * random.normal(size=outputs))


def cube(features, low=-1.0, high=1.0):
    return Interval(np.full(features, float(low)), np.full(features, float(high)))


def run(node, layers):
    for op in layers:
        node = make(op, node)
    return node


def elements(features):
    return Node(ops.Input(), (), features, 1)


def pooled(features, element, kind, head=()):
    """A kind such as `max+mean` concatenates several pools."""
    x = elements(features)
    latent = run(x, element)
    pools = [make(ops.Pool(one), latent) for one in kind.split("+")]
    return SetNet(x, run(make(ops.Concat(), *pools) if len(pools) > 1 else pools[0], head))


def attended(features, element, score, head=()):
    x = elements(features)
    values = run(x, element)
    return SetNet(x, run(make(ops.Attention(np.zeros(values.width, int)), run(values, score), values), head))


def stacked(features, element, second, own_first=True):
    x = elements(features)
    own = run(x, element)
    parts = [own, spread(make(ops.Pool("max"), own))]
    joined = make(ops.Concat(), *(parts if own_first else parts[::-1]))
    return SetNet(x, make(ops.Pool("max"), run(joined, second)))


def distance(x, y, metric):
    if metric == "hausdorff":
        costs = cdist(x, y)
        return max(costs.min(axis=0).max(), costs.min(axis=1).max())
    if metric == "emd":
        size = np.lcm(len(x), len(y))
        return distance(np.repeat(x, size // len(x), 0), np.repeat(y, size // len(y), 0), "matching") / size
    size = max(len(x), len(y))
    costs = cdist(*(np.vstack([one, np.zeros((size - len(one), one.shape[1]))]) for one in (x, y)))
    return costs[linear_sum_assignment(costs)].sum()


def ratio(net, x, y, metric):
    x, y = np.array(x, float), np.array(y, float)
    change = np.linalg.norm(evaluate(net, x[None]) - evaluate(net, y[None]))
    return change / max(distance(x, y, metric), 1e-6)


def searched_ratio(net, metric, sizes, size, box, random, starts=4, steps=25):
    """Hill climbing from near copies, in which either one element or all of them differ."""
    region = box or cube(net.input.width, -3, 3)
    best = 0.0
    for start in range(starts):
        m, n = (size, size) if sizes == "equal" else random.integers(1, (size or 4) + 1, 2)
        base = random.uniform(region.low, region.high, (min(m, n), net.input.width))
        x, y = (base[np.arange(count) % len(base)] for count in (m, n))
        moved = np.ones((n, 1)) if start % 2 else np.eye(n, 1)
        step, reached = 1e-3 * random.normal(size=y.shape), 0.0
        for _ in range(steps):
            shift = random.choice([0, 0.1, 0.5]) * random.normal(size=base.shape)
            tried = [
                np.clip(one + shift[np.arange(len(one)) % len(base)], region.low, region.high)
                for one in (x, y)
            ]
            tried_step = step + np.abs(step).max() * random.choice([0, 0.5, 3]) * random.normal(size=y.shape)
            found = ratio(
                net, tried[0], np.clip(tried[1] + moved * tried_step, region.low, region.high), metric
            )
            if found > reached:
                (x, y), step, reached = tried, tried_step, found
        best = max(best, reached)
    return best


def gradients(net, points):
    """The Jacobians `[points, features, outputs]` of the network on sets of one element, by differences."""
    steps = 1e-7 * np.eye(points.shape[1])
    ends = [
        evaluate(net, (points[:, None] + sign * steps).reshape(-1, 1, points.shape[1])) for sign in (1, -1)
    ]
    return (ends[0] - ends[1]).reshape(*points.shape, -1) / 2e-7
