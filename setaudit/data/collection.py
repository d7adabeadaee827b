"""The ragged collection of sets that every command works on."""

from __future__ import annotations

import hashlib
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
    sorted_classes: bool = False
    """The labels are names, and nothing but their sorted order gave them their numbers."""
    empty_sets: int = 0
    """Selected sets that were left out because they have no elements."""


@dataclass(frozen=True, eq=False)
class SetCollection:
    """Sets of finite float64 vectors, without padding. None is empty, unless the loader was asked for those.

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
    element_labels: Ints | None = None
    """Each element's class, laid out by `offsets`. -1 marks an element that has none."""

    @classmethod
    def from_sets(cls, sets: Iterable[ArrayLike], **fields: Any) -> SetCollection:
        """A collection of the given `[n, d]` arrays."""
        rows, offsets = _joined(sets, np.float64)
        fields.setdefault("ids", np.arange(len(offsets) - 1))
        return cls(rows, offsets, **fields)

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

    @property
    def labels_sha256(self) -> str | None:
        """A digest of the labels, targets and element labels as they are used, if there are any."""
        arrays = {"labels": self.labels, "targets": self.targets, "elements": self.element_labels}
        parts = [
            f"{name} {array.shape}".encode() + array.astype("<f8").tobytes()
            for name, array in arrays.items()
            if array is not None
        ]
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else None

    def numbering_doubts(self, classes: int) -> tuple[Doubt, ...]:
        """The doubt, if any, that the labels are numbered as a model with this many classes numbers them."""
        if not self.origin.sorted_classes or self.class_names is None or len(self.class_names) == classes:
            return ()
        text = (
            f"The data names {len(self.class_names)} classes and the model has {classes}, "
            "so numbering the names in sorted order may not give the model's numbers."
        )
        remedy = "List all of the model's classes, in its order, with --class-names."
        return (Doubt(subject="labels", text=text, remedy=remedy),)

    def labels_of(self, index: int) -> Ints:
        """The class of each element of one set."""
        assert self.element_labels is not None
        return self.element_labels[self.offsets[index] : self.offsets[index + 1]]

    def tokens_of(self, index: int) -> Ints:
        """The token id of each element of one set."""
        assert self.tokens is not None
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def take(self, indices: Sequence[int] | Ints) -> SetCollection:
        """The sets at these positions, with their labels and extras. Positions may repeat."""
        chosen = np.asarray(indices, dtype=np.int64)
        sizes = self.sizes[chosen]
        offsets = offsets_of(sizes)
        flat = np.repeat(self.offsets[chosen] - offsets[:-1], sizes) + np.arange(offsets[-1])
        return replace(
            self,
            rows=self.rows[flat] if self.tokens is None else self.rows,
            tokens=None if self.tokens is None else self.tokens[flat],
            offsets=offsets,
            ids=self.ids[chosen],
            labels=None if self.labels is None else self.labels[chosen],
            targets=None if self.targets is None else self.targets[chosen],
            element_labels=None if self.element_labels is None else self.element_labels[flat],
            extras={name: values[chosen] for name, values in self.extras.items()},
        )

    def with_sets(self, sets: Iterable[ArrayLike], element_labels: Ints | None = None) -> SetCollection:
        """The same collection with each set replaced by new vectors, which have only the labels given."""
        rows, offsets = _joined(sets, np.float64)
        return replace(self, rows=rows, offsets=offsets, tokens=None, element_labels=element_labels)

    def with_tokens(self, sets: Iterable[ArrayLike], element_labels: Ints | None = None) -> SetCollection:
        """The same collection with each set replaced by new token ids, which have only the labels given."""
        tokens, offsets = _joined(sets, np.int64)
        return replace(self, tokens=tokens, offsets=offsets, element_labels=element_labels)


def offsets_of(sizes: Sequence[int] | Ints) -> Ints:
    """Where each run of these sizes starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def _joined(sets: Iterable[ArrayLike], dtype: type) -> tuple[NDArray[Any], Ints]:
    arrays: list[NDArray[Any]] = [np.asarray(one, dtype=dtype) for one in sets]
    return np.concatenate(arrays), offsets_of([len(one) for one in arrays])
