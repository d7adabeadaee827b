"""Relaxes a network node by node, and pulls linear bounds back through the relaxations."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, backward
from setaudit.proofs.certify.rules import Propagation, is_curved, relax
from setaudit.proofs.certify.steps import LinearStep, Rectifier, Relaxation, dot
from setaudit.proofs.certify.zonotope import Zonotope, through

StepSlopes = Mapping[Node, Floats]
"""The slopes of each step that does not keep its default."""


class Unbounded(Exception):
    """Some value has no finite range in this region, so nothing is proved about it."""


@dataclass(frozen=True)
class LinearBound:
    """`sum(rows * value) >= constant + sum(leaves[node] * value of node)` for each row, but for rounding."""

    constant: Floats
    leaves: dict[Node, Floats]
    passed: dict[Node, Floats]
    """The coefficients on each node that was relaxed on the way, last node first."""


class RelaxedNetwork:
    """The ranges, steps and zonotopes of the nodes visited so far."""

    def __init__(self, context: Propagation) -> None:
        self.context = context
        self.ranges: dict[Node, Interval] = {}
        self.steps: dict[Node, Relaxation] = {}
        self.forms: dict[Node, Zonotope] = {}

    def start(
        self, node: Node, centres: Floats, blocks: Mapping[object, Floats], slack: Floats | float = 0.0
    ) -> None:
        """Says where the elements are."""
        self.forms[node] = Zonotope.of(centres, blocks, slack, self.context.rounding)
        self.ranges[node] = self.forms[node].range

    def visit(self, node: Node) -> None:
        """Relaxes `node` on the ranges that its inputs have now."""
        step, found = relax(node, self.context, *(self.ranges[source] for source in node.inputs))
        self.steps[node] = step
        if node.order and self.context.points:
            self.forms[node] = self._boxed(found)
        elif node.order:
            line = step.parallel if isinstance(step, Rectifier) else step
            assert isinstance(line, LinearStep)
            inputs = [self.form_into(node, source) for source in node.inputs]
            self.forms[node] = through(line, node, inputs, self.context.rounding, self.context.unknowns)
            if not is_curved(node):
                known = self.forms[node].range
                found = found.within(known.low, known.high)
        if not found.is_finite:
            raise Unbounded
        self.ranges[node] = found

    def form_into(self, node: Node, source: Node) -> Zonotope:
        """The zonotope of `source` as `node` sees it. A pooled value is known only by its range."""
        return self.forms[source] if source.order else self._boxed(self.ranges[source])

    def _boxed(self, found: Interval) -> Zonotope:
        return Zonotope.of(found.centre, {}, found.radius, self.context.rounding)


class Region(RelaxedNetwork, ABC):
    """Every set that an attacker may make of one set."""

    def __init__(self, context: Propagation, pools: Sequence[Node]) -> None:
        super().__init__(context)
        self.pools = pools
        self._narrowed: set[Node] = set()
        self.sizes: dict[Relaxation, Floats] = {}

    @abstractmethod
    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        """A quick lower bound on each row's `sum(coefficients[pool] * pool)`."""

    @abstractmethod
    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        """The same for the nodes that have no step, with values of theirs that attain it."""

    def relax_all(self, nodes: Iterable[Node]) -> None:
        """Visits each node, after narrowing the pooled values that it is sensitive to."""
        for node in nodes:
            if is_curved(node) or isinstance(node.op, ops.Spread):
                for source in node.inputs:
                    self._narrow(source, signs_only=getattr(node.op, "kind", "") == "relu")
            self.visit(node)

    def quick_bound(self, node: Node, rows: Floats) -> Floats:
        """A lower bound on `rows @ value`, for a node after the pools."""
        bound = self.pull(node, rows, {}, self.pools)
        return self._rounded_down(bound) + (self.least_at_pools(bound.leaves) if bound.leaves else 0.0)

    def full_bound(self, node: Node, rows: Floats, slopes: StepSlopes) -> Floats:
        """A lower bound on `rows @ value`, pulled back to the region itself. It holds for any `slopes`."""
        valid = {}
        for one, values in slopes.items():
            if (default := self.steps[one].start(len(rows))) is not None:
                valid[one] = np.clip(values, 0, 1, out=default)
        bound = self.pull(node, rows, valid)
        return self._rounded_down(bound) + (self.least_at_leaves(bound.leaves)[0] if bound.leaves else 0.0)

    def pull(self, node: Node, rows: Floats, slopes: StepSlopes, stops: Collection[Node] = ()) -> LinearBound:
        """Replaces `rows @ value` by a linear function of `stops` and of the nodes that have no step."""
        constant, passed = np.zeros(len(rows)), {}

        def rule(current: Node, coefficients: Floats) -> Sequence[Floats] | None:
            if current in stops:
                return None
            passed[current] = coefficients
            pulled, own = self.steps[current].pull(coefficients, slopes.get(current))
            constant[:] += own
            return pulled

        return LinearBound(constant, backward(list(self.steps), rule, {node: rows}), passed)

    def narrow_to(self, node: Node, channels: Ints, signs: Floats, least: Floats) -> None:
        """Records that `signs * value[channels] >= least`. A bound that is not finite says nothing."""
        ends = np.stack([self.ranges[node].low, -self.ranges[node].high])
        np.maximum.at(ends, ((signs < 0).astype(int), channels), np.where(np.isfinite(least), least, -np.inf))
        self.ranges[node] = Interval(ends[0], -ends[1])

    def _rounded_down(self, bound: LinearBound) -> Floats:
        """The constant, less what rounding can have added in each step and can add at the leaves."""
        total = np.zeros(len(bound.constant))
        for node, coefficients in bound.passed.items():
            if (step := self.steps[node]) not in self.sizes:
                self.sizes[step] = step.size(*(self.ranges[source] for source in node.inputs))
            total += dot(np.abs(coefficients), self.sizes[step])
        for node, coefficients in bound.leaves.items():
            total += dot(np.abs(coefficients), self.ranges[node].magnitude)
        return bound.constant - self.context.rounding * total

    def _narrow(self, node: Node, signs_only: bool) -> None:
        """Tighten a pooled value's range. Before a ReLU, only channels of unknown sign matter."""
        if node.order or node in self._narrowed or isinstance(node.op, ops.Pool):
            return
        low, high = self.ranges[node].low, self.ranges[node].high
        if not signs_only:
            self._narrowed.add(node)
        if len(wanted := np.flatnonzero((low < 0) & (high > 0) if signs_only else low < high)):
            channels, signs = both_ends(wanted)
            self.narrow_to(node, channels, signs, self.quick_bound(node, end_rows(node, channels, signs)))


