"""Cuts the ball in which each element moves into the cells of a mesh.

Elements move independently. So once each pool is bounded by a sum with one term for each element, each term
can be minimised over its own element's cells, and the pieces of different elements never multiply.

On a cell, each channel lies between two affine functions. The terms are concave in those, so their least
value is at a corner, and all that a bound needs is a table of the two functions at the mesh's vertices.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from itertools import product

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, ancestry
from setaudit.proofs.certify.branch import InvalidSplits
from setaudit.proofs.certify.edits import is_max
from setaudit.proofs.certify.moves import Moves
from setaudit.proofs.certify.region import Attempt, Region, RelaxedNetwork, Unbounded
from setaudit.proofs.certify.steps import GatherMap, LinearStep, MatrixMap
from setaudit.proofs.certify.zonotope import Zonotope, reach, through

SHARPNESS = 12.0
"""A rival's weight in the average is in proportion to `exp(SHARPNESS * slope)`."""
_BEYOND_ROUNDING = 1e-9
_BISECTIONS = 8
_BATCH = 16
_CORNERS = "corners"


class Mesh:
    """A bent grid of vertices `[m + 1, ..., m + 1, d]` whose cells cover the unit ball. A cell is the convex
    hull of its corners.

    Interpolating the vertices maps the cube continuously into the cells. If each face of the cube keeps to
    its own side of the origin and stays outside the ball, the map has degree 1 on the ball, and so covers it.
    """

    def __init__(self, grid: Floats) -> None:
        self.dim = grid.ndim - 1
        if self.dim < 1 or grid.shape[-1] != self.dim or min(grid.shape[:-1]) < 2:
            raise InvalidSplits("this is not a grid of vertices")
        self.vertices = grid.reshape(-1, self.dim).astype(np.float64, casting="safe")
        index = np.arange(len(self.vertices)).reshape(grid.shape[:-1])
        self.corners = corners_of(index)
        """The vertices `[2 ** d, cells]` of each cell."""
        faces = [(axis, end) for axis in range(self.dim) for end in (0, -1)]
        if not (np.isfinite(grid).all() and all(self._is_outside(index, *face) for face in faces)):
            raise InvalidSplits("the mesh leaves a part of the ball out")
        self.signs = reduce(np.kron, [np.array([[1.0, 1.0], [1.0, -1.0]])] * self.dim)
        self.terms = np.tensordot(self.signs, self.vertices[self.corners], 1) / len(self.signs)
        """Corner `v` of each cell is `signs[v] @ terms`, so the terms make a zonotope around the cell."""

    def _is_outside(self, index: Ints, axis: int, end: int) -> bool:
        """Each facet lies beyond the plane that touches the ball in the direction of the facet's centre."""
        corners = self.vertices[corners_of(np.asarray(index.take(end, axis)))]
        centres = corners.sum(axis=0)
        beyond = (corners * centres).sum(axis=-1) > (1 + _BEYOND_ROUNDING) * np.linalg.norm(centres, axis=-1)
        small = np.abs(corners).max() < 1 / np.sqrt(_BEYOND_ROUNDING * 1e3)
        return bool(small and beyond.all() and np.all(corners[..., axis] * (1 if end else -1) > 0))

    def at_vertices(self, form: Zonotope) -> Interval:
        """Tables `[width, vertices]`. Anywhere in a cell, one average of its corners bounds each channel."""
        own = {key: block for key, block in form.blocks.items() if key != _CORNERS}
        error, shape = form.slack + reach(own, axis=0), (self.corners.shape[1], form.centre.shape[-1])
        block = np.broadcast_to(form.blocks.get(_CORNERS, 0.0), (len(self.signs) - 1, *shape))
        values = form.centre + np.tensordot(self.signs[:, 1:], block, 1)
        low = np.full((len(self.vertices), shape[1]), np.inf)
        high = -low
        for corner, value in zip(self.corners, values, strict=True):
            low[corner] = np.minimum(low[corner], value - error)
            high[corner] = np.maximum(high[corner], value + error)
        return Interval(low.T, high.T)


def corners_of(index: Ints) -> Ints:
    """The entries `[corners, cells]` at the corners of each cell of a grid."""
    ends = product([slice(None, -1), slice(1, None)], repeat=np.ndim(index))
    return np.stack([np.asarray(index)[corner].reshape(-1) for corner in ends])


