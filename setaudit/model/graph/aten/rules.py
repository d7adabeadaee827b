"""One rule per ATen operator: the first argument by position, the others by their names in the schema.

A rule names every argument that it understands, so an overload with any other argument is declined.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.aten import modules
from setaudit.model.graph.aten.values import kind_of_type
from setaudit.model.graph.size import Dim, exact_quotient, pinned
from setaudit.model.graph.tensor import Tensor, constant, lift
from setaudit.model.graph.trace import UnsupportedError

Rule = Callable[..., Any]


def _axes(dim: Any) -> list[int] | None:
    return [dim] if isinstance(dim, int) else dim


def _to(x: Tensor, dtype: Any = None, other: Tensor | None = None) -> Tensor:
    return ar.cast(x, other.kind if other else kind_of_type(dtype) or x.kind)


def _full(size: Sequence[Dim], fill_value: Any, dtype: Any = None) -> Tensor:
    value = lift(fill_value)
    return sh.expand(ar.cast(value, kind_of_type(dtype) or value.kind), size)


def _full_like(x: Tensor, fill_value: Any, dtype: Any = None, size: Any = None) -> Tensor:
    return sh.expand(
        ar.cast(lift(fill_value), kind_of_type(dtype) or x.kind), x.shape if size is None else size
    )


def _arange(first: Any, end: Any = None, step: Any = 1, dtype: Any = None) -> Tensor:
    limits = [lift(one).value.item() for one in ((0, first, step) if end is None else (first, end, step))]
    if any(isinstance(limit, float) and limit % 1 for limit in limits):
        raise UnsupportedError("counts in fractions, which has no rule")
    return _to(sh.arange(*limits), dtype)


def _view(x: Tensor, size: Any = None, shape: Any = None) -> Tensor:
    return sh.reshape(x, shape if size is None else size)


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    start, end = x.axis(start_dim), x.axis(end_dim) + 1
    return sh.reshape(x, [*x.shape[:start], sh.volume(x.shape[start:end]), *x.shape[end:]])


def _unflatten(x: Tensor, dim: int, sizes: Sequence[Dim]) -> Tensor:
    return sh.reshape(x, [*x.shape[: x.axis(dim)], *sizes, *x.shape[x.axis(dim) + 1 :]])


def _split(x: Tensor, split_size: Any = None, split_sizes: Any = None, dim: int = 0) -> list[Tensor]:
    lengths = split_size if split_sizes is None else split_sizes
    return sh.split(x, dim, lengths) if isinstance(lengths, list) else sh.split_evenly(x, dim, lengths)


def _chunk(x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return sh.split_evenly(x, dim, exact_quotient(x.shape[dim], chunks) or -(-pinned(x.shape[dim]) // chunks))


def _select(x: Tensor, dim: int, index: Dim) -> Tensor:
    return sh.take(x, constant(index), dim)


def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if [(axis, index.kind) for axis, index in given] == [(0, "int"), (1, "int")] and _is_top_k(given[1][1]):
        rows = sh.reshape(x, [sh.volume(x.shape[:2]), *x.shape[2:]])
        return sh.take(rows, ar.add(given[1][1], ar.mul(given[0][1], constant(x.shape[1]))), 0)
    if len(given) != 1 or given[0][1].kind == "bool":
        raise UnsupportedError("picks entries by computed indices", discontinuous=given[0][1].kind == "bool")
    return sh.take(x, given[0][1], given[0][0])


def _is_top_k(index: Tensor) -> bool:
    """Such indices are never negative, so they can count on through flattened rows."""
    while index.op in ("copy", "narrow", "reshape", "transpose"):
        index = index.inputs[0]
    return bool(index.attrs.get("ranks"))


def _index_put(
    x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`x[mask] = number`."""
    mask, *others = indices
    if others or mask is None or mask.kind != "bool" or accumulate or sh.volume(values.shape) != 1:
        raise UnsupportedError("writes into part of a tensor, which has no rule")
    return ar.where(sh.reshape(mask, [*mask.shape, *[1] * (x.rank - mask.rank)]), sh.reshape(values, []), x)


def _pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tensor:
    if mode != "constant":
        raise UnsupportedError(f"pads in {mode} mode, which has no rule")
    for count, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        x = sh.pad(x, x.rank - 1 - count, pinned(before), pinned(after), value or 0)
    return x


