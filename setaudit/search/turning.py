"""The worst rotation: the best of many at random, refined by gradients and then by queries.

A rotation is held as its generator, the skew-symmetric matrix whose exponential it is.
"""

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.search.ascent import AdaptiveSteps, Ascent, Slope, ascend
from setaudit.search.guide import rows_of
from setaudit.search.search import Aim, Search
from setaudit.threats.motions import about_centroid


def rotate_worst(search: Search, _: None) -> None:
    """Turn each set about its centroid, by at most the domain's angle."""
    turns, queries = _Turns(search), search.effort.queries // 2
    for query, which in search.rounds(queries):
        share = 1 if query % 2 and search.domain.angle is not None else search.rng.random((len(which), 1, 1))
        turns.offer(which, share ** (1 / 3) * turns.angle * turns.random(len(which)))
    for group in search.by_size(search.open):
        if search.guide.gradients is not None:
            with search.following_gradients():
                turns.offer(group, turns.climbed(group))
    for query, which in search.rounds(queries):
        turns.offer(
            which,
            turns.best[which] + 0.3 * 0.05 ** (query / queries) * turns.angle * turns.random(len(which)),
        )


class _Turns:
    def __init__(self, search: Search) -> None:
        self.search, self.columns = search, list(search.domain.coordinates)
        self.angle = np.pi if search.domain.angle is None else search.domain.angle
        self.best = np.zeros((len(search.clean), len(self.columns), len(self.columns)))
        self._damage = np.full(len(search.clean), -np.inf)

    def random(self, count: int) -> Floats:
        """Generators of turns by one radian."""
        halves = self.search.rng.normal(size=(count, *self.best.shape[1:]))
        return (skew := halves - halves.swapaxes(1, 2)) / np.linalg.norm(skew, 2, axis=(1, 2), keepdims=True)

    def offer(self, which: Ints, generators: Floats) -> None:
        generators, sets = self._turned(which, generators)
        damage = self.search.offer(which, sets)
        better = damage > self._damage[which]
        self.best[which[better]], self._damage[which[better]] = generators[better], damage[better]

    def climbed(self, which: Ints) -> Floats:
        """Follows the torque that the gradient exerts on each set."""
        search, shape = self.search, (-1, *self.best.shape[1:])
        assert search.guide.gradients is not None
        aim = Aim(search, search.guide.gradients, which, rows_of(search.held, which))

        def objective(at: Ascent, rows: Ints) -> Slope:
            points = np.stack(self._turned(which[rows], at.points[rows].reshape(shape))[1])
            slope = aim.slope(points, rows)
            arms = points[..., self.columns] - points[..., self.columns].mean(axis=1, keepdims=True)
            torque = slope.gradients[..., self.columns].swapaxes(1, 2) @ arms
            return slope._replace(gradients=(torque - torque.swapaxes(1, 2)).reshape(len(rows), 1, -1))

        def project(flat: Floats, rows: Ints) -> Floats:
            return self._limited(flat.reshape(shape))[0].reshape(flat.shape)

        start = self.best[which].reshape(len(which), 1, -1)
        rule = AdaptiveSteps(start, np.array([min(self.angle, 0.3)]), project)
        return ascend(start, objective, rule, search.effort.steps).best.reshape(shape)

    def _limited(self, generators: Floats) -> tuple[Floats, Floats]:
        """The nearest generators within the angle, and their rotations."""
        angles, planes = np.linalg.eigh(-1j * generators)
        angles = 1j * (
            angles if self.search.domain.angle is None else np.clip(angles, -self.angle, self.angle)
        )
        limited, rotations = (
            (planes * one[:, None]) @ planes.conj().swapaxes(1, 2) for one in (angles, np.exp(angles))
        )
        return limited.real, rotations.real

    def _turned(self, which: Ints, generators: Floats) -> tuple[Floats, list[Floats]]:
        generators, rotations = self._limited(generators)
        pairs = zip(which.tolist(), rotations, strict=True)
        return generators, [about_centroid(self.search.clean[i], turn, self.columns) for i, turn in pairs]
