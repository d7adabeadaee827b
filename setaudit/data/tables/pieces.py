"""Reads a large table a piece at a time, so that a few of its sets do not cost the memory of all.

A first pass parses every piece, and keeps only which sets it holds and their labels. The pieces with the
selected sets are then parsed again. If the pieces do not agree on what the columns mean, or one has a fault,
the caller reads the table whole, so the result never depends on where it was cut.
"""

from __future__ import annotations

import gzip
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Ints
from setaudit.data.reading import Reading, decoded
from setaudit.data.stored import LazyArray, RowBlock, Stored
from setaudit.data.tables.long import set_order
from setaudit.errors import InputError

T = TypeVar("T")
PIECE_BYTES = 2 << 20
_LONGEST_LINE = 64 << 20


@dataclass(frozen=True)
class _Piece:
    """What the first pass keeps of a piece."""

    sets: Ints
    """Its sets, numbered in the order in which the table first has them."""
    sizes: Ints
    per_set: dict[str, NDArray[Any]]


def text_in_pieces(parse: Callable[[list[str], int, Reading], Stored], reading: Reading) -> Stored | None:
    """The sets of a text table. `parse` takes some of its lines, and the number of lines above them."""

    def pieces() -> Iterator[tuple[int, bytes]]:
        opened: Any = gzip.open if reading.path.suffix.lower() == ".gz" else open
        with reading.parsing("text"), opened(reading.path, "rb") as stream:
            above = 0
            while raw := stream.read(PIECE_BYTES) + stream.readline(_LONGEST_LINE):
                raw += stream.readline(_LONGEST_LINE)
                odd_quotes = (raw.count(b'"') - raw.count(b'\\"')) % 2
                while odd_quotes and len(raw) < _LONGEST_LINE and (line := stream.readline(_LONGEST_LINE)):
                    raw, odd_quotes = raw + line, (odd_quotes + line.count(b'"')) % 2
                if b"\0" in raw or len(raw) >= _LONGEST_LINE:
                    raise reading.error("cannot be cut at its line ends.")
                yield above, raw
                above += raw.count(b"\n")

    def parse_bytes(run: Sequence[tuple[int, bytes]], own: Reading) -> Stored:
        return parse(decoded(b"".join(raw for _, raw in run), reading).split("\n"), run[0][0], own)

    return in_pieces(pieces, parse_bytes, reading)


def in_pieces(
    pieces: Callable[[], Iterable[T]], parse: Callable[[Sequence[T], Reading], Stored], reading: Reading
) -> Stored | None:
    """The sets of the table that `pieces` goes through, or None if it is to be read whole."""
    if not reading.in_part:
        return None
    try:
        return _survey(_Cursor(lambda: _runs(pieces()), parse, reading), reading)
    except InputError:
        return None


def _runs(pieces: Iterable[T]) -> Iterator[list[T]]:
    """Each piece alone, but the last, which may be too short to judge, with the one before. None if few."""
    held: list[T] = []
    several = False
    for piece in pieces:
        held.append(piece)
        if len(held) > 2:
            several = True
            yield [held.pop(0)]
    if several:
        yield held


class _Cursor:
    """Parses pieces by number, going back to the start of the file only when it has to."""

    def __init__(
        self, runs: Callable[[], Iterator[Any]], parse: Callable[..., Stored], reading: Reading
    ) -> None:
        self.runs, self.parse, self._reading = runs, parse, reading
        self._ahead: Iterator[tuple[int, Any]] = iter(())
        self._last: tuple[int, Stored] | None = None

    def at(self, number: int) -> Stored:
        if self._last is None or number < self._last[0]:
            self._ahead = enumerate(self.runs())
        if self._last is None or number != self._last[0]:
            run = next((run for index, run in self._ahead if index == number), None)
            if run is None:
                raise self._reading.error("changed while it was read. Run the command again.")
            self._last = number, self.parse(run, self._reading.aside())
        return self._last[1]


