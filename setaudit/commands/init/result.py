"""The result of `init`."""

from dataclasses import dataclass

from setaudit.report.results import Evidence, Result


@dataclass(frozen=True, kw_only=True)
class Limit:
    """A gate that was written, beside the figure that it was set from."""

    table: str
    key: str
    metric: str | None = None
    today: float
    limit: float
    evidence: Evidence = "observed"


@dataclass(frozen=True, kw_only=True)
class InitResult(Result):
    command: str = "init"
    path: str
    limits: tuple[Limit, ...]
    text: str
    """The file's content."""
