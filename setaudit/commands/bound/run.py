"""The `bound` command."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.commands.bound import rows
from setaudit.commands.bound.evidence import (
    counterexample_pair,
    find_counterexamples,
    find_witnesses,
    ignores_counts,
    margins_at_data,
    save_pairs,
    telling_change,
    withdraws_proofs,
    witness_pair,
)
from setaudit.commands.bound.findings import bound_findings
from setaudit.commands.bound.gates import gates_of
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.proofs import contradictions, proofs_for, stated_sizes
from setaudit.commands.bound.result import BoundResult
from setaudit.commands.describe import rows_of
from setaudit.commands.gates import limits_by_metric
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.files import spares_inputs
from setaudit.options.build import build_options
from setaudit.options.common import timed
from setaudit.proofs.proof import Proof, Regime
from setaudit.search.witness.arena import Arena

_UNTUNED = replace(
    progress.unfinished("before the proof was fully tuned"), remedy="Raise --time-limit.", withholds="fail"
)


@spares_inputs
@timed
def bound(model: ModelSource, data: DataSource | None = None, **options: Any) -> BoundResult:
    """Prove how far the output of `model` can move per unit of distance between two sets.

    The result has one row for each metric and size regime: a proved bound beside a witness, a counterexample
    to every bound, or the reason why neither is known. With `data` it also has the largest local ratio at
    those sets, and their margins.

    The options are the flags of `setaudit bound`, such as `size=100`, `box=(-1, 1)`,
    `max_bound=500` and `method="tight"`, which optimises the proof and searches longer for the witness.
    """
    built = build_options(BoundOptions, options)
    return run_bound(Session(model, built), data, built)


def run_bound(session: Session, data: DataSource | None, options: BoundOptions) -> BoundResult:
    """`bound` on a session's model."""
    limits_by_metric("max-bound", options.max_bound, options.metric)
    sets = None if data is None else session.sets(data, options)
    domain = session.domain(options, sets)
    arena, stated = Arena(session.model, domain.box, sets), stated_sizes(options, domain)

    tight = options.method == "tight"
    with progress.time_share(0.5):
        proofs = proofs_for(session, domain, options.metric, options.method, as_sets=True)
        untuned = (_UNTUNED,) if tight and not progress.time_left() else ()
    refuted = find_counterexamples(arena, proofs, options.seed, ignores_counts(session, domain))
    margins = margins_at_data(arena, options.seed) if any(proof.upper for proof in proofs) else None
    witnesses = find_witnesses(arena, [proof for proof in proofs if proof.cell not in refuted], options)
    pairs = [one.pair for one in witnesses] + [one.pair for one in refuted.values()]
    if withdraws_proofs(session, arena, pairs):
        return run_bound(session, data, options)  # once more, now without proofs and on the runtime alone
    counterexamples = {found.pair: found for found in refuted.values()}
    main = _main_row(proofs, stated)
    change = None if main is None else telling_change(arena, proofs[main], margins)

    bounds = []
    for proof in proofs:
        doubts = contradictions(session, domain, proof, sets) + (untuned if proof.upper else ())
        row = replace(rows.row_of(proof), doubts=doubts)
        if found := refuted.get(proof.cell):
            row = rows.refuted(proof, found, list(counterexamples).index(found.pair))
        bounds.append(rows.judged(rows.bracketed(row, witnesses), change, arena.scale, tight))

    result = BoundResult(
        bounds=tuple(bounds),
        stated_sizes=stated,
        box=None if domain.box is None else rows_of(np.stack([domain.box.low, domain.box.high])),
        witnesses=tuple(map(witness_pair, witnesses)),
        counterexamples=tuple(map(counterexample_pair, counterexamples.values())),
        layers=() if main is None else tuple(sorted(proofs[main].layers, key=lambda layer: -layer.factor)),
        layers_of=main,
        margins=margins,
        outputs_as_sets=session.model.per == "element",
        **session.header(options, *([] if sets is None else [sets])),
    )
    if options.save:
        save_pairs(options.save, result)
    findings = bound_findings(result, session, arena, domain)
    return replace(result, gates=gates_of(result, options), findings=findings)


def _main_row(proofs: Sequence[Proof], stated: Regime) -> int | None:
    """The proof that best stands for the model: in the stated regime, and for the metric that suits it."""
    proved = [position for position, proof in enumerate(proofs) if proof.upper is not None]
    rows_with_bound = [proofs[position].metric for position in proved]
    return max(
        proved,
        key=lambda position: (
            proofs[position].sizes == stated,
            rows_with_bound.count(proofs[position].metric),
        ),
        default=None,
    )
