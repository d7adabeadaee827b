"""Distances between two sets, on NumPy, SciPy and POT. Each library is imported only when it is needed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from setaudit.arrays import Bools, Floats
from setaudit.distances.costs import cost_matrix, safe_unit
from setaudit.distances.limits import check_set_sizes
from setaudit.distances.metric import Metric
from setaudit.distances.transport import assignment_cost, padded_assignment_cost, transport_cost
from setaudit.errors import InputError
from setaudit.options.common import METRICS, RIGID_METRICS

MATRIX_CELLS = 1 << 20
"""Larger pairs are searched without a full cost matrix."""
_TREE_WIDTH = 8
_STRIDE = 512
FLOORS = {"emd": "emd floor", "matching": "matching floor"}
"""Lower bounds that need no solver. The engine runs one as the only metric of its job."""


@dataclass(frozen=True)
class Distance:
    """The true distance lies in `[lower, value]`. When `exact`, it is `value`."""

    value: float
    lower: float
    exact: bool


@dataclass(frozen=True, eq=False)
class DistanceTable:
    """One metric's `Distance` for many pairs. The arrays may share memory, so copy before writing.

    Where a rigid metric meets sets of unequal size, `value` and `lower` are NaN and `exact` is false.
    So it is for a pair that the time limit left unsolved.
    """

    value: Floats
    lower: Floats
    exact: Bools
    finished: Bools | None = None
    """Which pairs were reached before the time limit. None if all were."""


def set_distance(x: ArrayLike, y: ArrayLike, metric: str) -> Distance:
    """The distance between two `[n, d]` sets. A rigid metric needs equal sizes."""
    x, y = _as_set(x, metric), _as_set(y, metric)
    check_metrics([metric])
    check_widths(x.shape[1], y.shape[1])
    check_set_sizes(len(x), len(y), [metric])
    if metric in RIGID_METRICS:
        return rigid_distance(x, y, metric)
    value = exact_distances(x, y, [metric])[0]
    check_finite(value)
    return Distance(value, value, True)


def rigid_distance(x: Floats, y: Floats, metric: str) -> Distance:
    """A distance that ignores rigid motions, between sets of one size."""
    from setaudit.distances.rigid.align import align

    found = align(x, y, metric)
    return Distance(found.value, found.lower, found.exact)


def exact_distances(x: Floats, y: Floats, metrics: Sequence[str]) -> list[float]:
    """Any of EMD, Hausdorff and matching distance between two valid sets, from one cost matrix."""
    unit = safe_unit(max(np.abs(x).max(), np.abs(y).max()))
    if unit != 1:
        x, y = x / unit, y / unit
    if len(x) > len(y):
        x, y = y, x
    if metrics[0] in FLOORS.values():
        return [floor(x, y, metrics[0]) * unit]
    if set(metrics) == {"hausdorff"}:
        return [hausdorff(x, y) * unit] * len(metrics)
    costs = cost_matrix(x, y)
    found = {"hausdorff": hausdorff_of(costs)} if "hausdorff" in metrics else {}
    if len(x) == len(y):
        found["matching"] = assignment_cost(costs)
        found["emd"] = found["matching"] / len(x)
    else:
        if "emd" in metrics:
            found["emd"] = transport_cost(costs)
        if "matching" in metrics:
            found["matching"] = padded_assignment_cost(costs, cost_matrix(np.zeros_like(y[:1]), y)[0])
    return [found[metric] * unit for metric in metrics]


def check_metrics(metrics: Sequence[str]) -> None:
    for metric in metrics:
        if metric not in METRICS:
            raise InputError(f"There is no metric '{metric}'. Choose from {', '.join(METRICS)}.")


def check_widths(first: int, second: int, source: str | None = None) -> None:
    where = f"{source}: " if source else ""
    if min(first, second) == 0:
        raise InputError(f"{where}the elements have no features. Token ids need a `table` of their vectors.")
    if first != second:
        raise InputError(
            f"{where}elements with {first} and with {second} features have no distance. "
            "Choose the same features from both with --columns."
        )


def check_finite(distances: ArrayLike) -> None:
    if np.isinf(distances).any():
        raise InputError("A distance is too large for float64. Scale the data down, or use --normalize.")


def _as_set(given: ArrayLike, metric: str) -> Floats:
    elements = np.asarray(given, dtype=np.float64)
    if metric == Metric.MATCHING and elements.ndim == 2 and len(elements) == 0:
        return np.zeros((1, elements.shape[1]))
    if elements.ndim != 2 or len(elements) == 0:
        raise InputError(f"A set is a non-empty [n, d] array, and this one has shape {elements.shape}.")
    if not np.isfinite(elements).all():
        raise InputError("A set holds NaN or infinity, so it has no distance. Remove those elements.")
    return elements


def hausdorff_of(costs: Floats) -> float:
    """The Hausdorff distance of two sets with this cost matrix."""
    return float(max(costs.min(axis=0).max(), costs.min(axis=1).max()))


def hausdorff(x: Floats, y: Floats) -> float:
    """The farthest that an element of either set is from the other set."""
    if len(x) * len(y) <= MATRIX_CELLS:
        return hausdorff_of(cost_matrix(x, y))
    # Repeats slow a tree down, and neighbours in file order delay the scan's early exit.
    shuffle = np.random.default_rng(0).permutation
    x, y = shuffle(np.unique(x, axis=0)), shuffle(np.unique(y, axis=0))
    directed = _by_tree if x.shape[1] <= _TREE_WIDTH else _by_scan
    return directed(y, x, directed(x, y, 0.0))


def _by_tree(x: Floats, y: Floats, farthest: float) -> float:
    """Look up exactly only those elements whose approximate neighbour is farther than any so far."""
    from scipy.spatial import KDTree

    tree = KDTree(y)
    at_most = tree.query(x, eps=3)[0]
    order = np.argsort(-at_most)
    for start in range(0, len(x), _STRIDE):
        if at_most[order[start]] <= farthest:
            break
        farthest = max(farthest, float(tree.query(x[order[start : start + _STRIDE]])[0].max()))
    return farthest


def _by_scan(x: Floats, y: Floats, farthest: float) -> float:
    """Drop each element as soon as it has a neighbour within the farthest distance so far."""
    for start in range(0, len(x), _STRIDE):
        rows = x[start : start + _STRIDE]
        nearest = np.full(len(rows), np.inf)
        for column in range(0, len(y), _STRIDE):
            nearest = np.minimum(nearest, cost_matrix(rows, y[column : column + _STRIDE]).min(axis=1))
            rows, nearest = rows[nearest > farthest], nearest[nearest > farthest]
            if not len(rows):
                break
        farthest = float(nearest.max(initial=farthest))
    return farthest


def floor(x: Floats, y: Floats, name: str) -> float:
    """The named floor of two sets, of which `x` is not the larger.

    Each row pays its least cost, and each column the least that is then left, or the other way round.
    That is a feasible dual solution, and on point clouds it is typically within 15% of the distance.
    """
    m, n = len(x), len(y)
    if name == FLOORS["emd"]:
        return _dual(cost_matrix(x, y), np.full(m, 1 / m), np.full(n, 1 / n))
    weights = np.append(np.ones(m), n - m)
    costs = cost_matrix(np.concatenate([x, np.zeros_like(x[:1])]), y)
    return _dual(costs[weights > 0], weights[weights > 0], np.ones(n))


def _dual(costs: Floats, supply: Floats, demand: Floats) -> float:
    u, v = costs.min(axis=1), costs.min(axis=0)
    rows_first = supply @ u + demand @ (costs - u[:, None]).min(axis=0)
    columns_first = demand @ v + supply @ (costs - v).min(axis=1)
    return float(max(rows_first, columns_first))
