"""Proves by linear bound propagation that the output for one set stays where it should."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.network.rewrite.passes import lower
from setaudit.proofs.certify.edits import Edits, Grid, Latents
from setaudit.proofs.certify.moves import Moves
from setaudit.proofs.certify.region import Attempt, Region, Unbounded
from setaudit.proofs.certify.rules import Propagation
from setaudit.threats.threat import Edit, Move, Threat

MAX_VALUES = 1 << 25
"""The most numbers that one layer's zonotope may hold for one set."""
_CELL_VALUES = 1 << 18
"""Grid times the width of the sum and mean pools, whose zonotopes stay in memory."""
_MOST_CELLS = 1 << 15
_PER_TERM, _LEAST_TERMS = 2.0**-51, 1 << 11
"""A sum errs by at most a quarter of this share of its terms' absolute values, for each term."""
_BISECTIONS = 8
_RADIUS_PRECISION = 0.03
CELL_WORK = {"fast": 4e8, "tight": 3e9, "exhaustive": 3e10}
"""At each level, the multiplications that enclosing the box of added elements may take, once."""

Tuner = Callable[[Attempt], None]


class NoCertificate(Exception):
    """Bound propagation does not apply. The message is a sentence that says why."""


class TooMuchWork(NoCertificate):
    """Bound propagation applies, but is not tried."""


@dataclass(frozen=True, eq=False)
class SetClaim:
    """One set, whose output `y` must keep `rows @ y > limits`."""

    points: Floats
    rows: Floats
    limits: Floats
    held: Mapping[str, Floats] = field(default_factory=dict)


class Certifier:
    """Moves are in units of `scale`. Added elements lie in `box`, or are among `tokens` if there are any."""

    def __init__(
        self, net: SetNet, scale: Floats, box: Interval, tokens: Floats | None = None, level: str = "tight"
    ) -> None:
        self.net, self._scale, self._box, self._tokens = in_core_operations(net), scale, box, tokens
        self._cell_work, self._context = CELL_WORK[level], Propagation(0, 0)
        self._source: tuple[Hashable, Latents] | None = None

    def check(self, threat: Threat, size: int) -> None:
        """Raise `NoCertificate` if propagation does not apply to this threat, for sets up to this size."""
        if threat.uncertified:
            raise NoCertificate(threat.uncertified)
        if isinstance(threat, Edit) and self.net.before_pools is None:
            raise NoCertificate(
                "A pooled value is fed back to the elements, so bound propagation covers only moved "
                "elements, not added or removed ones."
            )
        if isinstance(threat, Move) and size * np.count_nonzero(self._scale) * self._widest > MAX_VALUES:
            raise TooMuchWork(
                f"Sets of {size:,} elements are too large for bound propagation through this model. "
                "Use --points to take fewer."
            )

    def work(self, sizes: Ints) -> float:
        """Roughly the multiplications of a quick proof for sets of these sizes, overheads included."""
        per_set = self._weights(order=0) * self._widest + 2e6 * len(self.net.nodes)
        return float(self._work_per_element * sizes.sum() + per_set * len(sizes))

    def surplus(self, claim: SetClaim, threat: Threat, tune: Tuner | None = None) -> float:
        """A lower bound on the least entry of `rows @ y - limits` under `threat`. Above 0, the claim holds.

        `tune` may offer slopes if the default ones do not suffice.
        """
        try:
            with np.errstate(all="ignore"):
                attempt = Attempt(self._region(claim, threat), self.net.output, claim.rows, claim.limits)
                if tune and not attempt.surplus.min() > 0:
                    tune(attempt)
        except Unbounded:
            return -np.inf
        return float(attempt.surplus.min())

    def radius(self, claim: SetClaim, margin: float, known: float, guess: float) -> float:
        """A radius of at least `known` that the quick proof certifies, near the largest such.

        `margin` is the surplus of the set as it is.
        """
        if not margin > 0:
            return known
        safe, unsafe = (0.0, margin), (np.inf, -np.inf)
        tried = max(guess, known)
        for _ in range(_BISECTIONS):
            surplus = self.surplus(claim, Move(tried))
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

    def _region(self, claim: SetClaim, threat: Threat) -> Region:
        size = len(claim.points)
        after = threat.size_after(size) or size
        terms = max(_LEAST_TERMS, max(size, after) * self._widest, *(node.width for node in self.net.nodes))
        context = replace(
            self._context, size=after, elements=size, rounding=terms * _PER_TERM, held=claim.held
        )
        if isinstance(threat, Move):
            return Moves(self.net, claim.points, threat.radius * self._scale, context)
        assert isinstance(threat, Edit)
        dropped, added = threat.on(size)
        source = None
        if added:
            source = (
                Latents(self.net, Grid.at(claim.points), context) if threat.copies else self._new(context)
            )
        return Edits(self.net, claim.points, dropped, added, source, context)

    def _new(self, context: Propagation) -> Latents:
        """What an added element can contribute. It is kept until the context that elements see changes."""
        seen = [node.op for node in self.net.before_pools or ()]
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

    def _cells(self, shared: bool) -> Grid:
        if self._tokens is not None:
            return Grid.at(self._tokens)
        summed = sum(pool.width for pool in self.net.pools if getattr(pool.op, "kind", "") != "max")
        in_memory = _CELL_VALUES // max(summed, 1) * 3 // max(3, len(self._scale))
        most = min(_MOST_CELLS, in_memory, self._cell_work / self._work_per_element)
        return Grid.covering(self._box, most if shared else most / 16)


def in_core_operations(net: SetNet) -> SetNet:
    """The network as bound propagation takes it. Raises `NoCertificate`, naming the node, if it cannot."""
    if any(node.order > 1 for node in net.nodes):
        raise NoCertificate("Bound propagation does not cover models that work on pairs of elements.")
    try:
        return lower(net)
    except ops.Unsupported as error:
        name = error.node.name if error.node else "?"
        raise NoCertificate(f"Bound propagation stops at node {name}, which {error}.") from None


def _next_radius(safe: tuple[float, float], unsafe: tuple[float, float], margin: float) -> float:
    """Where a straight line through the known surpluses meets 0, kept well inside the bracket."""
    if np.isinf(unsafe[0]):
        return safe[0] * float(np.clip(margin / max(margin - safe[1], 1e-300), 1.1, 8))
    share = safe[1] / (safe[1] - unsafe[1])
    return safe[0] + (unsafe[0] - safe[0]) * float(np.clip(1.1 * share, 0.15, 0.9))
