"""Nodes, and the network that they form."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from setaudit.network import ops

Linked = TypeVar("Linked", bound=Any)


@dataclass(frozen=True, eq=False)
class Node:
    """An operation applied to earlier nodes. Nodes compare and hash by identity."""

    op: ops.Op
    inputs: tuple[Node, ...] = field(repr=False)
    width: int
    order: int
    """How many set axes the value has."""
    name: str = ""
    """The node of the model file that this came from."""


def make(op: ops.Op, *inputs: Node, name: str = "") -> Node:
    """Apply `op`, working out the width and order. Not for `Input`, `Held`, `Spread` or `Opaque`."""
    width, order = (inputs[-1].width, inputs[-1].order) if inputs else (1, 0)
    match op:
        case ops.Const():
            width = len(op.value)
        case ops.Affine():
            width = len(op.bias)
        case ops.Select():
            width = len(op.index)
        case ops.Concat():
            width = sum(node.width for node in inputs)
        case ops.Grouped(kind="sum" | "mean" | "max" | "min" | "product" | "logsumexp" | "norm"):
            width //= op.size
        case ops.MatrixProduct():
            width = op.groups * op.rows * op.cols
        case ops.Pool() | ops.Attention():
            order -= 1
        case ops.SortPool():
            width, order = width * len(op.ranks), order - 1
    return Node(op, inputs, width, order, name)


def spread(node: Node, order: int = 1, axes: tuple[int, ...] = ()) -> Node:
    """`node` repeated along new set axes up to `order`; its own set axes become `axes`."""
    if axes == tuple(range(order)):
        return node
    return Node(ops.Spread(axes), (node,), node.width, order, node.name)


def ancestry(outputs: Iterable[Linked]) -> tuple[Linked, ...]:
    """The given nodes (or tensors) and all that they depend on, each after its inputs."""
    ordered: dict[Linked, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered[node] = None
        elif node not in ordered:
            stack.append((node, True))
            stack.extend((source, False) for source in reversed(node.inputs))
    return tuple(ordered)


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
