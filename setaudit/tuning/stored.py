"""The side file of tuned slopes and splits, which lets a certificate be checked again without tuning.

It is a zip file with one `.npz` member for each offer. Nothing in it is trusted.
"""

import io
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from setaudit.files import atomic_write
from setaudit.proofs.certify.region import Attempt
from setaudit.tuning.branching import MeshOffer, SplitOffer
from setaudit.tuning.slopes import Offer

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


class SlopeFile:
    """The offers behind each certificate, by a name for its set and threat."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._recorded: dict[str, list[bytes]] = {}

    def record(self, name: str, tune: Callable[..., None], attempt: Attempt) -> None:
        """Tunes `attempt`, and keeps the offers if they prove its claim."""
        offers: list[bytes] = []

        def make(offer: Any, attempt: Attempt) -> None:
            offer.make(attempt)
            offers.append(_packed(offer, attempt))

        tune(attempt, make=make)
        if attempt.surplus.min() > 0:
            self._recorded[name] = offers

    def write(self) -> None:
        """Writes all that was recorded."""
        with atomic_write(self._path) as stream, zipfile.ZipFile(stream, "w") as archive:
            for name, offers in self._recorded.items():
                for number, offer in enumerate(offers):
                    archive.writestr(zipfile.ZipInfo(f"{name}/{number}.npz"), offer)

    def replay(self, name: str, attempt: Attempt) -> None:
        """Makes the offers that the file holds. A missing or damaged file just proves nothing."""
        with suppress(*_DAMAGE), zipfile.ZipFile(self._path) as archive:
            for number in count():
                _unpacked(archive.read(f"{name}/{number}.npz"), attempt).make(attempt)


def _packed(offer: Any, attempt: Attempt) -> bytes:
    """Nodes are named by their position among the relaxed ones."""
    arrays, stream = vars(offer), io.BytesIO()
    if isinstance(offer, Offer):
        nodes = list(offer.target(attempt).region.steps)
        arrays = {str(nodes.index(node)): values for node, values in offer.slopes.items()}
        arrays |= {"index": offer.index, "signs": offer.signs, "row": -1 if offer.row is None else offer.row}
        arrays["node"] = -1 if offer.node is None else nodes.index(offer.node)
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


def _unpacked(packed: bytes, attempt: Attempt) -> Offer | MeshOffer | SplitOffer:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        if "index" not in arrays:
            return (MeshOffer if "grid" in arrays else SplitOffer)(**arrays)
        node, row = int(arrays["node"]), int(arrays["row"])
        offer = Offer({}, arrays["index"], None, arrays["signs"], None if row < 0 else row)
        nodes = list(offer.target(attempt).region.steps)
        slopes = {nodes[int(key)]: arrays[key] for key in arrays if key.isdigit()}
        return replace(offer, slopes=slopes, node=None if node < 0 else nodes[node])
