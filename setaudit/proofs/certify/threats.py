"""What a certificate covers, and how far that can take a set in each set distance."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.threats.domain import Box


@dataclass(frozen=True)
class Moved:
    """Every element moves at most `radius`, in the units of each feature."""

    radius: float

    def size_after(self, size: int) -> int:
        return size

    def reach(self, points: Floats, scale: Floats, box: Box) -> dict[str, float]:
        step = self.radius * float(scale.max())
        return {"emd": step, "hausdorff": step, "matching": len(points) * step}


@dataclass(frozen=True)
class Edited:
    """Exactly `dropped` elements go and `added` come, from the box or as `copies` of the set's own."""

    dropped: int = 0
    added: int = 0
    copies: bool = False

    def on(self, size: int) -> tuple[int, int]:
        """How many go and come in a set of this size, which is never emptied."""
        if self.dropped and self.added:
            return min(self.dropped, size), min(self.added, size)
        return min(self.dropped, size - 1), self.added

    def size_after(self, size: int) -> int:
        dropped, added = self.on(size)
        return size - dropped + added

    def reach(self, points: Floats, scale: Floats, box: Box) -> dict[str, float]:
        """Each changed element trades its mass with the others, at no more than their largest gap."""
        if self.copies or not self.added:
            box = Box(points.min(axis=0), points.max(axis=0))
        dropped, added = self.on(len(points))
        count, larger = max(dropped, added), max(len(points), self.size_after(len(points)))
        gaps = np.linalg.norm(np.maximum(box.high - points, points - box.low), axis=1)
        norm = np.linalg.norm(np.maximum(box.high, -box.low))
        return {
            "emd": count / larger * float(gaps.max() if dropped else gaps.mean()),
            "hausdorff": 0.0 if self.copies else float(gaps.max() if dropped else gaps.min()),
            "matching": count * float(gaps.max() if dropped and added else norm),
        }


Threat: TypeAlias = Moved | Edited
