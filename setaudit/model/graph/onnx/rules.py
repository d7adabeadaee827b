"""One rule per ONNX operator: inputs by position, attributes by keyword, as in the specification.

Where later opsets turned an attribute into an input, one parameter takes both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.size import Dim, pinned
from setaudit.model.graph.tensor import Tensor, constant, dims, kind_of, lift, note_precision, numbers
from setaudit.model.graph.trace import UnsupportedError

Rule = Callable[..., Any]


def _dims(value: Any) -> list[Dim]:
    return [] if value is None else dims(lift(value))


def _ints(value: Any) -> list[int]:
    return [pinned(dim) for dim in _dims(value)]


def _constant(**attribute: Any) -> Tensor:
    (value,) = attribute.values()
    return constant(value)


def _cast(x: Tensor, *, to: int, **_: Any) -> Tensor:
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    if x.kind == "float" and not x.is_constant:
        note_precision(dtype)
    if x.is_constant and x.value.dtype != object:
        return constant(x.value.astype(dtype))
    if x.kind != "bool" and dtype.itemsize < 4 and kind_of(dtype) == "int":
        raise UnsupportedError("casts to a narrow integer type", discontinuous=True)
    return ar.cast(x, kind_of(dtype))


def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    target = [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(dims(shape))]
    return sh.reshape(x, target)


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return sh.reshape(x, [sh.volume(x.shape[:axis]), sh.volume(x.shape[axis:])])


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    limits = list(zip(_dims(starts), _dims(ends), strict=True))
    for position, (start, end) in enumerate(limits):
        axis = position if axes is None else _ints(axes)[position]
        x = sh.narrow(x, axis, start, end, 1 if steps is None else _ints(steps)[position])
    return x


def _split(x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int) -> list[Tensor]:
    if split is not None:
        return sh.split(x, axis, _dims(split))
    return sh.split_evenly(x, axis, -(-pinned(x.shape[axis]) // num_outputs))


def _split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Any:
    if split is not None and split.rank:
        return (sh.split(x, axis, dims(split)),)
    parts = sh.split_evenly(x, axis, 1 if split is None else dims(split)[0])
    return ([part if keepdims or split is not None else sh.squeeze(part, [axis]) for part in parts],)


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    if mode != "constant":
        raise UnsupportedError(f"pads in {mode} mode, which has no rule")
    chosen = range(x.rank) if axes is None else _ints(axes)
    widths = np.reshape(_ints(pads), (2, -1)).T.tolist()
    for axis, (before, after) in zip(chosen, widths, strict=True):
        x = sh.pad(x, x.axis(axis), before, after, 0 if value is None else numbers(lift(value)).item())
    return x


def _div(a: Tensor, b: Tensor) -> Tensor:
    return ar.div(a, b) if a.kind == "float" else ar.divide_whole(a, b, "trunc")


def _gemm(
    a: Tensor,
    b: Tensor,
    c: Any = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = ar.matmul(sh.swap(a, 0, 1) if transA else a, sh.swap(b, 0, 1) if transB else b)
    product = product if alpha == 1 else ar.mul(product, alpha)
    return product if c is None else ar.add(product, ar.mul(c, beta))


def _is_padded(pads: Any, auto_pad: str, kernel: Any) -> bool:
    return any(pads) or (auto_pad.startswith("SAME") and any(width != 1 for width in kernel))


def _conv(
    x: Tensor, weight: Tensor, bias: Any = None, *, group: int = 1, auto_pad: str = "", **window: Any
) -> Tensor:
    strided = any(step != 1 for step in [*window.get("strides", ()), *window.get("dilations", ())])
    padded = _is_padded(window.get("pads", ()), auto_pad, weight.shape[2:])
    return layers.convolution(x, weight, bias, group, plain=not (strided or padded))


def _pool(kind: str, x: Tensor, *, kernel_shape: list[int], auto_pad: str = "", **window: Any) -> Any:
    dilated = any(step != 1 for step in window.get("dilations", ()))
    padded = _is_padded(window.get("pads", ()), auto_pad, kernel_shape)
    strides = window.get("strides", [1] * len(kernel_shape))
    y = layers.window_pool(kind, x, kernel_shape, strides, padded or dilated)
    return y, ar.choice(x, y.shape)


def _batch_normalization(
    x: Tensor, *statistics: Tensor, epsilon: float = 1e-5, training_mode: int = 0, num_outputs: int, **_: Any
) -> Any:
    if training_mode or num_outputs > 1:
        return [layers.in_training(x, "BatchNorm"), *statistics][:num_outputs]
    scale, bias, mean, variance = statistics
    return layers.batch_norm(x, scale, bias, mean, variance, epsilon)


def _layer_norm(
    centre: bool,
    x: Tensor,
    scale: Tensor,
    bias: Any = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: Any,
) -> Tensor:
    return layers.affine(layers.standardize(x, range(x.axis(axis), x.rank), epsilon, centre), scale, bias)


def _lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return ar.div(x, ar.reduce("norm", x, [axis], True) if p == 2 else _reduce_l1(x, [axis]))


def _dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = None, **_: Any) -> Any:
    active = training_mode is not None and numbers(training_mode).any()
    if active and (ratio is None or numbers(lift(ratio)).any()):
        return [layers.in_training(x, "Dropout")] * 2
    return x, sh.fill(x.shape, True)


def _reduce(
    kind: str, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if noop_with_empty_axes and not _ints(axes):
        return ar.unary("abs", x) if kind == "norm" else x
    return ar.reduce(kind, x, _ints(axes), bool(keepdims))


def _reduce_l1(x: Tensor, *axes: Any, **attributes: Any) -> Tensor:
    return _reduce("sum", ar.unary("abs", x), *axes, **attributes)


def _arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, **_: Any) -> Tensor:
    return ar.choice(x, ar.reduce("max", x, [axis], bool(keepdims)).shape)


def _softmax(log: bool, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    """Before opset 13, softmax runs over all the axes from `axis` on."""
    if opset >= 13:
        return ar.softmax(x, -1 if axis is None else axis, log)
    axis = x.axis(1 if axis is None else axis)
    return sh.reshape(ar.softmax(sh.reshape(x, [*x.shape[:axis], -1]), -1, log), x.shape)


_SCATTERS = {"none": "assign", "add": "sum", "mul": "product", "max": "max", "min": "min"}


def _scatter_elements(
    x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return layers.scatter_along(axis, _SCATTERS[reduction], x, index, updates)


def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if index.shape[1:] != (1,):
        raise UnsupportedError("writes into part of a tensor, which has no rule")
    return ar.scatter(_SCATTERS[reduction], x, sh.reshape(index, [-1, *[1] * (x.rank - 1)]), updates)


def _gather_nd(x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims or index.shape[-1] != 1:
        raise UnsupportedError("picks entries by computed indices")
    return sh.take(x, sh.squeeze(index, [-1]), 0)


def _along(values: Any, x: Tensor, axis: int) -> Any:
    """Quantisation parameters, shaped to run along `axis`."""
    if values is None or not values.rank:
        return 0 if values is None else values
    return sh.reshape(values, [-1, *[1] * (x.rank - 1 - x.axis(axis))])


def _dequantize(x: Tensor, scale: Tensor, zero: Any = None, *, axis: int = 1) -> Tensor:
    return ar.mul(ar.sub(x, _along(zero, x, axis)), _along(scale, x, axis))


def _activation(kind: str, **defaults: float) -> Rule:
    return lambda x, **given: ar.unary(kind, x, *{**defaults, **given}.values())


def _insert(sequence: list[Tensor], x: Tensor) -> Any:
    return ([*sequence, x],)


RULES: dict[str, Rule] = {
    "Abs": _activation("abs"),
    "Add": ar.add,
    "And": ar.mul,
    "ArgMax": _arg_extreme,
    "ArgMin": _arg_extreme,
    "Atan": _activation("atan"),
    "AveragePool": partial(_pool, "mean"),
    "BatchNormalization": _batch_normalization,
    "Cast": _cast,
    "CastLike": lambda x, like, **_: ar.cast(x, like.kind),
    "Ceil": lambda x: ar.mul(ar.unary("floor", ar.mul(x, -1)), -1),
    "Celu": lambda x, alpha=1.0: ar.mul(ar.unary("elu", ar.div(x, alpha), 1), alpha),
    "Clip": lambda x, min=None, max=None: ar.clip(x, min, max),
    "Concat": lambda *parts, axis: sh.concat(parts, axis),
    "ConcatFromSequence": lambda parts, axis, new_axis=0: (sh.stack if new_axis else sh.concat)(parts, axis),
    "Constant": _constant,
    "ConstantOfShape": lambda shape, value=0.0: sh.fill(dims(shape), np.reshape(value, ())),
    "Conv": _conv,
    "Cos": _activation("cos"),
    "DequantizeLinear": _dequantize,
    "Div": _div,
    "Dropout": _dropout,
    "Einsum": lambda *operands, equation: layers.einsum(equation, operands),
    "Elu": _activation("elu", alpha=1.0),
    "Equal": partial(ar.binary, "eq"),
    "Erf": _activation("erf"),
    "Exp": _activation("exp"),
    "Expand": lambda x, shape: sh.expand(x, dims(shape)),
    "Flatten": _flatten,
    "Floor": _activation("floor"),
    "Gather": lambda x, indices, axis=0: sh.take(x, indices, axis),
    "GatherElements": lambda x, index, axis=0: layers.gather_elements(x, index),
    "GatherND": _gather_nd,
    "Gelu": lambda x, approximate="none": ar.unary("gelu_tanh" if approximate == "tanh" else "gelu", x),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: ar.reduce("mean", x, range(2, x.rank), True),
    "GlobalMaxPool": lambda x: ar.reduce("max", x, range(2, x.rank), True),
    "Greater": lambda a, b: ar.binary("lt", b, a),
    "GreaterOrEqual": lambda a, b: ar.binary("le", b, a),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: layers.hard_sigmoid(x, alpha, beta),
    "HardSwish": _activation("hardswish"),
    "Identity": lambda x: (x,),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: layers.group_norm(x, x.shape[1], w, b, epsilon),
    "IsInf": lambda x, **_: layers.never(x),
    "IsNaN": layers.never,
    "LayerNormalization": partial(_layer_norm, True),
    "LeakyRelu": _activation("leaky_relu", alpha=0.01),
    "Less": partial(ar.binary, "lt"),
    "LessOrEqual": partial(ar.binary, "le"),
    "Log": _activation("log"),
    "LogSoftmax": partial(_softmax, True),
    "LpNormalization": _lp_normalization,
    "MatMul": ar.matmul,
    "Max": lambda *operands: layers.combine("max", operands),
    "MaxPool": partial(_pool, "max"),
    "Mean": lambda *operands: ar.div(layers.combine("add", operands), len(operands)),
    "Min": lambda *operands: layers.combine("min", operands),
    "Mish": _activation("mish"),
    "Mod": lambda a, b, fmod=0: ar.remainder(a, b, "trunc" if fmod else "floor"),
    "Mul": ar.mul,
    "Neg": lambda x: ar.mul(x, -1),
    "Not": ar.negate,
    "Or": partial(ar.binary, "max"),
    "PRelu": partial(ar.unary, "leaky_relu"),
    "Pad": _pad,
    "Pow": ar.power,
    "RMSNormalization": partial(_layer_norm, False),
    "Range": lambda *limits: sh.arange(*(limit.value.item() for limit in limits)),
    "Reciprocal": lambda x: ar.power(x, -1),
    "ReduceL1": _reduce_l1,
    "ReduceL2": partial(_reduce, "norm"),
    "ReduceLogSum": lambda *inputs, **attributes: ar.unary("log", _reduce("sum", *inputs, **attributes)),
    "ReduceLogSumExp": partial(_reduce, "logsumexp"),
    "ReduceMax": partial(_reduce, "max"),
    "ReduceMean": partial(_reduce, "mean"),
    "ReduceMin": partial(_reduce, "min"),
    "ReduceProd": partial(_reduce, "product"),
    "ReduceSum": partial(_reduce, "sum"),
    "ReduceSumSquare": lambda x, *axes, **attributes: _reduce("sum", ar.power(x, 2), *axes, **attributes),
    "Relu": _activation("relu"),
    "Reshape": _reshape,
    "Round": _activation("round"),
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "Selu": _activation("selu", alpha=1.6732631921768188, gamma=1.0507010221481323),
    "SequenceAt": lambda sequence, position: sequence[_ints(position)[0]],
    "SequenceConstruct": lambda *parts: (list(parts),),
    "SequenceEmpty": lambda **_: ([],),
    "SequenceInsert": _insert,
    "Shape": lambda x, start=0, end=None: constant(np.array(x.shape[start:end], dtype=object), "int"),
    "Sigmoid": _activation("sigmoid"),
    "Sign": _activation("sign"),
    "Sin": _activation("sin"),
    "Size": lambda x: constant(sh.volume(x.shape)),
    "Slice": _slice,
    "Softmax": partial(_softmax, False),
    "Softplus": _activation("softplus"),
    "Softsign": _activation("softsign"),
    "Split": _split,
    "SplitToSequence": _split_to_sequence,
    "Sqrt": lambda x: ar.power(x, 0.5),
    "Squeeze": lambda x, axes=None: sh.squeeze(x, _ints(axes) or None),
    "Sub": ar.sub,
    "Sum": lambda *operands: layers.combine("add", operands),
    "Swish": _activation("silu", alpha=1.0),
    "Tanh": _activation("tanh"),
    "Tile": lambda x, repeats: sh.tile(x, dims(repeats)),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: layers.top_k(x, _dims(k)[0], axis, largest, sorted),
    "Transpose": lambda x, perm=None: sh.transpose(x, perm or range(x.rank)[::-1]),
    "Unsqueeze": lambda x, axes: sh.unsqueeze(x, _ints(axes)),
    "Where": ar.where,
    "Xor": ar.differ,
}

TAKES_OPSET = ("Softmax", "LogSoftmax")
TAKES_OUTPUT_COUNT = ("Split", "BatchNormalization")
JUMPS = ("Quantize", "Integer", "QLinear", "Hardmax", "NonZero", "Compress", "Unique", "OneHot", "Threshold")
"""An operator without a rule is known to be discontinuous if its name holds one of these."""
