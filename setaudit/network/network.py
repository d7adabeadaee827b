"""The set network, and the traversals that every analysis of it uses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from setaudit.network import ops
from setaudit.network.interval import ANY_SIZE, Interval, Sizes
from setaudit.network.ops.base import Node, make
from setaudit.network.ops.sets import spread

__all__ = ["Node", "Pass", "SetNet", "ancestry", "backward", "forward", "make", "rebuild", "spread"]

Linked = TypeVar("Linked", bound=Any)
T = TypeVar("T", bound=Any)
Pass: TypeAlias = Callable[[Node], Node | None]
"""Given a node whose inputs are rewritten already, an equal node, or None to keep it."""


def ancestry(outputs: Iterable[Linked], stops: Container[Linked] = ()) -> tuple[Linked, ...]:
    """The given nodes (or tensors) and all that they depend on, up to `stops`, each after its inputs."""
    ordered: dict[Linked, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            if node not in stops:
                stack.extend((source, False) for source in reversed(node.inputs))
    return tuple(ordered)


def forward(
    nodes: Sequence[Node],
    rule: Callable[..., T],
    known: Mapping[Node, T] | None = None,
    keep: Sequence[Node] = (),
) -> dict[Node, T]:
    """`rule(node, *results of its inputs)` for each of `nodes` that is not `known`, in their order.

    If `keep` names any nodes, the others' results are freed after their last use.
    """
    found = dict(known or {})
    uses = Counter([*keep, *(source for node in nodes for source in node.inputs)] if keep else ())
    for node in nodes:
        if node not in found:
            found[node] = rule(node, *(found[source] for source in node.inputs))
        for source in node.inputs if keep else ():
            uses[source] -= 1
            if not uses[source]:
                del found[source]
    return found


def backward(
    nodes: Sequence[Node], rule: Callable[[Node, T], Sequence[T | None] | None], seeds: Mapping[Node, T]
) -> dict[Node, T]:
    """Hands `seeds` back through `nodes`, adding up what reaches a node, and gives what is left.

    `rule(node, what reached it)` gives the share of each input, or None to stop at this node.
    """
    pending = dict(seeds)
    for node in reversed(nodes):
        if node in pending and (shares := rule(node, pending[node])) is not None:
            del pending[node]
            for source, share in zip(node.inputs, shares, strict=True):
                if share is not None:
                    pending[source] = pending[source] + share if source in pending else share
    return pending


def rebuild(output: Node, step: Pass, swaps: Mapping[Node, Node] | None = None) -> Node:
    """`output` after `step` has seen each node from the inputs up. `swaps` stand in for nodes as they are."""

    def rule(node: Node, *inputs: Node) -> Node:
        node = node if inputs == node.inputs else replace(node, inputs=inputs)
        return step(node) or node

    return forward(ancestry([output], swaps or ()), rule, swaps)[output]


def interval_of(node: Node, inputs: Sequence[Interval], sizes: Sizes = ANY_SIZE) -> Interval:
    """One node's range, given those of its inputs."""
    with np.errstate(all="ignore"):
        found = node.op.interval(sizes, *inputs)
    return Interval.of(found.low, found.high, node.width)


@dataclass(frozen=True, eq=False)
class SetNet:
    """The audited output as a function of one unpadded set: masks are all ones and have been folded away."""

    input: Node
    output: Node

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Every node that the output depends on, each after its inputs."""
        return ancestry([self.output])

    @cached_property
    def opaque(self) -> tuple[Node, ...]:
        """The nodes that stop evaluation and proof, discontinuous ones first."""
        found = [(node, node.op) for node in self.nodes if isinstance(node.op, ops.Opaque)]
        return tuple(node for node, op in sorted(found, key=lambda pair: not pair[1].discontinuous))

    @cached_property
    def varying(self) -> frozenset[Node]:
        """The elements, and every node that depends on them."""
        depends = self.forward(lambda node, *inputs: any(inputs), {self.input: True})
        return frozenset(filter(depends.get, depends))

    @cached_property
    def jumps(self) -> tuple[Node, ...]:
        """The nodes at which the output can jump as the elements move. Comparisons come last."""
        found = [node for node in self.nodes if node in self.varying and node.op.jumps]
        return tuple(sorted(found, key=lambda node: isinstance(node.op, ops.Binary)))

    @cached_property
    def pools(self) -> tuple[Node, ...]:
        """The `Pool` nodes."""
        return tuple(node for node in self.nodes if isinstance(node.op, ops.Pool))

    @cached_property
    def before_pools(self) -> tuple[Node, ...] | None:
        """All that the pools read, or None if a pooled value is fed back to the elements."""
        nodes = ancestry(pool.inputs[0] for pool in self.pools)
        return None if any(isinstance(node.op, ops.Pool) for node in nodes) else nodes

    def forward(self, rule: Callable[..., T], known: Mapping[Node, T] | None = None) -> dict[Node, T]:
        """`rule(node, *results of its inputs)` for every node that is not `known`."""
        return forward(self.nodes, rule, known)

    def backward(self, rule: Callable[[Node, T], Sequence[T | None] | None], seed: T) -> dict[Node, T]:
        """What is left when `rule` has handed `seed` back from the output. See `backward`."""
        return backward(self.nodes, rule, {self.output: seed})

    def rewrite(self, *passes: Pass, swaps: Mapping[Node, Node] | None = None) -> SetNet:
        """The network after `swaps`, and then each pass in turn. It is `self` if nothing changes."""
        output = rebuild(self.output, lambda node: None, swaps) if swaps else self.output
        for step in passes:
            output = rebuild(output, step)
        return self if output is self.output else SetNet(self.input, output)

    def intervals(self, box: Interval | None, sizes: Sizes = ANY_SIZE) -> dict[Node, Interval]:
        """A range for each node that holds for every set in `box`. Held inputs may be anything."""
        elements = Interval.everything(self.input.width) if box is None else Interval.of(box.low, box.high)
        return self.forward(lambda node, *inputs: interval_of(node, inputs, sizes), {self.input: elements})
