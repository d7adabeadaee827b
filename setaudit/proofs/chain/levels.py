"""The largest, over regions, of the least Jacobian norm that any of several sets of multipliers proves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.proofs.chain.regions import Regions, View
from setaudit.proofs.chain.shapes import Shape
from setaudit.proofs.chain.spread import over_batches

_MAX_PRODUCTS = 6 * 10**10
"""Multiplications allowed for the cases after the first. Stopping early only leaves the level higher."""
_ROUND = 4096


@dataclass(frozen=True, eq=False)
class Case:
    """`|change of output|^2 <= y^T shape y` for a change y at the view's place."""

    view: View
    shape: Shape

    @property
    def cost(self) -> int:
        """About what one region takes, counted in multiplications."""
        return 3 * self.shape.factor.size + 1000 * len(self.shape.diagonal)


def bounds_of(regions: Regions, index: Ints, cases: Sequence[Case]) -> Floats:
    """A bound for each of these regions. Later cases are tried only on those that set the maximum."""
    first = partial(regions.norms, view=cases[0].view, shape=cases[0].shape)
    batches = np.split(index, range(_ROUND, len(index), _ROUND))
    bounds = np.concatenate(list(over_batches("Checking regions", first, batches)))
    tried, spent = np.ones(len(index), np.int64), 0
    while spent < _MAX_PRODUCTS:
        top = largest(bounds, _ROUND)
        if tried[top[0]] == len(cases):
            break
        for number, case in reversed(list(enumerate(cases))):
            due = top[tried[top] == number]
            bounds[due] = np.minimum(bounds[due], regions.norms(index[due], case.view, case.shape))
            tried[due] += 1
            spent += len(due) * case.cost
    return bounds


def largest(values: Floats, count: int) -> Ints:
    """The positions of the `count` largest values, the largest first."""
    top = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return top[np.argsort(-values[top], kind="stable")]
