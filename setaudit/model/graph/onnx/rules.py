"""One rule per ONNX operator: inputs by position, attributes by keyword, as in the specification.

Where later opsets turned an attribute into an input, one parameter takes both. A rule names every attribute
that it understands, so any other makes the call fail, and the node opaque. So is an output left out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.size import Dim, pinned
from setaudit.model.graph.tensor import Tensor, constant, dims, kind_of, lift, note_precision, numbers, opaque
from setaudit.model.graph.trace import UnsupportedError

Rule = Callable[..., Any]

NEWEST_OPSET = 29
"""The rules follow the operators' definitions up to this opset."""
ORDINARY_TYPES = ("bool", "int32", "int64", "float16", "bfloat16", "float32", "float64")
"""Arithmetic in these is taken for exact. Narrower and unsigned types wrap around or round coarsely."""


def _dims(value: Any) -> list[Dim]:
    return [] if value is None else dims(lift(value))


def _ints(value: Any) -> list[int]:
    return [pinned(dim) for dim in _dims(value)]


def stored(array: NDArray[Any]) -> Tensor:
    """An array from the file as a constant, unless its entries are not real numbers that fit one."""
    if array.dtype.kind in "OUSc" or (array.dtype == np.uint64 and np.any(array >> np.uint64(63))):
        return opaque([], array.shape, "float", f"holds values of type {array.dtype}, which have no rule")
    return constant(array)


