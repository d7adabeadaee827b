"""What an attack may do to a set and a certificate covers, and how far that goes in each set distance.

Moved and replaced elements keep their rows, added ones come last, and the rest keep their order.
"""

from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.threats.domain import RETREATS, Domain
from setaudit.threats.motions import is_rigid


@dataclass(frozen=True)
class Threat:
    """A family of changes to one set."""

    @property
    def uncertified(self) -> str | None:
        """Why no certificate covers these changes, if none does."""
        return None

    def size_after(self, size: int) -> int:
        """The size of a changed set; 0 if the threat does not apply to a set of this size."""
        return size

    def contains(self, before: Floats, after: Floats, domain: Domain) -> bool:
        """Whether `after`, which has the right size, is an allowed change of `before`."""
        raise NotImplementedError

    def enforce(
        self, before: SetCollection, after: SetCollection, domain: Domain
    ) -> tuple[SetCollection, Bools]:
        """`after` as the model will see it, and which of its sets are allowed changes."""
        after = replace(after, rows=domain.cast(after.rows))
        allowed = [
            len(new) == self.size_after(len(old)) and self.contains(old, new, domain)
            for old, new in zip(before, after, strict=True)
        ]
        return after, np.array(allowed, dtype=bool)

    def reach(self, points: Floats, domain: Domain) -> dict[str, float]:
        """An upper bound on each distance between `points` and any allowed change of them."""
        return dict.fromkeys(SET_DISTANCES, np.inf)

    def distances(self, before: Floats, after: Floats, domain: Domain) -> dict[str, float]:
        """An upper bound on each distance between a set and this change of it (Proposition C.1)."""
        steps = np.linalg.norm(after - before, axis=1)
        return {metric: metric.of_steps(steps) for metric in SET_DISTANCES}


@dataclass(frozen=True)
class Move(Threat):
    """Every element moves at most `radius`, in the units of each feature. The radius may be infinite."""

    radius: float

    @property
    def uncertified(self) -> str | None:
        """Only a finite radius can be certified."""
        unbounded = "Gaussian noise has no largest step, so no certificate covers it. Use pgd or noise."
        return unbounded if np.isinf(self.radius) else None

    def contains(self, before: Floats, after: Floats, domain: Domain) -> bool:
        """Whether each element has made a valid move within the radius."""
        return bool(domain.allows_move(before, after, self.radius).all())

    def enforce(
        self, before: SetCollection, after: SetCollection, domain: Domain
    ) -> tuple[SetCollection, Bools]:
        """A step that rounding takes over the radius is shortened, and in the end not made."""
        if not np.array_equal(before.offsets, after.offsets):
            return before, np.zeros(len(before), dtype=bool)
        start, rows = before.rows, before.rows.copy()
        target = after.rows if domain.discrete else domain.project(start, after.rows, self.radius)
        pending = np.arange(len(rows))
        for share in RETREATS:
            tried = domain.cast(target[pending] + share * (start[pending] - target[pending]))
            allowed = domain.allows_move(start[pending], tried, self.radius)
            rows[pending[allowed]] = tried[allowed]
            pending = pending[~allowed]
            if not len(pending):
                break
        return replace(before, rows=rows), np.ones(len(before), dtype=bool)

    def reach(self, points: Floats, domain: Domain) -> dict[str, float]:
        """Every element takes the longest step (Proposition C.2)."""
        step = self.radius * float(domain.scale.max())
        return {metric: len(points) * step if metric.pads else step for metric in SET_DISTANCES}

    def distances(self, before: Floats, after: Floats, domain: Domain) -> dict[str, float]:
        """The reach, or the steps that were made if there is no limit on them."""
        return super().distances(before, after, domain) if self.uncertified else self.reach(before, domain)


