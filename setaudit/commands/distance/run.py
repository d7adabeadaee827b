"""Measures the distances between two sets, within one collection, or between two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.describe import rows_of
from setaudit.commands.distance.options import DistanceOptions
from setaudit.commands.distance.result import DistanceResult, SetDistance
from setaudit.commands.distance.summary import distance_findings, summarise
from setaudit.commands.session import DataSource, Session
from setaudit.data.collection import SetCollection
from setaudit.data.columns import aligned
from setaudit.data.load import load_sets
from setaudit.distances.engine import forecast, pairwise, table_bytes
from setaudit.distances.limits import check_set_sizes
from setaudit.distances.metric import Metric
from setaudit.distances.single import check_widths
from setaudit.distances.threads import in_time
from setaudit.errors import InputError
from setaudit.files import atomic_write, spares_inputs
from setaudit.options.build import build_options
from setaudit.options.common import RIGID_METRICS, SET_METRICS, timed

_SUMMARY_BYTES = 9
"""For each entry of the matrix, while it is summarised."""


@spares_inputs
@timed
def distance(data: DataSource, other: DataSource | None = None, **options: Any) -> DistanceResult:
    """Measure how far each set of `data` is from each set of `other`, or from the rest of `data`.

    For one pair of sets the result has `distances`, with the rotation, translation and correspondence of
    each rigid metric. For more it has `summaries`. `matrices` holds every distance, by metric.

    The options are the flags of `setaudit distance`, such as `metric="emd"`, `points=1024` and `save=path`.
    """
    return run_distance(Session(), data, other, build_options(DistanceOptions, options))


def run_distance(
    session: Session, data: DataSource, other: DataSource | None, options: DistanceOptions
) -> DistanceResult:
    metrics = tuple(dict.fromkeys(options.metric or SET_METRICS))
    load = partial(load_sets, options=options, keep_empty=lambda: all(Metric(one).pads for one in metrics))
    loaded = [load(data)]
    if other is not None:
        loaded.append(aligned(load(other), loaded[0]))
    _check(loaded, metrics)
    single = sum(map(len, loaded)) == 2
    result = _one_pair(loaded, metrics, options) if single else _many_pairs(loaded, metrics, options)
    if options.save is not None:
        _save(options.save, list(result.matrices.values()))
    result = replace(
        result,
        saved=None if options.save is None else str(options.save),
        row_ids=tuple(loaded[0].ids.tolist()),
        column_ids=tuple(loaded[-1].ids.tolist()),
        **session.header(options, *loaded),
    )
    return replace(result, findings=distance_findings(result))


def _check(loaded: Sequence[SetCollection], metrics: Sequence[str]) -> None:
    a, b = loaded[0], loaded[-1]
    paths = [sets.origin.path for sets in loaded if sets.origin.path]
    names = " and ".join(paths) or "data"
    if len(loaded) == 1 and len(a) == 1:
        raise InputError(
            f"{names}: only one set is there or was selected, and a distance needs two. "
            "Name a second DATA, or select more sets."
        )
    check_widths(a.dim, b.dim, names)
    sizes = np.concatenate([sets.sizes for sets in loaded])
    if len(sizes) == 2:
        check_set_sizes(int(sizes[0]), int(sizes[1]), metrics, names)
    shared = len(np.unique(sizes)) < len(a) if len(loaded) == 1 else np.isin(a.sizes, b.sizes).any()
    rigid = [metric for metric in metrics if metric in RIGID_METRICS]
    if rigid and not shared:
        cause = "no two of these sets have the same size"
        if len(sizes) == 2:
            cause = f"the sets have {sizes[0]:,} and {sizes[1]:,} points"
        raise InputError(
            f"{names}: {rigid[0]} matches points one to one, but {cause}. "
            f"Subsample them to equal size with --points {sizes.min()}, or use --metric emd."
        )


def _one_pair(
    loaded: Sequence[SetCollection], metrics: Sequence[str], options: DistanceOptions
) -> DistanceResult:
    x, y = (one for sets in loaded for one in sets)
    found = {}
    if plain := [metric for metric in metrics if metric not in RIGID_METRICS]:
        for metric, table in pairwise(loaded[0], loaded[-1], plain, options).items():
            if not np.isnan(value := float(table.value[0, -1])):
                found[metric] = SetDistance(metric=metric, value=value, exact=True, lower=value)
    found |= {metric: one for metric in metrics if metric not in plain and (one := _rigid(x, y, metric))}
    pattern = np.ones((1, 1)) if len(loaded) == 2 else 1 - np.eye(2)
    return DistanceResult(
        distances=tuple(found[metric] for metric in metrics if metric in found),
        unfinished=tuple(metric for metric in metrics if metric not in found),
        matrices={
            metric: (found[metric].value if metric in found else np.nan) * pattern for metric in metrics
        },
        pair=(x, y),
    )


def _rigid(x: Floats, y: Floats, metric: str) -> SetDistance | None:
    from setaudit.distances.rigid.align import align

    with progress.task(f"Aligning ({metric})", 1) as advance:
        found = in_time(partial(align, x, y, metric))
        advance(1)
    if found is None:
        return None
    return SetDistance(
        metric=metric,
        value=found.value,
        exact=bool(found.exact),
        lower=found.lower,
        rotation=rows_of(found.rotation),
        translation=tuple(found.translation.tolist()),
        correspondence=tuple(found.correspondence.tolist()),
    )


def _many_pairs(
    loaded: Sequence[SetCollection], metrics: Sequence[str], options: DistanceOptions
) -> DistanceResult:
    a, b, within = loaded[0], loaded[-1], len(loaded) == 1
    forecast(a, b, metrics, options).accept(len(a) * len(b) * (table_bytes(metrics) + _SUMMARY_BYTES))
    with progress.time_share(0.95):
        tables = pairwise(a, b, metrics, options, options.seed)
    found = {
        metric: summarise(metric, table, a, b, within)
        for metric, table in tables.items()
        if np.count_nonzero(~np.isnan(table.value)) > within * len(a)
    }
    return DistanceResult(
        unfinished=tuple(metric for metric in metrics if metric not in found),
        summaries=tuple(summary for summary, _ in found.values()),
        percentiles={metric: percentiles for metric, (_, percentiles) in found.items()},
        matrices={metric: table.value for metric, table in tables.items()},
    )


def _save(path: Path, matrices: Sequence[Floats]) -> None:
    """One `[rows, columns]` matrix, or several as `[metric, rows, columns]` without a stacked copy."""
    shape = matrices[0].shape if len(matrices) == 1 else (len(matrices), *matrices[0].shape)
    header = {"descr": matrices[0].dtype.str, "fortran_order": False, "shape": shape}
    with atomic_write(path) as stream:
        np.lib.format.write_array_header_1_0(stream, header)
        for matrix in matrices:
            stream.write(matrix.data)
