"""LAS and LAZ, which laspy reads a piece at a time and with the header's scales and offsets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.clouds.cloud import label_field, truncated
from setaudit.data.columns import AXES, choose_columns
from setaudit.data.reading import Reading
from setaudit.data.stored import RowBlock, Stored
from setaudit.errors import require

PIECE_POINTS = 1 << 18


def read_las(reading: Reading) -> Stored:
    """One scan. With --points, only the points that are drawn are held."""
    laspy = require("laspy", "formats", f"{reading.name}: reading LAS and LAZ")
    with reading.parsing("LAS"), reading.path.open("rb") as stream:
        header = laspy.LasHeader.read_from(stream)
        fields = _fields(header.point_format)
    count, room = int(header.point_count), reading.path.stat().st_size - header.offset_to_point_data
    if header.are_points_compressed and not laspy.LazBackend.detect_available():
        require("lazrs", "formats", f"{reading.name}: reading LAZ")
    if not header.are_points_compressed and room < count * header.point_format.size:
        raise truncated(count, max(room, 0) // header.point_format.size, "points", reading)
    names = tuple(fields)
    chosen = choose_columns(
        RowBlock.of(np.zeros((0, len(names))), [0], columns=names, usual=(0, 1, 2)), reading
    )
    label = label_field(names, reading) or ("classification" if reading.hint.per_element else None)
    wanted = [fields[name] for name in (*chosen.columns, *([label] if label else []))]

    def pieces(rows: Ints | None) -> Iterator[Floats]:
        done = 0
        with reading.parsing("LAS"), reading.path.open("rb") as stream, laspy.open(stream) as file:
            for points in file.chunk_iterator(PIECE_POINTS):
                kept = (
                    slice(None) if rows is None else rows[(rows >= done) & (rows < done + len(points))] - done
                )
                yield np.column_stack([np.asarray(points[name])[kept][at] for name, at in wanted])
                reading.tally(
                    "Points used that are marked as withheld", np.asarray(points["withheld"])[kept].sum()
                )
                done += len(points)
        if done < count:
            raise truncated(count, done, "points", reading)

    def read_rows(rows: Ints | None) -> RowBlock:
        values = np.concatenate([np.empty((0, len(wanted))), *pieces(rows)])
        numbers = np.arange(len(values)) if rows is None else rows
        labels = values[:, -1] if label else None
        values = values[:, : len(chosen.columns)]
        return replace(chosen, rows=values, sizes=np.array([len(values)]), numbers=numbers, labels=labels)

    return Stored(
        count=1,
        read=lambda ids: read_rows(None),
        read_rows=read_rows,
        sizes=np.array([count]),
        width=len(chosen.columns),
        unpadded=True,
    )


def _fields(point_format: Any) -> dict[str, tuple[str, Any]]:
    """Each feature's dimension, and its place in it. The unscaled X, Y and Z are left out."""
    fields: dict[str, tuple[str, Any]] = {axis: (axis, ...) for axis in AXES}
    for one in point_format.dimensions:
        if one.num_elements > 1:
            fields |= {f"{one.name}_{at}": (one.name, (..., at)) for at in range(one.num_elements)}
        elif one.name.lower() not in AXES:
            fields[one.name] = one.name, ...
    return fields
