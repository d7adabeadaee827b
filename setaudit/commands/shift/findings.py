"""What a reader of a shift should know first."""

import math
from collections.abc import Iterator, Sequence

from setaudit.commands.pacing import doubt_findings
from setaudit.commands.probe.findings import breach_finding, non_finite_finding
from setaudit.commands.shift.gates import late
from setaudit.commands.shift.result import Group, ShiftResult
from setaudit.figures import counted, number, percent
from setaudit.report.results import Finding

_CLEAR = 1.25
"""A distance of this many times the noise floor is reported as a shift."""


def shift_findings(result: ShiftResult, breaches: Sequence[str]) -> tuple[Finding, ...]:
    broken = [
        non_finite_finding(group.non_finite, f"They are in {group.name}, and count as wrong.")
        for group in (result.source, *result.targets)
        if group.non_finite
    ]
    guesses = doubt_findings([*result.doubts, *(doubt for shift in result.shifts for doubt in late(shift))])
    return (*broken, *guesses, *_accuracy(result), *_distance(result), *map(breach_finding, breaches))


def _accuracy(result: ShiftResult) -> Iterator[Finding]:
    source = result.source
    lower = [target for target in result.targets if _clearly_lower(source, target)]
    if lower:
        worst = min(lower, key=lambda target: target.accuracy or 0.0)
        others = (
            f" It is also clearly lower on {counted(len(lower) - 1, 'other target')}." if lower[1:] else ""
        )
        yield Finding(
            severity="warning",
            evidence="observed",
            text=(
                f"Accuracy falls from {percent(source.accuracy)} on {source.name} "
                f"to {percent(worst.accuracy)} on {worst.name}.{others}"
            ),
            advice="Train on sets like the target's, and check that the source is held-out data.",
        )


def _clearly_lower(source: Group, target: Group) -> bool:
    """By more than two standard errors of the difference."""
    if source.accuracy is None or target.accuracy is None:
        return False
    shared = (source.accuracy * source.sets + target.accuracy * target.sets) / (source.sets + target.sets)
    variance = max(shared * (1 - shared), 0.0) * (1 / source.sets + 1 / target.sets)
    return source.accuracy - target.accuracy > 2 * math.sqrt(variance)


def _distance(result: ShiftResult) -> Iterator[Finding]:
    """The farthest target under each metric, if it is large enough for the floor to be a fair measure."""
    comparable = {target.name for target in result.targets if 2 * target.sets >= result.source.sets}
    for ground in result.metrics:
        shifts = [one for one in result.shifts if one.metric == ground.metric and one.target in comparable]
        farthest = max(shifts, key=lambda one: one.lower, default=None)
        if farthest and ground.noise_floor is not None and farthest.lower > _CLEAR * ground.noise_floor:
            yield Finding(
                severity="note",
                evidence="observed" if farthest.exact else "estimated",
                text=(
                    f"Under {ground.metric}, {farthest.target} lies {number(farthest.wasserstein)} from "
                    f"{result.source.name}, whose own halves lie {number(ground.noise_floor)} apart."
                ),
                advice="Label some of its sets, to see what that costs." if farthest.accuracy is None else "",
            )
