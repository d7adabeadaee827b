"""What every reader returns: sets that have been found in a file, and are read only when selected."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Ints
from setaudit.data.collection import offsets_of
from setaudit.data.lazy import LazyArray


@dataclass(frozen=True)
class Block:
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

    @classmethod
    def of(cls, rows: NDArray[Any], sizes: Sequence[int] | Ints, **fields: Any) -> Block:
        counts = np.asarray(sizes, dtype=np.int64)
        numbers = np.arange(len(rows)) - np.repeat(offsets_of(counts)[:-1], counts)
        return cls(rows, counts, numbers, **fields)

    @property
    def owners(self) -> Ints:
        """The set of each row, counted from the block's first."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def keep(self, kept: Bools) -> Block:
        if kept.all():
            return self
        sizes = np.bincount(self.owners[kept], minlength=len(self.sizes))
        return replace(self, rows=self.rows[kept], sizes=sizes, numbers=self.numbers[kept])


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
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
class Stored(Source):
    """Sets in one array or table."""

    read: Callable[[Ints], Block]
    """Reads the sets at these increasing indices."""
    sizes: Ints
    """Stored rows per set, padding included."""
    width: int
    tokens: bool = False
    """Each row is one token id."""
    table: NDArray[Any] | None = None
    unpadded: bool = False
    """The file says which rows are real, so none can be undeclared padding."""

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

    def read(ids: Ints) -> Block:
        rows = array.spans(offsets[ids], offsets[ids + 1])
        return Block.of(
            rows.reshape(len(rows), width), sizes[ids], columns=columns, usual=usual, chosen=chosen
        )

    return Stored(count=len(sizes), read=read, sizes=sizes, width=width, **fields)
