"""Converts between torch's values and those of the graph and the runners."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from setaudit.model.graph.size import traced
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Graph, Kind, Tensor, constant, guess_shape, kind_of, numbers, opaque
from setaudit.model.graph.trace import Trace, UnsupportedError, current, tracing

SCRIPT_TYPES = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    11: torch.bool,
    15: torch.bfloat16,
}
"""TorchScript spells a dtype as a number."""

NARROW_TYPES = (torch.uint8, torch.int8, torch.int16)
TYPES: dict[Kind, torch.dtype] = {"bool": torch.bool, "int": torch.int64, "float": torch.float32}


Forward = Callable[..., Mapping[str, torch.Tensor]]
"""Takes a model's inputs in order, and returns named tensors."""


def type_name(dtype: torch.dtype) -> str:
    """Such as `float32`."""
    return str(dtype).removeprefix("torch.")


def kind_of_type(dtype: torch.dtype | int | None) -> Kind | None:
    """The kind that a cast to `dtype` gives."""
    if dtype is None:
        return None
    return kind_of(SCRIPT_TYPES[dtype] if isinstance(dtype, int) else dtype)


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether it is a dense array of real or whole numbers."""
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_complex() or tensor.is_meta)


def leaves(value: Any) -> Iterator[Any]:
    """The items of nested lists, tuples and dicts, in order."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[Tensor]:
    """The leaves that are graph tensors."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each leaf."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, item) for item in value)
    return function(value)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """Floating-point types that numpy lacks become float32."""
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor).detach().resolve_neg().to_dense()
    lacking = tensor.is_floating_point() and tensor.dtype not in (torch.half, torch.float, torch.double)
    return (tensor.float() if lacking else tensor).numpy()


def from_torch(value: Any) -> Any:
    """A torch tensor as a constant. Anything else is left as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_complex() or value.is_nested or value.is_meta:
        return opaque([], () if value.is_nested else value.shape, "float", "is not an array of real numbers")
    return constant(to_numpy(value))


def to_torch(x: Tensor, dtype: torch.dtype, fill: int = 0) -> torch.Tensor:
    """A constant's value at the traced size, or `fill` in the shape of a computed tensor."""
    if not x.is_constant:
        return torch.full([traced(dim) for dim in x.shape], fill, dtype=dtype)
    with tracing(Trace()):
        return torch.from_numpy(np.array(numbers(x))).to(dtype)


def run_operator(operator: Any, arguments: Mapping[str, Any]) -> Any:
    """Call an ATen operator with every argument of its schema."""
    if operator._schema.name == "aten::tensor":  # Python cannot call the overload that takes a list
        return torch.tensor(next(iter(arguments.values())), dtype=SCRIPT_TYPES.get(arguments["dtype"]))
    named = {one.name for one in operator._schema.arguments if one.kwarg_only}
    positional = [value for name, value in arguments.items() if name not in named]
    return operator(*positional, **{name: arguments[name] for name in named})


def named_outputs(value: Any, name: str = "output") -> dict[str, Any]:
    """The tensors of a returned value: `output`, or a dict's keys, or `output_0`, `output_1`, ..."""
    if isinstance(value, dict):
        parts = [(str(key), item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        parts = [(f"{name}_{position}", item) for position, item in enumerate(value)]
    else:
        return {name: value} if isinstance(value, Tensor | torch.Tensor) else {}
    return {label: tensor for part, item in parts for label, tensor in named_outputs(item, part).items()}


def runner_of(inputs: Sequence[Declared], forward: Forward) -> Runner:
    """A runner that calls `forward` without gradients."""

    def run(feeds: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        tensors = [torch.from_numpy(feeds[one.name]) for one in inputs]
        narrowed = [
            tensor.bfloat16() if one.dtype == "bfloat16" and tensor.is_floating_point() else tensor
            for one, tensor in zip(inputs, tensors, strict=True)
        ]
        # The profiling executor would otherwise change the arithmetic after the first few calls.
        with torch.no_grad(), torch.jit.optimized_execution(False), warnings.catch_warnings(action="ignore"):
            return {name: to_numpy(tensor) for name, tensor in forward(*narrowed).items()}

    return run


def unfollowed(runner: Runner, inputs: Mapping[str, Tensor], error: Exception) -> Graph:
    """The graph of a model whose code cannot be followed: each output is opaque."""
    known = (
        error if isinstance(error, UnsupportedError) else UnsupportedError("is code that cannot be followed")
    )
    feeds = {
        name: to_numpy(
            to_torch(x, getattr(torch, x.attrs["spec"].dtype) if "spec" in x.attrs else torch.int64)
        )
        for name, x in inputs.items()
    }
    sources = list(inputs.values())
    outputs = {
        name: opaque(
            sources, guess_shape(y.shape, sources), kind_of(y.dtype), str(known), known.discontinuous
        )
        for name, y in runner(feeds).items()
    }
    return Graph(outputs, outputs, current())
