"""Guesses input shapes for a file that declares none, such as a scripted TorchScript module."""

import itertools
from collections.abc import Iterator, Sequence

from setaudit.model.graph.source import Declared
from setaudit.model.graph.tensor import kind_of
from setaudit.model.structure import names
from setaudit.model.structure.candidates import Given
from setaudit.model.structure.signature import Signature

Layout = tuple[str, tuple[int | str, ...]]
_MOST_PER_WIDTH = 400
_USUAL_WIDTHS = 12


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
        one for one in inputs if given.roles.get(one.name, "set") == "set" and not names.MASK.search(one.name)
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
    if role is None and names.MASK.search(one.name):
        return masks + [(dtype, ("batch", width)) for width in widths[:6] for dtype in (floats, "bool")]
    wider: list[Layout] = []
    for width in widths:
        beside = tuple(width if axis == max(set(shape) - set(lead), default=0) else axis for axis in shape)
        wider += [(floats, ("batch", width)), (floats, beside)]
    counts_first = len(lead) == 1 or role == "lengths" or names.LENGTH.search(one.name)
    ids: list[Layout] = [("int64", lead)] * (len(lead) > 1)
    return (counts + masks if counts_first else masks + counts) + ids + wider