def _scaled(kind: str, x: Any, other: Any, alpha: Any = 1) -> Tensor:
    return ar.binary(kind, x, other if alpha == 1 else ar.mul(other, alpha))


def _div(x: Any, other: Any, rounding_mode: str | None = None) -> Tensor:
    return ar.divide_whole(x, other, rounding_mode) if rounding_mode else ar.div(x, other)


def _logical(kind: str, x: Tensor, other: Any) -> Tensor:
    return ar.binary(kind, ar.cast(x, "bool"), ar.cast(lift(other), "bool"))


def _bitwise(rule: Rule) -> Rule:
    def checked(x: Tensor, **others: Any) -> Tensor:
        if any(lift(one).kind != "bool" for one in (x, *others.values())):
            raise UnsupportedError("works on the bits of integers", discontinuous=True)
        return rule(x, **others)

    return checked


def _reduce(kind: str, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    if not x.rank:
        return _reduce(kind, sh.reshape(x, [1]), dtype=dtype)
    return ar.reduce(kind, x if dtype is None else _to(x, dtype), _axes(dim), keepdim)


def _extreme(kind: str, x: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None) -> Any:
    if other is not None:
        return ar.binary(kind, x, other)
    values = _reduce(kind, x, dim, keepdim)
    return values if dim is None else (values, ar.choice(x, values.shape))


def _variance(
    x: Tensor, dim: Any = None, unbiased: bool = True, correction: Any = None, keepdim: bool = False
) -> Tensor:
    return ar.variance(x, _axes(dim), int(unbiased) if correction is None else correction, keepdim)


def _norm(
    x: Tensor, p: Any = None, ord: Any = None, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """The norm of the entries along `dim`, taken as one vector."""
    order = next((one for one in (p, ord) if one is not None), 2)
    if order not in (1, 2, math.inf):
        raise UnsupportedError(f"takes a {order}-norm, which has no rule")
    if order == 2:
        return _reduce("norm", x, dim, keepdim, dtype)
    return _reduce("sum" if order == 1 else "max", ar.unary("abs", x), dim, keepdim, dtype)


def _matrix_norm(x: Tensor, ord: Any, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    if ord == "fro":
        return _reduce("norm", x, dim, keepdim, dtype)
    if ord not in (1, math.inf):
        raise UnsupportedError(f"takes the matrix norm of order {ord}, which has no rule")
    sums = _norm(x, 1, dim=dim[0 if ord == 1 else 1], keepdim=True, dtype=dtype)
    return _reduce("max", sums, dim, keepdim)


def _linalg_norm(x: Tensor, ord: Any, dim: Any, keepdim: bool, dtype: Any) -> Tensor:
    """An order with two axes means a matrix norm."""
    axes = _axes(dim) or list(range(x.rank))
    if ord is not None and len(axes) == 2:
        return _matrix_norm(x, ord, axes, keepdim, dtype)
    return _norm(x, ord, dim=dim, keepdim=keepdim, dtype=dtype)


def _softmax(log: bool, x: Tensor, dim: int, dtype: Any = None, half_to_float: bool = False) -> Tensor:
    return ar.softmax(x if dtype is None else _to(x, dtype), dim, log)


def _power(x: Any, exponent: Any) -> Tensor:
    base, power = lift(x), lift(exponent)
    if "float" not in (base.kind, power.kind) and not np.all(power.value >= 0):
        raise UnsupportedError("divides whole numbers", discontinuous=True)
    return ar.power(base, power)


def _nan_to_num(x: Tensor, nan: Any, posinf: Any, neginf: Any) -> Tensor:
    """`x` itself where it is known to be finite, and opaque elsewhere."""
    return ar.where(layers.never(x), ar.cast(lift(nan or 0), x.kind), x)


def _with_mean(rule: Rule) -> Rule:
    def both(x: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> tuple[Tensor, Tensor]:
        return rule(x, dim=dim, keepdim=keepdim, **options), _reduce("mean", x, dim, keepdim)

    return both


def _deviation(x: Tensor, **options: Any) -> Tensor:
    return ar.power(_variance(x, **options), 0.5)


def _cosine_similarity(x: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    units = [ar.div(one, ar.clip(_reduce("norm", one, dim, True), eps, None)) for one in _broadcast([x, x2])]
    return _reduce("sum", ar.mul(*units), dim)


def _bincount(x: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    bins = max(minlength, _reduce("max", x).value.item() + 1)
    counted = sh.fill(x.shape, 1) if weights is None else weights
    return _scatter(sh.fill([bins], 0, counted.kind), 0, x, counted)


def _median(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    middle = (pinned(x.shape[dim]) - 1) // 2
    values = sh.take(ar.sort(x, dim, False)[0], constant([middle] if keepdim else middle), dim)
    return values, ar.choice(x, values.shape)


def _cdist(x: Tensor, x2: Tensor, p: float = 2, compute_mode: Any = None) -> Tensor:
    return _norm(ar.sub(sh.unsqueeze(x, [-2]), sh.unsqueeze(x2, [-3])), p, dim=-1)


_SCATTERS = {"sum": "sum", "add": "sum", "mean": "mean", "amax": "max", "amin": "min", "prod": "product"}


def _accumulate(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str = "sum", include_self: bool = True
) -> Tensor:
    if x.kind == "bool" or (reduce == "mean" and x.kind == "int"):
        raise UnsupportedError("rounds what it scatters to whole numbers or truth values", discontinuous=True)
    return layers.scatter_along(dim, _SCATTERS[reduce], x, index, source, include_self)


def _scatter(x: Tensor, dim: int, index: Tensor, src: Tensor, **reduction: Any) -> Tensor:
    """torch does not broadcast the index: it leaves out the entries of `src` that have none."""
    beside = [axis for axis in range(x.rank) if axis != x.axis(dim)]
    if index.shape != src.shape or any(x.shape[axis] != src.shape[axis] for axis in beside):
        raise UnsupportedError("scatters only a part of its source, which has no rule")
    return _accumulate(x, dim, index, src, **reduction)


def _index_add(
    x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1, **reduction: Any
) -> Tensor:
    column = sh.reshape(index, [-1 if axis == x.axis(dim) else 1 for axis in range(x.rank)])
    return _accumulate(x, dim, column, source if alpha == 1 else ar.mul(source, alpha), **reduction)


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    if input_scale != 1:
        raise UnsupportedError("is an ELU with an input scale, which has no rule")
    return ar.unary("elu", x, alpha) if scale == 1 else ar.unary("selu", x, alpha, scale)


def _softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = ar.mul(x, beta)
    return ar.where(ar.binary("lt", threshold, scaled), x, ar.div(ar.unary("softplus", scaled), beta))


def _glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = _chunk(x, 2, dim)
    return ar.mul(values, ar.unary("sigmoid", gates))


def _broadcast(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [sh.expand(x, sh.broadcast_shapes(*(one.shape for one in tensors))) for x in tensors]


_SAME = ("alias", "clone", "contiguous", "cpu", "detach", "lift_fresh_copy")
_PLAIN = "abs atan cos erf exp floor hardswish log mish relu sigmoid sign sin tanh trunc"

RULES: dict[str, Rule] = {
    **{name: partial(ar.unary, name) for name in _PLAIN.split()},
    **modules.RULES,
    **dict.fromkeys(_SAME, lambda x: x),
    **dict.fromkeys(["bitwise_and", "__and__"], _bitwise(partial(_logical, "mul"))),
    **dict.fromkeys(["bitwise_or", "__or__"], _bitwise(partial(_logical, "max"))),
    **dict.fromkeys(["cat", "concat", "concatenate"], lambda parts, dim=0: sh.concat(parts, dim)),
    **dict.fromkeys(
        ["clamp", "clip", "clamp_min", "clamp_max"], lambda x, min=None, max=None: ar.clip(x, min, max)
    ),
    **dict.fromkeys(["constant_pad_nd", "pad"], _pad),
    **dict.fromkeys(["index_add", "index_reduce"], _index_add),
    **dict.fromkeys(["linalg_vector_norm", "norm", "frobenius_norm"], _norm),
    **dict.fromkeys(["log_softmax", "_log_softmax"], partial(_softmax, True)),
    **dict.fromkeys(["matmul", "mm", "bmm", "mv"], lambda x, **right: ar.matmul(x, *right.values())),
    **dict.fromkeys(["reshape", "view", "_unsafe_view"], _view),
    **dict.fromkeys(["scatter_add", "scatter_reduce"], _scatter),
    **dict.fromkeys(["softmax", "_softmax", "_safe_softmax"], partial(_softmax, False)),
    **dict.fromkeys(["split", "split_with_sizes"], _split),
    **dict.fromkeys(["to", "_to_copy", "type_as"], _to),
    **dict.fromkeys(["view_as", "reshape_as"], lambda x, other: sh.reshape(x, other.shape)),
    "add": partial(_scaled, "add"),
    "addmm": lambda x, mat1, mat2, beta=1, alpha=1: _scaled(
        "add", ar.mul(x, beta), ar.matmul(mat1, mat2), alpha
    ),
    "all": lambda x, **axes: _reduce("min", ar.cast(x, "bool"), **axes),
    "amax": partial(_reduce, "max"),
    "amin": partial(_reduce, "min"),
    "any": lambda x, **axes: _reduce("max", ar.cast(x, "bool"), **axes),
    "arange": _arange,
    "argmax": lambda x, **axes: ar.choice(x, _reduce("max", x, **axes).shape),
    "argmin": lambda x, **axes: ar.choice(x, _reduce("max", x, **axes).shape),
    "argsort": lambda x, dim, descending, stable=None: ar.choice(x, x.shape),
    "baddbmm": lambda x, batch1, batch2, beta=1, alpha=1: _scaled(
        "add", ar.mul(x, beta), ar.matmul(batch1, batch2), alpha
    ),
    "bincount": _bincount,
    "bitwise_not": _bitwise(ar.negate),
    "broadcast_tensors": _broadcast,
    "cdist": _cdist,
    "ceil": lambda x: ar.mul(ar.unary("floor", ar.mul(x, -1)), -1),
    "celu": lambda x, alpha=1: ar.mul(ar.unary("elu", ar.div(x, alpha), 1), alpha),
    "chunk": _chunk,
    "copy": lambda x, src: sh.expand(ar.cast(src, x.kind), x.shape),
    "cosine_similarity": _cosine_similarity,
    "div": _div,
    "einsum": lambda equation, tensors, path=None: layers.einsum(equation, tensors),
    "elu": _elu,
    "eq": lambda x, other: ar.binary("eq", x, other),
    "expand": lambda x, size, implicit=False: sh.expand(x, [1 if dim == -1 else dim for dim in size]),
    "expand_as": lambda x, other: sh.expand(x, other.shape),
    "expm1": lambda x: ar.sub(ar.unary("exp", x), 1),
    "fill": lambda x, value: _full_like(x, value),
    "flatten": _flatten,
    "floor_divide": partial(_div, rounding_mode="floor"),
    "full": _full,
    "full_like": _full_like,
    "gather": lambda x, dim, index: layers.gather_elements(x, index, dim),
    "ge": lambda x, other: ar.binary("le", other, x),
    "gelu": lambda x, approximate="none": ar.unary("gelu_tanh" if approximate == "tanh" else "gelu", x),
    "glu": _glu,
    "gt": lambda x, other: ar.binary("lt", other, x),
    "hardsigmoid": lambda x: layers.hard_sigmoid(x, 1 / 6, 0.5),
    "hardtanh": lambda x, min_val=-1, max_val=1: ar.clip(x, min_val, max_val),
    "index": _index,
    "index_put": _index_put,
    "index_select": lambda x, dim, index: sh.take(x, index, dim),
    "isinf": layers.never,
    "isnan": layers.never,
    "le": lambda x, other: ar.binary("le", x, other),
    "leaky_relu": lambda x, negative_slope=0.01: ar.unary("leaky_relu", x, negative_slope),
    "linalg_matrix_norm": _matrix_norm,
    "linalg_norm": _linalg_norm,
    "log1p": lambda x: ar.unary("log", ar.add(x, 1)),
    "log_sigmoid": lambda x: ar.mul(ar.unary("softplus", ar.mul(x, -1)), -1),
    "logical_and": partial(_logical, "mul"),
    "logical_not": ar.negate,
    "logical_or": partial(_logical, "max"),
    "logsumexp": partial(_reduce, "logsumexp"),
    "lt": lambda x, other: ar.binary("lt", x, other),
    "masked_fill": lambda x, mask, value: ar.where(mask, ar.cast(lift(value), x.kind), x),
    "max": partial(_extreme, "max"),
    "maximum": partial(_extreme, "max"),
    "mean": partial(_reduce, "mean"),
    "median": _median,
    "min": partial(_extreme, "min"),
    "minimum": partial(_extreme, "min"),
    "movedim": lambda x, source, destination: sh.move(x, source, destination),
    "mT": lambda x: sh.swap(x, -1, -2),
    "mul": lambda x, other: ar.mul(x, other),
    "nan_to_num": _nan_to_num,
    "narrow": lambda x, dim, start, length: sh.narrow(x, dim, start, start + length or None),
    "ne": lambda x, other: ar.differ(x, other),
    "neg": lambda x: ar.mul(x, -1),
    "new_full": _full_like,
    "new_ones": partial(_full_like, fill_value=1),
    "new_zeros": partial(_full_like, fill_value=0),
    "numpy_T": lambda x: sh.transpose(x, range(x.rank)[::-1]),
    "ones": partial(_full, fill_value=1.0),
    "ones_like": partial(_full_like, fill_value=1),
    "permute": lambda x, dims: sh.transpose(x, dims),
    "pow": _power,
    "prelu": lambda x, weight: ar.unary("leaky_relu", x, layers.per_channel(weight, x)),
    "prod": partial(_reduce, "product"),
    "reciprocal": lambda x: ar.power(x, -1),
    "relu6": lambda x: ar.clip(x, 0, 6),
    "remainder": lambda x, other: ar.remainder(x, other, "floor"),
    "repeat": lambda x, repeats: sh.tile(x, repeats),
    "round": lambda x, decimals=0: ar.div(ar.unary("round", ar.mul(x, 10**decimals)), 10**decimals),
    "rsqrt": lambda x: ar.power(x, -0.5),
    "rsub": lambda x, other, alpha=1: _scaled("sub", other, x, alpha),
    "scalar_tensor": lambda value, dtype: _full([], ar.cast(lift(value), "float"), dtype),
    "select": _select,
    "selu": lambda x: ar.unary("selu", x, 1.6732631921768188, 1.0507010221481323),
    "silu": lambda x: ar.unary("silu", x, 1),
    "slice": lambda x, dim=0, start=None, end=None, step=1: sh.narrow(x, dim, start, end, step),
    "softplus": _softplus,
    "sort": lambda x, dim=-1, descending=False, stable=None: ar.sort(x, dim, descending),
    "sqrt": lambda x: ar.power(x, 0.5),
    "square": lambda x: ar.power(x, 2),
    "squeeze": lambda x, dim=None: sh.squeeze(x, _axes(dim)),
    "stack": lambda parts, dim=0: sh.stack(parts, dim),
    "std": _deviation,
    "std_mean": _with_mean(_deviation),
    "sub": partial(_scaled, "sub"),
    "sum": partial(_reduce, "sum"),
    "t": lambda x: sh.swap(x, 0, -1),
    "tensor": lambda data, dtype, requires_grad: _to(lift(data), dtype),
    "tile": lambda x, dims: sh.tile(x, dims),
    "topk": lambda x, k, dim=-1, largest=True, sorted=True: layers.top_k(x, k, dim, largest, sorted),
    "transpose": lambda x, dim0, dim1: sh.swap(x, dim0, dim1),
    "unbind": lambda x, dim=0: [_select(x, dim, index) for index in range(pinned(x.shape[dim]))],
    "unflatten": _unflatten,
    "unsqueeze": lambda x, dim: sh.unsqueeze(x, [dim]),
    "var": _variance,
    "var_mean": _with_mean(_variance),
    "where": lambda condition, **branches: ar.where(condition, *branches.values()),
    "zero": partial(_full_like, fill_value=0),
    "zeros": partial(_full, fill_value=0.0),
    "zeros_like": partial(_full_like, fill_value=0),
}

WITHOUT_EFFECT = frozenset(
    {"layout", "device", "pin_memory", "memory_format", "non_blocking", "copy"}  # where the values are kept
    | {"cudnn_enable", "cudnn_enabled", "benchmark", "deterministic", "allow_tf32"}  # GPU kernels
    | {"sparse", "sparse_grad", "scale_grad_by_freq", "momentum"}  # training
)
"""Arguments that change no operator's values, and that rules are not given."""

MOVES = frozenset(
    {*_SAME, "to", "_to_copy", "cat", "stack", "expand", "expand_as", "repeat", "select", "slice", "narrow"}
    | {"view", "reshape", "flatten", "squeeze", "unsqueeze", "permute", "transpose", "t"}
)
"""Operators that compute nothing, so that they have a rule for narrow integer types too."""

JUMPS = (
    "quantize",
    "histc",
    "bucketize",
    "nonzero",
    "unique",
    "one_hot",
    "shrink",
    "threshold",
    "masked_select",
)
"""An operator without a rule is known to be discontinuous if its name holds one of these."""