@dataclass(frozen=True)
class Edit(Threat):
    """`dropped` elements go and `added` come, from the domain's region or as `copies` of the set's own.

    With both, up to that many elements are replaced in place.
    """

    dropped: int = 0
    added: int = 0
    copies: bool = False

    @property
    def count(self) -> int:
        """How many elements are affected."""
        return max(self.dropped, self.added)

    def on(self, size: int) -> tuple[int, int]:
        """How many go and come in a set of this size, which is never emptied."""
        if self.dropped and self.added:
            return min(self.dropped, size), min(self.added, size)
        return min(self.dropped, size - 1), self.added

    def size_after(self, size: int) -> int:
        """0 for a set of one element that has none to spare."""
        dropped, added = self.on(size)
        return size - dropped + added if dropped or added or not self.dropped else 0

    def contains(self, before: Floats, after: Floats, domain: Domain) -> bool:
        """Whether the old elements that remain are unchanged, and the new ones are valid."""
        if not self.added:
            return int(survivors(before, after).sum()) == len(after)
        if self.dropped:
            new = after[(before != after).any(axis=1)]
            return len(new) <= self.count and bool(domain.allows_new(new).all())
        new = after[len(before) :]
        valid = (new[:, None] == before).all(axis=2).any(axis=1) if self.copies else domain.allows_new(new)
        return bool(valid.all()) and np.array_equal(after[: len(before)], before)

    def reach(self, points: Floats, domain: Domain) -> dict[str, float]:
        """Each changed element trades its mass with the others, at no more than their largest gap."""
        own = self.copies or not self.added
        low, high = (points.min(0), points.max(0)) if own else (domain.region.low, domain.region.high)
        dropped, added = self.on(len(points))
        count, larger = max(dropped, added), max(len(points), self.size_after(len(points)))
        gaps = np.linalg.norm(np.maximum(high - points, points - low), axis=1)
        norm = np.linalg.norm(np.maximum(high, -low))
        return {
            Metric.EMD: count / larger * float(gaps.max() if dropped else gaps.mean()),
            Metric.HAUSDORFF: 0.0 if self.copies else float(gaps.max() if dropped else gaps.min()),
            Metric.MATCHING: count * float(gaps.max() if dropped and added else norm),
        }

    def distances(self, before: Floats, after: Floats, domain: Domain) -> dict[str, float]:
        """Each extra element draws its mass evenly from the common ones (Proposition 3.6)."""
        if self.dropped and self.added:
            return super().distances(before, after, domain)
        common = before if self.added else after
        extra = after[len(before) :] if self.added else before[~survivors(before, after)]
        gaps = [np.linalg.norm(common - row, axis=1) for row in extra]
        return {
            Metric.EMD: float(sum(one.mean() for one in gaps)) / (len(common) + len(extra)),
            Metric.HAUSDORFF: float(max((one.min() for one in gaps), default=0.0)),
            Metric.MATCHING: float(np.linalg.norm(extra, axis=1).sum()),
        }


@dataclass(frozen=True)
class Rigid(Threat):
    """The coordinates turn about their centroid by at most `angle` radians, and unless `proper` may flip."""

    proper: bool
    angle: float | None = None

    @property
    def uncertified(self) -> str:
        """Rigid motions have no certificates."""
        return "No certificate covers rigid motions."

    def contains(self, before: Floats, after: Floats, domain: Domain) -> bool:
        """Whether the coordinates have moved rigidly, within a stated box, and nothing else has changed."""
        turned = np.isin(np.arange(before.shape[1]), domain.coordinates)
        if not np.array_equal(before[:, ~turned], after[:, ~turned]):
            return False
        if domain.confined and not domain.allows_move(before, after, np.inf).all():
            return False
        return is_rigid(before[:, turned], after[:, turned], self.proper, domain.tolerance, self.angle)


@dataclass(frozen=True)
class Reorder(Threat):
    """The same elements in another order."""

    @property
    def uncertified(self) -> str:
        """Whether order matters is a property of the model, not of one set."""
        return "No certificate is issued for reordering. `setaudit inspect` says whether order matters."

    def contains(self, before: Floats, after: Floats, domain: Domain) -> bool:
        """Whether both hold each element equally often."""
        return np.array_equal(before[np.lexsort(before.T)], after[np.lexsort(after.T)])

    def reach(self, points: Floats, domain: Domain) -> dict[str, float]:
        """No set distance sees order."""
        return dict.fromkeys(SET_DISTANCES, 0.0)

    def distances(self, before: Floats, after: Floats, domain: Domain) -> dict[str, float]:
        """All are 0."""
        return self.reach(before, domain)


def survivors(before: Floats, after: Floats) -> Bools:
    """The rows of `before` that make up `after`, in order, as far as they do."""
    kept, source = np.zeros(len(before), dtype=bool), 0
    while len(after) and source < len(before):
        span = min(len(after), len(before) - source)
        differs = (before[source : source + span] != after[:span]).any(axis=1)
        run = int(differs.argmax()) if differs.any() else span
        kept[source : source + run] = True
        after, source = after[run:], source + run + 1
    return kept