def _cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` bear only on 8-bit floats, which have no rule."""
    dtype = onnx.helper.tensor_dtype_to_np_dtype(to)
    _require(dtype.kind not in "OUSc", "casts to a type that is not a real number")
    kind, ordinary = kind_of(dtype), dtype.name in ORDINARY_TYPES
    if x.is_constant and x.value.dtype != object:
        result = constant(x.value.astype(dtype))
        if (ordinary and kind != "int") or np.array_equal(result.value, ar.cast(x, kind).value):
            return result
    elif ordinary or (x.kind == "bool" and dtype.kind in "iu"):
        return ar.cast(x, kind)
    raise UnsupportedError(
        f"casts to {dtype.name}, which rounds coarsely or wraps around", discontinuous=True
    )


def _reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    target = [x.shape[axis] if dim == 0 and not allowzero else dim for axis, dim in enumerate(dims(shape))]
    return sh.reshape(x, target)


def _require(understood: Any, reason: str) -> None:
    if not understood:
        raise UnsupportedError(reason)


def _flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return sh.reshape(x, [sh.volume(x.shape[:axis]), sh.volume(x.shape[axis:])])


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    limits = list(zip(_dims(starts), _dims(ends), strict=True))
    chosen = range(len(limits)) if axes is None else _ints(axes)
    for axis, (start, end), step in zip(chosen, limits, _ints(steps) or [1] * len(limits), strict=True):
        if step < 0:  # here the specification differs from numpy, and onnxruntime from the specification
            _require(pinned(end) < 2**31 - 1, "slices backwards to the far end, where runtimes differ")
            start = max(pinned(start), -pinned(x.shape[axis]))
        x = sh.narrow(x, axis, start, end, step)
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
    _require(mode == "constant", f"pads in {mode} mode, which has no rule")
    chosen = range(x.rank) if axes is None else _ints(axes)
    widths = np.reshape(_ints(pads), (2, -1)).T.tolist()
    for axis, (before, after) in zip(chosen, widths, strict=True):
        x = sh.pad(x, x.axis(axis), before, after, 0 if value is None else numbers(lift(value)).item())
    return x


def _div(a: Tensor, b: Tensor) -> Tensor:
    return ar.div(a, b) if a.kind == "float" else ar.divide_whole(a, b, "trunc")


def _pow(x: Tensor, exponent: Tensor) -> Tensor:
    whole = x.kind == "int" and np.isin(numbers(exponent), range(4)).all()
    return ar.relabel(ar.power(x, exponent), "int") if whole else ar.power(x, exponent)


def _range(*limits: Tensor, stash_type: int = 1) -> Tensor:
    return sh.arange(*(limit.value.item() for limit in limits))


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
    product = ar.matmul(sh.swap(a, -2, -1) if transA and a.rank > 1 else a, sh.swap(b, 0, 1) if transB else b)
    product = product if alpha == 1 else ar.mul(product, alpha)
    return product if c is None or not beta else ar.add(product, ar.mul(c, beta))


def _is_padded(kernel: Any, auto_pad: str, pads: Any) -> bool:
    return any(pads) or (auto_pad not in ("", "NOTSET", "VALID") and any(width != 1 for width in kernel))


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    auto_pad: str = "",
    pads: Any = (),
    strides: Any = (),
    dilations: Any = (),
) -> Tensor:
    plain = {*strides, *dilations} <= {1} and not _is_padded(weight.shape[2:], auto_pad, pads)
    return layers.convolution(x, weight, bias, group, plain)


def _pool(
    kind: str,
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str = "",
    pads: Any = (),
    strides: Any = (),
    dilations: Any = (),
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
) -> Any:
    """The last three attributes change nothing when each window is one entry or a whole unpadded axis."""
    unusual = _is_padded(kernel_shape, auto_pad, pads) or not set(dilations) <= {1}
    y = layers.window_pool(kind, x, kernel_shape, strides or [1] * len(kernel_shape), unusual)
    return y, ar.choice(x, y.shape)


def _global_pool(kind: str, x: Tensor) -> Tensor:
    return ar.reduce(kind, x, range(2, x.rank), True) if x.rank > 2 else x


def _batch_normalization(
    x: Tensor,
    *statistics: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    num_outputs: int,
) -> Tensor:
    if training_mode or num_outputs > 1:
        return layers.in_training(x, "BatchNorm")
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
    stash_type: int = 1,
) -> Tensor:
    note_precision(onnx.helper.tensor_dtype_to_np_dtype(stash_type))
    return layers.affine(layers.standardize(x, range(x.axis(axis), x.rank), epsilon, centre), scale, bias)


def _lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    """A vector of norm 0 gives 0. No other norm is below the floor that does this."""
    _require(p in (1, 2), f"normalises by a {p}-norm, which has no rule")
    norm = _reduce_l1(x, [axis]) if p == 1 else _reduce("norm", x, [axis])
    return ar.div(x, ar.clip(norm, np.finfo(float).smallest_subnormal, None))


def _dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = None, *, seed: int = 0) -> Tensor:
    active = training_mode is not None and numbers(training_mode).any()
    if active and (ratio is None or numbers(lift(ratio)).any()):
        return layers.in_training(x, "Dropout")
    return x


def _reduce(
    kind: str, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Tensor:
    if noop_with_empty_axes and not _ints(axes):
        return ar.unary("abs", x) if kind == "norm" else x
    return ar.reduce(kind, x, _ints(axes), bool(keepdims))


def _reduce_l1(x: Tensor, *axes: Any, **attributes: Any) -> Tensor:
    return _reduce("sum", ar.unary("abs", x), *axes, **attributes)


def _arg_extreme(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return ar.choice(x, ar.reduce("max", x, [axis], bool(keepdims)).shape)


def _softmax(log: bool, x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    """Before opset 13, softmax runs over all the axes from `axis` on."""
    if opset >= 13:
        return ar.softmax(x, -1 if axis is None else axis, log)
    axis = x.axis(1 if axis is None else axis)
    return sh.reshape(ar.softmax(sh.reshape(x, [*x.shape[:axis], -1]), -1, log), x.shape)


_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}
_SCATTERS = {"none": "assign", "add": "sum", "mul": "product", "max": "max", "min": "min"}


def _scatter_elements(
    x: Tensor, index: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return layers.scatter_along(axis, _SCATTERS[reduction], x, index, updates)


def _scatter_nd(x: Tensor, index: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    _require(index.shape[1:] == (1,), "writes into part of a tensor, which has no rule")
    return ar.scatter(_SCATTERS[reduction], x, sh.reshape(index, [-1, *[1] * (x.rank - 1)]), updates)


def _gather_nd(x: Tensor, index: Tensor, *, batch_dims: int = 0) -> Tensor:
    _require(not batch_dims and index.shape[-1] == 1, "picks entries by computed indices")
    return sh.take(x, sh.squeeze(index, [-1]), 0)


def _along(values: Any, x: Tensor, axis: int) -> Any:
    """Quantisation parameters, shaped to run along `axis`."""
    if values is None or not values.rank:
        return 0 if values is None else values
    return sh.reshape(values, [-1, *[1] * (x.rank - 1 - x.axis(axis))])


def _dequantize(x: Tensor, scale: Tensor, zero: Any = None, *, axis: int = 1, block_size: int = 0) -> Tensor:
    _require(not block_size, "dequantises in blocks, which has no rule")
    return ar.mul(ar.sub(x, _along(zero, x, axis)), _along(scale, x, axis))


def _activation(kind: str, **defaults: float) -> Rule:
    def rule(x: Tensor, **given: float) -> Tensor:
        _require(given.keys() <= defaults.keys(), "has an attribute with no rule")
        return ar.unary(kind, x, *{**defaults, **given}.values())

    return rule


def _positive(alpha: float) -> float:
    _require(alpha > 0, "has an alpha that is not positive, which has no rule")
    return alpha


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
    "CastLike": lambda x, like, **attributes: _cast(x, **attributes),
    "Ceil": lambda x: ar.mul(ar.unary("floor", ar.mul(x, -1)), -1),
    "Celu": lambda x, alpha=1.0: ar.mul(ar.unary("elu", ar.div(x, _positive(alpha)), 1), alpha),
    "Clip": lambda x, min=None, max=None: ar.clip(x, min, max),
    "Concat": lambda *parts, axis: sh.concat(parts, axis),
    "ConcatFromSequence": lambda parts, axis, new_axis=0: (sh.stack if new_axis else sh.concat)(parts, axis),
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
    "GatherElements": lambda x, index, axis=0: layers.gather_elements(x, index, axis),
    "GatherND": _gather_nd,
    "Gelu": lambda x, approximate="none": ar.unary(_GELUS[approximate], x),
    "Gemm": _gemm,
    "GlobalAveragePool": partial(_global_pool, "mean"),
    "GlobalMaxPool": partial(_global_pool, "max"),
    "Greater": lambda a, b: ar.binary("lt", b, a),
    "GreaterOrEqual": lambda a, b: ar.binary("le", b, a),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: layers.hard_sigmoid(x, alpha, beta),
    "HardSwish": _activation("hardswish"),
    "Identity": lambda x: (x,),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: layers.group_norm(x, x.shape[1], w, b, epsilon),
    "IsInf": lambda x, detect_negative=1, detect_positive=1: layers.never(x),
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
    "Pow": _pow,
    "RMSNormalization": partial(_layer_norm, False),
    "Range": _range,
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
    "SequenceEmpty": lambda dtype=1: ([],),
    "SequenceInsert": _insert,
    "SequenceLength": lambda sequence: constant(len(sequence)),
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
    "Swish": lambda x, alpha=1.0: ar.unary("silu", x, _positive(alpha)),
    "Tanh": _activation("tanh"),
    "Tile": lambda x, repeats: sh.tile(x, dims(repeats)),
    "TopK": lambda x, k, axis=-1, largest=1, sorted=1: layers.top_k(x, _dims(k)[0], axis, largest, sorted),
    "Transpose": lambda x, perm=None: sh.transpose(x, perm or range(x.rank)[::-1]),
    "Unsqueeze": lambda x, axes: sh.unsqueeze(x, _ints(axes)),
    "Where": ar.where,
    "Xor": ar.differ,
}

_MOVES = "Concat Expand Flatten Gather Identity Pad Reshape Shape Size Slice Split Squeeze Tile Transpose"
_COMPARES = "Equal Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax ReduceMin Where"
KEEPS_VALUES = (*_MOVES.split(), *_COMPARES.split(), "Cast", "CastLike", "DequantizeLinear", "Unsqueeze")
"""The rules that hold for every type of number, since they do no arithmetic in it."""
TAKES_OPSET = ("Softmax", "LogSoftmax")
TAKES_OUTPUT_COUNT = ("Split", "BatchNormalization")
JUMPS = ("Quantize", "Integer", "QLinear", "Hardmax", "NonZero", "Compress", "Unique", "OneHot", "Threshold")
"""An operator without a rule is known to be discontinuous if its name holds one of these."""
