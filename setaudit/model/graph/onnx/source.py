"""An ONNX file, run by onnxruntime."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from setaudit.errors import InputError
from setaudit.model.graph.onnx.lower import STANDARD_DOMAINS, lower, native_session, nodes_within
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Graph, Tensor
from setaudit.model.graph.trace import Trace

_OLDEST_OPSET = 9
_COSTLY_BATCH = 256
_LARGEST_MODEL = 2**31 - 1
"""In bytes: the most that protobuf serialises, and so the most that onnxruntime takes from memory."""


class OnnxSource:
    """A `Source` whose weights are all in memory, so that the runtime itself opens no file."""

    format = "onnx"
    sizes_are_examples = False

    def __init__(self, path: Path, model: onnx.ModelProto) -> None:
        self.path = path
        self.files = (path, *_load_weights(path, model))
        for one in model.opset_import:
            if one.domain in STANDARD_DOMAINS and one.version < _OLDEST_OPSET:
                raise InputError(
                    f"{path}: ONNX opset {one.version} is too old. "
                    f"Export again with opset {_OLDEST_OPSET} or later."
                )
        self.model = model = _inlined(model) if model.functions else model
        _keep_numeric_outputs(path, model.graph)
        weights = {one.name for one in model.graph.initializer}
        weights |= {one.values.name for one in model.graph.sparse_initializer}
        self.inputs = tuple(_declared(path, one) for one in model.graph.input if one.name not in weights)

    def lower(self, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
        return lower(self.model, inputs, trace)

    def runner(self, tensor: str | None = None) -> Runner:
        model = self.model
        if tensor is not None and all(one.name != tensor for one in model.graph.output):
            model = self._copy()
            model.graph.output.append(onnx.ValueInfoProto(name=tensor))
        return self._start(model)

    def resizable_runner(self, tensor: str) -> Runner:
        return self._start(self._without_shapes([tensor]))

    def with_free_batch(self) -> "OnnxSource | None":
        shapes = [one.shape or () for one in self.inputs]
        lead, *others = {shape[0] if shape else 0 for shape in shapes} or {0}
        if others or not isinstance(lead, int) or lead < _COSTLY_BATCH or max(map(len, shapes)) < 3:
            return None
        freed = copy.copy(self)
        freed.model = self._without_shapes([one.name for one in self.model.graph.output])
        freed.inputs = tuple(
            replace(one, shape=("batch", *shape[1:])) for one, shape in zip(self.inputs, shapes, strict=True)
        )
        return freed

    def lengths(self) -> list[int]:
        found = [length for one in self.inputs for length in one.shape or () if isinstance(length, int)]
        for node in nodes_within(self.model.graph.node):
            found += [width for one in node.attribute if one.name == "kernel_shape" for width in one.ints]
        for tensor in _tensors(self.model.graph):
            if tensor.data_type == onnx.TensorProto.INT64 and sum(tensor.dims) <= 8:
                found += numpy_helper.to_array(tensor).reshape(-1).tolist()
            found += tensor.dims
        return found

    def _without_shapes(self, outputs: list[str]) -> onnx.ModelProto:
        """The model with its declared lengths erased, so that only the nodes restrict them."""
        model = self._copy()
        del model.graph.value_info[:]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for one in model.graph.input:
            if any(one.name == declared.name for declared in self.inputs):
                one.type.tensor_type.ClearField("shape")
        return model

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        return model

    def _start(self, model: onnx.ModelProto) -> Runner:
        try:
            session = native_session(model)
        except Exception as error:  # onnxruntime's errors share no other base class
            raise InputError(
                f"{self.path}: onnxruntime cannot load it ({' '.join(str(error).split())[:300]}). "
                "Export it again with standard operators only."
            ) from error
        names = [one.name for one in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, dict(feeds)), strict=True))


def require_runnable_size(path: Path, size: int) -> None:
    """Refuse a model of this many bytes if it cannot be handed to the runtime."""
    if size > _LARGEST_MODEL:
        raise InputError(
            f"{path}: takes {size / 2**30:.1f} GB with its weights, and setaudit runs ONNX models of at most "
            "2 GB. Export a smaller part of it, such as the pool and the head, or use torch.export (.pt2)."
        )


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor anywhere in a part of the file: in graphs, functions, attributes and sparse tensors."""
    if isinstance(message, onnx.TensorProto):
        yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    yield from _tensors(part)


