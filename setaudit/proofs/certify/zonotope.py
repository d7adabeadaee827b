"""Each element's value as an affine function of a few unknowns of its own (a zonotope)."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.interval import Interval
from setaudit.proofs.certify.steps import LinearStep

BALL = "ball"
"""The key of the unknowns whose Euclidean norm is at most 1. Any other unknown lies in [-1, 1]."""
UNKNOWNS = 8, 32
"""The largest errors become unknowns, so that they can cancel later: so many for one step, and in all."""

Blocks = Mapping[Any, Floats]


@dataclass(frozen=True)
class Unknowns:
    """The key of a block where elements interact."""

    name: Hashable
    owners: tuple[int, ...]
    """Each position along these set axes has unknowns of its own. With none, the whole set shares them."""
    ball: int = 0
    """Each run of this many unknowns has a Euclidean norm of at most 1. With 0, each lies in [-1, 1]."""


@dataclass(frozen=True, eq=False)
class Zonotope:
    """`|value - centre - sum(block * unknown)| <= slack`, for arrays `[elements, width]`."""

    centre: Floats
    blocks: Blocks
    """Arrays `[unknowns, elements or 1, width]`. Equal keys in two zonotopes mean the same unknowns."""
    slack: Floats
    radius: Floats
    """The slack plus the reach of the blocks."""

    @classmethod
    def of(cls, centre: Floats, blocks: Blocks, slack: Floats | float, rounding: float) -> "Zonotope":
        """Adds `rounding` times its own magnitude to the slack, which covers the next linear map of it."""
        radius = slack + reach(blocks, axis=0)
        spare = rounding * (np.abs(centre) + radius)
        return cls(centre, blocks, slack + spare, radius + spare)

    @property
    def range(self) -> Interval:
        return Interval(self.centre - self.radius, self.centre + self.radius)

    def folded(self) -> "Zonotope":
        """The same, with only the ball's unknowns kept apart from the slack."""
        boxed = {key: block for key, block in self.blocks.items() if key != BALL}
        kept = {key: block for key, block in self.blocks.items() if key == BALL}
        return Zonotope(self.centre, kept, self.slack + reach(boxed, axis=0), self.radius)


def reach(blocks: Blocks, axis: int) -> Floats:
    """The largest value of `sum(block * unknown)`, where `axis` lists the unknowns."""
    total = np.zeros(())
    for key, block in blocks.items():
        block = np.moveaxis(block, axis, 0)
        if key == BALL:
            total = total + np.sqrt(np.einsum("g...,g...->...", block, block))
        elif isinstance(key, Unknowns) and key.ball:
            balls = block.reshape(-1, key.ball, *block.shape[1:])
            total = total + np.sqrt(np.einsum("bg...,bg...->b...", balls, balls)).sum(axis=0)
        else:
            total = total + np.abs(block).sum(axis=0)
    return total


def through(
    step: LinearStep,
    key: Hashable,
    inputs: Sequence[Zonotope],
    rounding: float,
    most: tuple[int, int] = UNKNOWNS,
) -> Zonotope:
    """The zonotope of a step's output. Its error's unknowns get `key`."""
    blocks: dict[Hashable, Floats] = {}
    for one, form in zip(step.maps, inputs, strict=True):
        for name, block in form.blocks.items():
            blocks[name] = blocks[name] + one.push(block) if name in blocks else one.push(block)
    centre = step.push([form.centre for form in inputs])
    slack = step.spread([form.slack for form in inputs]) + rounding * (np.abs(step.bias) + step.terms)
    if step.error is not None:
        room = most[1] - sum(len(block) for name, block in blocks.items() if name != BALL)
        count = min(most[0], room, int(np.count_nonzero(step.error, axis=1).max()))
        block = largest_errors(step.error, max(count, 0))
        slack = slack + (step.error - block.sum(axis=0))
        if len(block):
            blocks[key] = block
    return Zonotope.of(centre, blocks, slack, rounding)


def largest_errors(error: Floats, count: int) -> Floats:
    """A block with the `count` largest errors of each element, one to an unknown."""
    chosen = np.moveaxis(np.argsort(-error, axis=-1, kind="stable")[..., :count], -1, 0)[..., None]
    block = np.zeros((len(chosen), *error.shape))
    np.put_along_axis(block, chosen, np.take_along_axis(error[None], chosen, axis=-1), axis=-1)
    return block
