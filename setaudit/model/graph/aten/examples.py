"""Reads the shapes of the example inputs that a traced TorchScript file records.

torch offers them only through a private option, which runs the model and can abort the process.
"""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

Example = tuple[str, tuple[int, ...]]
"""A dtype and a shape."""

_TYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "IntStorage": "int32",
    "LongStorage": "int64",
}
_BUILDERS = {
    "OrderedDict": dict,
    "_rebuild_tensor_v2": lambda dtype, offset, shape, *_: (dtype, tuple(shape)),
    "restore_type_tag": lambda value, tag: value,
}


class _ShapeReader(pickle.Unpickler):
    """Imports nothing: every name in the record resolves to a stand-in above, or fails."""

    def find_class(self, module: str, name: str) -> Any:
        return _TYPES.get(name) or _BUILDERS[name]

    def persistent_load(self, reference: Any) -> Any:
        return reference[1]


def recorded_examples(path: Path) -> list[Example]:
    """One entry per argument of `forward`, or none if the file does not record plain tensors."""
    with zipfile.ZipFile(path) as archive:
        try:
            (name,) = (name for name in archive.namelist() if name.endswith("/traced_inputs.pkl"))
            examples = _ShapeReader(io.BytesIO(archive.read(name))).load()["forward"]
            return [(str(dtype), tuple(map(int, shape))) for dtype, shape in examples]
        except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
            return []
