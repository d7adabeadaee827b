"""What every operation can do, the nodes that apply one, and the operations without inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.interval import Interval, Sizes

Array = Any
"""An array of any backend."""


class Unsupported(Exception):
    """A rule refuses an operation. The message completes the sentence "node X ..."."""

    node: Node | None = None


@dataclass(frozen=True, eq=False)
class Node:
    """An operation applied to earlier nodes. Nodes compare and hash by identity."""

    op: Op
    inputs: tuple[Node, ...] = field(repr=False)
    width: int
    order: int
    """How many set axes the value has."""
    name: str = ""
    """The node of the model file that this came from."""


@dataclass(frozen=True)
class Run:
    """One evaluation: the backend, the sets `[batch, n, dim]`, and held inputs `[batch or 1, width]`."""

    xp: Any
    sets: Any
    held: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.sets.shape[1]

    def in_full(self, value: Array, node: Node) -> Array:
        """The value of `node` with every axis at its full length."""
        shape = (self.sets.shape[0], *[self.size] * node.order, node.width)
        return value if tuple(value.shape) == shape else self.xp.broadcast_to(value, shape)


@dataclass(frozen=True)
class BackwardStep:
    """One node, seen from the backward pass, in numpy.

    A ReLU or a max has no gradient towards switching, so a temperature smooths theirs. Gradients only guide
    searches: no reported figure depends on them.
    """

    xp: Any
    inputs: Sequence[Array]
    output: Array
    gradient: Array
    """With respect to the output."""
    temperature: Array | None
    """For each channel of the last input."""


class Op:
    """An operation and its rules. A rule that it lacks is named in `refuses`, with the reason."""

    refuses: ClassVar[Mapping[str, str]] = {}

    def shape(self, *inputs: Node) -> tuple[int, int]:
        """The width of the result, and its number of set axes."""
        return (inputs[-1].width, inputs[-1].order) if inputs else (1, 0)

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        """The result. An axis along which a value is constant may have length 1."""
        raise self.refusal("compute")

    def gradient(self, at: BackwardStep) -> list[Array]:
        """The gradient with respect to each input."""
        raise self.refusal("gradient")

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        """The range of each channel, given those of the inputs."""
        raise self.refusal("interval")

    def expand(self, *inputs: Node) -> Node | None:
        """The same function in core operations, or None if this is one.

        The core is the leaves, the linear maps, sums and products of two values, continuous activations, and
        sum, mean and max pools.
        """
        raise self.refusal("expand")

    @property
    def jumps(self) -> bool:
        """Whether the result can jump when an input barely moves."""
        return False

    def refusal(self, rule: str) -> Unsupported:
        """The error to raise for a rule that this operation lacks."""
        return Unsupported(self.refuses.get(rule, f"is a {type(self).__name__}, which has no {rule} rule"))


class Local(Op):
    """An operation that treats each element alone."""


class OverSet(Op):
    """An operation along a set axis. Its inputs come with every axis at full length."""


def make(op: Op, *inputs: Node, name: str = "") -> Node:
    """Apply `op`, working out the width and order. Not for `Input`, `Held`, `Spread` or `Opaque`."""
    return Node(op, inputs, *op.shape(*inputs), name)


class Leaf(Op):
    """An operation without inputs."""

    def gradient(self, at: BackwardStep) -> list[Array]:
        return []

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval.everything(1)

    def expand(self, *inputs: Node) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Input(Leaf):
    """The audited set's elements (embedded vectors, for a model that takes token ids)."""

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.sets


@dataclass(frozen=True, eq=False)
class Held(Leaf):
    """A flattened context input or other set: unknown, but equal on both sides of a comparison."""

    name: str

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.held[self.name] if self.name in run.held else run.xp.constant(np.zeros((1, node.width)))


@dataclass(frozen=True, eq=False)
class Const(Leaf):
    """A fixed vector of order 0."""

    value: Floats

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return len(self.value), 0

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.xp.constant(self.value)[None]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval.point(self.value)


@dataclass(frozen=True, eq=False)
class Count(Leaf):
    """The number of elements, of order 0 and width 1."""

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.xp.constant(np.full((1, 1), float(run.size)))

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval.of(*sizes)


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """Something with no meaning here. It cannot be evaluated, and no proof passes through it."""

    reason: str
    """Completes the sentence "node X ...", as in "is a GRU, which has no rule"."""
    discontinuous: bool = False

    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(("compute", "gradient", "expand"), "is opaque")

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval.everything(1)

    @property
    def jumps(self) -> bool:
        return self.discontinuous

    def refusal(self, rule: str) -> Unsupported:
        return Unsupported(self.reason.removesuffix("."))
