"""Scans with little or no header: XYZ columns and chemistry frames, PTS, and raw .bin."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from setaudit.data.clouds.cloud import cloud, named, numbers_in, truncated
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading, read_bytes, read_text
from setaudit.data.stored import Stored, offsets_of, ragged
from setaudit.data.tables.delimited import parse_table
from setaudit.data.tables.long import long_form

_SYMBOLS = """
    H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr
    Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W
    Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt
    Ds Rg Cn Nh Fl Mc Lv Ts Og
"""
_ATOMIC_NUMBERS = {symbol: number for number, symbol in enumerate(_SYMBOLS.split(), 1)}
COUNT_LINE = re.compile(r"\s*([0-9]{1,18})\s*")
_ATOM = re.compile(r"\s*([A-Za-z]\w*|[0-9]{1,3})(\s+[-+.\d][\d.eEdD*^+-]*){3}(\s|$)")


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


def holds_molecules(lines: Sequence[str]) -> bool:
    """A count, a comment and an atom; not a count and then rows of numbers."""
    start = next(index for index, line in enumerate(lines) if line.strip())
    count, comment, atom = [*lines[start : start + 3], "", ""][:3]
    if not COUNT_LINE.fullmatch(count) or not _ATOM.match(atom):
        return False
    return atom.lstrip()[0].isalpha() or len(comment.split()) != len(atom.split()) or not _ATOM.match(comment)


def read_molecules(lines: Sequence[str], reading: Reading) -> Stored:
    atoms: list[list[str]] = []
    sizes, at = [], 0
    while at < len(lines):
        count = COUNT_LINE.fullmatch(lines[at])
        if count is None:
            _skip(lines[at], at + 1, reading)
            at += 1
            continue
        sizes.append(int(count[1]))
        frame = [line.split() for line in lines[at + 2 : at + 2 + sizes[-1]] if line.strip()]
        if len(frame) < sizes[-1]:
            raise truncated(sizes[-1], len(frame), f"atoms in frame {len(sizes) - 1}", reading)
        atoms += frame
        at += 2 + sizes[-1]
    # QM9 writes exponents as *^, and Fortran programs as D.
    coordinates = [re.sub(r"\*\^|[dD]", "e", " ".join(words[1:4])) for words in atoms]
    rows = np.column_stack(
        [numbers_in(coordinates, 3, "atom", reading), [_number(words[0]) for words in atoms]]
    )
    return ragged(rows, offsets_of(np.array(sizes)), (*AXES, "atomic_number"), (0, 1, 2), unpadded=True)


def _skip(line: str, number: int, reading: Reading) -> None:
    """A line between frames, where QM9 keeps frequencies and SMILES."""
    if _ATOM.match(line):
        raise reading.error(f"line {number} is an atom beyond its frame's count. Correct the count.")
    reading.tally("Lines skipped outside the frames", bool(line.strip()))


def _number(symbol: str) -> float:
    if re.fullmatch("[0-9]{1,3}", symbol):
        return int(symbol)
    return _ATOMIC_NUMBERS.get(symbol.rstrip("0123456789").capitalize(), np.nan)
