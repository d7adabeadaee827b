"""Checks a stored `bound` report: each bound against its certificate, and each pair by running it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from setaudit.commands.bound import rows
from setaudit.commands.bound.evidence import ignores_counts, is_replayable, stored_pair, withdraws_proofs
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.proofs import contradictions, stated_sizes
from setaudit.commands.bound.result import Bound
from setaudit.commands.recheck import Recheck, differs, fields, outcome, unproved, unstated
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InternalError
from setaudit.figures import lower, upper
from setaudit.options.build import build_options
from setaudit.proofs.chain.check import CertificateError
from setaudit.proofs.scope import table_cells
from setaudit.proofs.table import reprove
from setaudit.report.plain import restored
from setaudit.search.witness.arena import Arena
from setaudit.search.witness.counterexamples import shown_change
from setaudit.search.witness.replay import Witness, witness_of
from setaudit.threats.domain import Domain
from setaudit.version import __version__

Stored = Mapping[str, Any]
CHECKED = fields(
    top="stated_sizes box outputs_as_sets",
    bounds="metric sizes size status upper spectral lower gap assumptions certificate.*",
    witnesses="metric ratio distance output_distance x y",
    counterexamples="output_distance x y",
)


def recheck_bound(session: Session, report: Stored, sets: SetCollection | None = None) -> list[Recheck]:
    """Nothing is searched for or tuned. `sets` are those that the report's settings select."""
    options = build_options(BoundOptions, report["settings"])
    domain = session.domain(options, sets)
    arena = Arena(session.model, domain.box, sets)
    stored_pairs = [stored_pair(one) for one in (*report["witnesses"], *report["counterexamples"])]
    if withdraws_proofs(session, arena, stored_pairs):
        arena = Arena(session.model, domain.box, sets)
    bounds = [restored(Bound, stored) for stored in report["bounds"]]
    witnesses = [witness_of(arena, stored_pair(one), one["metric"]) for one in report["witnesses"]]

    faults = _table_faults(report, bounds, options, domain, arena)
    checks = [outcome("bound", faults, "The rows are those of the settings.")]
    for position, (stored, witness) in enumerate(zip(report["witnesses"], witnesses, strict=True)):
        success = f"A ratio of {lower(stored['ratio'])} replayed."
        checks.append(outcome(f"bound:witness:{position}", _witness_faults(stored, witness), success))
    for position, bound in enumerate(bounds):
        if bound.status == "proved":
            # Another release may split the network into other layers.
            listed = position == report["layers_of"] and report["versions"].get("setaudit") == __version__
            layers = report["layers"] if listed else []
            faults = _proof_faults(bound, layers, session, domain, sets if report["gates"] else None)
            success = f"{upper(bound.upper)} proved again."
        elif bound.status == "not_lipschitz":
            faults = _counterexample_faults(bound, report, arena, ignores_counts(session, domain))
            success = "The counterexample replayed."
        else:
            faults, success = iter(()), "No bound is claimed."
        faults = itertools.chain(faults, _row_faults(bound, [one for one in witnesses if one is not None]))
        checks.append(outcome(f"bound:{bound.metric}:{bound.sizes}", faults, success))
    return checks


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
    if report.get("outputs_as_sets", False) != (arena.model.per == "element"):
        yield "The report is about another kind of output."
    if set(range(len(report["counterexamples"]))) - {bound.counterexample for bound in bounds}:
        yield "A counterexample belongs to no row."


def _witness_faults(stored: Stored, witness: Witness | None) -> Iterator[str]:
    if witness is None:
        yield "The pair is outside the box, cannot be run, or is at distance 0."
        return
    rounding = 2 * witness.movement.rounding
    yield differs("The distance", stored["distance"], witness.distance)
    yield differs("The output distance", stored["output_distance"], witness.movement.change, rounding)
    yield differs("The ratio", stored["ratio"], witness.ratio, rounding / witness.distance)


def _proof_faults(
    bound: Bound, layers: Sequence[Stored], session: Session, domain: Domain, sets: SetCollection | None
) -> Iterator[str]:
    if session.model.misread:
        yield f"Nothing can be proved, because {session.model.misread}."
        return
    try:
        proof = reprove(session.model.structure, domain, bound.cell, bound.certificate or {})
    except CertificateError as error:
        yield f"The bound is not proved: {error}."
        return
    if bound.upper is None:
        yield "The row is stated as proved, and has no bound."
    yield unproved("The bound", bound.upper, proof.upper)
    yield unproved("The product of norms", bound.spectral, proof.spectral)
    yield unstated(bound.assumptions, proof.assumptions)
    if bound.gap is not None and bound.lower and proof.upper:
        yield unproved("The gap", bound.gap, proof.upper / bound.lower)
    factors = sorted((layer.factor for layer in proof.layers), reverse=True)
    for stated, factor in zip(layers, factors, strict=False):
        yield differs(f"The factor of node '{stated['node']}'", stated["factor"], factor)
    if len(found := contradictions(session, domain, proof, sets)) > sum(
        one.subject == "condition" for one in bound.doubts
    ):
        yield f"{found[0].text} The report does not say so."


def _counterexample_faults(
    bound: Bound, report: Stored, arena: Arena, blind_to_counts: bool
) -> Iterator[str]:
    if bound.counterexample is None or not is_replayable(arena) or arena.model.per == "element":
        yield "There is no counterexample to replay."
        return
    stored = report["counterexamples"][bound.counterexample]
    movement = shown_change(arena, bound.cell, stored["kind"], stored_pair(stored), blind_to_counts)
    if movement is None:
        yield "The stored pair is no counterexample for this metric, these sizes and this box."
    else:
        slack = 2 * movement.rounding + 1e-3 * movement.change
        yield differs("The output distance", stored["output_distance"], movement.change, slack)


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
    yield differs("The witnessed ratio", bound.lower, found.lower, slack)
    if not (bound.gap and found.gap and bound.gap <= found.gap):
        yield differs("The gap", bound.gap, found.gap)
