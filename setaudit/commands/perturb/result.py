"""The result of `perturb`. Sets are named by their index as stored in the data file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from setaudit.commands.perturb.options import row_name
from setaudit.doubts import Doubt
from setaudit.report.results import Result, Rows, unreported

Span = tuple[float, float]

OUTCOMES = ".x-~+"
"""What an attack did to a set: still right, broken, still wrong, changed to another wrong class, put right.

Without labels, a set is right if it keeps its prediction.
"""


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
    """The accuracy on one class."""

    label: int
    name: str
    sets: int
    """For a segmenter, elements."""
    clean_accuracy: float
    accuracy: float
    certified_accuracy: float | None


@dataclass(frozen=True, kw_only=True)
class TargetError:
    """The mean absolute and root-mean-square error of one regression target. None if it is not finite."""

    target: int
    clean_mae: float | None
    mae: float | None
    clean_rmse: float | None
    rmse: float | None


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
    """A set that an attack broke, or whose output it moved far."""

    set: int
    label: int | None
    prediction: int | None
    attacked_prediction: int | None
    output_change: float | None
    """None if the attacked output is not finite. For a segmenter, the largest change of an element."""
    flipped_elements: int | None = None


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
    input: str | None = None
    """The input that was attacked, if it is not the model's first set."""
    angle: float | None = None
    """The largest rotation in degrees, if one was stated."""
    status: Literal["ran", "partial", "skipped"]
    """`partial`: the attack could not be applied to some sets, which count as unchanged, or the time limit
    cut it short."""
    reason: str | None = None
    method: str
    reliable: bool | None = None
    """For a worst-case search: whether it passed its own checks."""
    doubts: tuple[str, ...] = ()
    """Why the search is not reliable."""
    repeats: int = 1
    untouched_sets: int = 0
    finished_sets: tuple[int, ...] | None = None
    """If the time limit cut the attack short, the sets that its observed figures are about."""
    shuffled: bool = False
    """Time was short, so the sets were taken a few at a time in a random order."""
    clean_accuracy: float | None
    accuracy: float | None = None
    accuracy_interval: Span | None = None
    """95% confidence for the mean over draws, on these sets."""
    population_interval: Span | None = None
    """95% confidence (Clopper-Pearson) for the accuracy on unseen sets that are drawn as these were."""
    accuracy_drop: float | None = None
    flip_rate: float | None = None
    flip_rate_interval: Span | None = None
    broken_rate: float | None = None
    """The share of the correctly classified sets that the attack made wrong."""
    non_finite_rate: float | None = None
    outcomes: tuple[str, ...] = ()
    """For each draw, a character of `OUTCOMES` for each of `finished_sets`, or of the result's `set_ids`."""
    set_accuracies: tuple[float, ...] = ()
    """For a segmenter, in place of `outcomes`: the share of each set's elements that are right."""
    class_counts: tuple[tuple[tuple[int, ...], ...], ...] = ()
    """For a segmenter and each draw, the elements of each class that are right, labelled and predicted."""
    clean_miou: float | None = None
    miou: float | None = None
    clean_auc: float | None = None
    auc: float | None = None
    clean_rejection: float | None = None
    rejection: float | None = None
    """1 over `false_positive_rate`; None if that is 0."""
    clean_false_positive_rate: float | None = None
    false_positive_rate: float | None = None
    """The share of class 0 that passes the cut which keeps `--efficiency` of class 1."""
    clean_error: float | None = None
    """The root-mean-square distance from the targets, for regression."""
    error: float | None = None
    targets: tuple[TargetError, ...] = ()
    output_change: Summary | None = None
    allowed_change: Summary | None = None
    """For each set, the least change among `allowances`."""
    allowances: tuple[Allowance, ...] = ()
    allowance_reason: str | None = None
    certified_accuracy: float | None = None
    certified_population_interval: Span | None = None
    certified_rate: float | None = None
    """The share of sets proved to keep their prediction, when there are no labels."""
    certified_by_lipschitz: float | None = None
    """The share of sets that Lipschitz constants alone certify."""
    certified_sets: tuple[int, ...] = ()
    certified_elements: tuple[int, ...] = ()
    """For a segmenter and each of `set_ids`, how many elements provably stay right, or keep their class."""
    certified_change: Summary | None = None
    """The proved largest Euclidean change of each set's output, if every set has one."""
    certified_changes: tuple[float | None, ...] = ()
    """The same for each of `set_ids`."""
    certified_error: float | None = None
    """The most that any change within the budget can make `error`."""
    certified_auc: float | None = None
    """The least that any change within the budget can make `auc`."""
    untried_changes: int = 0
    """The sets whose change was not bounded by propagation, for lack of time."""
    change_reason: str | None = None
    """Why there is no certified change, or why it is weaker than it could be."""
    certificate: str | None = None
    """The changes that the proof covers."""
    conditions: tuple[str, ...] = ()
    """What the proof assumes of the model's masks and other inputs."""
    untried_rate: float = 0.0
    """The share of sets that are neither certified nor broken, and on which a proof was not tried."""
    certificate_reason: str | None = None
    """Why there is no proof, or why it is weaker than it could be."""
    classes: tuple[ClassDrop, ...] = ()
    class_distances: tuple[ClassDistance, ...] = ()
    fragile: tuple[FragileSet, ...] = ()
    counterexamples: tuple[Counterexample, ...] = ()
    by_set: Mapping[str, Any] = unreported()
    """The arrays behind the figures, with an entry for each set, from which `init` sets its margins."""
    segmented: Any = unreported()
    """For a segmenter, the most damaged set as the HTML report draws it."""

    @property
    def name(self) -> str:
        """Such as `pgd:0.01`, `add:1` or `rotate`."""
        return row_name(self.attack, self.count if self.eps is None else self.eps) + f"@{self.input}" * bool(
            self.input
        )

    @property
    def searched(self) -> bool:
        """Whether the attack looked for the worst case."""
        return self.method.startswith("search")

    @property
    def certified(self) -> float | None:
        """The certified share of the sets, with labels or without."""
        return self.certified_rate if self.certified_accuracy is None else self.certified_accuracy


