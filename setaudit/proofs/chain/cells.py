"""Pieces of the cube [-1, 1]^d, each kept as a box around it and the signs of its neurons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Cells:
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
