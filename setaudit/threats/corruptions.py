"""The corruptions of PointCloud-C and ModelNet40-C, written from their definitions.

Both are defined for 1,024 points in the unit ball. Here counts scale with a set's size, and lengths with its
radius. Each corruption takes `[sets, n, d]` coordinates in that ball, with d = 2 or 3.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection, offsets_of
from setaudit.threats.blind import Generator

SIZE = 1024
SEVERITIES = (1, 2, 3, 4, 5)
_BATCH_POINTS = 1 << 15
_GRID = 5


class Corrupted(NamedTuple):
    """Changed coordinates. Added points come last."""

    points: Floats
    sources: Ints | None = None
    """For each point, the old one whose other features it has. None if every point keeps its place."""


@dataclass(frozen=True)
class Corruption:
    """One corruption at its five severities."""

    apply: Callable[[Floats, Any, Generator], Corrupted]
    levels: Sequence[float]
    """What `apply` takes at each severity: a length, or a number of points out of 1,024."""
    counts: bool = False
    grows: int = 0
    """1 if the counted points are added, and -1 if they are removed."""
    boxed: bool = False
    """Afterwards the bounding box is centred, and its longest side scaled to 2."""

    def amount(self, size: int, severity: int) -> float:
        """The level for a set of this size. At least one point is touched, and the last is never removed."""
        level = self.levels[severity - 1]
        if not self.counts:
            return level
        return min(max(1, round(level * size / SIZE)), size - (self.grows < 0))

    def size_after(self, size: int, severity: int) -> int:
        """The size of a corrupted set."""
        return size + int(self.grows * self.amount(size, severity))


def lies_apart(sets: SetCollection, columns: Sequence[int]) -> bool:
    """Whether a typical set lies so far from the origin that its lengths are taken about its own centre."""
    sample = [sets[index][:, columns] for index in np.linspace(0, len(sets) - 1, 65).astype(int)]
    return bool(
        np.median([2 * _norms(one.mean(axis=0)) > _norms(one - one.mean(axis=0)).max() for one in sample])
    )


class Clouds:
    """Sets in batches of one size, each set with the frame that puts it in the unit ball."""

    def __init__(self, sets: SetCollection, columns: Sequence[int], centred: bool) -> None:
        self._sets, self._columns = sets, list(columns)
        self._batches = []
        self.in_unit_ball = True
        """Whether no set had to be moved or scaled."""
        for positions in _batches(sets.sizes):
            rows = sets.offsets[positions, None] + np.arange(sets.sizes[positions[0]])
            points = sets.rows[rows][..., self._columns]
            centre = points.mean(axis=1, keepdims=True) * centred
            radius = _norms(points - centre).max(axis=1, keepdims=True)
            normalised = not centred and bool(radius.min() > 0.9 and radius.max() < 1.01)
            radius[(radius == 0) | normalised] = 1
            self.in_unit_ball &= normalised
            self._batches.append((positions, rows, (points - centre) / radius, centre, radius))

    def corrupted(self, corruption: Corruption, severity: int, rng: Generator) -> tuple[SetCollection, Ints]:
        """The corrupted sets, and for each of their elements its old row, or -1 if it is new."""
        sets, parts, sizes = self._sets, [], np.zeros(len(self._sets), dtype=np.int64)
        for positions, rows, points, centre, radius in self._batches:
            new, sources = corruption.apply(points, corruption.amount(points.shape[1], severity), rng)
            taken = rows if sources is None else np.take_along_axis(rows, sources, axis=1)
            parts.append((positions, taken, (_boxed(new) if corruption.boxed else new) * radius + centre))
            sizes[positions] = new.shape[1]
        offsets = offsets_of(sizes)
        origins, moved = np.empty(offsets[-1], dtype=np.int64), np.empty((offsets[-1], len(self._columns)))
        for positions, taken, new in parts:
            places = offsets[positions, None] + np.arange(new.shape[1])
            origins[places], moved[places] = taken, new
        elements = sets.rows[origins]
        elements[:, self._columns] = moved
        if corruption.grows > 0:
            origins[np.arange(offsets[-1]) >= np.repeat(offsets[:-1] + sets.sizes, sizes)] = -1
        labels = (
            None if sets.element_labels is None else np.where(origins < 0, -1, sets.element_labels[origins])
        )
        return replace(sets, rows=elements, offsets=offsets, element_labels=labels), origins


def _batches(sizes: Ints) -> Iterator[Ints]:
    for size in np.unique(sizes).tolist():
        positions = np.flatnonzero(sizes == size)
        yield from np.array_split(positions, math.ceil(len(positions) / max(1, _BATCH_POINTS // size)))


def _norms(points: Floats) -> Floats:
    return np.sqrt(np.einsum("...i,...i->...", points, points))[..., None]


def _per(points: Floats, lengths: Floats) -> Floats:
    return points / np.where(lengths > 0, lengths, 1.0)


def _boxed(points: Floats) -> Floats:
    columns = np.ascontiguousarray(points.transpose(0, 2, 1))
    low, high = columns.min(axis=2)[:, None], columns.max(axis=2)[:, None]
    return _per(points - (low + high) / 2, (high - low).max(axis=2, keepdims=True) / 2)


def _signed(rng: Generator, low: float, high: float, shape: tuple[int, ...]) -> Floats:
    return rng.uniform(low, high, shape) * rng.choice([-1.0, 1.0], shape)


def _distinct(points: Floats, count: int, rng: Generator) -> Ints:
    """For each set, the places of `count` different random points."""
    return np.argsort(rng.random(points.shape[:2]), axis=1)[:, :count]


def _at(points: Floats, places: Ints) -> Floats:
    return points[np.arange(len(points))[:, None], places]


def _kept(points: Floats, places: Ints) -> Corrupted:
    return Corrupted(_at(points, places), places)


def _appended(points: Floats, new: Floats, parents: Ints) -> Corrupted:
    own = np.broadcast_to(np.arange(points.shape[1]), points.shape[:2])
    return Corrupted(np.concatenate([points, new], axis=1), np.concatenate([own, parents], axis=1))


def _turned(points: Floats, degrees: Floats, order: Sequence[int]) -> Corrupted:
    """The row vectors times a rotation about each axis in `order`. A plane turns only about z."""
    dim, matrix = points.shape[2], np.eye(3)
    for axis in order if dim == 3 else (2,):
        turn, angle = np.tile(np.eye(3), (len(points), 1, 1)), np.radians(degrees[:, axis])
        first, second = (axis + 1) % 3, (axis + 2) % 3
        turn[:, first, first] = turn[:, second, second] = np.cos(angle)
        turn[:, first, second], turn[:, second, first] = -np.sin(angle), np.sin(angle)
        matrix = matrix @ turn
    return Corrupted(points @ matrix[:, :dim, :dim])


def _patches(points: Floats, reach: Ints, removed: Ints, rng: Generator) -> Any:
    """Which points go if, in turn, `removed[set, k]` of the `reach[set, k]` nearest to a remaining one do."""
    gone, squares = np.zeros(points.shape[:2], dtype=bool), _norms(points)[..., 0] ** 2
    for patch in np.flatnonzero(removed.any(axis=0)).tolist():
        which = np.flatnonzero(removed[:, patch])
        own, left = points[which], ~gone[which]
        centre = (left.cumsum(axis=1) > rng.integers(left.sum(axis=1))[:, None]).argmax(axis=1)
        gaps = squares[which] - 2 * (own @ _at(own, centre[:, None]).transpose(0, 2, 1))[..., 0]
        nearest = np.argsort(np.where(left, gaps, np.inf), axis=1)[:, : reach[which, patch].max()]
        if (reach[which, patch] > removed[which, patch]).any():  # only with the same reach in every set
            nearest = rng.permuted(nearest[:, : left[0].sum()], axis=1)
        sets, ranks = np.nonzero(np.arange(nearest.shape[1]) < removed[which, patch, None])
        gone[which[sets], nearest[sets, ranks]] = True
    return gone


def _where(chosen: Any) -> Ints:
    return np.nonzero(chosen)[1].reshape(len(chosen), -1)


def _even_patches(points: Floats, count: int, each: int) -> Ints:
    """`count` shared among the patches that hold `each` points of 1,024, as `[sets, patches]`."""
    patches = min(max(1, round(count * SIZE / (each * points.shape[1]))), max(count, 1))
    return np.tile(np.diff(np.arange(patches + 1) * count // patches), (len(points), 1))


def _random_patches(points: Floats, count: int, rng: Generator) -> Ints:
    """`count` shared at random among 1 to 7 patches, as `[sets, 7]`."""
    used = np.arange(7) < rng.integers(1, 8, (len(points), 1))
    return rng.multinomial(count, (used / used.sum(axis=1, keepdims=True))[:, ::-1])


def _scale(points: Floats, most: float, rng: Generator) -> Corrupted:
    points = points * rng.uniform(1 / most, most, (len(points), 1, points.shape[2]))
    points = points - points.mean(axis=1, keepdims=True)
    return Corrupted(_per(points, _norms(points).max(axis=1, keepdims=True)))


def _jitter(points: Floats, deviation: float, rng: Generator) -> Corrupted:
    return Corrupted(rng.normal(0, deviation, points.shape) + points)


def _rotate(points: Floats, most: float, rng: Generator) -> Corrupted:
    return _turned(points, rng.uniform(-most, most, (len(points), 3)), (2, 1, 0))


def _dropout_global(points: Floats, count: int, rng: Generator) -> Corrupted:
    return _kept(points, np.sort(_distinct(points, points.shape[1] - count, rng), axis=1))


def _dropout_local(points: Floats, count: int, rng: Generator) -> Corrupted:
    shares = _random_patches(points, count, rng)
    return _kept(points, _where(~_patches(points, shares, shares, rng)))


def _add_global(points: Floats, count: int, rng: Generator) -> Corrupted:
    sets, size, dim = points.shape
    new = rng.normal(size=(sets, count, dim))
    new *= rng.random((sets, count, 1)) ** (1 / dim) / _norms(new)
    return _appended(points, new, rng.integers(size, size=(sets, count)))


def _add_local(points: Floats, count: int, rng: Generator) -> Corrupted:
    sets, size, dim = points.shape
    cluster = np.repeat(np.tile(np.arange(7), sets), _random_patches(points, count, rng).ravel()).reshape(
        sets, -1
    )
    parents = np.take_along_axis(_distinct(points, 7, rng), cluster % size, axis=1)
    deviations = _at(rng.uniform(0.075, 0.125, (sets, 7, 1)), cluster)
    new = _at(points, parents) + deviations * rng.normal(size=(sets, count, dim))
    return _appended(points, new / np.maximum(_norms(new) ** 2, 1), parents)


def _uniform(points: Floats, most: float, rng: Generator) -> Corrupted:
    return Corrupted(rng.uniform(-most, most, points.shape) + points)


def _gaussian(points: Floats, deviation: float, rng: Generator) -> Corrupted:
    return Corrupted(np.clip(_jitter(points, deviation, rng).points, -1, 1))


def _impulse(points: Floats, count: int, rng: Generator) -> Corrupted:
    points, places = points.copy(), _distinct(points, count, rng)
    points[np.arange(len(points))[:, None], places] += _signed(
        rng, 0.1, 0.1, (*places.shape, points.shape[2])
    )
    return Corrupted(points)


def _background(points: Floats, count: int, rng: Generator) -> Corrupted:
    sets, size, dim = points.shape
    return _appended(points, rng.uniform(-1, 1, (sets, count, dim)), rng.integers(size, size=(sets, count)))


def _upsampling(points: Floats, count: int, rng: Generator) -> Corrupted:
    parents = _distinct(points, count, rng)
    return _appended(points, _uniform(_at(points, parents), 0.05, rng).points, parents)


def _rotation(points: Floats, angle: float, rng: Generator) -> Corrupted:
    return _turned(points, _signed(rng, angle - 2.5, angle + 2.5, (len(points), 3)), (0, 1, 2))


def _shear(points: Floats, slope: float, rng: Generator) -> Corrupted:
    dim, sheared = points.shape[2], np.array([[0, 0, 1], [1, 0, 1], [1, 0, 0]])
    matrix = np.eye(3) + sheared * _signed(rng, slope - 0.05, slope + 0.05, (len(points), 3, 3))
    return Corrupted(points @ matrix[:, :dim, :dim])


def _distortion(points: Floats, most: float, rng: Generator) -> Corrupted:
    """Free-form deformation: a Bernstein polynomial in each coordinate, over a grid of random moves."""
    sets, size, dim = points.shape
    t = np.clip((points.transpose(2, 0, 1) + 1) / 2, 0, 1)
    s, ts = 1 - t, t * (1 - t)
    basis = np.stack([(s * s) ** 2, 4 * ts * s * s, 6 * ts * ts, 4 * ts * t * t, (t * t) ** 2], axis=2)
    moves = rng.uniform(-most, most, (sets, dim * _GRID ** (dim - 1), _GRID)) @ basis[0]
    for weights in basis[1:]:
        moves = np.einsum("sjin,sin->sjn", moves.reshape(sets, -1, _GRID, size), weights)
    return Corrupted(points + 2 * moves.transpose(0, 2, 1))


def _radial_terms(points: Floats, nodes: Floats, inverse: bool) -> tuple[Floats, Floats]:
    """The kernel between each point and node, and the point with a 1 for the affine part."""
    affine = np.column_stack([points, np.ones(len(points))])
    left = np.column_stack([affine, _norms(points) ** 2])
    kernel = left @ np.column_stack([-2 * nodes, _norms(nodes) ** 2 + 0.25, np.ones(len(nodes))]).T
    np.sqrt(kernel, out=kernel)
    return np.reciprocal(kernel, out=kernel) if inverse else kernel, affine


@functools.cache
def _interpolation(dim: int, inverse: bool) -> tuple[Floats, Floats]:
    """The grid's nodes, and the matrix that turns their moves into the weights of the terms."""
    nodes = np.array(list(itertools.product(np.linspace(-1, 1, _GRID), repeat=dim)))
    kernel, affine = _radial_terms(nodes, nodes, inverse)
    system = np.block([[kernel, affine], [affine.T, np.zeros((dim + 1, dim + 1))]])
    return nodes, np.linalg.inv(system)[:, : len(nodes)]


