"""The tensor graph: a few primitives with numpy's meaning, whose shapes may depend on the set size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from setaudit.model.graph.size import Dim, Size, pinned, traced
from setaudit.model.graph.trace import Trace, UnsupportedError, current

Kind: TypeAlias = Literal["bool", "int", "float"]
Shape: TypeAlias = tuple[Dim, ...]

_STORAGE: dict[Kind, type] = {"bool": np.bool_, "int": np.int64, "float": np.float64}


@dataclass(frozen=True, eq=False)
class Tensor:
    """A primitive applied to earlier tensors. `structure.follow` lists the primitives."""

    op: str
    inputs: tuple[Tensor, ...] = field(repr=False)
    shape: Shape
    kind: Kind
    attrs: Mapping[str, Any] = field(default_factory=dict, repr=False)
    name: str = field(default_factory=lambda: current().node)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def value(self) -> NDArray[Any]:
        """A constant's value. It has dtype `object` if it holds a `Size`."""
        if not self.is_constant:
            raise UnsupportedError("takes a computed value where only a constant has a rule")
        return self.attrs["value"]

    def axis(self, axis: int) -> int:
        """`axis` counted from the front."""
        return range(max(self.rank, 1))[axis]


@dataclass(frozen=True)
class Graph:
    outputs: Mapping[str, Tensor]
    tensors: Mapping[str, Tensor]
    """Every tensor that the native runtime can be asked for, outputs included."""
    trace: Trace


def constant(value: Any, kind: Kind | None = None) -> Tensor:
    array = np.asarray(value)
    if array.dtype == object and any(isinstance(item, Size) for item in array.flat):
        return Tensor("constant", (), array.shape, kind or "int", {"value": array})
    if array.dtype == object:
        array = np.array(array.tolist())
    kind = kind or kind_of(array.dtype)
    return Tensor("constant", (), array.shape, kind, {"value": array.astype(_STORAGE[kind], copy=False)})


def lift(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value)


def kind_of(dtype: Any) -> Kind:
    name = str(dtype)
    return "bool" if "bool" in name else "int" if "int" in name else "float"


def note_precision(dtype: Any) -> None:
    """Record that arithmetic runs in `dtype`."""
    steps = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23}
    current().precision = max(current().precision, steps.get(str(dtype).removeprefix("torch."), 0))


def numbers(x: Tensor) -> NDArray[Any]:
    """A constant's value as plain numbers, pinning any size in it."""
    if x.value.dtype != object:
        return x.value
    return np.array([pinned(item) for item in x.value.flat], _STORAGE[x.kind]).reshape(x.value.shape)


def dims(x: Tensor) -> list[Dim]:
    """The entries of a constant that holds a shape."""
    return [item if isinstance(item, Size) else int(item) for item in x.value.flat]


def opaque(
    inputs: Iterable[Tensor], shape: Sequence[Dim], kind: Kind, reason: str, discontinuous: bool = False
) -> Tensor:
    attrs = {"reason": reason, "discontinuous": discontinuous}
    return Tensor("opaque", tuple(inputs), tuple(shape), kind, attrs)


def guess_shape(sizes: Sequence[int], inputs: Iterable[Tensor]) -> Shape:
    """The shape of an opaque result: a length that equals a size-dependent one of an input is taken for it.

    No proof passes through an opaque node, so a wrong guess can only misname a later pool.
    """
    shapes = [x.shape for x in inputs]
    known = {traced(dim): dim for shape in shapes for dim in shape if isinstance(dim, Size)}
    same = (shape for shape in shapes if list(map(traced, shape)) == list(sizes))
    return next(same, tuple(known.get(size, size) for size in sizes))
