"""Replays the pairs of a stored probe, and recomputes its bounds."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from setaudit.commands.pacing import sample
from setaudit.commands.probe.coverage import covers, fitted_domain
from setaudit.commands.probe.options import ProbeOptions
from setaudit.commands.probe.pairs import LISTED, Observed, chosen_pool, observe, pair_count
from setaudit.commands.probe.result import Probe, ProbedPair
from setaudit.commands.recheck import Recheck, differs, fields, outcome, unproved, unstated
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.distances.single import set_distance
from setaudit.figures import counted, upper
from setaudit.options.build import build_options
from setaudit.options.common import RIGID_METRICS
from setaudit.report.plain import restored

_PAIR = "i j distance lower output_distance ratio"
CHECKED = fields(
    top="top non_finite",
    probes="metric pairs max_ratio min_ratio upper spectral assumptions",
    **{f"probes.{listed}": _PAIR for listed in ("worst", "conflicts", "closest")},
)


def recheck_probe(session: Session, report: Mapping[str, Any], sets: SetCollection) -> list[Recheck]:
    """Check `report` against `sets`, the sets that its settings select. No other pair is solved again."""
    options = build_options(ProbeOptions, report["settings"])
    probes = [restored(Probe, stored) for stored in report["probes"]]
    domain, _ = fitted_domain(session.domain(options, sets), [sets])
    pool = chosen_pool(session.model, options)
    reached = sample(session.model.hold(sets), report.get("reached_sets"), options.seed)
    observed = observe(session.model, reached, pool)
    bounds = covers(session, domain, [sets], options.metric, pool)

    checks = [outcome("probe", _run_faults(report, observed, options), "It covers what the settings say.")]
    for probe in probes:
        if probe.metric not in bounds:
            continue
        listed = dict.fromkeys([*probe.worst, *probe.conflicts, *filter(None, [probe.closest])])
        faults = list(_summary_faults(probe, observed, options.top or LISTED))
        faults += [_replay(pair, probe.metric, observed) for pair in listed]
        checks.append(outcome(f"probe:{probe.metric}", faults, f"{counted(len(listed), 'pair')} replayed."))
        if probe.upper is not None or probe.spectral is not None:
            bound = bounds[probe.metric]
            faults = [
                unproved("The bound", probe.upper, bound.upper),
                unproved("The product of norms", probe.spectral, bound.spectral),
                unstated(probe.assumptions, bound.assumptions),
            ]
            checks.append(
                outcome(f"probe:{probe.metric}:upper", faults, f"{upper(probe.upper)} proved again.")
            )
    return checks


def _run_faults(report: Mapping[str, Any], observed: Observed, options: ProbeOptions) -> Iterator[str]:
    if tuple(one["metric"] for one in report["probes"]) != options.metric or report["top"] != options.top:
        yield "The metrics or --top are not those of the settings."
    if report["non_finite"] != observed.non_finite.tolist():
        yield "Other sets have non-finite outputs."


def _summary_faults(probe: Probe, observed: Observed, listed: int) -> Iterator[str]:
    """Whether the summary agrees with the pairs that are listed."""
    yield differs("The number of pairs", probe.pairs, pair_count(observed.sets, probe.metric))
    ratios = [math.inf if pair.ratio is None else pair.ratio for pair in probe.worst]
    yield differs("The largest ratio", probe.max_ratio, max(ratios, default=None))
    if probe.exact and probe.finished:
        yield differs("The ceiling of the largest ratio", probe.max_ratio_ceiling, probe.max_ratio)
    if probe.exact:
        yield differs("The ceiling of the least ratio", probe.min_ratio_ceiling, probe.min_ratio)
    if (probe.max_ratio_floor or 0.0) > (probe.max_ratio or 0.0):
        yield "The floor of the largest ratio is above it."
    ceiling = probe.max_ratio_ceiling
    if ceiling is not None and any(p.output_distance > ceiling * p.lower * (1 + 1e-9) for p in probe.worst):
        yield "A listed pair's ratio may be above the stated ceiling."
    yield differs("The least ratio", probe.min_ratio, probe.closest.ratio if probe.closest else None)
    if len(probe.conflicts) != min(probe.zero_distance_conflicts, listed):
        yield "The number of conflicts does not fit the listed ones."
    if any(pair.distance != 0 for pair in probe.conflicts):
        yield "A listed conflict is not at distance 0."
    if any(one.ratio > max(ratios, default=0) * (1 + 1e-9) for one in probe.quantiles):
        yield "A quantile is above the largest ratio."


def _replay(pair: ProbedPair, metric: str, observed: Observed) -> str:
    """What is wrong with one listed pair, if anything."""
    name = f"sets {pair.i} and {pair.j}"
    positions = np.flatnonzero(np.isin(observed.sets.ids, [pair.i, pair.j])).tolist()
    if len(positions) != 2:
        return f"The report lists {name}, which are not a pair of the selected sets."
    x, y = (observed.sets[at] for at in positions)
    if metric in RIGID_METRICS and len(x) != len(y):
        return f"The report lists {name}, which differ in size."
    distance = set_distance(x, y, metric)
    if outputs := observed.output_sets:
        change = set_distance(outputs[positions[0]], outputs[positions[1]], metric).value
    else:
        change = float(np.linalg.norm(np.subtract(*observed.outputs[positions])))
    rounding = float(observed.slack(metric)[positions].sum())
    if pair.distance == 0 and change <= rounding:
        return f"The outputs of {name} differ by rounding only."
    ratio = pair.output_distance / pair.distance if pair.distance else None
    return (
        differs(f"The distance of {name}", pair.distance, distance.value)
        or differs(f"The lower bound on the distance of {name}", pair.lower, distance.lower)
        or differs(f"The output distance of {name}", pair.output_distance, change, rounding)
        or differs(f"The ratio of {name}", pair.ratio, ratio)
    )
