"""The result of `init`."""

from dataclasses import dataclass

from setaudit.report.results import Evidence, Result


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A gate that was written, beside the figure that it was set from."""

    table: str
    key: str
    metric: str | None = None
    attack: str | None = None
    """The attack and budget, such as `pgd:0.01`, or the suite."""
    today: float
    limit: float
    evidence: Evidence = "observed"
    detects: float | None = None
    """The worsening that fails 19 of 20 audits: a difference for a rate, and a fraction for an error."""

    @property
    def subject(self) -> str:
        """The metric or attack that it is for, if any."""
        return self.metric or self.attack or ""


@dataclass(frozen=True, kw_only=True)
class InitResult(Result):
    command: str = "init"
    path: str
    limits: tuple[Limit, ...]
    detects: float | None = None
    """The largest `detects` among each attack's main gate."""
    sets_to_halve: int | None = None
    """About how many sets would halve that."""
    ungated: tuple[str, ...] = ()
    """The attacks that run without a gate."""
    skipped_attacks: tuple[str, ...] = ()
    text: str
    """The file's content."""
