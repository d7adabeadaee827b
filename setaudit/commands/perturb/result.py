"""The result of `perturb`. Sets are named by their index as stored in the data file."""

from dataclasses import dataclass
from typing import Literal

from setaudit.report.results import Result, Rows

Interval = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One figure over the sets."""

    mean: float
    median: float
    max: float


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """What a proved Lipschitz constant allows, given how far the attack can move a set."""

    metric: str
    constant: float
    distance: Summary
    change: Summary


@dataclass(frozen=True, kw_only=True)
class ClassDrop:
    label: int
    name: str
    sets: int
    clean_accuracy: float
    accuracy: float
    certified_accuracy: float | None


@dataclass(frozen=True, kw_only=True)
class ClassDistance:
    """How far the attack moved a set, against that set's mean distance to others of its class."""

    metric: str
    sets: int
    perturbation: float
    within_class: float
    difference: float
    """The mean of the first minus the second. Above 0, the attack makes a set a stranger to its class."""
    deviation: float


@dataclass(frozen=True, kw_only=True)
class FragileSet:
    set: int
    label: int | None
    prediction: int | None
    attacked_prediction: int | None
    output_change: float | None
    """None if the attacked output is not finite."""


@dataclass(frozen=True, kw_only=True)
class Counterexample(FragileSet):
    """A fragile set with what it takes to replay the attack on it."""

    before: Rows
    after: Rows
    tokens: tuple[int, ...] | None
    """The token ids of `after`, if the attack kept to tokens."""


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    """One attack at one budget. Figures of a random attack are means over its draws."""

    attack: str
    eps: float | None
    count: int | None
    status: Literal["ran", "partial", "skipped"]
    """`partial`: the attack could not be applied to some sets, which count as unchanged."""
    reason: str | None = None
    method: str
    repeats: int = 1
    untouched_sets: int = 0
    clean_accuracy: float | None
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    """95% confidence for the mean over draws, on these sets."""
    accuracy_drop: float | None = None
    flip_rate: float | None = None
    flip_rate_interval: Interval | None = None
    broken_rate: float | None = None
    """The share of the correctly classified sets that the attack made wrong."""
    non_finite_rate: float | None = None
    clean_error: float | None = None
    """The root-mean-square distance from the targets, for regression."""
    error: float | None = None
    output_change: Summary | None = None
    allowed_change: Summary | None = None
    """For each set, the least change among `allowances`."""
    allowances: tuple[Allowance, ...] = ()
    allowance_reason: str | None = None
    certified_accuracy: float | None = None
    certified_rate: float | None = None
    """The share of sets proved to keep their prediction, when there are no labels."""
    certified_by_lipschitz: float | None = None
    """The share of sets that Lipschitz constants alone certify."""
    certified_sets: tuple[int, ...] = ()
    certificate: str | None = None
    """The changes that the proof covers."""
    certificate_reason: str | None = None
    """Why there is no proof, or why it is weaker than it could be."""
    classes: tuple[ClassDrop, ...] = ()
    class_distances: tuple[ClassDistance, ...] = ()
    fragile: tuple[FragileSet, ...] = ()
    counterexamples: tuple[Counterexample, ...] = ()

    @property
    def name(self) -> str:
        """Such as `pgd:0.01`, `add:1` or `rotate`."""
        budget = self.count if self.eps is None else f"{self.eps:.12g}"
        return self.attack if budget is None else f"{self.attack}:{budget}"


@dataclass(frozen=True, kw_only=True)
class SetResult:
    set: int
    label: int | None
    prediction: int
    margin: float
    """How far the predicted class's score is above the next one."""
    certified_radius: float | None
    """Moving every element this far cannot change the prediction. It is 0 for a misclassified set."""


@dataclass(frozen=True, kw_only=True)
class Saved:
    """Which attack's sets were written. Of a random attack, it is the first draw."""

    path: str
    attack: str
    accuracy: float | None
    flip_rate: float | None


@dataclass(frozen=True, kw_only=True)
class PerturbResult(Result):
    command: str = "perturb"
    task: Literal["classification", "regression", "embedding"]
    clean_accuracy: float | None
    misclassified: int | None
    """Sets that are wrong before any attack."""
    attacks: tuple[AttackResult, ...]
    box: tuple[Interval, ...]
    """For each feature, the range of added elements."""
    scale: tuple[float, ...]
    """For each feature, the unit of eps; 0 if it is frozen."""
    certified_radius: Summary | None = None
    """Over the correctly classified sets, or over all sets when there are no labels."""
    sets: tuple[SetResult, ...] = ()
    assumptions: tuple[str, ...] = ()
    """What every proved figure takes for granted."""
    saved: Saved | None = None
