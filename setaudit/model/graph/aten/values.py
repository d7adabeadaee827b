"""Converts between torch's values and those of the graph and the runners."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from setaudit.model.graph.size import Size, traced
from setaudit.model.graph.source import Declared, Runner
from setaudit.model.graph.tensor import Kind, Tensor, constant, kind_of, note_precision, numbers
from setaudit.model.graph.trace import UnsupportedError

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

TYPES: dict[Kind, torch.dtype] = {"bool": torch.bool, "int": torch.int64, "float": torch.float32}


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def kind_of_type(dtype: torch.dtype | int | None) -> Kind | None:
    """The kind that a cast to `dtype` gives."""
    if dtype is None:
        return None
    dtype = SCRIPT_TYPES[dtype] if isinstance(dtype, int) else dtype
    if dtype in (torch.uint8, torch.int8, torch.int16):
        raise UnsupportedError("casts to a narrow integer type", discontinuous=True)
    note_precision(dtype)
    return kind_of(dtype)


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` applied to each leaf."""
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(function, item) for item in value)
    return function(value)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = (tensor.dequantize() if tensor.is_quantized else tensor).detach()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def from_torch(value: Any) -> Any:
    return constant(to_numpy(value)) if isinstance(value, torch.Tensor) else value


def to_torch(value: Any) -> Any:
    """A constant as itself, and a computed tensor as zeros of its shape."""
    if isinstance(value, Tensor):
        if value.is_constant:
            return torch.from_numpy(np.array(numbers(value))).to(TYPES[value.kind])
        return torch.zeros([traced(dim) for dim in value.shape], dtype=TYPES[value.kind])
    return traced(value) if isinstance(value, Size) else value


def named_outputs(value: Any, name: str = "output") -> dict[str, Any]:
    """The tensors of a returned value: `output`, or a dict's keys, or `output_0`, `output_1`, ..."""
    if isinstance(value, dict):
        parts = [(str(key), item) for key, item in value.items()]
    elif isinstance(value, list | tuple):
        parts = [(f"{name}_{position}", item) for position, item in enumerate(value)]
    else:
        return {name: value} if isinstance(value, Tensor | torch.Tensor) else {}
    return {label: tensor for part, item in parts for label, tensor in named_outputs(item, part).items()}


def runner_of(inputs: Sequence[Declared], forward: Callable[..., Mapping[str, torch.Tensor]]) -> Runner:
    """A runner for `forward`, which takes the inputs in order and returns named tensors."""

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