def both_ends(channels: Ints) -> tuple[Ints, Floats]:
    """Each channel twice, with the sign 1 for its lower end and -1 for its upper end."""
    return np.tile(channels, 2), np.repeat([1.0, -1.0], len(channels))


def end_rows(node: Node, channels: Ints, signs: Floats) -> Floats:
    """The rows that pick `signs * value[channels]`."""
    return np.where(signs[:, None] < 0, -1.0, 1.0) * (channels[:, None] == np.arange(node.width))


class Attempt:
    """The claim `rows @ output > limits` on a region, and all that tuning may do to it.

    Tuning only offers slopes. What they prove is worked out here, so a poor offer cannot do harm.
    """

    def __init__(self, region: Region, output: Node, rows: Floats, limits: Floats) -> None:
        self.region, self.output, self.rows, self.limits = region, output, rows, limits
        self.surplus = _or_nothing(region.quick_bound(output, rows) - limits)
        """For each row, by how much its proved bound exceeds its limit."""
        self.parts: dict[Hashable, Any] = {}
        """What proofs by cases keep from one offer to the next."""

    def offer(self, which: Ints, slopes: StepSlopes) -> None:
        """Bounds these rows with these slopes."""
        which = np.arange(len(self.rows))[which].reshape(-1)
        self.record(which, self.region.full_bound(self.output, self.rows[which], slopes) - self.limits[which])

    def record(self, which: Ints, surplus: Floats) -> None:
        """Keeps what a checker has proved of these rows. Tuning never calls this."""
        self.surplus[which] = np.maximum(self.surplus[which], _or_nothing(surplus))

    def stand_in(self, source: Node) -> Node:
        """The node whose bounds `narrow` takes for those of `source`."""
        return source

    def narrow(self, node: Node, channels: Ints, signs: Floats, slopes: StepSlopes) -> None:
        """Bounds these ends of the input of a pooled `node` with these slopes, and relaxes it again."""
        (source,) = node.inputs
        if (
            source.order
            or not channels.shape == signs.shape == (len(signs),)
            or not np.isin(channels, range(source.width)).all()
        ):
            raise ValueError("these are not channels of a pooled value")
        least = self.region.full_bound(self.stand_in(source), end_rows(source, channels, signs), slopes)
        self.region.narrow_to(source, channels, signs, least)
        self.region.visit(node)


def _or_nothing(bounds: Floats) -> Floats:
    return np.where(np.isfinite(bounds), bounds, -np.inf)
