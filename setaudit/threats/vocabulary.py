"""The tokens that occur in the data, for attacks that may only use other tokens."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection

NEIGHBOURS = 32
"""A token can be swapped for this many of its nearest tokens, and as many others drawn at random."""
_BLOCK_VALUES = 1 << 22


class Vocabulary:
    """The vectors of the tokens in `sets`, and which lie near which."""

    def __init__(self, sets: SetCollection) -> None:
        assert sets.tokens is not None
        self.table, self.ids = sets.rows, np.unique(sets.tokens)
        self.vectors = self.table[self.ids]
        self._direction = np.random.default_rng(0).normal(size=sets.dim)
        keys = self.vectors @ self._direction
        self._order = np.argsort(keys)
        self._cuts = (keys[self._order][1:] + keys[self._order][:-1]) / 2

    def find(self, rows: Floats) -> tuple[Ints, Bools]:
        """Each row's position in the vocabulary, and whether the row really is that token's vector."""
        positions = self._order[np.searchsorted(self._cuts, rows @ self._direction)]
        return positions, (self.vectors[positions] == rows).all(axis=1)

    def ids_of(self, rows: Floats) -> Ints:
        """The id of each row, which must be a token's vector."""
        return self.ids[self._order[np.searchsorted(self._cuts, rows @ self._direction)]]

    def encode(self, sets: SetCollection) -> SetCollection:
        """The sets as token ids, if every element is a token."""
        positions, found = self.find(sets.rows)
        return replace(sets, rows=self.table, tokens=self.ids[positions]) if found.all() else sets

    def swap(self, rows: Floats, radius: float, rng: np.random.Generator) -> Floats:
        """Each token replaced by a random other one within `radius`, where there is one."""
        positions, _ = self.find(rows)
        others, distances = self._neighbours
        within = (distances[positions] <= radius).sum(axis=1)
        chosen = others[positions, (rng.random(len(rows)) * within).astype(np.int64)]
        return self.vectors[np.where(within > 0, chosen, positions)]

    def toward(self, rows: Floats, directions: Floats, radius: float) -> Floats:
        """Each token replaced by the one within `radius` that lies furthest in its direction."""
        positions, _ = self.find(rows)
        chosen, gains = positions.copy(), np.einsum("ij,ij->i", rows, directions)
        for others, distances in zip(*(table[positions].T for table in self._neighbours), strict=True):
            near = np.flatnonzero(distances <= radius)
            gain = np.einsum("ij,ij->i", self.vectors[others[near]], directions[near])
            better = gain > gains[near]
            chosen[near[better]], gains[near[better]] = others[near[better]], gain[better]
        return self.vectors[chosen]

    @property
    def spacing(self) -> float:
        """The median distance from a token to the nearest other one."""
        return float(np.median(self._neighbours[1][:, 0]))

    @cached_property
    def _neighbours(self) -> tuple[Ints, Floats]:
        """For each token, some other tokens and their distances, nearest first."""
        total, rng = len(self.ids), np.random.default_rng(0)
        centred = self.vectors - self.vectors.mean(axis=0)
        squares = (centred**2).sum(axis=1)
        others, distances = [], []
        for block in np.array_split(np.arange(total), min(total, 1 + total * total // _BLOCK_VALUES)):
            table = np.maximum(squares[block, None] + squares - 2 * centred[block] @ centred.T, 0)
            table[np.arange(len(block)), block] = np.inf
            kept = np.argpartition(table, min(NEIGHBOURS, total - 1), axis=1)
            if total > 2 * NEIGHBOURS:
                kept = np.hstack([kept[:, :NEIGHBOURS], rng.integers(total, size=(len(block), NEIGHBOURS))])
            kept = np.take_along_axis(kept, np.take_along_axis(table, kept, axis=1).argsort(axis=1), axis=1)
            others.append(kept)
            distances.append(np.sqrt(np.take_along_axis(table, kept, axis=1)))
        return np.concatenate(others), np.concatenate(distances)
