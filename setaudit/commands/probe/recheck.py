"""Replays the pairs of a stored probe, and recomputes its bounds and gates."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from setaudit.commands.probe.coverage import covers, fitted_domain
from setaudit.commands.probe.gates import ratio_gates
from setaudit.commands.probe.limits import limits_by_metric
from setaudit.commands.probe.observe import Observed, chosen_pool, observe
from setaudit.commands.probe.options import ProbeOptions
from setaudit.commands.probe.ratios import LISTED
from setaudit.commands.probe.result import Pair, Probe, Quantile
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.distances.single import set_distance
from setaudit.figures import counted, number
from setaudit.options.build import build_options
from setaudit.options.common import RIGID_METRICS


def recheck_probe(session: Session, report: Mapping[str, Any], sets: SetCollection) -> list[Recheck]:
    """Check `report` against `sets`, the sets that its settings select. No other pair is solved again."""
    options = build_options(ProbeOptions, report["settings"])
    probes = [_read(stored) for stored in report["probes"]]
    pool = chosen_pool(session.model, options)
    observed = observe(session.model, session.model.hold(sets), pool)
    domain, _ = fitted_domain(session.domain(options, sets), [sets])
    bounds = covers(session, domain, [sets], options.metric, pool)

    checks = [_outcome("probe", _run_faults(report, probes, observed, options), "The gates follow from it.")]
    for probe in probes:
        if probe.metric not in bounds:
            continue
        listed = dict.fromkeys([*probe.worst, *probe.conflicts, *filter(None, [probe.closest])])
        faults = list(_summary_faults(probe, observed, options.top or LISTED))
        faults += [_replay(pair, probe.metric, observed) for pair in listed]
        checks.append(_outcome(f"probe:{probe.metric}", faults, f"{counted(len(listed), 'pair')} replayed."))
        if probe.upper is not None or probe.spectral is not None:
            bound = bounds[probe.metric]
            faults = [
                _differs("The bound", probe.upper, bound.upper),
                _differs("The product of norms", probe.spectral, bound.spectral),
                "" if probe.assumptions == bound.assumptions else "The bound rests on other assumptions.",
            ]
            checks.append(
                _outcome(f"probe:{probe.metric}:upper", faults, f"{number(bound.upper)} proved again.")
            )
    return checks


def _read(stored: Mapping[str, Any]) -> Probe:
    nested = {
        "worst": tuple(Pair(**pair) for pair in stored["worst"]),
        "conflicts": tuple(Pair(**pair) for pair in stored["conflicts"]),
        "closest": stored["closest"] and Pair(**stored["closest"]),
        "quantiles": tuple(Quantile(**one) for one in stored["quantiles"]),
        "assumptions": tuple(stored["assumptions"]),
    }
    return Probe(**{**stored, **nested})


def _outcome(name: str, faults: list[str], success: str) -> Recheck:
    fault = next(filter(None, faults), None)
    return Recheck(name, "fail" if fault else "pass", fault or success)


def _differs(what: str, stated: float | None, found: float | None, slack: float = 0.0) -> str:
    """A sentence if the two figures differ, else nothing."""
    if stated is None or found is None:
        same = stated is found
    else:
        same = math.isclose(stated, found, rel_tol=1e-6, abs_tol=slack)
    return "" if same else f"{what} is stated as {number(stated, 8)} and comes to {number(found, 8)}."


def _run_faults(
    report: Mapping[str, Any], probes: list[Probe], observed: Observed, options: ProbeOptions
) -> list[str]:
    limits = limits_by_metric("max-ratio", options.max_ratio, options.metric)
    gates = ratio_gates(probes, len(observed.non_finite), limits)
    stated = [(gate["name"], gate["status"], gate["limit"], gate["value"]) for gate in report["gates"]]
    claims = {
        "The metrics are not those of the settings.": tuple(one.metric for one in probes) == options.metric,
        "Other sets have non-finite outputs.": report["non_finite"] == observed.non_finite.tolist(),
        "The gates do not follow from the figures.": stated
        == [(gate.name, gate.status, gate.limit, gate.value) for gate in gates],
    }
    return [fault for fault, holds in claims.items() if not holds]


def _summary_faults(probe: Probe, observed: Observed, listed: int) -> Iterator[str]:
    """Whether the summary agrees with the pairs that are listed."""
    sizes = observed.sets.sizes
    groups = (
        np.unique(sizes, return_counts=True)[1] if probe.metric in RIGID_METRICS else np.array([len(sizes)])
    )
    yield _differs("The number of pairs", probe.pairs, int((groups * (groups - 1) // 2).sum()))
    ratios = [math.inf if pair.ratio is None else pair.ratio for pair in probe.worst]
    yield _differs("The largest ratio", probe.max_ratio, max(ratios, default=None))
    if probe.exact:
        yield _differs("The ceiling of the largest ratio", probe.max_ratio_ceiling, probe.max_ratio)
        yield _differs("The ceiling of the least ratio", probe.min_ratio_ceiling, probe.min_ratio)
    ceiling = probe.max_ratio_ceiling
    if ceiling is not None and any(p.output_distance > ceiling * p.lower * (1 + 1e-9) for p in probe.worst):
        yield "A listed pair's ratio may be above the stated ceiling."
    yield _differs("The least ratio", probe.min_ratio, probe.closest.ratio if probe.closest else None)
    if len(probe.conflicts) != min(probe.zero_distance_conflicts, listed):
        yield "The number of conflicts does not fit the listed ones."
    if any(pair.distance != 0 for pair in probe.conflicts):
        yield "A listed conflict is not at distance 0."
    if any(one.ratio > max(ratios, default=0) * (1 + 1e-9) for one in probe.quantiles):
        yield "A quantile is above the largest ratio."


def _replay(pair: Pair, metric: str, observed: Observed) -> str:
    """What is wrong with one listed pair, if anything."""
    name = f"sets {pair.i} and {pair.j}"
    positions = np.flatnonzero(np.isin(observed.sets.ids, [pair.i, pair.j])).tolist()
    if len(positions) != 2:
        return f"The report lists {name}, which are not a pair of the selected sets."
    x, y = (observed.sets[at] for at in positions)
    if metric in RIGID_METRICS and len(x) != len(y):
        return f"The report lists {name}, which differ in size."
    distance = set_distance(x, y, metric)
    change = float(np.linalg.norm(np.subtract(*observed.outputs[positions])))
    rounding = float(observed.allowance[positions].sum())
    if pair.distance == 0 and change <= rounding:
        return f"The outputs of {name} differ by rounding only."
    ratio = pair.output_distance / pair.distance if pair.distance else None
    return (
        _differs(f"The distance of {name}", pair.distance, distance.value)
        or _differs(f"The lower bound on the distance of {name}", pair.lower, distance.lower)
        or _differs(f"The output distance of {name}", pair.output_distance, change, rounding)
        or _differs(f"The ratio of {name}", pair.ratio, ratio)
    )
