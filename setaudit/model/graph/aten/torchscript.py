"""A TorchScript file, scripted or traced. Loading one runs its code, like importing a module."""

import io
import pickle
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten.script import ScriptWalker, node_names
from setaudit.model.graph.aten.values import (
    Forward,
    leaves,
    mapped,
    named_outputs,
    runner_of,
    type_name,
    unfollowed,
)
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Graph, Tensor
from setaudit.model.graph.trace import Trace, UnsupportedError


class TorchScriptSource:
    """The `Source` of a TorchScript file."""

    format = "torchscript"
    sizes_are_examples = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: tuple[Path, ...] = (path,)
        self.module = _load(path)
        self.graph = self.module.inlined_graph
        self._names = node_names(self.graph)
        self._inner = _tensor_values(self.graph, self._names)
        self._arguments = self.module.forward.schema.arguments[1:]
        floats = [weight.dtype for weight in self.module.state_dict().values() if _is_float(weight)]
        self._float = type_name(floats[0] if floats else torch.float32)
        required = [one for one in self._arguments if not one.has_default_value()]
        examples = _recorded_examples(path)
        known = examples if len(examples) == len(required) else [None] * len(required)
        self._declared = {
            one.name: self._declare(one.name, one.type, example)
            for one, example in zip(required, known, strict=True)
        }
        self.inputs: tuple[Declared, ...] = tuple(leaves(self._declared))

    def lower(self, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
        walker = ScriptWalker(self._names, trace)
        try:
            if self.module._c._get_forward_hooks() or self.module._c._get_forward_pre_hooks():
                trace.enter("forward")
                raise UnsupportedError("has a hook on the whole model, which has no rule")
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                (returned,) = walker.walk(self.graph, [self.module._c, *self._in_order(inputs)])
        except Exception as error:  # code that cannot be followed leaves the whole model opaque
            return unfollowed(self.runner(), inputs, error)
        inner = {name: walker.values[value] for name, value in self._inner.items()}
        outputs = named_outputs(returned)
        tensors = walker.calls.final(inner | outputs)
        return Graph({name: tensors[name] for name in outputs}, tensors, trace)

    def runner(self, tensor: str | None = None) -> Runner:
        return runner_of(self.inputs, self.on_tensors(tensor))

    resizable_runner = runner

    def on_tensors(self, tensor: str | None, device: str = "cpu") -> Forward:
        """The model on torch's own tensors, giving this inner tensor or else its outputs."""
        module = self.module if device == "cpu" else _load(self.path, device)

        def arguments(tensors: Sequence[torch.Tensor]) -> list[Any]:
            return self._in_order({one.name: x for one, x in zip(self.inputs, tensors, strict=True)})

        if tensor is None or tensor not in self._inner:
            return lambda *tensors: named_outputs(module(*arguments(tensors)))
        graph = module.inlined_graph.copy()
        graph.eraseOutput(0)
        graph.registerOutput(_tensor_values(graph, node_names(graph))[tensor])
        function = torch._C._create_function_from_graph("forward", graph)
        return lambda *tensors: {tensor: function(module._c, *arguments(tensors))}

    def with_free_batch(self) -> None:
        return None

    def lengths(self) -> list[int]:
        weights = [
            one for one in self.module.state_dict().values() if isinstance(one, torch.Tensor) and one.ndim > 1
        ]
        constants = [node.output().toIValue() for node in self._names if node.kind() == "prim::Constant"]
        weights += [one for one in constants if isinstance(one, torch.Tensor) and one.ndim > 1]
        numbers = [one for one in leaves(constants) if type(one) is int]
        return [
            *(weight.shape[1] for weight in weights),
            *sorted(numbers, reverse=True),
            *(len(weight) for weight in weights),
        ]

    def _declare(self, name: str, kind: Any, example: Any) -> Any:
        """An input for each tensor in an argument, nested as the argument is. Only a trace sizes a list."""
        if isinstance(kind, torch.OptionalType):
            return self._declare(name, kind.getElementType(), example)
        if isinstance(kind, torch.TensorType):
            return replace(example, name=name) if example else Declared(name, self._float)
        if isinstance(kind, torch.TupleType):
            parts = zip(kind.elements(), example or [None] * len(kind.elements()), strict=True)
            return tuple(self._declare(f"{name}_{at}", *part) for at, part in enumerate(parts))
        if isinstance(kind, torch.ListType) and example:
            return [
                self._declare(f"{name}_{at}", kind.getElementType(), one) for at, one in enumerate(example)
            ]
        if isinstance(kind, torch.DictType) and example:
            return {
                key: self._declare(f"{name}_{key}", kind.getValueType(), one) for key, one in example.items()
            }
        raise InputError(
            f"{self.path}: argument {name} is of type {kind}, not a tensor or a tuple of tensors. "
            "Wrap the model in a module whose forward takes tensors only, or trace it."
        )

    def _in_order(self, inputs: Mapping[str, Any]) -> list[Any]:
        given = mapped(lambda one: inputs[one.name], self._declared)
        return [given.get(one.name, one.default_value) for one in self._arguments]


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.ndim > 0


def _tensor_values(graph: Any, names: dict[Any, str]) -> dict[str, Any]:
    """The first output of each top-level node that computes a tensor."""
    return {
        names[node]: node.outputsAt(0)
        for node in graph.nodes()
        if node.outputsSize() and isinstance(node.outputsAt(0).type(), torch.TensorType)
        if node.kind() not in ("prim::GetAttr", "prim::Constant")
    }


def _load(path: Path, device: str = "cpu") -> Any:
    with warnings.catch_warnings(action="ignore"):
        try:
            module = torch.jit.load(path, map_location=device)
        except (RuntimeError, ValueError, OSError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(
                f"{path}: torch cannot load it ({cause}). Copy it again, or export it to ONNX."
            ) from error
    if not hasattr(module._c, "forward"):
        raise InputError(f"{path}: has no forward method. Save the model's top-level module.")
    return module


_TYPES = {
    "BFloat16Storage": "bfloat16",
    "BoolStorage": "bool",
    "ByteStorage": "uint8",
    "DoubleStorage": "float64",
    "FloatStorage": "float32",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "HalfStorage": "float16",
    "IntStorage": "int32",
    "LongStorage": "int64",
}
_BUILDERS = {
    "OrderedDict": dict,
    "_rebuild_tensor_v2": lambda dtype, offset, shape, *_: Declared("", dtype, tuple(map(int, shape))),
    "build_tensorlist": list,
    "restore_type_tag": lambda value, tag: value,
}


class _ShapeReader(pickle.Unpickler):
    """Imports nothing: every name in the record resolves to a stand-in above, or fails."""

    def find_class(self, module: str, name: str) -> Any:
        return _TYPES.get(name) or _BUILDERS[name]

    def persistent_load(self, reference: Any) -> Any:
        return reference[1]


def _recorded_examples(path: Path) -> list[Any]:
    """The types and shapes that a trace saw, one entry per argument of `forward`, or none.

    torch offers them only through a private option, which runs the model and can abort the process.
    """
    with zipfile.ZipFile(path) as archive:
        try:
            (name,) = (name for name in archive.namelist() if name.endswith("/traced_inputs.pkl"))
            examples = _ShapeReader(io.BytesIO(archive.read(name))).load()["forward"]
            return list(examples) if all(isinstance(one, Declared) for one in leaves(examples)) else []
        except (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError):
            return []
