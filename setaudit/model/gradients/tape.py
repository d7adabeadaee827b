"""Watches torch's kernels during one run, to find the scores behind an output and to smooth gradients.

It works below every file format, so ONNX, TorchScript and torch.export models are treated alike.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_STEPS = {"round", "floor", "ceil", "trunc", "sign", "sgn"}
_SQUASHES = {"sigmoid", "tanh", "clamp", "clamp_min", "clamp_max", "hardtanh", "hardsigmoid", "erf", "atan"}
_POINTWISE = {"relu", "leaky_relu", "abs", "sin", "cos", *_SQUASHES, *_STEPS}
_MAXIMA = {"max", "amax", "adaptive_max_pool2d", "max_pool2d_with_indices"}
_ORDER_KEEPING = {"_softmax", "_log_softmax", "log", "relu", *_SQUASHES, *_STEPS}
_LOOKUPS = {"embedding", "index_select", "index"}
_LEAK = 1e-4
"""A smoothed squashing function keeps a slope of this order, however far it has saturated."""
_WATCHED = {"argmax", *_POINTWISE, *_MAXIMA, *_ORDER_KEEPING}


@dataclass(frozen=True, eq=False)
class _Call:
    name: str
    kernel: Any
    x: Tensor
    """The first input, as autograd knows it."""
    before: Tensor
    """Its values, which a kernel that works in place overwrites."""
    others: Sequence[Any]
    result: Tensor


class Tape(TorchDispatchMode):
    """Records the calls whose gradients may need help. `table` is the shape of a table of tokens."""

    def __init__(self, table: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.table = table
        self.calls: list[_Call] = []
        self.embedded: list[Tensor] = []
        """The rows that were read from the table."""
        self.values = 0
        """How many numbers the run has computed."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the default imports torch's compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        called = func.overloadpacket.__name__
        name = called.removesuffix("_")
        watched = name in _WATCHED and args[0].requires_grad and not kwargs
        before = (args[0].clone() if name != called else args[0]) if watched else None
        results = func(*args, **(kwargs or {}))
        result = results[0] if isinstance(results, tuple | list) and results else results
        if isinstance(result, Tensor) and not func.is_view:
            self.values += result.numel()
        if before is not None:
            self.calls.append(_Call(name, getattr(torch.ops.aten, name), args[0], before, args[1:], result))
        elif name in _LOOKUPS and tuple(args[0].shape) == self.table:
            self.embedded.append(result.requires_grad_())
        return results

    @property
    def has_steps(self) -> bool:
        """Whether the run rounded something, which stops a plain gradient."""
        return any(call.name in _STEPS for call in self.calls)

    def moves(self, other: "Tape") -> dict[int, float]:
        """For each call that both runs made, the mean change of its input."""
        return {
            place: (first.before.detach() - second.before.detach()).abs().nan_to_num(0, 0).mean().item()
            + 1e-12
            for place, (first, second) in enumerate(zip(self.calls, other.calls, strict=False))
            if first.name == second.name and first.before.shape == second.before.shape
        }

    def squashed(self, output: Tensor) -> list[int]:
        """The calls on the way to `output` whose input may be its scores, the earliest first."""
        places = {call.result.grad_fn: place for place, call in enumerate(self.calls)}
        if output.grad_fn is None:  # a decision, such as a one-hot code of the largest score
            choices = [place for place, call in enumerate(self.calls) if call.name in ("argmax", "max")]
            return choices[-1:]
        found, step = [], output.grad_fn
        while step is not None:
            if step in places and self.calls[places[step]].name in _ORDER_KEEPING:
                found.append(places[step])
            elif not step.name().startswith(("View", "Squeeze", "Unsqueeze", "ToCopy", "Mul", "Div", "Add")):
                break
            sources = [source for source, _ in step.next_functions if source is not None]
            step = sources[0] if len(sources) == 1 and not step.name().startswith("Addmm") else None
        return found[::-1]

    def smooth(self, widths: dict[int, float]) -> None:
        """Replace the gradients of the recorded calls by their averages over these widths."""
        for place, call in enumerate(self.calls):
            width, step = widths.get(place, 0.0), call.result.grad_fn
            if step is None or not step.name().lower().startswith(call.name.replace("_", "")[:4]):
                continue  # a later kernel has overwritten the result
            if call.name in _STEPS or (width and call.name in _POINTWISE):
                step.register_hook(
                    partial(_secant, call.name, call.kernel, call.before.detach(), call.others, width)
                )
            elif width and call.name == "_softmax" and call.x.ndim <= 2:
                step.register_hook(partial(_warm_softmax, call.before.detach(), call.others[0], width))
            elif width and call.name in _MAXIMA and (axes := _reduced_axes(call)):
                step.register_hook(partial(_soft_maximum, call.before.detach(), axes, width))


def _secant(name: str, kernel: Any, x: Tensor, others: Any, width: float, shares: Any, pulls: Any) -> Any:
    if pulls[0] is None:
        return None
    if name in ("relu", "leaky_relu"):
        slope = (x * (0.25 / width)).add_(0.5).clamp_(0, 1)
        slope = slope if name == "relu" else slope.mul_(1 - (leak := (*others, 0.01)[0])).add_(leak)
    elif name in _STEPS:
        slope = 1 / (1 + (x / (2 * width or 1.0)) ** 2) if name in ("sign", "sgn") else torch.ones_like(x)
    else:
        half = 2 * width + 1e-3 * x.abs()
        slope = (kernel(x + half, *others) - kernel(x - half, *others)) / (2 * half)
        slope += _LEAK * (name in _SQUASHES) / (1 + x * x)
    return (slope.mul_(pulls[0]), *shares[1:])


def _warm_softmax(x: Tensor, axis: int, width: float, shares: Any, pulls: Any) -> Any:
    if pulls[0] is None:
        return None
    weights = ((x - x.amax(axis, keepdim=True)) / (1 + width)).clamp(min=-12).softmax(axis)
    return (weights * (pulls[0] - (weights * pulls[0]).sum(axis, keepdim=True)) / (1 + width),)


def _reduced_axes(call: _Call) -> list[int]:
    """The axes that a maximum takes away, if it is no sliding window."""
    if "pool" in call.name:
        kept = zip((-2, -1), call.x.shape[-2:], call.result.shape[-2:], strict=True)
        changed = {axis: after for axis, before, after in kept if before != after}
        return list(changed) if set(changed.values()) == {1} else []
    axes = call.others[0] if call.others else []
    return [axes] if isinstance(axes, int) else axes if isinstance(axes, list) else []


def _soft_maximum(x: Tensor, axes: list[int], width: float, shares: Any, pulls: Any) -> Any:
    if pulls[0] is None:
        return None
    top = x.amax(axes, keepdim=True)
    weights = (x - top).mul_(0.5 / width).add_(1).clamp_(min=0).square_()  # falls as exp(gap / width) does
    return (weights.mul_(pulls[0].reshape(top.shape) / weights.sum(axes, keepdim=True)),)
