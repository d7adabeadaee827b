"""Works out which inputs are valid for a model and its data: units, frozen features and categories."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.network.interval import Interval
from setaudit.threats.domain import Domain
from setaudit.threats.motions import coordinate_columns
from setaudit.threats.vocabulary import Vocabulary

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

MOST_IDS = 16
"""Whole numbers with more values than this are taken for a quantity, such as the column of a pixel."""
_ROWS_PER_VALUE = 8
"""With fewer elements than this for each value, a feature's few values may be an accident."""


def domain_for(
    model: Model,
    sets: SetCollection,
    stated: Domain,
    scale: Any = None,
    frozen: Sequence[int] = (),
    coordinates: str | None = None,
    angle: float | None = None,
) -> Domain:
    """`stated`, completed for attacks on `sets` from the user's options. `angle` is in degrees.

    Features that look like categories are frozen, unless the user lists their unit or names them as
    coordinates. Those that the graph uses as indices are always frozen.
    """
    elements, positions = sets.elements, coordinate_columns(coordinates, sets.dim)
    units, listed = _units(scale, elements)
    if beyond := [one for one in frozen if one >= sets.dim]:
        raise InputError(f"--freeze {beyond[0]}: the elements have features 0 to {sets.dim - 1}.")
    units[list(frozen)] = 0
    found: list[tuple[str, tuple[int, ...]]] = []
    if sets.tokens is None:
        found = [(kind, (one,)) for one, kind in model.discrete.items() if kind != "integer" and units[one]]
        units[[column for _, (column,) in found]] = 0
        columns = [one for one in np.flatnonzero(units).tolist() if not (coordinates and one in positions)]
        seen = [] if listed else categories(elements, columns)
        if len(held := [column for _, group in seen for column in group]) < np.count_nonzero(units):
            units[held], found = 0, found + seen
    if not (free := units > 0).any():
        raise InputError("Every feature is frozen or has scale 0. Leave one free in --freeze and --scale.")
    real = [elements.min(axis=0), elements.max(axis=0)]
    real += [] if stated.add_element is None else [stated.add_element]
    box, add_box = (
        one and Interval(np.where(free, one.low, np.min(real, 0)), np.where(free, one.high, np.max(real, 0)))
        for one in (stated.box, stated.add_box)
    )
    return replace(
        stated,
        box=box,
        add_box=add_box,
        scale=units,
        elements=elements,
        cast=lambda rows: model.as_seen(replace(sets, rows=rows)).rows,
        coordinates=tuple(one for one in positions if free[one]),
        angle=None if angle is None or angle >= 180 else float(np.radians(angle)),
        categories=tuple(sorted(found, key=lambda one: one[1])),
        vocabulary=None if sets.tokens is None else Vocabulary(sets),
        discrete=model.table is not None,
    )


def categories(elements: Floats, columns: Sequence[int]) -> list[tuple[str, tuple[int, ...]]]:
    """The one-hot codes, flags and ids among `columns`, judged by the values that occur."""
    kinds: dict[int, str] = {}
    for column in columns:
        if len(np.unique(elements[:256, column])) > MOST_IDS:
            continue
        values = np.unique(elements[:, column])
        if 1 < len(values) <= min(MOST_IDS, len(elements) / _ROWS_PER_VALUE) and not (values % 1).any():
            kinds[column] = "flag" if len(values) == 2 else "id"
    bits = {one for one in columns if kinds.get(one) == "flag" and set(elements[:, one].tolist()) == {0, 1}}
    unused = {one for one in columns if not elements[:, one].any()}
    found: list[tuple[str, tuple[int, ...]]] = []
    while kinds:
        first = last = end = min(kinds)
        total = np.zeros(len(elements))
        while first in bits and end in bits | unused and (total := total + elements[:, end]).max() <= 1:
            last, end = end if end in bits else last, end + 1
        found.append(("one-hot" if last > first else kinds[first], tuple(range(first, last + 1))))
        kinds = {column: kind for column, kind in kinds.items() if column > last}
    return found


def _units(given: Any, elements: Floats) -> tuple[Floats, bool]:
    """The unit of each feature, and whether the user listed them one by one."""
    dim = elements.shape[1]
    if given is None:
        return np.ones(dim), False
    if isinstance(given, str) and given.strip() == "data":
        return elements.std(axis=0) * (np.ptp(elements, axis=0) > 0), False
    try:
        listed = np.array(given.split(",") if isinstance(given, str) else given, dtype=np.float64)
        units = np.broadcast_to(listed, dim).copy()
        if np.isfinite(units).all() and (units >= 0).all():
            return units, listed.size == dim
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"--scale {given} does not fit. Give 'data', or {dim} numbers from 0 up, one per feature."
    )
