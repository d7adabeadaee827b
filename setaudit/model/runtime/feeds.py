"""Lays out a batch of sets as the arrays that a model takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.model.graph.size import traced
from setaudit.model.graph.tensor import kind_of
from setaudit.model.structure.signature import MASK_NAME, PADDING_NAME, InputSpec, Signature


@dataclass(frozen=True)
class Batch:
    """Sets of one size, with what a model takes beside them."""

    elements: NDArray[Any]
    """`[sets, n, width]`; token ids have width 1."""
    lengths: Ints | None = None
    """How many rows of each set are real, if not all."""
    context: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """One entry per set. An input that is missing here is zero."""

    def __len__(self) -> int:
        return len(self.elements)

    @property
    def size(self) -> int:
        """The rows of each set, padding included."""
        return self.elements.shape[1]

    def reordered(self, orders: Ints) -> "Batch":
        """Each set with its rows in its own order."""
        return replace(self, elements=self.elements[np.arange(len(self))[:, None], orders])

    def one_by_one(self, run: Callable[["Batch"], Floats]) -> Floats:
        """The outputs when each set is run alone."""
        return np.concatenate([run(self.take([index])) for index in range(len(self))])

    def take(self, chosen: Any) -> "Batch":
        """The sets at these positions."""
        lengths = None if self.lengths is None else self.lengths[chosen]
        return Batch(
            self.elements[chosen], lengths, {name: one[chosen] for name, one in self.context.items()}
        )

    def padded(self, size: int, fill: float) -> "Batch":
        """The sets filled up to `size` rows, behind their mask."""
        count, length = self.elements.shape[:2]
        elements = np.pad(self.elements, [(0, 0), (0, size - length), (0, 0)], constant_values=fill)
        return Batch(elements, np.full(count, length), self.context)


def feeds_for(signature: Signature, batch: Batch) -> dict[str, NDArray[Any]]:
    """The array for each of the model's inputs."""
    count, size = batch.elements.shape[:2]
    lengths = np.full(count, size) if batch.lengths is None else batch.lengths
    real = np.arange(size) < lengths[:, None]
    by_role = {"mask": real, "padding": ~real, "lengths": lengths, "batch": np.arange(count).repeat(size)}
    by_role["offsets"] = np.arange(count) * size
    feeds, start = {}, 0
    for spec in signature.inputs:
        if spec.role == "set":
            values = batch.elements[..., start : start + spec.width]
            start += spec.width
        elif spec.role == "context":
            values = batch.context.get(spec.name, np.zeros((count, spec.width)))
            values = values if spec.positions("batch") else values[0]
        else:
            values = by_role[spec.role]
        feeds[spec.name] = _arranged(spec, values, count, size)
    return feeds


def _arranged(spec: InputSpec, values: NDArray[Any], count: int, size: int) -> NDArray[Any]:
    order = spec.positions("batch") + spec.positions("set", "flat") + spec.positions("feature")
    shape = [traced(length) for length in spec.shape(count, size)]
    values = values.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
    return _in_type(values, spec.dtype)


def _in_type(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """bfloat16, which numpy lacks, is held in float32."""
    if values.dtype.kind == "f" and kind_of(dtype) != "float":
        values = np.rint(values)
    with np.errstate(over="ignore"):
        if dtype != "bfloat16":
            return np.array(values, dtype, order="C")
        fraction, exponent = np.frexp(values)
        return np.array(np.ldexp(np.rint(fraction * 256) / 256, exponent), np.float32, order="C")


def as_seen(signature: Signature, elements: Floats) -> Floats:
    """The elements after rounding to the types of the model's inputs."""
    if signature.takes_tokens:
        return elements
    parts = np.split(elements, np.cumsum([spec.width for spec in signature.having("set")])[:-1], axis=-1)
    rounded = [_in_type(part, spec.dtype) for part, spec in zip(parts, signature.having("set"), strict=True)]
    return np.concatenate(rounded, axis=-1, dtype=np.float64)


def rows_of_output(
    output: NDArray[Any], count: int, element_axis: int | None = None, size: int = 1
) -> NDArray[Any] | None:
    """The output as one row per set, or None if no axis of it can be the batch.

    With an `element_axis`, a row holds the outputs of the set's `size` elements, one after another.
    """
    if element_axis is not None:
        if output.shape[element_axis] == count * size:
            return np.moveaxis(output, element_axis, 0).reshape(count, -1)
        parts = rows_of_output(np.moveaxis(output, element_axis, -1), count)
        if parts is None or parts.shape[1] % size:
            return None
        return parts.reshape(count, -1, size).swapaxes(1, 2).reshape(count, -1)
    leading = np.cumprod(output.shape or (1,))
    if count in leading or count == 1:
        return output.reshape(count, -1)
    if count in output.shape:
        return np.moveaxis(output, output.shape.index(count), 0).reshape(count, -1)
    return output.reshape(count, -1) if output.ndim == 1 and output.size % count == 0 else None


def random_batch(signature: Signature, count: int, size: int, vocabulary: int = 2) -> Batch:
    """Seeded inputs. Integer features are 0 or 1, and no token is 0, the usual padding."""
    rng = np.random.default_rng(size)
    whole = (1, vocabulary) if signature.takes_tokens else (0, 2)
    parts = [
        rng.integers(*whole, (count, size, spec.width))
        if signature.takes_tokens or kind_of(spec.dtype) != "float"
        else rng.normal(size=(count, size, spec.width))
        for spec in signature.having("set")
    ]
    context = {spec.name: _random_context(spec, rng, count) for spec in signature.having("context")}
    return Batch(np.concatenate(parts, axis=-1), None, context)


def _random_context(spec: InputSpec, rng: np.random.Generator, count: int) -> Floats:
    """The same for every set, as in a comparison. Another set's mask leaves all of it real."""
    if kind_of(spec.dtype) != "float" or MASK_NAME.search(spec.name):
        return np.full((count, spec.width), float(not PADDING_NAME.search(spec.name)))
    return np.tile(_in_type(rng.uniform(0.2, 1, spec.width), spec.dtype).astype(np.float64), (count, 1))
