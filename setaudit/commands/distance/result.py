"""What `distance` returns."""

from collections.abc import Mapping
from dataclasses import dataclass

from setaudit.arrays import Floats
from setaudit.report.results import Result, Rows, unreported


@dataclass(frozen=True, kw_only=True)
class SetDistance:
    """One metric between two single sets X and Y."""

    metric: str
    value: float
    """The distance if `exact`, else an upper bound."""
    exact: bool
    lower: float
    rotation: Rows | None = None
    """For a rigid metric, `X[k]` is near `rotation @ Y[correspondence[k]] + translation`."""
    translation: tuple[float, ...] | None = None
    correspondence: tuple[int, ...] | None = None


@dataclass(frozen=True, kw_only=True)
class PairDistance:
    """`i` and `j` index the sets as stored in the first DATA and in the last."""

    i: int
    j: int
    i_name: str | None
    """The set's file name or table key, if it has one."""
    j_name: str | None
    value: float
    exact: bool
    lower: float

    @property
    def label(self) -> str:
        return f"{self.i_name or self.i} and {self.j_name or self.j}"


@dataclass(frozen=True, kw_only=True)
class DistanceSummary:
    """One metric over many pairs. Where a pair is inexact, its upper bound is counted."""

    metric: str
    pairs: int
    unequal_pairs: int
    """Pairs left out, because a rigid metric needs sets of one size."""
    unfinished_pairs: int = 0
    """Pairs that the time limit left unsolved. The figures are about the others, a fair sample."""
    inexact_pairs: int
    zero_pairs: int
    min: float
    lower_quartile: float
    median: float
    upper_quartile: float
    max: float
    mean: float
    closest: tuple[PairDistance, ...]
    farthest: tuple[PairDistance, ...]


@dataclass(frozen=True, kw_only=True)
class DistanceResult(Result):
    command: str = "distance"
    distances: tuple[SetDistance, ...] = ()
    """Filled when there is one pair of sets."""
    summaries: tuple[DistanceSummary, ...] = ()
    """Filled when there are more."""
    unfinished: tuple[str, ...] = ()
    """The metrics of which the time limit left no pair solved."""
    saved: str | None = None
    matrices: Mapping[str, Floats] = unreported()
    """Each metric's matrix, in the order of `row_ids` and `column_ids`."""
    row_ids: tuple[int, ...] = ()
    """The stored index of the set in each row of the matrix."""
    column_ids: tuple[int, ...] = ()
    percentiles: Mapping[str, Floats] = unreported()
    pair: tuple[Floats, Floats] | None = unreported()
