"""Finds the sets, and what describes them, among named arrays, whichever container they came from."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from operator import itemgetter

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.columns import AXES, key_of
from setaudit.data.labels import ELEMENT_LABEL_NAMES, are_element_labels, texts_of
from setaudit.data.packing import MASK_ROLES, Parts, flat, padded
from setaudit.data.reading import Reading, listing, natural_key
from setaudit.data.stored import LazyArray, RowBlock, Stored, pop_first
from setaudit.data.tables.long import long_form
from setaudit.data.tables.table import ROLE_NAMES, DataColumn, DataTable

OBJECT_ARRAY = (
    "is an object array, which only pickle can read, and setaudit never unpickles. Save ragged sets as "
    "np.savez(path, values=np.concatenate(sets), offsets=np.cumsum([0, *map(len, sets)])), "
    "and text with .astype(str)."
)
_SET_NAMES = ("points", "values", "token_ids", "data", "pos")
LABEL_NAMES = ("labels", "label", "y")
TARGET_NAMES = ("targets", "target")
_CLASS_NAMES = ("class_names", "classes", "label_names")
_NOT_SETS = (
    *LABEL_NAMES,
    *TARGET_NAMES,
    *ELEMENT_LABEL_NAMES,
    *MASK_ROLES,
    "table",
    "offsets",
    "ptr",
    "batch",
)
_LIKE_LENGTHS = re.compile(r"^(n_|num|n[A-Z]|n(hit|point|part))|len|size|count|multiplicity")
_LIKE_LABELS = re.compile(r"^y($|_)|label", re.IGNORECASE)
_LIKE_VECTORS = re.compile(r"pos|xyz|coord|point|vert|normal|colou?r|rgb|vel|force|feat", re.IGNORECASE)


def from_array(array: LazyArray, reading: Reading) -> Stored:
    """The sets in one unnamed array: a 2-D array is one set, and a 3-D one is many."""
    if _is_table(array, reading):
        return _table_of(array, reading)
    parts: Parts = {"points" if array.dtype.names else None: array}
    return _sets(_with_one_batch_axis(parts, [], reading), {}, reading)


def from_arrays(arrays: Mapping[str, LazyArray], reading: Reading) -> Stored:
    """The sets among named arrays, with their labels and whatever else has one entry per set."""
    others = dict(arrays)
    context = {one.name: others.pop(one.name) for one in reading.hint.having("context") if one.name in others}
    columns = reading.columns or _axes_among(others, reading)
    chosen = bool(columns) and all(name in others for name in columns)
    spare = others.keys() - {*columns, reading.options.label_column}
    if chosen and "x" in others and "y" in spare and others["x"].shape == others["y"].shape:
        del others["y"]  # a coordinate that was not chosen, and not the labels
    stored = None if chosen else _numbered_sets(others, reading)
    if stored is None:
        names = dict.fromkeys(columns if chosen else _set_names(others, reading))
        if len(arrays) == 1 and _is_table(only := others[next(iter(names))], reading):
            return _table_of(only, reading)
        parts = _with_one_batch_axis({name: others.pop(name) for name in names}, [others, context], reading)
        stored = (_chosen_sets if chosen else _sets)(parts, others, reading)
    return _annotated(stored, others, context, reading)


def _axes_among(arrays: Mapping[str, LazyArray], reading: Reading) -> list[str]:
    """x, y and z, if each is an array of one coordinate, and nothing else is named as the sets."""
    inputs = [one.name for one in reading.hint.having("set")]
    named = any(name in arrays for name in _SET_NAMES) or (inputs and set(inputs) <= set(arrays))
    shapes = {arrays[axis].shape if axis in arrays else None for axis in AXES}
    alike = len(shapes) == 1 and None not in shapes
    return list(AXES) if alike and not named and all(one.ndim < 3 for one in arrays.values()) else []


def _is_table(array: LazyArray, reading: Reading) -> bool:
    """Whether a structured array is a table in long form, with a field that groups or labels its rows."""
    roles = {name for names in ROLE_NAMES.values() for name in names}
    roles |= {key_of(name) for name in (reading.options.set_column, reading.options.label_column) if name}
    fields = array.dtype.names or ()
    flat = array.ndim == 1 and array.offsets is None and not any(array.dtype[name].shape for name in fields)
    return flat and not array.dtype.hasobject and any(key_of(name) in roles for name in fields)


def _table_of(array: LazyArray, reading: Reading) -> Stored:
    fields = {name: array.whole[name] for name in array.dtype.names or ()}
    columns = [
        DataColumn(name, values if values.dtype.kind in "biuf" else texts_of(values).astype(object))
        for name, values in fields.items()
    ]
    if not len(array):
        raise reading.error("has no rows. Export it again.")
    return long_form(DataTable(columns, len(array), lambda row: f"record {row}"), reading)


def _chosen_sets(parts: Parts, others: dict[str, LazyArray], reading: Reading) -> Stored:
    """The sets whose features are the arrays that --columns names."""
    first, *rest = parts.values()
    scalars = first.ndim == 2 and all(array.shape == first.shape for array in rest)
    if scalars and reading.hint.dim != len(parts):
        # The other reading is a row for each element, as in `pos` [n, 3] beside `colour` [n, 3].
        masked = any(others[name].shape == first.shape for name in MASK_ROLES if name in others)
        vectors = first.shape[1] <= 4 and any(_LIKE_VECTORS.search(str(name)) for name in parts)
        scalars = masked or not (vectors or reading.hint.dim == len(parts) * first.shape[1])
    scalars = scalars and first.offsets is None and not {"offsets", "ptr", "batch"} & set(others)
    stored = _sets(parts, others, reading, scalars or None)
    reading.note(
        f"The features are the arrays {listing(parts)}, which have {stored.width} numbers per element."
    )
    names = tuple(map(str, parts)) if stored.width == len(parts) else ()
    return replace(stored, read=lambda ids: replace(stored.read(ids), columns=names, chosen=True))


def _with_one_batch_axis(parts: Parts, rest: list[dict[str, LazyArray]], reading: Reading) -> Parts:
    """For a model with several batch axes, the arrays with one entry for each combination of them."""
    axes = {one.name: one.batch_axes for one in reading.hint.inputs}
    own = next((one.batch_axes for one in reading.hint.having("set")), ())
    first = next(iter(parts.values()))
    if len(own) < 2 or first.ndim < len(own) + 2:
        return parts
    lead = tuple(first.shape[axis] for axis in own)
    reading.note(f"The model has {len(own)} batch axes, so there are {' x '.join(map(str, lead))} sets.")

    def merged(array: LazyArray, at: tuple[int, ...]) -> LazyArray:
        if len(at) == len(lead) and max(at) < array.ndim and tuple(array.shape[k] for k in at) == lead:
            if at != tuple(range(len(at))):
                array = LazyArray.of(np.moveaxis(array.whole, at, range(len(at))))
            return array.merged(len(at))
        return array

    for arrays in rest:
        for name, array in arrays.items():
            arrays[name] = merged(array, axes.get(name, tuple(range(len(lead)))))
            if arrays[name] is array and len(array) == lead[0] and name not in (*_CLASS_NAMES, "table"):
                arrays[name] = LazyArray.of(np.repeat(array.whole, math.prod(lead[1:]), axis=0))
                reading.note(f"Each entry of `{name}` was used for {math.prod(lead[1:]):,} sets.")
    return {name: merged(array, axes.get(name or "", own)) for name, array in parts.items()}


def _numbered_sets(others: dict[str, LazyArray], reading: Reading) -> Stored | None:
    """One set per array, as np.savez(path, *sets) writes them: arr_0, arr_1, ..."""
    names = sorted((name for name in others if name[-1:].isdigit()), key=natural_key)
    stems = {name.rstrip("0123456789") for name in names}
    named = any(name in others for name in (*_SET_NAMES, *(one.name for one in reading.hint.inputs)))
    if named or len(names) < 2 or len(stems) > 1:
        return None
    shapes = {others[name].shape[1:] for name in names}
    if len(shapes) > 1 or not all(others[name].numeric and others[name].ndim == 2 for name in names):
        return None
    sets = {name: others.pop(name) for name in names}
    names = _distinct(sets, reading)
    arrays, width = [sets[name] for name in names], shapes.pop()[0]
    sizes = np.array([len(array) for array in arrays])

    def read(ids: Ints) -> RowBlock:
        return RowBlock.of(np.concatenate([arrays[index].read(0, sizes[index]) for index in ids]), sizes[ids])

    return Stored(count=len(names), read=read, sizes=sizes, width=width, names=names)


def _distinct(arrays: Mapping[str, LazyArray], reading: Reading) -> list[str]:
    """The first name of each array. Links give one several."""
    first: dict[LazyArray, str] = {}
    for name, array in arrays.items():
        if first.setdefault(array, name) != name:
            reading.note(f"`{name}` is a link to the same data as `{first[array]}`, which was read once.")
    return list(first.values())


def _set_names(arrays: Mapping[str, LazyArray], reading: Reading) -> list[str]:
    inputs = [one.name for one in reading.hint.having("set")]
    if inputs and all(name in arrays for name in inputs):
        return inputs
    for name in _SET_NAMES:
        if name in arrays:
            return [name]
    absent = [name for name in inputs if name not in arrays]
    if len(absent) < len(inputs):
        raise reading.error(f"has no array for the model's input {listing(absent)}. Add it under that name.")
    taken = {*_NOT_SETS, reading.options.label_column, *(one.name for one in reading.hint.inputs)}
    ranks = {
        name: array.ndim + bool(array.dtype.names) + 2 * (array.offsets is not None)
        for name, array in arrays.items()
        if name not in taken and (array.numeric or array.dtype.names)
    }
    if reading.columns:
        having = [name for name in ranks if set(reading.columns) <= set(arrays[name].dtype.names or ())]
        ranks = {
            name: ranks[name] for name in having if ranks[name] == max(map(ranks.__getitem__, having))
        } or ranks
    for fits in (lambda name: arrays[name].numeric and ranks[name] >= 3, lambda name: ranks[name] >= 2):
        names = _distinct({name: arrays[name] for name in filter(fits, ranks)}, reading)
        if len(names) > 1:
            names = [name for name in names if reading.hint.dim in arrays[name].shape[-2:]] or names
        if len(names) > 1:
            names = [name for name in names if arrays[name].numeric] or names
        if len(names) == 1:
            return names
        if names:
            raise reading.error(
                f"several arrays could be the sets: {listing(names)}. Name one `points`, "
                "or list those that hold the features with --columns."
            )
    if len(arrays) == 1:
        return list(arrays)
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise reading.error(f"`{name}` {OBJECT_ARRAY}")
    found = listing(f"{name} {array.shape}" for name, array in arrays.items())
    raise reading.error(
        f"has no array of sets (found: {found}). Save `points` [sets, elements, features], "
        "or `values` with `offsets`; or list the arrays that hold the features with --columns."
    )


def _sets(
    parts: Parts, others: dict[str, LazyArray], reading: Reading, scalars: bool | None = None
) -> Stored:
    name, first = next(iter(parts.items()))
    if first.dtype.names and len(parts) == 1:
        return _records(first, others, reading)
    for key, array in parts.items():
        _check_numeric(array, "the array" if key is None else f"`{key}`", reading)
    tokens = name == "token_ids" or (reading.hint.tokens and first.dtype.kind in "iu")
    if any(array.ndim > 2 for array in parts.values()):
        scalars = True
    stored = None if scalars else flat(parts, others, reading)
    if stored is None:
        scalars = scalars or tokens or _scalar_sets(first, name, others, reading)
        if first.ndim == 1 or (first.ndim == 2 and not scalars):
            parts = {name: array.as_one_entry() for name, array in parts.items()}
            masks = [
                name for name in (*MASK_ROLES, *(one.name for one in reading.hint.inputs)) if name in others
            ]
            others.update({name: others[name].as_one_entry() for name in masks if len(others[name]) > 1})
        stored = padded(parts, others, reading)
    table = others.pop("table", None) if tokens else None
    if table is not None and (table.ndim != 2 or not table.numeric):
        raise reading.error(f"`table` has shape {table.shape}. Save it as [tokens, features], in numbers.")
    return replace(stored, tokens=tokens and stored.width == 1, table=None if table is None else table.whole)


def _check_numeric(array: LazyArray, what: str, reading: Reading) -> None:
    if array.dtype.hasobject:
        raise reading.error(f"{what} {OBJECT_ARRAY}")
    if not array.numeric:
        raise reading.error(
            f"{what} holds {array.dtype.name}, not real numbers. Save it as float32 or float64."
        )


def _scalar_sets(
    array: LazyArray, name: str | None, others: Mapping[str, LazyArray], reading: Reading
) -> bool:
    """Whether a 2-D array is [sets, elements], with one feature."""
    if array.ndim != 2 or array.shape[1] == 1:
        return False
    if any(others[mask].shape == array.shape for mask in MASK_ROLES if mask in others):
        return True
    if "lengths" in others and len(others["lengths"]) == len(array) > 1:
        return True
    inputs = reading.hint.having("set")
    if len(inputs) > 1 and all(one.width == 1 for one in inputs) and name == inputs[0].name:
        return True
    if reading.hint.dim == 1 and reading.options.columns is None:
        reading.note(f"The model takes one feature, so each of the {len(array):,} rows was read as a set.")
        return True
    return False


def _records(array: LazyArray, others: dict[str, LazyArray], reading: Reading) -> Stored:
    """A structured array, whose fields are the features."""
    names = array.dtype.names or ()
    if array.dtype.hasobject or not all(array.dtype[name].kind in "biuf" for name in names):
        raise reading.error("the array has fields that are not single numbers. Save a plain float array.")
    all_used = reading.hint.dim == len(names) and not reading.columns
    for name in () if all_used else (*MASK_ROLES, "valid"):  # as in ATLAS's tracks
        if (
            name in names
            and name not in reading.columns
            and array.ndim == 2
            and array.dtype[name].kind == "b"
        ):
            others.setdefault("mask" if name == "valid" else name, array.map(itemgetter(name)))
            names = tuple(other for other in names if other != name)
            reading.note(f"The field `{name}` was read as the mask.")
    plain = array.map(lambda values: np.stack([values[name] for name in names], axis=-1, dtype=np.float64))
    stored = _sets({"points": plain}, others, reading)
    return replace(stored, read=lambda ids: replace(stored.read(ids), columns=names))


def _annotated(
    stored: Stored, others: dict[str, LazyArray], context: dict[str, LazyArray], reading: Reading
) -> Stored:
    """The sets with what the file's other arrays, and those of the model's context inputs, say of them."""
    names = pop_first(others, _CLASS_NAMES)
    column = reading.options.label_column if reading.options.labels is None else None
    if column is not None and column not in others:
        raise reading.error(f"has no array `{column}` for --label-column. It has: {listing(others)}.")
    for name in filter(
        others.__contains__, dict.fromkeys((column or "", *ELEMENT_LABEL_NAMES, *LABEL_NAMES))
    ):
        if are_element_labels(others[name], stored, name in ELEMENT_LABEL_NAMES or reading.hint.per_element):
            stored = stored.with_element_labels(others.pop(name))
            break
    per_set = _per_set(others, stored, reading)
    per_set.update({name: _one_each(array, name, stored.count, reading) for name, array in context.items()})
    class_names = None if names is None else tuple(texts_of(names.whole).ravel().tolist())
    return replace(stored, per_set=per_set, class_names=class_names)


def _per_set(others: dict[str, LazyArray], stored: Stored, reading: Reading) -> dict[str, LazyArray]:
    count, column = stored.count, reading.options.label_column
    known = {
        "labels": pop_first(others, (column, *LABEL_NAMES)),
        "targets": pop_first(others, TARGET_NAMES),
        "split": others.pop("split", None),
    }
    per_set, unused = {}, []
    for name, array in others.items():
        if array.dtype.hasobject:
            reading.note(f"`{name}` was not read: it is an object array, which needs pickle.")
        elif array.shape == (count,) and not name.endswith("_names"):
            per_set[name] = _with_names(array, others.get(f"{name}_names"))
            if _LIKE_LABELS.search(name) or (_LIKE_LENGTHS.search(name) and not stored.unpadded):
                unused.append(name)
        elif not name.endswith("_names"):
            unused.append(name)
    if unused:
        one_set = " If one of them groups the rows into sets, pass it as --set-column." if count == 1 else ""
        reading.note(
            f"These arrays were not used as features, labels or padding: {listing(unused)}.{one_set}"
        )
    for name, entries in known.items():
        if entries is not None:
            entries = _one_each(entries, name, count, reading, shared=False)
            per_set[name] = _with_names(entries, others.get("split_names")) if name == "split" else entries
    return per_set


def _one_each(array: LazyArray, name: str, count: int, reading: Reading, shared: bool = True) -> LazyArray:
    """The array with one entry per set. With `shared`, a single entry stands for every set."""
    if len(array) == count:
        return array
    if shared and count == 1:
        return array.as_one_entry()
    if shared and len(array) == 1:
        return LazyArray.of(np.broadcast_to(array.whole, (count, *array.shape[1:])))
    if array.shape == (1, count):
        return LazyArray.of(array.whole[0])
    raise reading.error(f"`{name}` has {len(array):,} entries for {count:,} sets. Save one entry per set.")


def _with_names(codes: LazyArray, names: LazyArray | None) -> LazyArray:
    """Integer codes replaced by the names that they index."""
    if names is None or names.ndim != 1 or names.dtype.hasobject or codes.dtype.kind not in "iu":
        return codes
    if np.any((codes.whole < 0) | (codes.whole >= len(names))):
        return codes
    return LazyArray.of(texts_of(names.whole)[codes.whole])
