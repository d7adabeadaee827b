"""Pieces of the cube [-1, 1]^d, and the leading layers of an element run, which are affine on each piece."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.network.ops.linear import identity
from setaudit.proofs.chain.links import activation_ends, layers_of
from setaudit.proofs.chain.shapes import PRODUCT_ERROR


@dataclass(frozen=True, eq=False)
class Cells:
    """A batch of pieces, each kept as a box around it and the signs of its neurons."""

    signs: NDArray[np.uint8]
    """For each cell, the packed bits that say which neurons are positive."""
    centres: Floats
    halves: Floats

    def __len__(self) -> int:
        return len(self.signs)

    def take(self, index: Ints) -> Cells:
        return Cells(self.signs[index], self.centres[index], self.halves[index])

    @staticmethod
    def join(parts: Sequence[Cells]) -> Cells:
        columns = zip(*((part.signs, part.centres, part.halves) for part in parts), strict=True)
        return Cells(*map(np.concatenate, columns))

    @staticmethod
    def grid(scale: Floats, at_most: int) -> Cells:
        """Equal boxes without signs, as near to cubes as may be when axis j is stretched by `scale[j]`."""
        cells = Cells(np.zeros((1, 0), np.uint8), np.zeros((1, len(scale))), np.ones((1, len(scale))))
        while 2 * len(cells) <= at_most:
            cells = cells.halved(scale)
        return cells

    def halved(self, scale: Floats) -> Cells:
        """Both halves of each box, cut across its longest side."""
        step = np.zeros_like(self.halves)
        rows, axis = np.arange(len(self)), (self.halves * scale).argmax(axis=1)
        step[rows, axis] = self.halves[rows, axis] / 2
        sides = [Cells(self.signs, self.centres + sign * step, self.halves - step) for sign in (-1, 1)]
        return Cells.join(sides)


@dataclass(frozen=True, eq=False)
class Stage:
    """An affine map, then an activation that is x above zero and `left * x` below."""

    weight: Floats
    bias: Floats
    left: Floats
    error: Floats
    """Row j bounds the rounding error in row j of this stage's `maps`, before or after the activation."""
    has_bias: bool
    end: int
    """How many nodes of the run end with this stage."""

    def maps(self, inputs: Floats) -> Floats:
        """Affine maps of the cube `[count, d + 1, width]`: d rows of derivatives, then the central value."""
        count, rows, width = inputs.shape
        outputs = (inputs.reshape(-1, width) @ self.weight.T).reshape(count, rows, len(self.bias))
        outputs[:, -1] += self.bias
        return outputs


def _half_widths(box: Interval) -> Floats:
    """Rounded up, so that the cube covers the box. Features that cannot vary have 0."""
    slack = np.spacing(np.maximum(np.abs(box.low), np.abs(box.high)))
    return np.where(box.high > box.low, (box.high - box.low) / 2 + 2 * slack, 0.0)


def free_widths(box: Interval) -> Floats:
    """The half-widths of the features that vary."""
    return _half_widths(box)[box.high > box.low]


def cube_map(box: Interval) -> Floats:
    """The affine map onto the box from the cube [-1, 1]^d of the features that vary."""
    half = _half_widths(box)
    return np.vstack([np.diag(half)[half > 0], (box.low + box.high) / 2])


def stages_of(run: Sequence[Node], box: Interval) -> list[Stage]:
    """A stage for each activation, up to the first that is not linear on both sides of zero."""
    stages: list[Stage] = []
    size, start = np.abs(cube_map(box)), 0
    for end in activation_ends(run):
        last = run[end - 1]
        if (left := _left_slope(last)) is None:
            break
        (dense,) = layers_of(run[start : end - 1]) or [identity(last.width)]
        assert isinstance(dense, ops.Affine)
        size = size @ dense.weight_size.T
        size[-1] += dense.bias_size
        size, start = size * np.maximum(np.abs(left), 1), end
        stages.append(
            Stage(dense.weight, dense.bias, left, PRODUCT_ERROR * size, bool(dense.bias_size.any()), end)
        )
    return stages


def _left_slope(node: Node) -> Floats | None:
    match node.op:
        case ops.Activation(kind="relu"):
            return np.zeros(node.width)
        case ops.Activation(kind="abs"):
            return -np.ones(node.width)
        case ops.Activation(kind="leaky_relu", params=(slope,)):
            return np.broadcast_to(slope, node.width)
    return None


def maps_after(stages: Sequence[Stage], box: Interval, signs: Bools) -> Floats:
    """The affine map after these stages' activations, for each row of their neurons' signs."""
    start = cube_map(box)
    maps, at = np.broadcast_to(start, (len(signs), *start.shape)), 0
    for stage in stages:
        width = len(stage.bias)
        maps = stage.maps(maps)
        maps *= np.where(signs[:, at : at + width], 1.0, stage.left)[:, None]
        at += width
    return maps
