"""The result of `audit`."""

from dataclasses import dataclass, field
from typing import Any, Literal

from setaudit.commands.bound.result import Bound, BoundResult
from setaudit.commands.inspect.result import InspectResult
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.commands.probe.result import Probe, ProbeResult
from setaudit.commands.shift.result import Shift, ShiftResult
from setaudit.commands.symmetry.result import Symmetries, SymmetryResult
from setaudit.doubts import Doubt
from setaudit.options.commands import PARTS
from setaudit.report.results import Evidence, Result, Status

Verdict = Literal["pass", "fail", "unknown", "ungated"]
LATE = "The time limit ended the work before this part."


@dataclass(frozen=True, kw_only=True)
class PartStatus:
    """Whether one part ran."""

    name: str
    status: Literal["ran", "skipped", "error"]
    """`skipped`: it was not asked for or does not apply. `error`: it was tried, and refused its input."""
    reason: str | None = None
    limits: tuple[str, ...] = ()
    """The gate options that were set for it."""


@dataclass(frozen=True, kw_only=True)
class Change:
    """One figure, in the approved report and now."""

    part: str
    figure: str
    kind: Literal["size", "rate", "count", "property"]
    """A size is judged by its relative change, a rate by its difference, the others by any loss."""
    evidence: Evidence
    before: float
    after: float | None = None
    worse_by: float | None = None
    """Negative for an improvement."""
    status: Status = "unknown"
    doubts: tuple[Doubt, ...] = ()
    """How today's figure claims less than the approved one."""
    newly_broken: tuple[int, ...] = ()
    """Where both reports have each set's outcome: the sets that held then and do not now."""
    newly_mended: tuple[int, ...] = ()
    chance: float | None = None
    """How often an equally good model would break at least this share of the sets that changed."""


@dataclass(frozen=True, kw_only=True)
class Mismatch:
    """Why one part was not compared."""

    part: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class CorruptionRatio:
    """A suite's mCE: the mean over its corruptions of the error, divided by the approved model's."""

    suite: str
    mce: float


@dataclass(frozen=True, kw_only=True)
class Comparison:
    path: str
    model_sha256: str
    changes: tuple[Change, ...]
    mismatches: tuple[Mismatch, ...]
    notes: tuple[str, ...] = ()
    """What differs, or is not known, without ruling out a comparison."""
    suites: tuple[CorruptionRatio, ...] = ()


def _part(name: str) -> Any:
    """A part's own result, whose main list is not repeated in the JSON."""
    return field(default=None, metadata={"omit": (PARTS[name].key,)})


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    command: str = "audit"
    verdict: Verdict
    """`ungated`: there is no policy, so nothing passed or failed."""
    summary: str
    parts: tuple[PartStatus, ...]
    baseline: Comparison | None = None
    bounds: tuple[Bound, ...] = ()
    probes: tuple[Probe, ...] = ()
    attacks: tuple[AttackResult, ...] = ()
    shifts: tuple[Shift, ...] = ()
    symmetries: Symmetries | None = None
    holder_exponent: float | None = None
    inspect: InspectResult
    bound: BoundResult | None = _part("bound")
    probe: ProbeResult | None = _part("probe")
    perturb: PerturbResult | None = _part("perturb")
    shift: ShiftResult | None = _part("shift")
    symmetry: SymmetryResult | None = _part("symmetry")

    @property
    def part_results(self) -> tuple[Result, ...]:
        """The results of the parts that ran."""
        results = (self.inspect, *(getattr(self, name) for name in PARTS))
        return tuple(result for result in results if result is not None)
