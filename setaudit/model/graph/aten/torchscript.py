"""A TorchScript file, scripted or traced. Loading one runs its code, like importing a module."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten.script import ScriptWalker, node_names, nodes_of
from setaudit.model.graph.aten.values import leaves, mapped, named_outputs, runner_of, to_torch, type_name
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Graph, Tensor, guess_shape, kind_of, note_precision, opaque
from setaudit.model.graph.trace import Trace, UnsupportedError


class TorchScriptSource:
    format = "torchscript"
    sizes_are_examples = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: tuple[Path, ...] = (path,)
        self.module = _load(path)
        self.graph = self.module.inlined_graph
        self._arguments = self.module.forward.schema.arguments[1:]
        floats = [weight.dtype for weight in self.module.state_dict().values() if _is_float(weight)]
        self._float = type_name(floats[0] if floats else torch.float32)
        required = [one for one in self._arguments if not one.has_default_value()]
        examples = _recorded_examples(path)
        known: Sequence[Any] = (
            examples if len(examples) == len(required) else [(self._float, None)] * len(required)
        )
        self.inputs = tuple(
            self._declared(one, *example) for one, example in zip(required, known, strict=True)
        )

    def lower(self, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
        note_precision(self._float)
        walker = ScriptWalker(self.graph, trace)
        try:
            (returned,) = walker.walk(self.graph, [self.module._c, *self._in_order(inputs)])
        except Exception as error:  # code that cannot be followed leaves the whole model opaque
            outputs = self._unfollowed(inputs, error)
            return Graph(outputs, outputs, trace)
        outputs = named_outputs(walker.calls.read(returned))
        inner = {
            name: walker.calls.read(walker.values[value])
            for name, value in _tensor_values(self.graph).items()
        }
        return Graph(outputs, {**{k: v for k, v in inner.items() if isinstance(v, Tensor)}, **outputs}, trace)

    def runner(self, tensor: str | None = None) -> Runner:
        names = [one.name for one in self.inputs]
        if tensor is None or tensor not in _tensor_values(self.graph):
            return runner_of(
                self.inputs,
                lambda *tensors: named_outputs(self.module(**dict(zip(names, tensors, strict=True)))),
            )
        graph = self.graph.copy()
        graph.eraseOutput(0)
        graph.registerOutput(_tensor_values(graph)[tensor])
        function = torch._C._create_function_from_graph("forward", graph)
        return runner_of(
            self.inputs,
            lambda *tensors: {
                tensor: function(self.module._c, *self._in_order(dict(zip(names, tensors, strict=True))))
            },
        )

    resizable_runner = runner

    def with_free_batch(self) -> None:
        return None

    def lengths(self) -> list[int]:
        weights = [
            one for one in self.module.state_dict().values() if isinstance(one, torch.Tensor) and one.ndim > 1
        ]
        constants = [
            node.output().toIValue() for node in nodes_of(self.graph) if node.kind() == "prim::Constant"
        ]
        weights += [one for one in constants if isinstance(one, torch.Tensor) and one.ndim > 1]
        numbers = [one for one in leaves(constants) if type(one) is int]
        return [
            *(weight.shape[1] for weight in weights),
            *sorted(numbers, reverse=True),
            *(len(weight) for weight in weights),
        ]

    def _declared(self, argument: Any, dtype: str, shape: tuple[int, ...] | None) -> Declared:
        if "Tensor" not in str(argument.type) or str(argument.type).startswith(("List", "Dict", "Tuple")):
            raise InputError(
                f"{self.path}: argument {argument.name} is of type {argument.type}, not a tensor. "
                "Wrap the model in a module whose forward takes tensors only."
            )
        return Declared(argument.name, dtype, shape)

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        return [inputs.get(one.name, one.default_value) for one in self._arguments]

    def _unfollowed(self, inputs: Mapping[str, Tensor], error: Exception) -> dict[str, Tensor]:
        reason = str(error) if isinstance(error, UnsupportedError) else "is code that cannot be followed"
        jumps = isinstance(error, UnsupportedError) and error.discontinuous
        feeds = {name: mapped(to_torch, x).numpy() for name, x in inputs.items()}
        feeds = {
            name: one.astype(inputs[name].attrs["spec"].dtype) if "spec" in inputs[name].attrs else one
            for name, one in feeds.items()
        }
        return {
            name: opaque(
                inputs.values(),
                guess_shape(output.shape, inputs.values()),
                kind_of(output.dtype),
                reason,
                jumps,
            )
            for name, output in self.runner()(feeds).items()
        }


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.ndim > 0


def _tensor_values(graph: Any) -> dict[str, Any]:
    """The first output of each top-level node that computes a tensor."""
    names = node_names(graph)
    return {
        names[node]: node.outputsAt(0)
        for node in graph.nodes()
        if node.outputsSize() and isinstance(node.outputsAt(0).type(), torch.TensorType)
        if node.kind() not in ("prim::GetAttr", "prim::Constant")
    }


def _load(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            module = torch.jit.load(path, map_location="cpu")
        except (RuntimeError, ValueError, OSError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{path}: torch cannot load it ({cause}). Copy it again, or export it to ONNX."
            ) from error
    if not hasattr(module._c, "forward"):
        raise InputError(f"{path}: has no forward method. Save the model's top-level module.")
    return module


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


def _recorded_examples(path: Path) -> list[Example]:
    """One entry per argument of `forward`, or none if the file does not record plain tensors."""
    with zipfile.ZipFile(path) as archive:
        try:
            (name,) = (name for name in archive.namelist() if name.endswith("/traced_inputs.pkl"))
            examples = _ShapeReader(io.BytesIO(archive.read(name))).load()["forward"]
            return [(str(dtype), tuple(map(int, shape))) for dtype, shape in examples]
        except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
            return []
