"""Bounds on the values and gradients of a straight run over each of many small boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS, slope_range
from setaudit.network.interval import Interval
from setaudit.proofs.chain.cells import Cells, Stage, cube_map, free_widths, maps_after
from setaudit.proofs.chain.shapes import PRODUCT_ERROR, InfeasibleError, Shape


@dataclass(frozen=True, eq=False)
class Enclosure:
    """On box c, the gradient of channel k is within `radii[c, k]` of `jacobians[c, :, k]`."""

    halves: Floats
    """The boxes' half-widths `[count, d]`, in the features that vary."""
    values: Floats
    """At the boxes' centres."""
    rounding: Floats
    """A bound on the error of each channel's values."""
    jacobians: Floats
    radii: Floats

    def lengths(self) -> Floats:
        """The length of each channel's central gradient."""
        return np.sqrt(np.einsum("cdw,cdw->cw", self.jacobians, self.jacobians))

    def ranges(self) -> tuple[Floats, Floats]:
        """Of each channel on each box, by the mean value theorem."""
        spread = (self.halves[:, None] @ np.abs(self.jacobians))[:, 0] + self.rounding
        spread += self.radii * np.linalg.norm(self.halves, axis=1, keepdims=True)
        spread *= 1 + PRODUCT_ERROR
        return self.values - spread, self.values + spread

    def slopes(self, activation: ops.Activation) -> tuple[Floats, Floats]:
        low, high = slope_range(activation, *self.ranges())
        return np.broadcast_to(low, self.values.shape), np.broadcast_to(high, self.values.shape)

    def norms(self, shape: Shape) -> Floats:
        """On each box, a bound on the Jacobian's norm when outputs are measured by `shape`."""
        central = shape.norms(self.jacobians)
        rest = self.radii @ shape.extents
        if rest.max() > 1e-6 * central.max():
            squares = np.einsum("cw,cw->c", self.radii @ shape.absolute, self.radii)
            rest = np.sqrt(squares + PRODUCT_ERROR * rest**2)
        return central + rest

    def longest_after(self, layer: ops.Affine) -> Floats:
        """Each channel's longest gradient after `layer` on any box, in single precision with room for it."""
        count, inputs, width = self.jacobians.shape
        weight = layer.weight.T.astype(np.float32)
        rows = (self.jacobians.reshape(-1, width).astype(np.float32) @ weight).reshape(count, inputs, -1)
        squares = np.einsum("cdw,cdw->cw", rows, rows)
        sizes, radii = self.lengths().max(axis=0), self.radii.max(axis=0)
        if np.all(radii <= 1e-6 * sizes.max()):
            longest = np.sqrt(squares.max(axis=0)) + layer.weight_size @ radii
        else:
            longest = (np.sqrt(squares) + self.radii.astype(np.float32) @ np.abs(weight)).max(axis=0)
        single = np.finfo(np.float32)
        underflow = 4 * float(single.tiny) ** 0.5 * (1 + sizes.sum())
        return (
            longest
            + (width + 16) * float(single.eps) * (layer.weight_size @ (sizes + radii + 1e-30))
            + underflow
        )

    def through(self, layers: Sequence[ops.Op]) -> Enclosure:
        result = self
        for layer in layers:
            if isinstance(layer, ops.Affine):
                result = result._after_dense(layer)
            elif isinstance(layer, ops.Activation):
                result = result._after_activation(layer)
            else:
                raise InfeasibleError("a map of several channels has no enclosure")
        return result

    def _after_dense(self, layer: ops.Affine) -> Enclosure:
        count, inputs, width = self.jacobians.shape
        jacobians = (self.jacobians.reshape(-1, width) @ layer.weight.T).reshape(count, inputs, -1)
        radii = self.radii @ np.abs(layer.weight).T
        radii += PRODUCT_ERROR * layer.weight_size @ (self.lengths() + self.radii).max(axis=0)
        rounding = layer.weight_size @ (self.rounding + PRODUCT_ERROR * np.abs(self.values).max(axis=0))
        rounding += PRODUCT_ERROR * layer.bias_size
        return Enclosure(self.halves, self.values @ layer.weight.T + layer.bias, rounding, jacobians, radii)

    def _after_activation(self, activation: ops.Activation) -> Enclosure:
        low, high = self.slopes(activation)
        reach = np.maximum(-low, high)
        values = FUNCTIONS[activation.kind].apply(NUMPY, self.values, *activation.params)
        rounding = reach.max(axis=0) * self.rounding
        rounding += PRODUCT_ERROR * (np.abs(values) + np.abs(self.values)).max(axis=0)
        radii = reach * self.radii + (high - low) / 2 * self.lengths()
        return Enclosure(self.halves, values, rounding, self.jacobians * (low + high)[:, None] / 2, radii)


def enclosure_of(cells: Cells, stages: Sequence[Stage], box: Interval) -> Enclosure:
    """The output of `stages`, which is affine on each of their cells. With no stages, the input."""
    signs = np.unpackbits(cells.signs, axis=1).astype(bool)
    maps = maps_after(stages, box, signs)
    error = stages[-1].error if stages else PRODUCT_ERROR * np.abs(cube_map(box))
    scale = free_widths(box)
    values = (cells.centres[:, None] @ maps[:, :-1])[:, 0] + maps[:, -1]
    radii = np.broadcast_to(np.linalg.norm(error[:-1] / scale[:, None], axis=0), values.shape)
    return Enclosure(cells.halves * scale, values, error.sum(axis=0), maps[:, :-1] / scale[:, None], radii)
