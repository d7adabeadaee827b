"""Runs blocks on a Dask cluster."""

import logging
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import islice
from threading import Event
from typing import Any

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import PairBlock
from setaudit.distances.job import Job
from setaudit.errors import InputError, SetAuditError, require
from setaudit.version import __version__

CONNECT_SECONDS = 5.0
WORKERLESS_SECONDS = 30.0
"""How long a cluster may be without workers before the run gives up."""
_LOGGERS = ("distributed", "distributed.client")
"""Muted while connected: they log tracebacks for what is reported here as one error."""
_POLL_SECONDS = 0.5
_AHEAD = 4
"""Blocks in flight per worker thread."""


class Cluster:
    """A connection, with the job's sets sent once. The scheduler reruns whatever a lost worker held."""

    def __init__(self, address: str, job: Job) -> None:
        dask = require("distributed", "dask", "--scheduler")
        self._address, self._job, self._remote = address, job, None
        with ExitStack() as stack:
            for name in _LOGGERS:
                logger = logging.getLogger(name)
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            self._client = self._connect(dask)
            self._unmute = stack.pop_all()

    def close(self) -> None:
        with self._unmute, warnings.catch_warnings(action="ignore"), suppress(OSError):
            self._client.close(timeout=CONNECT_SECONDS)

    def _connect(self, dask: Any) -> Any:
        try:
            dask.comm.resolve_address(self._address)  # A client with a malformed address cannot be closed.
            with warnings.catch_warnings(action="ignore"):
                return dask.Client(self._address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, AssertionError, RuntimeError) as error:
            raise InputError(
                f"--scheduler {self._address}: no Dask scheduler answers there ({_brief(error)}). Check the "
                "address, such as tcp://127.0.0.1:8786, start one with `dask scheduler`, or drop the option."
            ) from error

    def run(
        self, blocks: Iterable[PairBlock], compiled: bool
    ) -> Generator[tuple[PairBlock, Floats], None, None]:
        """Each block with its results, as they finish, until the time limit."""
        upcoming = iter(blocks)
        running: dict[Any, PairBlock] = {}
        staffed = time.monotonic()
        while progress.time_left():
            with self._explained():
                threads = sum(self._client.nthreads().values())
                for block in islice(upcoming, max(0, _AHEAD * max(threads, 1) - len(running))):
                    running[self._submit(block, compiled)] = block
                if not running:
                    return
                finished = self._finished(list(running))
            staffed = time.monotonic() if threads else staffed
            if time.monotonic() - staffed > WORKERLESS_SECONDS:
                raise InputError(
                    f"--scheduler {self._address}: the cluster has no workers. "
                    f"Start one with `dask worker {self._address}`."
                )
            yield from ((running.pop(future), found) for future, found in finished)

    def _submit(self, block: PairBlock, compiled: bool) -> Any:
        if self._remote is None:
            a = _bare(self._job.a)
            b = a if self._job.b is self._job.a else _bare(self._job.b)
            self._remote = self._client.submit(_arrive, _Parcel(replace(self._job, a=a, b=b)), pure=False)
        return self._client.submit(_solve, self._remote, _Parcel(block), compiled, pure=False)

    def _finished(self, futures: list[Any]) -> list[tuple[Any, Floats]]:
        deadline = time.monotonic() + _POLL_SECONDS
        while not (done := [future for future in futures if future.done()]) and time.monotonic() < deadline:
            time.sleep(0.01)
        results = []
        for future in done:
            # A result that was lost with its worker is pending again, and is collected in a later round.
            with suppress(TimeoutError):
                results.append((future, future.result(timeout=CONNECT_SECONDS)))
        return results

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with warnings.catch_warnings(action="ignore"):  # Dask warns of large arguments
                yield
        except SetAuditError:
            raise
        except Exception as error:
            raise InputError(
                f"--scheduler {self._address}: the cluster failed ({_brief(error)}). Check that the "
                f"scheduler is up and that it and every worker have setaudit {__version__}. "
                "With --cache, a new run resumes."
            ) from error


class _Parcel:
    """Keeps Dask from looking inside an argument, and carries the sender's version."""

    def __init__(self, content: Any) -> None:
        self.content, self.version = content, __version__


def _arrive(job: _Parcel) -> _Parcel:
    return job


def _solve(job: _Parcel, block: _Parcel, compiled: bool) -> Floats:
    if job.version != __version__:
        raise RuntimeError(f"a worker has setaudit {__version__}")
    return job.content.solve(block.content, compiled, Event())


def _bare(sets: SetCollection) -> SetCollection:
    return SetCollection(sets.rows, sets.offsets, sets.ids, sets.tokens)


def _brief(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0].rpartition(">: ")[2].rstrip(".") if lines else type(error).__name__
