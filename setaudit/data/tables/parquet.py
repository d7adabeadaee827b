"""Parquet, in long form or with list columns."""

from __future__ import annotations

from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.reading import Reading, tidy
from setaudit.data.stored import Stored
from setaudit.data.tables.long import long_form
from setaudit.data.tables.table import DataColumn, DataTable
from setaudit.errors import require


def read_parquet(reading: Reading) -> Stored:
    parquet = require("pyarrow.parquet", "formats", f"{reading.name}: reading Parquet")
    with reading.parsing("Parquet"), reading.path.open("rb") as stream:
        file = parquet.ParquetFile(stream)
        remedy = "Split it into a folder of files, and use --sample or --points."
        reading.check_size(_unpacked_bytes(file.metadata), "the unpacked table", remedy)
        table = file.read(use_threads=False)
        if table.num_rows == 0:
            raise reading.error("has no rows. Export it again.")
        columns = [
            _column(tidy(name), values.combine_chunks(), reading)
            for name, values in zip(table.column_names, table.columns, strict=True)
        ]
    return long_form(DataTable(columns, table.num_rows, lambda row: f"table row {row}"), reading)


def _unpacked_bytes(metadata: Any) -> int:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    chunks = [group.column(index) for group in groups for index in range(group.num_columns)]
    return sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)


def _column(name: str, array: Any, reading: Reading) -> DataColumn:
    array = getattr(array, "storage", array)
    if _is_list(array) and (items := _items(name, array.flatten(), reading)) is not None:
        return DataColumn(name, items[0], _lengths(array), items[1])
    if _is_number(array) and array.null_count == 0:
        values = array.to_numpy(zero_copy_only=False)
        return DataColumn(name, values.astype(np.float64) if values.dtype == object else values)
    return DataColumn(name, np.array([_text(cell) for cell in array.to_pylist()], dtype=object))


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
