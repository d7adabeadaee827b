"""Operations that only certificates use. Each stands for several others, and is relaxed as a whole."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from setaudit.network.ops.base import Array, Node, OverSet, Run

SET_LETTERS = "ijklnopq"
"""The subscripts of set axes. Any other subscript is an axis within the channels."""


def set_letters(subscripts: str) -> str:
    """The subscripts that stand for set axes, in their order."""
    return "".join(letter for letter in subscripts if letter in SET_LETTERS)


class Fused(OverSet):
    """An operation that no reader makes, so that only its value is ever asked for."""

    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("gradient", "interval", "expand"), "exists only in certificates"
    )


@dataclass(frozen=True, eq=False)
class Contraction(Fused):
    """`einsum("left,right->result")` of two computed values. Each subscript occurs in at least two places.

    Set axes come first, and `sizes` gives the lengths of the axes that the channels are split into.
    """

    left: str
    right: str
    result: str
    sizes: Mapping[str, int]

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return math.prod(self.sizes.get(one, 1) for one in self.result), len(set_letters(self.result))

    def split(self, x: Array, subscripts: str) -> Array:
        """`x` with an axis for each subscript."""
        return x.reshape(*x.shape[:-1], *(self.sizes[one] for one in subscripts if one in self.sizes))

    def product(self, a: Array, b: Array) -> Array:
        """The contraction, with the channels on one axis again."""
        formula = f"...{self.left},...{self.right}->...{self.result}"
        found = np.einsum(formula, self.split(a, self.left), self.split(b, self.right), optimize=True)
        return found.reshape(*found.shape[: found.ndim - sum(one in self.sizes for one in self.result)], -1)

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return self.product(*inputs)


@dataclass(frozen=True, eq=False)
class WeightedMean(Contraction):
    """For `(weights, values)`, their contraction over one set axis, divided by `offset + sum(weights)`.

    The weights have a channel for each head `g`, and the values `c` channels for each head.
    """

    offset: float = 0.0

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        weights, values = inputs
        return self.product(weights, values) / (self.offset + self.product(weights, np.ones_like(values)))


@dataclass(frozen=True, eq=False)
class NeighbourMax(Fused):
    """For `(scores, values)`, each channel's maximum over an element's `count` best-scoring partners.

    The values belong to the partner, or else to the pair.
    """

    count: int

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return inputs[1].width, 1

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        scores, values = inputs
        partners = np.argsort(-scores, axis=2, kind="stable")[:, :, : self.count]
        pairs = values if node.inputs[1].order == 2 else values[:, None]
        return np.take_along_axis(pairs, partners, axis=2).max(axis=2)
