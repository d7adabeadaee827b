"""Lists the ways to read a model's inputs, likeliest first, guessing shapes that the file leaves out."""

import difflib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from setaudit.errors import InputError
from setaudit.model.graph.source import Declared
from setaudit.model.graph.tensor import kind_of
from setaudit.model.structure.signature import (
    BATCH_VECTOR_NAME,
    LENGTH_NAME,
    MASK_NAME,
    OFFSETS_NAME,
    PADDING_NAME,
    WEIGHT_NAME,
    Axis,
    InputSpec,
    Signature,
)
from setaudit.options.common import ROLES, ModelOptions

StoredArrays = Mapping[str, tuple[tuple[int, ...], str]]
"""The shape and type of each array of the data."""
_FREE_WIDTH = 3
_FREE_LENGTH = 5
_MOST_COMBINATIONS = 32
Layout = tuple[str, tuple[int | str, ...]]
_MOST_PER_WIDTH = 400
_USUAL_WIDTHS = 12


@dataclass(frozen=True)
class Given:
    """What the user and their data have said about the inputs."""

    roles: Mapping[str, str] = field(default_factory=dict)
    set_axis: int | None = None
    dim: int | None = None
    """The data's width, for a model that takes any."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The data's shapes for context inputs, without the batch axis."""
    arrays: StoredArrays = field(default_factory=dict)


def given_by(options: ModelOptions, inputs: Sequence[Declared]) -> Given:
    """What `--input` and `--set-axis` say."""
    known, roles = [one.name for one in inputs], {}
    for text in options.input:
        name, _, role = text.rpartition("=")
        if role not in ROLES or not name:
            raise InputError(f"--input {text} is not NAME=ROLE. The roles are {', '.join(ROLES)}.")
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1, 0)[0]
            raise InputError(
                f"--input {text}: the model's inputs are {', '.join(known)}. Did you mean {nearest}?"
            )
        roles[name] = role
    return Given(roles, options.set_axis)


def signatures(inputs: Sequence[Declared], given: Given, examples: bool) -> Iterator[Signature]:
    """`examples` says that the declared lengths are only an example's, so batch and set axes are free."""
    last_resorts = []
    for anchor, axes in _anchors(inputs, given):
        reader = _Reader(anchor, axes, inputs, given, examples)
        choices = [
            [reader.spec(anchor, "set", axes)] if one is anchor else reader.readings(one) for one in inputs
        ]
        for combination in itertools.islice(itertools.product(*choices), _MOST_COMBINATIONS):
            specs = tuple(_in_layout(combination))
            guessed = [spec for spec in specs if spec.name not in given.roles]
            masks = [spec.name for spec in guessed if spec.role in ("mask", "padding")]
            if len(masks) > 1 and not all(map(MASK_NAME.search, masks)):
                continue
            found = [Signature(specs)]
            if (
                len(found[0].having("set")) == found[0].width == 1
            ):  # Keras takes token ids as floats by default
                found.insert(0, Signature(specs, takes_tokens=True))
            if not (held := lone_masks(guessed)):
                yield from found
            elif all(reader.is_per_set(one) for one in inputs if one.name in held):
                last_resorts += found
    yield from last_resorts


def lone_masks(specs: Sequence[InputSpec]) -> list[str]:
    """The context inputs, if all are named as masks. With no other set for them to mask, that is suspect."""
    held = [spec.name for spec in specs if spec.role == "context"]
    return held if all(map(MASK_NAME.search, held)) else []


def _in_layout(specs: Sequence[InputSpec]) -> Iterator[InputSpec]:
    """With a batch vector, every set axis is flat."""
    flat = any(spec.role in ("batch", "offsets") for spec in specs)
    for spec in specs:
        axes = [Axis("flat") if flat and axis.role == "set" else axis for axis in spec.axes]
        if flat and spec.role == "context" and len(axes) > 1:
            axes[0] = Axis("batch")
        yield InputSpec(spec.name, spec.role, spec.dtype, tuple(axes))


def _anchors(inputs: Sequence[Declared], given: Given) -> list[tuple[Declared, list[str]]]:
    """Each input that could hold the set, with a role for each of its axes."""
    chosen = [one for one in inputs if given.roles.get(one.name) == "set"][:1]
    free = [one for one in inputs if one.name not in given.roles and kind_of(one.dtype) != "bool"]
    unmasked = [one for one in free if not MASK_NAME.search(one.name)]
    found = [
        (one, roles)
        for one in chosen or unmasked or free
        for roles in _axis_roles(one.shape or (), given.set_axis)
    ]
    return sorted(found, key=lambda pair: _oddness(pair[0], pair[1], inputs.index(pair[0])))


def guessed_widths(signature: Signature, inputs: Sequence[Declared]) -> int:
    """How many of the set input's free axes the signature takes for features."""
    anchor = signature.anchor
    shape = next(one.shape for one in inputs if one.name == anchor.name)
    return sum(isinstance(shape[at], str) for at in anchor.positions("feature")) if shape else 0


