"""What every reader is handed: the file and its text, the options, the model's hint and a place for notes."""

from __future__ import annotations

import gzip
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import SupportsInt

from setaudit.data.hint import DataHint
from setaudit.doubts import Doubt
from setaudit.errors import InputError, SetAuditError
from setaudit.files import will_read
from setaudit.options.data import DataOptions

GIB = 1 << 30
MAX_BYTES = 4 * GIB
"""The most that is held in memory: the selected sets as float64, or a file that must be read whole."""
MAX_FILE_BYTES = GIB
"""The largest file, after unpacking, of a format that has to be parsed whole."""
_REMEDY = "Split it into a folder of files, or save it as .npy or HDF5, and use --sample or --points."


@dataclass(frozen=True)
class Reading:
    """One source being read. The files of a folder share their notes and open streams."""

    name: str
    options: DataOptions
    hint: DataHint
    streams: ExitStack
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Each note's text and advice, with its running count; 0 for a note that counts nothing."""
    doubts: list[Doubt] = field(default_factory=list)
    in_part: bool = False
    """Only some sets or elements are wanted, so a large file is worth reading in pieces."""

    @property
    def path(self) -> Path:
        return Path(self.name)

    def of(self, path: Path) -> Reading:
        return replace(self, name=str(path))

    def aside(self) -> Reading:
        """The same reading, with notes and doubts that go nowhere."""
        return replace(self, notes=Counter(), doubts=[])

    @property
    def columns(self) -> list[str]:
        """The words of --columns."""
        return [word.strip() for word in self.options.columns.split(",")] if self.options.columns else []

    def doubt_labels(self, text: str, remedy: str) -> None:
        """Record a guess about the labels, which keeps gates on them from being decided."""
        self.doubts.append(Doubt(subject="labels", text=text, remedy=remedy))
        self.note(f"{text} {remedy}")

    def error(self, message: str) -> InputError:
        return InputError(f"{self.name}: {message}")

    def note(self, text: str) -> None:
        self.notes[text, ""] += 0

    def tally(self, what: str, count: SupportsInt, advice: str = "") -> None:
        """Add to a count that the report shows, if it is not zero."""
        if int(count) > 0:
            self.notes[what, advice] += int(count)

    def written_notes(self) -> tuple[str, ...]:
        return tuple(
            f"{text}: {count}. {advice}".strip() if count else text
            for (text, advice), count in self.notes.items()
        )

    def check_size(self, size: float, what: str, remedy: str, limit: int = MAX_BYTES) -> None:
        """Refuse a size in bytes that is past the limit, before anything is allocated for it."""
        if size > limit:
            raise self.error(
                f"{what} would take {size / GIB:,.1f} GiB, above the limit of {limit / GIB:g} GiB. {remedy}"
            )

    @contextmanager
    def parsing(self, kind: str) -> Iterator[None]:
        """Report a library's failure on this file as bad input. Their parsers raise errors of every type."""
        try:
            yield
        except SetAuditError:
            raise
        except MemoryError as error:
            raise self.error("does not fit in memory. Use fewer sets (--sample) or split it.") from error
        except Exception as error:
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
            raise self.error(
                f"is not a readable {kind} file ({cause}). It may be truncated; copy or export it again."
            ) from error


def natural_key(name: str) -> list[tuple[str, int]]:
    """Sorts arr_2 before arr_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,30})", name)]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message, cut short if there are many."""
    texts = [str(name) for name in names]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(text[:60] for text in texts[:most]) + more if texts else "none"


def read_bytes(reading: Reading) -> bytes:
    """The file's content, unpacked if its name ends in .gz."""
    will_read(reading.path)
    reading.check_size(reading.path.stat().st_size, "reading the file", _REMEDY, MAX_FILE_BYTES)
    if reading.path.suffix.lower() != ".gz":
        return reading.path.read_bytes()
    with reading.parsing("gzip"), gzip.open(reading.path) as stream:
        # Seeking unpacks without keeping anything, so the size is known before it is allocated.
        if stream.seek(MAX_FILE_BYTES + 1) > MAX_FILE_BYTES:
            raise reading.error(f"unpacks to more than the limit of {MAX_FILE_BYTES / GIB:g} GiB. {_REMEDY}")
        stream.seek(0)
        return stream.read()


def read_text(reading: Reading) -> str:
    """The file's text, with every line end as a newline."""
    raw = read_bytes(reading)
    text = decoded(raw, reading) if raw.strip(b"\0\xef\xbb\xbf\xfe\xff") else ""
    if not text.strip():
        raise reading.error("holds no text. Export it again.")
    return text


def decoded(raw: bytes, reading: Reading) -> str:
    """Bytes as text. Latin-1 keeps apart the five bytes that Windows-1252 leaves undefined."""
    from bs4 import UnicodeDammit

    # UTF-16 with no byte-order mark is also valid UTF-8, so the library misses it. Its zero bytes show it.
    head = raw[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    wide = max(even, odd) > len(head) / 3 and min(even, odd) < len(head) / 20
    unmarked = ["utf-16le" if odd > even else "utf-16be"] if wide else []
    found = UnicodeDammit(raw, unmarked, user_encodings=["utf-8", "windows-1252", "latin-1"])
    text = found.unicode_markup or ""
    if found.original_encoding in ("windows-1252", "latin-1"):
        reading.note("Text that is not UTF-8 was read as Windows-1252. Only names can be affected.")
    if text.count("\0", 0, len(head)) > len(head) / 4:
        raise reading.error("is not text, or is UTF-16 that is cut short. Save it again as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def tidy(text: str) -> str:
    """A name or label without stray spaces, and with one spelling of each accent."""
    return unicodedata.normalize("NFC", " ".join(text.strip().strip("\0\ufeff").split()))
