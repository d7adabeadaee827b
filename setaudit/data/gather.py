"""Reads the selected sets, a few at a time, into a collection."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.clean import MAX_MAGNITUDE, clean, drawn, normalized
from setaudit.data.collection import Origin, SetCollection
from setaudit.data.columns import choose_columns, reordering
from setaudit.data.labels import Labels, decode_element_labels, decode_labels, texts_of
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import RowBlock, SetSource, Stored, offsets_of

_BLOCK_VALUES = 1 << 21
_FEWER = "Use fewer sets (--sample) or fewer elements of each (--points)."


def gather(
    source: SetSource, ids: Ints, reading: Reading, keep_empty: Callable[[], bool] | None
) -> SetCollection:
    """The sets `ids` of `source`. Empty ones are counted, and left out unless `keep_empty` says otherwise."""
    blocks, sizes, first = _read_blocks(source, ids, reading)
    empty = ids[sizes == 0]
    if len(empty):
        kept = keep_empty is not None and keep_empty()
        if not blocks:
            raise reading.error(
                f"{source.describe(empty[0])} is empty{', like every selected set' if len(ids) > 1 else ''}. "
                "Check its mask, length or padding value, or select other sets."
            )
        advice = f"The first is {source.describe(empty[0])}."
        if not kept:
            advice += " Of the distances, only matching is defined for an empty set."
            ids, sizes = ids[sizes > 0], sizes[sizes > 0]
        reading.tally("Empty sets used" if kept else "Empty sets left out", len(empty), advice)
    rows = np.concatenate([block.rows for block in blocks])
    fields = _per_set_fields(source, ids, reading)
    fields |= _element_fields(blocks, source, fields["labels"] is not None, reading)
    origin = Origin(
        columns=blocks[0].columns,
        sorted_classes=source.class_names is None and fields["class_names"] is not None,
        empty_sets=len(empty) - int(np.count_nonzero(sizes == 0)),
    )
    sets = SetCollection(rows, offsets_of(sizes), ids, origin=origin, **fields)
    if first.tokens:
        tokens = rows[:, 0].astype(np.int64)
        sets = replace(sets, rows=_table(first, tokens, reading), tokens=tokens)
    _check_width(sets, reading)
    return sets if reading.options.normalize == "none" else _normalized(sets, reading)


def _read_blocks(source: SetSource, ids: Ints, reading: Reading) -> tuple[list[RowBlock], Ints, Stored]:
    """The cleaned blocks that have rows, each set's size, and the first part, which the others agree with."""
    blocks: list[RowBlock] = []
    sizes = np.zeros(len(ids), np.int64)
    first = None
    done = held = 0
    with progress.task("Reading sets", len(ids)) as advance:
        for stored, own_ids in source.parts(ids):
            if reading.hint.tokens and stored.width == 1:
                stored = replace(stored, tokens=True)
            first = first or stored
            _check_same_tokens(stored, first, source.describe(ids[done]), reading)
            for block in _stored_blocks(stored, own_ids, ids[done], held, reading):
                own = slice(done, done + len(block.sizes))
                block = clean(block, stored, ids[own], source, reading)
                if len(block.rows):
                    name = source.describe(ids[done])
                    blocks.append(_like(block, blocks[0], name, reading) if blocks else block)
                sizes[own], done, held = block.sizes, own.stop, held + block.rows.nbytes
                advance(len(block.sizes))
    assert first is not None
    return blocks, sizes, first


def _stored_blocks(stored: Stored, ids: Ints, index: int, held: int, reading: Reading) -> Iterator[RowBlock]:
    """The rows of a part's sets `ids`, a few sets at a time. The first is set `index` of the source."""
    points, unpadded = reading.options.points, reading.options.pad_value is reading.hint.pad_value is None
    if stored.read_rows is not None and unpadded and points is not None and points < stored.sizes[0]:
        reading.check_size(held + 8 * points * stored.width, "the selected sets", _FEWER)
        yield stored.read_rows(drawn(stored.sizes[0], points, index, reading))
        return
    _check_room(stored, ids, held, reading)
    batch_of = np.cumsum(stored.sizes[ids] * stored.width) // _BLOCK_VALUES
    yield from map(stored.read, np.split(ids, np.flatnonzero(np.diff(batch_of)) + 1))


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
            "Choose the same in each with --columns, or leave the file out with a glob."
        )
    order = reordering(block.columns, first.columns)
    return block if order is None else replace(block, rows=block.rows[:, order])


def _element_fields(
    blocks: list[RowBlock], source: SetSource, set_labels: bool, reading: Reading
) -> dict[str, Any]:
    """The elements' labels. The class names are theirs, unless the model predicts the sets' labels."""
    lacking = sum(len(block.sizes) for block in blocks if block.labels is None)
    if all(block.labels is None for block in blocks):
        return {}
    secondary = set_labels and not reading.hint.per_element
    if lacking and secondary:
        reading.note("The elements' labels were not used, because only some of the sets have them.")
        return {}
    if lacking:
        reading.doubt_labels(
            f"The elements of {lacking:,} of the sets have no labels, and the others have.",
            "Label the elements of every set, in an array or column called element_labels.",
        )
    parts = [np.full(len(block.rows), -1) if block.labels is None else block.labels for block in blocks]
    if any(part.dtype.kind not in "biuf" for part in parts):
        parts = [texts_of(part) for part in parts]
    stated = not set_labels or reading.options.class_names is not None
    names = source.class_names if stated and not secondary else None
    found = decode_element_labels(np.concatenate(parts), names, reading)
    if secondary:
        return {"element_labels": found.indices}
    return {"element_labels": found.indices, "class_names": found.class_names, "labels": None}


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
