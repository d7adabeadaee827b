"""Turns a result into the dictionaries and lists of strict JSON, and back."""

import dataclasses
import functools
import math
import os
import types
import typing
from collections.abc import Collection, Mapping
from typing import Any, Literal

_hints = functools.cache(typing.get_type_hints)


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


def restored(hint: Any, value: Any) -> Any:
    """The inverse of `plain`. A field that `value` lacks takes its default, and a wrong type is an error."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        kinds = [one for one in arguments if one is not type(None)]
        if len(kinds) > 1 or (value is None and kinds != list(arguments)):
            return value
        return restored(kinds[0], value)
    if origin is tuple and isinstance(value, list):
        items = arguments[:1] * len(value) if arguments[-1] is Ellipsis else arguments
        return tuple(restored(*one) for one in zip(items, value, strict=True))
    if origin in (Mapping, dict):
        return {key: restored(arguments[1], one) for key, one in value.items()}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        known = {field.name for field in reported_fields(hint)}
        return hint(**{key: restored(_hints(hint)[key], one) for key, one in value.items() if key in known})
    if hint is float and isinstance(value, int | float | None):
        return math.nan if value is None else float(value)
    if hint is Any or (value in arguments if origin is Literal else type(value) is hint):
        return value
    raise TypeError(f"{value!r:.40} is of the wrong kind")


def _entry(key: object, value: Any) -> Any:
    """`--pad-value nan` is a setting and not a missing number, so it is kept as it is typed."""
    if key == "pad-value" and isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return plain(value)
