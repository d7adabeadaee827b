"""Joins the parts' gates into one policy, in which nothing that was not checked counts as a pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from setaudit.commands.audit.measure import Measured
from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.plan import Step
from setaudit.commands.audit.result import Part, Verdict
from setaudit.commands.gates import at_least
from setaudit.figures import counted
from setaudit.report.results import Finding, Gate, ModelInfo, Status, worst_status


def policy_gates(
    measured: Measured, steps: Sequence[Step], options: AuditOptions, of_baseline: Sequence[Gate]
) -> tuple[Gate, ...]:
    """Every gate that was set. If there is one, the model's checks and every attempted part must hold too."""
    gates: list[Gate] = []
    for step, part in zip(steps, measured.parts, strict=True):
        own = measured.results[part.name].gates if part.status == "ran" else _undecided(step, part)
        taken = {gate.name for gate in gates}
        gates += [
            replace(gate, name=f"{gate.name}:{part.name}") if gate.name in taken else gate for gate in own
        ]
    if options.min_accuracy is not None:
        gates.append(_accuracy_gate(measured, options.min_accuracy))
    gates += of_baseline
    if not gates:
        return ()
    unfinished = [
        Gate(name=f"ran:{part.name}", status="unknown", detail=_did_not_run(part))
        for step, part in zip(steps, measured.parts, strict=True)
        if part.status == "error" and not step.gate_keys
    ]
    return (checks_gate([result.model for result in measured.results.values()]), *gates, *unfinished)


def checks_gate(models: Sequence[ModelInfo]) -> Gate:
    failed = dict.fromkeys(one.name for model in models for one in model.checks if one.status == "fail")
    if failed:
        return Gate(name="model-checks", status="fail", detail=f"The model fails: {', '.join(failed)}.")
    if not all(model.invariant for model in models):
        status: Status = "fail" if any(model.invariant is False for model in models) else "unknown"
        return Gate(name="model-checks", status=status, detail="The model is not shown to ignore order.")
    return Gate(name="model-checks", status="pass", detail="The model behaves as a set function.")


def verdict_of(
    gates: Sequence[Gate], parts: Sequence[Part], findings: Sequence[Finding]
) -> tuple[Verdict, str]:
    """The verdict, and a few words that explain it."""
    errors = [part.name for part in parts if part.status == "error"]
    problems = sum(finding.severity == "problem" for finding in findings) - len(errors)
    caveat = f" Could not run: {', '.join(errors)}." if errors else ""
    caveat += f" The findings include {counted(problems, 'problem')}." if problems else ""
    if not gates:
        return (
            "ungated",
            f"No gate is set, so nothing passed or failed. `setaudit init` writes a policy.{caveat}",
        )
    statuses = [gate.status for gate in gates]
    failed, undecided, total = statuses.count("fail"), statuses.count("unknown"), counted(len(gates), "gate")
    sentences = {
        "pass": f"All {total} passed.",
        "fail": f"{failed} of {total} failed"
        + (f", and {undecided} could not be decided." if undecided else "."),
        "unknown": f"No gate failed, but {undecided} of {len(gates)} could not be decided.",
    }
    verdict = worst_status(statuses)
    return verdict, sentences[verdict] + caveat


def _undecided(step: Step, part: Part) -> Iterator[Gate]:
    for key in step.gate_keys:
        yield Gate(name=key, status="unknown", detail=_did_not_run(part))


def _did_not_run(part: Part) -> str:
    return f"{part.name} did not run. {part.reason}"


def _accuracy_gate(measured: Measured, limit: float) -> Gate:
    perturb = measured.results.get("perturb")
    why = "Accuracy comes from perturb, on DATA with class labels."
    return at_least("min-accuracy", perturb and perturb.clean_accuracy, limit, "the clean accuracy", why)
