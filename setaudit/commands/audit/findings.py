"""Orders the findings of all parts, so that the few at the top are those that matter."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from setaudit import progress
from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.result import LATE, PartStatus
from setaudit.commands.pacing import doubt_findings
from setaudit.report.results import Finding

_SEVERITIES = ("problem", "warning", "note")


def ranked_findings(groups: Iterable[Sequence[Finding]], parts: Sequence[PartStatus]) -> tuple[Finding, ...]:
    """By severity. Within one, every part's first finding comes before any part's second."""
    ranked = []
    for findings in (tuple(_errors(parts)), *groups):
        for level, severity in enumerate(_SEVERITIES):
            alike = [finding for finding in findings if finding.severity == severity]
            ranked += [((level, place), finding) for place, finding in enumerate(alike)]
    by_text: dict[str, Finding] = {}
    for _, finding in sorted(ranked, key=lambda entry: entry[0]):
        by_text.setdefault(finding.text, finding)
    return tuple(by_text.values())


def findings_of(results: Mapping[str, Any]) -> list[Sequence[Finding]]:
    """Each part's findings. A jump that `bound` reports as a counterexample is not reported twice."""
    groups = {name: result.findings for name, result in results.items()}
    jump, bound = results["inspect"].jump, results.get("bound")
    if jump and bound and any(pair.kind == "jump" for pair in bound.counterexamples):
        groups["inspect"] = [
            one for one in groups["inspect"] if one.severity == "problem" or jump.node not in one.text
        ]
    return list(groups.values())


def _errors(parts: Sequence[PartStatus]) -> Iterator[Finding]:
    for part in parts:
        if part.status == "error":
            yield Finding(
                severity="problem",
                evidence="observed",
                text=f"{part.name} could not run. {part.reason}",
                advice=f"Mend that, or leave the part out with --skip {part.name}.",
            )
        elif part.reason == LATE:
            yield from doubt_findings([progress.unfinished(f"before {part.name}")])


def unused_limits(options: AuditOptions) -> Iterator[Finding]:
    limits = (options.max_increase, options.max_rate_change)
    if options.baseline is None and limits != (AuditOptions.max_increase, AuditOptions.max_rate_change):
        yield Finding(
            severity="warning",
            evidence="observed",
            text="Limits on change are set, but there is no baseline, so they were not checked.",
            advice="Name an approved report with --baseline.",
        )
