"""Lets long computations report their progress without printing, and tells them when to stop."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Listener: TypeAlias = Callable[[str, int], AbstractContextManager[Advance]]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


def task(label: str, total: int) -> AbstractContextManager[Advance]:
    """Announce `total` steps of work. The context yields a function that counts finished steps."""
    listener = _listener.get()
    return listener(label, total) if listener else nullcontext(lambda steps: None)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send every task started inside the context to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Ask the work inside the context to stop after `seconds`, or sooner if an outer limit says so.

    A new thread does not inherit the limit, so hand it the value of `time_left()`.
    """
    end = math.inf if seconds is None else time.monotonic() + seconds
    token = _deadline.set(min(end, _deadline.get()))
    try:
        yield
    finally:
        _deadline.reset(token)


def time_left() -> float:
    """Seconds until the work has to stop: infinite without a limit, and 0 once it has passed."""
    return max(_deadline.get() - time.monotonic(), 0.0)
