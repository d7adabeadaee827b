"""What every reader returns: arrays and sets that were found in a file, and are read only when selected."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Ints
from setaudit.data.collection import offsets_of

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
    offsets: Ints | None = None
    """Where each entry starts, if the file holds entries of varying length and these are their items."""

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
        return replace(self, shape=shape, dtype=sample.dtype, read=lambda *span: change(self.read(*span)))

    def merged(self, axes: int) -> LazyArray:
        """This array with its first `axes` axes as one."""
        inner, rest = math.prod(self.shape[1:axes]), self.shape[axes:]

        def read(start: int, stop: int) -> NDArray[Any]:
            first, last = start // max(inner, 1), -(-stop // max(inner, 1))
            entries = self.read(first, last).reshape((last - first) * inner, *rest)
            return entries[start - first * inner : stop - first * inner]

        return replace(self, shape=(len(self) * inner, *rest), read=read)

    def in_rows(self, width: int) -> LazyArray:
        """This vector as rows of `width` numbers."""

        def read(start: int, stop: int) -> NDArray[Any]:
            return self.read(start * width, stop * width).reshape(-1, width)

        return LazyArray((len(self) // width, width), self.dtype, read, self.sliceable)

    def as_one_entry(self) -> LazyArray:
        """This array with a new first axis of length 1."""
        return LazyArray((1, *self.shape), self.dtype, lambda start, stop: self.whole[None], sliceable=False)


def pop_first(arrays: dict[str, LazyArray], names: Iterable[str | None]) -> LazyArray | None:
    """Remove and return the array with the first of these names."""
    return next((arrays.pop(name) for name in names if name in arrays), None)


@dataclass(frozen=True)
class RowBlock:
    """The rows of some sets, one set after another."""

    rows: NDArray[Any]
    sizes: Ints
    numbers: Ints
    """Each row's position in its stored set, for messages."""
    columns: tuple[str, ...] = ()
    """The features' names, where the file gives them."""
    usual: tuple[int, ...] | None = None
    """The features used unless --columns or the model asks for others: a scan's x, y and z."""
    chosen: bool = False
    """The reader has already applied --columns."""
    labels: NDArray[Any] | None = None
    """Each row's own label, as stored."""

    @classmethod
    def of(cls, rows: NDArray[Any], sizes: Sequence[int] | Ints, **fields: Any) -> RowBlock:
        counts = np.asarray(sizes, dtype=np.int64)
        numbers = np.arange(len(rows)) - np.repeat(offsets_of(counts)[:-1], counts)
        return cls(rows, counts, numbers, **fields)

    @property
    def owners(self) -> Ints:
        """The set of each row, counted from the block's first."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def keep(self, kept: Bools) -> RowBlock:
        if kept.all():
            return self
        sizes = np.bincount(self.owners[kept], minlength=len(self.sizes))
        labels = None if self.labels is None else self.labels[kept]
        return replace(self, rows=self.rows[kept], sizes=sizes, numbers=self.numbers[kept], labels=labels)


@dataclass(frozen=True, kw_only=True)
class SetSource(ABC):
    """What is known of a file's or folder's sets before their rows are read."""

    count: int
    per_set: Mapping[str, LazyArray] = field(default_factory=dict)
    """`labels`, `targets`, `split` and the extras."""
    class_names: tuple[str, ...] | None = None
    names: Sequence[str] | None = None
    """What each set is called: its file, or its id in a table."""
    locate: Callable[[int, int], str] | None = None
    """The line or record of the file that holds a row of a set."""

    @abstractmethod
    def parts(self, ids: Ints) -> Iterator[tuple[Stored, Ints]]:
        """Where the sets at these increasing indices are stored, in order, and their indices there."""

    def describe(self, index: int) -> str:
        name = str(index) if self.names is None else self.names[index][:80]
        return f"set {index}" if name == str(index) else f"set {index} ({name})"


@dataclass(frozen=True, kw_only=True)
class Stored(SetSource):
    """Sets in one array or table."""

    read: Callable[[Ints], RowBlock]
    """Reads the sets at these increasing indices."""
    sizes: Ints
    """Stored rows per set, padding included."""
    width: int
    tokens: bool = False
    """Each row is one token id."""
    table: NDArray[Any] | None = None
    unpadded: bool = False
    """The file says which rows are real, so none can be undeclared padding."""
    interleaved: bool = False
    """The rows of different sets alternate in the file."""
    long: bool = False
    """It is a table with a row for each element, where only a blank row can stand for an empty set."""
    read_rows: Callable[[Ints], RowBlock] | None = None
    """Reads only these increasing rows of the one set, where the format allows it."""

    def with_element_labels(self, labels: LazyArray) -> Stored:
        """The same sets with a label for each stored row, given flat or as `[sets, rows]`."""
        flat, offsets = labels.merged(labels.ndim), offsets_of(self.sizes)

        def read(ids: Ints) -> RowBlock:
            block, own = self.read(ids), flat.spans(offsets[ids], offsets[ids + 1])
            return replace(block, labels=own[offsets_of(self.sizes[ids])[block.owners] + block.numbers])

        return replace(self, read=read, read_rows=None)

    def parts(self, ids: Ints) -> Iterator[tuple[Stored, Ints]]:
        yield self, ids


def ragged(
    values: NDArray[Any] | LazyArray,
    offsets: Ints,
    columns: tuple[str, ...] = (),
    usual: tuple[int, ...] | None = None,
    chosen: bool = False,
    **fields: Any,
) -> Stored:
    """Sets that are consecutive runs of the rows of `values`."""
    array = values if isinstance(values, LazyArray) else LazyArray.of(values)
    sizes = np.diff(offsets)
    width = array.shape[1] if array.ndim > 1 else 1

    def read(ids: Ints) -> RowBlock:
        rows = array.spans(offsets[ids], offsets[ids + 1])
        return RowBlock.of(
            rows.reshape(len(rows), width), sizes[ids], columns=columns, usual=usual, chosen=chosen
        )

    return Stored(count=len(sizes), read=read, sizes=sizes, width=width, **fields)
