"""Ratios of output distance to Procrustes distance, and their extremes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.describe import rows_of
from setaudit.commands.symmetry.result import Ratios, ShapePair
from setaudit.commands.symmetry.subject import ShapeFunction, gaps
from setaudit.data.collection import SetCollection
from setaudit.distances.engine import listed
from setaudit.options.engine import EngineOptions

_MAX_PAIRS = 500
_MIN_PAIRS = 10
_CHEAP_SIZE = 50
_RESOLUTION = 1000
"""Shapes within this many rounding steps of each other count as one shape."""


@dataclass(frozen=True)
class ObservedShapes:
    """Shapes as the model received them, with its outputs and their noise."""

    shapes: list[Floats]
    outputs: Floats
    noise: Floats


@dataclass(frozen=True)
class Gauge:
    """Measures pairs of shapes, before and after the model."""

    function: ShapeFunction
    metric: str
    engine: EngineOptions

    def observe(self, shapes: Sequence[Floats]) -> ObservedShapes:
        return ObservedShapes(*self.function.observe(shapes))

    def pairs(self, source: str, seen: ObservedShapes, i: Ints, j: Ints) -> list[ShapePair | None]:
        """Each listed pair; None if it has no ratio, because it is one shape or an output is not finite."""
        if not len(i):
            return []
        shapes = SetCollection.from_sets(seen.shapes)
        table = listed(shapes, shapes, i, j, [self.metric], self.engine)[self.metric]
        changes, rows = gaps(seen.outputs[i], seen.outputs[j]), [rows_of(shape) for shape in seen.shapes]
        pairs: list[ShapePair | None] = []
        for k, (a, b) in enumerate(zip(i, j, strict=True)):
            pair = ShapePair(
                source=source,
                distance=float(table.value[k]),
                lower=float(table.lower[k]),
                output_distance=float(changes[k]),
                rounding=float(2 * (seen.noise[a] + seen.noise[b])),
                x=rows[a],
                y=rows[b],
            )
            resolution = _RESOLUTION * self.function.subject.precision * np.linalg.norm(seen.shapes[a])
            same = pair.distance == 0 or (pair.distance <= resolution and pair.least_ratio == 0)
            pairs.append(None if same or not np.isfinite(changes[k]) else pair)
        return pairs


def pairs_of_sets(
    gauge: Gauge, shapes: Sequence[Floats], ids: Ints | None, rng: np.random.Generator
) -> tuple[list[ShapePair], int]:
    """A sample of the pairs of equal size, smaller for large sets, and how many such pairs there are."""
    sizes = np.array([len(shape) for shape in shapes])
    by_size = np.argsort(sizes, kind="stable")
    earlier = np.arange(len(sizes)) - np.searchsorted(sizes[by_size], sizes[by_size])
    ends, total = np.cumsum(earlier), int(earlier.sum())
    budget = max(_MIN_PAIRS, int(_MAX_PAIRS * min(1.0, _CHEAP_SIZE / np.median(sizes)) ** 1.5))
    # Pair number p joins the set at which the running count passes p to one of its size before it.
    chosen = np.sort(rng.choice(total, min(total, budget), replace=False))
    second = np.searchsorted(ends, chosen, side="right")
    first: Ints = second - (ends[second] - chosen).astype(np.int64)
    i, j = by_size[first], by_size[second]

    found = []
    for pair, a, b in zip(gauge.pairs("sets", gauge.observe(shapes), i, j), i, j, strict=True):
        if pair is not None:
            found.append(pair if ids is None else replace(pair, i=int(ids[a]), j=int(ids[b])))
    return found, total


def extremes(pairs: Sequence[ShapePair]) -> Ratios | None:
    if not pairs:
        return None
    smallest = min(pairs, key=lambda pair: pair.greatest_ratio)
    largest = max(pairs, key=lambda pair: pair.least_ratio)
    distortion = _quotient(largest.least_ratio, smallest.greatest_ratio)
    return Ratios(
        pairs=len(pairs),
        exact=all(pair.lower == pair.distance for pair in pairs),
        min_ratio=smallest.greatest_ratio if np.isfinite(smallest.greatest_ratio) else None,
        max_ratio=largest.least_ratio,
        distortion=None if distortion is None else max(distortion, 1.0),
        distortion_ceiling=_quotient(
            max(pair.greatest_ratio for pair in pairs), min(pair.least_ratio for pair in pairs)
        ),
        smallest=smallest,
        largest=largest,
    )


def _quotient(above: float, below: float) -> float | None:
    return above / below if below > 0 and np.isfinite(above / below) else None
