"""What the reader of a new policy should know: how sharp it is, and what it leaves out."""

from collections.abc import Iterator, Mapping
from typing import Literal

from setaudit.commands.audit.gates import checks_gate
from setaudit.commands.audit.measure import Measured
from setaudit.commands.init.limits import Policy
from setaudit.commands.init.options import InitOptions
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.figures import percent
from setaudit.report.results import Finding

_FIGURES = {"min-attacked-accuracy": "attacked accuracy", "max-flip-rate": "flip rate"}


def skipped_attacks(result: PerturbResult | None) -> dict[str, str]:
    """The attacks that can run at none of their budgets, each with the reason."""
    rows = result.attacks if result else ()
    able = {row.attack for row in rows if row.status != "skipped" or "time limit" in (row.reason or "")}
    return {row.attack: row.reason or "" for row in rows if row.attack not in able}


def ungated_attacks(result: PerturbResult | None, policy: Policy) -> list[AttackResult]:
    """The rows that the policy runs without a limit."""
    others = {limit.attack for limit in policy.limits}
    skipped = skipped_attacks(result)
    return (
        [row for row in result.attacks if row.name not in others and row.attack not in skipped]
        if result
        else []
    )


def sharpness(policy: Policy) -> str:
    """How large a worsening the policy detects, and how many sets would halve that."""
    if (limit := policy.bluntest) is None or limit.detects is None:
        times = [one.limit / one.today for one in policy.limits if one.key.startswith("max-") and one.today]
        return (
            f"A figure fails once it is {min(times):.2g} to {max(times):.2g} times today's." if times else ""
        )
    if limit.key in _FIGURES:
        worsening = f"{_FIGURES[limit.key]} is {100 * limit.detects:.0f} points worse"
    else:
        worsening = f"attacked error is {100 * limit.detects:.0f}% larger"
    more = f" About {policy.sets_to_halve:,} sets would halve that." if policy.sets_to_halve else ""
    return f"The policy fails 19 of 20 audits of a model whose {worsening}.{more}"


def caveats(
    measured: Measured, policy: Policy, skipped: Mapping[str, str], options: InitOptions
) -> Iterator[Finding]:
    """Findings about the policy itself."""
    results, limits = measured.results, policy.limits
    if (checks := checks_gate(list(results.values()))).status != "pass":
        yield _finding("problem", f"A gated audit of this model cannot pass. {checks.detail}")
    if not limits:
        advice = "The other findings say why." if "perturb" in results else "Give init DATA, and --force."
        yield _finding(
            "warning", "There was no figure to set a gate on, so the policy checks nothing.", advice
        )
    for row in ungated_attacks(results.get("perturb"), policy):
        yield _finding("warning", f"{row.name} runs without a gate. {_why(row, checks.status == 'pass')}")
    for attack, reason in skipped.items():
        yield _finding("warning", f"{attack} cannot run, so the policy leaves it out. {reason}")
    if "bound" in results and not any(limit.table == "bound" for limit in limits):
        text = "No bound was proved for these set sizes, so the policy has no max-bound."
        yield _finding("note", text, "`setaudit bound` says why, and whether --size or --box would help.")
    if options.margin is not None or options.rate_margin is not None:
        text = "The margins are the stated ones, so a fresh sample may fail an unchanged model."
        yield _finding("note", text, "Without --margin and --rate-margin they follow the sampling error.")
    if sentence := sharpness(policy):
        advice = "A baseline on the same sets is sharper: see `setaudit audit --baseline`."
        yield Finding(severity="note", evidence="estimated", text=sentence, advice=advice)


def _why(row: AttackResult, checks_pass: bool) -> str:
    if row.status != "ran" or row.doubts:
        return " ".join(filter(None, [row.reason, *row.doubts]))
    if not checks_pass or row.flip_rate is None:
        return "Its figures are in doubt, or too few to set a limit from."
    left = f"changes {percent(row.flip_rate)} of the predictions"
    if row.accuracy is not None:
        left = f"takes accuracy from {percent(row.clean_accuracy)} to {percent(row.accuracy)}"
    return f"It {left}, and on this many sets no limit could both pass today and fail later."


def _finding(severity: Literal["problem", "warning", "note"], text: str, advice: str = "") -> Finding:
    return Finding(severity=severity, evidence="observed", text=text, advice=advice)
