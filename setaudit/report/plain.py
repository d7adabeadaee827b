"""Turns a result into the dictionaries and lists of strict JSON."""

import dataclasses
import math
import os
from collections.abc import Collection, Mapping
from typing import Any


def reported_fields(cls: Any, omit: Collection[str] = ()) -> list[dataclasses.Field[Any]]:
    """The fields of a result class that appear in its JSON."""
    return [
        field
        for field in dataclasses.fields(cls)
        if field.metadata.get("json", True) and field.name not in omit
    ]


def plain(value: Any, omit: Collection[str] = ()) -> Any:
    """`value` with nothing but JSON's types in it. NaN and infinity become `None`."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, tuple | list):
        return [plain(one) for one in value]
    if isinstance(value, Mapping):
        return {str(key): _entry(key, one) for key, one in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return {
            field.name: plain(getattr(value, field.name), field.metadata.get("omit", ()))
            for field in reported_fields(value, omit)
        }
    return plain(value.tolist())


def _entry(key: object, value: Any) -> Any:
    """`--pad-value nan` is a setting and not a missing number, so it is kept as it is typed."""
    if key == "pad-value" and isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return plain(value)
