"""Reads the selected sets, a few at a time, into a collection."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.clean import MAX_MAGNITUDE, clean, normalized
from setaudit.data.collection import Origin, SetCollection
from setaudit.data.columns import choose_columns, reordering
from setaudit.data.labels import Labels, decode_labels, texts_of
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import RowBlock, SetSource, Stored, offsets_of

_BLOCK_VALUES = 1 << 21
_FEWER = "Use fewer sets (--sample) or fewer elements of each (--points)."


def gather(source: SetSource, ids: Ints, reading: Reading) -> SetCollection:
    blocks, first = _read_blocks(source, ids, reading)
    rows = np.concatenate([block.rows for block in blocks])
    offsets = offsets_of(np.concatenate([block.sizes for block in blocks]))
    fields = _per_set_fields(source, ids, reading)
    sorted_classes = source.class_names is None and fields["class_names"] is not None
    origin = Origin(columns=blocks[0].columns, sorted_classes=sorted_classes)
    sets = SetCollection(rows, offsets, ids, origin=origin, **fields)
    if first.tokens:
        tokens = rows[:, 0].astype(np.int64)
        sets = replace(sets, rows=_table(first, tokens, reading), tokens=tokens)
    _check_width(sets, reading)
    return sets if reading.options.normalize == "none" else _normalized(sets, reading)


def _read_blocks(source: SetSource, ids: Ints, reading: Reading) -> tuple[list[RowBlock], Stored]:
    """The cleaned sets, and the first part that they came from, which the other parts agree with."""
    blocks: list[RowBlock] = []
    first = None
    done = held = 0
    with progress.task("Reading sets", len(ids)) as advance:
        for stored, own_ids in source.parts(ids):
            if reading.hint.tokens and stored.width == 1:
                stored = replace(stored, tokens=True)
            first = first or stored
            _check_same_tokens(stored, first, source.describe(ids[done]), reading)
            _check_room(stored, own_ids, held, reading)
            for batch in _batches(stored, own_ids):
                block = clean(stored.read(batch), stored, ids[done : done + len(batch)], source, reading)
                blocks.append(
                    _like(block, blocks[0], source.describe(ids[done]), reading) if blocks else block
                )
                done, held = done + len(batch), held + blocks[-1].rows.nbytes
                advance(len(batch))
    assert first is not None
    return blocks, first


def _check_room(stored: Stored, ids: Ints, held: int, reading: Reading) -> None:
    sizes = stored.sizes[ids].astype(np.float64)
    reading.check_size(8 * sizes.max() * stored.width, "its largest set", "Save it as smaller sets.")
    kept = np.minimum(sizes, reading.options.points or np.inf).sum()
    reading.check_size(held + 8 * kept * stored.width, "the selected sets", _FEWER)


def _check_same_tokens(stored: Stored, first: Stored, name: str, reading: Reading) -> None:
    same_table = stored.table is first.table or np.array_equal(
        np.asarray(stored.table), np.asarray(first.table)
    )
    if stored.tokens != first.tokens or not same_table:
        raise reading.error(f"{name} does not share the token table of the sets before it. Read it alone.")


def _like(block: RowBlock, first: RowBlock, name: str, reading: Reading) -> RowBlock:
    """The block with the features of the first, in the same order."""
    if block.rows.shape[1] != first.rows.shape[1]:
        raise reading.error(
            f"{name} has {block.rows.shape[1]} features, and the sets before it have {first.rows.shape[1]}. "
            "Choose the same in each with --columns."
        )
    order = reordering(block.columns, first.columns)
    return block if order is None else replace(block, rows=block.rows[:, order])


def _batches(stored: Stored, ids: Ints) -> list[Ints]:
    batch_of = np.cumsum(stored.sizes[ids] * stored.width) // _BLOCK_VALUES
    return np.split(ids, np.flatnonzero(np.diff(batch_of)) + 1)


def _per_set_fields(source: SetSource, ids: Ints, reading: Reading) -> dict[str, Any]:
    arrays = dict(source.per_set)
    labels = Labels(class_names=source.class_names)
    if "labels" in arrays:
        labels = decode_labels(arrays.pop("labels").whole, source.class_names, reading)
    targets = None if labels.targets is None else labels.targets[ids]
    if "targets" in arrays:
        if not arrays["targets"].numeric:
            raise reading.error("`targets` must hold numbers. Save class names as `labels`.")
        targets = _finite(arrays.pop("targets").take(ids), "targets", ids, reading).astype(np.float64)
    extras = {name: array.take(ids) for name, array in arrays.items()}
    for one in reading.hint.inputs:
        if one.name in extras:
            _finite(extras[one.name], one.name, ids, reading)
    if source.names is not None:
        extras.setdefault("name", np.array([source.names[index] for index in ids]))
    return {
        "labels": None if labels.indices is None else labels.indices[ids],
        "targets": targets,
        "class_names": labels.class_names,
        "extras": {
            name: texts_of(array) if array.dtype.kind == "S" else array for name, array in extras.items()
        },
    }


def _finite(values: Floats, name: str, ids: Ints, reading: Reading) -> Floats:
    if values.dtype.kind not in "biuf":
        raise reading.error(f"`{name}` is an input of the model, and must hold numbers.")
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise reading.error(
            f"`{name}` is NaN or infinite for set {ids[np.argmin(finite)]}. Fill or remove it."
        )
    return values


def _table(stored: Stored, tokens: Ints, reading: Reading) -> Floats:
    if stored.table is None:
        if not reading.hint.tokens:
            raise reading.error("has token ids and no vectors for them. Add `table` [tokens, features].")
        return np.empty((0, 0))
    table = choose_columns(RowBlock.of(stored.table, [len(stored.table)]), reading).rows.astype(np.float64)
    usable = np.abs(table).max(axis=1, initial=0) <= MAX_MAGNITUDE
    if not usable[tokens].all():
        token = tokens[np.argmin(usable[tokens])]
        raise reading.error(f"row {token} of `table` is NaN or infinite. Give that token a finite vector.")
    table[~usable] = 0.0
    return table


def _check_width(sets: SetCollection, reading: Reading) -> None:
    dim, columns = reading.hint.dim, sets.origin.columns
    if dim is None or reading.hint.tokens or sets.dim == dim:
        return
    names = f" ({listing(columns)})" if columns else ""
    remedy = f"Choose {dim} with --columns" if sets.dim > dim else "Use the data that the model was made for"
    raise reading.error(
        f"its elements have {sets.dim} features{names}, and the model takes {dim}. {remedy}; "
        "or, if the model's axes were misjudged, pass --set-axis."
    )


def _normalized(sets: SetCollection, reading: Reading) -> SetCollection:
    rows = sets.rows
    if sets.tokens is not None:
        if reading.hint.tokens:
            raise reading.error(
                "holds token ids for the model, which cannot be normalised. Drop --normalize."
            )
        reading.check_size(8 * len(sets.tokens) * sets.dim, "the normalised sets", _FEWER)
        rows = rows[sets.tokens]
    return replace(sets, rows=normalized(rows, sets.offsets, reading.options.normalize), tokens=None)
