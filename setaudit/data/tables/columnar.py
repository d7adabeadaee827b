"""Parquet and ROOT, as Arrow tables: in long form, or with a list of elements in each row."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.columns import key_of
from setaudit.data.joined import Member, join
from setaudit.data.packing import MASK_ROLES, channels_first
from setaudit.data.reading import Reading, listing, tidy
from setaudit.data.stored import SetSource, Stored
from setaudit.data.tables import pieces
from setaudit.data.tables.long import long_form
from setaudit.data.tables.table import ROLE_NAMES, DataColumn, DataTable
from setaudit.errors import require

_REMEDY = "Use --sample or --first, name fewer --columns, or split it into a folder of files."
_PLAIN_BRANCH = re.compile(r"bool|float|double|(std::)?u?int\d+_t|char\*|std::string")
_MOST_EXTRA_BRANCHES = 64
_EXACT_DIGITS = 15


def read_parquet(reading: Reading) -> Stored:
    """The sets of a Parquet table."""
    parquet = require("pyarrow.parquet", "formats", f"{reading.name}: reading Parquet")
    with reading.parsing("Parquet"):
        stream = reading.streams.enter_context(reading.path.open("rb"))
        file = parquet.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        size = _unpacked_bytes(file.metadata)
    step = max(2, file.metadata.num_rows * pieces.PIECE_BYTES // max(size, 1))
    return _sets(lambda: file.iter_batches(step, use_threads=False), size, "Parquet", reading)


def read_root(reading: Reading) -> SetSource:
    """The sets of a ROOT tree or RNTuple. Several with the same branches are splits, named after them."""
    uproot = require("uproot", "formats", f"{reading.name}: reading ROOT")
    require("pyarrow", "formats", f"{reading.name}: reading ROOT")
    with reading.parsing("ROOT"):
        file = uproot.open(reading.streams.enter_context(reading.path.open("rb")), array_cache=None)
        if (size := reading.path.stat().st_size) < file.file.fEND:
            raise reading.error(
                f"is truncated: it declares {file.file.fEND:,} bytes and has {size:,}. Copy it again."
            )
        kinds = file.classnames(cycle=False)
        trees = {
            name: file[name] for name, kind in kinds.items() if kind.endswith(("TTree", "Tuple", "TNtuple"))
        }
        branches = {name: tree.typenames(recursive=False) for name, tree in trees.items()}
    if not trees:
        raise reading.error(f"holds no tree, only {listing(kinds)}. Save the sets as a TTree or RNTuple.")
    names = [name for name in trees if set(reading.columns) <= set(branches[name])] or list(trees)
    if len({frozenset(branches[name]) for name in names}) > 1:
        if reading.options.split not in names:
            raise reading.error(
                f"has the trees {listing(names)}, whose branches differ. Choose one with --split."
            )
        names = [str(reading.options.split)]
    found = {name: _tree_sets(trees[name], _wanted(branches[name], reading), reading) for name in names}
    if len(names) == 1 and reading.options.split not in names:
        reading.tally(f"Trees not read, because {names[0]} has the columns", len(trees) - 1)
        return found[names[0]]
    return join([Member.opened(name, stored, split=name) for name, stored in found.items()], reading)


def _wanted(branches: dict[str, str], reading: Reading) -> list[str]:
    """With --columns naming branches: those, the ones with a role, and a few with one value per entry."""
    if not reading.columns or not set(reading.columns) <= set(branches):
        return list(branches)
    options = reading.options
    named = [
        *reading.columns,
        options.set_column,
        options.label_column,
        *(one.name for one in reading.hint.inputs),
    ]
    keys = {
        *MASK_ROLES,
        *(key for role in ROLE_NAMES.values() for key in role),
        *map(key_of, filter(None, named)),
    }
    plain = [name for name, kind in branches.items() if _PLAIN_BRANCH.fullmatch(kind)][:_MOST_EXTRA_BRANCHES]
    return [name for name in branches if key_of(name) in keys or name in plain]


def _tree_sets(tree: Any, branches: list[str], reading: Reading) -> Stored:
    import awkward

    def is_wanted(name: str) -> bool:
        return name in branches or name.partition(".")[0] in branches

    def entries(start: int, stop: int) -> Any:
        arrays = tree.arrays(filter_name=is_wanted, entry_start=start, entry_stop=stop)
        return awkward.to_arrow_table(arrays, extensionarray=False)

    with reading.parsing("ROOT"):
        count = tree.num_entries
        sample = entries(0, min(count, 256)) if count else None
        if hasattr(tree, "common_entry_offsets"):
            starts = tree.common_entry_offsets(filter_name=is_wanted)
        else:
            starts = [cluster.num_first_entry for cluster in tree.cluster_summaries]
    size = 0 if sample is None else count * sample.nbytes // len(sample)
    step = max(2, count * pieces.PIECE_BYTES // max(size, 1))
    # A basket is unpacked whole, so a read that ended inside one would unpack it again and again.
    edges = sorted({0, count, *{start // step: start for start in starts}.values()})

    def batches() -> Iterator[Any]:
        for start, stop in pairwise(edges):
            yield from entries(start, stop).to_batches(step)

    return _sets(batches, size, "ROOT", reading)


def _sets(batches: Callable[[], Iterator[Any]], size: int, kind: str, reading: Reading) -> Stored:
    """The sets in Arrow record batches, which take `size` bytes together."""
    import pyarrow as pa

    def numbered() -> Iterator[tuple[int, Any]]:
        above = 0
        with reading.parsing(kind):
            for batch in batches():
                yield above, batch
                above += len(batch)

    def parse(run: Sequence[tuple[int, Any]], own: Reading) -> Stored:
        if not sum(len(batch) for _, batch in run):
            raise reading.error("has no rows. Export it again.")
        with reading.parsing(kind):
            table, above = pa.Table.from_batches([batch for _, batch in run]), run[0][0]
            columns = _columns(table.column_names, [one.combine_chunks() for one in table.columns], own)
        return long_form(
            DataTable(columns, len(table), lambda row: f"table row {above + row}", events=kind == "ROOT"), own
        )

    if stored := pieces.in_pieces(numbered, parse, reading):
        return stored
    reading.check_size(size, "the unpacked table", _REMEDY)
    return parse(list(numbered()), reading)


def _unpacked_bytes(metadata: Any) -> int:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    return sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)


def _columns(names: Sequence[str], arrays: Sequence[Any], reading: Reading) -> list[DataColumn]:
    return [_column(tidy(name), array, reading) for name, array in zip(names, arrays, strict=True)]


def _column(name: str, array: Any, reading: Reading) -> DataColumn:
    import pyarrow as pa

    if (tensors := _tensors(name, array, reading)) is not None:
        return DataColumn(name, np.concatenate(tensors), np.array([len(one) for one in tensors]))
    array = getattr(array, "storage", array)
    if _is_list(array) and (items := _items(name, array.flatten(), reading)) is not None:
        return DataColumn(name, items[0], _lengths(array), items[1])
    # Longer decimals stay text, so that ids which float64 would merge stay apart.
    if _is_number(array) and array.null_count == 0 and getattr(array.type, "precision", 0) <= _EXACT_DIGITS:
        values = array.to_numpy(zero_copy_only=False)
        return DataColumn(name, values.astype(np.float64) if values.dtype == object else values)
    members = None
    if pa.types.is_struct(array.type):
        members = partial(_columns, [field.name for field in array.type], array.flatten(), reading)
    return DataColumn(name, np.array([_text(cell) for cell in array.to_pylist()], object), members=members)


def _tensors(name: str, array: Any, reading: Reading) -> list[Floats] | None:
    """The cells of one of Arrow's tensor types as `[elements, features]`, unless they are mere vectors."""
    kind = getattr(array.type, "extension_name", "")
    if kind == "arrow.fixed_shape_tensor" and len(array.type.shape) > 1:
        cells, shapes = array.storage, [array.type.shape] * len(array)
    elif kind == "arrow.variable_shape_tensor":
        cells, shapes = array.storage.field("data"), array.storage.field("shape").to_pylist()
    else:
        return None
    order = getattr(array.type, "permutation", None) or None
    flat = np.split(_floats(cells.flatten()), np.cumsum(_lengths(cells))[:-1])
    found = {row: one.reshape(shapes[row]).transpose(order) for row, one in enumerate(flat) if len(one)}
    shape = next(iter(found.values())).shape if found else (0, 1)
    if len(shape) > 2:
        raise reading.error(
            f"column {name} holds tensors of shape {shape}. Save each as [elements, features]."
        )
    if len(shape) == 2 and channels_first((len(array), *shape), name, reading):
        found, shape = {row: one.T for row, one in found.items()}, shape[::-1]
    return [found.get(row, np.empty((0, *shape[1:]))) for row in range(len(array))]


