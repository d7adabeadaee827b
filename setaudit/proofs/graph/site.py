"""What a rule sees of one node, and how it says that there is no bound.

Compare a value of the sets X and Y, at element `x[a]` of X and `y[a]` of Y on each set axis `a`. Its `Change`
says that the difference lies in `sum_a |x[a] - y[a]| * change[a] + D * change[WHOLE]`, where D is the
distance between the sets. A missing term is zero.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.proofs.graph.coupling import Coupling
from setaudit.proofs.graph.reach import Reach

WHOLE = -1
Change: TypeAlias = dict[int, Reach]
Cause: TypeAlias = Literal["unbounded", "large sets", "unequal sizes", "multiplicity", "jump", "opaque"]

_LABELS: dict[type[ops.Op], str] = {
    ops.Affine: "linear",
    ops.Count: "set size",
    ops.MatrixProduct: "matrix product",
    ops.SortPool: "sort pool",
    ops.SetSoftmax: "softmax over the set",
}
_BINARY_LABELS = {"mul": "product", "div": "division", "add": "addition", "sub": "subtraction"}


def label(node: Node) -> str:
    """What the node is, in a word or two."""
    op = node.op
    if isinstance(op, ops.Pool):
        return f"{op.kind} pool"
    if isinstance(op, ops.Binary):
        return _BINARY_LABELS.get(op.kind, op.kind if op.kind in ("max", "min") else "comparison")
    if isinstance(op, ops.Activation | ops.Grouped):
        return op.kind.replace("_", " ")
    return _LABELS.get(type(op), type(op).__name__.lower())


class NoBound(Exception):
    """No rule gets past `node`. `why` completes a sentence about it."""

    def __init__(self, node: Node, cause: Cause, why: str) -> None:
        super().__init__(f"Node '{node.name}' ({label(node)}) {why}.")
        self.node, self.cause = node, cause


@dataclass(frozen=True, eq=False)
class Site:
    """One node, with the ranges and the coupling that its rule may use."""

    node: Node
    coupling: Coupling
    kind: type[Reach]
    ranges: tuple[Interval, ...]
    """Of the node's inputs."""
    result: Interval
    padding: Interval | None = None
    """The range of the last input at an element that is the origin, if the coupling pads."""

    def bounded(self, values: ArrayLike, why: str) -> None:
        """Stop unless these are finite, as they are likely to be on a box."""
        if not np.isfinite(values).all():
            where = "and no box was given" if self.coupling.box is None else "even on this box"
            raise NoBound(self.node, "unbounded", f"{why}, {where}")

    def needs_equal_sizes(self) -> NoBound:
        edit = self.coupling.metric.free_edit
        return NoBound(self.node, "unequal sizes", f"can change when {edit}, which is at distance 0")

    def multiplied(self, change: Change, slopes: Interval, why: str) -> Change:
        """`change` times a factor in `slopes`."""
        if change:
            self.bounded(slopes.magnitude, why)
        return each(change, lambda reach: reach.multiplied(slopes))


def each(change: Change, step: Callable[[Reach], Reach]) -> Change:
    """The change after a linear map, which acts on every term alone."""
    return {term: step(reach) for term, reach in change.items()}


def added(*changes: Change) -> Change:
    """The sum of changes, term by term."""
    total: Change = {}
    for change in changes:
        for term, reach in change.items():
            total[term] = total[term].plus(reach) if term in total else reach
    return total
