"""The operators of TorchScript's Python subset: numbers, lists, and questions about a tensor's shape.

A number that depends on the set size is a `Size`; one that depends on the data stays a tensor.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import size as sizes
from setaudit.model.graph.aten.rules import RULES
from setaudit.model.graph.aten.values import leaves, tensors_in
from setaudit.model.graph.shaping import reshape, volume
from setaudit.model.graph.size import Size, pinned
from setaudit.model.graph.tensor import Tensor, lift
from setaudit.model.graph.trace import UnsupportedError

Rule = Callable[..., Any]
_UNKNOWN_TEXT = object()


def _snapshot(x: Tensor) -> Tensor:
    """A number is a copy: writing to the tensor that it came from, or went to, leaves it alone."""
    return ar.relabel(x, x.kind)


def _item(x: Any, convert: Callable[[Any], Any] = lambda value: value) -> Any:
    if isinstance(x, Tensor) and not x.is_constant:
        return _snapshot(reshape(x, []))
    value = x.value.item() if isinstance(x, Tensor) else x
    return value if isinstance(value, Size) else convert(value)


def _size(x: Tensor, dim: int | None = None) -> Any:
    return list(x.shape) if dim is None else x.shape[dim]


def _int(x: Any) -> Any:
    return ar.cast(_item(x), "int") if isinstance(x, Tensor) and not x.is_constant else _item(x, int)


def _arithmetic(name: str, plain: Rule, on_sizes: Rule | None, *operands: Any) -> Any:
    if not any(isinstance(one, Size | Tensor) for one in operands):
        return plain(*operands)
    if any(isinstance(one, list | str | None) for one in operands):
        return plain(*map(_known, operands))
    if on_sizes and all(isinstance(one, Size | int) for one in operands):
        return on_sizes(*operands)
    return RULES[name](*map(lift, operands))


def _known(value: Any) -> Any:
    """`value` as a plain Python value, for a use that a tensor or a size cannot stand in for."""
    if tensors_in(value) or value is _UNKNOWN_TEXT:
        raise UnsupportedError("branches on the data", discontinuous=True)
    return pinned(value) if isinstance(value, Size) else value


def _format(text: str, *values: Any) -> Any:
    plain = all(isinstance(one, str | int) for one in values) and text.count("{") == text.count("{}")
    return text.format(*values) if plain else _UNKNOWN_TEXT


def _equal(a: Any, b: Any) -> Any:
    if any(leaf is _UNKNOWN_TEXT for leaf in leaves([a, b])):
        raise UnsupportedError("compares text that depends on the input")
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(_known(_equal(*pair)) for pair in zip(a, b, strict=True))
    return _arithmetic("eq", operator.eq, sizes.equal, a, b)


def _not(x: Any) -> Any:
    return ar.negate(x) if isinstance(x, Tensor) else not x


def _extreme(kind: str, *values: Any) -> Any:
    first, *rest = values[0] if len(values) == 1 else values
    for other in rest:
        both_whole = isinstance(first, Size | int) and isinstance(other, Size | int)
        first = ar.ON_SIZES[kind](first, other) if both_whole else _item(ar.binary(kind, first, other))
    return first


_NUMERIC: dict[str, tuple[Rule, Rule | None]] = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "neg": (operator.neg, operator.neg),
    "div": (operator.truediv, None),
    "pow": (operator.pow, None),
    "sqrt": (np.sqrt, None),
    "remainder": (operator.mod, lambda a, b: a - b * sizes.floor_divide(a, b)),
    "lt": (operator.lt, sizes.less),
    "gt": (operator.gt, lambda a, b: sizes.less(b, a)),
    "le": (operator.le, lambda a, b: not sizes.less(b, a)),
    "ge": (operator.ge, lambda a, b: not sizes.less(a, b)),
}

ON_NUMBERS: dict[str, Rule] = {
    **{f"aten::{name}": partial(_arithmetic, name, *rules) for name, rules in _NUMERIC.items()},
    "aten::eq": _equal,
    "aten::ne": lambda a, b: _not(_equal(a, b)),
    "aten::floordiv": partial(_arithmetic, "floor_divide", operator.floordiv, sizes.floor_divide),
    "aten::slice": lambda items, start, end, step: items[start:end:step],
    "prim::max": partial(_extreme, "max"),
    "prim::min": partial(_extreme, "min"),
}
"""Used when the operator's schema takes no tensor."""

ALWAYS: dict[str, Rule] = {
    **dict.fromkeys(["aten::Float", "aten::FloatImplicit"], partial(_item, convert=float)),
    **dict.fromkeys(["aten::Int", "aten::IntImplicit"], _int),
    **dict.fromkeys(["aten::item", "aten::ScalarImplicit", "aten::_local_scalar_dense"], _item),
    **dict.fromkeys(["aten::numel", "aten::sym_numel"], lambda x: volume(x.shape)),
    **dict.fromkeys(["aten::size", "aten::sym_size"], _size),
    **dict.fromkeys(["aten::is_autocast_enabled", "aten::is_grad_enabled"], lambda *_: False),  # as it is run
    "prim::is_cuda": lambda x: False,
    "aten::Bool": lambda x: (
        ar.cast(x, "bool") if isinstance(x, Tensor) and not x.is_constant else bool(pinned(_item(x, bool)))
    ),
    "aten::dim": lambda x: x.rank,
    "aten::is_floating_point": lambda x: x.kind == "float",
    "aten::len": lambda x: x.shape[0] if isinstance(x, Tensor) else len(x),
    "aten::__not__": _not,
    "prim::device": lambda x: torch.device("cpu"),
    "prim::NumToTensor": lambda number: _snapshot(lift(number)),
}

STRUCTURAL: dict[str, Rule] = {
    **dict.fromkeys(["aten::__getitem__", "prim::TupleIndex"], lambda items, key: items[_known(key)]),
    **dict.fromkeys(["aten::warn", "prim::Print", "prim::Uninitialized"], lambda *_: None),
    **dict.fromkeys(["aten::_assert_async", "aten::_assert_scalar"], lambda *_: None),
    **dict.fromkeys(["prim::unchecked_cast", "prim::data", "aten::_unwrap_optional"], lambda x: x),
    "aten::__contains__": lambda items, item: (
        item in items if isinstance(items, str) else any(_known(_equal(one, item)) for one in items)
    ),
    "aten::_set_item": lambda items, key, value: (operator.setitem(items, _known(key), value), items)[1],
    "aten::append": lambda items, item: (items.append(item), items)[1],
    "aten::extend": lambda items, more: items.extend(more),
    "aten::format": _format,
    "aten::insert": lambda items, position, item: items.insert(position, item),
    "aten::list": list,
    "aten::pop": lambda items, position: items.pop(position),
    "prim::DictConstruct": lambda *items: dict(zip(map(_known, items[::2]), items[1::2], strict=True)),
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::type": lambda device: device.type,
}
"""These pass tensors along without reading them, so the tensors keep their identity."""
