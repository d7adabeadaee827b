"""What each input of a model means, axis by axis."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from setaudit.model.graph.size import Dim, set_size
from setaudit.model.graph.tensor import Tensor, constant, kind_of

AxisRole = Literal["batch", "set", "flat", "feature"]
"""A `flat` axis lists the elements of all the sets, one set after another."""

# What an input's name suggests. A name only orders the readings; how the graph uses the input decides.
_WORD = r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))(?i:{})(?:$|[\W_\dA-Z])"

MASK_NAME = re.compile(r"mask|pad|valid|present", re.IGNORECASE)
PADDING_NAME = re.compile(r"pad", re.IGNORECASE)
LENGTH_NAME = re.compile(_WORD.format("lens?|lengths?|counts?|sizes?|num|n"))
WEIGHT_NAME = re.compile(r"weight|energy|charge|mass|^(w|z|zs|pt|q)$", re.IGNORECASE)
BATCH_VECTOR_NAME = re.compile(r"batch|index|idx|segment|graph", re.IGNORECASE)
OFFSETS_NAME = re.compile(r"offset", re.IGNORECASE)


@dataclass(frozen=True)
class Axis:
    """One axis of an input."""

    role: AxisRole
    length: int | None = None
    """None if the caller chooses it. Feature axes have one, and so does each of several batch axes."""


@dataclass(frozen=True)
class InputSpec:
    """One input, with its role."""

    name: str
    role: str
    """`set`, `mask`, `padding`, `lengths` or `context`; for flat elements also `batch` (each row's set) or
    `offsets` (each set's first row)."""
    dtype: str
    axes: tuple[Axis, ...]

    @property
    def features(self) -> tuple[int, ...]:
        """The lengths of the feature axes."""
        return tuple(axis.length or 1 for axis in self.axes if axis.role == "feature")

    @property
    def width(self) -> int:
        """The numbers for each element, or for each set."""
        return math.prod(self.features)

    def positions(self, *roles: AxisRole) -> list[int]:
        """The axes that have one of these roles."""
        return [position for position, axis in enumerate(self.axes) if axis.role in roles]

    def shape(self, batch: int, size: Dim) -> tuple[Dim, ...]:
        """The shape for `batch` sets of `size` elements."""
        free: dict[str, Dim] = {"batch": batch, "set": size, "flat": batch * size}
        return tuple(
            free["set"] if axis.role == "set" else axis.length or free[axis.role] for axis in self.axes
        )

    def describe_axes(self) -> tuple[str, ...]:
        """Each axis as a report shows it."""
        names = {"batch": "batch", "set": "set", "flat": "batch*set"}
        return tuple(
            str(axis.length)
            if axis.role == "feature"
            else names[axis.role] + f"={axis.length}" * bool(axis.length)
            for axis in self.axes
        )


@dataclass(frozen=True)
class Signature:
    """One reading of all the inputs."""

    inputs: tuple[InputSpec, ...]
    takes_tokens: bool = False
    """The set input holds ids into an embedding table."""

    def having(self, *roles: str) -> tuple[InputSpec, ...]:
        """The inputs that have one of these roles."""
        return tuple(one for one in self.inputs if one.role in roles)

    @property
    def anchor(self) -> InputSpec:
        """The first input that holds the set."""
        return self.having("set")[0]

    @property
    def set_axis(self) -> int:
        """The axis of the first set input that lists the elements."""
        return self.anchor.positions("set", "flat")[0]

    @property
    def width(self) -> int:
        """Numbers per element in the inputs."""
        return sum(one.width for one in self.having("set"))

    @property
    def has_mask(self) -> bool:
        """Whether an input says which rows are real."""
        return bool(self.having("mask", "padding", "lengths"))

    @property
    def declared_size(self) -> int | None:
        """The set size, if the inputs fix it."""
        return next((axis.length for axis in self.anchor.axes if axis.role == "set"), None)

    @property
    def declared_batch(self) -> int | None:
        """The only number of sets that one call takes, if the inputs fix it."""
        lengths = [axis.length for axis in self.anchor.axes if axis.role == "batch"]
        if self.anchor.positions("flat") or (lengths and not any(lengths)):
            return None
        return math.prod(length or 1 for length in lengths)

    def tensors(self, batch: int, size: int) -> dict[str, Tensor]:
        """The graph's inputs for `batch` sets of `size` elements."""
        tensors = {}
        for one in self.inputs:
            if one.role == "offsets":
                starts = [index * set_size(size) for index in range(batch)]
                tensors[one.name] = constant(np.array(starts, dtype=object))
                continue
            attrs = {"spec": one, "last_set": batch - 1 if one.role == "batch" else None}
            tensors[one.name] = Tensor(
                "input", (), one.shape(batch, set_size(size)), kind_of(one.dtype), attrs, one.name
            )
        return tensors
