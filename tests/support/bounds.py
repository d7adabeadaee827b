"""Builds set networks by hand, and measures their ratios with exact distances."""

import numpy as np

from setaudit.distances.single import exact_distances
from setaudit.model.structure.findings import least_size
from setaudit.model.structure.summary import Structure
from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, ancestry, make, spread
from setaudit.threats.domain import Domain
from setaudit.tuning.bounds import prove

METRICS = ("emd", "hausdorff", "matching")


def elements(dim=1):
    return Node(ops.Input(), (), dim, 1, "x")


def net_of(output):
    return SetNet(next(node for node in ancestry([output]) if isinstance(node.op, ops.Input)), output)


def affine(x, weight, bias=0.0, name="linear"):
    weight = np.atleast_2d(np.array(weight, float))
    return make(ops.Affine(weight, np.zeros(len(weight)) + bias), x, name=name)


def dense(x, width, rng, bias=True):
    return affine(x, rng.normal(size=(width, x.width)) / np.sqrt(x.width), bias * rng.normal(size=width) / 2)


def act(x, kind="relu", *params):
    return make(ops.Activation(kind, tuple(np.array([value], float) for value in params)), x, name=kind)


def pool(x, kind, **fields):
    return make(ops.Pool(kind, **fields), x, name=kind)


def binary(kind, a, b):
    return make(ops.Binary(kind), a, b, name=kind)


def concat(*parts):
    return make(ops.Concat(), *parts, name="concat")


def attend(scores, values, axis=0):
    head = np.arange(values.width) % scores.width
    return make(ops.Attention(head, axis), scores, values, name="attention")


def pairs(x):
    return spread(x, 2, (0,)), spread(x, 2, (1,))


def cube(low, high, dim=1):
    return Interval(np.full(dim, float(low)), np.full(dim, float(high)))


def table(output, size=None, box=None, method="fast", max_size=None, **structure):
    """The proofs by `(metric, sizes)`."""
    net = net_of(output)
    proofs = prove(
        Structure(net, (), least_size=least_size(net), **structure),
        Domain(size, max_size, box),
        METRICS,
        method,
    )
    return {(proof.metric, proof.sizes): proof for proof in proofs}


def ratio(output, x, y, metric):
    x, y = (np.array(one, float).reshape(len(one), -1) for one in (x, y))
    net = net_of(output)
    change = np.linalg.norm(evaluate(net, x[None]) - evaluate(net, y[None]))
    return change / exact_distances(x, y, [metric])[0]


def _grouped(kind, size, eps=0.0):
    return lambda x, rng: make(ops.Grouped(kind, size, eps), dense(x, 6, rng), name=kind)


def _twice(combine):
    return lambda x, rng: combine(dense(x, 4, rng), dense(x, 4, rng))


def _positive(x):
    return make(ops.Scale(np.ones(x.width), np.full(x.width, 0.5)), act(x, "sigmoid"))


def _where(x, rng):
    condition = make(ops.Const(np.array([1.0, 0, 1, 0])))
    return make(ops.Where(), spread(condition, x.order), dense(x, 4, rng), dense(x, 4, rng))


LAYERS = {
    **{
        kind: lambda x, rng, kind=kind: act(dense(x, 4, rng), kind)
        for kind in ("relu", "gelu", "tanh", "sigmoid", "abs", "sin", "hardswish", "exp")
    },
    "unbiased": lambda x, rng: act(dense(x, 4, rng, bias=False)),
    "leaky": lambda x, rng: act(dense(x, 4, rng), "leaky_relu", -0.3),
    "clip": lambda x, rng: act(dense(x, 4, rng), "clip", -0.5, 0.5),
    "square": lambda x, rng: binary("mul", x, x),
    "scale": lambda x, rng: make(ops.Scale(rng.normal(size=x.width), rng.normal(size=x.width)), x),
    "select": lambda x, rng: make(ops.Select(rng.integers(x.width, size=4)), x),
    "residual": lambda x, rng: binary("add", x, dense(act(dense(x, 4, rng)), x.width, rng)),
    "concat": lambda x, rng: concat(x, act(dense(x, 2, rng))),
    "gated product": _twice(lambda a, b: binary("mul", act(a, "tanh"), act(b, "sigmoid"))),
    "mul": _twice(lambda a, b: binary("mul", a, b)),
    "div": _twice(lambda a, b: binary("div", a, _positive(b))),
    "max": _twice(lambda a, b: binary("max", a, b)),
    "min": _twice(lambda a, b: binary("min", a, b)),
    "matmul": _twice(lambda a, b: make(ops.MatrixProduct(1, 2, 2, 2), a, b)),
    "where": _where,
    **{
        f"grouped {kind}": _grouped(kind, 3)
        for kind in (
            "sum",
            "mean",
            "max",
            "min",
            "product",
            "logsumexp",
            "norm",
            "softmax",
            "log_softmax",
            "sort",
        )
    },
    **{kind: _grouped(kind, 3, 0.3) for kind in ("layer_norm", "rms_norm", "l2_normalize")},
}
"""Each takes a node and a generator, and keeps the order."""


