"""The lower bound of `distances.single.floor`, on matrices that are already in the buffer."""

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.distances.kernels.jit import inner
from setaudit.distances.kernels.lanes import FLOATS, least, load, minimum, splat, store, where
from setaudit.distances.kernels.layout import Records


def find_floors(pairs: Records, costs: Floats, counts: Ints, floats: Floats) -> None:
    """Write each pair's floor, in units of mass. Row `m`, the origin, holds what the smaller set lacks."""
    u, v, left = floats[0], floats[1], floats[2]
    for k in range(len(pairs)):
        pair = pairs[k]
        matrix, lacking = costs[pair.start :], 0
        for j in range(pair.n):
            lacking += counts[pair.y + j] * pair.y_mass
        for i in range(pair.m):
            lacking -= counts[pair.x + i] * pair.x_mass
        rows = pair.m + (lacking > 0)
        _minima(matrix, rows, pair.stride, u, v, left)
        rows_first = columns_first = 0.0
        for j in range(pair.n):
            rows_first += counts[pair.y + j] * pair.y_mass * left[j]
            columns_first += counts[pair.y + j] * pair.y_mass * v[j]
        for i in range(rows):
            mass = counts[pair.x + i] * pair.x_mass if i < pair.m else lacking
            rest = splat(np.inf)
            for j in range(0, pair.stride, FLOATS):
                rest = minimum(rest, load(matrix, i * pair.stride + j) - load(v, j))
            rows_first += mass * u[i]
            columns_first += mass * least(rest)
        pair.transport = rows_first if rows_first > columns_first else columns_first


@inner
def _minima(costs: Floats, rows: int, stride: int, u: Floats, v: Floats, left: Floats) -> None:
    """The least cost of each row and of each column, and each column's least of `costs - u`."""
    for i in range(rows):
        nearest = splat(np.inf)
        for j in range(0, stride, FLOATS):
            nearest = minimum(nearest, load(costs, i * stride + j))
        u[i] = least(nearest)
    for j in range(0, stride, FLOATS):
        nearest = rest = splat(np.inf)
        for i in range(rows):
            cost = load(costs, i * stride + j)
            nearest, rest = minimum(nearest, cost), minimum(rest, cost - u[i])
        store(v, j, where(nearest < np.inf, nearest, 0.0))
        store(left, j, rest)
