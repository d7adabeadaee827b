"""Procrustes matching and the hard Gromov-Wasserstein distance between two sets of equal size.

These are equations 1 and 2 of "Toward bilipshiz geometric models".
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist

from setaudit.arrays import Floats, Ints
from setaudit.distances.rigid import optimal
from setaudit.distances.rigid.fit import fit_orders, match, principal_frame
from setaudit.distances.rigid.gromov import gromov_cost, improve_order, shuffled_starts
from setaudit.distances.rigid.lower import procrustes_from_profiles, procrustes_from_spectra, profile_bound
from setaudit.distances.rigid.multistart import SCREEN_SIZE, descend, gromov_wasserstein_order, search_order
from setaudit.errors import InputError
from setaudit.options.common import RIGID_METRICS

_ROUNDING = 32 * float(np.finfo(np.float64).eps)
"""What centring and rotating may add to a coordinate, as a share of its size."""


@dataclass(frozen=True, eq=False)
class Alignment:
    """A distance and its motion: `x[i]` is near `rotation @ y[correspondence[i]] + translation`."""

    value: float
    """The distance if `exact`, else an upper bound that `correspondence` attains."""
    lower: float
    """A proved lower bound, equal to `value` if `exact`."""
    exact: bool
    rotation: Floats
    """For `hard-gw`, which needs no motion, the one that best fits the correspondence."""
    translation: Floats
    correspondence: Ints


def align(x: ArrayLike, y: ArrayLike, metric: str) -> Alignment:
    """The `procrustes`, `procrustes-proper` or `hard-gw` distance between two `[n, d]` sets.

    It is exact up to 8 points, for Procrustes on a line or in the plane, and whenever the lower bound
    rules out every other matching. A distance within float64 rounding of 0 is 0. Swapping the sets does
    not change the result.
    """
    first, second = _checked(x, y, metric)
    if first.tobytes() <= second.tobytes():
        return _align(first, second, metric)
    back = _align(second, first, metric)
    rotation, order = back.rotation.T, np.argsort(back.correspondence)
    return Alignment(back.value, back.lower, back.exact, rotation, -rotation @ back.translation, order)


def _checked(x: ArrayLike, y: ArrayLike, metric: str) -> tuple[Floats, Floats]:
    first, second = np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64)
    if metric not in RIGID_METRICS:
        raise InputError(f"{metric!r} is not a rigid-motion metric. Choose from {', '.join(RIGID_METRICS)}.")
    if first.ndim != 2 or first.shape[1:] != second.shape[1:] or not (first.size and second.size):
        raise InputError(
            f"{metric} needs non-empty [n, d] sets of the same width, not {first.shape} and {second.shape}."
        )
    if len(first) != len(second):
        raise InputError(
            f"{metric} matches points one to one, but the sets have {len(first)} and {len(second)} points. "
            f"Subsample them with --points {min(len(first), len(second))}, or use --metric emd."
        )
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise InputError(f"{metric} needs finite coordinates. Remove the points that hold NaN or infinity.")
    return first, second


def _align(x: Floats, y: Floats, metric: str) -> Alignment:
    """Solve on centred, unit-sized sets on their principal axes, and carry the answer back."""
    scale = np.ldexp(1.0, np.frexp(max(np.abs(x).max(), np.abs(y).max()))[1] - 1)
    x, y = x / scale, y / scale
    (a, axes_x), (b, axes_y) = principal_frame(_centred(x)), principal_frame(_centred(y))
    proper = metric == "procrustes-proper"
    noise = _ROUNDING * float(np.linalg.norm(x) + np.linalg.norm(y))

    if metric == "hard-gw":
        noise *= len(x) ** 1.5
        order, value, lower = _gromov(a, b, noise)
    else:
        order, value, lower = _procrustes(a, b, proper, noise)
    value = 0.0 if value <= noise else value
    exact = value == 0 or lower >= value
    lower = value if exact else max(lower - noise, 0.0)

    turn = np.eye(x.shape[1])
    turn[: a.shape[1], : a.shape[1]] = fit_orders(a, b, order, proper)[0]
    rotation = axes_x.T @ turn @ axes_y
    translation = scale * (x.mean(axis=0) - rotation @ y.mean(axis=0))
    return Alignment(float(scale * value), float(scale * lower), exact, rotation, translation, order)


def _centred(points: Floats) -> Floats:
    """Centred twice, because the mean of points far from the origin is itself rounded."""
    near = points - points.mean(axis=0)
    return near - near.mean(axis=0)


def _procrustes(x: Floats, y: Floats, proper: bool, noise: float) -> tuple[Ints, float, float]:
    """A matching, its distance, and a lower bound on that of every other matching."""

    def distance(order: Ints) -> float:
        return float(fit_orders(x, y, order, proper)[1])

    order = _optimal_order(x, y, proper)
    if order is not None:
        return order, distance(order), np.inf

    profiles = profile_bound(cdist(x, x), cdist(y, y), "sqeuclidean")
    order = profiles.order
    if distance(order) > max(noise, procrustes_from_profiles(profiles.runner_up, len(x))):
        order = search_order(x, y, proper, order)
    lower = max(procrustes_from_profiles(profiles.without(order), len(x)), procrustes_from_spectra(x, y))
    return order, distance(order), lower


def _optimal_order(x: Floats, y: Floats, proper: bool) -> Ints | None:
    """The optimal Procrustes matching, in the cases where it can be afforded."""
    size, dim = x.shape
    if dim == 1:
        orders = np.array([match(x, sign * y) for sign in (1, -1)])
        return orders[fit_orders(x, y, orders, proper)[1].argmin()]
    if size <= (optimal.MAX_SIZE if dim > 2 else 6):
        return optimal.best_procrustes_order(x, y, proper)
    if dim == 2:
        # Descent compares residuals, so it settles ties that are too close for |z| to show.
        return descend(x, y, optimal.best_planar_order(x, y, proper), proper)
    return None


def _gromov(x: Floats, y: Floats, noise: float) -> tuple[Ints, float, float]:
    """A matching, its cost, and a lower bound on that of every other matching."""
    within_x, within_y = cdist(x, x), cdist(y, y)

    def cost(order: Ints) -> float:
        return gromov_cost(within_x, within_y, order)

    if len(x) <= optimal.MAX_SIZE:
        order = optimal.best_gromov_order(within_x, within_y)
        return order, cost(order), np.inf

    profiles = profile_bound(within_x, within_y, "cityblock")
    order = profiles.order
    if cost(order) > max(noise, profiles.runner_up):
        starts = [order, _procrustes(x, y, False, 0.0)[0], *shuffled_starts(len(x))]
        if len(x) <= SCREEN_SIZE:
            starts.append(gromov_wasserstein_order(x, y))
        order = min((improve_order(within_x, within_y, start) for start in starts), key=cost)
    return order, cost(order), profiles.without(order)
