"""Chooses the features of an element: those of --columns, or those that the model takes."""

import re
from collections.abc import Sequence
from dataclasses import replace

from setaudit.data.collection import SetCollection
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import RowBlock

AXES = ("x", "y", "z")
NORMALS = ("nx", "ny", "nz")
_NORMAL_NAMES = (NORMALS, ("normal_x", "normal_y", "normal_z"))


def key_of(name: str) -> str:
    """A column's name without regard to case, spaces and hyphens: `Set ID` is `set_id`."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def find_columns(wanted: str, names: Sequence[str], width: int, reading: Reading) -> list[int]:
    """The positions that a --columns list names."""
    keys = [key_of(name) for name in names]
    chosen: list[int] = []
    for word in (word.strip() for word in wanted.split(",")):
        span = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word)
        if word in names:
            chosen.append(names.index(word))
        elif key_of(word) in keys:
            chosen.append(keys.index(key_of(word)))
        elif word == "all":
            chosen.extend(range(width))
        elif span and int(span[1]) <= int(span[2] or span[1]) < width:
            chosen.extend(range(int(span[1]), int(span[2] or span[1]) + 1))
        else:
            named = f"{listing(names)}, or " if names else ""
            raise reading.error(f"has no column {word!r}. Give --columns from {named}0 to {width - 1}.")
    return chosen


def choose_columns(block: RowBlock, reading: Reading) -> RowBlock:
    """The block with only the chosen features. Choosing again changes nothing."""
    if block.chosen:
        return block
    width = block.rows.shape[1]
    if reading.options.columns is not None:
        chosen = find_columns(reading.options.columns, block.columns, width, reading)
    else:
        chosen = usual_columns(block.columns, block.usual, width, reading)
    if chosen == list(range(width)):
        return replace(block, chosen=True)
    names = tuple(block.columns[index] for index in chosen) if block.columns else ()
    return replace(block, rows=block.rows[:, chosen], columns=names, chosen=True)


def usual_columns(
    names: Sequence[str], usual: tuple[int, ...] | None, width: int, reading: Reading
) -> list[int]:
    """A scan's coordinates, with its normals or all its fields if the model takes that many features."""
    if usual is None or len(usual) == width:
        return list(range(width))
    chosen, keys = list(usual), [key_of(name) for name in names]
    normals = next((group for group in _NORMAL_NAMES if set(group) <= set(keys)), None)
    if normals and reading.hint.dim == len(usual) + 3:
        chosen += [keys.index(name) for name in normals]
    elif reading.hint.dim == width:
        chosen += [index for index in range(width) if index not in usual]
    left = [name for index, name in enumerate(names) if index not in chosen]
    used = f"Used the columns {listing(names[index] for index in chosen)}"
    reading.note(f"{used}, and not {listing(left)}. --columns chooses others." if left else f"{used}.")
    return chosen


def reordering(names: Sequence[str], like: Sequence[str]) -> list[int] | None:
    """The positions that put these columns in the order of `like`, if only their order differs."""
    keys, wanted = [key_of(name) for name in names], [key_of(name) for name in like]
    if keys == wanted or sorted(keys) != sorted(wanted) or len(set(keys)) < len(keys):
        return None
    return [keys.index(key) for key in wanted]


def aligned(sets: SetCollection, like: SetCollection) -> SetCollection:
    """`sets` with its features in the order of `like`, when two files name the same columns."""
    order = reordering(sets.origin.columns, like.origin.columns)
    if order is None:
        return sets
    note = f"The columns were put in the order of the first data: {listing(like.origin.columns)}."
    origin = replace(sets.origin, columns=like.origin.columns, notes=(*sets.origin.notes, note))
    return replace(sets, rows=sets.rows[:, order], origin=origin)
