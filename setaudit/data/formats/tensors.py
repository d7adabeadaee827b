"""Tensors saved by torch.save, loaded with its weights-only unpickler, which runs no code."""

import pickle
import warnings
import zipfile

from setaudit.data.memory import from_memory
from setaudit.data.reading import Reading
from setaudit.data.stored import Stored
from setaudit.errors import require

_RECIPE = 'Save plain tensors: torch.save({"points": points, "labels": labels}, path).'


def read_tensors(reading: Reading) -> Stored:
    _check_size(reading)
    torch = require("torch", "torch", f"{reading.name}: reading tensors saved by torch")
    with (
        reading.parsing("torch"),
        warnings.catch_warnings(action="ignore"),
        reading.path.open("rb") as stream,
    ):
        try:
            saved = torch.load(stream, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise reading.error(
                f"holds objects other than tensors, and unpickling those could run code. {_RECIPE}"
            ) from error
    if isinstance(saved, dict) and any(str(name).endswith((".weight", "state_dict")) for name in saved):
        raise reading.error(f"holds a model's weights, not sets. {_RECIPE}")
    return from_memory(saved, reading)


def _check_size(reading: Reading) -> None:
    size = reading.path.stat().st_size
    if zipfile.is_zipfile(reading.path):
        with reading.parsing("torch"), zipfile.ZipFile(reading.path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    reading.check_size(size, "loading its tensors", "Save it as .npy or HDF5, and use --sample.")
