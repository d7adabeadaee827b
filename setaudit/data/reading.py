"""What every reader is handed: the file, the options, the model's hint and a place for notes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import SupportsInt

from setaudit.data.hint import DataHint
from setaudit.errors import InputError, SetAuditError
from setaudit.options.data import DataOptions

GIB = 1 << 30
MAX_BYTES = 4 * GIB
"""The most that is held in memory: the selected sets as float64, or a file that must be read whole."""


@dataclass(frozen=True)
class Reading:
    """One source being read. The files of a folder share their notes and open streams."""

    name: str
    options: DataOptions
    hint: DataHint
    streams: ExitStack
    notes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Each note's text and advice, with its running count; 0 for a note that counts nothing."""

    @property
    def path(self) -> Path:
        return Path(self.name)

    def of(self, path: Path) -> Reading:
        return replace(self, name=str(path))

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
