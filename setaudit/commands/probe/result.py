"""What `probe` measured. A ratio is the distance between two outputs over that between their sets."""

from dataclasses import dataclass

from setaudit.arrays import Floats
from setaudit.report.results import Result, unreported


@dataclass(frozen=True, kw_only=True)
class ProbedPair:
    i: int
    j: int
    """`i < j` index the sets as stored in the data."""
    distance: float
    lower: float
    """A proved lower bound on the distance; equal to it when `exact`."""
    exact: bool
    """If not, `distance` is an upper bound, and the true ratio is at least `ratio`."""
    output_distance: float
    ratio: float | None
    """None at distance 0."""


@dataclass(frozen=True, kw_only=True)
class Quantile:
    level: float
    ratio: float


@dataclass(frozen=True, kw_only=True)
class Probe:
    """The ratios under one metric. With `--top`, what needs every pair is None or empty."""

    metric: str
    pairs: int
    """The pairs that the figures cover, those at distance 0 included."""
    solved: int
    """The pairs whose distance was computed. `--top` rules out the others by lower bounds."""
    sampled_pairs: int | None = None
    """If not all pairs were solved: the random ones from which the least ratio, the quantiles and the
    correlation are estimated."""
    finished: bool = True
    """If not, the time limit left pairs open, whose ratios are at most `max_ratio_ceiling`."""
    unequal_pairs: int = 0
    """Pairs left out because a rigid metric needs equal sizes."""
    exact: bool = True
    """Every distance is exact. If not, the quantiles, correlation and neighbours are estimates."""
    max_ratio: float | None = None
    """Some pair has at least this ratio."""
    max_ratio_floor: float | None = None
    """The largest ratio that is left when the rounding of inputs and outputs is allowed for."""
    max_ratio_ceiling: float | None = None
    """No pair has a larger ratio. It differs from `max_ratio` only if distances are inexact or open."""
    min_ratio: float | None = None
    """No pair has a smaller ratio, unless the pairs were sampled."""
    min_ratio_ceiling: float | None = None
    """Some pair has at most this ratio. It differs from `min_ratio` only if distances are inexact."""
    quantiles: tuple[Quantile, ...] = ()
    pearson: float | None = None
    upper: float | None = None
    """The least proved bound that covers all of these sets."""
    spectral: float | None = None
    """The product of spectral norms, for the same sets."""
    assumptions: tuple[str, ...] = ()
    reason: str | None = None
    """Why there is no `upper`."""
    zero_distance_conflicts: int = 0
    """Pairs at distance 0 whose outputs differ by more than the runtime's rounding."""
    conflicts: tuple[ProbedPair, ...] = ()
    """Those of them whose outputs differ most."""
    duplicates: int | None = None
    """Pairs that have no ratio because both their sets and their outputs agree to within rounding."""
    rounding_ratio: float | None = None
    """The largest quotient of the two rounding errors among the duplicates."""
    worst: tuple[ProbedPair, ...] = ()
    """The largest ratios, largest first."""
    closest: ProbedPair | None = None
    """The pair behind `min_ratio`."""
    neighbour_accuracy: float | None = None
    """The share of sets whose nearest other set has the same label."""
    distances: Floats | None = unreported()
    output_distances: Floats | None = unreported()
    """One entry for each pair, in the order of `distances`."""


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """The aggregators that are Lipschitz for the distances with the best nearest-neighbour accuracy."""

    aggregators: tuple[str, ...]
    metrics: tuple[str, ...]
    clear: bool
    """They beat every other distance, and guessing the commonest class, by two standard errors."""
    commonest_class: float
    """The accuracy of always guessing the commonest class."""


@dataclass(frozen=True, kw_only=True)
class ProbeResult(Result):
    command: str = "probe"
    probes: tuple[Probe, ...]
    pool: str | None = None
    """With `--at pool`: the pool's node."""
    top: int | None = None
    non_finite: tuple[int, ...] = ()
    """The sets, as stored in the data, whose output is NaN or infinite. They are in no pair."""
    reached_sets: int | None = None
    """If there was no time to run the model on all sets: the size of the sample that the figures cover."""
    suggestion: Suggestion | None = None
    notes: tuple[str, ...] = ()