def _items(name: str, items: Any, reading: Reading) -> tuple[Floats, tuple[str, ...]] | None:
    """The items of a list column as numbers, with their fields' names; None if they are not numbers."""
    import pyarrow as pa

    if _is_number(items):
        return _floats(items), ()
    if pa.types.is_struct(items.type):
        named = zip(items.type, items.flatten(), strict=True)
        fields = {field.name: _floats(values) for field, values in named if _is_number(values)}
        return (np.column_stack(list(fields.values())), tuple(fields)) if fields else None
    if not _is_list(items) or not _is_number(items.flatten()):
        return None
    widths = np.unique(_lengths(items))
    if len(widths) > 1:
        raise reading.error(
            f"column {name} has elements of {widths[0]} and of {widths[1]} numbers. Make them equally long."
        )
    return _floats(items.flatten()).reshape(len(items), widths[0]), ()


def _is_list(array: Any) -> bool:
    from pyarrow import types

    return any(test(array.type) for test in (types.is_list, types.is_large_list, types.is_fixed_size_list))


def _is_number(array: Any) -> bool:
    from pyarrow import types

    return any(
        test(array.type) for test in (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal)
    )


def _lengths(array: Any) -> Any:
    from pyarrow import compute

    return compute.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)


def _floats(array: Any) -> Floats:
    return np.asarray(array.cast("float64", safe=False).to_numpy(zero_copy_only=False))


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    return "" if cell is None else str(cell)
