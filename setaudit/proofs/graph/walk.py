"""Applies the rules from the input to the output, which gives the bound for one cell of the table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from setaudit.distances.metric import Metric
from setaudit.network import ops
from setaudit.network.interval import Interval, Sizes, times
from setaudit.network.network import Node, SetNet, interval_of
from setaudit.network.rewrite.passes import expand, split_maxout, standard
from setaudit.proofs.chain.shapes import InfeasibleError
from setaudit.proofs.graph.coupling import Coupling, clearance, couplings, matching_at_equal_size
from setaudit.proofs.graph.reach import Chained, Norm, PaperNorm, Reach
from setaudit.proofs.graph.rules import RULES
from setaudit.proofs.graph.site import WHOLE, Change, NoBound, Site
from setaudit.proofs.proof import ALLOWANCE

PAPER, NORMS, CHAINS = "product of norms", "product of norms, by channel", "closed-form chain on the graph"
KINDS: dict[str, type[Reach]] = {PAPER: PaperNorm, NORMS: Norm, CHAINS: Chained}


@dataclass(frozen=True, eq=False)
class Walk:
    """The change of every node, for one coupling."""

    net: SetNet
    changes: dict[Node, Change]
    coupling: Coupling

    @cached_property
    def bound(self) -> float:
        """Infinite if the numbers overflow.

        Outputs for each element are two sets, measured like the inputs. They are paired as their elements
        are, so the distance is at most the elements' own term plus that of the whole set, which a matching
        counts once for each pair.
        """
        output, coupling = self.net.output, self.coupling
        radii = {term: reach.radius for term, reach in self.changes[output].items()}
        whole, pairs = radii.pop(WHOLE, 0.0), 1.0
        if output.order and coupling.metric.pads:
            pairs = coupling.sizes[1]
            if not coupling.same_size:
                raise NoBound(output, "unequal sizes", "gives an output to each unmatched element as well")
        radius = sum(radii.values()) + float(times(pairs, whole))
        return math.inf if math.isnan(radius) else radius

    def gains(self) -> dict[Node, float]:
        """The factor by which each node enlarges the greatest change among its inputs."""
        sizes = {node: sum(part.radius for part in change.values()) for node, change in self.changes.items()}
        before = {node: max((sizes[source] for source in node.inputs), default=0) for node in self.net.nodes}
        return {node: sizes[node] / size for node, size in before.items() if size}


class Walker:
    """Walks one network under any coupling, and shares what does not depend on the coupling."""

    def __init__(self, net: SetNet) -> None:
        self.net = net
        self._ranges: dict[object, dict[Node, Interval]] = {}
        self._starts: dict[type[Reach], Reach] = {}

    def ranges(self, coupling: Coupling) -> dict[Node, Interval]:
        box = coupling.box
        key = coupling.sizes, box and (box.low.tobytes(), box.high.tobytes())
        if key not in self._ranges:
            self._ranges[key] = self.net.intervals(box, coupling.sizes)
        return self._ranges[key]

    def walk(self, coupling: Coupling, kind: type[Reach]) -> Walk:
        """Raises `NoBound` at the first node that no rule gets past."""
        net, ranges = self.net, self.ranges(coupling)
        padding = self._at_origin(coupling) if coupling.pads else {}

        def rule(node: Node, *changes: Change) -> Change:
            if type(node.op) not in RULES:
                raise NoBound(node, "opaque", str(node.op.refusal("Lipschitz")))
            inputs = tuple(ranges[source] for source in node.inputs)
            at = Site(
                node, coupling, kind, inputs, ranges[node], padding.get(node.inputs[-1]) if inputs else None
            )
            return RULES[type(node.op)](at, node.op, *changes)

        start = self._starts.setdefault(kind, kind.ball(1.0, net.input.width))
        return Walk(net, net.forward(rule, {net.input: {0: start}}), coupling)

    def _at_origin(self, coupling: Coupling) -> dict[Node, Interval]:
        """The range of each per-element value at an element that is 0, whatever the others are."""
        ranges = self.ranges(coupling)

        def rule(node: Node, *inputs: Interval) -> Interval:
            by_set = node.order != 1 or isinstance(node.op, ops.OverSet)
            return ranges[node] if by_set else interval_of(node, inputs, coupling.sizes)

        found = self.net.forward(rule, {self.net.input: Interval.of(0.0, 0.0, self.net.input.width)})
        return {node: interval for node, interval in found.items() if node.order == 1}


@dataclass(frozen=True)
class Outcome:
    """A bound with the walk that gave it, or the node that stopped the walk."""

    upper: float = math.inf
    walk: Walk | None = None
    obstacle: NoBound | None = None
    """None with an infinite `upper` means that the numbers overflowed."""


def graph_bound(net: SetNet, metric: str, sizes: Sizes, box: Interval | None, method: str) -> Outcome:
    """The least bound over the metric's couplings and both spellings of a maxout. `method` is in `KINDS`."""
    with np.errstate(all="ignore"):
        found = [
            one
            for walker in _walkers(net)
            for one in _outcomes(walker, Metric(metric), sizes, box, KINDS[method])
        ]
    return min(found, key=lambda outcome: outcome.upper)


@lru_cache(maxsize=2)
def _walkers(net: SetNet) -> list[Walker]:
    stacked = standard(net.rewrite(_expanded))
    return [Walker(one) for one in dict.fromkeys([stacked, stacked.rewrite(split_maxout)])]


def _expanded(node: Node) -> Node | None:
    """An operation without a rule is bounded through its expansion, if it has one."""
    if type(node.op) in RULES or isinstance(node.op, ops.Input):
        return None
    try:
        return expand(node)
    except ops.Unsupported:
        return None


def _outcomes(
    walker: Walker, metric: Metric, sizes: Sizes, box: Interval | None, kind: type[Reach]
) -> Iterator[Outcome]:
    for coupling in couplings(metric, sizes, box):
        yield _walked(walker, coupling, kind)
    if metric.pads and sizes[0] < sizes[1] and clearance(box) and not walker.net.output.order:
        yield _by_range(walker, matching_at_equal_size(sizes, box), kind)


def _walked(walker: Walker, coupling: Coupling, kind: type[Reach]) -> Outcome:
    try:
        walk = walker.walk(coupling, kind)
        return Outcome(walk.bound * (1 + ALLOWANCE), walk)
    except NoBound as obstacle:
        return Outcome(obstacle=obstacle)
    except (InfeasibleError, OverflowError, np.linalg.LinAlgError):
        return Outcome()


def _by_range(walker: Walker, coupling: Coupling, kind: type[Reach]) -> Outcome:
    """Sets of different sizes are at least the box's clearance apart, and their outputs lie in one range."""
    equal = _walked(walker, coupling, kind)
    across = math.hypot(*walker.ranges(coupling)[walker.net.output].span) / clearance(coupling.box)
    return Outcome(max(equal.upper, across * (1 + ALLOWANCE)), equal.walk, equal.obstacle)
