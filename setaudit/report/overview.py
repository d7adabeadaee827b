"""Lays out the report of an audit: the verdict and what matters first, each part's own section last."""

from collections.abc import Callable, Sequence

from setaudit.commands.audit.result import AuditResult
from setaudit.commands.audit.section import section
from setaudit.figures import counted
from setaudit.report import head
from setaudit.report.document import Block, Callout, Details, Text
from setaudit.report.results import Finding, Gate, Result

_LEADING_FINDINGS = 4
_LISTED_PASSES = 4
_TITLES = {
    "inspect": "Model structure and checks",
    "bound": "Bounds",
    "probe": "Pairs of your sets",
    "perturb": "Attacks",
    "shift": "Distribution shift",
    "symmetry": "Symmetry",
}


def overview(result: AuditResult, section_of: Callable[[Result], list[Block]] | None) -> list[Block]:
    """Without `section_of` the report is the short one for a terminal, which also ends with the verdict."""
    verdict = Callout(result.verdict.upper(), result.summary, head.STATUS_TONES.get(result.verdict, "plain"))
    blocks = [
        verdict,
        *head.subject(result),
        *head.titled("Findings", _findings(result.findings, brief=section_of is None)),
        *head.titled("Gates", _gates(result.gates, brief=section_of is None)),
        *section(result),
    ]
    if section_of is None:
        return [*blocks, verdict]
    parts = [Details(_TITLES[part.command], section_of(part), expanded=True) for part in result.part_results]
    return [*blocks, *parts, head.provenance(result)]


def _findings(findings: Sequence[Finding], brief: bool) -> list[Block]:
    leading, rest = findings[:_LEADING_FINDINGS], findings[_LEADING_FINDINGS:]
    if not rest:
        return head.findings(leading)
    problems = sum(finding.severity == "problem" for finding in rest)
    title = counted(len(rest), "more finding") + (
        f", with {counted(problems, 'problem')}" if problems else ""
    )
    more = (
        Text(f"{title}: see --verbose or --html.", "muted") if brief else Details(title, head.findings(rest))
    )
    return [*head.findings(leading), more]


def _gates(gates: Sequence[Gate], brief: bool) -> list[Block]:
    passed = [gate for gate in gates if gate.status == "pass"]
    if len(passed) <= _LISTED_PASSES:
        return head.gates(gates)
    flags = dict.fromkeys(gate.name.partition(":")[0] for gate in passed)
    blocks = head.gates([gate for gate in gates if gate.status != "pass"])
    blocks.append(Callout("PASS", f"{counted(len(passed), 'gate')}: {', '.join(flags)}.", "good"))
    return blocks if brief else [*blocks, Details("The gates that passed", head.gates(passed))]
