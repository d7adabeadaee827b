"""An ONNX file, run by onnxruntime."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import external_data_helper, numpy_helper

from setaudit.errors import InputError
from setaudit.model.graph.onnx.lower import lower
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Graph, Tensor
from setaudit.model.graph.trace import Trace

_OLDEST_OPSET = 9
_COSTLY_BATCH = 256


class OnnxSource:
    format = "onnx"
    sizes_are_examples = False

    def __init__(self, path: Path, model: onnx.ModelProto) -> None:
        self.path = path
        self.files = (path, *_load_weights(path, model))
        for one in model.opset_import:
            if one.domain in ("", "ai.onnx") and one.version < _OLDEST_OPSET:
                raise InputError(
                    f"{path}: ONNX opset {one.version} is too old. "
                    f"Export again with opset {_OLDEST_OPSET} or later."
                )
        if model.functions:
            from onnx.inliner import inline_local_functions

            model = inline_local_functions(model)
        self.model = model
        weights = {one.name for one in model.graph.initializer}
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
        for node in _nodes(self.model.graph):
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
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # The optimiser would drop a Dropout that was left in training mode.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors share no other base class
            raise InputError(
                f"{self.path}: onnxruntime cannot load it ({' '.join(str(error).split())[:300]}). "
                "Export it again with standard operators only."
            ) from error
        names = [one.name for one in session.get_outputs()]
        return lambda feeds: dict(zip(names, session.run(None, dict(feeds)), strict=True))


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for one in node.attribute:
            if one.HasField("g"):
                yield from _nodes(one.g)


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in _nodes(graph):
        for one in node.attribute:
            yield from [one.t] if one.HasField("t") else one.g.initializer


def _load_weights(path: Path, model: onnx.ModelProto) -> list[Path]:
    """Read the weights that are stored beside the model, and return their files."""
    folder = path.resolve().parent
    names = {
        entry.value for one in _tensors(model.graph) for entry in one.external_data if entry.key == "location"
    }
    for name in sorted(names):
        if not (folder / name).is_file():
            raise InputError(
                f"{path}: its weights are stored in {name}, which is missing. "
                "Put that file in the same folder as the model, or export with external_data=False."
            )
    try:
        if names:
            external_data_helper.load_external_data_for_model(model, str(folder))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InputError(
            f"{path}: its weights in {', '.join(sorted(names))} cannot be read ({error}). "
            "Copy that file again, whole, into the model's own folder."
        ) from error
    return [folder / name for name in sorted(names)]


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
