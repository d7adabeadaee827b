"""Where a search may look: elements in the box, real tokens only, and sizes that the model runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.model.runtime.model import Model
from setaudit.network.interval import Interval

_USUAL_SIZES = (32, 16, 8, 64)


@dataclass(frozen=True, eq=False)
class Pair:
    """Two sets, and the flattened context inputs that both are given. A missing context is zero."""

    x: Floats
    y: Floats
    context: Mapping[str, Floats] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Displacement:
    """A set, and a direction for each of its elements."""

    start: Floats
    directions: Floats
    context: Mapping[str, Floats]
    anchored: bool = False
    """The first set of the pair must be `start` itself."""

    def pair(self, arena: Arena, step: float) -> Pair:
        """At a wall of the box the pair slides inwards, or else its move is cut short."""
        moved = arena.clip(self.start + step * self.directions)
        start = self.start if self.anchored else arena.clip(moved - step * self.directions)
        return Pair(start, moved, self.context)


class Arena:
    """A model with the box and the data that a witness may come from."""

    def __init__(self, model: Model, box: Interval | None, data: SetCollection | None = None) -> None:
        self.model, self.box, self.data = model, box, data

    @cached_property
    def context(self) -> Mapping[str, Floats]:
        """That of the data's first set."""
        return {} if self.data is None else self.context_of(self.data, 0)

    def context_of(self, sets: SetCollection, index: int) -> Mapping[str, Floats]:
        """The context inputs of one set."""
        return {name: values[0] for name, values in self.model.held(sets.take([index])).items()}

    @cached_property
    def tokens(self) -> Ints | None:
        """The ids of the real tokens whose vectors lie in the box, if the model takes tokens."""
        if (table := self.model.table) is None:
            return None
        real = np.arange(len(table)) != self.model.structure.pad_token
        return np.flatnonzero(real & (self.clip(table) == table).all(axis=1))

    @cached_property
    def _token_ids(self) -> dict[bytes, int]:
        table = self.model.table
        if table is None or self.tokens is None:
            return {}
        return {(table[token] + 0.0).tobytes(): token for token in self.tokens.tolist()}

    @cached_property
    def region(self) -> Interval:
        """Where elements are drawn: the box, or else the range of the data, or else [-1, 1]."""
        if self.box is not None:
            return self.box
        if self.data is not None and np.ptp(elements := self.data.elements, axis=0).any():
            return Interval(elements.min(axis=0), elements.max(axis=0))
        return Interval(-np.ones(self.model.dim), np.ones(self.model.dim))

    @cached_property
    def ids(self) -> dict[int, tuple[float, float]]:
        """The features that index a table, each with the range of the ids that are sure to run."""
        model, box = self.model, self.box
        found = {one: (0.0, 1.0) for one, kind in model.discrete.items() if kind == "id"}
        found |= {one: (0.0, rows - 1.0) for one, rows in model.structure.ids.items()}
        for one, (low, high) in found.items():
            if self.data is not None:
                low, high = (
                    min(low, self.data.elements[:, one].min()),
                    max(high, self.data.elements[:, one].max()),
                )
            if box is not None:
                low, high = max(low, np.ceil(box.low[one])), min(high, np.floor(box.high[one]))
            found[one] = low, high
        return found

    @cached_property
    def extent(self) -> Floats:
        """Half the region's length along each feature, and 0 for an id."""
        return np.where(np.isin(np.arange(self.model.dim), list(self.ids)), 0.0, self.region.radius)

    @cached_property
    def free(self) -> Bools:
        """The features along which an element can move a little."""
        return self.extent > 0 if self.box else ~np.isin(np.arange(self.model.dim), list(self.ids))

    @property
    def scale(self) -> float:
        """A typical extent, which steps are measured against."""
        return float(np.median(self.extent[self.extent > 0])) if self.extent.any() else 1.0

    @property
    def is_empty(self) -> bool:
        """Whether the box holds no valid token or id."""
        no_id = any(low > high for low, high in self.ids.values())
        return no_id or (self.tokens is not None and not len(self.tokens))

    def usual_size(self, smallest: int, largest: float) -> int | None:
        """A size in this range that the model runs, like the data's if possible."""
        known = [self.model.fixed_size, None if self.data is None else int(np.median(self.data.sizes))]
        wanted = [int(min(max(size, smallest), largest)) for size in (*known, *_USUAL_SIZES) if size]
        return next((size for size in wanted if self.runs(size)), None)

    def runs(self, size: int) -> bool:
        """Whether the model takes sets of this size."""
        return self.model.refusal(size) is None

    def clip(self, elements: Floats) -> Floats:
        """The nearest elements that lie in the box and have valid ids."""
        if self.box is not None or self.ids:
            elements = np.clip(elements, self.box.low, self.box.high) if self.box else elements.copy()
        for feature, (low, high) in self.ids.items():
            elements[..., feature] = np.clip(np.rint(elements[..., feature]), low, high)
        return elements

    def uniform(self, rng: np.random.Generator, *shape: int) -> Floats:
        """Elements from all over the region, or any real tokens."""
        if self.tokens is not None and self.model.table is not None:
            return self.model.table[rng.choice(self.tokens, shape)]
        return self.clip(rng.uniform(self.region.low, self.region.high, (*shape, self.model.dim)))

    def typical(self, rng: np.random.Generator, size: int) -> Floats:
        """Elements of one of the data's sets, or uniform ones without data."""
        if self.data is None or self.tokens is not None:
            return self.uniform(rng, size)
        elements = self.data[int(rng.integers(len(self.data)))]
        return self.clip(elements[np.resize(rng.permutation(len(elements)), size)])

    def admits(self, elements: Floats) -> bool:
        """Whether a witness may hold this set."""
        if elements.ndim != 2 or elements.shape[1] != self.model.dim or not np.isfinite(elements).all():
            return False
        if self.tokens is not None and any((row + 0.0).tobytes() not in self._token_ids for row in elements):
            return False
        return (
            len(elements) > 0 and np.array_equal(self.clip(elements), elements) and self.runs(len(elements))
        )

    def outputs(self, sets: SetCollection) -> Floats:
        """A row for each set. Outputs for each element are flattened, so those sets must be of one size."""
        run = self.model.run if self.model.per == "set" else self.model.run_elements
        return run(sets).reshape(len(sets), -1)

    def collection(self, sets: Sequence[Floats], context: Mapping[str, Floats]) -> SetCollection:
        """Admitted sets in the form that the model takes."""
        extras = {name: np.tile(values, (len(sets), 1)) for name, values in context.items()}
        vectors = SetCollection.from_sets(sets, extras=extras)
        if self.model.table is None:
            return vectors
        tokens = np.array([self._token_ids[(row + 0.0).tobytes()] for row in vectors.rows])
        return SetCollection(self.model.table, vectors.offsets, vectors.ids, tokens, extras=extras)
