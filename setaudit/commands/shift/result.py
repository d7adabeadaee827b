"""What `shift` measured."""

from dataclasses import dataclass

from setaudit.doubts import Doubt
from setaudit.report.results import Result, unreported


@dataclass(frozen=True, kw_only=True)
class Group:
    """The source or one target: a data file, a bin by size, or the sets that share a column's value."""

    name: str
    sets: int
    min_size: int
    max_size: int
    accuracy: float | None = None
    error: float | None = None
    """For a binary classifier: the mean of |probability of class 1 - label|."""
    non_finite: tuple[int, ...] = ()
    """The sets, as stored in the data, whose output is NaN or infinite. They count as wrong."""


@dataclass(frozen=True, kw_only=True)
class ErrorBound:
    """The terms of `target error <= source error + 2 L W + lambda`, in which lambda is unknown."""

    source_error: float | None
    lipschitz: float
    """L: a proved constant of the class probability."""
    shift_term: float
    """2 L W."""
    known_terms: float | None
    """The source error plus 2 L W."""
    vacuous: bool
    """The known terms alone exceed 1, which no error does."""
    target_error: float | None


@dataclass(frozen=True, kw_only=True)
class Shift:
    """The source against one target, under one ground metric."""

    metric: str
    target: str
    wasserstein: float
    lower: float
    """A proved lower bound on the distance; equal to it when `exact`."""
    exact: bool
    """If not, `wasserstein` is an upper bound, or with `reached_sets` an estimate."""
    reached_sets: tuple[int, int] | None = None
    """If the time limit cut it short: how many random sets of the source and the target it is between."""
    standard_error: float = unreported(0.0)
    accuracy: float | None = None
    accuracy_drop: float | None = None
    """The source's accuracy minus the target's."""
    error_bound: ErrorBound | None = None


@dataclass(frozen=True, kw_only=True)
class GroundMetric:
    """What all targets share under one metric."""

    metric: str
    noise_floor: float | None
    """The distance between two random halves of the source."""
    pearson: float | None
    """The correlation of distance and accuracy drop, over three or more labelled targets."""
    upper: float | None
    """The least proved Lipschitz bound of the output that covers all of these sets."""
    assumptions: tuple[str, ...] = ()
    reason: str | None = None
    """Why there is no `upper`."""


@dataclass(frozen=True, kw_only=True)
class ShiftResult(Result):
    command: str = "shift"
    source: Group
    targets: tuple[Group, ...]
    metrics: tuple[GroundMetric, ...]
    shifts: tuple[Shift, ...]
    probability: str | None = None
    """For a binary classifier: how the probability of class 1 is read from the output."""
    notes: tuple[str, ...] = ()
    reached_sets: int | None = None
    """If there was no time to run the model on all sets: the most of each group that the accuracies cover."""
    doubts: tuple[Doubt, ...] = ()
    """Guesses about the output and the labels, on which every accuracy rests."""
