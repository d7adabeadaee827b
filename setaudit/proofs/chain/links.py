"""What each node of a straight run does to a difference of two values, with neighbours merged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.functions import slope_range
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.network.ops.linear import followed_by, identity
from setaudit.proofs.grouped import grouped_constant


@dataclass(frozen=True, eq=False)
class Linear:
    """Multiplies the difference by a matrix."""

    weight: Floats
    magnitude: Floats
    """The product of the absolute values of the matrices merged here, which scales the rounding error."""

    @staticmethod
    def of(weight: Floats) -> Linear:
        return Linear(weight, np.abs(weight))

    @property
    def inputs(self) -> int:
        return self.weight.shape[1]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0]


@dataclass(frozen=True, eq=False)
class Slopes(Interval):
    """Multiplies each channel by an unknown number from `low` to `high`."""

    @property
    def inputs(self) -> int:
        return len(self.low)

    outputs = inputs

    @cached_property
    def is_fixed(self) -> bool:
        return not self.radius.any()


@dataclass(frozen=True)
class Ball:
    """A map of which only a Lipschitz constant is known."""

    constant: float
    inputs: int
    outputs: int


Link: TypeAlias = Linear | Slopes | Ball
Ranges: TypeAlias = Mapping[Node, Interval]


def run_ending_at(node: Node) -> tuple[Node, tuple[Node, ...]]:
    """The longest straight run that ends at `node`, after the node that feeds it."""
    run = []
    while isinstance(node.op, ops.LinearOp | ops.Activation | ops.Grouped):
        run.append(node)
        node = node.inputs[0]
    return node, tuple(reversed(run))


def links_of(nodes: Iterable[Node], ranges: Ranges | None = None) -> list[Link]:
    """One link for each straight node. Known ranges narrow the slopes of activations."""
    return [_link(node, ranges or {}) for node in nodes]


def _link(node: Node, ranges: Ranges) -> Link:
    source = node.inputs[0]
    match node.op:
        case ops.Affine(weight=weight, weight_size=size):
            return Linear(weight, size)
        case ops.Scale(scale=scale):
            return _slopes(scale, scale, node.width)
        case ops.Select(index=index):
            return Linear.of(np.eye(source.width)[index])
        case ops.Activation() if source in ranges:
            return _slopes(*slope_range(node.op, ranges[source].low, ranges[source].high), node.width)
        case ops.Activation():
            return _slopes(*slope_range(node.op), node.width)
        case ops.Grouped():
            return Ball(grouped_constant(node.op, ranges.get(source)), source.width, node.width)
    raise TypeError(f"{type(node.op).__name__} is not part of a straight run")


def _slopes(low: Floats, high: Floats, width: int) -> Slopes:
    return Slopes(np.full(width, low), np.full(width, high))


def is_bounded(links: Iterable[Link]) -> bool:
    """Whether every slope and constant is finite."""
    sizes = [link.magnitude if isinstance(link, Slopes) else getattr(link, "constant", 0.0) for link in links]
    return all(np.isfinite(size).all() for size in sizes)


def chain_of(links: Sequence[Link], width: int, *, open_end: bool = False) -> list[Link]:
    """Merges `links`, which start from a ball of this width, into as few as possible.

    Next to a ball, and at the end where only the sizes of channels count, a range of slopes is no worse than
    its largest. With `open_end` the last range is kept, since more will be made of the result.
    """
    merged = _merged(links) or [Slopes(np.ones(width), np.ones(width))]
    rounds = [True, *(isinstance(link, Ball) for link in merged), not open_end]
    settled = [
        Slopes(link.magnitude, link.magnitude) if isinstance(link, Slopes) and (before or after) else link
        for before, link, after in zip(rounds, merged, rounds[2:], strict=False)
    ]
    return _merged(settled)


def _merged(links: Iterable[Link]) -> list[Link]:
    merged: list[Link] = []
    for link in links:
        while merged and (both := _product(merged[-1], link)) is not None:
            merged.pop()
            link = both
        merged.append(link)
    return merged


def _product(first: Link, second: Link) -> Link | None:
    match first, second:
        case Linear(), Linear():
            return Linear(second.weight @ first.weight, second.magnitude @ first.magnitude)
        case Slopes(), Slopes():
            corners = [a * b for a in (first.low, first.high) for b in (second.low, second.high)]
            return Slopes(np.min(corners, axis=0), np.max(corners, axis=0))
        case Linear(), Slopes(is_fixed=True):
            return Linear(second.low[:, None] * first.weight, second.magnitude[:, None] * first.magnitude)
        case Slopes(is_fixed=True), Linear():
            return Linear(second.weight * first.low, second.magnitude * first.magnitude)
    return None


def transposed(links: Sequence[Link]) -> list[Link]:
    """The links that a gradient passes through, from the output back."""
    return [_transpose(link) for link in reversed(links)]


def _transpose(link: Link) -> Link:
    if isinstance(link, Linear):
        return Linear(link.weight.T, link.magnitude.T)
    return Ball(link.constant, link.outputs, link.inputs) if isinstance(link, Ball) else link


def layers_of(run: Sequence[Node]) -> list[ops.Op]:
    """A straight run as a function: each stretch of linear nodes becomes one `Affine`."""
    layers: list[ops.Op] = []
    for node in run:
        op = node.op
        if isinstance(op, ops.LinearOp) and layers and isinstance(layers[-1], ops.Affine):
            layers[-1] = followed_by(layers[-1], op)
        elif isinstance(op, ops.Scale | ops.Select):
            layers.append(followed_by(identity(node.inputs[0].width), op))
        else:
            layers.append(op)
    return layers


def activation_ends(run: Sequence[Node]) -> list[int]:
    """For each node that is not affine, how many nodes there are up to and including it."""
    return [at + 1 for at, node in enumerate(run) if isinstance(node.op, ops.Activation | ops.Grouped)]
