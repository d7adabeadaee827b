"""Judges a shift against `--max-shift` and `--max-accuracy-drop`."""

from collections.abc import Mapping
from dataclasses import replace

from setaudit.commands.gates import at_most
from setaudit.commands.shift.result import Shift, ShiftResult
from setaudit.figures import lower, number, upper
from setaudit.report.results import Gate


def shift_gates(result: ShiftResult, limits: Mapping[str, float], max_drop: float | None) -> tuple[Gate, ...]:
    gates = [
        _distance_gate(_name(result, "max-shift", shift.metric, shift.target), shift, limits[shift.metric])
        for shift in result.shifts
        if shift.metric in limits
    ]
    if max_drop is not None:
        for target, drop in {shift.target: shift.accuracy_drop for shift in result.shifts}.items():
            name = _name(result, "max-accuracy-drop", None, target)
            why = f"The drop needs class labels that fit the output, in the source and in {target}."
            gates.append(at_most(name, drop, max_drop, f"the drop in accuracy on {target}", why))
    return tuple(gates)


def _name(result: ShiftResult, flag: str, metric: str | None, target: str) -> str:
    """The flag, with the metric and the target where there are several."""
    parts = [flag]
    if metric and len(result.metrics) > 1:
        parts.append(metric)
    if len(result.targets) > 1:
        parts.append(target)
    return ":".join(parts)


def _distance_gate(name: str, shift: Shift, limit: float) -> Gate:
    """An inexact distance passes on its upper bound and fails on its lower one."""
    what = f"{shift.metric} Wasserstein distance to {shift.target}"
    if shift.exact:
        return at_most(name, shift.wasserstein, limit, f"the {what}")
    if shift.lower > limit:
        return at_most(name, shift.lower, limit, f"a lower bound on the {what}")
    gate = at_most(name, shift.wasserstein, limit, f"an upper bound on the {what}")
    if gate.status == "pass":
        return gate
    between = f"between {lower(shift.lower)} and {upper(shift.wasserstein)}"
    return replace(
        gate, status="unknown", detail=f"The {what} lies {between}, and so does the limit of {number(limit)}."
    )
