"""Lets long computations report their progress without printing, and tells them when to stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


@contextmanager
def task(label: str, total: int, shorter: str = "") -> Iterator[Advance]:
    """Announce `total` steps of work. The context yields a function that counts finished steps.

    `shorter` names the flags that cut the work. With them, a long task is announced once its pace shows.
    """
    audience, start, done = _audience.get(), time.monotonic(), 0
    is_watched = bool(shorter) and time_left() == math.inf
    with audience.listener(label, total) if audience else nullcontext(lambda steps: None) as advance:

        def watched(steps: int) -> None:
            nonlocal done
            advance(steps)
            done += steps
            if audience and done and (spent := time.monotonic() - start) >= _SECONDS_TO_JUDGE_PACE:
                audience.announce(label, spent * (total - done) / done, shorter)

        yield watched if is_watched else advance


def expect(label: str, seconds: float, shorter: str) -> None:
    """Announce an estimate before the work starts, if it is long and there is no time limit."""
    if (audience := _audience.get()) and time_left() == math.inf:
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
    return max(_deadline.get() - time.monotonic(), 0.0)


def starting_up() -> AbstractContextManager[None]:
    """Count the time from here against the limit of a command that is called inside the context."""
    return _setting(_start, time.monotonic())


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
