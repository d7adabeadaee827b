"""The options of `setaudit audit` itself. It also takes those of the commands that it runs."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.options.commands import PARTS
from setaudit.options.common import TimeOptions
from setaudit.options.declare import option


@dataclass(frozen=True, kw_only=True)
class PartOptions(TimeOptions):
    """Which parts run, beyond what their own options say."""

    target: tuple[Path, ...] = option((), "Run shift, from DATA to these sets.", metavar="DATA")
    skip: tuple[str, ...] = option((), "Leave out a part.", metavar="PART", choices=tuple(PARTS))


@dataclass(frozen=True, kw_only=True)
class AuditOptions(PartOptions):
    baseline: Path | None = option(None, "Compare with this approved JSON report.", metavar="REPORT")
    max_increase: float = option(
        0.25,
        "With --baseline: fail if a bound, ratio or distance grows by more than this fraction.",
        metavar="X",
        minimum=0,
        gate=True,
    )
    max_rate_change: float = option(
        0.05,
        "With --baseline: fail if an accuracy or flip rate gets worse by more.",
        metavar="RATE",
        minimum=0,
        maximum=1,
        gate=True,
    )
    min_accuracy: float | None = option(
        None, "Fail if accuracy before any attack is lower.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
