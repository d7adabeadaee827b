"""Proves by linear bound propagation that the output for one set stays where it should."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet
from setaudit.network.rewrite.fusion import fused
from setaudit.network.rewrite.passes import lower
from setaudit.proofs.certify.coupled import Coupled, feeds_back, shares_moves, values_in
from setaudit.proofs.certify.edits import Edits, Grid, Latents
from setaudit.proofs.certify.enclosure import OutputEnclosure, directions
from setaudit.proofs.certify.mixing import CentringMap, range_after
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
_PER_ENTRY = 100
"""The work on each number in a block of `Coupled`, in multiplications."""
_BISECTIONS = 8
_RADIUS_PRECISION = 0.03
CELL_WORK = {"fast": 4e8, "tight": 3e9, "exhaustive": 3e10}
"""At each level, the multiplications that enclosing the box of added elements may take, once."""

Tuner = Callable[[Attempt], None]
Turner = Callable[[Region, Node], Floats | None]
"""Proposes the axes along which an output is enclosed, if more than a box is wanted."""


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
        self,
        net: SetNet,
        scale: Floats,
        box: Interval,
        tokens: Floats | None = None,
        level: str = "tight",
        precision: float = 0.0,
    ) -> None:
        self._scale, self._box, self._tokens = scale, box, tokens
        self.coupled = _lowered(fused, net)
        """The network as `Coupled` takes it."""
        self.is_core = not net.output.order and all(node.order < 2 for node in net.nodes)
        try:
            self.net = _lowered(lower, net) if self.is_core else self.coupled
            """The network in core operations, if `is_core`."""
        except NoCertificate:
            self.net, self.is_core = self.coupled, False
        self._cell_work, self._context = CELL_WORK[level], Propagation(0, 0, precision=precision)
        self._source: tuple[Hashable, Latents] | None = None

    def check(self, threat: Threat, size: int) -> None:
        """Raise `NoCertificate` if propagation does not apply to this threat, for sets up to this size."""
        if threat.uncertified:
            raise NoCertificate(threat.uncertified)
        if isinstance(threat, Edit) and (not self.is_core or self.net.before_pools is None):
            cause = "A pooled value is fed back to the elements" if self.is_core else "The elements interact"
            if sorts := [node for node in self.net.nodes if isinstance(node.op, ops.SortPool)]:
                cause = f"Node {sorts[0].name} sorts the set"
            raise NoCertificate(
                f"{'The output has a value for each element' if self.net.output.order else cause}, so bound "
                "propagation covers only moved elements, not added or removed ones."
            )
        if isinstance(threat, Move) and not self._ways_to_move(size):
            raise TooMuchWork(
                f"Sets of {size:,} elements are too large for bound propagation through this model. "
                "Use --points to take fewer."
            )

    def work(self, sizes: Ints) -> float:
        """Roughly the multiplications of a quick proof for sets of these sizes, overheads included."""
        per_set = self._weights(order=0) * self._widest + 2e6 * len(self.net.nodes)
        total = float(self._work_per_element * sizes.sum() + per_set * len(sizes))
        for size, count in (
            zip(*np.unique(sizes, return_counts=True), strict=True) if self._is_coupled else ()
        ):
            shared = size * shares_moves(self.coupled, int(size), len(self._scale))
            values = sum(values_in(node, int(size)) for node in self.coupled.nodes)
            total += count * values * (64 + shared * len(self._scale)) * _PER_ENTRY
        return total

    def surplus(self, claim: SetClaim, threat: Threat, tune: Tuner | None = None) -> float:
        """A lower bound on the least entry of `rows @ y - limits` under `threat`. Above 0, the claim holds.

        `tune` may offer slopes if the default ones do not suffice.
        """
        return float(self.surpluses(claim, threat, tune).min())

    def surpluses(self, claim: SetClaim, threat: Threat, tune: Tuner | None = None) -> Floats:
        """A lower bound on each entry of `rows @ y - limits`. The work ends once all are above 0."""
        best, attempts = np.full(len(claim.rows), -np.inf), []
        with np.errstate(all="ignore"):
            for region, output in self._regions(claim, threat):
                attempts.append(Attempt(region, output, claim.rows, claim.limits))
                if (best := np.maximum(best, attempts[-1].surplus)).min() > 0:
                    return best
            for attempt in attempts if tune else ():
                attempt.record(np.arange(len(best)), best)
                with suppress(Unbounded):
                    tune(attempt)  # type: ignore[misc]
                if (best := np.maximum(best, attempt.surplus)).min() > 0:
                    break
        return best

    def enclosure(
        self, claim: SetClaim, threat: Threat, turn: Turner, tune: Tuner | None = None
    ) -> OutputEnclosure | None:
        """Where the output can be under `threat`. Of the claim, only the set and its context are used."""
        with np.errstate(all="ignore"):
            if not (regions := list(self._regions(claim, threat))):
                return None
            ranges = [region.ranges[output] for region, output in regions]
            box = reduce(lambda first, other: first.within(other.low, other.high), ranges)
            if (axes := turn(*regions[0])) is None:
                return OutputEnclosure(box)
            rows = -directions(len(axes)) @ axes
            attempts = [Attempt(region, output, rows, np.zeros(len(rows))) for region, output in regions]
            if tune:
                with suppress(Unbounded):
                    tune(max(attempts, key=lambda attempt: attempt.surplus.sum()))
            spare = regions[0][0].context.rounding * np.abs(axes).sum(axis=0) @ box.magnitude
            return OutputEnclosure(box, axes, spare - np.max([one.surplus for one in attempts], axis=0))

    def kept_elements(self, claim: SetClaim, threat: Move) -> Bools:
        """Which elements keep their class, for an output with scores for each element.

        Here `rows` has a 1 at each element's class, whose score must lead by the element's entry of `limits`.
        """
        with np.errstate(all="ignore"):
            for region, output in self._regions(claim, threat):
                rivals = CentringMap(claim.rows[:, None], axis=2)
                leads = -range_after(rivals, region.forms[output], region.context.rounding).high
                proved = (leads > claim.limits[:, None]) | (claim.rows > 0)
                elements, classes = np.nonzero(~proved)
                if 0 < len(elements) * self._largest(len(claim.points)) <= MAX_VALUES:
                    rows = np.zeros((len(elements), *claim.rows.shape))
                    rows[np.arange(len(rows)), elements] = (
                        claim.rows[elements] - np.eye(output.width)[classes]
                    )
                    least = region.quick_bound(output, rows)
                    proved[elements, classes] = np.isfinite(least) & (least > claim.limits[elements])
                return np.asarray(proved.all(axis=1))
        return np.zeros(len(claim.points), dtype=bool)

    def _context_of(self, claim: SetClaim, threat: Threat) -> Propagation:
        """What the rules need to know of this set and threat."""
        size = len(claim.points)
        after = threat.size_after(size) or size
        terms = max(_LEAST_TERMS, self._largest(max(size, after)), *(node.width for node in self.net.nodes))
        return replace(self._context, size=after, elements=size, rounding=terms * _PER_TERM, held=claim.held)

    def radius(self, claim: SetClaim, margin: float, known: float, guess: float) -> float:
        """A radius of at least `known` that the quick proof certifies, near the largest such.

        `margin` is the surplus of the set as it is.
        """
        if not margin > 0:
            return known
        safe, unsafe = (0.0, margin), (np.inf, -np.inf)
        tried = max(guess, known)
        for _ in range(_BISECTIONS):
            if not progress.time_left():
                break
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

    def _largest(self, size: int) -> int:
        return max(values_in(node, size) for net in (self.net, self.coupled) for node in net.nodes)

    @cached_property
    def _is_coupled(self) -> bool:
        """Whether `Coupled` has anything to add to `Moves`."""
        fuses = any(
            isinstance(node.op, ops.Fused | ops.SetSoftmax | ops.Grouped) for node in self.coupled.nodes
        )
        return fuses or not self.is_core or feeds_back(self.coupled)

    def _ways_to_move(self, size: int) -> list[tuple[type[Coupled] | type[Moves], SetNet]]:
        """The regions that apply to sets of this size and fit in memory, the tighter one first."""
        ways = [(Coupled, self.coupled)] * self._is_coupled + [(Moves, self.net)] * self.is_core
        moves = int(np.count_nonzero(self._scale))
        return [
            (way, net)
            for way, net in ways
            if max(_numbers(node, size, moves) for node in net.nodes) <= MAX_VALUES
        ]

    def _regions(self, claim: SetClaim, threat: Threat) -> Iterator[tuple[Region, Node]]:
        """Each relaxation of the threat in which all values have finite ranges, and its output."""
        context = self._context_of(claim, threat)
        if not isinstance(threat, Move):
            with suppress(Unbounded):
                yield self._edits(claim, threat, context), self.net.output
            return
        for way, net in self._ways_to_move(len(claim.points)):
            with suppress(Unbounded):
                yield way(net, claim.points, threat.radius * self._scale, context), net.output

    def _edits(self, claim: SetClaim, threat: Threat, context: Propagation) -> Edits:
        assert isinstance(threat, Edit)
        dropped, added = threat.on(len(claim.points))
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


def _numbers(node: Node, size: int, moves: int) -> int:
    """The size of the largest array that relaxing the node takes. A weighted mean has one for its terms."""
    terms = 4 * size * isinstance(node.op, ops.WeightedMean | ops.NeighbourMax | ops.SortPool)
    return values_in(node, size) * max(node.order * moves, terms)


def _lowered(spelling: Callable[[SetNet], SetNet], net: SetNet) -> SetNet:
    """The network in this spelling. Raises `NoCertificate`, naming the node, if it has none."""
    try:
        return spelling(net)
    except ops.Unsupported as error:
        name = error.node.name if error.node else "?"
        raise NoCertificate(f"Bound propagation stops at node {name}, which {error}.") from None


def _next_radius(safe: tuple[float, float], unsafe: tuple[float, float], margin: float) -> float:
    """Where a straight line through the known surpluses meets 0, kept well inside the bracket."""
    if np.isinf(unsafe[0]):
        return safe[0] * float(np.clip(margin / max(margin - safe[1], 1e-300), 1.1, 8))
    share = safe[1] / (safe[1] - unsafe[1])
    return safe[0] + (unsafe[0] - safe[0]) * float(np.clip(1.1 * share, 0.15, 0.9))
