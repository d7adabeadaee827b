"""The 1-Wasserstein distance between two collections, with a set distance as the ground metric."""

from collections.abc import Sequence

import numpy as np

from setaudit.commands.shift.groups import Part
from setaudit.commands.shift.options import ShiftOptions
from setaudit.data.collection import SetCollection
from setaudit.distances.engine import pairwise
from setaudit.distances.transport import transport_cost
from setaudit.distances.values import Distance, DistanceTable
from setaudit.errors import InputError
from setaudit.options.common import RIGID_METRICS


def check_sizes(parts: Sequence[Part], metrics: Sequence[str]) -> None:
    """Refuse a rigid metric unless every set has the same size."""
    rigid = [metric for metric in metrics if metric in RIGID_METRICS]
    sizes = np.concatenate([part.sets.sizes for part in parts])
    if rigid and sizes.min() != sizes.max():
        raise InputError(
            f"{rigid[0]} compares sets of equal size, and those of {parts[0].name} and its targets have "
            f"{sizes.min()} to {sizes.max()} elements. Subsample them with --points {sizes.min()}, "
            "or use --metric emd."
        )


def wasserstein(
    a: SetCollection, b: SetCollection, metrics: Sequence[str], options: ShiftOptions
) -> dict[str, Distance]:
    """Each set weighs the same within its collection."""
    return {metric: _transport(table) for metric, table in pairwise(a, b, metrics, options).items()}


def noise_floor(source: SetCollection, metrics: Sequence[str], options: ShiftOptions) -> dict[str, float]:
    """The distance between two seeded halves of the source; nothing for a single set."""
    if len(source) < 2:
        return {}
    order = np.random.default_rng(options.seed).permutation(len(source))
    first, second = (source.take(np.sort(half)) for half in np.array_split(order, 2))
    return {metric: found.value for metric, found in wasserstein(first, second, metrics, options).items()}


def _transport(table: DistanceTable) -> Distance:
    """The cost rises with every entry, so bounds on the entries give bounds on it."""
    value = transport_cost(table.value)
    lower = value if table.exact.all() else min(transport_cost(table.lower), value)
    return Distance(value, lower, lower == value)
