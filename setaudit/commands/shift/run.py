"""The `shift` command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit import progress
from setaudit.commands.gates import limits_by_metric
from setaudit.commands.pacing import within_reach
from setaudit.commands.perturb.plan import turns
from setaudit.commands.probe.coverage import Cover, covers, fitted_domain, varying_context
from setaudit.commands.probe.ratios import pearson
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.commands.shift.findings import shift_findings
from setaudit.commands.shift.gates import gates_of
from setaudit.commands.shift.groups import (
    Wasserstein,
    arrange,
    check_sizes,
    foresee,
    noise_floor,
    wasserstein,
)
from setaudit.commands.shift.options import ShiftOptions
from setaudit.commands.shift.result import GroundMetric, Group, Shift, ShiftResult
from setaudit.commands.shift.scores import Scores, error_bound, score
from setaudit.data.collection import SetCollection
from setaudit.data.columns import aligned
from setaudit.distances.metric import Metric
from setaudit.options.build import build_options
from setaudit.options.common import SET_METRICS, timed

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_MODEL_SHARE = 0.5
"""Of a time limit, for the accuracies."""


@timed
def shift(model: ModelSource, source: DataSource, *targets: DataSource, **options: Any) -> ShiftResult:
    """Measure how far each of `targets` lies from `source`, and what that costs `model`.

    The distance is the exact 1-Wasserstein distance between two collections, with a set distance as the
    ground metric. With labels, the result has each target's accuracy and its drop; for a binary classifier
    it also has the terms of the bound on the target error.

    The options are the flags of `setaudit shift`, such as `max_shift=0.5` and `cache=folder`.
    `by_size=10` or `by="domain"` splits the source itself into a source and targets.
    """
    built = build_options(ShiftOptions, options)
    return run_shift(Session(model, built), source, targets, built)


def run_shift(
    session: Session, source: DataSource, targets: Sequence[DataSource], options: ShiftOptions
) -> ShiftResult:
    """`shift` on a session's model."""
    return measure_shift(session, [session.sets(data, options) for data in (source, *targets)], options)


def measure_shift(
    session: Session, loaded: Sequence[SetCollection], options: ShiftOptions, known: ShiftResult | None = None
) -> ShiftResult:
    """The shift from the first collection to the others. The distances in `known` are not computed again."""
    loaded = [loaded[0], *(aligned(sets, loaded[0]) for sets in loaded[1:])]
    parts = arrange(loaded[0], loaded[1:], options)
    bounds, breaches = _bounds(session, loaded, options)
    model = session.model
    metrics = options.metric or (known.metrics[0].metric if known else _default_metric(model, bounds),)
    limits_by_metric("max-shift", options.max_shift, metrics)
    check_sizes(parts, metrics)

    if known is None:
        foresee(parts, metrics, options)
    largest = max((part.sets for part in parts), key=len)
    share = _MODEL_SHARE * len(largest) / sum(len(part.sets) for part in parts)
    count = known.reached_sets if known else len(within_reach(largest, model.run, share, options.seed))
    scores = score(model, parts, options.task, count, options.seed)
    cells = [(metric, at) for metric in metrics for at in range(1, len(parts))]
    if known is None:
        found = []
        for part, share in turns(parts[1:]):
            with progress.time_share(share):
                found.append(wasserstein(parts[0].sets, part.sets, metrics, options))
        distances = [found[at - 1][metric] for metric, at in cells]
    else:
        distances = [
            Wasserstein(one.wasserstein, one.lower, one.exact, one.reached_sets) for one in known.shifts
        ]
    floors = {} if known else noise_floor(parts[0].sets, metrics, options)
    shifts = tuple(
        _shift(metric, scores.groups[at], distance, scores, bounds[metric])
        for (metric, at), distance in zip(cells, distances, strict=True)
    )
    result = ShiftResult(
        source=scores.groups[0],
        targets=scores.groups[1:],
        metrics=tuple(_ground(metric, shifts, floors.get(metric), bounds[metric]) for metric in metrics),
        shifts=shifts,
        probability=scores.probability.description if scores.probability else None,
        notes=scores.notes,
        reached_sets=count if count != len(largest) else None,
        doubts=scores.doubts,
        **session.header(options, *loaded),
    )
    return replace(result, gates=gates_of(result, options), findings=shift_findings(result, breaches))


def _bounds(
    session: Session, loaded: Sequence[SetCollection], options: ShiftOptions
) -> tuple[dict[str, Cover], tuple[str, ...]]:
    """The bounds that cover the source and the targets. `--box data` is the range of all of them."""
    extremes = [end for sets in loaded for end in (sets.elements.min(axis=0), sets.elements.max(axis=0))]
    domain, breaches = fitted_domain(session.domain(options, SetCollection.from_sets([extremes])), loaded)
    bounds = covers(session, domain, loaded, options.metric or SET_METRICS)
    if names := varying_context(session.model, loaded):
        reason = f"The sets also differ in {', '.join(names)}, which no set distance measures."
        bounds = dict.fromkeys(bounds, Cover(reason=reason))
    return bounds, breaches


def _default_metric(model: Model, bounds: Mapping[str, Cover]) -> str:
    """The last pool's own distance, unless only another one has a bound."""
    own = Metric.for_pools(pool.kind for pool in model.structure.pools[-1:]).value
    return next((metric for metric in (own, *SET_METRICS) if bounds[metric].upper is not None), own)


def _shift(metric: str, target: Group, distance: Wasserstein, scores: Scores, bound: Cover) -> Shift:
    source, drop, terms = scores.groups[0], None, None
    if source.accuracy is not None and target.accuracy is not None:
        drop = round(source.accuracy - target.accuracy, 12)  # So that 0.8 - 0.7 is not above a limit of 0.1.
    if scores.probability and bound.upper is not None and not distance.reached:
        terms = error_bound(scores.probability.slope * bound.upper, distance.value, source, target)
    return Shift(
        metric=metric,
        target=target.name,
        wasserstein=distance.value,
        lower=distance.lower,
        exact=distance.exact,
        reached_sets=distance.reached,
        standard_error=distance.error,
        accuracy=target.accuracy,
        accuracy_drop=drop,
        error_bound=terms,
    )


def _ground(metric: str, shifts: Sequence[Shift], floor: float | None, bound: Cover) -> GroundMetric:
    labelled = [one for one in shifts if one.metric == metric and one.accuracy_drop is not None]
    labelled = [] if any(one.reached_sets for one in labelled) else labelled
    distances = np.array([one.wasserstein for one in labelled])
    return GroundMetric(
        metric=metric,
        noise_floor=floor,
        pearson=pearson(distances, np.array([one.accuracy_drop for one in labelled])),
        upper=bound.upper,
        assumptions=bound.assumptions,
        reason=bound.reason,
    )
