"""Joins the parts' gates into one policy, in which nothing that was not checked counts as a pass."""

from collections.abc import Sequence
from dataclasses import replace

from setaudit.commands.audit.baseline import baseline_gates
from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.result import AuditResult, PartStatus, Verdict
from setaudit.commands.gates import ALLOWED_BY, Figure, judge
from setaudit.commands.perturb.gates import tracked
from setaudit.commands.perturb.options import LIMITS, PerturbOptions
from setaudit.doubts import Doubt
from setaudit.figures import counted, percent
from setaudit.options.build import build_options
from setaudit.report.results import Gate, Result, worst_status


def gates_of(result: AuditResult, options: AuditOptions) -> tuple[Gate, ...]:
    """Every gate that was set. If there is one, the model's checks and every attempted part must hold too."""
    results = {one.command: one for one in result.part_results}
    gates: list[Gate] = []
    for part in result.parts:
        own = (
            results[part.name].gates if part.status == "ran" else [_not_run(key, part) for key in part.limits]
        )
        taken = {gate.name for gate in gates}
        gates += [replace(one, name=f"{one.name}:{part.name}") if one.name in taken else one for one in own]
    if options.min_accuracy is not None:
        accuracy = next(tracked(result.perturb)).figure if result.perturb else Figure()
        why = "Accuracy comes from perturb, on DATA with class labels."
        accuracy = replace(accuracy, what="the clean accuracy", missing=why)
        gates.append(judge(result.perturb, "min-accuracy", accuracy, options.min_accuracy, "at_least"))
    if result.baseline:
        gates += baseline_gates(result.baseline, results, options)
    if not gates:
        return ()
    errors = [part for part in result.parts if part.status == "error" and not part.limits]
    return (checks_gate(result.part_results), *gates, *(_not_run(f"ran:{one.name}", one) for one in errors))


def checks_gate(results: Sequence[Result]) -> Gate:
    """Whether the model is a set function, apart from what `--allow` accepts, for all of these results."""
    models = [result.model for result in results if result.model]
    allowed = {word for result in results for word in result.settings.get("allow") or ()}
    failed = dict.fromkeys(one.name for model in models for one in model.checks if one.status == "fail")
    accepted = {name: ALLOWED_BY[name] for name in failed if ALLOWED_BY.get(name) in allowed}
    if "repeatable" in accepted and "graph" in failed:  # no graph agrees with a random output
        accepted["graph"] = "repeatable"
    doubts = tuple(doubt for model in models for doubt in model.doubts)
    if refused := [name for name in failed if name not in accepted]:
        words = dict.fromkeys(f"--allow {ALLOWED_BY[name]}" for name in refused if name in ALLOWED_BY)
        remedy = f" If that is known and accepted, pass {' '.join(words)}." if words else ""
        figure = Figure(breach=f"The model fails: {', '.join(refused)}.{remedy}")
    elif accepted:
        conditions = tuple(
            f"The model fails the {name} check, which --allow {word} accepts."
            for name, word in accepted.items()
        )
        figure = Figure(holds="The model fails no other check.", conditions=conditions)
    elif all(model.invariant for model in models):
        figure = Figure(holds="The model behaves as a set function.")
    else:
        figure = Figure(missing="The model is not shown to ignore order.")
    return judge(None, "model-checks", replace(figure, doubts=tuple(map(_on_checks, doubts))))


def _on_checks(doubt: Doubt) -> Doubt:
    """Only a wrong axis excuses a failed check. Whichever output failed it, the model did."""
    return doubt if doubt.subject == "axis" else replace(doubt, withholds="pass")


def verdict_of(result: AuditResult) -> tuple[Verdict, str]:
    """The verdict that follows from the gates, and a few words that explain it."""
    errors = [part.name for part in result.parts if part.status == "error"]
    problems = sum(finding.severity == "problem" for finding in result.findings) - len(errors)
    caveat = f" Could not run: {', '.join(errors)}." if errors else ""
    caveat += f" The findings include {counted(problems, 'problem')}." if problems > 0 else ""
    if result.perturb and result.perturb.only_blind:
        caveat += (
            " Only model-blind attacks ran, so the worst case is untested: add --attack pgd or add-worst."
        )
    elif result.gates:
        caveat += _ungated_searches(result)
    if not result.gates:
        return (
            "ungated",
            f"No gate is set, so nothing passed or failed. `setaudit init` writes a policy.{caveat}",
        )
    statuses = [gate.status for gate in result.gates]
    failed, undecided, total = (
        statuses.count("fail"),
        statuses.count("unknown"),
        counted(len(statuses), "gate"),
    )
    sentences = {
        "pass": f"All {total} passed.",
        "fail": f"{failed} of {total} failed"
        + (f", and {undecided} could not be decided." if undecided else "."),
        "unknown": f"No gate failed, but {undecided} of {len(statuses)} could not be decided.",
    }
    verdict = worst_status(statuses)
    return verdict, sentences[verdict] + caveat


def _ungated_searches(result: AuditResult) -> str:
    """Names the worst-case attacks that ran without a limit, and what the worst of them left."""
    if result.perturb is None or result.baseline:
        return ""
    options = build_options(PerturbOptions, {key: result.perturb.settings.get(key) for key in LIMITS})
    rows = [
        row
        for row in result.attacks
        if row.searched and not options.gates_on(row.attack, row.count if row.eps is None else row.eps)
    ]
    if not rows:
        return ""
    worst, *others = sorted(rows, key=lambda row: 1.0 if row.accuracy is None else row.accuracy)
    left = f", which leaves an accuracy of {percent(worst.accuracy)}" * (worst.accuracy is not None)
    more = f", nor {', '.join(one.name for one in others)}" * bool(others)
    return f" No gate covers {worst.name}{left}{more}."


def _not_run(name: str, part: PartStatus) -> Gate:
    return judge(None, name, Figure(missing=f"{part.name} did not run. {part.reason}"))
