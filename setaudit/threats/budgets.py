"""What an attack may do to a set, and how far that can take it in each set distance.

Moved and replaced elements keep their rows, added ones come last, and the rest keep their order.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.data.collection import SetCollection
from setaudit.threats.motions import is_rigid
from setaudit.threats.space import RETREATS, Space


class Budget(Protocol):
    def size_after(self, size: int) -> int:
        """The size of the attacked set; 0 if the attack does not apply to a set of this size."""

    def enforce(
        self, before: SetCollection, after: SetCollection, space: Space
    ) -> tuple[SetCollection, Bools]:
        """`after` as the model will see it, and which of its sets keep to the budget."""

    def distances(self, before: Floats, after: Floats, space: Space) -> dict[str, float]:
        """An upper bound on each distance between a set and its attacked form."""


@dataclass(frozen=True)
class Move:
    """Every element moves at most `radius`, which may be infinite."""

    radius: float

    def size_after(self, size: int) -> int:
        return size

    def enforce(
        self, before: SetCollection, after: SetCollection, space: Space
    ) -> tuple[SetCollection, Bools]:
        """A step that rounding takes over the budget is shortened, and in the end not made."""
        if not np.array_equal(before.offsets, after.offsets):
            return before, np.zeros(len(before), dtype=bool)
        start, rows = before.rows, before.rows.copy()
        target = after.rows if space.discrete else space.project(start, after.rows, self.radius)
        pending = np.arange(len(rows))
        for share in RETREATS:
            tried = space.cast(target[pending] + share * (start[pending] - target[pending]))
            allowed = space.allows_move(start[pending], tried, self.radius)
            rows[pending[allowed]] = tried[allowed]
            pending = pending[~allowed]
            if not len(pending):
                break
        return replace(before, rows=rows), np.ones(len(before), dtype=bool)

    def distances(self, before: Floats, after: Floats, space: Space) -> dict[str, float]:
        """Proposition C.2, or the steps that were made if there is no limit on them."""
        if np.isinf(self.radius):
            return _of_steps(before, after)
        step = self.radius * float(space.scale.max())
        return {"emd": step, "hausdorff": step, "matching": len(before) * step}


class _SetBySet:
    """A budget that takes or refuses each set as a whole."""

    def allows(self, before: Floats, after: Floats, space: Space) -> bool:
        raise NotImplementedError

    def size_after(self, size: int) -> int:
        return size

    def enforce(
        self, before: SetCollection, after: SetCollection, space: Space
    ) -> tuple[SetCollection, Bools]:
        after = replace(after, rows=space.cast(after.rows))
        allowed = [
            len(new) == self.size_after(len(old)) and self.allows(old, new, space)
            for old, new in zip(before, after, strict=True)
        ]
        return after, np.array(allowed, dtype=bool)

    def distances(self, before: Floats, after: Floats, space: Space) -> dict[str, float]:
        return _of_steps(before, after)


@dataclass(frozen=True)
class Add(_SetBySet):
    """Exactly `count` new elements: anywhere in the box, or else copies of the set's own."""

    count: int
    copies: bool = False

    def size_after(self, size: int) -> int:
        return size + self.count

    def allows(self, before: Floats, after: Floats, space: Space) -> bool:
        new = after[len(before) :]
        valid = (new[:, None] == before).all(axis=2).any(axis=1) if self.copies else space.allows_new(new)
        return bool(valid.all()) and np.array_equal(after[: len(before)], before)

    def distances(self, before: Floats, after: Floats, space: Space) -> dict[str, float]:
        return _of_extra(before, after[len(before) :])


@dataclass(frozen=True)
class Drop(_SetBySet):
    """`count` elements go, but never a set's last one."""

    count: int

    def size_after(self, size: int) -> int:
        return max(size - self.count, 1) if size > 1 else 0

    def allows(self, before: Floats, after: Floats, space: Space) -> bool:
        return int(survivors(before, after).sum()) == len(after)

    def distances(self, before: Floats, after: Floats, space: Space) -> dict[str, float]:
        return _of_extra(after, before[~survivors(before, after)])


@dataclass(frozen=True)
class Replace(_SetBySet):
    """At most `count` elements become other elements of the box."""

    count: int

    def allows(self, before: Floats, after: Floats, space: Space) -> bool:
        new = after[(before != after).any(axis=1)]
        return len(new) <= self.count and bool(space.allows_new(new).all())


@dataclass(frozen=True)
class Rigid(_SetBySet):
    """The coordinates turn about their centroid, and unless `proper` may be mirrored."""

    proper: bool

    def allows(self, before: Floats, after: Floats, space: Space) -> bool:
        turned = np.isin(np.arange(before.shape[1]), space.coordinates)
        if not np.array_equal(before[:, ~turned], after[:, ~turned]):
            return False
        if space.confined and not space.allows_move(before, after, np.inf).all():
            return False
        return is_rigid(before[:, turned], after[:, turned], self.proper, space.tolerance)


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


def _of_steps(before: Floats, after: Floats) -> dict[str, float]:
    """Matching each element with its own image; for one replaced element this is Proposition C.1."""
    steps = np.linalg.norm(after - before, axis=1)
    return {"emd": float(steps.mean()), "hausdorff": float(steps.max()), "matching": float(steps.sum())}


def _of_extra(common: Floats, extra: Floats) -> dict[str, float]:
    """Proposition 3.6 for several elements: each extra one draws its mass evenly from the common ones."""
    gaps = [np.linalg.norm(common - row, axis=1) for row in extra]
    return {
        "emd": float(sum(one.mean() for one in gaps)) / (len(common) + len(extra)),
        "hausdorff": float(max((one.min() for one in gaps), default=0.0)),
        "matching": float(np.linalg.norm(extra, axis=1).sum()),
    }