def _softmax_pool(x, rng, axis):
    weights = make(ops.SetSoftmax(axis), dense(x, x.width, rng))
    return pool(binary("mul", weights, x), "sum", axis=axis)


POOLS = {
    **{
        kind: lambda x, rng, axis, kind=kind: pool(x, kind, axis=axis)
        for kind in ("sum", "mean", "max", "min", "logsumexp", "product")
    },
    "std": lambda x, rng, axis: pool(x, "std", axis=axis, eps=1e-3),
    "sample std": lambda x, rng, axis: pool(x, "std", axis=axis, ddof=1),
    "top": lambda x, rng, axis: make(ops.SortPool((-1, -2), axis), x),
    "ends": lambda x, rng, axis: make(ops.SortPool((0, -1), axis), x),
    "ranks": lambda x, rng, axis: make(ops.SortPool((0, 1, -2), axis), x),
    "attention": lambda x, rng, axis: attend(dense(x, 1, rng), x, axis),
    "heads": lambda x, rng, axis: attend(dense(x, 2, rng), x, axis),
    "softmax": _softmax_pool,
    "mean and max": lambda x, rng, axis: concat(pool(x, "mean", axis=axis), pool(x, "max", axis=axis)),
}


def _pick(options, rng):
    return list(options.values())[rng.integers(len(options))]


def random_network(rng, dim=2):
    """Layers, then perhaps a pooled value spread back or a layer on pairs, then a pool and a head."""
    x = elements(dim)
    for _ in range(rng.integers(3)):
        x = _pick(LAYERS, rng)(x, rng)
    shape = rng.integers(5)
    if shape == 1:
        x = _pick(LAYERS, rng)(concat(x, spread(_pick(POOLS, rng)(x, rng, 0))), rng)
    elif shape == 2:
        x = _pick(POOLS, rng)(_pick(LAYERS, rng)(concat(*pairs(x)), rng), rng, int(rng.integers(2)))
    x = _pick(POOLS, rng)(x, rng, 0)
    if shape == 3:
        x = concat(x, act(make(ops.Count()), "log"))
    return _pick(LAYERS, rng)(x, rng) if rng.random() < 0.6 else x


def awkward_pairs(rng, count, box, largest, dim=2):
    """Pairs that are near, share or repeat elements, touch the origin or the walls, or differ in size."""
    low, high = (-3.0, 3.0) if box is None else (box.low, box.high)
    for _ in range(count):
        pool_of = np.clip(
            rng.uniform(low, high, (4, dim)) * rng.choice([0, 0.05, 1, 1, 9], (4, 1)), low, high
        )
        x = pool_of[rng.integers(4, size=largest if rng.random() < 0.6 else rng.integers(1, largest + 1))]
        kind = rng.integers(4)
        y = x.copy() if kind < 2 else pool_of[rng.integers(4, size=rng.integers(1, largest + 1))]
        if kind == 3 and len(x) > 1:
            y = x[1:].copy()
        moved = slice(0, 1) if kind == 0 else slice(None)
        y[moved] += rng.choice([1e-3, 0.1]) * rng.normal(size=y[moved].shape)
        yield x, np.clip(y, low, high)
