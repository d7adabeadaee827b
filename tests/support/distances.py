"""Reference distances that share no code with setaudit, and awkward sets to try them on."""

import math
from contextlib import contextmanager

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from setaudit import progress
from setaudit.data.collection import SetCollection
from setaudit.distances import engine, route
from setaudit.distances.transport import load_pot


def reference(x, y, metric):
    costs = cdist(x, y)
    if metric == "hausdorff":
        return max(costs.min(axis=0).max(), costs.min(axis=1).max())
    if metric == "matching":
        size = max(costs.shape)
        costs = cdist(*(np.pad(one, ((0, size - len(one)), (0, 0))) for one in (x, y)))
        return costs[linear_sum_assignment(costs)].sum()
    (m, n), scale = costs.shape, costs.max() or 1.0
    return load_pot().emd2(np.full(m, float(n)), np.full(n, float(m)), costs / scale) * scale / (m * n)


def replicated_emd(x, y):
    """EMD as an assignment, which stays accurate when the costs span many orders of magnitude."""
    size = math.lcm(len(x), len(y))
    return reference(x.repeat(size // len(x), axis=0), y.repeat(size // len(y), axis=0), "matching") / size


def reference_table(a, b, metric):
    return np.array([[reference(x, y, metric) for y in b] for x in a])


KINDS = {
    "normal": lambda rng, n: rng.normal(size=(n, 3)),
    "line": lambda rng, n: rng.normal(size=(n, 1)),
    "ties": lambda rng, n: rng.integers(0, 4, size=(n, 2)),
    "constant": lambda rng, n: np.full((n, 2), rng.integers(2)),
    "repeated words": lambda rng, n: np.random.default_rng(0).normal(size=(30, 300))[
        rng.integers(30, size=n)
    ],
    "far offset": lambda rng, n: 1e9 + rng.normal(size=(n, 20)),
    "far apart": lambda rng, n: 1e3 * rng.normal(size=3) + rng.normal(size=(n, 3)),
    "outliers": lambda rng, n: rng.standard_cauchy(size=(n, 2)) ** 3,
    "tiny": lambda rng, n: 1e-14 * rng.normal(size=(n, 3)),
}


def collection(kind, sizes, seed=0):
    rng = np.random.default_rng(seed)
    return SetCollection.from_sets([KINDS[kind](rng, n) for n in sizes])


def force_route(monkeypatch, name):
    """Send every job to the `kernels` or to the `libraries`."""

    def choose(m, n, pairs, dim, metrics):
        return route.kernels_for(metrics, m, n) if name == "kernels" else ()

    monkeypatch.setattr(engine, "choose_kernels", choose)


def on_progress(react):
    """Call `react(done, total)` whenever the engine finishes a block."""

    @contextmanager
    def listener(label, total):
        done = []

        def advance(steps):
            done.append(steps)
            if label == "Distances":
                react(sum(done), total)

        yield advance

    return progress.listening(listener)
