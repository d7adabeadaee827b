"""Packs a job's sets for the kernels, and runs pairs through them, a cache-sized batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from threading import Event

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import runs
from setaudit.distances.costs import SAFE_RANGE
from setaudit.distances.kernels.layout import COLUMN_STEP, NODE, PAIR, ROW_STEP, Records, aligned, round_up
from setaudit.distances.kernels.store import kernel
from setaudit.distances.route import HAUSDORFF_CELLS, kernels_for
from setaudit.distances.single import FLOORS
from setaudit.distances.transport import DELICATE
from setaudit.errors import InternalError

_BATCH_CELLS = 1 << 16
_NEARLY_SQUARE = 0.8
"""From this ratio of sizes, matching pads the smaller set, because only a square problem gets an auction."""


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


def solve_compiled(
    packed: Packed, i: Ints, j: Ints, metrics: Sequence[str], stop: Event
) -> tuple[Floats, Bools]:
    """`[metric, pair]` distances, and which pairs were solved. The others need the libraries' extra care."""
    swap = packed.sizes[i] > packed.sizes[j]
    x, y = np.where(swap, j, i), np.where(swap, i, j)
    largest = np.maximum(packed.largest[x], packed.largest[y])
    solved = (largest > 1 / SAFE_RANGE) & (largest < SAFE_RANGE)
    if set(metrics) == {"hausdorff"}:
        solved &= packed.distinct[x] * packed.distinct[y] <= HAUSDORFF_CELLS
    chosen = np.flatnonzero(solved)
    chosen = chosen[np.argsort(y[chosen], kind="stable")]  # so that each column set is transposed once
    found = np.zeros((len(metrics), len(i)))
    if len(chosen):
        x, y = x[chosen], y[chosen]
        pairs, m = _describe(packed, x, y, metrics), packed.sizes[x]
        _run(packed, pairs, kernels_for(metrics, m, packed.sizes[y]), stop)
        found[:, chosen] = [_read(pairs, m, metric) for metric in metrics]
        solved[chosen] = ~_blurred(pairs, m, largest[chosen], metrics)
    return found, solved


def _describe(packed: Packed, x: Ints, y: Ints, metrics: Sequence[str]) -> Records:
    pairs = np.zeros(len(x), PAIR)
    m, n = packed.sizes[x], packed.sizes[y]
    assign = ("matching" in metrics) | (("emd" in metrics) & (m == n))
    padded = ("matching" in metrics or FLOORS["matching"] in metrics) & (m < n)
    if FLOORS["matching"] in metrics:
        pairs["x_mass"] = pairs["y_mass"] = 1
    elif "emd" in metrics or FLOORS["emd"] in metrics:
        units = np.lcm(m, n) * ((m < n) | ("emd" not in metrics))
        pairs["x_mass"], pairs["y_mass"] = units // m, units // n
    m, n = np.where(assign, m, packed.distinct[x]), np.where(assign, n, packed.distinct[y])
    square = assign & (m >= _NEARLY_SQUARE * n)
    pairs["x"], pairs["m"], pairs["y"], pairs["n"] = packed.starts[x], m, packed.starts[y], n
    pairs["height"] = np.where(square, n, m) * assign
    pairs["rows"] = round_up(np.where(square, n, m + padded), ROW_STEP)
    pairs["stride"] = round_up(n, COLUMN_STEP)
    return pairs


def _run(packed: Packed, pairs: Records, kernels: Sequence[str], stop: Event) -> None:
    cells = pairs["rows"] * pairs["stride"]
    batches = runs(cells, _BATCH_CELLS)
    before = np.cumsum(cells) - cells
    pairs["start"] = before - np.repeat([before[batch.start] for batch in batches], list(map(len, batches)))
    costs = aligned((int((pairs["start"] + cells).max()),))
    nodes = round_up(int((pairs["rows"] + pairs["stride"]).max()), COLUMN_STEP)
    floats, ints = aligned((5, nodes)), aligned((4, nodes), np.int64)
    panels = aligned((int(pairs["stride"].max()) * packed.table.shape[1],))
    square = int((pairs["n"] * (pairs["height"] == pairs["n"])).max())
    rounded = aligned(((square + 1) * round_up(square, 2 * COLUMN_STEP),), np.int32)
    arguments = {
        "matrix": (packed.table, packed.members, costs, panels, floats[0]),
        "assignment": (costs, rounded, floats, ints),
        "transport": (costs, packed.counts, np.empty(nodes, NODE), floats, ints),
        "floor": (costs, packed.counts, floats),
    }
    stages = [(kernel(name), arguments[name]) for name in kernels]
    for batch in batches:
        some = pairs[batch.start : batch.stop]
        for stage, given in stages:
            if not stop.is_set():
                stage(some, *given)
    if np.isnan(pairs["matching"]).any() or np.isnan(pairs["transport"]).any():
        raise InternalError("A transport solver did not converge, so there is no distance to report.")


def _read(pairs: Records, m: Ints, metric: str) -> Floats:
    if metric in ("hausdorff", "matching"):
        return pairs[metric]
    if metric == FLOORS["matching"]:
        return pairs["transport"]
    mass = pairs["x_mass"]
    return np.where(mass > 0, pairs["transport"], pairs["matching"]) / (m * np.maximum(mass, 1))


def _blurred(pairs: Records, m: Ints, coordinate: Floats, metrics: Sequence[str]) -> Bools:
    """Whether an optimum is so small beside the largest cost that rounding may have chosen the plan."""
    largest, matching = pairs["largest"], pairs["matching"]
    with_origin = np.where(pairs["m"] < pairs["n"], np.maximum(largest, coordinate), largest)
    blurred = (matching > 0) & (matching < DELICATE * with_origin)
    if "emd" in metrics:
        blurred |= (pairs["transport"] > 0) & (_read(pairs, m, "emd") < DELICATE * largest)
    return blurred
