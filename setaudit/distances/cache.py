"""Finished blocks on disk, named by the content of their sets, so that an interrupted run resumes."""

import hashlib
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import Block
from setaudit.distances.job import Job
from setaudit.errors import InputError
from setaudit.files import atomic_write
from setaudit.version import __version__

_DIGEST_BYTES = 32


class BlockCache:
    """An entry is a checksum of its name and its numbers, and then the numbers as little-endian float64."""

    def __init__(self, folder: Path, job: Job) -> None:
        if os.path.exists(folder) and not os.path.isdir(folder):
            raise InputError(f"{folder}: --cache needs a folder, and this is a file. Choose another path.")
        self._folder, self._metrics = Path(folder), job.metrics
        self._rows = _digests(job.a)
        self._columns = self._rows if job.b is job.a else _digests(job.b)

    def read(self, block: Block) -> Floats | None:
        """The block's results, or None if its entry is missing or damaged."""
        path = self._path(block)
        shape = (len(self._metrics), 3, len(block.i))
        try:
            with path.open("rb") as stream:
                checksum, numbers = stream.read(_DIGEST_BYTES), stream.read(8 * int(np.prod(shape)) + 1)
        except OSError:
            return None
        return np.frombuffer(numbers, "<f8").reshape(shape) if checksum == _checksum(path, numbers) else None

    def write(self, block: Block, found: Floats) -> None:
        path, numbers = self._path(block), found.astype("<f8").tobytes()
        with atomic_write(path) as stream:
            stream.write(_checksum(path, numbers) + numbers)

    def _path(self, block: Block) -> Path:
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
