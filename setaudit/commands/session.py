"""What the commands of one run share, so that each thing is loaded and computed once."""

from __future__ import annotations

import dataclasses
import os
import platform
import sys
from collections.abc import Callable, Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from setaudit.commands.describe import describe_data, describe_model
from setaudit.commands.domain import resolve_domain
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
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
        self._memos: dict[Hashable, Any] = {}

    @cached_property
    def model(self) -> Model:
        from setaudit.model.runtime.load import load_model

        if self._path is None:
            raise InputError("No model was given. Name one, or set `model` in setaudit.toml.")
        size = self._options.size if isinstance(self._options, SizeOptions) else None
        return load_model(self._path, self._options, size)

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, called at most once for each key."""
        if key not in self._memos:
            self._memos[key] = compute()
        return self._memos[key]

    def sets(
        self, data: DataSource, options: DataOptions, default_sample: int | None = None
    ) -> SetCollection:
        """The selected sets of `data`, in the form that the model (if there is one) takes."""
        from setaudit.data.load import load_sets

        def load() -> SetCollection:
            if self._path is None:
                return load_sets(data, options, None, default_sample)
            return self.model.prepare(load_sets(data, options, self.model.hint, default_sample))

        if not isinstance(data, str | os.PathLike):
            return load()
        settings = [getattr(options, field.name) for field in dataclasses.fields(DataOptions)]
        sample = default_sample if options.sample is None and options.first is None else None
        return self.memo(("sets", os.fspath(data), repr(settings), sample), load)

    def domain(self, options: DomainOptions, sets: SetCollection | None = None) -> Domain:
        """The sizes and box that the options and the model file state."""
        return resolve_domain(options, self.model, sets)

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
