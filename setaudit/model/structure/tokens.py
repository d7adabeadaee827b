"""Takes a class token, or any other rows that a model appends to the set, back out of a tensor graph.

A tensor that holds both kinds of row is cut into blocks, and each primitive is applied block by block. The
result computes the same numbers, and no axis mixes tokens with elements, so the set axis can be followed.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from setaudit.model.graph import arithmetic, shaping
from setaudit.model.graph.size import Dim, degree, exact_quotient, traced
from setaudit.model.graph.tensor import Shape, Tensor, constant
from setaudit.model.graph.trace import UnsupportedError, current
from setaudit.network.network import ancestry

_MIXED = "mixes appended rows with the elements"
_ENTRYWISE = ("binary", "copy", "expand", "unary", "where")


@dataclass(frozen=True)
class _Seam:
    """An axis that is `[any, first + second, inner]` flattened."""

    first: Dim
    second: Dim
    inner: int = 1

    @property
    def total(self) -> Dim:
        return self.first + self.second

    def length(self, dim: Dim, side: int) -> Dim:
        """What one side has of a dimension."""
        if (rest := exact_quotient(dim, self.total)) is None:
            current().bake_size()
            rest = traced(dim) // traced(self.total)
        return rest * (self.first, self.second)[side]


Seams = Mapping[int, _Seam]
"""By axis. Axes count from the end, as broadcasting does."""
Sides = Mapping[int, int]
"""For each axis with a seam, 0 or 1."""


@dataclass(frozen=True)
class _Blocks:
    seams: Seams
    blocks: Mapping[tuple[int, ...], Tensor]
    """By the side of each seam, in the order of `seams`."""

    def block(self, seams: Seams, sides: Sides) -> Tensor:
        """The block on these sides. An axis that has no seam yet is cut there."""
        block = self.blocks[tuple(sides[axis] for axis in self.seams)]
        for axis in sorted(seams.keys() - self.seams.keys()):
            block = _cut(block, axis, seams[axis], sides[axis])
        return block


def separated(output: Tensor, joins: Collection[Tensor], size: int) -> Tensor | None:
    """`output` without the concatenations `joins`, or None if some primitive needs the rows together."""
    values: dict[Tensor, _Blocks] = {}
    try:
        for tensor in ancestry([output]):
            current().enter(tensor.name)
            inputs = [values[source] for source in tensor.inputs]
            if any(one.seams for one in inputs):
                values[tensor] = _in_blocks(tensor, inputs)
                continue
            parts = tuple(one.blocks[()] for one in inputs)
            same = tensor if parts == tensor.inputs else replace(tensor, inputs=parts)
            values[tensor] = _joined(same, size) if tensor in joins else _Blocks({}, {(): same})
    except UnsupportedError:
        return None
    return values[output].blocks.get(())


def _joined(tensor: Tensor, size: int) -> _Blocks:
    """The set comes first or last."""
    axis, parts = tensor.attrs["axis"], tensor.inputs
    ends = [(degree(one.shape[axis]), traced(one.shape[axis]) == size) for one in (parts[0], parts[-1])]
    at = 1 if ends[0] > ends[1] else -1
    first, second = (_as_repetition(shaping.concat(side, axis)) for side in (parts[:at], parts[at:]))
    seam = _Seam(first.shape[axis], second.shape[axis])
    return _Blocks({axis - tensor.rank: seam}, {(0,): first, (1,): second})


def _as_repetition(x: Tensor) -> Tensor:
    """A constant token is stored once for each set of the batch, which would hide that all sets share it."""
    if not x.is_constant:
        return x
    value = x.value
    for axis in range(x.rank):
        value = first if (value == (first := value.take([0], axis))).all() else value
    return Tensor("expand", (constant(value, x.kind),), x.shape, x.kind)


def _in_blocks(tensor: Tensor, inputs: Sequence[_Blocks]) -> _Blocks:
    x = inputs[0]
    if tensor.op == "transpose":
        moved = {
            tensor.attrs["order"].index(axis + tensor.rank) - tensor.rank: x.seams[axis] for axis in x.seams
        }
        return _moved(tensor, x, moved)
    if tensor.op == "reshape":
        moved = dict(_reshaped(tensor.inputs[0].shape, tensor.shape, *one) for one in x.seams.items())
        if len(moved) < len(x.seams):
            raise UnsupportedError(_MIXED)
        return _moved(tensor, x, moved)
    if tensor.op == "matmul":
        return _matmul(*inputs)
    if tensor.op == "reduce":
        return _reduce(tensor, x)
    seams = _merged(*(one.seams for one in inputs))
    if tensor.op in ("concat", "narrow", "softmax", "sort", "take"):
        if (axis := tensor.attrs["axis"] - tensor.rank) in seams:
            return _along_seam(tensor, x, axis)
    elif tensor.op not in _ENTRYWISE and not tensor.attrs.get("false_if_finite"):
        raise UnsupportedError(_MIXED)
    blocks = {
        key: replace(
            tensor,
            inputs=tuple(one.block(seams, sides) for one in inputs),
            shape=_shape(tensor.shape, seams, sides),
        )
        for key, sides in _each(seams).items()
    }
    return _Blocks(seams, blocks)


def _each(seams: Seams) -> dict[tuple[int, ...], Sides]:
    return {key: dict(zip(seams, key, strict=True)) for key in product((0, 1), repeat=len(seams))}


def _without(seams: Seams, *axes: int) -> Seams:
    return {axis: seam for axis, seam in seams.items() if axis not in axes}


def _merged(*every: Seams) -> Seams:
    merged: dict[int, _Seam] = {}
    for axis, seam in (item for seams in every for item in seams.items()):
        known = merged.setdefault(axis, seam)
        if (known.inner, traced(known.first), traced(known.second)) != (
            seam.inner,
            traced(seam.first),
            traced(seam.second),
        ):
            raise UnsupportedError(_MIXED)
        if known != seam:
            current().bake_size()
    return merged


def _shape(shape: Shape, seams: Seams, sides: Sides) -> Shape:
    return tuple(
        seams[axis].length(dim, sides[axis]) if axis in seams else dim
        for axis, dim in enumerate(shape, -len(shape))
    )


def _cut(x: Tensor, axis: int, seam: _Seam, side: int) -> Tensor:
    if x.rank < -axis or x.shape[axis] == 1:
        return x
    if x.op == "expand":
        shape = _shape(x.shape, {axis: seam}, {axis: side})
        return shaping.expand(_cut(x.inputs[0], axis, seam, side), shape)
    if traced(x.shape[axis]) != traced(seam.total):
        raise UnsupportedError(_MIXED)
    lengths = (seam.first, seam.second)
    return shaping.split(x, axis, lengths if degree(x.shape[axis]) else [*map(traced, lengths)])[side]


def _moved(tensor: Tensor, x: _Blocks, seams: Seams) -> _Blocks:
    blocks = {
        key: replace(tensor, inputs=(x.blocks[key],), shape=_shape(tensor.shape, seams, sides))
        for key, sides in _each(seams).items()
    }
    return _Blocks(seams, blocks)


def _reshaped(before: Shape, after: Shape, axis: int, seam: _Seam) -> tuple[int, _Seam]:
    """Where a seam lies after a reshape. Its rows must stay within one axis."""
    stride = seam.inner * traced(shaping.volume(before[len(before) + axis + 1 :]))
    for moved in range(-1, -len(after) - 1, -1):
        length = traced(after[moved])
        if length % (stride * traced(seam.total)) == 0:
            return moved, replace(seam, inner=stride)
        if stride % length:
            break
        stride //= length
    raise UnsupportedError(_MIXED)


def _matmul(a: _Blocks, b: _Blocks) -> _Blocks:
    """A seam on the summed axis gives one product for each side."""
    seams = _merged(_without(a.seams, -1), _without(b.seams, -2))
    summed = _merged(*({0: one.seams[axis]} for one, axis in ((a, -1), (b, -2)) if axis in one.seams))

    def factor(x: _Blocks, axis: int, sides: Sides, side: int) -> Tensor:
        own = {**_without(seams, axis), **({axis: summed[0]} if summed else {})}
        return x.block(own, {**sides, axis: side})

    def block(sides: Sides) -> Tensor:
        pairs = [(factor(a, -1, sides, side), factor(b, -2, sides, side)) for side in range(1 + len(summed))]
        return reduce(arithmetic.add, (arithmetic.matmul(*pair) for pair in pairs))

    return _Blocks(seams, {key: block(sides) for key, sides in _each(seams).items()})


def _reduce(tensor: Tensor, x: _Blocks) -> _Blocks:
    kind, axes = tensor.attrs["kind"], [axis - tensor.rank for axis in tensor.attrs["axes"]]
    seams = _without(x.seams, *axes)
    crossed = _without(x.seams, *seams)

    def block(sides: Sides) -> Tensor:
        parts = [x.block({}, {**sides, **others}) for others in _each(crossed).values()]
        if not crossed:
            return arithmetic.reduce(kind, parts[0], axes, True)
        inner = "sum" if kind == "mean" else kind
        pooled = shaping.concat([arithmetic.reduce(inner, one, axes, True) for one in parts], axes[0])
        total = arithmetic.reduce(inner, pooled, axes[:1], True)
        if kind != "mean":
            return total
        count = sum(shaping.volume([one.shape[axis] for axis in axes]) for one in parts)
        if not degree(count):
            current().depend_on_size("averages over a fixed number of rows")
        return arithmetic.div(total, count)

    return _Blocks(seams, {key: block(sides) for key, sides in _each(seams).items()})


def _along_seam(tensor: Tensor, x: _Blocks, axis: int) -> _Blocks:
    seams = _without(x.seams, axis)
    if tensor.op in ("narrow", "take") and traced(tensor.inputs[0].shape[axis]) == traced(
        x.seams[axis].total
    ):
        side, start, stop = _rows(tensor, x.seams[axis])
        blocks = {key: x.block({}, {**sides, axis: side}) for key, sides in _each(seams).items()}
        return _Blocks(seams, {key: shaping.narrow(one, axis, start, stop) for key, one in blocks.items()})
    if tensor.attrs.get("kind") != "softmax":
        raise UnsupportedError(_MIXED)
    blocks = {
        key: _softmax(x.blocks[key], x.block({}, {**sides, axis: 1 - sides[axis]}), axis)
        for key, sides in _each(x.seams).items()
    }
    return _Blocks(x.seams, blocks)


def _rows(tensor: Tensor, seam: _Seam) -> tuple[int, Dim, Dim]:
    """The side that a slice or an index lies on, and its limits there."""
    if tensor.op == "narrow":
        start, stop = tensor.attrs["start"], tensor.attrs["stop"]
    elif len(indices := tensor.attrs["indices"]) == 1:
        start = int(indices[0]) + (seam.total if indices[0] < 0 else 0)
        stop = start + 1
    else:
        raise UnsupportedError(_MIXED)
    side = int(traced(start) >= traced(seam.first))
    start, stop = (limit - side * seam.first for limit in (start, stop))
    length = (seam.first, seam.second)[side]
    if traced(stop) > traced(length):
        raise UnsupportedError(_MIXED)
    if degree(length) or not (degree(start) or degree(stop)):
        return side, start, stop
    current().bake_size()
    return side, traced(start), traced(stop)


def _softmax(own: Tensor, other: Tensor, axis: int) -> Tensor:
    """One side's weights: its own softmax, times the share of the whole that the side gets."""
    masses = [
        one if one.shape[axis] == 1 else arithmetic.reduce("logsumexp", one, [axis], True)
        for one in (own, other)
    ]
    share = arithmetic.unary("sigmoid", arithmetic.sub(*masses))
    return share if own.shape[axis] == 1 else arithmetic.mul(share, arithmetic.softmax(own, axis))
