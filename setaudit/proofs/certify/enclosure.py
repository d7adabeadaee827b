"""Bounds the Euclidean distance of an output from a point, given bounds on it in a few directions."""

from dataclasses import dataclass
from functools import cache
from itertools import permutations, product

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network.interval import Interval

JOINT = 3
"""So many axes are bounded together, along every sum and difference of them. The others have two ends."""
_ARITHMETIC = 1e-9


@cache
def _cones(dim: int) -> tuple[Floats, Ints]:
    """The vectors of -1, 0 and 1, and the edges of the cones that they cut space into.

    A cone holds the points whose entries have given signs, and a given order of absolute values.
    """
    edges = [
        np.cumsum(np.diag(signs)[list(order)], axis=0)
        for signs in product((1.0, -1.0), repeat=dim)
        for order in permutations(range(dim))
    ]
    vectors, index = np.unique(np.concatenate(edges) + 0.0, axis=0, return_inverse=True)
    return vectors, index.reshape(-1, dim)


def directions(width: int) -> Floats:
    """The directions of `OutputEnclosure.reach`, in terms of its axes."""
    joint = min(width, JOINT)
    rest = np.eye(width)[joint:]
    return np.vstack([np.pad(_cones(joint)[0], [(0, 0), (0, width - joint)]), rest, -rest])


@dataclass(frozen=True, eq=False)
class OutputEnclosure:
    """Every output `y` lies in `box`, and with `axes` has `directions @ axes @ y <= reach`."""

    box: Interval
    axes: Floats | None = None
    """Any square matrix will do. The bounds are best if its rows are the principal axes of the outputs."""
    reach: Floats | None = None

    def farthest(self, point: Floats) -> float:
        """The most that an output's distance from `point` can be.

        If `x` is a sum of a cone's edges with weights `a >= 0`, and `p` is where the planes of those edges
        meet, then `|x|^2 = a . (edges @ x) <= a . (edges @ p) = x . p`. So `|x| <= |p|`.
        """
        found = float(np.linalg.norm(np.maximum(self.box.high - point, point - self.box.low)))
        if self.axes is not None and self.reach is not None and np.isfinite(self.reach).all():
            rows, (vectors, cones) = directions(len(point)) @ self.axes, _cones(min(len(point), JOINT))
            reach = self.reach - rows @ point + 2.0**-40 * (np.abs(rows) @ np.abs(point))
            corners = np.diff(reach[cones], axis=1, prepend=0.0)
            rest = reach[len(vectors) :].reshape(2, -1).max(axis=0)
            shrinks = np.linalg.svd(self.axes, compute_uv=False)[-1] - _ARITHMETIC * np.abs(self.axes).max()
            if shrinks > 0:
                found = min(found, float(np.sqrt((corners**2).sum(axis=1).max() + rest @ rest) / shrinks))
        return found * (1 + _ARITHMETIC)

    def highest(self, row: Floats) -> float:
        """The most that `row @ y` can be."""
        found = float(row @ np.where(row > 0, self.box.high, self.box.low))
        if self.axes is not None and self.reach is not None:
            found = self.reach[(directions(len(row)) @ self.axes == row).all(axis=1)].min(initial=found)
        return float(found + 2.0**-40 * np.abs(row) @ self.box.magnitude)
