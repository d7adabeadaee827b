"""The sets that a proof covers."""

from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats


@dataclass(frozen=True, eq=False)
class Box:
    """A range for each feature."""

    low: Floats
    high: Floats

    def contains(self, elements: Floats) -> bool:
        return bool(np.all((elements >= self.low) & (elements <= self.high)))


@dataclass(frozen=True, eq=False)
class Domain:
    size: int | None = None
    """Sets have exactly this many elements."""
    max_size: int | None = None
    """Sets have at most this many elements."""
    box: Box | None = None
