"""The gradient of a function that can only be run, from central differences."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

Array: TypeAlias = Any

DIRECTIONS = 32
"""The most differences for one input. With no more coupled entries than this, each gets its own."""
_STEP = 0.01
"""As a share of the input's typical size."""


def with_estimated_gradient(
    function: Callable[..., list[Array]], inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The results of `function`, which works on numpy arrays, as tensors that autograd can go through."""
    return _Estimated.apply(function, *inputs)


class _Estimated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, function: Callable[..., list[Array]], *inputs: Tensor) -> tuple[Tensor, ...]:
        context.function, context.arrays = function, [one.detach().cpu().numpy().copy() for one in inputs]
        device = inputs[0].device if inputs else None
        results = tuple(torch.tensor(one, device=device) for one in function(*context.arrays))
        context.mark_non_differentiable(*(one for one in results if not one.is_floating_point()))
        return results

    @staticmethod
    def backward(context: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        arrays = context.arrays
        used = [place for place, one in enumerate(weights) if one.is_floating_point()]
        pulls = [weights[place].cpu().double().numpy() for place in used]

        def gradient(place: int) -> Tensor:
            def run(x: Array) -> list[Array]:
                results = context.function(
                    *arrays[:place], x.astype(arrays[place].dtype), *arrays[place + 1 :]
                )
                return [results[one].astype(np.float64) for one in used]

            found = estimated_gradient(run, arrays[place], pulls).astype(arrays[place].dtype)
            return torch.tensor(found, device=weights[0].device)

        needed = context.needs_input_grad[1:]
        return None, *(gradient(place) if wanted else None for place, wanted in enumerate(needed))


def estimated_gradient(run: Callable[[Array], list[Array]], x: Array, pulls: Sequence[Array]) -> Array:
    """The gradient in `x` of the sum of `pulls` times the results of `run`.

    Slices that the function treats apart, such as the sets of a batch, share their differences. Within a
    slice, entries are moved one by one if they are few, and otherwise all at once with random signs.
    """
    rng = np.random.default_rng(np.frombuffer(np.float64(x.sum()).tobytes(), np.uint32))
    step = _STEP * (float(np.median(np.abs(x[x != 0]))) if x.any() else 1.0)
    apart = _separate_axes(run, x, step, rng)
    inner = [1 if axis in apart else length for axis, length in enumerate(x.shape)]
    count = math.prod(inner)
    exact = count <= DIRECTIONS
    total = np.zeros(x.shape)
    for direction in np.eye(count) if exact else rng.choice([-1.0, 1.0], (DIRECTIONS, count)):
        direction = direction.reshape(inner)
        for up, down, pull in zip(run(x + step * direction), run(x - step * direction), pulls, strict=True):
            if up.shape == down.shape == pull.shape:
                gain = (pull * (up - down)).sum(tuple(axis for axis in range(pull.ndim) if axis not in apart))
                total += direction * gain.reshape(
                    [n if axis in apart else 1 for axis, n in enumerate(x.shape)]
                )
    return np.nan_to_num(total / (2 * step * (1 if exact else DIRECTIONS)), posinf=0, neginf=0)


def _separate_axes(run: Callable[[Array], list[Array]], x: Array, step: float, rng: Any) -> set[int]:
    """The axes along which moving some slices of `x` changes those slices of the results and no others."""
    usual, found = run(x), set()
    for axis, length in enumerate(x.shape):
        if all(axis < one.ndim and one.shape[axis] == length for one in usual):
            moved = np.arange(length) % 2 == 0
            shaken = x + step * rng.normal(size=x.shape) * moved.reshape(-1, *[1] * (x.ndim - 1 - axis))
            if all(
                new.shape == old.shape and not np.compress(~moved, new - old, axis).any()
                for new, old in zip(run(shaken), usual, strict=True)
            ):
                found.add(axis)
    return found