class MeshPool:
    """A pool, bounded by a sum over its pairs of an element and a channel. `pull` gives each element's term
    at each vertex.

    A sum is one already. A maximum is at least any average of its rivals, and at most
    `t + sum(relu(x_i - t))` for any level `t`. The slopes set each channel's level, then each pair's weight.
    """

    def __init__(self, pool: Node, size: int, pairs: Bools, table: Interval) -> None:
        """`pairs[element, channel]` says which can matter, and `table` has a row for each."""
        elements, channels = np.nonzero(pairs)
        self._weight = 1 / size if getattr(pool.op, "kind", "") == "mean" else 1.0
        self._others = pairs.sum(axis=0) - 1 if is_max(pool) else np.zeros(pool.width, dtype=int)
        order = np.lexsort((self._others[channels] > 0, elements))
        self._elements, self._table = elements[order], table[order]
        self._gather = GatherMap(channels[order], pool.width)
        self._contested = self._others[self._gather.index] > 0
        self._ends = np.searchsorted(2 * self._elements + self._contested, np.arange(2 * len(pairs) + 1))
        low, high = np.full((2, *pairs.shape), -np.inf if is_max(pool) else 0.0)
        low[pairs], high[pairs] = table.low.min(axis=1), table.high.max(axis=1)
        self._levels = Interval(low.max(axis=0), high.max(axis=0))
        self._sizes = 2 * self._gather.pull(self._table.magnitude.max(axis=1)) * (1 + self._others)
        self._default = np.concatenate([self._even_levels(), self._leads()])

    def _even_levels(self) -> Floats:
        """The levels that one rival exceeds, on average over the vertices."""
        height, rivals = np.full(len(self._others), 0.5), self._table.high[self._contested]
        above = np.zeros(len(self._contested))
        for step in 0.25 * 0.5 ** np.arange(_BISECTIONS):
            level = self._gather.push(self._levels.low + height * self._levels.span)
            above[self._contested] = (rivals > level[self._contested, None]).mean(axis=1)
            height += np.where(self._gather.pull(above) > 1, step, -step)
        return height

    def _leads(self) -> Floats:
        middle, best = self._table.low.mean(axis=1), np.full(len(self._others), -np.inf)
        np.maximum.at(best, self._gather.index, middle)
        behind = (self._gather.push(best) - middle) / np.maximum(self._gather.push(self._levels.span), 1e-300)
        return np.clip(1 - behind, 0, 1)

    def size(self, *inputs: Interval) -> Floats:
        return self._sizes

    def start(self, rows: int) -> Floats | None:
        return np.repeat(self._default[None], rows, axis=0) if self._contested.any() else None

    def _read(self, slopes: Floats | None) -> tuple[Floats, Floats]:
        """Each channel's level, and each pair's weight in the bound from below."""
        if slopes is None or not slopes.size:
            slopes = self._default[None]
        heights, weights = np.split(slopes, [len(self._others)], axis=1)
        weights = np.exp(SHARPNESS * weights)
        weights = weights / self._gather.push(self._gather.pull(weights))
        return self._levels.low + heights * self._levels.span, np.where(
            self._contested, weights, self._weight
        )

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[list[Floats], Floats]:
        (level, weights), spread = self._read(slopes), self._gather.push(coefficients)
        below, above = np.maximum(spread, 0) * weights, np.minimum(spread, 0) * self._weight
        floors, low, high = self._gather.push(level), self._table.low, self._table.high
        terms = np.zeros((len(coefficients), len(self._ends) // 2, low.shape[1]))
        for element, (a, b, c) in enumerate(
            zip(self._ends[:-1:2], self._ends[1::2], self._ends[2::2], strict=True)
        ):
            term = below[:, a:c] @ low[a:c] + above[:, a:b] @ high[a:b]
            if b < c:
                term += (above[:, None, b:c] @ np.maximum(high[b:c], floors[:, b:c, None]))[:, 0]
            terms[:, element] = term
        return [terms], -(np.minimum(coefficients, 0) * level) @ self._others

    def replay(self, coefficients: Floats, slopes: Floats, worst: Floats) -> tuple[Floats, Floats | None]:
        """`worst` is the vertex of each element."""
        (level, weights), total = self._read(slopes), self._gather.pull
        at = np.arange(len(self._elements)), worst.astype(int)[:, self._elements]
        low, high, floors = self._table.low[at], self._table.high[at], self._gather.push(level)
        over = ~self._contested | (high > floors)
        below = total(weights * low)
        above = self._weight * total(np.where(over, high, floors)) - self._others * level
        by_level = np.minimum(coefficients, 0) * (total(1.0 - over) - self._others)
        by_weight = self._gather.push(np.maximum(coefficients, 0)) * (low - self._gather.push(below))
        gradient = np.hstack([by_level, by_weight * self._contested]) if slopes.size else None
        return np.where(coefficients > 0, below, above), gradient


def rivals(moves: Moves, pool: Node) -> Bools:
    """`[elements, channels]`: where an element can have an effect on a channel of the pool."""
    found = moves.ranges[pool.inputs[0]]
    shape = len(moves.points), pool.width
    return np.broadcast_to(found.high >= found.low.max(axis=0) if is_max(pool) else True, shape)


def can_mesh(region: Region) -> bool:
    """Whether the region moves elements, and each passes through the network alone until it is pooled."""
    if not isinstance(region, Moves) or region.net.before_pools is None or not region.units.any():
        return False
    return bool(region.pools) and all(node.order <= 1 for node in region.net.nodes)


class MeshedMoves(Region):
    """The sets of `moves`. The leaves are the pools' inputs, as weights on each element's vertices."""

    def __init__(self, moves: Moves, mesh: Mesh) -> None:
        super().__init__(moves.context, moves.pools)
        self.moves, self._mesh = moves, mesh
        pairs = {pool: rivals(moves, pool) for pool in self.pools}
        involved = np.flatnonzero(np.any([found.any(axis=1) for found in pairs.values()], axis=0))
        tables = [self._tables(int(one), {pool: pairs[pool][one] for pool in pairs}) for one in involved]
        shape = len(involved), len(mesh.vertices)
        for pool in self.pools:
            self._pool(pool, pairs[pool][involved], [table[pool] for table in tables])
            self.ranges[pool.inputs[0]] = Interval(np.zeros(shape), np.ones(shape))
        self.relax_all(node for node in moves.net.nodes if not node.order and node not in self.ranges)

    def _tables(self, element: int, wanted: Mapping[Node, Bools]) -> dict[Node, Interval]:
        """A last affine layer is worked out only for the channels that are wanted."""
        moves, mesh, rounding = self.moves, self._mesh, self.context.rounding
        terms = mesh.terms @ np.diag(moves.units)[moves.units > 0]
        point = moves.points[element]
        spare = rounding * (np.abs(point) + moves.units * np.abs(mesh.vertices).max())
        part = RelaxedNetwork(replace(self.context, elements=terms.shape[1]))
        part.start(moves.net.input, point + terms[0], {_CORNERS: terms[1:]}, spare)
        tables = {}
        for pool, channels in wanted.items():
            (source,) = pool.inputs
            step = LinearStep([GatherMap(np.flatnonzero(channels), source.width)])
            if isinstance(source.op, ops.Affine) and isinstance(whole := moves.steps[source], LinearStep):
                sizes = np.broadcast_to(whole.terms, channels.shape)[channels]
                step = LinearStep(
                    [MatrixMap(source.op.weight[channels])], source.op.bias[channels], None, sizes
                )
                (source,) = source.inputs
            for node in ancestry([source]):
                if node not in part.ranges:
                    part.visit(node)
            tables[pool] = mesh.at_vertices(through(step, pool, [part.forms[source]], rounding))
        return tables

    def _pool(self, pool: Node, pairs: Bools, tables: Iterable[Interval]) -> None:
        table = Interval(*map(np.concatenate, zip(*((one.low, one.high) for one in tables), strict=True)))
        if not table.is_finite:
            raise Unbounded
        self.ranges[pool] = self.moves.ranges[pool]
        if is_max(pool):
            low, high = np.full((2, *pairs.shape), -np.inf)
            low[pairs], high[pairs] = table.low.min(axis=1), table.high.max(axis=1)
            self.ranges[pool] = self.ranges[pool].within(low.max(axis=0), high.max(axis=0))
            remaining = high >= low.max(axis=0)
            table, pairs = table[remaining[pairs]], remaining
        self.steps[pool] = MeshPool(pool, self.context.size, pairs, table)

    def visit(self, node: Node) -> None:
        """Keeps what is known from the whole balls."""
        super().visit(node)
        self.ranges[node] = self.ranges[node].within(
            self.moves.ranges[node].low, self.moves.ranges[node].high
        )

    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        terms = reduce(np.add, coefficients.values())
        worst = terms.argmin(axis=2)
        least = np.take_along_axis(terms, worst[..., None], axis=2).sum(axis=(1, 2))
        return least, dict.fromkeys(coefficients, worst.astype(np.float64))

    def quick_bound(self, node: Node, rows: Floats) -> Floats:
        """The bound with the default slopes."""
        starts = range(0, len(rows), _BATCH)
        return np.concatenate([self.full_bound(node, rows[start : start + _BATCH], {}) for start in starts])

    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        return self.moves.least_at_pools(coefficients)


def check_mesh(attempt: Attempt, grid: Floats) -> None:
    """Has the attempt go on in the cells of this mesh."""
    moves, mesh = attempt.region, Mesh(grid)
    if not (isinstance(moves, Moves) and can_mesh(moves) and mesh.dim == np.count_nonzero(moves.units)):
        raise InvalidSplits("the mesh does not fit this threat")
    attempt.region = MeshedMoves(moves, mesh)
    attempt.parts.clear()
    if len(short := np.flatnonzero(~(attempt.surplus > 0))):
        least = attempt.region.quick_bound(attempt.output, attempt.rows[short])
        attempt.record(short, least - attempt.limits[short])
