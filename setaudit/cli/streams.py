"""Writes text and progress to the standard streams, whatever their encoding and state."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from setaudit.errors import InputError
from setaudit.progress import Advance, Listener, Pace, duration, time_left
from setaudit.report.text import printable

_SECONDS_BETWEEN_LINES = 10.0


def write(stream: TextIO, text: str) -> None:
    """A reader that has left, as after `| head`, is not an error. A full or closed stream is."""
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        # What is left in the buffer would fail again when Python exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            cause = error.strerror or "the stream is closed"
            raise InputError(f"The output cannot be written ({cause}). Send it somewhere else.") from error


def tell(message: str) -> None:
    """Write a message to stderr, unwrapped so that paths and commands can be copied."""
    write(sys.stderr, "".join(printable(line) + "\n" for line in message.split("\n")))


def progress_listener(stream: TextIO) -> Listener:
    """Bars on a terminal, and an occasional line in a log."""
    return _Bars(stream).task if stream.isatty() else _Lines(stream).task


class _Bars:
    """One bar for each running task. They vanish when the last task ends."""

    def __init__(self, stream: TextIO) -> None:
        from rich import progress
        from rich.console import Console

        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(file=stream),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    @contextmanager
    def task(self, label: str, total: int) -> Iterator[Advance]:
        bar = self._bars.add_task(printable(label), total=total)
        self._bars.start()
        try:
            yield lambda steps: self._bars.advance(bar, steps)
        finally:
            if len(self._bars.tasks) == 1:
                self._bars.stop()
            self._bars.remove_task(bar)


class _Lines:
    """Says nothing about quick work, and enough about slow work to keep a CI job alive."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._last_line = time.monotonic()

    @contextmanager
    def task(self, label: str, total: int) -> Iterator[Advance]:
        pace, end = Pace(total), time.monotonic() + time_left()

        def advance(steps: int) -> None:
            with self._lock:
                seconds, now = pace.left_after(steps), time.monotonic()
                if pace.done < total and now - self._last_line >= _SECONDS_BETWEEN_LINES:
                    self._last_line = now
                    left = f", about {duration(min(seconds, end - now))} left" if seconds else ""
                    write(self._stream, f"{printable(label)}: {pace.done:,} of {total:,}{left}\n")

        yield advance
