"""Primitives that compute. Truth values are the numbers 0 and 1. Constants are folded."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from setaudit.model.graph import size as sizes
from setaudit.model.graph.shaping import broadcast_shapes, expand, reshape, squeeze, unsqueeze, volume
from setaudit.model.graph.size import Dim, Size, traced
from setaudit.model.graph.tensor import Kind, Tensor, constant, dims, lift, numbers, opaque
from setaudit.model.graph.trace import UnsupportedError
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import BINARY, REDUCTIONS
from setaudit.network.functions import FUNCTIONS

_TESTS = ("eq", "lt", "le")

ON_SIZES: dict[str, Callable[[Dim, Dim], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "max": sizes.maximum,
    "min": sizes.minimum,
    "eq": sizes.equal,
    "lt": sizes.less,
    "le": lambda a, b: not sizes.less(b, a),
    "floor_divide": sizes.floor_divide,
    "trunc_divide": sizes.truncated_divide,
}


def _is_plain(x: Tensor) -> bool:
    return x.is_constant and x.value.dtype != object


def _is_whole(x: Tensor) -> bool:
    if not x.is_constant or x.kind != "float":
        return x.is_constant
    plain = x.value if _is_plain(x) else np.array([one for one in x.value.flat if not isinstance(one, Size)])
    return bool(np.all(np.isfinite(plain) & (plain == np.trunc(plain))))


def _on_sizes(kind: str, a: Tensor, b: Tensor, result: Kind) -> Tensor:
    left, right = (np.array(dims(x), dtype=object).reshape(x.value.shape) for x in (a, b))
    return constant(np.frompyfunc(ON_SIZES[kind], 2, 1)(left, right), result)


def binary(kind: str, left: Any, right: Any) -> Tensor:
    """`kind` is one of `net.ops.Binary`'s."""
    a, b = lift(left), lift(right)
    result: Kind = "float" if kind == "div" or "float" in (a.kind, b.kind) else "int"
    if kind in _TESTS or (a.kind == b.kind == "bool" and kind in ("mul", "max", "min")):
        result = "bool"
    if kind == "add" and a.kind == b.kind == "bool":
        return binary("max", a, b)
    with np.errstate(all="ignore"):
        if _is_plain(a) and _is_plain(b):
            exact = [x.value.astype(np.int64) if x.kind == "bool" else x.value for x in (a, b)]
            return constant(BINARY[kind](NUMPY, *exact), result)
        # A float size that meets anything but whole-number arithmetic stays in the graph as a count.
        shaping = "float" not in (a.kind, b.kind) or kind in ("add", "sub", "mul")
        if shaping and kind in ON_SIZES and _is_whole(a) and _is_whole(b):
            return _on_sizes(kind, a, b, result)
    return Tensor("binary", (a, b), broadcast_shapes(a.shape, b.shape), result, {"kind": kind})


def add(a: Any, b: Any) -> Tensor:
    """`a + b`."""
    return binary("add", a, b)


def sub(a: Any, b: Any) -> Tensor:
    """`a - b`."""
    return binary("sub", a, b)


def mul(a: Any, b: Any) -> Tensor:
    """`a * b`."""
    return binary("mul", a, b)


def div(a: Any, b: Any) -> Tensor:
    """`a / b`, never rounded."""
    return binary("div", a, b)


def divide_whole(left: Any, right: Any, rounding: str) -> Tensor:
    """The quotient rounded by `floor` or `trunc`."""
    a, b = lift(left), lift(right)
    kind: Kind = "float" if "float" in (a.kind, b.kind) else "int"
    if kind == "int" and a.is_constant and b.is_constant:
        return _on_sizes(f"{rounding}_divide", a, b, kind)
    return relabel(unary(rounding, div(a, b)), kind)


def remainder(a: Any, b: Any, rounding: str) -> Tensor:
    """What `divide_whole` leaves over."""
    if _is_plain(lift(b)) and not np.isfinite(lift(b).value).all():
        raise UnsupportedError("takes a remainder by a number that is not finite")
    return sub(a, mul(divide_whole(a, b, rounding), b))


def negate(x: Any) -> Tensor:
    """Logical not."""
    return relabel(sub(1, cast(lift(x), "bool")), "bool")


def differ(a: Any, b: Any) -> Tensor:
    """`a != b`."""
    return negate(binary("eq", a, b))