def _load_weights(path: Path, model: onnx.ModelProto) -> list[Path]:
    """Read the weights that are stored beside the model into it, and return their files."""
    outside = [one for one in _tensors(model) if one.data_location == onnx.TensorProto.EXTERNAL]
    places = [{entry.key: entry.value for entry in one.external_data} for one in outside]
    files = {name: _weights_file(path, name) for name in sorted({one.get("location", "") for one in places})}
    sizes = {name: file.stat().st_size for name, file in files.items()}
    name = ""
    try:
        spans = []
        for place in places:
            name, start = place["location"], int(place.get("offset", 0))
            length = int(place.get("length", sizes[name] - start))
            if not 0 <= start <= start + length <= sizes[name]:
                raise ValueError("the file is shorter than the model says")
            spans.append((name, start, length))
        require_runnable_size(path, path.stat().st_size + sum(length for *_, length in spans))
        for tensor, (name, start, length) in zip(outside, spans, strict=True):
            with files[name].open("rb") as stream:
                stream.seek(start)
                tensor.raw_data = stream.read(length)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")
            numpy_helper.to_array(tensor)  # raises unless the bytes fill the tensor's shape
    except (ValueError, OSError) as error:
        raise InputError(
            f"{path}: its weights in {name} cannot be read ({error}). "
            "Copy that file again, whole, into the model's own folder."
        ) from error
    return list(files.values())


def _weights_file(path: Path, name: str) -> Path:
    """A file of weights lies in the model's folder, or in the one that the model's own link leads to."""
    folders = [path.parent.resolve(), path.resolve().parent]
    leaves = Path(name).is_absolute() or ".." in Path(name).parts
    file = next((one / name for one in folders if not leaves and (one / name).is_file()), None)
    if not (file or leaves):
        raise InputError(
            f"{path}: its weights are stored in {name}, which is missing. "
            "Put that file in the same folder as the model, or export with external_data=False."
        )
    if not (file and any(map(file.resolve().is_relative_to, folders))):
        raise InputError(
            f"{path}: its weights are stored in {name}, which leads out of the model's folder. "
            "Save the model again with its weights beside it."
        )
    return file


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with each call of a local function replaced by its body.

    The inliner forgets a function's default attributes, so they are written into the calls. If a default may
    apply only for some callers, the calls stay, and are opaque.
    """
    from onnx.inliner import inline_local_functions

    functions = {(one.domain, one.name, one.overload): one for one in model.functions}
    omitted = forwarded = False
    for node in nodes_within(node for owner in (model.graph, *model.functions) for node in owner.node):
        if function := functions.get((node.domain, node.op_type, node.overload)):
            given = {one.name: one for one in node.attribute}
            omitted |= not given.keys() >= set(function.attribute)
            for default in function.attribute_proto:
                if default.name in given:
                    forwarded |= bool(given[default.name].ref_attr_name)
                else:
                    node.attribute.append(default)
    return model if omitted and forwarded else inline_local_functions(model)


def _keep_numeric_outputs(path: Path, graph: onnx.GraphProto) -> None:
    """Drop the outputs that are maps, sequences or text. The scores that a ZipMap labels come last."""

    def is_numeric(value: onnx.ValueInfoProto) -> bool:
        tensor = value.type.WhichOneof("value") in (None, "tensor_type")
        return tensor and value.type.tensor_type.elem_type != onnx.TensorProto.STRING

    kept = {one.name: one for one in graph.output if is_numeric(one)}
    for node in graph.node:
        if node.op_type == "ZipMap" and node.input:
            kept.setdefault(node.input[0], onnx.ValueInfoProto(name=node.input[0]))
    if not kept:
        raise InputError(f"{path}: none of its outputs is a tensor of numbers. Export it with one that is.")
    del graph.output[:]
    graph.output.extend(kept.values())


def _declared(path: Path, value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise InputError(
            f"{path}: input {value.name} is not a tensor. Export the model with tensor inputs only."
        )
    shape: list[Any] = [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{value.name}[{axis}]"
        for axis, dim in enumerate(tensor.shape.dim)
    ]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    return Declared(value.name, dtype, tuple(shape) if tensor.HasField("shape") else None)
