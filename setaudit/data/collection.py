"""The ragged collection of sets that every command works on."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from setaudit.arrays import Floats, Ints
from setaudit.doubts import Doubt


@dataclass(frozen=True)
class Origin:
    """Where a collection came from, and what reading it involved."""

    path: str | None = None
    sha256: str = ""
    stored_sets: int = 0
    selection: str = "all sets"
    notes: tuple[str, ...] = ()
    """Warnings and counts that the report must show, such as rows dropped."""
    columns: tuple[str, ...] = ()
    """The features' names, where the file gives them."""
    doubts: tuple[Doubt, ...] = ()
    """Guesses about the data that could change a figure."""


@dataclass(frozen=True, eq=False)
class SetCollection:
    """Non-empty sets of finite float64 vectors, without padding.

    Set `i` is `rows[offsets[i]:offsets[i + 1]]`. With `tokens`, `rows` is a table of vectors and set `i`
    is `rows[tokens[offsets[i]:offsets[i + 1]]]`; the table has width 0 until a model supplies its own.
    """

    rows: Floats
    offsets: Ints
    ids: Ints
    """Each set's index as stored in the file."""
    tokens: Ints | None = None
    labels: Ints | None = None
    targets: Floats | None = None
    class_names: tuple[str, ...] | None = None
    extras: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """Other arrays with one entry per set: a model's context inputs, columns to group by."""
    origin: Origin = Origin()

    @classmethod
    def from_sets(cls, sets: Iterable[ArrayLike], **fields: Any) -> SetCollection:
        """A collection of the given `[n, d]` arrays."""
        arrays = [np.asarray(one, dtype=np.float64) for one in sets]
        fields.setdefault("ids", np.arange(len(arrays)))
        return cls(np.concatenate(arrays), _offsets(arrays), **fields)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Floats:
        if self.tokens is not None:
            return self.rows[self.tokens_of(index)]
        return self.rows[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[Floats]:
        return (self[index] for index in range(len(self)))

    @property
    def dim(self) -> int:
        return self.rows.shape[1]

    @property
    def sizes(self) -> Ints:
        return np.diff(self.offsets)

    @property
    def elements(self) -> Floats:
        """Every vector that occurs in some set; a token's vector appears once."""
        return self.rows if self.tokens is None else self.rows[np.unique(self.tokens)]

    def tokens_of(self, index: int) -> Ints:
        assert self.tokens is not None
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: Sequence[int] | Ints) -> SetCollection:
        """The sets at these positions, with their labels and extras. Positions may repeat."""
        chosen = np.asarray(indices, dtype=np.int64)
        sizes = self.sizes[chosen]
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        flat = np.repeat(self.offsets[chosen] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return replace(
            self,
            rows=self.rows[flat] if self.tokens is None else self.rows,
            tokens=None if self.tokens is None else self.tokens[flat],
            offsets=offsets,
            ids=self.ids[chosen],
            labels=None if self.labels is None else self.labels[chosen],
            targets=None if self.targets is None else self.targets[chosen],
            extras={name: values[chosen] for name, values in self.extras.items()},
        )

    def with_sets(self, sets: Iterable[ArrayLike]) -> SetCollection:
        """The same collection with each set replaced by new vectors."""
        arrays = [np.asarray(one, dtype=np.float64) for one in sets]
        return replace(self, rows=np.concatenate(arrays), offsets=_offsets(arrays), tokens=None)

    def with_tokens(self, sets: Iterable[ArrayLike]) -> SetCollection:
        """The same collection with each set replaced by new token ids."""
        arrays = [np.asarray(one, dtype=np.int64) for one in sets]
        return replace(self, tokens=np.concatenate(arrays), offsets=_offsets(arrays))


def _offsets(arrays: Sequence[NDArray[Any]]) -> Ints:
    return np.concatenate([[0], np.cumsum([len(one) for one in arrays])]).astype(np.int64)
