"""What a reader of the distances should not miss."""

from collections.abc import Iterator

from setaudit.commands.distance.result import DistanceResult, DistanceSummary
from setaudit.figures import counted
from setaudit.options.common import RIGID_METRICS
from setaudit.report.results import Finding


def distance_findings(result: DistanceResult) -> tuple[Finding, ...]:
    return (*_repeats(result), *_inexact(result), *_unequal(result.summaries))


def _repeats(result: DistanceResult) -> Iterator[Finding]:
    repeated = [one for one in result.summaries if one.zero_pairs]
    if not repeated:
        return
    most = max(repeated, key=lambda one: one.zero_pairs)
    first = most.closest[0]
    meaning = "the same shape" if most.metric in RIGID_METRICS else "the same elements"
    advice = "If one DATA is for training and the other for testing, remove them from one."
    yield Finding(
        severity="note",
        evidence="observed",
        text=f"{counted(most.zero_pairs, 'pair')} at {most.metric} distance 0, such as sets {first.label}: "
        f"they have {meaning}.",
        advice=advice if len(result.data) > 1 else "Check whether the repeats are intended.",
    )


def _inexact(result: DistanceResult) -> Iterator[Finding]:
    names = [one.metric for one in result.distances if not one.exact]
    names += [
        f"{one.metric} ({counted(one.inexact_pairs, 'pair')})"
        for one in result.summaries
        if one.inexact_pairs
    ]
    if names:
        yield Finding(
            severity="note",
            evidence="estimated",
            text=f"Not exact: {', '.join(names)}. Each value is the best alignment found, "
            "and the true distance lies between it and the proved lower bound.",
        )


def _unequal(summaries: tuple[DistanceSummary, ...]) -> Iterator[Finding]:
    skipping = [one for one in summaries if one.unequal_pairs]
    if skipping:
        yield Finding(
            severity="warning",
            evidence="observed",
            text=f"{counted(skipping[0].unequal_pairs, 'pair')} of unequal size left out of "
            f"{', '.join(one.metric for one in skipping)}. The matrix has NaN there.",
            advice="Give every set the same size with --points.",
        )