def _survey(cursor: _Cursor, reading: Reading) -> Stored | None:
    pieces: list[_Piece] = []
    numbers: dict[str, int] = {}
    noted, meanings = reading.aside(), set()
    count, interleaved = 0, False
    for run in cursor.runs():
        own = reading.aside()
        stored = cursor.parse(run, own)
        sample = stored.read(np.zeros(1, np.int64))
        remarks = frozenset(note for note, tally in own.notes.items() if not tally)
        roles = frozenset({"labels", "targets", "split"} & set(stored.per_set))
        meanings.add((remarks, roles, stored.width, sample.columns, sample.usual, sample.labels is None))
        if len(meanings) > 1 or (stored.names is None and stored.count == 1):
            return None
        if stored.names is None:
            sets = count + np.arange(stored.count)
        else:
            sets = np.array([numbers.setdefault(name, len(numbers)) for name in stored.names])
        count, interleaved = max(count, int(sets.max()) + 1), interleaved or stored.interleaved
        pieces.append(_Piece(sets, stored.sizes, {key: array.whole for key, array in stored.per_set.items()}))
        noted.notes.update(own.notes)
    if not pieces or (per_set := _per_set(pieces)) is None:
        return None
    names, order = None, np.arange(count)
    if numbers:
        steps = (np.diff(np.r_[before.sets[-1], after.sets]) for before, after in pairwise(pieces))
        names = set_order(list(numbers), interleaved or any(np.any(step < 0) for step in steps))
        order = np.array([numbers[name] for name in names])
    reading.notes.update(noted.notes)
    position = np.argsort(order)
    pieces = [replace(piece, sets=position[piece.sets]) for piece in pieces]
    sizes = np.zeros(count, np.int64)
    for piece in pieces:
        sizes[piece.sets] += piece.sizes
    return replace(
        stored,
        count=count,
        sizes=sizes,
        names=names,
        per_set={key: LazyArray.of(values[order]) for key, values in per_set.items()},
        read=lambda ids: _read(ids, pieces, cursor),
        locate=lambda index, row: _locate(index, row, pieces, cursor),
    )


def _per_set(pieces: Sequence[_Piece]) -> dict[str, NDArray[Any]] | None:
    """The columns that have one value for each set. None if the labels, say, turn out not to."""
    sets = np.concatenate([piece.sets for piece in pieces])
    first = np.unique(sets, return_index=True)[1]
    found = {}
    for key in set.intersection(*(set(piece.per_set) for piece in pieces)):
        parts = [piece.per_set[key] for piece in pieces]
        if len({(part.dtype.kind in "biuf", part.shape[1:]) for part in parts}) > 1:
            return None
        values = np.concatenate(parts)
        if np.array_equal(values[first][sets], values, equal_nan=values.dtype.kind == "f"):
            found[key] = values[first]
        elif key in ("labels", "targets", "split"):
            return None
    return {key: found[key] for key in pieces[0].per_set if key in found}


def _read(ids: Ints, pieces: Sequence[_Piece], cursor: _Cursor) -> RowBlock:
    blocks, owners = [], []
    for number, piece in enumerate(pieces):
        own = np.flatnonzero(np.isin(piece.sets, ids))
        if len(own):
            blocks.append(cursor.at(number).read(own))
            owners.append(np.repeat(ids.searchsorted(piece.sets[own]), blocks[-1].sizes))
    owner, first = np.concatenate(owners), blocks[0]
    order = np.argsort(owner, kind="stable")
    labels = [block.labels for block in blocks if block.labels is not None]
    return RowBlock.of(
        np.concatenate([block.rows for block in blocks])[order],
        np.bincount(owner, minlength=len(ids)),
        columns=first.columns,
        usual=first.usual,
        chosen=first.chosen,
        labels=np.concatenate(labels)[order] if labels else None,
    )


def _locate(index: int, row: int, pieces: Sequence[_Piece], cursor: _Cursor) -> str:
    for number, piece in enumerate(pieces):
        for own in np.flatnonzero(piece.sets == index).tolist():
            if row < piece.sizes[own] and (locate := cursor.at(number).locate):
                return locate(own, row)
            row -= int(piece.sizes[own])
    return "in the table"
