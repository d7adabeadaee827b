"""The result of `verify`. Each claim that was checked is a gate."""

from dataclasses import dataclass

from setaudit.report.results import Result


@dataclass(frozen=True, kw_only=True)
class VerifyResult(Result):
    command: str = "verify"
    report: str
    report_command: str
    report_version: str | None
    """The release of setaudit that wrote the report."""
    not_rechecked: tuple[str, ...] = ()
    """What the report states that only a new run could confirm."""
    unchecked: tuple[str, ...] = ()
    """Every field of the report that was not checked, such as `probes.pearson`."""
