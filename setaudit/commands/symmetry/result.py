"""What `symmetry` measured. A ratio is the distance between two outputs over that between their shapes."""

from dataclasses import dataclass
from typing import Literal

from setaudit.doubts import Doubt
from setaudit.report.results import Evidence, Result, Rows, unreported

BI_LIPSCHITZ_EXPONENT = 1.25
"""Fitted exponents up to this count as 1."""


@dataclass(frozen=True, kw_only=True)
class Symmetries:
    """True where the model was tested and no change beyond rounding was seen."""

    permutation: bool
    translation: bool
    rotation: bool
    reflection: bool


@dataclass(frozen=True, kw_only=True)
class Motion:
    """A set, and a motion of it: row i becomes `matrix @ points[order[i]] + shift`, in its coordinates."""

    set: int
    """The set's index as stored in the data, or among the generated clouds."""
    disturbed: bool
    """`points` is that set with noise added."""
    points: Rows
    order: tuple[int, ...]
    matrix: Rows
    shift: tuple[float, ...]
    moved: Rows = unreported(())


@dataclass(frozen=True, kw_only=True)
class Invariance:
    name: str
    status: Literal["holds", "broken", "inconclusive", "untested"]
    """`inconclusive`: no change was seen, but one could not have been told from rounding."""
    evidence: Evidence = "observed"
    detail: str = ""
    """Why, where the figures do not say."""
    trials: int = 0
    finished: bool = True
    """If not, the time limit left it undecided."""
    change: float | None = None
    """The distance between the outputs in the worst case; None if the moved set's is not finite."""
    allowance: float | None = None
    """What rounding explains in that case."""
    worst: Motion | None = None


@dataclass(frozen=True, kw_only=True)
class ShapePair:
    source: str
    """`sets`, `search`, or the name of a family."""
    i: int | None = None
    j: int | None = None
    """For two given sets, their indices as stored in the data."""
    distance: float
    lower: float
    """The true distance lies in `[lower, distance]`."""
    output_distance: float
    rounding: float
    """How far rounding may have moved `output_distance`."""
    x: Rows
    y: Rows
    """The two sets' coordinates."""

    @property
    def least_ratio(self) -> float:
        return max(self.output_distance - self.rounding, 0.0) / self.distance

    @property
    def greatest_ratio(self) -> float:
        return (self.output_distance + self.rounding) / self.lower if self.lower > 0 else float("inf")

    @property
    def collides(self) -> bool:
        """The shapes provably differ, and the outputs agree to within rounding."""
        return self.lower > 0 and self.output_distance <= self.rounding


@dataclass(frozen=True, kw_only=True)
class Ratios:
    """The extremes over some pairs. Each figure takes the safe end of every distance and output."""

    pairs: int
    exact: bool
    """Every distance is exact."""
    min_ratio: float | None
    """Some pair has at most this ratio."""
    max_ratio: float
    """Some pair has at least this ratio."""
    distortion: float | None
    """`max_ratio / min_ratio`: the model's distortion is at least this."""
    distortion_ceiling: float | None
    """These pairs' distortion is at most this. None if one of them may have a ratio of 0 or infinity."""
    smallest: ShapePair
    largest: ShapePair


@dataclass(frozen=True, kw_only=True)
class Family:
    """Shapes that approach a base shape, and the fit of `output distance ~ distance^exponent`."""

    name: str
    description: str
    exponent: float | None
    reason: str | None = None
    """Why there is no exponent."""
    counted: bool = True
    """False for a nearly degenerate family when no given set is so. The summary figures leave it out."""
    distances: tuple[float, ...] = ()
    output_distances: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Separation:
    """The lower side: how well an invariant model keeps different shapes apart."""

    metric: str
    float64: bool
    """The model's graph was evaluated in float64, and not by its own runtime."""
    template: int
    """The set that lends its context, and its first element's other features, to every shape."""
    size: int
    """The number of points in the families and the search."""
    degrees_of_freedom: int
    """Of a shape of that size."""
    equal_size_pairs: int
    """Among the sets. `between_sets` covers a seeded sample if they are too many."""
    between_sets: Ratios | None
    overall: Ratios | None
    """Over those pairs, the counted families and the search."""
    collision: ShapePair | None
    """The search's pair with the smallest ratio."""
    families: tuple[Family, ...]
    pairs: tuple[ShapePair, ...] = unreported(())


@dataclass(frozen=True, kw_only=True)
class DegenerateSet:
    set: int
    c: float
    """The largest volume that d - 1 of its centred points span, relative to the set's norm."""
    threshold: float
    """The c below which a set of its size is flagged."""


@dataclass(frozen=True, kw_only=True)
class SymmetryResult(Result):
    command: str = "symmetry"
    symmetries: Symmetries
    holder_exponent: float | None
    """The largest exponent of the counted families. About 1 is bi-Lipschitz behaviour."""
    distortion: float | None
    """`separation.overall.distortion`."""
    coordinates: tuple[int, ...]
    """The features that the motions act on."""
    sets: int
    generated: bool
    skipped_sets: int
    """Sets left out because their output is not finite."""
    output_spread: float
    """The typical distance between the outputs of different sets, as a yardstick for `change`."""
    invariances: tuple[Invariance, ...]
    separation: Separation | None
    """None unless the model ignores permutations, translations and rotations."""
    degenerate: tuple[DegenerateSet, ...]
    doubts: tuple[Doubt, ...] = ()
    """What the time limit left undone: some of the sets, or the `distortion`."""