def _radial(inverse: bool, points: Floats, length: float, rng: Generator) -> Corrupted:
    """Radial basis functions that move each node of a grid by `length`, in a random direction."""
    (sets, size, dim), points = points.shape, points.copy()
    nodes, solver = _interpolation(dim, inverse)
    a, b = rng.uniform(-np.pi, np.pi, (2, sets, len(nodes)))
    sine = np.sin(b) if dim == 3 else 1.0
    moves = length * np.stack([np.cos(a) * sine, np.sin(a) * sine, np.cos(b)][:dim], axis=2)
    for one, weights in zip(points, solver @ moves, strict=True):
        for block in (one[start : start + SIZE] for start in range(0, size, SIZE)):
            kernel, affine = _radial_terms(block, nodes, inverse)
            block += kernel @ weights[: len(nodes)] + affine @ weights[len(nodes) :]
    return Corrupted(points)


def _cutout(points: Floats, count: int, rng: Generator) -> Corrupted:
    shares = _even_patches(points, count, 30)
    return _kept(points, _where(~_patches(points, shares, shares, rng)))


def _density(points: Floats, count: int, rng: Generator) -> Corrupted:
    shares = _even_patches(points, count, 75)
    return _kept(points, _where(~_patches(points, np.rint(shares / 0.75).astype(int), shares, rng)))


