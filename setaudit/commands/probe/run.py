"""The `probe` command."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.gates import limits_by_metric
from setaudit.commands.pacing import within_reach
from setaudit.commands.probe.coverage import (
    Cover,
    check_within,
    covers,
    fitted_domain,
    input_casts,
    varying_context,
)
from setaudit.commands.probe.findings import probe_findings
from setaudit.commands.probe.gates import gates_of
from setaudit.commands.probe.options import DEFAULT_SAMPLE, ProbeOptions
from setaudit.commands.probe.pairs import (
    MeasuredPairs,
    Observed,
    chosen_pool,
    measure,
    observe,
    pairs_to_sample,
)
from setaudit.commands.probe.ratios import neighbour_hits, suggest, summarise
from setaudit.commands.probe.result import Probe, ProbeResult
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.options.build import build_options
from setaudit.options.common import RIGID_METRICS, SET_METRICS, timed

_MODEL_SHARE = 0.15
"""Of a time limit, for the model's own run. Measuring its rounding takes about twice as long again."""
_AS_SETS = "The output has a value for each element, so two outputs are compared as sets, by the same metric."


@timed
def probe(model: ModelSource, data: DataSource, **options: Any) -> ProbeResult:
    """Measure how far the output of `model` moves between the sets of `data`.

    For every pair of sets, the ratio is the Euclidean distance between their outputs over the set distance.
    The result has the spread of the ratios, the worst pairs and the proved bound that covers these sets.
    Pairs at distance 0 with different outputs are counterexamples to every bound.

    The options are the flags of `setaudit probe`, such as `sample="all"`, `top=10`,
    `at="pool"` and `max_ratio=50`. A seeded sample of 100 sets is used by default.
    """
    built = build_options(ProbeOptions, options)
    return run_probe(Session(model, built), data, built)


def run_probe(session: Session, data: DataSource, options: ProbeOptions) -> ProbeResult:
    """`probe` on a session's model."""
    gated = limits_by_metric("max-ratio", options.max_ratio, options.metric)
    selected = session.sets(data, options, DEFAULT_SAMPLE)
    per_element = session.model.per == "element" and options.at != "pool"
    _check_pairs(selected, options.metric, per_element)
    pairs_to_sample(selected, options, per_element)
    domain, breaches = fitted_domain(session.domain(options, selected), [selected])
    model = session.model
    pool = chosen_pool(model, options)
    run = model.run_elements if model.per == "element" else model.run
    sets = within_reach(model.hold(selected), run, _MODEL_SHARE, options.seed)
    observed = observe(model, sets, pool)
    with progress.time_share(0.2):
        bounds = covers(session, domain, [selected], options.metric, pool)
    with progress.time_share(0.95):
        measured = measure(observed, options, gated)
    for metric, found in measured.items():
        if (upper := bounds[metric].upper) is not None:
            casts = np.zeros(len(sets)) if pool else input_casts(model, observed.sets, domain.box, metric)
            check_within(upper, metric, observed, found.pairs, casts)

    labels = observed.sets.labels if pool is None and options.top is None else None
    whole = all(one.spread is one.pairs and not one.open_ceiling for one in measured.values())
    if labels is not None and not (whole and 1 < len(np.unique(labels)) < len(labels)):
        labels = None
    hits = {} if labels is None else {m: neighbour_hits(one.pairs, labels) for m, one in measured.items()}
    probes = tuple(
        _probe(metric, measured.get(metric), bounds[metric], hits.get(metric), observed, options.top)
        for metric in options.metric
    )
    result = ProbeResult(
        probes=probes,
        pool=None if pool is None else pool.node.name,
        top=options.top,
        non_finite=tuple(observed.non_finite.tolist()),
        reached_sets=len(sets) if len(sets) < len(selected) else None,
        suggestion=None if labels is None else suggest(hits, labels),
        notes=(*_context_notes(session, selected), *[_AS_SETS] * per_element),
        **session.header(options, selected),
    )
    return replace(result, gates=gates_of(result, options), findings=probe_findings(result, breaches))


def _check_pairs(sets: SetCollection, metrics: Sequence[str], per_element: bool) -> None:
    name = sets.origin.path or "data"
    if per_element and (rigid := [one for one in metrics if one in RIGID_METRICS]):
        raise InputError(
            f"Outputs for each element are compared as sets, and {rigid[0]} would turn them as if they were "
            f"coordinates. Use --metric {' or '.join(SET_METRICS)}, or name a pooled output with --output."
        )
    if len(sets) < 2:
        raise InputError(f"{name}: probe compares pairs, and there is only one set. Give it two or more.")
    if set(metrics) <= set(RIGID_METRICS) and len(np.unique(sets.sizes)) == len(sets):
        raise InputError(
            f"{name}: {metrics[0]} compares sets of equal size, and no two have the same. "
            f"Subsample them with --points {sets.sizes.min()}, or use --metric emd."
        )


def _probe(
    metric: str,
    measured: MeasuredPairs | None,
    bound: Cover,
    hits: Floats | None,
    observed: Observed,
    top: int | None,
) -> Probe:
    if measured is None:
        found = Probe(metric=metric, pairs=0, solved=0)
    else:
        found = summarise(metric, measured, observed, top)
    return replace(
        found,
        upper=bound.upper,
        spectral=bound.spectral,
        assumptions=bound.assumptions,
        reason=bound.reason,
        neighbour_accuracy=float(hits.mean()) if hits is not None and len(hits) else None,
    )


def _context_notes(session: Session, sets: SetCollection) -> tuple[str, ...]:
    names = varying_context(session.model, [sets])
    if not names:
        return ()
    return (
        f"Every set was run with the {', '.join(names)} of set {sets.ids[0]}, so that only the sets differ.",
    )
