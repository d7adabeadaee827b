"""A few numbers per set, from which a lower bound on any pair's distance follows at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import cost_matrix, norms, safe_unit
from setaudit.options.common import RIGID_METRICS

Part: TypeAlias = tuple[Floats, str]
"""Features, and the `cdist` metric that compares them."""
Views: TypeAlias = list[list[Part]]
"""Each view gives a lower bound: the Euclidean norm of its parts' distances."""
Describe: TypeAlias = Callable[[Floats], Views]

_BINS = 16
_AXES = 6
_RANDOM_FRAMES = 8
_ANCHORS = 48
_SAMPLED_ELEMENTS = 512
_ROUNDING = 1e-10
"""Taken off every bound, as a share of the data's extent, to cover the rounding of the features."""


@dataclass(frozen=True, eq=False)
class Sketch:
    views: Views
    """With one row of features for each set."""
    slack: float
    unit: float

    def lower(self, rows: slice, columns: slice) -> Floats:
        """A lower bound on the distance between each of the sets `rows` and each of the sets `columns`."""
        from scipy.spatial.distance import cdist

        squared = (
            sum(cdist(features[rows], features[columns], norm) ** 2 for features, norm in view)
            for view in self.views
        )
        return np.maximum(np.sqrt(reduce(np.maximum, squared)) - self.slack, 0.0) * self.unit


def sketch(sets: SetCollection, metric: str) -> Sketch:
    """The sketch of every set for one metric. Under a rigid metric it holds for sets of equal size."""
    unit = safe_unit(max(sets.rows.max(), -sets.rows.min()))
    rng = np.random.default_rng(0)
    picks = rng.integers(sets.offsets[-1], size=_SAMPLED_ELEMENTS)
    sample = sets.rows[picks if sets.tokens is None else sets.tokens[picks]] / unit
    # Matching is tied to the origin, and the rigid metrics round in proportion to the distance from it.
    origin = np.zeros(sets.dim) if metric in ("matching", *RIGID_METRICS) else sample.mean(axis=0)
    size = int(sets.sizes.max())
    describe, weight = _DESCRIBERS[metric](sample - origin, size, rng)
    views: Views = []
    extent = 0.0
    for index, one in enumerate(sets):
        moved = one / unit - origin
        extent = max(extent, float(norms(moved).max()))
        described = describe(moved)
        views = views or [[(np.empty((len(sets), len(f))), norm) for f, norm in view] for view in described]
        for view, parts in zip(views, described, strict=True):
            for (features, _), (row, _) in zip(view, parts, strict=True):
                features[index] = row
    return Sketch(views, _ROUNDING * extent * weight, unit)


def _emd(sample: Floats, size: int, rng: np.random.Generator) -> tuple[Describe, float]:
    """The mean length of a move is at least the length of its mean absolute components, in any frame.

    Each component is at least the 1-D Wasserstein distance along its axis. Beyond the principal axes only
    the means are compared. The length of an element is one more 1-Lipschitz axis.
    """
    principal = np.linalg.svd(sample, full_matrices=False)[2][:_AXES].T
    dim, rank = principal.shape
    frames = [principal]
    if 1 < dim == rank:
        frames += [np.eye(dim), *np.linalg.qr(rng.normal(size=(_RANDOM_FRAMES, dim, dim)))[0]]
    axes = np.hstack(frames)
    bins = min(_BINS, size)

    def describe(x: Floats) -> Views:
        along = _quantile_means(np.column_stack([x @ axes, norms(x)]), bins) / bins
        parts = [(row, "cityblock") for row in along]
        views = [parts[start : start + rank] for start in range(0, len(parts), rank)]
        if dim > rank:
            mean = x.mean(axis=0)
            views[0].append((mean - principal @ (mean @ principal), "euclidean"))
        return views

    return describe, 1.0


def _matching(sample: Floats, size: int, rng: np.random.Generator) -> tuple[Describe, float]:
    """Zeros added to both sets change nothing, and at a common size matching is that size times EMD."""
    emd = _emd(sample, size, rng)[0]

    def describe(x: Floats) -> Views:
        return emd(np.concatenate([x * size, np.zeros((size - len(x), x.shape[1]))]))

    return describe, size


def _hausdorff(sample: Floats, size: int, rng: np.random.Generator) -> tuple[Describe, float]:
    """The least and the greatest value of a 1-Lipschitz function move by at most the Hausdorff distance."""
    anchors = np.concatenate([sample[:_ANCHORS], 3 * sample[-_ANCHORS // 2 :]])

    def describe(x: Floats) -> Views:
        reach = cost_matrix(anchors, x)
        return [[(np.concatenate([reach.min(axis=1), reach.max(axis=1)]), "chebyshev")]]

    return describe, 3.0


def _procrustes(sample: Floats, size: int, rng: np.random.Generator) -> tuple[Describe, float]:
    """Neither the singular values nor the sorted norms of centred sets differ by more."""
    bins, rank = min(_BINS, size), min(size, sample.shape[1])

    def describe(x: Floats) -> Views:
        centred = x - x.mean(axis=0)
        singular = np.linalg.svd(centred, compute_uv=False)
        radial = _quantile_means(norms(centred)[:, None], bins)[0] * np.sqrt(len(x) / bins)
        return [[(np.pad(singular, (0, rank - len(singular))), "euclidean")], [(radial, "euclidean")]]

    return describe, np.sqrt(size)


def _gromov(sample: Floats, size: int, rng: np.random.Generator) -> tuple[Describe, float]:
    """No matching pairs the two lists of inner distances more closely than sorting does."""
    bins = 2 * _BINS

    def describe(x: Floats) -> Views:
        inner = cost_matrix(x, x).reshape(-1, 1)
        return [[(_quantile_means(inner, bins)[0] * len(inner) / bins, "cityblock")]]

    return describe, size**2


def _quantile_means(values: Floats, bins: int) -> Floats:
    """`[column, bin]`: each quantile function averaged over equal bins. Averaging widens no gap."""
    ordered = np.sort(values, axis=0)
    whole, part = np.divmod(np.arange(bins + 1) * len(values), bins)
    sums = np.concatenate([np.zeros_like(ordered[:1]), np.cumsum(ordered, axis=0)])
    integral = sums[whole] + (part / bins)[:, None] * ordered[np.minimum(whole, len(values) - 1)]
    return np.diff(integral, axis=0).T * (bins / len(values))


_DESCRIBERS = {
    "emd": _emd,
    "matching": _matching,
    "hausdorff": _hausdorff,
    "procrustes": _procrustes,
    "procrustes-proper": _procrustes,
    "hard-gw": _gromov,
}
"""Each gives a function that describes one set, and how the distance scales with one element's move."""
