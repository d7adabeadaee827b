"""The one judge: turns a figure, with what it rests on, and a limit into a gate."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.figures import number
from setaudit.options.common import METRICS
from setaudit.report.results import Evidence, Gate, Result, Status

ALLOWED_BY = {"order": "order", "repeatable": "repeatable", "inference mode": "repeatable"}
"""The checks that every figure about the output rests on, and the `--allow` that accepts each failure."""
UNMEASURED = "Nothing measured"
_WORKED_AROUND = {
    "batch": "Sets were run one at a time, because the model fails the batch check.",
    "padding": "Sets were not padded, because the model fails the padding check.",
}


@dataclass(frozen=True, kw_only=True)
class Figure:
    """A measured number or property, with everything that bears on a verdict about it."""

    what: str = ""
    """Names the figure in a sentence: "the proved EMD bound"."""
    value: float | None = None
    evidence: Evidence = "observed"
    conditions: tuple[str, ...] = ()
    """Sentences that a pass depends on, and that nothing contradicts."""
    doubts: tuple[Doubt, ...] = ()
    """Its own. The judge adds those about the model and the data."""
    missing: str = ""
    """Why there is no value."""
    breach: str = ""
    """A counterexample that breaks the limit, whatever the value."""
    holds: str = ""
    """For a property that is not a number: the sentence that says that it holds."""
    uses_output: bool = True
    uses_data: bool = True
    uses_labels: bool = False


@dataclass(frozen=True)
class Tracked:
    """A figure that is compared with a baseline. Its value is infinite if no finite one exists."""

    name: str
    figure: Figure
    kind: Literal["size", "rate", "count", "property"] = "size"
    higher_is_worse: bool = True
    assumptions: tuple[str, ...] = ()
    """What its proof takes for granted. One that the approved proof did without rules out a pass."""
    untested: int = 0
    """The sets that it leaves out. More than in the approved report rule out a pass."""


def judge(
    result: Result | None,
    name: str,
    figure: Figure,
    limit: float | None = None,
    side: Literal["at_most", "at_least"] = "at_most",
) -> Gate:
    """The gate on one figure of `result`, whose model, data and settings say what else it rests on.

    A missing figure decides nothing, and neither does one with a doubt that rules its verdict out.
    """
    value = None if figure.value is None or math.isnan(figure.value) else float(figure.value)
    status, detail = _compared(figure, value, limit, side)
    grounds = list(
        dict.fromkeys([*figure.doubts, *figure.conditions, *(_grounds(result, figure) if result else ())])
    )
    doubts = [str(one) for one in grounds if isinstance(one, Doubt) and one.withholds in (status, "both")]
    if doubts:
        status = "unknown"
    conditions = tuple(one for one in grounds if isinstance(one, str) and status == "pass")
    detail = " ".join([detail, *doubts, *conditions])
    return Gate(name=name, status=status, limit=limit, value=value, detail=detail, conditions=conditions)


def fails(result: Result, check: str) -> bool:
    """Whether the result's model failed this check."""
    return bool(
        result.model and any((one.name, one.status) == (check, "fail") for one in result.model.checks)
    )


def assuming(assumptions: Sequence[str]) -> tuple[str, ...]:
    """A proof's assumptions as the conditions of a figure."""
    return tuple(f"The proof assumes that {one.rstrip('.')}." for one in assumptions)


def _compared(figure: Figure, value: float | None, limit: float | None, side: str) -> tuple[Status, str]:
    subject = figure.what[:1].upper() + figure.what[1:]
    if figure.breach:
        return "fail", figure.breach
    if figure.holds:
        return "pass", figure.holds
    if value is None or limit is None:
        return "unknown", figure.missing or f"{subject} is not known."
    met = value <= limit if side == "at_most" else value >= limit
    words = ("within", "above") if side == "at_most" else ("not below", "below")
    digits = 4
    while value != limit and digits < 17 and number(value, digits) == number(limit, digits):
        digits += 1
    detail = f"{subject} is {number(value, digits)}, {words[not met]} the limit of {number(limit, digits)}."
    return "pass" if met else "fail", detail


def _grounds(result: Result, figure: Figure) -> Iterator[Doubt | str]:
    """The doubts and the conditions that the model and the data bring to this figure."""
    doubts = [*(result.model.doubts if result.model else ())]
    doubts += [doubt for data in result.data if figure.uses_data for doubt in data.doubts]
    bears = {"labels": figure.uses_labels, "output": figure.uses_output}
    yield from (doubt for doubt in doubts if bears.get(doubt.subject, True))
    if result.model is None or not figure.uses_output:
        return
    for check in (one.name for one in result.model.checks if one.status == "fail"):
        if check in _WORKED_AROUND:
            yield _WORKED_AROUND[check]
        elif word := ALLOWED_BY.get(check):
            fails, observed = f"The model fails the {check} check", figure.evidence != "proved"
            if observed and word in (result.settings.get("allow") or ()):
                yield f"{fails}, which --allow {word} accepts."
            else:
                remedy = f"If that is known and accepted, pass --allow {word}." if observed else ""
                yield Doubt(subject="check", text=f"{fails}.", remedy=remedy, withholds="pass")


def limits_by_metric(flag: str, given: Sequence[float | str], metrics: Sequence[str]) -> dict[str, float]:
    """Every limit, by metric. A bare number applies to each of `metrics` that has no `METRIC=LIMIT`."""
    general = [one for one in given if not isinstance(one, str)]
    limits = dict.fromkeys(metrics, min(general)) if general else {}
    limits |= dict(_named(flag, one) for one in given if isinstance(one, str))
    if limits and not set(limits) & set(metrics):
        raise InputError(
            f"--{flag} limits {', '.join(limits)}, but the run measures {', '.join(metrics)}, so nothing "
            f"would be checked. Add --{flag} {metrics[0]}=LIMIT, or choose another --metric."
        )
    return limits


def unmeasured(flag: str, limits: dict[str, float], metrics: Sequence[str]) -> Iterator[Gate]:
    """An undecided gate for each limit on a metric that the run did not measure."""
    for metric in (one for one in limits if one not in metrics):
        why = f"{UNMEASURED} {metric}. Add --metric {metric}, or drop its limit."
        yield judge(None, f"{flag}:{metric}", Figure(missing=why), limits[metric])


def _named(flag: str, text: str) -> tuple[str, float]:
    metric, _, written = text.partition("=")
    try:
        limit = float(written)
    except ValueError:
        limit = math.nan
    if metric not in METRICS or not 0 <= limit < math.inf:
        raise InputError(
            f"--{flag} takes a number from 0 up, or METRIC=LIMIT such as emd=2.5, not {text!r}. "
            f"The metrics are {', '.join(METRICS)}."
        )
    return metric, limit
