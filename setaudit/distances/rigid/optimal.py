"""Optimal matchings: of small sets by trying every permutation, and of sets in the plane at any size."""

import cmath
import heapq
import math
from dataclasses import dataclass, field
from functools import cache
from itertools import permutations

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.distances.rigid.fit import fit_orders, match

MAX_SIZE = 8
_FIRST_BATCH = 32
_FIRST_ANGLES = 4
_TOLERANCE = 1e-14
"""A corner that is within this share of |x||y| beyond the best z is rounding error."""


@cache
def _all_orders(size: int) -> Ints:
    return np.array(list(permutations(range(size))), dtype=np.int64)


@cache
def _all_pairs(size: int) -> Ints:
    """For each permutation, where the upper triangle lies in the flattened, permuted matrix."""
    rows, columns = np.triu_indices(size, 1)
    orders = _all_orders(size)
    return orders[:, rows] * size + orders[:, columns]


def best_procrustes_order(x: Floats, y: Floats, proper: bool) -> Ints:
    """The optimal matching of centred sets. Fastest when both lie on their principal axes.

    The squared distance is at least |x|^2 + |y|^2 - 2 |M|_* for M = x^T y[order], and the nuclear norm is
    at most the sum of M's row norms, or of its column norms. That spares most permutations their SVD.
    """
    orders = _all_orders(len(x))
    squares = np.stack([x.T @ column[orders].T for column in y.T]) ** 2
    nuclear = np.minimum(np.sqrt(squares.sum(axis=0)).sum(axis=0), np.sqrt(squares.sum(axis=1)).sum(axis=0))
    floors = (1 - 1e-13) * ((x**2).sum() + (y**2).sum()) - 2 * nuclear

    best, least = orders[0], np.inf
    waiting, batch = np.arange(len(orders)), _FIRST_BATCH
    while len(waiting):
        waiting = waiting[np.argpartition(floors[waiting], min(batch, len(waiting) - 1))]
        tried, waiting = orders[waiting[:batch]], waiting[batch:]
        values = fit_orders(x, y, tried, proper)[1]
        if values.min() < least:
            best, least = tried[values.argmin()], values.min()
        waiting, batch = waiting[floors[waiting] < least**2], 2 * batch
    return best.copy()


def best_gromov_order(within_x: Floats, within_y: Floats) -> Ints:
    """The permutation under which two distance matrices differ least."""
    size = len(within_x)
    gaps = within_y.ravel()[_all_pairs(size)] - within_x[np.triu_indices(size, 1)]
    return _all_orders(size)[np.abs(gaps).sum(axis=1).argmin()].copy()


@dataclass(frozen=True)
class _Support:
    """The matching whose z reaches farthest at this angle."""

    angle: float
    z: complex
    order: Ints


@dataclass(frozen=True, order=True)
class _Corner:
    """Where two neighbouring support lines meet. Corners sort from the farthest."""

    negative_reach: float
    angle: float
    low: _Support = field(compare=False)
    high: _Support = field(compare=False)
    y: Floats = field(compare=False)


def best_planar_order(x: Floats, y: Floats, proper: bool) -> Ints:
    """The optimal matching of centred planar sets. Reflections add the hull of `y`'s mirror image.

    With centred points as complex numbers, a matching gives z = sum conj(x_i) y_order(i), and the squared
    distance is |x|^2 + |y|^2 - 2|z|. One assignment at angle t finds the z that reaches farthest in that
    direction, which is a support line of the convex hull of all z. The lines form a polygon around the hull.
    Its farthest corner is cut off until none lies beyond the best z found, which is then optimal.
    """
    corners: list[_Corner] = []
    found: list[_Support] = []
    for image in [y] if proper else [y, y * [1, -1]]:
        ring = [_support(x, image, math.tau * k / _FIRST_ANGLES) for k in range(_FIRST_ANGLES)]
        ring.append(_Support(math.tau, ring[0].z, ring[0].order))
        found += ring
        for k in range(_FIRST_ANGLES):
            _push_corner(corners, ring[k], ring[k + 1], image)

    best = max(found, key=lambda support: abs(support.z))
    slack = _TOLERANCE * np.linalg.norm(x) * np.linalg.norm(y)
    while corners and -corners[0].negative_reach > abs(best.z) + slack:
        corner = heapq.heappop(corners)
        cut = _support(x, corner.y, corner.angle)
        best = max(best, cut, key=lambda support: abs(support.z))
        _push_corner(corners, corner.low, cut, corner.y)
        _push_corner(corners, cut, corner.high, corner.y)
    return best.order


def _support(x: Floats, y: Floats, angle: float) -> _Support:
    cos, sin = math.cos(angle), math.sin(angle)
    order = match(x, y @ np.array([[cos, -sin], [sin, cos]]))
    products = x.T @ y[order]
    return _Support(angle, complex(np.trace(products), products[0, 1] - products[1, 0]), order)


def _push_corner(corners: list[_Corner], low: _Support, high: _Support, y: Floats) -> None:
    """Queue the corner between two lines, unless every direction between them reaches less than one."""
    width = high.angle - low.angle
    along = ((high.z - low.z) * cmath.rect(1, -high.angle)).real / math.sin(width)
    corner = low.z * cmath.rect(1, -low.angle) + 1j * along
    angle = low.angle + cmath.phase(corner)
    if low.angle < angle < high.angle:
        heapq.heappush(corners, _Corner(-abs(corner), angle, low, high, y))
