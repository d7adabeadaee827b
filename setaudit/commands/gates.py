"""The one judge: turns a figure, with what it rests on, and a limit into a gate."""

import math
from dataclasses import dataclass
from typing import Literal

from setaudit.doubts import Doubt
from setaudit.figures import number
from setaudit.report.results import Evidence, Gate, Status


@dataclass(frozen=True, kw_only=True)
class Figure:
    what: str
    """Names the figure in a sentence: "the proved EMD bound"."""
    value: float | None
    evidence: Evidence = "observed"
    conditions: tuple[str, ...] = ()
    """Sentences that a pass depends on, and that nothing contradicts."""
    doubts: tuple[Doubt, ...] = ()
    missing: str = ""
    """Why there is no value."""
    breach: str = ""
    """A counterexample that breaks the limit, whatever the value."""


def judge(name: str, figure: Figure, limit: float, side: Literal["at_most", "at_least"]) -> Gate:
    """A missing figure decides nothing, and neither does one with a doubt that rules its verdict out."""
    value = None if figure.value is None or math.isnan(figure.value) else float(figure.value)
    subject = figure.what[:1].upper() + figure.what[1:]
    status: Status
    if figure.breach:
        status, detail = "fail", figure.breach
    elif value is None:
        status, detail = "unknown", figure.missing or f"{subject} is not known."
    else:
        met = value <= limit if side == "at_most" else value >= limit
        words = ("within", "above") if side == "at_most" else ("not below", "below")
        shown, shown_limit = _told_apart(value, limit)
        status = "pass" if met else "fail"
        detail = f"{subject} is {shown}, {words[not met]} the limit of {shown_limit}."
    if doubts := [str(doubt) for doubt in figure.doubts if doubt.withholds in (status, "both")]:
        status, detail = "unknown", " ".join([detail, *doubts])
    elif status == "pass":
        detail = " ".join([detail, *figure.conditions])
    return Gate(name=name, status=status, limit=limit, value=value, detail=detail)


def at_most(name: str, value: float | None, limit: float, what: str, why_unknown: str = "") -> Gate:
    return judge(name, Figure(what=what, value=value, missing=why_unknown), limit, "at_most")


def at_least(name: str, value: float | None, limit: float, what: str, why_unknown: str = "") -> Gate:
    return judge(name, Figure(what=what, value=value, missing=why_unknown), limit, "at_least")


def _told_apart(value: float, limit: float) -> tuple[str, str]:
    """Both figures, with as many digits as it takes to show that they differ."""
    digits = 4
    while value != limit and digits < 17 and number(value, digits) == number(limit, digits):
        digits += 1
    return number(value, digits), number(limit, digits)