def unary(kind: str, x: Tensor, *params: Any) -> Tensor:
    """`kind` is one of `net.functions.FUNCTIONS`. Parameters are numbers or constants."""
    arrays = [numbers(lift(param)).astype(np.float64) for param in params]
    result: Kind = x.kind if kind in ("abs", "relu", "sign") else "float"
    if kind == "abs" and x.is_constant and not _is_plain(x):
        return binary("max", x, mul(x, -1))
    if _is_plain(x):
        with np.errstate(all="ignore"):
            return constant(FUNCTIONS[kind].apply(NUMPY, x.value.astype(np.float64), *arrays), result)
    shape = broadcast_shapes(x.shape, *[array.shape for array in arrays])
    return Tensor("unary", (x, *map(constant, arrays)), shape, result, {"kind": kind})


def power(x: Any, exponent: Any) -> Tensor:
    """`x ** exponent`, for a constant exponent or a positive constant `x`."""
    x, exponent = lift(x), lift(exponent)
    if _is_plain(exponent):
        return unary("power", x, exponent)
    if not (x.is_constant and np.all(numbers(x) > 0)):
        raise UnsupportedError("raises a number that may not be positive to a computed power")
    return unary("exp", mul(exponent, np.log(numbers(x))))


def clip(x: Tensor, low: Any, high: Any) -> Tensor:
    """`min(max(x, low), high)`; either limit may be None."""
    x = x if low is None else binary("max", x, low)
    return x if high is None else binary("min", x, high)


def where(condition: Tensor, left: Any, right: Any) -> Tensor:
    """`left` where the condition holds, else `right`."""
    a, b = lift(left), lift(right)
    kind: Kind = "float" if "float" in (a.kind, b.kind) else a.kind if a.kind == b.kind else "int"
    if condition.is_constant and a.is_constant and b.is_constant:
        return constant(np.where(numbers(condition), a.value, b.value), kind)
    return Tensor("where", (condition, a, b), broadcast_shapes(condition.shape, a.shape, b.shape), kind)


def relabel(x: Tensor, kind: Kind) -> Tensor:
    """A new tensor with the same numbers, of this kind."""
    if x.is_constant:
        return constant(x.value, kind)
    return Tensor("copy", (x,), x.shape, kind)


def cast(x: Tensor, kind: Kind) -> Tensor:
    """`x` as another kind. Fractions are cut off towards 0."""
    if kind == "bool" and x.kind != "bool":
        return differ(x, 0)
    if kind == "int" and x.kind == "float" and not _is_whole(x) and not _holds_whole_numbers(x):
        x = unary("trunc", x)
    return relabel(x, kind)


def _holds_whole_numbers(x: Tensor) -> bool:
    if x.op in ("copy", "reshape", "transpose", "expand"):
        return x.inputs[0].kind != "float" or _holds_whole_numbers(x.inputs[0])
    return False


def reduce(kind: str, x: Tensor, axes: Sequence[int] | None, keep: bool) -> Tensor:
    """`kind` is `sum`, `mean`, `max`, `min`, `product`, `logsumexp` or `norm`. No axes means all."""
    chosen = sorted({x.axis(axis) for axis in axes}) if axes and x.rank else list(range(x.rank))
    result: Kind = "float" if kind in ("mean", "logsumexp", "norm") else x.kind
    result = "int" if (result, kind) == ("bool", "sum") else result
    shape = tuple(1 if axis in chosen else dim for axis, dim in enumerate(x.shape))
    if any(x.shape[axis] == 0 for axis in chosen) and kind not in ("sum", "product"):
        raise UnsupportedError("reduces an empty axis")
    if kind == "max" and volume(shape) == 1 and (last := _last_set_index(x)) is not None:
        reduced = expand(constant(last), shape)
    elif _is_plain(x) or (x.is_constant and kind in ("sum", "product")):
        value = x.value.astype(np.int64) if x.kind == "bool" else x.value
        for axis in reversed(chosen):
            value = np.asarray(REDUCTIONS[kind](NUMPY, value, axis))
        reduced = reshape(constant(value, result), shape)
    elif kind == "norm":
        reduced = power(reduce("sum", power(x, 2), chosen, True), 0.5)
    else:
        reduced = Tensor("reduce", (_in_order(x, chosen),), shape, result, {"kind": kind, "axes": chosen})
    return reduced if keep else squeeze(reduced, chosen)


def _last_set_index(x: Tensor) -> int | None:
    """The largest entry of a batch vector, which is known from the number of sets."""
    return _before(x, "reshape", "transpose", "expand").attrs.get("last_set")


