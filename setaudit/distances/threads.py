"""Runs work on threads that Ctrl-C does not have to wait for."""

import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeVar

from setaudit import progress

T = TypeVar("T")
R = TypeVar("R")

_AHEAD = 4
"""Items handed out per thread before the first result is awaited."""
_GRACE_SECONDS = 1.0


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[T, Event], R], items: Iterable[T], jobs: int) -> Iterator[tuple[T, R]]:
    """Each item with its result, in order. The event tells `work` that its result is no longer wanted.

    It ends early at the time limit. The threads are daemons, unlike a pool's,
    so that a process can exit during one long solve.
    """
    stop = Event()
    queue: SimpleQueue[tuple[T, Future[R]] | None] = SimpleQueue()
    threads: list[Thread] = []
    waiting: deque[tuple[T, Future[R]]] = deque()

    def serve() -> None:
        while (task := queue.get()) is not None and not stop.is_set():
            item, future = task
            try:
                future.set_result(work(item, stop))
            except BaseException as error:
                future.set_exception(error)

    try:
        upcoming = iter(items)
        while progress.time_left():
            for item in islice(upcoming, _AHEAD * jobs - len(waiting)):
                waiting.append((item, Future()))
                queue.put(waiting[-1])
                if len(threads) < jobs:
                    threads.append(Thread(target=serve, name="setaudit-distances", daemon=True))
                    threads[-1].start()
            if not waiting:
                return
            with suppress(TimeoutError):  # an unbounded wait cannot be interrupted on every platform
                waiting[0][1].exception(timeout=min(0.2, progress.time_left()))
            if waiting[0][1].done():
                item, future = waiting.popleft()
                yield item, future.result()
    finally:
        stop.set()
        for _ in threads:
            queue.put(None)
        deadline = time.monotonic() + _GRACE_SECONDS * (1 if progress.time_left() else 0.2)
        for thread in filter(Thread.is_alive, threads):
            thread.join(max(0.0, deadline - time.monotonic()))


def in_time(work: Callable[[], R]) -> R | None:
    """The result of one long call that cannot be interrupted, or None if the time limit comes first."""
    if progress.time_left() == math.inf:
        return work()
    results = [result for _, result in in_threads(lambda item, stop: work(), [None], 1)]
    return results[0] if results else None
