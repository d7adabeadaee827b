"""Forms the source and the targets, and measures the 1-Wasserstein distance between them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from setaudit import progress
from setaudit.commands.shift.options import ShiftOptions
from setaudit.data.collection import SetCollection
from setaudit.data.reading import listing
from setaudit.distances.engine import SMALLER, forecast, pairwise, table_bytes
from setaudit.distances.single import Distance, DistanceTable
from setaudit.distances.threads import in_time
from setaudit.distances.transport import transport_cost
from setaudit.errors import InputError
from setaudit.figures import counted
from setaudit.options.common import RIGID_METRICS

MAX_GROUPS = 100
_TRANSPORT_BYTES = {True: 2, False: 50}
"""For each entry of a table, by whether it is square: an assignment needs far less than the simplex."""
_QUICK_TABLE = 100_000


@dataclass(frozen=True, eq=False)
class SetGroup:
    name: str
    sets: SetCollection


def arrange(source: SetCollection, targets: Sequence[SetCollection], options: ShiftOptions) -> list[SetGroup]:
    """The source, then every target: the other parts of a split source first, then the other files."""
    parts = _split(source, options)
    if len(parts) == 1 and not targets:
        raise InputError(
            "There is nothing to compare the source with. Name a TARGET, or split the source with "
            "--by-size K or --by COLUMN."
        )
    for number, sets in enumerate(targets, 1):
        name = sets.origin.path or f"target {number}"
        if any(part.name == name for part in parts[1:]):
            name = f"{name} ({number})"
        parts.append(SetGroup(name, _numbered_like(source, sets, name)))
    return parts


def _split(source: SetCollection, options: ShiftOptions) -> list[SetGroup]:
    path = source.origin.path or "source"
    if options.by_size is not None and options.by is not None:
        raise InputError("--by-size and --by both split the source. Drop one of them.")
    if options.by_size is not None:
        parts = _by_size(source, options.by_size, path)
    elif options.by is not None:
        parts = _by_column(source, options.by, path)
    elif options.reference is not None:
        raise InputError("--reference chooses one part of a split source. Add --by-size K or --by COLUMN.")
    else:
        return [SetGroup(path, source)]
    reference = options.reference or next(iter(parts))
    if reference not in parts:
        raise InputError(
            f"{path}: --reference {reference} is none of its parts. Choose from {listing(parts)}."
        )
    return [parts.pop(reference), *parts.values()]


def _by_size(source: SetCollection, count: int, path: str) -> dict[str, SetGroup]:
    """Bins of equally many sets, from small to large. Sets of one size keep their stored order."""
    sizes = source.sizes
    if count > len(source):
        raise InputError(f"{path}: {counted(len(source), 'set')} cannot fill {count} bins. Lower --by-size.")
    if sizes.min() == sizes.max():
        raise InputError(
            f"{path}: every set has {counted(int(sizes[0]), 'element')}, so there are no bins by size. "
            "Name a TARGET, or use --by COLUMN."
        )
    bins = np.array_split(np.argsort(sizes, kind="stable"), count)
    return {str(number): SetGroup(f"bin {number}", source.take(one)) for number, one in enumerate(bins, 1)}


def _by_column(source: SetCollection, column: str, path: str) -> dict[str, SetGroup]:
    """A group for each value, in sorted order."""
    columns = {name: values.ravel() for name, values in source.extras.items() if values.size == len(source)}
    if source.labels is not None:
        columns["label"] = (
            np.array(source.class_names)[source.labels] if source.class_names else source.labels
        )
    if column not in columns:
        remedy = f"Choose from {listing(columns)}" if columns else "Add one, with a value for each set"
        raise InputError(f"{path}: has no column '{column}' to group by. {remedy}.")
    values, group_of = np.unique(columns[column], return_inverse=True)
    if not 2 <= len(values) <= MAX_GROUPS:
        raise InputError(
            f"{path}: '{column}' has {counted(len(values), 'value')} in the selected sets, and --by needs "
            f"2 to {MAX_GROUPS}. Choose another column, or other sets."
        )
    return {
        str(value): SetGroup(str(value), source.take(np.flatnonzero(group_of == group)))
        for group, value in enumerate(values.tolist())
    }


def _numbered_like(source: SetCollection, target: SetCollection, name: str) -> SetCollection:
    """The target with the source's number for each class name, as a file numbers only its own classes."""
    ours, theirs = source.class_names, target.class_names
    if target.labels is None or not ours or not theirs or ours == theirs:
        return target
    used = np.unique(target.labels).tolist()
    if unknown := [theirs[label] for label in used if theirs[label] not in ours]:
        raise InputError(
            f"{name}: has classes that the source lacks: {listing(unknown)}. "
            "List every class in --class-names, in the model's order."
        )
    numbers = np.array([ours.index(one) if one in ours else -1 for one in theirs])
    return replace(target, labels=numbers[target.labels], class_names=ours)


