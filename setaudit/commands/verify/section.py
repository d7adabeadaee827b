"""What `verify` read. The claims that it checked are its gates."""

from setaudit.commands.verify.result import VerifyResult
from setaudit.figures import counted
from setaudit.report.document import Block, Callout, Details, Facts, Text
from setaudit.report.head import STATUS_TONES
from setaudit.report.results import worst_status

_OUTCOMES = {
    "pass": ("VERIFIED", "Every claim below holds for these files."),
    "fail": ("MISMATCH", "The report does not hold for these files. Do not rely on it."),
    "unknown": ("UNKNOWN", "No claim failed, but some could not be checked."),
}


def section(result: VerifyResult) -> list[Block]:
    status = worst_status(gate.status for gate in result.gates)
    facts = [("Report", f"{result.report} ({result.report_command}, by setaudit {result.report_version})")]
    if result.not_rechecked and status == "pass":
        facts.append(("Needs a new run", "; ".join(result.not_rechecked)))
    blocks: list[Block] = [Callout(*_OUTCOMES[status], STATUS_TONES[status]), Facts(facts)]
    if status != "pass":
        return blocks
    title = f"{counted(len(result.unchecked), 'field')} taken as stated"
    return [
        *blocks,
        Text(f"{title}, among them the settings and all wording. --verbose and --json list them.", "muted"),
        Details(title, [Text(", ".join(result.unchecked))]),
    ]
