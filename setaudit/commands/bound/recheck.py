"""Checks a stored `bound` report: each bound against its certificate, and each pair by running it."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from setaudit.commands.bound import rows
from setaudit.commands.bound.evidence import ignores_counts, is_replayable
from setaudit.commands.bound.gates import bound_gates, stated_sizes
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.pairs import stored_pair
from setaudit.commands.bound.result import Bound
from setaudit.commands.probe.limits import limits_by_metric
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InternalError
from setaudit.figures import number
from setaudit.options.build import build_options
from setaudit.proofs.chain.check import CertificateError
from setaudit.proofs.scope import table_cells
from setaudit.proofs.table import reprove
from setaudit.search.witness.arena import Arena
from setaudit.search.witness.counterexamples import shown_change
from setaudit.search.witness.replay import Witness, witness_of
from setaudit.threats.domain import Domain

Stored = Mapping[str, Any]
_CLOSE = 1e-6
"""Another machine's linear algebra rounds differently."""


def recheck_bound(session: Session, report: Stored, sets: SetCollection | None) -> list[Recheck]:
    """Nothing is searched for or tuned. `sets` are those that the report's settings select."""
    options = build_options(BoundOptions, report["settings"])
    domain = session.domain(options, sets)
    arena = Arena(session.model, domain.box, sets)
    bounds = [Bound(**{**stored, "assumptions": tuple(stored["assumptions"])}) for stored in report["bounds"]]
    witnesses = [witness_of(arena, stored_pair(one), one["metric"]) for one in report["witnesses"]]

    checks = [_outcome("bound", _table_faults(report, bounds, options, domain, arena), "The gates follow.")]
    for position, (stored, witness) in enumerate(zip(report["witnesses"], witnesses, strict=True)):
        success = f"A ratio of {number(stored['ratio'])} replayed."
        checks.append(_outcome(f"bound:witness:{position}", _witness_faults(stored, witness), success))
    for position, bound in enumerate(bounds):
        if bound.status == "proved":
            layers = report["layers"] if position == report["layers_of"] else []
            faults = _proof_faults(bound, layers, session, domain)
            success = f"{number(bound.upper)} proved again."
        elif bound.status == "not_lipschitz":
            faults = _counterexample_faults(bound, report, arena, ignores_counts(session, domain))
            success = "The counterexample replayed."
        else:
            faults, success = iter(()), "No bound is claimed."
        faults = itertools.chain(faults, _row_faults(bound, [one for one in witnesses if one is not None]))
        checks.append(_outcome(f"bound:{bound.metric}:{bound.sizes}", faults, success))
    return checks


def _outcome(name: str, faults: Iterator[str], success: str) -> Recheck:
    fault = next(faults, None)
    return Recheck(name, "fail" if fault else "pass", fault or success)


def _differences(what: str, stated: float | None, found: float | None, slack: float = 0.0) -> Iterator[str]:
    if stated is None or found is None:
        same = stated is found
    else:
        same = math.isclose(stated, found, rel_tol=_CLOSE, abs_tol=slack)
    if not same:
        yield f"{what} is stated as {number(stated, 8)} and comes to {number(found, 8)}."


def _table_faults(
    report: Stored, bounds: Sequence[Bound], options: BoundOptions, domain: Domain, arena: Arena
) -> Iterator[str]:
    cells = [cell for cell in table_cells(arena.model.structure, domain) if cell.metric in options.metric]
    sizes = stated_sizes(options, domain)
    box = domain.box and [domain.box.low.tolist(), domain.box.high.tolist()]
    if sorted(bound.cell[:2] for bound in bounds) != sorted(cell[:2] for cell in cells):
        yield "The rows are not those of the settings."
    if {bound.cell for bound in bounds} != set(cells) or (report["stated_sizes"], report["box"]) != (
        sizes,
        box,
    ):
        yield "The sizes or the box are not those of the settings."
    limits = limits_by_metric("max-bound", options.max_bound, options.metric)
    gates = bound_gates([bound for bound in bounds if bound.sizes == sizes], limits)
    stated = [(gate["name"], gate["status"], gate["limit"], gate["value"]) for gate in report["gates"]]
    if stated != [(gate.name, gate.status, gate.limit, gate.value) for gate in gates]:
        yield "The gates do not follow from the figures."


def _witness_faults(stored: Stored, witness: Witness | None) -> Iterator[str]:
    if witness is None:
        yield "The pair is outside the box, cannot be run, or is at distance 0."
        return
    rounding = 2 * witness.movement.rounding
    yield from _differences("The distance", stored["distance"], witness.distance)
    yield from _differences(
        "The output distance", stored["output_distance"], witness.movement.change, rounding
    )
    yield from _differences("The ratio", stored["ratio"], witness.ratio, rounding / witness.distance)


def _proof_faults(bound: Bound, layers: Sequence[Stored], session: Session, domain: Domain) -> Iterator[str]:
    if session.model.unprovable:
        yield f"Nothing can be proved, because {session.model.unprovable}."
        return
    try:
        proof = reprove(session.model.structure, domain, bound.cell, bound.certificate or {})
    except CertificateError as error:
        yield f"The bound is not proved: {error}."
        return
    yield from _differences("The bound", bound.upper, proof.upper)
    yield from _differences("The product of norms", bound.spectral, proof.spectral)
    if bound.assumptions != proof.assumptions:
        yield "The bound rests on other assumptions."
    for stated, factor in zip(
        layers, sorted((layer.factor for layer in proof.layers), reverse=True), strict=False
    ):
        yield from _differences(f"The factor of node '{stated['node']}'", stated["factor"], factor)


def _counterexample_faults(
    bound: Bound, report: Stored, arena: Arena, blind_to_counts: bool
) -> Iterator[str]:
    if bound.counterexample is None or not is_replayable(arena):
        yield "There is no counterexample to replay."
        return
    stored = report["counterexamples"][bound.counterexample]
    movement = shown_change(arena, bound.cell, stored["kind"], stored_pair(stored), blind_to_counts)
    if movement is None:
        yield "The stored pair is no counterexample for this metric, these sizes and this box."
    else:
        slack = 2 * movement.rounding + 1e-3 * movement.change
        yield from _differences("The output distance", stored["output_distance"], movement.change, slack)


def _row_faults(bound: Bound, witnesses: Sequence[Witness]) -> Iterator[str]:
    if bound.status != "proved" and (bound.upper is not None or bound.spectral is not None):
        yield "A bound is stated without a proof."
    try:
        found = rows.bracketed(replace(bound, lower=None, gap=None, witness=None), witnesses)
    except InternalError:
        yield "A witness is above the stated bound."
        return
    best = None if found.witness is None else witnesses[found.witness]
    slack = 0.0 if best is None else 2 * best.movement.rounding / best.distance
    yield from _differences("The witnessed ratio", bound.lower, found.lower, slack)
    yield from _differences("The gap", bound.gap, found.gap)
