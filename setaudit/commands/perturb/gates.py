"""Judges the measured rows against the limits. A row that did not fully run cannot pass."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from setaudit.commands.gates import at_least, at_most
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.result import AttackResult
from setaudit.figures import counted, percent
from setaudit.report.results import Gate

_NO_CLASSES = (
    "The output is not read as class scores. Pass --task classification, or use --max-output-change."
)
_NO_LABELS = "Accuracy needs class scores, and DATA with their labels."


def judge(attacks: Sequence[AttackResult], options: PerturbOptions) -> tuple[Gate, ...]:
    gates = []
    for attack in attacks:
        for gate in _gates(attack, options):
            gates.append(replace(gate, name=f"{gate.name}:{attack.name}") if len(attacks) > 1 else gate)
    return tuple(gates)


def _gates(attack: AttackResult, options: PerturbOptions) -> Iterator[Gate]:
    under = f"under {attack.name}"
    if (limit := options.max_flip_rate) is not None:
        gate = at_most("max-flip-rate", attack.flip_rate, limit, f"the flip rate {under}", _NO_CLASSES)
        yield _if_complete(gate, attack)
    if (limit := options.max_accuracy_drop) is not None:
        gate = at_most(
            "max-accuracy-drop", attack.accuracy_drop, limit, f"the accuracy drop {under}", _NO_LABELS
        )
        yield _if_complete(gate, attack)
    if (limit := options.max_output_change) is not None:
        yield _if_complete(_output_change(attack, limit), attack)
    if (limit := options.min_certified) is not None:
        why = _NO_LABELS if attack.clean_accuracy is None else attack.certificate_reason or ""
        gate = at_least(
            "min-certified", attack.certified_accuracy, limit, f"the certified accuracy {under}", why
        )
        if gate.status == "fail" and attack.certificate_reason:
            gate = replace(gate, detail=f"{gate.detail} {attack.certificate_reason}")
        yield gate


def _output_change(attack: AttackResult, limit: float) -> Gate:
    if attack.non_finite_rate:
        detail = f"Under {attack.name}, {percent(attack.non_finite_rate)} of the outputs are not finite."
        return Gate(name="max-output-change", status="fail", limit=limit, detail=detail)
    largest = attack.output_change.max if attack.output_change else None
    gate = at_most("max-output-change", largest, limit, f"the largest output change under {attack.name}")
    if gate.status == "pass" and attack.flip_rate is not None and attack.method.startswith("search"):
        detail = f"{attack.name} looked for other classes, not for large changes. Pass --task embedding."
        return replace(gate, status="unknown", detail=detail)
    return gate


def _if_complete(gate: Gate, attack: AttackResult) -> Gate:
    if attack.status == "skipped":
        return replace(gate, status="unknown", detail=f"{attack.name} could not run. {attack.reason}")
    if attack.status == "partial" and gate.status == "pass":
        detail = (
            f"{attack.name} could not be applied to {counted(attack.untouched_sets, 'set')}. {attack.reason}"
        )
        return replace(gate, status="unknown", detail=detail)
    return gate
