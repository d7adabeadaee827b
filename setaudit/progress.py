"""Lets long computations report their progress without printing, and tells them when to stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from setaudit.doubts import Doubt
from setaudit.figures import counted, number

T = TypeVar("T")
Advance: TypeAlias = Callable[[int], None]
Listener: TypeAlias = Callable[[str, int], AbstractContextManager[Advance]]

LONG_SECONDS = 180.0
"""Without a time limit, a longer job is announced."""
_SECONDS_TO_JUDGE_PACE = 3.0


class OutOfTimeError(BaseException):
    """Ends work that has no use unless it is finished. Like an interrupt, it passes handlers of errors."""


@dataclass
class Pace:
    """Counts the steps of a task. The first ones do not set the pace, since they include loading."""

    total: int
    done: int = 0
    _first: tuple[float, int] | None = None

    def left_after(self, steps: int) -> float | None:
        """The seconds that are left after these further steps, once the pace shows."""
        self.done += steps
        start, before = self._first = self._first or (time.monotonic(), self.done)
        spent = time.monotonic() - start
        if spent < _SECONDS_TO_JUDGE_PACE or self.done == before:
            return None
        return spent * (self.total - self.done) / (self.done - before)


@dataclass
class _Audience:
    listener: Listener
    notify: Callable[[str], None] | None
    announced_seconds: float = 0.0

    def announce(self, label: str, seconds: float, shorter: str) -> None:
        """Only a job twice as long as the last one announced is worth another line."""
        if self.notify and seconds > max(LONG_SECONDS, 2 * self.announced_seconds):
            self.announced_seconds = seconds
            self.notify(
                f"{label}: this will take about {duration(seconds)}. "
                f"To cut that, use {shorter}, or stop early with --time-limit SECONDS."
            )


_audience: ContextVar[_Audience | None] = ContextVar("audience", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_start: ContextVar[float | None] = ContextVar("start", default=None)
_abandon_at: ContextVar[float] = ContextVar("abandon_at", default=math.inf)


@contextmanager
def task(label: str, total: int, shorter: str = "") -> Iterator[Advance]:
    """Announce `total` steps of work. The context yields a function that counts finished steps.

    `shorter` names the flags that cut the work. With them, a long task is announced once its pace shows.
    """
    audience, pace = _audience.get(), Pace(total)
    is_watched = _is_unlimited() and bool(shorter)
    with audience.listener(label, total) if audience else nullcontext(lambda steps: None) as advance:

        def watched(steps: int) -> None:
            advance(steps)
            time_left()
            if (seconds := pace.left_after(steps)) and is_watched and audience:
                audience.announce(label, seconds, shorter)

        yield watched


def expect(label: str, seconds: float, shorter: str) -> None:
    """Announce an estimate before the work starts, if it is long and there is no time limit."""
    if (audience := _audience.get()) and _is_unlimited():
        audience.announce(label, seconds, shorter)


def listening(
    listener: Listener, notify: Callable[[str], None] | None = None
) -> AbstractContextManager[None]:
    """Send every task started inside the context to `listener`, and notices of long jobs to `notify`."""
    return _setting(_audience, _Audience(listener, notify))


def time_limit(seconds: float | None) -> AbstractContextManager[None]:
    """Ask the work inside the context to stop after `seconds`, or sooner if an outer limit says so.

    A new thread does not inherit the limit, so hand it the value of `time_left()`.
    """
    end = math.inf if seconds is None else time.monotonic() + seconds
    return _setting(_deadline, min(end, _deadline.get()))


def time_share(fraction: float) -> AbstractContextManager[None]:
    """Give the work inside the context this share of the time left. What it does not use stays."""
    return time_limit(None if time_left() == math.inf else fraction * time_left())


def time_left() -> float:
    """Seconds until the work has to stop: infinite without a limit, and 0 once it has passed."""
    if (now := time.monotonic()) >= _abandon_at.get():
        raise OutOfTimeError
    return max(_deadline.get() - now, 0.0)


def _is_unlimited() -> bool:
    return time_left() == _abandon_at.get() == math.inf


@contextmanager
def abandoned_if_late() -> Iterator[None]:
    """For work that is all or nothing. Inside, there seems to be no limit, so nothing is cut short.

    Once the limit has passed, the next step of a task or call of `time_left` ends the block.
    """
    end = min(_deadline.get(), _abandon_at.get())
    with suppress(OutOfTimeError), _setting(_abandon_at, end), _setting(_deadline, math.inf):
        yield


def starting_up(since: float) -> AbstractContextManager[None]:
    """Count a command's limit inside the context from `since`, a reading of `time.monotonic`."""
    return _setting(_start, since)


def command_limit(seconds: float | None) -> AbstractContextManager[None]:
    """The limit of a whole command. It counts start-up, and keeps a little back for the report."""
    if seconds is None:
        return nullcontext()
    now = time.monotonic()
    return time_limit(seconds - min(seconds / 20, 5.0) - (now - (_start.get() or now)))


def unfinished(what: str) -> Doubt:
    """The doubt on a figure whose work was cut short. `what` is such as "after 40 of 170 sets"."""
    return Doubt(
        subject="coverage",
        text=f"The time limit ended the work {what}.",
        remedy="Raise --time-limit, or use fewer sets.",
        withholds="pass",
    )


def duration(seconds: float) -> str:
    """A rough length of time: `40 seconds`, `12 minutes`, `3.5 hours`."""
    if seconds < 100:
        return counted(max(round(seconds), 1), "second")
    if seconds < 6000:
        return f"{round(seconds / 60)} minutes"
    return f"{number(seconds / 3600, 2)} hours" if seconds < 172_800 else f"{round(seconds / 86_400):,} days"


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
