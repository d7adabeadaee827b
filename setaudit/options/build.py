"""Builds an options dataclass from flags, configuration keys or Python keywords."""

import dataclasses
import difflib
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from setaudit.errors import InputError
from setaudit.options.declare import Spec

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class DeclaredOption:
    """One option of an options class, with its annotation taken apart."""

    name: str
    spec: Spec
    default: Any
    kinds: tuple[Any, ...]
    """The types that a single value may have."""
    repeatable: bool

    @property
    def may_name_file(self) -> bool:
        """Some options take a path, and some either a list or a file that holds the list."""
        return Path in self.kinds or "FILE" in (self.spec.metavar or "")

    @property
    def key(self) -> str:
        return key_of(self.name)


def key_of(name: str) -> str:
    """The spelling of flags and configuration keys."""
    return name.replace("_", "-")


@functools.cache
def declared_options(cls: type) -> dict[str, DeclaredOption]:
    """The options of `cls`, by key."""
    hints = typing.get_type_hints(cls)
    found = {}
    for field in dataclasses.fields(cls):
        kinds = _alternatives(hints[field.name])
        repeatable = typing.get_origin(kinds[0]) is tuple
        if repeatable:
            kinds = _alternatives(typing.get_args(kinds[0])[0])
        found[key_of(field.name)] = DeclaredOption(
            field.name, field.metadata["spec"], field.default, kinds, repeatable
        )
    return found


def build_options(cls: type[T], given: Mapping[str, Any]) -> T:
    """Coerce and validate `given`. Keys take dashes or underscores, and `None` means the default."""
    declared = declared_options(cls)  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        option = declared.get(key_of(name))
        if option is None:
            raise InputError(f"Unknown option '{name}'. {suggestion(key_of(name), declared)}")
        if value is not None:
            values[option.name] = coerce(option, value)
    return cls(**values)


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f"The nearest known one is '{nearest[0]}'."


def coerce(option: DeclaredOption, value: Any) -> Any:
    """`value` as the option's declared type, within its limits."""
    if not option.repeatable:
        return _single(option, value)
    values = tuple(_single(option, one) for one in _listed(option, value))
    if option.spec.choices:
        values = tuple(dict.fromkeys(values))
    return values or option.default


def _alternatives(hint: Any) -> tuple[Any, ...]:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return tuple(one for one in typing.get_args(hint) if one is not type(None))
    return (hint,)


def _listed(option: DeclaredOption, value: Any) -> list[Any]:
    """The single values of a repeatable option. Commas separate numbers and choices, but not free text."""
    if isinstance(value, Mapping):
        return [f"{name}={one}" for name, one in value.items()]
    if hasattr(value, "tolist"):
        value = value.tolist()
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not option.spec.choices and {str, Path, Any} & set(option.kinds):
        return values
    return [part for one in values for part in (one.split(",") if isinstance(one, str) else [one])]


def _single(option: DeclaredOption, value: Any) -> Any:
    if Any in option.kinds:
        return value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple) and ",..." in (option.spec.metavar or ""):
        value = ",".join(map(str, value))
    for kind, (convert, _) in _CONVERTERS.items():
        if kind in option.kinds:
            try:
                return _within_limits(option, convert(value))
            except (TypeError, ValueError, OverflowError):
                continue
    expected = " or ".join(_CONVERTERS[kind][1] for kind in option.kinds)
    raise InputError(f"--{option.key} takes {expected}, not {value!r}.")


def _within_limits(option: DeclaredOption, value: Any) -> Any:
    spec = option.spec
    if isinstance(value, str) and spec.choices and value not in spec.choices:
        raise InputError(f"--{option.key} has no choice '{value}'. Choose from: {', '.join(spec.choices)}.")
    if isinstance(value, int | float):
        if not math.isfinite(value) and (spec.gate or spec.minimum is not None or spec.maximum is not None):
            raise InputError(f"--{option.key} takes a finite number, not {value}.")
        if spec.minimum is not None and value < spec.minimum:
            raise InputError(f"--{option.key} must be at least {spec.minimum:g}, not {value}.")
        if spec.maximum is not None and value > spec.maximum:
            hint = " Give a fraction: 0.05 is 5%." if spec.maximum == 1 else ""
            raise InputError(f"--{option.key} must be at most {spec.maximum:g}, not {value}.{hint}")
    return value


def _boolean(value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise TypeError
    return bool(value)


def _integer(value: Any) -> int:
    if isinstance(value, bool) or (not isinstance(value, str) and value != int(value)):
        raise TypeError
    return int(value)


def _real(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Real):
        raise TypeError
    return float(value)


def _path(value: Any) -> Path:
    if not os.fspath(value):
        raise ValueError
    return Path(value)


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | numbers.Integral):
        raise TypeError
    return str(value)


_CONVERTERS: dict[type, tuple[Callable[[Any], Any], str]] = {
    bool: (_boolean, "true or false"),
    int: (_integer, "a whole number"),
    float: (_real, "a number"),
    Path: (_path, "a path"),
    str: (_text, "a name"),
}
"""Tried in this order, so that `"12"` is a number for an option that takes a number or a word."""
