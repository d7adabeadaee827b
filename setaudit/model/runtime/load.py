"""Opens a model file and works out how to read it."""

import zipfile
from contextlib import suppress
from pathlib import Path

from setaudit.errors import InputError
from setaudit.files import sha256_of
from setaudit.model.graph.open import open_model
from setaudit.model.runtime.model import Model
from setaudit.model.runtime.trial import Trials
from setaudit.model.structure.candidates import given_by
from setaudit.options.common import ModelOptions


def model_files(path: Path) -> tuple[Path, ...]:
    """Every file that the model is read from, found without running any of its code."""
    return (path,) if zipfile.is_zipfile(path) else open_model(path).files


def model_sha256(path: Path) -> str:
    """The hash that a loaded model reports, without running any of the file's code."""
    return sha256_of(model_files(path))


def load_model(path: Path | str, options: ModelOptions | None = None, size: int | None = None) -> Model:
    """`size` is the only set size that matters, if there is one."""
    source, options = open_model(Path(path)), options or ModelOptions()
    given = given_by(options, source.inputs)
    if freed := source.with_free_batch():
        with suppress(InputError):
            model = Model(Trials(freed, options), given, size)
            if model.exact and model.unprovable is None:  # no node mixes the sets of a batch
                return model
    return Model(Trials(source, options), given, size)
