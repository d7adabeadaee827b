"""Takes each block from the cache on disk, or has it solved on threads or on a cluster."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import PairBlock
from setaudit.distances.cluster import Cluster
from setaudit.distances.costs import NARROW
from setaudit.distances.job import Job
from setaudit.distances.kernels import store
from setaudit.distances.single import check_finite
from setaudit.distances.threads import available_cores, in_threads
from setaudit.errors import InputError
from setaudit.files import atomic_write
from setaudit.options.engine import EngineOptions
from setaudit.version import __version__

Receiver: TypeAlias = Callable[[PairBlock, Floats], None]

_CELLS_AT_ONCE = 10**8
"""Cost matrix entries that all threads together may hold."""
_DIGEST_BYTES = 32


class Runner:
    """Runs any number of batches of one job. Close it to leave the cluster."""

    def __init__(self, job: Job, options: EngineOptions) -> None:
        self.job = job
        self.threads = options.jobs or available_cores()
        self._cache = None if options.cache is None else BlockCache(options.cache, job)
        self._cluster = None if options.scheduler is None else Cluster(options.scheduler, job)

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.close()

    def run(self, blocks: Iterable[PairBlock], kernels: Sequence[str], receive: Receiver) -> None:
        """Pass each block and its results to `receive`, on the calling thread, until the time limit."""
        missing = self._uncached(blocks, receive)
        if (first := next(missing, None)) is None:
            return
        blocks = chain([first], missing)
        results = self._cluster.run(blocks, bool(kernels)) if self._cluster else self._local(blocks, kernels)
        with closing(results):
            for block, found in results:
                check_finite(found)
                if self._cache is not None:
                    self._cache.write(block, found)
                receive(block, found)

    def _uncached(self, blocks: Iterable[PairBlock], receive: Receiver) -> Iterator[PairBlock]:
        for block in blocks:
            found = None if self._cache is None else self._cache.read(block)
            if found is None:
                yield block
            else:
                receive(block, found)

    def _local(
        self, blocks: Iterable[PairBlock], kernels: Sequence[str]
    ) -> Generator[tuple[PairBlock, Floats], None, None]:
        job, threads = self.job, solving_threads(self.job, self.threads)
        _load(kernels)
        with ExitStack() as stack:
            if job.a.dim > NARROW and not kernels:
                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(1, user_api="blas"))
            yield from in_threads(lambda block, stop: job.solve(block, bool(kernels), stop), blocks, threads)


def solving_threads(job: Job, wanted: int) -> int:
    """Fewer threads than wanted, if their cost matrices would be too large together."""
    return min(wanted, max(1, _CELLS_AT_ONCE // job.cells))


def _load(kernels: Sequence[str]) -> None:
    """Compile on the calling thread, where Ctrl-C reaches it."""
    label = "Compiling solvers" if store.compile_seconds(kernels) else "Loading solvers"
    if missing := store.not_loaded(kernels):
        with progress.task(label, len(missing)) as advance:
            for name in (name for name in missing if progress.time_left()):
                store.kernel(name)
                advance(1)


class BlockCache:
    """An entry is a checksum of its name and its numbers, and then the numbers as little-endian float64."""

    def __init__(self, folder: Path, job: Job) -> None:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise InputError(f"{folder}: --cache needs a folder, and this is a file. Choose another path.")
        self._folder, self._metrics = Path(folder), job.metrics
        self._rows = _digests(job.a)
        self._columns = self._rows if job.b is job.a else _digests(job.b)

    def read(self, block: PairBlock) -> Floats | None:
        """The block's results, or None if its entry is missing or damaged."""
        path = self._path(block)
        shape = (len(self._metrics), 3, len(block.i))
        try:
            with path.open("rb") as stream:
                checksum, numbers = stream.read(_DIGEST_BYTES), stream.read(8 * int(np.prod(shape)) + 1)
        except OSError:
            return None
        return np.frombuffer(numbers, "<f8").reshape(shape) if checksum == _checksum(path, numbers) else None

    def write(self, block: PairBlock, found: Floats) -> None:
        path, numbers = self._path(block), found.astype("<f8").tobytes()
        with atomic_write(path) as stream:
            stream.write(_checksum(path, numbers) + numbers)

    def _path(self, block: PairBlock) -> Path:
        name = hashlib.sha256(f"{__version__} {' '.join(self._metrics)}\n".encode())
        name.update(self._rows[block.i].tobytes())
        name.update(self._columns[block.j].tobytes())
        return self._folder / f"{name.hexdigest()}.block"


def _checksum(path: Path, numbers: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + numbers).digest()


def _digests(sets: SetCollection) -> NDArray[np.uint8]:
    """One row of hash bytes for each set."""
    hashes = [hashlib.sha256(f"{one.shape}".encode() + one.astype("<f8").tobytes()).digest() for one in sets]
    return np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, _DIGEST_BYTES)
