"""Rebuilds a network from its inputs up, applying rules to each node and sharing equal nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node, make, rebuild, spread

Rule = Callable[["Rewriter", Node], Node | None]
"""Gives an equal node, built through the rewriter, or None if the rule does not apply."""

_LARGEST_HASHED = 1 << 14


class Rewriter:
    """A pass that applies `rules` to each node, and to the nodes that they build, until none applies."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        self._known: dict[tuple[Any, ...], tuple[Node, Node]] = {}
        self._name = ""

    def rewrite(self, output: Node, swaps: Mapping[Node, Node] | None = None) -> Node:
        """The rewritten output, with each key of `swaps` replaced by its value."""
        return rebuild(output, self, {old: self.rewrite(new) for old, new in (swaps or {}).items()})

    def __call__(self, node: Node) -> Node:
        self._name = node.name
        return self._settle(node)

    def make(self, op: ops.Op, *inputs: Node, name: str | None = None) -> Node:
        return self._settle(make(op, *inputs, name=name or self._name))

    def spread(self, node: Node, order: int, axes: tuple[int, ...] = ()) -> Node:
        wider = spread(node, order, axes)
        return node if wider is node else self._settle(wider)

    def constant(self, value: Any, like: Node) -> Node:
        return self.spread(self.make(ops.Const(np.zeros(like.width) + value)), like.order)

    def scale(self, node: Node, scale: Any = 1.0, shift: Any = 0.0) -> Node:
        return self.make(ops.Scale(np.zeros(node.width) + scale, np.zeros(node.width) + shift), node)

    def activation(self, kind: str, node: Node, *params: Any) -> Node:
        return self.make(ops.Activation(kind, tuple(np.atleast_1d(np.float64(p)) for p in params)), node)

    def broadcast(self, scalar: Node, like: Node) -> Node:
        """A pooled number, repeated over the channels and set axes of `like`."""
        return self.spread(self.make(ops.Select(np.zeros(like.width, np.int64)), scalar), like.order)

    def _settle(self, node: Node) -> Node:
        fields = tuple(getattr(node.op, one.name) for one in dataclasses.fields(node.op) if one.compare)  # type: ignore[arg-type]
        identity = node if isinstance(node.op, ops.Opaque) else (type(node.op), _hashable(fields))
        key = (identity, node.inputs, node.order)
        if key not in self._known:
            simpler = (rule(self, node) for rule in self._rules)
            self._known[key] = (node, next((found for found in simpler if found is not None), node))
        return self._known[key][1]


def _hashable(value: Any) -> Hashable:
    """A large array counts as equal only to itself: a stored node keeps it alive, and hashing it is slow."""
    if isinstance(value, tuple):
        return tuple(map(_hashable, value))
    if isinstance(value, np.ndarray):
        return (value.shape, value.tobytes()) if value.size <= _LARGEST_HASHED else id(value)
    return value