def _axis_roles(shape: Sequence[int | str], set_axis: int | None) -> Iterator[list[str]]:
    """One axis is the set; of the others, some leading ones are the batch and the rest are features."""
    for axis, length in enumerate(shape):
        if length != 1 and set_axis in (None, axis, axis - len(shape)):
            for batches in range(len(shape)):
                roles = ["batch"] * batches + ["feature"] * (len(shape) - 1 - batches)
                roles.insert(axis, "set")
                if roles[-1] != "batch" or isinstance(shape[-1], str):
                    yield roles


def _oddness(declared: Declared, roles: list[str], position: int) -> tuple[float, ...]:
    shape, whole = declared.shape or (), kind_of(declared.dtype) == "int"
    features = [length for length, role in zip(shape, roles, strict=True) if role == "feature"]
    length = shape[roles.index("set")]
    usual_batches = roles.index("set") if len(shape) > 3 else len(shape) > 2 - whole
    return (
        sum(isinstance(width, str) for width in features),
        roles[0] == "set" and len(shape) > 2,
        all(width == 1 for width in features) and not whole,
        whole and len(shape) == 1,
        abs(roles.count("batch") - usual_batches),
        position,
        -length if isinstance(length, int) else -math.inf,
    )


class _Reader:
    """Reads the other inputs in the light of the one that holds the set."""

    def __init__(
        self, anchor: Declared, axes: list[str], inputs: Sequence[Declared], given: Given, examples: bool
    ) -> None:
        self.given, self.examples = given, examples
        self.set_position, self.batch_axes = axes.index("set"), axes.count("batch")
        self.batch_positions = [at for at, role in enumerate(axes) if role == "batch"]
        self.length = (anchor.shape or ())[self.set_position]
        self.rank = len(axes)
        shared = sum(self.length in (one.shape or ()) for one in inputs) > 1
        self.names_are_shared = isinstance(self.length, str) and shared

    def spec(self, declared: Declared, role: str, axes: Sequence[str]) -> InputSpec:
        known = iter(self.given.shapes.get(declared.name, ()))
        pairs = list(zip(axes, declared.shape or (), strict=True))
        pairs[1:] = [("feature" if length == 1 else kind, length) for kind, length in pairs[1:]]
        several = sum(kind == "batch" for kind, _ in pairs) > 1
        result = []
        for kind, length in pairs:
            fixed = length if isinstance(length, int) else None
            if kind == "feature":
                stated = next(known, _FREE_LENGTH) if role == "context" else self.given.dim or _FREE_WIDTH
                result.append(Axis("feature", fixed or stated))
            elif (
                kind == "batch" and several
            ):  # each needs a length above 1, or mixing along it would not show
                result.append(Axis("batch", fixed or 2))
            else:
                result.append(Axis("set" if kind == "set" else "batch", None if self.examples else fixed))
        return InputSpec(declared.name, role, declared.dtype or "float32", tuple(result))

    def readings(self, declared: Declared) -> list[InputSpec]:
        shape, kind = declared.shape or (), kind_of(declared.dtype)
        if kind == "int" and len(shape) == 1 and not self.batch_axes and OFFSETS_NAME.search(declared.name):
            return [self.spec(declared, "offsets", ["batch"])]
        per_set = ["batch" if at < self.batch_axes else "feature" for at in range(len(shape))]
        context = self.spec(declared, "context", per_set)
        layouts = [(role, axes) for axes in self._set_layouts(shape) for role in self._roles(declared, axes)]
        found = [self.spec(declared, role, axes) for role, axes in layouts]
        belongs = (self.names_are_shared and self.length in shape) or (layouts and layouts[0][0] != "set")
        found.insert(len(found) if belongs else 0, context)
        role = self.given.roles.get(declared.name)
        counts = kind == "int" or role == "lengths" or LENGTH_NAME.search(declared.name)
        if counts and context.width == 1 and len(shape) >= self.batch_axes:
            found.insert(0, self.spec(declared, "lengths", per_set))
        return [spec for spec in found if role in (None, spec.role)]

    def is_per_set(self, declared: Declared) -> bool:
        """Whether the input has the same shape for any set, as a mask of actions or classes has."""
        shape = declared.shape or ()
        return self.length not in shape[self.batch_axes :] and all(isinstance(n, int) for n in shape[1:])

    def _set_layouts(self, shape: tuple[int | str, ...]) -> Iterator[list[str]]:
        """Axis roles with the set along each axis that could be it."""
        for axis in sorted(range(len(shape)), key=lambda axis: axis != self.set_position):
            renamed = (
                isinstance(shape[axis], str) and isinstance(self.length, str) and not self.names_are_shared
            )
            batch = self.batch_positions if len(shape) == self.rank else range(self.batch_axes)
            if (shape[axis] == self.length or renamed) and axis not in batch:
                yield [
                    "set" if at == axis else "batch" if at in batch else "feature" for at in range(len(shape))
                ]

    def _roles(self, declared: Declared, axes: Sequence[str]) -> list[str]:
        shape, name = declared.shape or (), declared.name
        if any(length != 1 for length, role in zip(shape, axes, strict=True) if role == "feature"):
            return [] if MASK_NAME.search(name) and name not in self.given.roles else ["set"]
        masks, kind = ["mask", "padding"][:: -1 if PADDING_NAME.search(name) else 1], kind_of(declared.dtype)
        if name in self.given.roles:
            return [*masks, "set"]
        if MASK_NAME.search(name):
            return masks
        if len(shape) == 1 and kind == "int":
            return ["batch", "set"] if BATCH_VECTOR_NAME.search(name) else ["batch", *masks, "set"]
        return ["set"] if WEIGHT_NAME.search(name) else [*masks, "set"]


