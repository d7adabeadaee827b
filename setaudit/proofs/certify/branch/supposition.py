"""Splits a region in two: where a row of the claim holds, and where it does not. Only the second needs work.

If the row is nearly proved, that part is a small cap of the region. Values range over much less there, so
their relaxations are tighter, which shrinks the cap again. The row holds once the cap is shown to be empty.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.proofs.certify.region import Attempt, StepSlopes

_BARELY = float(np.finfo(np.float64).tiny)
"""A contradiction shows that the surplus is positive, but not how large it is."""


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """Where `row @ y <= limit`, `c @ x >= c @ x + m * (row @ y - limit)` for every multiplier `m >= 0`."""

    row: Floats
    limit: float
    scale: Floats
    """For each channel of `x`, the multiplier at a slope of 0.5. Not negative."""

    def start(self, rows: int) -> Floats:
        return np.full((rows, 1), 0.5)

    def size(self, *inputs: Interval) -> Floats:
        return inputs[0].magnitude + 6 * self.scale * (
            np.abs(self.row) @ inputs[1].magnitude + abs(self.limit)
        )

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[Sequence[Floats], Floats]:
        slope = 0.5 if slopes is None else slopes[:, 0]
        multipliers = np.abs(coefficients) @ self.scale * (0.6 * slope / (1.1 - slope))
        return [coefficients, multipliers[:, None] * self.row], -multipliers * self.limit

    def replay(self, coefficients: Floats, slopes: Floats, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return x, (y @ self.row - self.limit)[:, None]


class Supposition(Attempt):
    """One row of an attempt, on a copy of its region whose ranges need hold only where that row fails."""

    def __init__(self, whole: Attempt, row: int) -> None:
        self._whole, self._row, self._stand_ins = whole, np.array([row]), {}
        region, rows, limits = copy(whole.region), whole.rows[self._row], whole.limits[self._row]
        region.ranges, region.steps = dict(region.ranges), dict(region.steps)
        region.forms, region.sizes = dict(region.forms), dict(region.sizes)
        super().__init__(region, whole.output, rows, limits)
        span = -region.quick_bound(self.output, np.vstack([rows, -rows])).sum()
        for source in dict.fromkeys(one.inputs[0] for one in region.steps if len(one.inputs) == 1):
            if not source.order:
                self._stand_ins[source] = Node(ops.Op(), (source, self.output), source.width, 0)
                scale = np.abs(region.ranges[source].span) / max(abs(span), _BARELY)
                region.steps[self._stand_ins[source]] = Lagrangian(rows[0], float(limits[0]), scale)

    def stand_in(self, source: Node) -> Node:
        """The same value, whose bounds may use that the row fails."""
        return self._stand_ins[source]

    def narrow(self, node: Node, channels: Ints, signs: Floats, slopes: StepSlopes) -> None:
        """A range that is empty is a contradiction too."""
        super().narrow(node, channels, signs, slopes)
        if np.any(self.region.ranges[node.inputs[0]].span < 0):
            self.record(np.array([0]), np.array([_BARELY]))

    def record(self, which: Ints, surplus: Floats) -> None:
        """Outside the cap, all that is known is that the row holds."""
        super().record(which, surplus)
        self._whole.record(self._row, np.minimum(self.surplus, _BARELY))


def supposing(attempt: Attempt, row: int) -> Attempt:
    """The attempt on the part of the region where this row fails."""
    if row not in attempt.parts:
        attempt.parts[row] = Supposition(attempt, row)
    return attempt.parts[row]
