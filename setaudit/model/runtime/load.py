"""Opens a model file and works out how to read it."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from setaudit.errors import InputError
from setaudit.files import sha256_of
from setaudit.model.graph.open import open_model
from setaudit.model.runtime.candidates import StoredArrays, given_by
from setaudit.model.runtime.model import Model
from setaudit.model.runtime.trial import Trials
from setaudit.options.common import ModelOptions


def model_sha256(path: Path) -> str:
    """The hash that a loaded model reports, without running any of the file's code."""
    return sha256_of([path] if zipfile.is_zipfile(path) else open_model(path).files)


def load_model(
    path: Path | str,
    options: ModelOptions | None = None,
    size: int | None = None,
    arrays: Callable[[], StoredArrays] = dict,
) -> Model:
    """`size` is the only set size that matters, if there is one.

    `arrays` gives the shapes and types of the data's arrays, for a file that declares none.
    """
    source, options = open_model(Path(path)), options or ModelOptions()
    sha256, given = sha256_of(source.files), given_by(options, source.inputs)
    if any(one.shape is None for one in source.inputs):
        given = replace(given, arrays=arrays())
    if source.format == "onnx":
        from setaudit.model.guards.read import guarded_fit

        if fit := guarded_fit(source, given, options.output):
            return Model.read(Trials(source, options), given, size, sha256, fit)
    if freed := source.with_free_batch():
        with suppress(InputError):
            model = Model.read(Trials(freed, options), given, size, sha256)
            if model.exact and model.unprovable is None:  # no node mixes the sets of a batch
                return model
    return Model.read(Trials(source, options), given, size, sha256)
