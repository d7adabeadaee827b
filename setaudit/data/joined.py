"""Joins several sources, such as the files of a folder, into one collection."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Ints
from setaudit.data.labels import texts_of
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import LazyArray, SetSource, Stored, offsets_of

SPLITS = ("train", "training", "test", "testing", "val", "valid", "validation", "dev")


@dataclass(frozen=True)
class Member:
    name: str
    open: Callable[[], AbstractContextManager[SetSource]]
    count: int = 1
    per_set: dict[str, NDArray[Any]] = field(default_factory=dict)
    class_names: tuple[str, ...] | None = None
    set_names: Sequence[str] | None = None

    @classmethod
    def opened(cls, name: str, stored: SetSource, split: str | None = None) -> Member:
        """A member that has been read far enough to know its sets' number and labels."""
        per_set = {key: array.whole for key, array in stored.per_set.items()}
        member = cls(
            name, lambda: nullcontext(stored), stored.count, per_set, stored.class_names, stored.names
        )
        return member.with_default("split", split)

    def with_default(self, key: str, value: str | None) -> Member:
        """With this label or split for every set, unless the member has its own."""
        if value is None:
            return self
        return replace(self, per_set={key: np.full(self.count, value), **self.per_set})


@dataclass(frozen=True, kw_only=True)
class JoinedSource(SetSource):
    members: Sequence[Member]
    offsets: Ints
    reading: Reading

    def parts(self, ids: Ints) -> Iterator[tuple[Stored, Ints]]:
        owners = np.searchsorted(self.offsets, ids, side="right") - 1
        for own in np.split(np.arange(len(ids)), np.flatnonzero(np.diff(owners)) + 1):
            member, start = self.members[owners[own[0]]], self.offsets[owners[own[0]]]
            with member.open() as source:
                if source.count != member.count:
                    raise self.reading.error(f"{member.name} holds {source.count:,} sets. Read it alone.")
                yield from source.parts(ids[own] - start)


def split_named(words: Iterable[str]) -> str | None:
    return next((word.lower() for word in words if word.lower() in SPLITS), None)


def join(members: Sequence[Member], reading: Reading) -> SetSource:
    class_names = {member.class_names for member in members} - {None}
    if len(class_names) > 1:
        raise reading.error("its parts have different class names. Give them the same, or read each alone.")
    offsets = offsets_of(np.array([member.count for member in members]))
    reading.check_size(128 * offsets[-1], f"naming its {offsets[-1]:,} sets", "Name fewer files.")

    return JoinedSource(
        count=int(offsets[-1]),
        members=members,
        offsets=offsets,
        reading=reading,
        per_set=_shared_arrays(members, reading),
        class_names=next(iter(class_names), None),
        names=[name for member in members for name in _set_names(member)],
    )


def _set_names(member: Member) -> list[str]:
    if member.count == 1:
        return [member.name]
    return [f"{member.name}: {name}" for name in member.set_names or range(member.count)]


def _shared_arrays(members: Sequence[Member], reading: Reading) -> dict[str, LazyArray]:
    arrays, partial = {}, []
    for key in dict.fromkeys(key for member in members for key in member.per_set):
        parts = [member.per_set[key] for member in members if key in member.per_set]
        parts = [
            part.ravel() if key in ("labels", "split") and part.size == len(part) else part for part in parts
        ]
        if len(parts) < len(members) or len({part.shape[1:] for part in parts}) > 1:
            partial.append(key)
        elif all(part.dtype.kind in "biuf" for part in parts):
            arrays[key] = LazyArray.of(np.concatenate(parts))
        else:
            arrays[key] = LazyArray.of(np.concatenate([texts_of(part) for part in parts]))
    if partial:
        reading.note(f"Not used, because only some of the sets have them: {listing(partial)}.")
    return arrays
