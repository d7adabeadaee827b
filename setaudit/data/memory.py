"""Sets that are already in memory: arrays, tensors, lists or dicts of them, and collections."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.collection import SetCollection
from setaudit.data.layout import from_array, from_arrays
from setaudit.data.reading import Reading
from setaudit.data.stored import LazyArray, Stored, offsets_of, ragged


def from_memory(source: Any, reading: Reading) -> Stored:
    if isinstance(source, SetCollection):
        return _from_collection(source)
    if isinstance(source, Mapping):
        return _from_mapping(source, reading)
    if not hasattr(source, "__iter__") and not hasattr(source, "__getitem__"):
        raise reading.error(
            f"a {type(source).__name__} is not sets. Give a path, an array or a list of arrays."
        )
    if _is_labelled(source):
        return _from_mapping({"points": source[0], "labels": source[1]}, reading)
    if hasattr(source, "shape") and getattr(source, "dtype", None) != np.dtype(object):
        return from_array(LazyArray.of(as_array(source, reading)), reading)
    listed = list(source)
    if listed and all(_is_pair(item) for item in listed):
        labels = [as_array(label, reading).item() for _, label in listed]
        return _from_mapping({"points": [points for points, _ in listed], "labels": labels}, reading)
    items = [as_array(item, reading) for item in listed]
    if items and all(item.ndim == 0 for item in items):
        return from_array(LazyArray.of(np.array(items)), reading)
    if items and all(item.shape == items[0].shape for item in items) and items[0].ndim == 1:
        return from_array(LazyArray.of(np.stack(items)), reading)
    return from_arrays(_flattened(items, "values", reading), reading)


def as_array(value: Any, reading: Reading) -> NDArray[Any]:
    if hasattr(value, "detach"):
        tensor = value.detach().cpu()
        with reading.parsing("tensor"):
            tensor = tensor.to_dense()
            short = tensor.is_floating_point() and tensor.element_size() < 4
            return np.asarray((tensor.float() if short else tensor).numpy())
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise reading.error(
            "a set has rows of different lengths. Give each as [elements, features]."
        ) from error


def fingerprint(sets: SetCollection) -> str:
    """A SHA-256 that stands in for a file's."""
    digest = hashlib.sha256()
    for array in (sets.rows, sets.offsets, sets.tokens, sets.labels, sets.targets):
        if array is not None:
            digest.update(repr(array.shape).encode() + np.ascontiguousarray(array).tobytes())
    return digest.hexdigest()


def _from_mapping(source: Mapping[Any, Any], reading: Reading) -> Stored:
    return from_arrays(mapped_arrays(source, reading), reading)


def mapped_arrays(source: Mapping[Any, Any], reading: Reading) -> dict[str, LazyArray]:
    """The arrays of a dict, with ragged ones as flat rows."""
    arrays: dict[str, LazyArray] = {}
    for name, value in source.items():
        if _is_ragged(value):
            arrays.update(_flattened([as_array(item, reading) for item in value], str(name), reading))
        elif value is not None and not isinstance(value, Mapping):
            arrays[str(name)] = LazyArray.of(as_array(value, reading))
    return arrays


def _is_labelled(source: Any) -> bool:
    """(sets, labels), as a TensorDataset holds them."""
    if not isinstance(source, tuple | list) or len(source) != 2 or getattr(source[1], "ndim", 0) != 1:
        return False
    return getattr(source[0], "ndim", 0) == 3 or isinstance(source[0], list)


def _is_pair(item: Any) -> bool:
    """(set, label), as a data set yields it."""
    if not isinstance(item, tuple | list) or len(item) != 2 or getattr(item[0], "ndim", 0) != 2:
        return False
    return isinstance(item[1], int | str) or getattr(item[1], "shape", None) in ((), (1,))


def _is_ragged(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    sized = [item for item in value if isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0]
    return len(sized) == len(value) and len({len(item) for item in sized}) > 1


def _flattened(items: list[NDArray[Any]], name: str, reading: Reading) -> dict[str, LazyArray]:
    """A list of sets as flat rows and offsets."""
    if not items:
        raise reading.error("holds no sets. Give at least one.")
    if reading.options.channels == "first":
        items = [item.T for item in items]
    shape = next((item.shape[1:] for item in items if item.size), ())
    for index, item in enumerate(items):
        if (
            item.ndim not in (1, 2)
            or item.dtype.kind not in "biuf"
            or (item.size and item.shape[1:] != shape)
        ):
            raise reading.error(
                f"set {index} is {item.dtype.name} of shape {item.shape}. Give every set as numbers of shape "
                "[elements, features], with the same features."
            )
    values = np.concatenate([item for item in items if item.size] or [np.empty(0)])
    sizes = np.array([len(item) if item.size else 0 for item in items])
    return {name: replace(LazyArray.of(values), offsets=offsets_of(sizes))}


def _from_collection(sets: SetCollection) -> Stored:
    arrays = {**sets.extras, "labels": sets.labels, "targets": sets.targets}
    stored = ragged(
        sets.rows if sets.tokens is None else sets.tokens,
        sets.offsets,
        tokens=sets.tokens is not None,
        table=sets.rows if sets.tokens is not None and sets.dim else None,
        unpadded=True,
        per_set={name: LazyArray.of(array) for name, array in arrays.items() if array is not None},
        class_names=sets.class_names,
    )
    return (
        stored
        if sets.element_labels is None
        else stored.with_element_labels(LazyArray.of(sets.element_labels))
    )