def _density_inc(points: Floats, count: int, rng: Generator) -> Corrupted:
    """The definition takes its patches from a cloud that is twice as dense. Here their points count twice."""
    shares = _even_patches(points, count, 50)
    dense, (sets, size, _) = _patches(points, shares, shares, rng), points.shape
    rest = _where(~dense)
    drawn = rng.integers(max(rest.shape[1], 1), size=(sets, max(size - 2 * count, 0)))
    places = np.hstack([_where(dense), _where(dense), np.take_along_axis(rest, drawn, axis=1)])
    return _kept(points, np.sort(places[:, :size], axis=1))


def _steps(step: float, start: float = 0) -> list[float]:
    return [start + step * severity for severity in SEVERITIES]


def _parts(*divisors: int) -> list[float]:
    return [SIZE // one for one in divisors]


CORRUPTIONS = {
    "pointcloud-c": {
        "scale": Corruption(_scale, _steps(0.1, 1.5)),
        "jitter": Corruption(_jitter, _steps(0.01)),
        "rotate": Corruption(_rotate, _steps(6)),
        "dropout_global": Corruption(_dropout_global, _steps(128, 128), counts=True, grows=-1),
        "dropout_local": Corruption(_dropout_local, _steps(100), counts=True, grows=-1),
        "add_global": Corruption(_add_global, _steps(10), counts=True, grows=1),
        "add_local": Corruption(_add_local, _steps(100), counts=True, grows=1),
    },
    "modelnet-c": {
        "uniform": Corruption(_uniform, _steps(0.01), boxed=True),
        "gaussian": Corruption(_gaussian, _steps(0.005, 0.005)),
        "impulse": Corruption(_impulse, _parts(30, 25, 20, 15, 10), counts=True, boxed=True),
        "background": Corruption(_background, _parts(45, 40, 35, 30, 20), counts=True, grows=1, boxed=True),
        "upsampling": Corruption(_upsampling, _parts(5, 4, 3, 2, 1), counts=True, grows=1, boxed=True),
        "rotation": Corruption(_rotation, (2.5, 5, 7.5, 10, 15), boxed=True),
        "shear": Corruption(_shear, _steps(0.05), boxed=True),
        "distortion": Corruption(_distortion, _steps(0.1), boxed=True),
        "distortion_rbf": Corruption(functools.partial(_radial, False), _steps(0.025), boxed=True),
        "distortion_rbf_inv": Corruption(functools.partial(_radial, True), _steps(0.025), boxed=True),
        "cutout": Corruption(_cutout, (60, 90, 150, 210, 300), counts=True, grows=-1),
        "density": Corruption(_density, _steps(75), counts=True, grows=-1),
        "density_inc": Corruption(_density_inc, _steps(50), counts=True),
    },
}
"""By suite and name."""
