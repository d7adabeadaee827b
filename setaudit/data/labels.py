"""Turns stored labels (numbers, names or one-hot rows) into class indices."""

from __future__ import annotations

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import LazyArray, Stored

ELEMENT_LABEL_NAMES = ("element_labels", "element_label", "point_labels", "point_label", "seg", "segment")
_SAMPLED_ENTRIES = 256


@dataclass(frozen=True)
class Labels:
    indices: Ints | None = None
    class_names: tuple[str, ...] | None = None
    targets: Floats | None = None
    """What was stored as labels, when it is not classes."""


def texts_of(values: NDArray[Any]) -> NDArray[np.str_]:
    """Any array as text; bytes are read as UTF-8."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8", "replace").astype(str)
    if values.dtype.kind not in "biufU":
        return np.array([str(value) for value in values.ravel()], dtype=str).reshape(values.shape)
    return values.astype(str)


def decode_labels(values: NDArray[Any], class_names: tuple[str, ...] | None, reading: Reading) -> Labels:
    """The labels of all stored sets, so that a class has one number whichever sets are selected."""
    if values.size == len(values):
        values = values.ravel()
    if values.dtype.kind in "biuf":
        return _from_numbers(values.astype(np.float64), class_names, reading)
    if values.ndim > 1:
        raise reading.error(f"the labels have shape {values.shape}. Save one label per set.")
    texts = np.char.strip(texts_of(values))
    if np.any(texts == ""):
        raise reading.error(f"set {np.argmax(texts == '')} has no label. Give every set one, or none.")
    found = set(texts.tolist())
    # Codes with leading zeros, such as ShapeNet's folders, are names.
    coded = any(re.fullmatch("0[0-9]{3,}", text) for text in found)
    if not coded and not found <= set(class_names or ()):
        try:
            return _from_numbers(texts.astype(np.float64), class_names, reading)
        except ValueError:
            pass
    return _from_names(texts, class_names, reading)


def are_element_labels(labels: LazyArray, stored: Stored, declared: bool) -> bool:
    """Whether there is a class for each stored row. Unless `declared`, one for each set comes first."""
    rows, inner = int(stored.sizes.sum()), math.prod(labels.shape[1:])
    padded = len(labels) == stored.count and bool(np.all(stored.sizes == inner))
    if labels.dtype.hasobject or not (padded or (len(labels) == rows and inner == 1)):
        return False
    sample = labels.read(0, min(len(labels), _SAMPLED_ENTRIES)).reshape(-1, max(inner, 1))
    if labels.numeric and np.any(np.nan_to_num(sample.astype(np.float64)) % 1):
        return False
    return declared or (rows != stored.count and not (padded and labels.numeric and _is_one_hot(sample)))


def decode_element_labels(
    values: NDArray[Any], class_names: tuple[str, ...] | None, reading: Reading
) -> Labels:
    """Each element's class. One that is missing or negative becomes -1, and is not scored."""
    if values.dtype.kind not in "biuf":
        texts = np.char.strip(texts_of(values))
        known = ~np.isin(texts, ["", "-1", "-1.0", "nan"])
        try:
            values = np.where(known, texts, "-1").astype(np.float64)
        except ValueError:
            named = _from_names(texts[known], class_names, reading)
            values, class_names = np.full(len(texts), -1), named.class_names
            values[known] = named.indices
    values = np.where(values >= 0, values, -1.0)
    limit = len(class_names) if class_names else 2**53
    if values.max() >= limit or np.any(values != np.floor(values)):
        raise reading.error(
            f"the elements' labels, which run up to {values.max():g}, are not all class numbers"
            f"{f' below {limit}' if class_names else ''}. Number the classes from 0, with -1 for none."
        )
    reading.note("Each element has a label of its own.")
    reading.tally("Elements without a class, which are not scored", np.count_nonzero(values < 0))
    return Labels(values.astype(np.int64), class_names)


def _is_one_hot(rows: NDArray[Any]) -> bool:
    return bool(np.all((rows == 0) | (rows == 1)) and np.all(rows.sum(axis=1) == 1))


def _from_numbers(values: Floats, class_names: tuple[str, ...] | None, reading: Reading) -> Labels:
    finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    if not finite.all():
        raise reading.error(f"the label of set {np.argmin(finite)} is not finite. Give every set a class.")
    if values.ndim == 2 and _is_one_hot(values):
        return Labels(values.argmax(axis=1), class_names)
    if values.ndim > 1 or np.any(values != np.floor(values)) or np.abs(values).max() > 2**53:
        reading.note("The labels are not class numbers, so they were read as regression targets.")
        return Labels(targets=values)
    if set(np.unique(values).tolist()) == {-1, 1}:
        reading.note("The labels -1 and 1 were read as classes 0 and 1.")
        values = (values + 1) / 2
    if class_names is not None and (values.min() < 0 or values.max() >= len(class_names)):
        raise reading.error(
            f"the labels run from {values.min():.0f} to {values.max():.0f}, and there are {len(class_names)} "
            "class names. Number the classes from 0, and name each."
        )
    return Labels(values.astype(np.int64), class_names)


def _from_names(texts: NDArray[np.str_], class_names: tuple[str, ...] | None, reading: Reading) -> Labels:
    found, indices = np.unique(texts, return_inverse=True)
    names = tuple(found.tolist())
    if class_names is None:
        if len({unicodedata.normalize("NFKC", name).casefold().rstrip(".") for name in names}) < len(names):
            reading.doubt_labels(
                "Some class names differ only in how they are typed, and were kept as different classes.",
                "Spell each class one way, or list them all with --class-names.",
            )
        if reading.hint.dim is not None or reading.hint.tokens:
            reading.note(
                f"Classes were numbered in sorted order ({listing(names, 5)}). "
                "If the model numbers them otherwise, pass --class-names."
            )
        return Labels(indices.astype(np.int64), names)
    unknown = [name for name in names if name not in class_names]
    if unknown:
        raise reading.error(
            f"these labels are not among the class names: {listing(unknown)}. "
            "List every class in --class-names, in the model's order."
        )
    return Labels(np.array([class_names.index(name) for name in names])[indices], class_names)
