"""Sets each gate a margin beyond today's figure. A gate that would not pass today is left out."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from decimal import ROUND_CEILING
from typing import Any

from setaudit.commands.bound.result import BoundResult
from setaudit.commands.init.options import InitOptions
from setaudit.commands.init.result import Limit
from setaudit.commands.perturb.gates import judge
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.commands.probe.gates import ratio_gates
from setaudit.commands.probe.result import ProbeResult
from setaudit.commands.shift.result import ShiftResult
from setaudit.figures import rounded


def limits_for(results: Mapping[str, Any], margins: InitOptions) -> tuple[Limit, ...]:
    setters: dict[str, Callable[[Any, InitOptions], Iterator[Limit]]] = {
        "bound": _of_bound,
        "probe": _of_probe,
        "perturb": _of_perturb,
        "shift": _of_shift,
    }
    return tuple(
        limit
        for name, setter in setters.items()
        if name in results
        for limit in setter(results[name], margins)
    )


def complete_attacks(result: PerturbResult) -> list[AttackResult]:
    """The rows of the attacks that ran on every set at every budget. Only those can pass a gate."""
    incomplete = {row.attack for row in result.attacks if row.status != "ran"}
    return [row for row in result.attacks if row.attack not in incomplete]


def _of_bound(result: BoundResult, margins: InitOptions) -> Iterator[Limit]:
    for bound in result.stated:
        if bound.upper is not None:
            yield replace(_size("bound", "max-bound", bound.upper, margins, bound.metric), evidence="proved")


def _of_probe(result: ProbeResult, margins: InitOptions) -> Iterator[Limit]:
    for probe in result.probes:
        if probe.max_ratio_ceiling is not None:
            limit = _size("probe", "max-ratio", probe.max_ratio_ceiling, margins, probe.metric)
            if ratio_gates([probe], len(result.non_finite), {probe.metric: limit.limit})[0].status == "pass":
                yield limit


def _of_perturb(result: PerturbResult, margins: InitOptions) -> Iterator[Limit]:
    rows = complete_attacks(result)
    candidates = [
        *_rate("perturb", "max-flip-rate", [row.flip_rate for row in rows], margins),
        *_rate("perturb", "max-accuracy-drop", [row.accuracy_drop for row in rows], margins),
    ]
    if changes := [row.output_change.max for row in rows if row.output_change]:
        candidates.append(_size("perturb", "max-output-change", max(changes), margins))
    certified = _rate("perturb", "min-certified", [row.certified_accuracy for row in rows], margins)
    candidates += [replace(limit, evidence="proved") for limit in certified]
    for limit in candidates:
        alone: dict[str, Any] = {limit.key.replace("-", "_"): limit.limit}
        if all(gate.status == "pass" for gate in judge(rows, PerturbOptions(**alone))):
            yield limit
    yield from _rate("audit", "min-accuracy", [result.clean_accuracy], margins)


def _of_shift(result: ShiftResult, margins: InitOptions) -> Iterator[Limit]:
    for metric in dict.fromkeys(shift.metric for shift in result.shifts):
        furthest = max(shift.wasserstein for shift in result.shifts if shift.metric == metric)
        yield _size("shift", "max-shift", furthest, margins, metric)
    yield from _rate("shift", "max-accuracy-drop", [shift.accuracy_drop for shift in result.shifts], margins)


def _size(table: str, key: str, today: float, margins: InitOptions, metric: str | None = None) -> Limit:
    limit = rounded(today * (1 + margins.margin), 3, ROUND_CEILING)
    return Limit(table=table, key=key, metric=metric, today=today, limit=limit)


def _rate(table: str, key: str, rates: list[float | None], margins: InitOptions) -> Iterator[Limit]:
    """A limit beyond the worst of `rates`, unless one is missing or the limit could never be crossed."""
    known = [rate for rate in rates if rate is not None]
    if not known or len(known) < len(rates):
        return
    if key.startswith("min-"):
        today = min(known)
        limit = math.floor(1000 * (today - margins.rate_margin)) / 1000
    else:
        today = max(known)
        limit = math.ceil(1000 * (max(today, 0) + margins.rate_margin)) / 1000
    if limit > 0 if key.startswith("min-") else limit < 1:
        yield Limit(table=table, key=key, today=today, limit=limit)