def _before(x: Tensor, *moves: str) -> Tensor:
    """The tensor that `x` is made from by copies and these primitives. Adding zeros is an `expand`."""
    while True:
        if x.op == "copy" or x.op in moves:
            x = x.inputs[0]
        elif (
            x.op == "binary"
            and x.attrs["kind"] == "add"
            and "expand" in moves
            and any(map(_is_zero, x.inputs))
        ):
            x = x.inputs[_is_zero(x.inputs[0])]
        else:
            return x


def _is_zero(x: Tensor) -> bool:
    return _is_plain(x) and not x.value.any()


def variance(x: Tensor, axes: Sequence[int] | None, correction: float, keep: bool) -> Tensor:
    """The sum of squared deviations, over the count less `correction`."""
    squares = power(sub(x, reduce("mean", x, axes, True)), 2)
    if not correction:
        return reduce("mean", squares, axes, keep)
    count = volume([x.shape[axis] for axis in axes] if axes else x.shape)
    return div(reduce("sum", squares, axes, keep), sub(count, correction))


def softmax(x: Tensor, axis: int, log: bool = False) -> Tensor:
    """Softmax along one axis, or its logarithm."""
    kind = "log_softmax" if log else "softmax"
    return Tensor("softmax", (x,), x.shape, "float", {"kind": kind, "axis": x.axis(axis)})


def sort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """The sorted values and their indices."""
    values = Tensor("sort", (x,), x.shape, x.kind, {"axis": x.axis(axis), "descending": descending})
    return values, choice(x, x.shape)


def in_any_order(x: Tensor, axis: int) -> Tensor:
    """The entries of `x` in an order that the runtime chooses. Only a reduction over them has a meaning."""
    reason = "returns its values in no set order"
    return opaque([x], x.shape, x.kind, reason, known_shape=True, shuffles=x.axis(axis))


def _in_order(x: Tensor, axes: Sequence[int]) -> Tensor:
    """What to reduce over these axes in place of `x`."""
    source = _before(x)
    return source.inputs[0] if source.attrs.get("shuffles") in axes else x


def choice(x: Tensor, shape: Sequence[Dim], ranks: tuple[int, bool] | None = None) -> Tensor:
    """Indices that were chosen by comparing the entries of `x`.

    For those of a sorted top-k, `ranks` is its axis, and whether the largest come first.
    """
    reason = "makes a hard choice (TopK, sort or argmax indices)"
    return opaque([x], shape, "int", reason, discontinuous=True, known_shape=True, ranks=ranks)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """numpy's `matmul`."""
    if _is_plain(a) and _is_plain(b):
        return constant(a.value @ b.value)
    if a.rank == 1:
        return squeeze(matmul(unsqueeze(a, [0]), b), [-2 if b.rank > 1 else -1])
    if b.rank == 1:
        return squeeze(matmul(a, unsqueeze(b, [1])), [-1])
    if traced(a.shape[-1]) != traced(b.shape[-2]):
        raise UnsupportedError("has inputs whose shapes do not fit together")
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return Tensor("matmul", (a, b), shape, "float")


def scatter(kind: str, base: Tensor, index: Tensor, source: Tensor, include_base: bool = True) -> Tensor:
    """Reduce the rows of `source` into the rows of `base` that `index` (broadcast to `source`) names.

    `kind` is a reduction, or `assign`.
    """
    if broadcast_shapes(index.shape, source.shape)[1:] != base.shape[1:]:
        raise UnsupportedError("writes into part of a tensor, which has no rule")
    if _is_primed(kind, base, index, source):
        base = _before(base).inputs[0]
    attrs = {"kind": kind, "include_base": include_base and kind != "assign"}
    return Tensor("scatter", (base, index, source), base.shape, base.kind, attrs)


def _is_primed(kind: str, base: Tensor, index: Tensor, source: Tensor) -> bool:
    """Whether `base` is a max pool, by the same batch vector, of the least entry of all of `source`.

    torch_geometric starts a max pool so, and a min pool likewise. No set's own maximum is below that entry.
    """
    first = _before(base)
    if (
        kind not in ("max", "min")
        or first.op != "scatter"
        or first.attrs != {"kind": kind, "include_base": True}
    ):
        return False
    rows, fill = (_before(x, "reshape", "transpose", "expand") for x in first.inputs[1:])
    same_rows = rows is _before(index, "reshape", "transpose", "expand") and _last_set_index(rows) is not None
    opposite = (
        fill.op == "reduce" and {fill.attrs["kind"], kind} == {"max", "min"} and volume(fill.shape) == 1
    )
    return same_rows and opposite and _before(fill.inputs[0], "reshape") is _before(source, "reshape")
