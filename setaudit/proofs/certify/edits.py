"""The region in which some elements are removed, and others added from a known source."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet
from setaudit.proofs.certify.region import Region, RelaxedNetwork
from setaudit.proofs.certify.rules import Propagation
from setaudit.proofs.certify.zonotope import Zonotope, reach

CHUNK_VALUES = 1 << 21
"""Roughly how many numbers one array may hold while cells are propagated or searched."""
_GRID_ROUNDING = 2.0**-46
"""Covers the rounding of the centres, as a share of the box's magnitude."""


@dataclass(frozen=True, eq=False)
class Grid:
    """Equal boxes that together hold every element that may be added. A half-width of 0 makes them points."""

    centres: Floats
    half_widths: Floats

    @classmethod
    def covering(cls, box: Interval, most: float) -> "Grid":
        """A grid over `box`, made by halving its longest side again and again."""
        sides, counts = box.high - box.low, np.ones(len(box.low), dtype=np.int64)
        centres = ((box.low + box.high) / 2)[None]
        while sides.max() > 0 and 2 * len(centres) <= most:
            feature = int(np.argmax(sides / counts))
            counts[feature] *= 2
            shift = np.eye(len(sides))[feature] * sides[feature] / (2 * counts[feature])
            centres = np.concatenate([centres - shift, centres + shift])
        return cls(
            centres, sides / (2 * counts) + (sides > 0) * _GRID_ROUNDING * np.maximum(-box.low, box.high)
        )

    @classmethod
    def at(cls, points: Floats) -> "Grid":
        return cls(points, np.zeros(points.shape[1]))


class Latents:
    """What the elements in some cells can hand to each pool."""

    def __init__(self, net: SetNet, cells: Grid, context: Propagation) -> None:
        self.cells = cells
        nodes = net.before_pools or (net.input,)
        unknowns = 1 + (np.count_nonzero(cells.half_widths) + 16 if cells.half_widths.any() else 0)
        chunk = max(1, CHUNK_VALUES // (unknowns * max(node.width for node in nodes)))
        self.ranges: dict[Node, Interval] = {}
        self.forms: dict[Node, list[Zonotope]] = {}
        """For sum and mean pools only: a max pool needs just the range."""
        for start in range(0, len(cells.centres), chunk):
            centres = cells.centres[start : start + chunk]
            part = _relaxed(net, Grid(centres, cells.half_widths), context)
            for pool in net.pools:
                self._extend(pool, part)

    def _extend(self, pool: Node, part: RelaxedNetwork) -> None:
        found = part.ranges[pool.inputs[0]]
        found = Interval(found.low.min(axis=0), found.high.max(axis=0))
        self.ranges[pool] = found.hull(self.ranges.get(pool, found))
        if not is_max(pool):
            self.forms.setdefault(pool, []).append(part.forms[pool.inputs[0]])

    def least(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        """A lower bound on each row's sum over the pools for one element, and the worst cell's centre."""
        bounds = []
        for forms in zip(*(self.forms[pool] for pool in coefficients), strict=True):
            total = np.zeros(())
            unknowns: dict[Hashable, Floats] = {}
            for form, rows in zip(forms, coefficients.values(), strict=True):
                total = total + form.centre @ rows.T - form.slack @ np.abs(rows).T
                for key, block in form.blocks.items():
                    unknowns[key] = unknowns.get(key, 0.0) + block @ rows.T
            bounds.append(total - reach(unknowns, axis=0))
        by_cell = np.concatenate(bounds)
        worst = by_cell.argmin(axis=0)
        centres = {pool: np.concatenate([form.centre for form in self.forms[pool]]) for pool in coefficients}
        return by_cell.min(axis=0), {pool: values[worst] for pool, values in centres.items()}


def _relaxed(net: SetNet, cells: Grid, context: Propagation) -> RelaxedNetwork:
    assert net.before_pools is not None
    sides = cells.half_widths
    part = RelaxedNetwork(replace(context, elements=len(cells.centres), points=not sides.any()))
    part.start(net.input, cells.centres, {net.input: np.diag(sides)[sides > 0, None]} if sides.any() else {})
    for node in net.before_pools:
        if node is not net.input:
            part.visit(node)
    return part


def is_max(pool: Node) -> bool:
    """Whether the node is a max pool. The other core pools add up."""
    return isinstance(pool.op, ops.Pool) and pool.op.kind == "max"


class Edits(Region):
    """Exactly `dropped` elements of `points` go, and exactly `added` elements come from `source`.

    A sum loses its most favourable terms and gains copies of the least favourable element. A maximum stays
    between the value of rank `dropped + 1` and the largest value that any element can have.
    """

    def __init__(
        self,
        net: SetNet,
        points: Floats,
        dropped: int,
        added: int,
        source: Latents | None,
        context: Propagation,
    ) -> None:
        super().__init__(context, net.pools)
        self.net, self.dropped, self.added, self.source = net, dropped, added, source
        own = _relaxed(net, Grid.at(points), context)
        self.own = {pool: own.forms[pool.inputs[0]] for pool in self.pools}
        for pool in self.pools:
            self.ranges[pool] = self._range_of(pool)
        self.relax_all(node for node in net.nodes if not node.order and node not in self.ranges)

    def weight(self, pool: Node) -> float:
        """What one element counts for in a sum or mean."""
        return 1 / self.context.size if getattr(pool.op, "kind", "") == "mean" else 1.0

    def _range_of(self, pool: Node) -> Interval:
        own = self.own[pool].range
        lowest = np.sort(own.low, axis=0)[: len(own.low) - self.dropped]
        highest = np.sort(own.high, axis=0)[self.dropped :]
        if self.source is not None:
            new = self.source.ranges[pool].outwards(self.context.rounding)
            copies = 1 if is_max(pool) else self.added
            lowest, highest = np.vstack([lowest, copies * new.low]), np.vstack([highest, copies * new.high])
        if is_max(pool):
            return Interval(lowest.max(axis=0), highest.max(axis=0))
        return Interval(self.weight(pool) * lowest.sum(axis=0), self.weight(pool) * highest.sum(axis=0))

    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        return self.least_at_leaves(coefficients)[0]

    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        summed = {pool: rows for pool, rows in coefficients.items() if not is_max(pool)}
        total, attained = self._least_of_sums(summed) if summed else (np.zeros(()), {})
        for pool, rows in coefficients.items():
            if is_max(pool):
                attained[pool] = np.where(rows > 0, self.ranges[pool].low, self.ranges[pool].high)
                total = total + (rows * attained[pool]).sum(axis=1)
        return total, attained

    def _least_of_sums(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        weighted = {pool: rows * self.weight(pool) for pool, rows in coefficients.items()}
        own = [(rows, self.own[pool]) for pool, rows in weighted.items()]
        scores = np.sum([rows @ form.centre.T - np.abs(rows) @ form.slack.T for rows, form in own], axis=0)
        kept = np.ones_like(scores)
        if self.dropped:
            np.put_along_axis(kept, np.argsort(scores, axis=1)[:, -self.dropped :], 0.0, axis=1)
        total = (kept * scores).sum(axis=1)
        sums = {pool: kept @ self.own[pool].centre for pool in weighted}
        if self.source is not None:
            least, worst = self.source.least(weighted)
            total = total + self.added * least
            sums = {pool: sums[pool] + self.added * worst[pool] for pool in sums}
        return total, {pool: values * self.weight(pool) for pool, values in sums.items()}
