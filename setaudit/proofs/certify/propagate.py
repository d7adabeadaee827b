"""Relaxes a network node by node, and pulls linear bounds back through the relaxations."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.proofs.certify.forms import Form, through
from setaudit.proofs.certify.rules import Context, is_curved, relax
from setaudit.proofs.certify.steps import Linear, Range, Rectifier, Step

Knobs = Mapping[Node, Floats]


class Unbounded(Exception):
    """Some value has no finite range in this region, so nothing is proved about it."""


@dataclass(frozen=True)
class Trace:
    """`sum(rows * value) >= constant + sum(leaves[node] * value of node)`, for each row."""

    constant: Floats
    leaves: dict[Node, Floats]
    passed: dict[Node, Floats]
    """The coefficients on each node that was relaxed on the way, last node first."""


class Relaxation:
    """The ranges, steps and forms of the nodes visited so far."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.ranges: dict[Node, Range] = {}
        self.steps: dict[Node, Step] = {}
        self.forms: dict[Node, Form] = {}

    def start(self, node: Node, form: Form) -> None:
        self.forms[node], self.ranges[node] = form, form.range

    def visit(self, node: Node) -> None:
        step, found = relax(node, self.context, *(self.ranges[source] for source in node.inputs))
        self.steps[node] = step
        if node.order:
            self.forms[node] = self.form_of(node, step.parallel if isinstance(step, Rectifier) else step)
            found = found if is_curved(node) else found.within(self.forms[node].range)
        if not (np.isfinite(found.low).all() and np.isfinite(found.high).all()):
            raise Unbounded
        self.ranges[node] = found

    def form_of(self, node: Node, step: Step) -> Form:
        assert isinstance(step, Linear)
        return through(step, node, [self.form_into(node, source) for source in node.inputs])

    def form_into(self, node: Node, source: Node) -> Form:
        """The form of `source` as `node` sees it. A pooled value is known only by its range."""
        if source.order:
            return self.forms[source]
        return Form(self.ranges[source].centre, {}, self.ranges[source].radius)


class Region(Relaxation, ABC):
    """Every set that an attacker may make of one set."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.pools: list[Node] = []
        self._narrowed: set[Node] = set()

    @abstractmethod
    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        """A quick lower bound on each row's `sum(coefficients[pool] * pool)`."""

    @abstractmethod
    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        """The same for the nodes that have no step, with values of theirs that attain it."""

    def relax_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if is_curved(node) or isinstance(node.op, ops.Spread):
                for source in node.inputs:
                    self._narrow(source, signs_only=getattr(node.op, "kind", "") == "relu")
            self.visit(node)

    def quick_bound(self, node: Node, rows: Floats) -> Floats:
        """A lower bound on `rows @ value`, for a node after the pools."""
        trace = self.pull(node, rows, {}, self.pools)
        return trace.constant + (self.least_at_pools(trace.leaves) if trace.leaves else 0.0)

    def pull(self, node: Node, rows: Floats, knobs: Knobs, stops: Collection[Node] = ()) -> Trace:
        trace = Trace(np.zeros(len(rows)), {node: rows}, {})
        for current, step in reversed(self.steps.items()):
            if current not in trace.leaves or current in stops:
                continue
            trace.passed[current] = trace.leaves.pop(current)
            pulled, constant = step.pull(trace.passed[current], knobs.get(current))
            trace.constant[:] += constant
            for source, coefficients in zip(current.inputs, pulled, strict=True):
                earlier = trace.leaves.get(source)
                trace.leaves[source] = coefficients if earlier is None else earlier + coefficients
        return trace

    def _narrow(self, node: Node, signs_only: bool) -> None:
        """Tighten a pooled value's range. Before a ReLU, only channels of unknown sign matter."""
        if node.order or node in self._narrowed:
            return
        low, high = self.ranges[node]
        if not signs_only:
            self._narrowed.add(node)
        wanted = np.flatnonzero((low < 0) & (high > 0) if signs_only else low < high)
        if len(wanted) and not isinstance(node.op, ops.Pool):
            rows = np.eye(node.width)[wanted]
            least, negated = np.split(self.quick_bound(node, np.concatenate([rows, -rows])), 2)
            self.narrow_to(node, wanted, Range(least, -negated))

    def narrow_to(self, node: Node, channels: Ints, proved: Range) -> None:
        if not (np.isfinite(proved.low).all() and np.isfinite(proved.high).all()):
            raise Unbounded
        low, high = (np.array(end) for end in self.ranges[node])
        low[channels], high[channels] = Range(low[channels], high[channels]).within(proved)
        self.ranges[node] = Range(low, high)
