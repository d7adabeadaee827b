"""What a reader of a probe should know first."""

from collections.abc import Iterator, Sequence

from setaudit.commands.pacing import doubt_findings
from setaudit.commands.probe.gates import late
from setaudit.commands.probe.result import Probe, ProbeResult
from setaudit.distances.metric import Metric
from setaudit.figures import counted, number, upper
from setaudit.report.results import Finding

_OUTLIER = 10
"""A largest ratio of this many times the median is worth a look."""


def probe_findings(result: ProbeResult, breaches: Sequence[str]) -> tuple[Finding, ...]:
    findings = [non_finite_finding(result.non_finite, "They are in no pair.")] if result.non_finite else []
    for probe in result.probes:
        findings.extend(_conflicts(probe, result))
        findings.extend(_outlier(probe))
        findings.extend(_above_bound(probe))
    unfinished = (doubt for probe in result.probes for doubt in late(result, probe))
    return (*findings, *doubt_findings(unfinished), *map(breach_finding, breaches))


def non_finite_finding(ids: Sequence[int], consequence: str) -> Finding:
    shown = ", ".join(map(str, ids[:5])) + (", ..." if len(ids) > 5 else "")
    return Finding(
        severity="problem",
        evidence="observed",
        text=f"The output is NaN or infinite for {counted(len(ids), 'set')} ({shown}). {consequence}",
        advice="Check that the data is scaled as in training, then look for a division, root or logarithm.",
    )


def breach_finding(breach: str) -> Finding:
    return Finding(
        severity="warning",
        evidence="observed",
        text=f"{breach} The bounds here do without that limit; those of `bound` do not cover such sets.",
        advice="Widen the limit, or bring the data within it.",
    )


def _conflicts(probe: Probe, result: ProbeResult) -> Iterator[Finding]:
    if not probe.conflicts:
        return
    pair = probe.conflicts[0]
    if result.model is not None and result.model.invariant is False:
        advice = "The model depends on the order of the elements: see `setaudit inspect`."
    elif not Metric(probe.metric).rigid:
        advice = (
            f"This distance cannot tell {Metric(probe.metric).blind_spot}, and the model can. "
            "If it is meant to, audit it with another --metric."
        )
    else:
        advice = "The model is not invariant to these rigid motions: see `setaudit symmetry`."
    bounded_otherwise = any(other.upper is not None for other in result.probes)
    yield Finding(
        severity="warning" if bounded_otherwise else "problem",
        evidence="observed",
        text=(
            f"No {probe.metric} bound exists: sets {pair.i} and {pair.j} are at distance 0, yet their "
            f"outputs are {number(pair.output_distance)} apart "
            f"({counted(probe.zero_distance_conflicts, 'such pair')})."
        ),
        advice=advice,
    )


def _outlier(probe: Probe) -> Iterator[Finding]:
    median = next((one.ratio for one in probe.quantiles if one.level == 0.5), None)
    if median and probe.max_ratio and probe.max_ratio > _OUTLIER * median and not probe.conflicts:
        pair = probe.worst[0]
        yield Finding(
            severity="note",
            evidence="observed",
            text=(
                f"Sets {pair.i} and {pair.j} have a ratio of {number(pair.ratio)} in {probe.metric} "
                f"distance, {number(probe.max_ratio / median, 2)} times the median."
            ),
            advice="Look at the two sets: they are close, and the model treats them very differently.",
        )


def _above_bound(probe: Probe) -> Iterator[Finding]:
    if probe.max_ratio is not None and probe.upper is not None and probe.max_ratio > probe.upper * (1 + 1e-4):
        yield Finding(
            severity="warning",
            evidence="observed",
            text=(
                f"Rounding lifts the largest {probe.metric} ratio to {number(probe.max_ratio)}, above the "
                f"bound of {upper(probe.upper)}, which holds in real arithmetic."
            ),
            advice="If differences between such close sets matter, export the model in higher precision.",
        )
