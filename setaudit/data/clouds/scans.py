"""Scans with little or no header: XYZ columns and chemistry frames, PTS, and raw .bin."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.clouds.cloud import cloud, named, numbers_in, truncated
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading, listing, read_bytes, read_text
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
_PROPERTIES = re.compile(r'(?:^|\s)properties\s*=\s*"?((?:[^\s:"]+:[SRIL]:[0-9]{1,4}:?)+)', re.IGNORECASE)
_BIN_WIDTHS = range(3, 10)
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
    """Rows of little-endian floats: those of --bin-fields, KITTI's four, or five in nuScenes' .pcd.bin."""
    given = reading.options.bin_fields
    usual = "x,y,z,intensity,ring" if reading.name.lower().endswith(".pcd.bin") else "x,y,z,intensity"
    kind, _, listed = (given or usual).rpartition(":")
    kind, names = kind or "float32", [name.strip() for name in listed.split(",")]
    if kind not in ("float16", "float32", "float64") or "" in names or len(set(names)) < len(names):
        raise reading.error(
            f"--bin-fields is {given!r}. Name each number once, as in float32:x,y,z,intensity."
        )
    raw, dtype = read_bytes(reading), np.dtype(kind).newbyteorder("<")
    layout = f"rows of {len(names)} {kind} ({', '.join(names)})"
    if len(raw) % (dtype.itemsize * len(names)):
        raise reading.error(
            f"has {len(raw):,} bytes, which are not whole {layout}. "
            "Copy it again if it is truncated, or state its layout with --bin-fields."
        )
    values = np.frombuffer(raw, dtype)
    if given is None:
        if np.count_nonzero(np.isfinite(values) & (np.abs(values) > 1e15)) > len(values) / 50:
            raise reading.error(
                f"gives absurdly large numbers as {layout}. "
                "State its layout with --bin-fields, such as --bin-fields float64:x,y,z."
            )
        if (width := _likelier_width(values, len(names))) is not None:
            example = ",".join([*AXES, *(f"f{index}" for index in range(3, width))])
            raise reading.error(
                f"its numbers repeat in a pattern of {width}, and not in {layout}. "
                f"State its layout with --bin-fields, such as --bin-fields {example}."
            )
        reading.note(
            f"A .bin scan has no header, and was read as {layout}. --bin-fields states another layout."
        )
    return cloud(named(values.reshape(-1, len(names)), names), reading)


def _likelier_width(values: Floats, assumed: int) -> int | None:
    """A row length that explains far more of the numbers' variation by their column than `assumed` does."""
    with np.errstate(invalid="ignore"):
        sizes = np.log1p(np.abs(np.nan_to_num(values[: 1 << 16].astype(np.float64), posinf=0, neginf=0)))
    if len(sizes) < 256 or not sizes.var():
        return None
    explained = {
        width: sizes[: len(sizes) // width * width].reshape(-1, width).mean(axis=0).var() / sizes.var()
        for width in _BIN_WIDTHS
        if len(values) % width == 0
    }
    least = max(2 * explained[assumed] + 0.1, 0.95 * max(explained.values()))
    return next((width for width, share in explained.items() if share > least), None)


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
    if COUNT_LINE.fullmatch(count) and _PROPERTIES.search(comment):
        return True
    if not COUNT_LINE.fullmatch(count) or not _ATOM.match(atom):
        return False
    return atom.lstrip()[0].isalpha() or len(comment.split()) != len(atom.split()) or not _ATOM.match(comment)


def read_molecules(lines: Sequence[str], reading: Reading) -> Stored:
    """The frames' atoms. Other properties of extended XYZ are read if --columns names them."""
    atoms: list[list[str]] = []
    properties: list[str] = []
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
        declared = _PROPERTIES.search("".join(lines[at + 1 : at + 2]))
        if declared:
            frame, properties = _declared_atoms(frame, declared[1], len(sizes) - 1, reading)
        elif any(len(words) > 4 for words in frame):
            frame = _without_leading_id(frame, reading)
        if "lattice" in "".join(lines[at + 1 : at + 2]).lower():
            reading.note("The positions were read as stored, without the periodic images of the lattice.")
        atoms += frame
        at += 2 + sizes[-1]
    # QM9 writes exponents as *^, and Fortran programs as D.
    width = 3 + len(properties)
    numbers = [re.sub(r"\*\^|[dD]", "e", " ".join(words[1 : 1 + width])) for words in atoms]
    rows = np.insert(
        numbers_in(numbers, width, "atom", reading), 3, [_number(one[0]) for one in atoms], axis=1
    )
    names = (*AXES, "atomic_number", *properties)
    return ragged(rows, offsets_of(sizes), names, (0, 1, 2), unpadded=True)


def _without_leading_id(frame: list[list[str]], reading: Reading) -> list[list[str]]:
    """Atoms with further columns, less a whole number that stands before three fractions in each."""
    if all(
        len(words) > 4 and words[1].isdecimal() and all("." in one for one in words[2:5]) for words in frame
    ):
        reading.note("Each atom's position was read from after the whole number that follows its first word.")
        return [[words[0], *words[2:]] for words in frame]
    reading.note("Each atom's first three numbers were taken for its position, and the rest not used.")
    return frame


def _declared_atoms(
    frame: list[list[str]], declared: str, index: int, reading: Reading
) -> tuple[list[list[str]], list[str]]:
    """The atoms as species, position and the properties in --columns, and the names of those."""
    words, columns, others = declared.split(":"), [], []
    for name, kind, count in zip(words[0::3], words[1::3], words[2::3], strict=False):
        own = [name] if int(count) == 1 else [f"{name}_{at}" for at in range(int(count))]
        columns += own
        others += own if kind in "RrIi" and name not in ("pos", "positions", "Z") else []
    stem = next((name for name in ("pos", "positions") if f"{name}_2" in columns), None)
    if stem is None or any(len(atom) != len(columns) for atom in frame):
        raise reading.error(
            f"the Properties of frame {index} must declare pos:R:3, and every column. Correct it."
        )
    if others and not reading.columns:
        reading.note(f"These properties of the atoms were not used: {listing(others)}.")
    wanted = [name for name in dict.fromkeys(reading.columns) if name in others]
    species = next((columns.index(name) for name in ("Z", "species", "element") if name in columns), None)
    places = [columns.index(name) for name in (f"{stem}_0", f"{stem}_1", f"{stem}_2", *wanted)]
    return [
        ["" if species is None else atom[species], *(atom[at] for at in places)] for atom in frame
    ], wanted


def _skip(line: str, number: int, reading: Reading) -> None:
    """A line between frames, where QM9 keeps frequencies and SMILES."""
    if _ATOM.match(line):
        raise reading.error(f"line {number} is an atom beyond its frame's count. Correct the count.")
    reading.tally("Lines skipped outside the frames", bool(line.strip()))


def _number(symbol: str) -> float:
    if re.fullmatch("[0-9]{1,3}", symbol):
        return int(symbol)
    return _ATOMIC_NUMBERS.get(symbol.rstrip("0123456789").capitalize(), np.nan)
