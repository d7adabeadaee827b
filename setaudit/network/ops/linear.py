"""The linear operations on channels, and the one way to merge two of them."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network.interval import Interval, Sizes
from setaudit.network.ops.base import (
    Array,
    BackwardStep,
    Local,
    Node,
    Op,
    Run,
    make,
)


def scattered(gradient: Array, index: Array, width: int) -> Array:
    """Each channel added to the one that it was read from."""
    return gradient @ (index[:, None] == np.arange(width)).astype(gradient.dtype)


class LinearOp(Local):
    """A linear map of the channels, perhaps with a shift."""

    def expand(self, *inputs: Node) -> None:
        return None


@dataclass(frozen=True, eq=False)
class Affine(LinearOp):
    """`weight @ x + bias`, with `weight` of shape `[out, in]`."""

    weight: Floats
    bias: Floats
    weight_terms: Floats | None = field(default=None, compare=False, repr=False)
    bias_terms: Floats | None = field(default=None, compare=False, repr=False)
    """Where merging made the entries as sums, the sums of their terms' absolute values."""

    @property
    def weight_size(self) -> Floats:
        """What the rounding of each weight is in proportion to."""
        return np.abs(self.weight) if self.weight_terms is None else self.weight_terms

    @property
    def bias_size(self) -> Floats:
        return np.abs(self.bias) if self.bias_terms is None else self.bias_terms

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return len(self.bias), inputs[0].order

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        (x,) = inputs
        rows = x.reshape(-1, x.shape[-1]) @ run.xp.constant(self.weight).T
        rows += run.xp.constant(self.bias)
        return rows.reshape(*x.shape[:-1], node.width)

    def gradient(self, at: BackwardStep) -> list[Array]:
        rows = at.gradient.reshape(-1, at.gradient.shape[-1]) @ at.xp.constant(self.weight)
        return [rows.reshape(*at.gradient.shape[:-1], -1)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[0].mapped(self.weight) + Interval.point(self.bias)


@dataclass(frozen=True, eq=False)
class Scale(LinearOp):
    """`scale * x + shift` per channel: BatchNorm, or arithmetic with a constant."""

    scale: Floats
    shift: Floats

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return inputs[0] * run.xp.constant(self.scale) + run.xp.constant(self.shift)

    def gradient(self, at: BackwardStep) -> list[Array]:
        return [at.gradient * at.xp.constant(self.scale)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[0] * Interval.point(self.scale) + Interval.point(self.shift)


@dataclass(frozen=True, eq=False)
class Select(LinearOp):
    """`x[index]`. Channels may be dropped, reordered or repeated."""

    index: Ints

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return len(self.index), inputs[0].order

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return inputs[0][..., run.xp.constant(self.index)]

    def gradient(self, at: BackwardStep) -> list[Array]:
        return [scattered(at.gradient, self.index, at.inputs[0].shape[-1])]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[0][self.index]


@dataclass(frozen=True, eq=False)
class Concat(Local):
    """Joins its inputs' channels."""

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return sum(part.width for part in inputs), inputs[0].order

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.xp.concatenate(list(map(run.in_full, inputs, node.inputs)), -1)

    def gradient(self, at: BackwardStep) -> list[Array]:
        return np.split(at.gradient, np.cumsum([part.shape[-1] for part in at.inputs])[:-1], axis=-1)

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval(np.hstack([part.low for part in inputs]), np.hstack([part.high for part in inputs]))

    def expand(self, *inputs: Node) -> None:
        return None


def identity(width: int) -> Affine:
    """The affine map that changes nothing."""
    return Affine(np.eye(width), np.zeros(width))


def followed_by(first: Affine, second: Op) -> Affine:
    """One map for `first` and then the `LinearOp` `second`. It keeps the sizes that scale its rounding."""
    terms = first.weight_terms
    if isinstance(second, Select):
        rows = second.index
        return Affine(
            first.weight[rows],
            first.bias[rows],
            None if terms is None else terms[rows],
            first.bias_size[rows],
        )
    if isinstance(second, Scale):
        size, bias = np.abs(second.scale), second.scale * first.bias + second.shift
        weight = first.weight if np.all(second.scale == 1) else second.scale[:, None] * first.weight
        terms = None if terms is None else size[:, None] * terms
        return Affine(weight, bias, terms, size * first.bias_size + np.abs(second.shift))
    assert isinstance(second, Affine)
    size, bias = second.weight_size, second.weight @ first.bias + second.bias
    return Affine(
        second.weight @ first.weight,
        bias,
        size @ first.weight_size,
        size @ first.bias_size + second.bias_size,
    )


def merged(first: Op, second: Op, width: int) -> Op | None:
    """One operation for two `LinearOp` in a row, on `width` channels, unless that needs a new matrix."""
    match first, second:
        case Affine(), _:
            return followed_by(first, second)
        case Scale(scale=scale, shift=shift), Affine(weight=weight, weight_terms=terms):
            terms = None if terms is None else terms * np.abs(scale)
            bias_terms = second.weight_size @ np.abs(shift) + second.bias_size
            return Affine(weight * scale, weight @ shift + second.bias, terms, bias_terms)
        case Select(index=index), Affine():
            sums = np.zeros((2, width, len(second.bias)))
            np.add.at(sums[0], index, second.weight.T)
            np.add.at(sums[1], index, second.weight_size.T)
            return Affine(sums[0].T, second.bias, sums[1].T, second.bias_terms)
        case Scale(), Scale():
            return Scale(second.scale * first.scale, second.scale * first.shift + second.shift)
        case Select(), Select():
            return Select(first.index[second.index])
    return None


def scaled(x: Node, scale: Floats | float, shift: Floats | float = 0.0) -> Node:
    """The node `scale * x + shift`."""
    return make(Scale(np.broadcast_to(scale, x.width), np.broadcast_to(shift, x.width)), x)


def repeated(x: Node, count: int) -> Node:
    """Each channel of `x`, `count` times in a row."""
    return make(Select(np.arange(x.width).repeat(count)), x)


def run_sums(x: Node, size: int, weight: float = 1.0) -> Node:
    """`weight` times the sum of each run of `size` channels."""
    runs = x.width // size
    return make(Affine(weight * np.eye(runs).repeat(size, axis=1), np.zeros(runs)), x)
