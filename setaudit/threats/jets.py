"""The changes that leave a jet physically the same: adding soft particles, and collinear splitting."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection, offsets_of
from setaudit.threats.blind import Generator

SHARES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-12, 1e-18)
"""The momentum of all soft particles together, as a share of the jet's. The last stands for the limit."""
ANGLES = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 0.0)
"""The angle between the two parts of a particle, as a share of the jet's radius."""

Change = tuple[int, str, SetCollection]
"""The place in `SHARES` or `ANGLES`, what was done in words, and the changed jets."""


@dataclass(frozen=True)
class Momentum:
    """A feature that is proportional to a particle's momentum, or else `log` times the logarithm of one."""

    column: int
    log: float = 0.0

    def of(self, rows: Floats) -> Floats:
        """Each particle's momentum, in an unknown unit."""
        values = rows[:, self.column]
        return np.exp(np.clip(values / self.log, -300, 300)) if self.log else values

    def scale(self, rows: Floats, factors: Floats) -> None:
        """Multiply each particle's momentum, in place."""
        values = rows[:, self.column]
        rows[:, self.column] = values + self.log * np.log(factors) if self.log else values * factors


class Jets:
    """Jets with room for another particle. Rows of zeros are free slots, and stay as padding."""

    def __init__(
        self,
        sets: SetCollection,
        momenta: Sequence[Momentum],
        directions: Sequence[int],
        capacity: Ints,
        padded: bool,
        keeps_sorted: bool,
    ) -> None:
        """A jet holds at most its `capacity` of particles. One that is full first loses its softest."""
        self._sets, self._momenta, self._directions = sets, momenta, list(directions)
        self._capacity, self._padded = capacity, padded
        real = sets.rows.any(axis=1) | (not padded)
        self._rows, self._jet = sets.rows[real], np.repeat(np.arange(len(sets)), sets.sizes)[real]
        rising = (np.diff(momenta[0].of(self._rows)) > 0) & (np.diff(self._jet) == 0)
        self._sorts = keeps_sorted and not rising.any()
        sizes = self._per_jet()
        full = (self._ranks(momenta[0].of(self._rows)) == 0) & ((sizes >= capacity) & (sizes > 1))[self._jet]
        self._rows, self._jet = self._rows[~full], self._jet[~full]
        self._momentum, self._room = momenta[0].of(self._rows), capacity - self._per_jet()
        self._total = self._per_jet(self._momentum)
        self.testable: Bools = (self._room > 0) & (self._total > 0)
        """The jets that are changed."""
        self._room = self._room * self.testable
        self.clean = self._packed(self._rows, self._jet)

        places, weights = (
            self._rows[:, self._directions],
            self._momentum / np.where(self._total, self._total, 1)[self._jet],
        )
        self._axis, radii = np.zeros((len(sets), len(directions))), np.zeros(len(sets))
        np.add.at(self._axis, self._jet, weights[:, None] * places)
        np.maximum.at(radii, self._jet, np.linalg.norm(places - self._axis[self._jet], axis=1))
        self._radius = np.maximum(radii, np.median(radii) or 1.0)

    def soft(self, rng: Generator) -> Iterator[Change]:
        """1, 10 and 100 particles anywhere in the jet's disc. Their other features are those of real ones."""
        for count in (1, 10, 100):
            counts = np.minimum(count, self._room)
            jet = np.repeat(np.arange(len(counts)), counts)
            donors = rng.choice(np.flatnonzero(self._momentum > 0), len(jet))
            reach = rng.random((len(jet), 1)) ** (1 / max(len(self._directions), 1))
            new = self._rows[donors]
            new[:, self._directions] = self._axis[jet] + reach * self._offsets(jet, rng)
            for step, share in enumerate(SHARES):
                added = new.copy()
                self._scale(added, share * self._total[jet] / counts[jet] / self._momentum[donors])
                words = f"adding {'a particle' if count == 1 else f'up to {count} particles'}"
                words += f" with {share:g} of the jet's momentum"
                yield step, words, self._packed(np.vstack([self._rows, added]), np.append(self._jet, jet))

    def split(self, rng: Generator) -> Iterator[Change]:
        """The hardest particle, a random one or all become two. Then all do, at an angle."""
        hardest, any_one = self._ranks(-self._momentum), self._ranks(rng.random(len(self._jet)))
        room = self._room[self._jet]
        every = np.flatnonzero(hardest < room)
        for words, chosen in (
            ("the hardest particle", np.flatnonzero(hardest < np.minimum(room, 1))),
            ("a random particle", np.flatnonzero(any_one < np.minimum(room, 1))),
            ("every particle", every),
        ):
            for share in (0.5, 0.1, 0.01):
                parts = f"splitting {words} into parts of {1 - share:g} and {share:g}"
                yield len(ANGLES) - 1, parts, self._split(chosen, share, np.zeros(1))
        offsets = self._offsets(self._jet[every], rng)
        for step, angle in enumerate(ANGLES[:-1]):
            words = f"splitting every particle into parts {angle:g} of the jet's radius apart"
            yield step, words, self._split(every, 0.3, angle * offsets)

    def _split(self, chosen: Ints, share: float, gaps: Floats) -> SetCollection:
        """The two parts keep the particle's momentum and its centroid."""
        rows, parts = self._rows.copy(), (self._rows[chosen], self._rows[chosen])
        for part, own, move in zip(parts, (1 - share, share), (-share, 1 - share), strict=True):
            self._scale(part, np.full(len(chosen), own))
            part[:, self._directions] += move * gaps
        rows[chosen] = parts[0]
        return self._packed(np.vstack([rows, parts[1]]), np.append(self._jet, self._jet[chosen]))

    def _scale(self, rows: Floats, factors: Floats) -> None:
        for momentum in self._momenta:
            momentum.scale(rows, factors)

    def _offsets(self, jet: Ints, rng: Generator) -> Floats:
        """A step of its jet's radius in a random direction, for each entry."""
        steps = rng.normal(size=(len(jet), len(self._directions)))
        return steps * self._radius[jet, None] / np.linalg.norm(steps, axis=1, keepdims=True).clip(1e-300)

    def _per_jet(self, weights: Floats | None = None) -> Ints:
        return np.bincount(self._jet, weights, len(self._sets))

    def _ranks(self, keys: Floats) -> Ints:
        """Each particle's place in its own jet, by rising key."""
        return np.argsort(np.lexsort((keys, self._jet))) - offsets_of(self._per_jet())[self._jet]

    def _packed(self, rows: Floats, jet: Ints) -> SetCollection:
        order = (
            np.lexsort((-self._momenta[0].of(rows), jet)) if self._sorts else np.argsort(jet, kind="stable")
        )
        rows, jet, offsets = rows[order], jet[order], offsets_of(np.bincount(jet, minlength=len(self._sets)))
        if self._padded:
            particles, starts, offsets = rows, offsets, offsets_of(self._capacity)
            rows = np.zeros((offsets[-1], rows.shape[1]))
            rows[np.arange(len(jet)) + (offsets - starts)[jet]] = particles
        return replace(self._sets, rows=rows, offsets=offsets, element_labels=None)
