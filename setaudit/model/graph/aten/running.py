"""What the two torch formats share in running natively."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from setaudit.model.graph.aten.values import to_numpy
from setaudit.model.graph.source import Declared, Runner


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
