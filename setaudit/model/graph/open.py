"""Tells model files apart by their content, and opens them. Nothing is ever unpickled."""

import os
import zipfile
from pathlib import Path

from setaudit.errors import InputError, require
from setaudit.model.graph.source import Source

_RECIPE = (
    "Load it in your own code and export the model:\n"
    "    model.eval()\n"
    "    torch.onnx.export(model, (example,), 'model.onnx', input_names=['x'],\n"
    "                      dynamic_shapes=({0: 'batch', 1: 'n'},))"
)
_FORMATS = "Give an ONNX, TorchScript or torch.export (.pt2) file."


def open_model(path: Path) -> Source:
    """The model in this file, whatever the file is named."""
    try:
        with path.open("rb") as stream:
            start = stream.read(16)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check the path of the model file."
        ) from error
    if start.startswith(b"PK"):
        return _open_archive(path)
    if start[:1] == b"\x80" and start[1:2] <= b"\x05":
        raise _checkpoint(path)
    if start.startswith(b"version https://"):
        raise InputError(f"{path}: is a Git LFS pointer, not the model. Run `git lfs pull`.")
    return _open_onnx(path)


def _checkpoint(path: Path) -> InputError:
    return InputError(f"{path}: is a pickled checkpoint, which setaudit never unpickles. {_RECIPE}")


def _open_archive(path: Path) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.split("/", 1)[-1] for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(f"{path}: is a truncated or damaged archive. Copy or export it again.") from error
    if names & {"archive_format", "serialized_exported_program.json"}:
        _require_torch(f"{path}: reading a torch.export file")
        from setaudit.model.graph.aten.exported import ExportedSource

        return ExportedSource(path)
    if "constants.pkl" in names:
        _require_torch(f"{path}: reading a TorchScript file")
        from setaudit.model.graph.aten.torchscript import TorchScriptSource

        return TorchScriptSource(path)
    if "data.pkl" in names:
        raise _checkpoint(path)
    raise InputError(f"{path}: is an archive, but not a model that setaudit reads. {_FORMATS}")


def _require_torch(purpose: str) -> None:
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # trial runs make its C++ side write to stderr
    require("torch", "torch", purpose)


def _open_onnx(path: Path) -> Source:
    import onnx
    from google.protobuf.message import DecodeError

    from setaudit.model.graph.onnx.source import OnnxSource, require_runnable_size

    require_runnable_size(path, path.stat().st_size)
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.output and model.opset_import):
        raise InputError(f"{path}: is not a model file, or is truncated. {_FORMATS}")
    return OnnxSource(path, model)
