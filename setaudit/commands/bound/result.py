"""The result of `bound`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from setaudit.doubts import Doubt
from setaudit.proofs.proof import ALLOWANCE, Cell, LayerGain, Regime
from setaudit.report.results import Result, Rows
from setaudit.search.witness.counterexamples import Kind


@dataclass(frozen=True, kw_only=True)
class Bound:
    """What is known of the Lipschitz constant for one metric and one size regime."""

    metric: str
    sizes: Regime
    size: int | None
    status: Literal["proved", "not_lipschitz", "unknown"]
    upper: float | None = None
    """The least proved bound."""
    spectral: float | None = None
    """The product of spectral norms."""
    lower: float | None = None
    """The largest witnessed ratio."""
    assumptions: tuple[str, ...] = ()
    reason: str | None = None
    """Why there is no bound."""
    gap: float | None = None
    """`upper / lower`."""
    too_large: bool = False
    """The bound is valid, but too far above what the model does to be of use."""
    method: str | None = None
    witness: int | None = None
    """The position in `witnesses` of the pair behind `lower`."""
    counterexample: int | None = None
    """A position in `counterexamples`."""
    doubts: tuple[Doubt, ...] = ()
    """The conditions of the proof that sets of DATA do not meet, and tuning that a time limit cut short."""
    certificate: Mapping[str, Any] | None = field(default=None, repr=False)

    @property
    def cell(self) -> Cell:
        return Cell(self.metric, self.sizes, self.size)


@dataclass(frozen=True, kw_only=True)
class SetPair:
    output_distance: float
    x: Rows = field(repr=False)
    y: Rows = field(repr=False)
    context: Mapping[str, tuple[float, ...]] = field(default_factory=dict, repr=False)
    """The flattened context inputs that both sets were given. Any other is zero."""


@dataclass(frozen=True, kw_only=True)
class WitnessPair(SetPair):
    """Two sets with `ratio = (output_distance - rounding) / distance`."""

    metric: str
    ratio: float
    distance: float
    rounding: float
    arithmetic: Literal["float64", "native"]
    set_id: int | None = None
    """`x` is this set of the data, as stored."""
    sets_tried: int | None = None


@dataclass(frozen=True, kw_only=True)
class CounterexamplePair(SetPair):
    """Two sets that rule out every bound."""

    kind: Kind
    node: str | None = None


@dataclass(frozen=True, kw_only=True)
class TypicalMargin:
    """How large a change of output matters, in Euclidean norm, on a sample of the data."""

    kind: Literal["class", "spread"]
    """An output's distance from a change of class, or else from the median output."""
    median: float
    sets: int


@dataclass(frozen=True, kw_only=True)
class BoundResult(Result):
    command: str = "bound"
    bounds: tuple[Bound, ...]
    stated_sizes: Regime
    """The size regime that the options or the model file state, and that gates judge."""
    box: Rows | None = None
    """The lowest and the highest value of each feature."""
    allowance: float = ALLOWANCE
    """The least share by which a bound was raised for the rounding in its computation."""
    witnesses: tuple[WitnessPair, ...] = ()
    counterexamples: tuple[CounterexamplePair, ...] = ()
    layers: tuple[LayerGain, ...] = ()
    """The factors of the product of norms for the row `layers_of`, largest first."""
    layers_of: int | None = None
    margins: TypicalMargin | None = None
    outputs_as_sets: bool = False
    """The model has an output for each element, and each row's metric measures those sets of outputs too."""

    @property
    def stated(self) -> tuple[Bound, ...]:
        """Each metric's row for the stated size regime."""
        return tuple(bound for bound in self.bounds if bound.sizes == self.stated_sizes)