def check_sizes(parts: Sequence[SetGroup], metrics: Sequence[str]) -> None:
    """Refuse a rigid metric unless every set has the same size."""
    rigid = [metric for metric in metrics if metric in RIGID_METRICS]
    sizes = np.concatenate([part.sets.sizes for part in parts])
    if rigid and sizes.min() != sizes.max():
        raise InputError(
            f"{rigid[0]} compares sets of equal size, and those of {parts[0].name} and its targets have "
            f"{sizes.min()} to {sizes.max()} elements. Subsample them with --points {sizes.min()}, "
            "or use --metric emd."
        )


def foresee(parts: Sequence[SetGroup], metrics: Sequence[str], options: ShiftOptions) -> None:
    """Refuse a job that does not fit in memory, and announce one that is long."""
    source = parts[0].sets
    pairs = [(source, part.sets) for part in parts[1:]] + ([_halves(source, 0)] if len(source) > 1 else [])
    forecasts = [forecast(a, b, metrics, options) for a, b in pairs]
    progress.expect("Distances", sum(one.seconds for one in forecasts), SMALLER)
    for (a, b), one in zip(pairs, forecasts, strict=True):
        one.accept(len(a) * len(b) * (table_bytes(metrics) + _TRANSPORT_BYTES[len(a) == len(b)]))


@dataclass(frozen=True)
class Wasserstein(Distance):
    """The distance between two collections, in which each set weighs the same."""

    reached: tuple[int, int] | None = None
    """If time ran out: how many random sets of each it is between. With none, the value is NaN."""
    error: float = 0.0
    """Roughly its standard error over fresh samples."""


def wasserstein(
    a: SetCollection, b: SetCollection, metrics: Sequence[str], options: ShiftOptions
) -> dict[str, Wasserstein]:
    """The distance under each ground metric."""
    with progress.time_share(0.8):
        tables = pairwise(a, b, metrics, options, options.seed)
    return {metric: _transport(table) for metric, table in tables.items()}


def noise_floor(source: SetCollection, metrics: Sequence[str], options: ShiftOptions) -> dict[str, float]:
    """The distance between two seeded halves of the source; nothing for a single set, or without the time."""
    if len(source) < 2 or not progress.time_left():
        return {}
    found = wasserstein(*_halves(source, options.seed), metrics, options)
    return {metric: one.value for metric, one in found.items() if one.reached is None}


def _halves(source: SetCollection, seed: int) -> tuple[SetCollection, SetCollection]:
    first, second = np.array_split(np.random.default_rng(seed).permutation(len(source)), 2)
    return source.take(np.sort(first)), source.take(np.sort(second))


def _transport(table: DistanceTable) -> Wasserstein:
    """The cost rises with every entry, so bounds on the entries give bounds on it."""
    costs, lowers, reached = table.value, table.lower, None
    if (finished := table.finished) is not None:
        fullest = finished.sum(axis=1)
        least = max(np.unique(fullest), key=lambda count: count * np.count_nonzero(fullest >= count))
        rows = fullest >= max(least, 1)
        block = np.ix_(rows, finished[rows].all(axis=0) & rows.any())
        costs, lowers, reached = costs[block], lowers[block], costs[block].shape
    solve = partial(transport_cost, costs)
    if not costs.size or (value := solve() if costs.size < _QUICK_TABLE else in_time(solve)) is None:
        return Wasserstein(math.nan, 0.0, False, (0, 0))
    lower = 0.0 if reached else value if table.exact.all() else min(transport_cost(lowers), value)
    error = math.sqrt(sum(costs.min(axis=axis).var() / costs.shape[1 - axis] for axis in (0, 1)))
    return Wasserstein(value, lower, lower == value and not reached, reached, error)
