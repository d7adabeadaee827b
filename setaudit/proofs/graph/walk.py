"""Applies the rules from the input to the output."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, interval_of
from setaudit.proofs.graph import pools, rules
from setaudit.proofs.graph.coupling import Coupling
from setaudit.proofs.graph.reach import Reach
from setaudit.proofs.graph.site import WHOLE, Change, NoBound, Site

RULES: dict[type[ops.Op], Callable[..., Change]] = {
    ops.Held: rules.fixed,
    ops.Const: rules.fixed,
    ops.Count: rules.count,
    ops.Affine: rules.linear,
    ops.Scale: rules.scale,
    ops.Select: rules.linear,
    ops.Activation: rules.activation,
    ops.Binary: rules.binary,
    ops.Where: rules.where,
    ops.Concat: rules.concat,
    ops.Grouped: rules.grouped,
    ops.MatrixProduct: rules.matrix_product,
    ops.Spread: rules.spread,
    ops.Pool: pools.pool,
    ops.SortPool: pools.sort_pool,
    ops.Attention: pools.attention,
    ops.SetSoftmax: pools.set_softmax,
}


@dataclass(frozen=True, eq=False)
class Walk:
    """The change of every node, for one coupling."""

    net: SetNet
    changes: dict[Node, Change]

    @cached_property
    def bound(self) -> float:
        """Infinite if the numbers overflow."""
        output = self.changes[self.net.output]
        radius = output[WHOLE].radius if output else 0.0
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
        changes = {net.input: {0: self._starts.setdefault(kind, kind.ball(1.0, net.input.width))}}
        for node in net.nodes:
            if isinstance(node.op, ops.Opaque):
                raise NoBound(node, "opaque", node.op.reason)
            if node is not net.input:
                inputs = tuple(ranges[source] for source in node.inputs)
                at = Site(
                    node,
                    coupling,
                    kind,
                    inputs,
                    ranges[node],
                    padding.get(node.inputs[-1]) if inputs else None,
                )
                with np.errstate(all="ignore"):
                    changes[node] = RULES[type(node.op)](at, node.op, *(changes[one] for one in node.inputs))
        return Walk(net, changes)

    def _at_origin(self, coupling: Coupling) -> dict[Node, Interval]:
        """The range of each per-element value at an element that is 0, whatever the others are."""
        ranges = self.ranges(coupling)
        found = {self.net.input: Interval.of(0.0, 0.0, self.net.input.width)}
        for node in self.net.nodes:
            if node.order == 1 and node not in found:
                inputs = [found.get(source, ranges[source]) for source in node.inputs]
                by_set = isinstance(node.op, ops.SetSoftmax)
                found[node] = ranges[node] if by_set else interval_of(node, inputs, coupling.sizes)
        return found
