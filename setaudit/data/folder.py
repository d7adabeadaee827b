"""A folder or glob as a collection, with labels from class folders and splits from train and test."""

from __future__ import annotations

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from setaudit import progress
from setaudit.data.formats.detect import READERS, read_file, suffix_of
from setaudit.data.joined import SPLITS, Member, join, split_named
from setaudit.data.reading import Reading, decoded, listing, tidy
from setaudit.data.stored import SetSource
from setaudit.data.tables.sniff import holds_numbers
from setaudit.data.tables.table import is_number
from setaudit.errors import InputError
from setaudit.files import sha256_of, will_read

_ONE_SET = (".ply", ".pcd", ".off", ".obj", ".stl", ".pts", ".bin", ".las", ".laz")
_TABLES = (".txt", ".csv", ".tsv", ".dat", ".tab")
_NOT_DATA = re.compile(r"(readme|licen[cs]e|labels|classes|class_names|metadata|manifest)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Folder:
    root: Path
    files: list[Path]
    """Relative to the root, in the order of their sets."""

    def sha256(self) -> str:
        """A hash of every file's name, which may hold its label, and content."""
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(sha256_of([self.root / file]).encode() + os.fsencode(file.as_posix()) + b"\0")
        return digest.hexdigest()


def is_glob(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def find_files(reading: Reading) -> Folder:
    """The data files in a folder, or that match a glob."""
    root, matches = reading.path, [reading.path]
    if not root.is_dir():
        root = next(parent for parent in root.parents if not is_glob(str(parent)) or parent.is_dir())
        pattern = str(reading.path.relative_to(root))
        matches = [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]
    found = {Path(os.path.relpath(file, root)) for match in matches for file in _walk(match, frozenset())}
    files = [file for file in sorted(found) if _is_data(root, file, len(found), reading)]
    skipped = sorted(found - set(files))
    if not files:
        cause = f"holds no data files, only {listing(skipped, 5)}" if skipped else "matches no files"
        raise reading.error(
            f"{cause}. Check the path, and that the files end in .ply, .npy, .csv or the like."
        )
    reading.tally(f"Files skipped as not being sets ({listing(skipped, 5)})", len(skipped))
    return Folder(root, files)


def read_folder(folder: Folder, class_names: Sequence[str], reading: Reading) -> SetSource:
    members = []
    labels = _class_folders(folder, class_names)
    with progress.task("Listing files", len(folder.files)) as advance:
        for file, label in zip(folder.files, labels, strict=True):
            member = _member(file.as_posix(), reading.of(folder.root / file))
            members.append(member.with_default("labels", label).with_default("split", _split(file)))
            advance(1)
    return join(members, reading)


def _walk(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    """The files at or under a path, without hidden ones. Links are followed, but not in a circle."""
    if not path.is_dir():
        yield path
    elif (real := path.resolve()) not in above:
        for child in path.iterdir():
            if not child.name.startswith(".") and child.name != "__MACOSX":
                yield from _walk(child, above | {real})


def _is_data(root: Path, file: Path, among: int, reading: Reading) -> bool:
    path, named = root / file, (reading.options.labels, reading.options.class_names)
    if suffix_of(file) not in READERS or (path.exists() and not path.is_file()):
        return False
    if _NOT_DATA.match(file.name) or any(name and path.resolve() == Path(name).resolve() for name in named):
        will_read(path)
        return False
    # Lists of names, and other descriptions, lie among the files of many data sets.
    if among == 1 or file.suffix.lower() not in (*_TABLES, ".json"):
        return True
    head = _head(reading.of(path))
    if file.suffix.lower() != ".json":
        return not head.strip() or holds_numbers(head.split("\n"))
    bare = re.sub(r'"(\\.|[^"\\])*("|\\?$)', "", head)
    return not head.strip() or re.search(r"\[[^]]*\d|^\s*\[\s*\]\s*$|\}\s*\{", bare) is not None


def _head(reading: Reading) -> str:
    """The start of a text file. Nothing if it is not text, so that its reader says what is wrong."""
    will_read(reading.path)
    with reading.path.open("rb") as stream, suppress(InputError):
        return (
            decoded(raw, reading.aside()) if len(raw := stream.read(1 << 14)) > 4 else raw.decode("latin-1")
        )
    return ""


def _member(name: str, reading: Reading) -> Member:
    """A file that must hold one set is not parsed until that set is selected."""
    reopen = partial(_opened, reading)
    if suffix_of(reading.path) in _ONE_SET or _is_bare_table(reading):
        return Member(name, reopen)
    with _opened(reading.aside()) as source:
        return replace(Member.opened(name, source), open=reopen)


def _is_bare_table(reading: Reading) -> bool:
    options = reading.options
    if reading.path.suffix.lower() not in (*_TABLES, ".xyz") or options.set_column or options.label_column:
        return False
    cells = re.split(r"[\s,;]+", _head(reading).partition("\n")[0].strip())
    return len(cells) > 1 and all(map(is_number, cells))


@contextmanager
def _opened(reading: Reading) -> Iterator[SetSource]:
    with ExitStack() as streams:
        yield read_file(replace(reading, streams=streams))


def _class_folders(folder: Folder, class_names: Sequence[str]) -> list[str | None]:
    """Each file's class: the folder that is a known class, or else the first at which the paths differ."""
    paths = [
        [tidy(part) for part in file.parent.parts if part.lower() not in SPLITS] for file in folder.files
    ]
    above = [tidy(part) for part in folder.root.resolve().parts[-2:]]
    known = [next((part for part in reversed(above + path) if part in class_names), None) for path in paths]
    if all(known):
        return known
    shared = sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))
    return [path[shared] if len(path) > shared else None for path in paths]


def _split(file: Path) -> str | None:
    return split_named(file.parent.parts) or split_named(re.split(r"[^A-Za-z]+", file.name))
