"""The region in which some elements are removed, and others added from a known source."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, ancestry
from setaudit.proofs.certify.forms import Form, reach
from setaudit.proofs.certify.lower import NoCertificate
from setaudit.proofs.certify.propagate import Region, Relaxation
from setaudit.proofs.certify.rules import Context
from setaudit.proofs.certify.steps import Range
from setaudit.threats.domain import Box

CHUNK_VALUES = 1 << 21
"""Roughly how many numbers one array may hold while cells are propagated or searched."""


@dataclass(frozen=True, eq=False)
class Cells:
    """Equal boxes that together hold every element that may be added. A half-width of 0 makes them points."""

    centres: Floats
    half_widths: Floats

    @classmethod
    def covering(cls, box: Box, most: float) -> "Cells":
        """A grid over `box`, made by halving its longest side again and again."""
        sides, counts = box.high - box.low, np.ones(len(box.low), dtype=np.int64)
        centres = ((box.low + box.high) / 2)[None]
        while sides.max() > 0 and 2 * len(centres) <= most:
            feature = int(np.argmax(sides / counts))
            counts[feature] *= 2
            shift = np.eye(len(sides))[feature] * sides[feature] / (2 * counts[feature])
            centres = np.concatenate([centres - shift, centres + shift])
        return cls(centres, sides / (2 * counts))

    @classmethod
    def at(cls, points: Floats) -> "Cells":
        return cls(points, np.zeros(points.shape[1]))


def pools_of(net: SetNet) -> list[Node]:
    return [node for node in net.nodes if isinstance(node.op, ops.Pool)]


def element_nodes(net: SetNet) -> tuple[Node, ...]:
    """Everything before the pools. Raises `NoCertificate` unless it treats each element alone."""
    nodes = ancestry(pool.inputs[0] for pool in pools_of(net))
    if any(isinstance(node.op, ops.Pool) for node in nodes):
        raise NoCertificate(
            "A pooled value is fed back to the elements, so bound propagation covers only moved elements, "
            "not added or removed ones."
        )
    return nodes


class Latents:
    """What the elements in some cells can hand to each pool."""

    def __init__(self, net: SetNet, cells: Cells, context: Context) -> None:
        nodes = element_nodes(net)
        unknowns = 1 + (np.count_nonzero(cells.half_widths) + 16 if cells.half_widths.any() else 0)
        chunk = max(1, CHUNK_VALUES // (unknowns * max(node.width for node in nodes)))
        self.ranges: dict[Node, Range] = {}
        self.forms: dict[Node, list[Form]] = {}
        """For sum and mean pools only: a max pool needs just the range."""
        for start in range(0, len(cells.centres), chunk):
            centres = cells.centres[start : start + chunk]
            part = _relaxed(net, nodes, Cells(centres, cells.half_widths), context)
            for pool in pools_of(net):
                self._extend(pool, part)

    def _extend(self, pool: Node, part: Relaxation) -> None:
        low, high = part.ranges[pool.inputs[0]]
        if pool in self.ranges:
            low, high = np.vstack([low, self.ranges[pool].low]), np.vstack([high, self.ranges[pool].high])
        self.ranges[pool] = Range(low.min(axis=0), high.max(axis=0))
        if not _is_max(pool):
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


def _relaxed(net: SetNet, nodes: tuple[Node, ...], cells: Cells, context: Context) -> Relaxation:
    part = Relaxation(replace(context, elements=len(cells.centres)))
    sides = cells.half_widths
    blocks = {net.input: np.diag(sides)[sides > 0, None]} if sides.any() else {}
    part.start(net.input, Form(cells.centres, blocks, np.zeros_like(cells.centres)))
    for node in nodes:
        if node is not net.input:
            part.visit(node)
    return part


def _is_max(pool: Node) -> bool:
    return isinstance(pool.op, ops.Pool) and pool.op.kind == "max"


class Edits(Region):
    """Exactly `dropped` elements of `points` go, and exactly `added` elements come from `source`.

    A sum loses its most favourable terms and gains copies of the least favourable element. A maximum stays
    between the value of rank `dropped + 1` and the largest value that any element can have.
    """

    def __init__(
        self, net: SetNet, points: Floats, dropped: int, added: int, source: Latents | None, context: Context
    ) -> None:
        super().__init__(context)
        self._dropped, self._added, self._source = dropped, added, source
        self.pools = pools_of(net)
        own = _relaxed(net, element_nodes(net), Cells.at(points), context)
        self._own = {pool: own.forms[pool.inputs[0]].centre for pool in self.pools}
        for pool in self.pools:
            self.ranges[pool] = self._range_of(pool)
        self.relax_all(node for node in net.nodes if not node.order and node not in self.ranges)

    def _weight(self, pool: Node) -> float:
        return 1 / self.context.size if getattr(pool.op, "kind", "") == "mean" else 1.0

    def _range_of(self, pool: Node) -> Range:
        ordered = np.sort(self._own[pool], axis=0)
        lowest, highest = ordered[: len(ordered) - self._dropped], ordered[self._dropped :]
        if self._source is not None:
            new = self._source.ranges[pool]
            copies = 1 if _is_max(pool) else self._added
            lowest, highest = np.vstack([lowest, copies * new.low]), np.vstack([highest, copies * new.high])
        if _is_max(pool):
            return Range(lowest.max(axis=0), highest.max(axis=0))
        return Range(self._weight(pool) * lowest.sum(axis=0), self._weight(pool) * highest.sum(axis=0))

    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        return self.least_at_leaves(coefficients)[0]

    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        summed = {pool: rows for pool, rows in coefficients.items() if not _is_max(pool)}
        total, attained = self._least_of_sums(summed) if summed else (np.zeros(()), {})
        for pool, rows in coefficients.items():
            if _is_max(pool):
                attained[pool] = np.where(rows > 0, *self.ranges[pool])
                total = total + (rows * attained[pool]).sum(axis=1)
        return total, attained

    def _least_of_sums(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        weighted = {pool: rows * self._weight(pool) for pool, rows in coefficients.items()}
        scores = np.sum([rows @ self._own[pool].T for pool, rows in weighted.items()], axis=0)
        kept = np.ones_like(scores)
        if self._dropped:
            np.put_along_axis(kept, np.argsort(scores, axis=1)[:, -self._dropped :], 0.0, axis=1)
        total = (kept * scores).sum(axis=1)
        sums = {pool: kept @ self._own[pool] for pool in weighted}
        if self._source is not None:
            least, worst = self._source.least(weighted)
            total = total + self._added * least
            sums = {pool: sums[pool] + self._added * worst[pool] for pool in sums}
        return total, {pool: values * self._weight(pool) for pool, values in sums.items()}
