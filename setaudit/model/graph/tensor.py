"""The tensor graph: a few primitives with numpy's meaning, whose shapes may depend on the set size."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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
    guess: Tensor | None = field(default=None, repr=False)
    """An opaque tensor that this one rests on, whose shape was only guessed. Analysis blocks at it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "guess", self.guess or _guess_among(self.inputs))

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
    """A model lowered at one set size."""

    outputs: Mapping[str, Tensor]
    tensors: Mapping[str, Tensor]
    """Every tensor that the native runtime can be asked for, outputs included."""
    trace: Trace


def constant(value: Any, kind: Kind | None = None) -> Tensor:
    """A tensor that is known while tracing. Its entries may be `Size`s."""
    array = np.asarray(value)
    if array.dtype == object and any(isinstance(item, Size) for item in array.flat):
        return Tensor("constant", (), array.shape, kind or "int", {"value": array})
    if array.dtype == object:
        array = np.array(array.tolist())
    kind = kind or kind_of(array.dtype)
    return Tensor("constant", (), array.shape, kind, {"value": array.astype(_STORAGE[kind], copy=False)})


def lift(value: Any) -> Tensor:
    """A tensor as it is, and anything else as a constant."""
    return value if isinstance(value, Tensor) else constant(value)


def kind_of(dtype: Any) -> Kind:
    """The kind of a numpy or torch type."""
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
    entries = [pinned(item) if isinstance(item, Size) else item for item in x.value.flat]
    return np.array(entries, _STORAGE[x.kind]).reshape(x.value.shape)


def dims(x: Tensor) -> list[Dim]:
    """The entries of a constant that holds a shape."""
    return [item if isinstance(item, Size) else int(item) for item in x.value.flat]


def opaque(
    inputs: Iterable[Tensor],
    shape: Sequence[Dim],
    kind: Kind,
    reason: str,
    discontinuous: bool = False,
    *,
    known_shape: bool = False,
    **facts: Any,
) -> Tensor:
    """A tensor with no rule. Unless `known_shape`, even its shape is a guess, and may depend on the data."""
    attrs = {"reason": reason, "discontinuous": discontinuous, **facts}
    result = Tensor("opaque", tuple(inputs), tuple(shape), kind, attrs)
    return result if known_shape else replace(result, guess=result)


def resting_on(result: Tensor, sources: Iterable[Tensor]) -> Tensor:
    """`result`, marked if a source rests on a guess: a rule may have used that source's shape alone."""
    guess = _guess_among(sources)
    return result if result.guess or not guess else replace(result, guess=guess)


def _guess_among(tensors: Iterable[Tensor]) -> Tensor | None:
    return next((x.guess for x in tensors if x.guess), None)


def guess_shape(sizes: Sequence[int], inputs: Iterable[Tensor]) -> Shape:
    """An opaque result's shape: a length that equals a size-dependent one of an input is taken for it."""
    shapes = [x.shape for x in inputs]
    known = {traced(dim): dim for shape in shapes for dim in shape if isinstance(dim, Size)}
    same = (shape for shape in shapes if list(map(traced, shape)) == list(sizes))
    return next(same, tuple(known.get(size, size) for size in sizes))
