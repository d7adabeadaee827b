"""Proves by linear bound propagation that one set keeps its prediction."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.network import SetNet
from setaudit.proofs.certify.edits import Cells, Edits, Latents, element_nodes, pools_of
from setaudit.proofs.certify.lower import NoCertificate, lower
from setaudit.proofs.certify.moves import Moves
from setaudit.proofs.certify.propagate import Region, Unbounded
from setaudit.proofs.certify.rules import Context
from setaudit.proofs.certify.threats import Edited, Moved, Threat
from setaudit.threats.domain import Box
from setaudit.tuning.tighten import tight_bound

MAX_VALUES = 1 << 25
"""The most numbers that one layer's form may hold for one set."""
_CELL_VALUES = 1 << 18
"""Cells times the width of the sum and mean pools, whose forms stay in memory."""
_MOST_CELLS = 1 << 15
_BISECTIONS = 8
_RADIUS_PRECISION = 0.03


class Level(NamedTuple):
    """How much work a proof may take, in multiplications."""

    cells: float
    """For enclosing the box of added elements, once."""
    ranges: float
    """See `tight_bound`."""


LEVELS = {"fast": Level(4e8, 0), "tight": Level(3e9, 1e6), "exhaustive": Level(3e10, np.inf)}


@dataclass(frozen=True, eq=False)
class Subject:
    """One set, whose predicted class must stay more than `clearance` above every other."""

    points: Floats
    prediction: int
    clearance: float
    held: Mapping[str, Floats] = field(default_factory=dict)


class Certifier:
    """`net` gives class scores. Added elements lie in `box`, or are among `tokens` if there are any."""

    def __init__(
        self, net: SetNet, scale: Floats, box: Box, tokens: Floats | None = None, level: str = "tight"
    ) -> None:
        self.net, self._scale, self._box, self._tokens = lower(net), scale, box, tokens
        self._level, self._context = LEVELS[level], Context(0, 0)
        self._source: tuple[Hashable, Latents] | None = None

    def check(self, threat: Threat, size: int) -> None:
        """Raise `NoCertificate` if propagation does not apply to this threat, for sets up to this size."""
        if isinstance(threat, Edited):
            element_nodes(self.net)
        elif size * np.count_nonzero(self._scale) * self._widest > MAX_VALUES:
            raise NoCertificate(
                f"Sets of {size:,} elements are too large for bound propagation through this model. "
                "Use --points to take fewer."
            )

    def work(self, sizes: Ints) -> float:
        """Roughly the multiplications of a quick proof for sets of these sizes, overheads included."""
        per_set = self._weights(order=0) * self._widest + 2e6 * len(self.net.nodes)
        return float(self._work_per_element * sizes.sum() + per_set * len(sizes))

    def surplus(self, subject: Subject, threat: Threat, tight: bool = False) -> float:
        """A lower bound on the least margin under `threat`, less the clearance. Above 0, the set is safe."""
        classes = np.eye(self.net.output.width)
        rows = np.delete(classes[subject.prediction] - classes, subject.prediction, axis=0)
        try:
            with np.errstate(all="ignore"):
                region = self._region(subject, threat)
                bounds = region.quick_bound(self.net.output, rows)
                order = np.argsort(bounds)
                unproved = order[~(bounds[order] > subject.clearance)]
                if tight and len(unproved):
                    goal, work = subject.clearance, self._level.ranges
                    bounds[unproved] = tight_bound(region, self.net.output, rows[unproved], goal, work)
        except Unbounded:
            return -np.inf
        return float(np.nan_to_num(bounds.min() - subject.clearance, nan=-np.inf, posinf=-np.inf))

    def radius(self, subject: Subject, margin: float, known: float, guess: float) -> float:
        """A radius of at least `known` that the quick proof certifies, near the largest such."""
        if not margin > subject.clearance:
            return known
        safe, unsafe = (0.0, margin - subject.clearance), (np.inf, -np.inf)
        tried = max(guess, known)
        for _ in range(_BISECTIONS):
            surplus = self.surplus(subject, Moved(tried))
            if surplus > 0:
                safe = tried, surplus
            else:
                unsafe = tried, surplus
            if unsafe[0] <= (1 + _RADIUS_PRECISION) * max(safe[0], known):
                break
            tried = _next_radius(safe, unsafe, margin)
        return max(safe[0], known)

    def _weights(self, order: int) -> int:
        layers = [node.op for node in self.net.nodes if node.order == order]
        return sum(op.weight.size for op in layers if isinstance(op, ops.Affine))

    @property
    def _work_per_element(self) -> int:
        return (self._weights(order=1) + 16 * self._widest) * (len(self._scale) + 12)

    @property
    def _widest(self) -> int:
        return max((node.width for node in self.net.nodes if node.order), default=1)

    def _region(self, subject: Subject, threat: Threat) -> Region:
        size = len(subject.points)
        context = replace(self._context, size=threat.size_after(size), elements=size, held=subject.held)
        if isinstance(threat, Moved):
            return Moves(self.net, subject.points, threat.radius * self._scale, context)
        dropped, added = threat.on(size)
        source = None
        if added:
            source = (
                Latents(self.net, Cells.at(subject.points), context) if threat.copies else self._new(context)
            )
        return Edits(self.net, subject.points, dropped, added, source, context)

    def _new(self, context: Context) -> Latents:
        """What an added element can contribute. It is kept until the context that elements see changes."""
        seen = [node.op for node in element_nodes(self.net)]
        key = (
            [
                context.held[op.name].tobytes()
                for op in seen
                if isinstance(op, ops.Held) and op.name in context.held
            ],
            [context.size for op in seen if isinstance(op, ops.Count)],
        )
        if self._source is None or self._source[0] != repr(key):
            self._source = repr(key), Latents(self.net, self._cells(shared=not any(key)), context)
        return self._source[1]

    def _cells(self, shared: bool) -> Cells:
        if self._tokens is not None:
            return Cells.at(self._tokens)
        summed = sum(pool.width for pool in pools_of(self.net) if getattr(pool.op, "kind", "") != "max")
        in_memory = _CELL_VALUES // max(summed, 1) * 3 // max(3, len(self._scale))
        most = min(_MOST_CELLS, in_memory, self._level.cells / self._work_per_element)
        return Cells.covering(self._box, most if shared else most / 16)


def _next_radius(safe: tuple[float, float], unsafe: tuple[float, float], margin: float) -> float:
    """Where a straight line through the known surpluses meets 0, kept well inside the bracket."""
    if np.isinf(unsafe[0]):
        return safe[0] * float(np.clip(margin / max(margin - safe[1], 1e-300), 1.1, 8))
    share = safe[1] / (safe[1] - unsafe[1])
    return safe[0] + (unsafe[0] - safe[0]) * float(np.clip(1.1 * share, 0.15, 0.9))
