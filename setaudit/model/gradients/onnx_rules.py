"""ONNX operators as torch functions. A rule takes the inputs in order, and the attributes by name.

A rule that meets an attribute or a type that it does not know raises, and its node then runs natively.
Operators that only choose indices, such as NonZero, need no rule, since they have no gradient.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TYPES = {
    1: torch.float32,
    2: torch.uint8,
    3: torch.int8,
    5: torch.int16,
    6: torch.int32,
    7: torch.int64,
    9: torch.bool,
    10: torch.float16,
    11: torch.float64,
    16: torch.bfloat16,
}
_SCATTERS = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}


def _listed(value: Any) -> list[Any]:
    """Numbers that are an attribute in one opset and an input in another."""
    return value.reshape(-1).tolist() if isinstance(value, Tensor) else list(value or ())


def _wrapped(index: Tensor, length: int) -> Tensor:
    return index.long().remainder(max(length, 1))


def _reduction(function: Callable[[Tensor, list[int]], Tensor]) -> Callable[..., Tensor]:
    def rule(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = _listed(axes) or ([] if noop_with_empty_axes else list(range(x.ndim)))
        result = function(x, chosen) if chosen else function(x[None], [0])[0]
        return (result if keepdims or not chosen else result.squeeze(chosen)).to(x.dtype)

    return rule


def _along(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    return _reduction(lambda x, axes: reduce(function, axes, x))


def _extreme(
    function: Callable[..., Tensor], x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    if select_last_index:
        return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
    return function(x, axis, bool(keepdims))


def _top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, ...]:
    return tuple(x.topk(int(k), axis, bool(largest)))


def _gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    axis %= x.ndim
    rows = x.index_select(axis, _wrapped(index, x.shape[axis]).reshape(-1))
    return rows.reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def _gather_nd(x: Tensor, index: Tensor, batch_dims: int = 0) -> Tensor:
    lead = [
        torch.arange(length).reshape(length, *[1] * (index.ndim - 2 - axis))
        for axis, length in enumerate(x.shape[:batch_dims])
    ]
    return x[(*lead, *index.long().unbind(-1))]


def _scatter(x: Tensor, index: Tensor, new: Tensor, axis: int = 0, reduction: str = "none") -> Tensor:
    index = _wrapped(index, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, index, new)
    return x.scatter_reduce(axis, index, new, _SCATTERS[reduction])


def _scatter_nd(x: Tensor, index: Tensor, new: Tensor, reduction: str = "none") -> Tensor:
    depth = index.shape[-1]
    rows = torch.arange(math.prod(x.shape[:depth])).reshape(x.shape[:depth])[index.long().unbind(-1)]
    new = new.reshape(rows.numel(), math.prod(x.shape[depth:]))
    flat = x.reshape(-1, new.shape[1])
    return _scatter(flat, rows.reshape(-1, 1).expand_as(new), new, 0, reduction).reshape(x.shape)


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    starts = _listed(starts)
    axes, steps = _listed(axes) or range(len(starts)), _listed(steps) or [1] * len(starts)
    for start, end, axis, step in zip(starts, _listed(ends), axes, steps, strict=True):
        start, end, step = slice(start, end, step).indices(x.shape[axis])
        if step > 0:
            x = x[(slice(None),) * (axis % x.ndim) + (slice(start, end, step),)]
        else:
            x = x.index_select(axis, torch.tensor(range(start, end, step), dtype=torch.long))
    return x


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 1) -> tuple[Tensor, ...]:
    return x.split(_listed(split) or math.ceil(x.shape[axis] / num_outputs), axis)


def _reshape(x: Tensor, shape: Any, allowzero: int = 0) -> Tensor:
    return x.reshape([one if one or allowzero else x.shape[axis] for axis, one in enumerate(_listed(shape))])


def _unsqueeze(x: Tensor, axes: Any) -> Tensor:
    axes = _listed(axes)
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _expand(x: Tensor, shape: Tensor) -> Tensor:
    return torch.broadcast_tensors(x, x.new_empty(()).expand(_listed(shape)))[0]


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _pad(
    x: Tensor, pads: Any, constant: Any = None, axes: Any = None, mode: str = "constant", value: float = 0
) -> Tensor:
    pads, axes = _listed(pads), [axis % x.ndim for axis in _listed(axes) or range(x.ndim)]
    sides = {axis: pads[place :: len(axes)] for place, axis in enumerate(axes)}
    widths = [width for axis in reversed(range(x.ndim)) for width in sides.get(axis, (0, 0))]
    fill = {"constant": value if constant is None else constant.item()}[mode]
    return functional.pad(x, widths, value=fill)


def _gemm(
    a: Tensor, b: Tensor, c: Any = None, alpha: float = 1, beta: float = 1, **transposed: int
) -> Tensor:
    a, b = a.T if transposed.get("transA") else a, b.T if transposed.get("transB") else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


def _padded(x: Tensor, pads: Any, auto_pad: str, kernel: Any, strides: Any, fill: float = 0.0) -> Tensor:
    """`x` with the padding of a convolution or a pool, whose `kernel` is dilated already."""
    if auto_pad.startswith("SAME"):
        lengths = zip(x.shape[2:], kernel, strides or [1] * len(kernel), strict=True)
        totals = [max((math.ceil(n / step) - 1) * step + width - n, 0) for n, width, step in lengths]
        small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
        pads = small + large if auto_pad == "SAME_UPPER" else large + small
    return _pad(x, pads, axes=range(2, x.ndim), value=fill) if any(pads) else x


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = (),
    strides: Any = None,
) -> Tensor:
    dilations = dilations or [1] * (x.ndim - 2)
    kernel = [(width - 1) * gap + 1 for width, gap in zip(weight.shape[2:], dilations, strict=True)]
    x = _padded(x, pads, auto_pad, kernel, strides)
    return getattr(functional, f"conv{x.ndim - 2}d")(x, weight, bias, strides or 1, 0, dilations, group)


def _window_pool(
    kind: str,
    x: Tensor,
    kernel_shape: Any,
    auto_pad: str = "NOTSET",
    pads: Any = (),
    strides: Any = None,
    count_include_pad: int = 0,
    **others: Any,
) -> Tensor:
    if others.get("ceil_mode") or max(others.get("dilations", [1])) > 1:
        raise NotImplementedError
    if kind == "max" and list(x.shape[2:]) == kernel_shape and not any(pads) and "SAME" not in auto_pad:
        return _global_max(x)

    def pooled(values: Tensor) -> Tensor:
        values = _padded(values, pads, auto_pad, kernel_shape, strides, -math.inf if kind == "max" else 0.0)
        return getattr(functional, f"{kind}_pool{x.ndim - 2}d")(values, kernel_shape, strides or 1)

    return pooled(x) if kind == "max" or count_include_pad else pooled(x) / pooled(torch.ones_like(x))


def _global_max(x: Tensor) -> Tensor:
    return x.flatten(2).max(2).values.reshape(*x.shape[:2], *[1] * (x.ndim - 2))


def _batch_norm(
    x: Tensor, *weights: Tensor, epsilon: float = 1e-5, momentum: float = 0, training_mode: int = 0
) -> Tensor:
    scale, shift, mean, variance = weights
    if training_mode:
        return functional.batch_norm(x, None, None, scale, shift, True, eps=epsilon)
    return functional.batch_norm(x, mean, variance, scale, shift, eps=epsilon)


def _layer_norm(
    x: Tensor, scale: Tensor, shift: Any = None, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    scaled = functional.layer_norm(x, x.shape[axis:], eps=epsilon) * scale
    return scaled if shift is None else scaled + shift


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    low, high = (one.item() if isinstance(one, Tensor) else one for one in (min, max))
    return x if low is None and high is None else x.clamp(low, high)


def _cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    total = x.flip(int(axis)).cumsum(int(axis)).flip(int(axis)) if reverse else x.cumsum(int(axis))
    return (total - x if exclusive else total).to(x.dtype)


def _dropout(x: Tensor, ratio: Any = 0.5, training: Any = False, seed: int = 0) -> tuple[Tensor, Tensor]:
    kept = functional.dropout(torch.ones_like(x), float(0.5 if ratio is None else ratio), bool(training))
    return x * kept, kept != 0


def _per_axis(value: Tensor | None, x: Tensor, axis: int) -> Any:
    if value is None:
        return 0
    return (
        value.float().reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if value.numel() > 1 else value.item()
    )


def _quantize(x: Tensor, scale: Tensor, zero: Any = None, axis: int = 1, saturate: int = 1) -> Tensor:
    """The levels stay floats, so that a gradient passes."""
    levels = torch.iinfo(torch.uint8 if zero is None else zero.dtype)
    return ((x / _per_axis(scale, x, axis)).round() + _per_axis(zero, x, axis)).clamp(levels.min, levels.max)


def _quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.detach().min().clamp(max=0), x.detach().max().clamp(min=0)
    scale = torch.where(high > low, (high - low) / 255, 1.0)
    zero = (-low / scale).round().clamp(0, 255).to(torch.uint8)
    return _quantize(x, scale, zero), scale, zero


def _flattened(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axis=1: function(_flatten(x, axis), 1).reshape(x.shape)


_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log MatMul Mul "
    "Neg Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"
)

RULES: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": operator.invert,
    "Equal": operator.eq,
    "GreaterOrEqual": operator.ge,
    "LessOrEqual": operator.le,
    "Div": lambda a, b: a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc"),
    "Mod": lambda a, b, fmod=0: a.fmod(b) if fmod else a.remainder(b),
    "Pow": lambda a, b: (a ** (b.item() if b.ndim == 0 and not b.requires_grad else b)).to(a.dtype),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Sum": lambda *parts: reduce(torch.add, parts),
    "Mean": lambda *parts: reduce(torch.add, parts) / len(parts),
    "Clip": _clip,
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: x.relu() - slope * (-x).relu(),
    "Elu": lambda x, alpha=1.0: functional.elu(x, alpha),
    "Gelu": lambda x, approximate="none": functional.gelu(x, approximate=approximate),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: (alpha * x + beta).clamp(0, 1),
    "HardSwish": functional.hardswish,
    "Softplus": functional.softplus,
    "Softmax": lambda x, axis=-1: x.softmax(axis),
    "LogSoftmax": lambda x, axis=-1: x.log_softmax(axis),
    "Gemm": _gemm,
    "Einsum": lambda *parts, equation: torch.einsum(equation, *parts),
    "Conv": _conv,
    "MaxPool": partial(_window_pool, "max"),
    "AveragePool": partial(_window_pool, "avg"),
    "GlobalMaxPool": _global_max,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "InstanceNormalization": lambda x, scale, shift, epsilon=1e-5: functional.instance_norm(
        x, weight=scale, bias=shift, eps=epsilon
    ),
    "LpNormalization": lambda x, axis=-1, p=2: functional.normalize(x, p, axis, 1e-30),
    "Dropout": _dropout,
    "ReduceSum": _reduction(lambda x, axes: x.sum(axes, keepdim=True)),
    "ReduceMean": _reduction(lambda x, axes: x.mean(axes, keepdim=True)),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).sum(axes, keepdim=True)),
    "ReduceL1": _reduction(lambda x, axes: x.abs().sum(axes, keepdim=True)),
    "ReduceL2": _reduction(lambda x, axes: torch.linalg.vector_norm(x, 2, axes, keepdim=True)),
    "ReduceLogSumExp": _reduction(lambda x, axes: x.logsumexp(axes, keepdim=True)),
    "ReduceMax": _along(lambda x, axis: x.max(axis, keepdim=True).values),
    "ReduceMin": _along(lambda x, axis: x.min(axis, keepdim=True).values),
    "ReduceProd": _along(lambda x, axis: x.prod(axis, keepdim=True)),
    "CumSum": _cumulative_sum,
    "ArgMax": partial(_extreme, torch.argmax),
    "ArgMin": partial(_extreme, torch.argmin),
    "TopK": _top_k,
    "Gather": _gather,
    "GatherElements": lambda x, index, axis=0: x.gather(axis, _wrapped(index, x.shape[axis])),
    "GatherND": _gather_nd,
    "Compress": lambda x, keep, axis=None: _gather(
        x.flatten() if axis is None else x, keep.nonzero()[:, 0], axis or 0
    ),
    "Scatter": _scatter,
    "ScatterElements": _scatter,
    "ScatterND": _scatter_nd,
    "Identity": lambda x: x,
    "Cast": lambda x, to, saturate=1: x.to(TYPES[to]),
    "CastLike": lambda x, like, saturate=1: x.to(like.dtype),
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end], dtype=torch.long),
    "Size": lambda x: torch.tensor(x.numel()),
    "ConstantOfShape": lambda shape, value=None: (
        torch.zeros(_listed(shape)) if value is None else value.reshape(()).expand(_listed(shape)).clone()
    ),
    "Range": lambda start, end, step: torch.arange(start.item(), end.item(), step.item(), dtype=start.dtype),
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda x, axes=None: x.squeeze(_listed(axes)) if _listed(axes) else x.squeeze(),
    "Unsqueeze": _unsqueeze,
    "Transpose": lambda x, perm=None: x.permute(perm or list(reversed(range(x.ndim)))),
    "Expand": _expand,
    "Tile": lambda x, repeats: x.repeat(_listed(repeats)),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Trilu": lambda x, k=None, upper=1: (torch.triu if upper else torch.tril)(x, int(k or 0)),
    "QuantizeLinear": _quantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "DequantizeLinear": lambda x, scale, zero=None, axis=1: (
        (x.float() - _per_axis(zero, x, axis)) * _per_axis(scale, x, axis)
    ),
    "MatMulInteger": lambda a, b, zero_a=None, zero_b=None: (
        (a.float() - _per_axis(zero_a, a, -2)) @ (b.float() - _per_axis(zero_b, b, -1))
    ),
    "SequenceEmpty": lambda dtype=1: [],
    "SequenceConstruct": lambda *parts: list(parts),
    "SequenceAt": lambda parts, place: parts[int(place)],
    "SequenceLength": lambda parts: torch.tensor(len(parts)),
    "SequenceInsert": lambda parts, x, place=None: (
        [*parts, x] if place is None else [*parts[: int(place)], x, *parts[int(place) :]]
    ),
    "SplitToSequence": lambda x, split=None, axis=0, keepdims=1: list(
        x.split(split.tolist(), axis)
        if split is not None
        else x.split(1, axis)
        if keepdims
        else x.unbind(axis)
    ),
    "ConcatFromSequence": lambda parts, axis, new_axis=0: (torch.stack if new_axis else torch.cat)(
        parts, axis
    ),
}

BEFORE_OPSET_13: dict[str, Callable[..., Any]] = {
    "Softmax": _flattened(torch.softmax),
    "LogSoftmax": _flattened(torch.log_softmax),
}
