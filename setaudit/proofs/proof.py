"""A bound for one metric and one size regime, or the reason why there is none."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from setaudit.arrays import Floats
from setaudit.network.interval import Sizes
from setaudit.proofs.graph.site import Cause
from setaudit.threats.domain import Domain

Regime: TypeAlias = Literal["any", "equal", "at_most"]

ALLOWANCE = 1e-9
"""The share by which a bound from the graph is raised, for the float64 arithmetic that computes it."""


class Cell(NamedTuple):
    """One row of the table of bounds."""

    metric: str
    sizes: Regime
    size: int | None

    def size_range(self, least: int = 1) -> Sizes:
        """The sizes of the sets in this cell, of those that have at least `least` elements."""
        if self.size is None:
            return least, math.inf
        return max(least, self.size if self.sizes == "equal" else 1), self.size

    def holds_sizes(self, m: int, n: int) -> bool:
        smallest, largest = self.size_range()
        return smallest <= min(m, n) and max(m, n) <= largest

    def describe_sizes(self) -> str:
        return {"any": "any size", "equal": "size", "at_most": "size at most"}[self.sizes] + (
            "" if self.size is None else f" {self.size:,}"
        )


def cells_of(domain: Domain, metric: str) -> list[Cell]:
    """Either size of the domain stands in for the other."""
    cells = [Cell(metric, "any", None)]
    if size := domain.size or domain.max_size:
        cells += [Cell(metric, "equal", size), Cell(metric, "at_most", domain.max_size or size)]
    return cells


@dataclass(frozen=True, kw_only=True)
class LayerGain:
    """The factor that one node contributes to the product of norms."""

    node: str
    kind: str
    factor: float


@dataclass(frozen=True)
class Condition:
    """An assumption of a bound that one set can be tested against."""

    kind: Literal["size", "box", "mask"]
    text: str
    holds: Callable[[Floats], bool] = field(compare=False, repr=False)
    """Takes the set's elements `[n, dim]`, as the model sees them."""


@dataclass(frozen=True, kw_only=True)
class Proof:
    """The bound of one cell with all that it rests on, or why there is none."""

    metric: str
    sizes: Regime
    size: int | None
    upper: float | None = None
    spectral: float | None = None
    """The product of spectral norms, where that gives a bound for all elements."""
    assumptions: tuple[str, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """Those assumptions that data can contradict. The sizes of the cell come on top."""
    reason: str | None = None
    """Why `upper` is None."""
    cause: Cause | None = None
    node: str | None = None
    """The node that no rule gets past."""
    least_size: int = 1
    method: str | None = None
    certificate: Mapping[str, Any] | None = field(default=None, repr=False)
    layers: tuple[LayerGain, ...] = field(default=(), repr=False)

    @property
    def cell(self) -> Cell:
        return Cell(self.metric, self.sizes, self.size)