def shapes_of_data(inputs: Sequence[Declared], given: Given) -> tuple[Declared, ...]:
    """The inputs as the data's arrays of the same names have them. Empty unless each has one."""
    if not all(one.name in given.arrays and given.arrays[one.name][0] for one in inputs):
        return ()
    found = []
    for one in inputs:
        shape, dtype = given.arrays[one.name]
        types = {"float": one.dtype or "float32", "int": "int64", "bool": "bool"}
        found.append(Declared(one.name, types[kind_of(dtype)], ("batch", *shape[1:])))
    return tuple(found)


def widths_to_try(lengths: Sequence[int], given: Given) -> list[int]:
    """Feature widths, likeliest first."""
    found = [length for length in lengths if 0 < length <= 1 << 16][:_USUAL_WIDTHS]
    return list(dict.fromkeys([given.dim or 3, *found, *range(1, _USUAL_WIDTHS)]))


def guess_shapes(
    inputs: Sequence[Declared], width: int, widths: Sequence[int], given: Given
) -> Iterator[tuple[Declared, ...]]:
    """Declarations in which the input that holds the set has this many features."""
    floats = inputs[0].dtype or "float32"
    likely = [
        one for one in inputs if given.roles.get(one.name, "set") == "set" and not MASK_NAME.search(one.name)
    ]
    anchor = next((one for one in likely if one.name in given.roles), (likely or inputs)[0])
    layouts: list[Layout] = [
        (floats, ("batch", "n", width)),
        (floats, ("batch", width, "n")),
        (floats, ("n", width)),
        ("int64", ("batch", "n")),
        (floats, ("batch", "n")),
        (floats, ("batch", 1, "n", width)),
        (floats, ("batch", width, "n", 1)),
        ("int64", ("n",)),
    ]
    others = list(
        dict.fromkeys([*widths[:6], *(a - b for a in widths[:6] for b in (width, *widths[:6]) if a > b)])
    )
    streams = []
    for layout in layouts:
        choices = [
            [layout] if one is anchor else _companions(one, layout, floats, others, given) for one in inputs
        ]
        streams.append(itertools.product(*choices))
    interleaved = (chosen for row in itertools.zip_longest(*streams) for chosen in row if chosen is not None)
    for chosen in itertools.islice(interleaved, _MOST_PER_WIDTH):
        yield tuple(Declared(one.name, *layout) for one, layout in zip(inputs, chosen, strict=True))


def fits_guess(signature: Signature, guess: Sequence[Declared]) -> bool:
    """Whether the guess's free axes are read as the batch and the set, but for those of another set."""
    return all(
        (axis.role == "feature") == isinstance(length, int) or spec.role == "context"
        for spec, one in zip(signature.inputs, guess, strict=True)
        for axis, length in zip(spec.axes, one.shape or (), strict=True)
    )


def _companions(
    one: Declared, anchor: Layout, floats: str, widths: Sequence[int], given: Given
) -> list[Layout]:
    """What an input beside the set could be."""
    shape = anchor[1]
    lead = tuple(axis for axis in shape if isinstance(axis, str))
    column = tuple(axis if isinstance(axis, str) else 1 for axis in shape)
    masks: list[Layout] = [
        (dtype, form) for form in dict.fromkeys([lead, column]) for dtype in (floats, "bool")
    ]
    counts: list[Layout] = [("int64", lead[:1])]
    role = given.roles.get(one.name)
    if role in ("mask", "padding"):
        return masks
    if role is None and MASK_NAME.search(one.name):
        return masks + [(dtype, ("batch", width)) for width in widths[:6] for dtype in (floats, "bool")]
    wider: list[Layout] = []
    for width in widths:
        beside = tuple(width if axis == max(set(shape) - set(lead), default=0) else axis for axis in shape)
        wider += [(floats, ("batch", width)), (floats, beside)]
    counts_first = len(lead) == 1 or role == "lengths" or LENGTH_NAME.search(one.name)
    ids: list[Layout] = [("int64", lead)] * (len(lead) > 1)
    return (counts + masks if counts_first else masks + counts) + ids + wider
