"""Scans with little or no header: XYZ columns, PTS, and KITTI's raw .bin."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from setaudit.data.clouds.cloud import cloud, named, truncated
from setaudit.data.clouds.molecules import COUNT_LINE, holds_molecules, read_molecules
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading
from setaudit.data.stored import Stored
from setaudit.data.tables.delimited import parse_table
from setaudit.data.tables.long import long_form
from setaudit.data.text import read_bytes, read_text


def read_xyz(reading: Reading) -> Stored:
    lines = read_text(reading).split("\n")
    if holds_molecules(lines):
        return read_molecules(lines, reading)
    return long_form(parse_table(lines, reading), reading, scan=True)


def read_pts(reading: Reading) -> Stored:
    lines = read_text(reading).split("\n")
    if COUNT_LINE.fullmatch(next(line for line in lines if line.strip())):
        lines = _declared_rows(lines, reading)
    return long_form(parse_table(lines, reading), reading, scan=True)


def read_kitti(reading: Reading) -> Stored:
    """Rows of little-endian float32: four per point, or five in nuScenes' .pcd.bin."""
    names = (
        (*AXES, "intensity", "ring") if reading.name.lower().endswith(".pcd.bin") else (*AXES, "intensity")
    )
    raw = read_bytes(reading)
    if len(raw) % (4 * len(names)):
        raise reading.error(
            f"has {len(raw):,} bytes, which are not whole rows of {len(names)} float32 ({', '.join(names)}). "
            "Copy it again if it is truncated, or save another layout as .npy."
        )
    return cloud(named(np.frombuffer(raw, "<f4").reshape(-1, len(names)), names), reading)


def _declared_rows(lines: Sequence[str], reading: Reading) -> list[str]:
    """The lines with the counts, and any rows beyond them, blanked. Each scan in the file has a count."""
    kept, declared, found, beyond = [], 0, 0, 0
    for line in lines:
        is_row = bool(line.strip()) and found < declared
        if COUNT_LINE.fullmatch(line):
            if is_row:
                break
            declared, found = int(line), 0
        elif line.strip() and not is_row:
            beyond += 1
        found += is_row
        kept.append(line if is_row else "")
    if found < declared:
        raise truncated(declared, found, "points", reading)
    reading.tally("Rows not read, being beyond the declared count", beyond)
    return kept
