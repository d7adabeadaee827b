"""The sets of a job in the form that the kernels read."""

from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection


@dataclass(frozen=True, eq=False)
class Packed:
    """Set `s` is `table[members[starts[s] : starts[s] + sizes[s]]]`. The table's last row is the origin."""

    table: Floats
    members: Ints
    counts: Ints
    """How many elements each member stands for. A repeat has 0, and the first copy counts for it."""
    starts: Ints
    sizes: Ints
    distinct: Ints
    """Each set lists this many members first, and its repeats after them."""
    largest: Floats
    """Each set's largest absolute coordinate."""


def pack(collections: list[SetCollection], merge: bool) -> Packed:
    """The sets of the collections, one after another. With `merge`, repeated elements are counted."""
    tables, members, rows = [], [], 0
    for sets in collections:
        if sets.tokens is None:
            table, index = sets.rows, np.arange(len(sets.rows))
        else:
            used, index = np.unique(sets.tokens, return_inverse=True)
            table = sets.rows[used]
        tables.append(table)
        members.append(index + rows)
        rows += len(table)
    table = np.ascontiguousarray(np.concatenate([*tables, np.zeros((1, collections[0].dim))]))
    sizes = np.concatenate([sets.sizes for sets in collections]).astype(np.int64)
    listed, starts = np.concatenate(members), np.cumsum(sizes) - sizes
    largest = np.maximum.reduceat(np.maximum(table.max(axis=1), -table.min(axis=1))[listed], starts)
    listed, counts = _count_repeats(table, listed, sizes) if merge else (listed, np.ones_like(listed))
    return Packed(table, listed, counts, starts, sizes, np.add.reduceat(counts > 0, starts), largest)


def _count_repeats(table: Floats, members: Ints, sizes: Ints) -> tuple[Ints, Ints]:
    """Find equal elements within each set as neighbours along a fixed direction."""
    with np.errstate(all="ignore"):
        along = np.einsum("ik,k->i", table, np.sqrt(np.arange(2.0, table.shape[1] + 2) * np.pi))[members]
    owner = np.repeat(np.arange(len(sizes)), sizes)
    order = np.lexsort((along, owner))
    ranked, along = members[order], along[order]
    repeat = np.concatenate([[False], (along[1:] == along[:-1]) & (owner[1:] == owner[:-1])])
    doubtful = np.flatnonzero(repeat & (ranked != np.roll(ranked, 1)))
    repeat[doubtful] = (table[ranked[doubtful]] == table[ranked[doubtful - 1]]).all(axis=1)
    firsts = np.flatnonzero(~repeat)
    counts = np.zeros_like(members)
    counts[order[firsts]] = np.diff(firsts, append=len(members))
    repeats_last = np.lexsort((counts == 0, owner))
    return members[repeats_last], counts[repeats_last]
