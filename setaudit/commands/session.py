"""What the commands of one run share, so that each thing is loaded and computed once."""

from __future__ import annotations

import dataclasses
import os
import platform
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from setaudit.commands.describe import describe_data, describe_model
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.network.interval import Interval
from setaudit.options.common import DomainOptions, ModelOptions, SizeOptions
from setaudit.options.data import DataOptions
from setaudit.threats.domain import Domain
from setaudit.version import __version__

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

T = TypeVar("T")
ModelSource: TypeAlias = str | os.PathLike[str]
DataSource: TypeAlias = Any
"""A file, folder or glob, an array, a sequence of `[n, d]` arrays, or a `SetCollection`."""

_LIBRARIES = ("numpy", "scipy", "onnx", "onnxruntime", "torch", "ot", "numba")


class Session:
    """One model, and the data and results that have been derived for it so far."""

    def __init__(self, model: ModelSource | None = None, options: ModelOptions | None = None) -> None:
        self._path = None if model is None else Path(model)
        self._options = options or ModelOptions()
        self._model: Model | None = None
        self._arrays: Callable[[], Any] = dict
        self._memos: dict[Hashable, Any] = {}

    @property
    def model(self) -> Model:
        """The model, fitted to all sets and domains so far. Read it after `sets` and `domain`."""
        return self._model or self._load()

    def _load(self) -> Model:
        from setaudit.model.runtime.load import load_model

        if self._path is None:
            raise InputError("No model was given. Name one, or set `model` in setaudit.toml.")
        size = self._options.size if isinstance(self._options, SizeOptions) else None
        self._model = load_model(self._path, self._options, size, self._arrays)
        return self._model

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, called at most once for each key."""
        if key not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]

    def sets(
        self, data: DataSource, options: DataOptions, default_sample: int | None = None, empty: bool = False
    ) -> SetCollection:
        """The selected sets of `data`, in the form that the model (if there is one) takes.

        `empty` says that the caller can use empty sets. They are then kept if the model can too.
        """
        load = partial(self._read, data, options, default_sample, empty)
        if not isinstance(data, str | os.PathLike):
            return load()
        sample = default_sample if options.sample is None and options.first is None else None
        return self.memo(("sets", os.fspath(data), repr(_values(options, DataOptions)), sample, empty), load)

    def _read(self, data: DataSource, options: DataOptions, sample: int | None, empty: bool) -> SetCollection:
        from setaudit.data.load import load_sets, stored_arrays

        if self._path is None:
            return load_sets(data, options, None, sample, lambda: empty)
        self._arrays = partial(stored_arrays, data, options)
        model = self.model
        if model.axis_is_guessed:
            as_stored = replace(options, channels=options.channels or "last")
            with suppress(InputError):  # the same fault is met again below
                stored = load_sets(data, as_stored, replace(model.hint, dim=None), sample)
                self._model = model = model.oriented_by(stored, certain=options.channels is not None)
        sets = load_sets(data, options, model.hint, sample, lambda: empty and model.refusal(0) is None)
        return self.fit(sets)

    def fit(self, sets: SetCollection) -> SetCollection:
        """Fit the model to these sets, and return them in the form that it takes."""
        self._model = self.model.fitted_to(sets)
        return self._model.prepare(sets)

    def domain(self, options: DomainOptions, sets: SetCollection | None = None) -> Domain:
        """The sizes and box that the options and the model file state. The model is checked there."""
        domain = _resolve_domain(options, self.model, sets)
        sizes = tuple(filter(None, [domain.size, domain.max_size]))
        box = (domain.box.low, domain.box.high) if domain.box else None

        def check() -> None:
            self._model = self.model.within(sizes, box, sets)

        self.memo(("checked", self.model.native, sizes, box and np.stack(box).tobytes(), sets), check)
        return domain

    def confront(self, sets: SetCollection) -> str | None:
        """Compare the set network with the runtime on these sets. A mismatch withdraws every proof."""
        if failure := self.model.disagreement(sets):
            self._model = self.model.failing([failure])
        return failure.detail if failure else None

    def for_each_set(self) -> list[Session]:
        """This session, and one for each other set that the model takes, unless `--input` chose one."""
        return self.memo("each set", lambda: [self, *self._other_sets()])

    def _other_sets(self) -> Iterator[Session]:
        named = {name: role for name, _, role in (text.rpartition("=") for text in self._options.input)}
        held = [one for one in self.model.signature.having("context") if one.name not in named]
        taken: set[str] = set()
        for one in held if "set" not in named.values() else ():
            if one.name in taken or sum(length > 1 for length in one.features) < 2:
                continue
            own = [f"{spec.name}=context" for spec in self.model.signature.inputs if spec.role != "context"]
            kept = [f"{name}={role}" for name, role in named.items() if role == "context"]
            chosen = _values(self._options, ModelOptions)
            chosen["input"] = f"{one.name}=set", *own, *kept
            other = Session(self._path, ModelOptions(**chosen))
            other._arrays = self._arrays
            with suppress(InputError):
                if other.model.invariant or (other.model.structure.pools and not self.model.invariant):
                    taken |= {spec.name for spec in other.model.signature.inputs if spec.role != "context"}
                    yield other

    def header(self, options: Any, *collections: SetCollection) -> dict[str, Any]:
        """The `Result` fields that every command fills in the same way. Call it last."""
        loaded = {name: sys.modules[name].__version__ for name in _LIBRARIES if sys.modules.get(name)}
        return {
            "model": None if self._path is None else describe_model(self.model),
            "data": tuple(describe_data(sets) for sets in collections),
            "settings": {
                field.name.replace("_", "-"): getattr(options, field.name)
                for field in dataclasses.fields(options)
            },
            "versions": {"setaudit": __version__, "python": platform.python_version(), **loaded},
        }


class Sessions:
    """Gives the commands of one audit the same session, unless they audit different functions of the file."""

    def __init__(self, model: ModelSource | None) -> None:
        self._model = model
        self._open: list[tuple[dict[str, Any], int | None, Session]] = []

    def suited_to(self, options: ModelOptions) -> Session:
        """An open session with the same output and input roles, and the same size if `options` has one."""
        function = _values(options, ModelOptions)
        size = options.size if isinstance(options, SizeOptions) else None
        for its_function, its_size, session in self._open:
            if its_function == function and size in (None, its_size):
                return session
        session = Session(self._model, options)
        self._open.append((function, size, session))
        return session


def _values(options: Any, kind: type) -> dict[str, Any]:
    return {field.name: getattr(options, field.name) for field in dataclasses.fields(kind)}


def _resolve_domain(options: DomainOptions, model: Model, sets: SetCollection | None) -> Domain:
    """A size fixed in the file stands in for `--size`, and behind a mask also for `--max-size`."""
    size, max_size = options.size, options.max_size
    if size is not None and max_size is not None and size > max_size:
        raise InputError(f"--size {size} is above --max-size {max_size}. Drop one of them.")
    if size is not None and (refusal := model.refusal(size)):
        raise InputError(f"{model.path}: --size {size} does not fit. {refusal}")
    if size is None and max_size is None:
        size = model.fixed_size
        max_size = size if model.pads else None
    return Domain(size, max_size, read_box(options.box, model.dim, sets))


def read_box(given: Any, dim: int, sets: SetCollection | None, flag: str = "--box") -> Interval | None:
    """The range of each feature that the option `flag` gives."""
    if given is None:
        return None
    if isinstance(given, str) and given.strip() == "data":
        if sets is None:
            raise InputError(f"{flag} data takes the range from DATA, and none was given. Name a data file.")
        return Interval(sets.elements.min(axis=0), sets.elements.max(axis=0))
    try:
        limits = np.array(given.split(",") if isinstance(given, str) else given, dtype=np.float64)
        if limits.shape[-1:] != (2,):
            raise ValueError
        low, high = np.broadcast_to(limits, (dim, 2)).T
    except (TypeError, ValueError):
        raise InputError(
            f"{flag} {given} is not a range. Give LO,HI or 'data', "
            f"or in a configuration file one [LO, HI] for each of the model's {dim} features."
        ) from None
    if not np.all(np.isfinite(limits)) or np.any(low > high):
        raise InputError(f"{flag} {given} is empty or unbounded. Give finite limits with LO <= HI.")
    return Interval(low.copy(), high.copy())
