"""An array in a file, read only as far as it is needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Ints

SMALL_BYTES = 32 << 20
"""An array up to this size is read whole, which is faster than many small reads."""


@dataclass(frozen=True, eq=False)
class LazyArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[int, int], NDArray[Any]]
    """Reads the entries `start:stop` of the first axis."""
    sliceable: bool = True
    """Whether reading a part from the file costs less than reading all of it."""

    @classmethod
    def of(cls, array: NDArray[Any]) -> LazyArray:
        entries = np.atleast_1d(array)
        return cls(entries.shape, entries.dtype, lambda start, stop: entries[start:stop], sliceable=False)

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def numeric(self) -> bool:
        return self.dtype.kind in "biuf"

    @cached_property
    def whole(self) -> NDArray[Any]:
        return self.read(0, len(self))

    def take(self, ids: Ints) -> NDArray[Any]:
        return self.spans(ids, ids + 1)

    def spans(self, starts: Ints, stops: Ints) -> NDArray[Any]:
        """The entries of these increasing ranges, one range after another."""
        breaks = np.flatnonzero(starts[1:] != stops[:-1])
        runs = zip(starts[np.r_[0, breaks + 1]].tolist(), stops[np.r_[breaks, -1]].tolist(), strict=True)
        if self.sliceable and math.prod(self.shape) * self.dtype.itemsize > SMALL_BYTES:
            return np.concatenate([self.read(start, stop) for start, stop in runs])
        return np.concatenate([self.whole[start:stop] for start, stop in runs])

    def map(self, change: Callable[[NDArray[Any]], NDArray[Any]]) -> LazyArray:
        """This array with `change`, which must keep the first axis, applied to whatever is read."""
        sample = change(np.zeros((0, *self.shape[1:]), self.dtype))
        shape = (len(self), *sample.shape[1:])
        return LazyArray(
            shape, sample.dtype, lambda start, stop: change(self.read(start, stop)), self.sliceable
        )

    def as_one_entry(self) -> LazyArray:
        """This array with a new first axis of length 1."""
        return LazyArray((1, *self.shape), self.dtype, lambda start, stop: self.whole[None], sliceable=False)


def pop_first(arrays: dict[str, LazyArray], names: Iterable[str | None]) -> LazyArray | None:
    """Remove and return the array with the first of these names."""
    return next((arrays.pop(name) for name in names if name in arrays), None)