@dataclass(frozen=True, kw_only=True)
class SweepStep:
    """Over the jets, the change of the output at one step towards a limit. None if it is not finite."""

    size: float
    """The soft particles' share of the jet's momentum, or the angle of a split as a share of its radius."""
    median: float | None
    max: float | None
    flip_rate: float | None


@dataclass(frozen=True, kw_only=True)
class SuiteRow:
    """One corruption, with each figure that applies by severity, or one test of `jets`."""

    name: str
    accuracies: tuple[float, ...] = ()
    mean_error: float | None = None
    flip_rates: tuple[float, ...] = ()
    mious: tuple[float, ...] = ()
    errors: tuple[float | None, ...] = ()
    """The root-mean-square distance from the targets, for regression. None if it is not finite."""
    output_changes: tuple[float | None, ...] = ()
    """The mean Euclidean change of the output."""
    safe: bool | None = None
    reason: str | None = None
    """What shows that it is safe or not, or why that is not decided."""
    sweep: tuple[SweepStep, ...] = ()
    slope: float | None = None
    """Of the logarithm of the median change against that of the size. It is 0 on a plateau."""
    tolerance: float | None = None
    """For a typical jet, the change that counts as rounding."""
    counterexample: Counterexample | None = None


@dataclass(frozen=True, kw_only=True)
class SkippedRow:
    """A corruption that the model cannot take."""

    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class SuiteResult:
    """One suite."""

    suite: str
    status: Literal["ran", "partial", "skipped"]
    """`partial`: some corruptions or sets were left out."""
    reason: str | None = None
    mean_error: float | None = None
    """The share of wrong predictions, averaged over the rows and their severities."""
    mce: float | None = None
    """The mean over the rows of their error divided by DGCNN's, for `pointcloud-c` on ModelNet40."""
    relative_mce: float | None = None
    """The same, with each model's clean error subtracted."""
    published: bool = False
    """Whether the data and the corruptions are those of the published benchmark, apart from the draws."""
    notes: tuple[str, ...] = ()
    rows: tuple[SuiteRow, ...] = ()
    skipped: tuple[SkippedRow, ...] = ()
    set_errors: tuple[float, ...] = ()
    """The mean error of each of `finished_sets`, or of the result's `set_ids`."""
    finished_sets: tuple[int, ...] | None = None
    """If the time limit cut the suite short, the sets that its figures are about."""
    shuffled: bool = False
    """Time was short, so the sets were taken a few at a time in a random order."""


@dataclass(frozen=True, kw_only=True)
class SetResult:
    """One set before any attack."""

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
class DiscreteGroup:
    """Features that hold a category: they never move, and a new element takes them from a real one."""

    kind: str
    """`id`, `one-hot` or `flag`."""
    features: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class OwnRandomness:
    """What running a random model again does, with no attack. Attacked figures include this."""

    flip_rate: float | None
    accuracy: float | None
    output_change: Summary | None


@dataclass(frozen=True, kw_only=True)
class PerturbResult(Result):
    """What each attack did, and what is proved against it."""

    command: str = "perturb"
    task: Literal["classification", "regression", "embedding", "segmentation"]
    clean_accuracy: float | None
    misclassified: int | None
    """Sets that are wrong before any attack."""
    attacks: tuple[AttackResult, ...]
    suites: tuple[SuiteResult, ...] = ()
    box: tuple[Span, ...]
    """For each feature, the range of added elements."""
    scale: tuple[float, ...]
    """For each feature, the unit of eps; 0 if it is frozen."""
    added_element: tuple[float, ...] = ()
    """What `add` adds, unless the data are tokens."""
    certified_radius: Summary | None = None
    """Over the correctly classified sets, or over all sets when there are no labels."""
    sets: tuple[SetResult, ...] = ()
    assumptions: tuple[str, ...] = ()
    """What every proved figure takes for granted."""
    saved: Saved | None = None
    population_interval: Span | None = None
    """95% confidence (Clopper-Pearson) for the clean accuracy on unseen sets."""
    set_ids: tuple[int, ...] = ()
    """The sets that were used, in the order of each attack's `outcomes`."""
    randomness: OwnRandomness | None = None
    attacked_inputs: tuple[str, ...] = ()
    discrete_features: tuple[DiscreteGroup, ...] = ()
    caveats: tuple[str, ...] = ()
    """What the attacks left alone, which limits what a passing gate means."""
    doubts: tuple[Doubt, ...] = ()
    """Guesses about the output and the labels, and conditions that the data contradicts."""

    @property
    def only_blind(self) -> bool:
        """Whether attacks ran, and none of them looked at the model."""
        ran = [attack for attack in self.attacks if attack.status != "skipped"]
        return bool(ran) and not any(attack.searched for attack in ran)

    def right_by_set(self, attack: AttackResult) -> dict[int, float]:
        """For each set, the share of the attack's draws after which it is right, if that is known."""
        columns = zip(*attack.outcomes, strict=True)
        shares = [sum(mark in ".+" for mark in marks) / len(marks) for marks in columns]
        return dict(zip(attack.finished_sets or self.set_ids, shares or attack.set_accuracies, strict=False))
