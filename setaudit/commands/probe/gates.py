"""Judges a probe against `--max-ratio`."""

from collections.abc import Mapping, Sequence

from setaudit.commands.gates import at_most
from setaudit.commands.probe.result import Probe
from setaudit.figures import counted, number
from setaudit.report.results import Gate, Status


def ratio_gates(probes: Sequence[Probe], non_finite: int, limits: Mapping[str, float]) -> tuple[Gate, ...]:
    """A gate for each probed metric that has a limit."""
    gates = []
    for probe in probes:
        if probe.metric in limits:
            name = "max-ratio" if len(probes) == 1 else f"max-ratio:{probe.metric}"
            gates.append(_ratio_gate(name, probe, non_finite, limits[probe.metric]))
    return tuple(gates)


def _ratio_gate(name: str, probe: Probe, non_finite: int, limit: float) -> Gate:
    def decided(status: Status, detail: str) -> Gate:
        return Gate(name=name, status=status, limit=limit, value=probe.max_ratio, detail=detail)

    if non_finite:
        return decided("fail", f"The output is NaN or infinite for {counted(non_finite, 'set')}.")
    if probe.zero_distance_conflicts:
        conflicts = counted(probe.zero_distance_conflicts, "pair")
        return decided("fail", f"The ratio is infinite for {conflicts} at {probe.metric} distance 0.")
    what = f"the largest observed {probe.metric} ratio"
    gate = at_most(name, probe.max_ratio, limit, what, f"No pair of sets has a {probe.metric} ratio.")
    if gate.status != "pass":
        return gate
    if probe.max_ratio_ceiling is None or probe.max_ratio_ceiling > limit:
        return decided(
            "unknown",
            f"{gate.detail} But some distances are only upper bounds, and the true ratio may be above it.",
        )
    if probe.rounding_ratio is not None and probe.rounding_ratio > limit:
        return decided(
            "unknown",
            f"{gate.detail} But rounding hides the ratio of nearly equal sets, which reads "
            f"{number(probe.rounding_ratio)}. Remove the near-duplicates from the data.",
        )
    return gate
