"""Random rigid motions of a set. They act on its coordinate columns and leave other features alone."""

from collections.abc import Sequence

import numpy as np

from setaudit.arrays import Floats
from setaudit.errors import InputError

_SPACE = 3


def default_columns(dim: int) -> tuple[int, ...]:
    """Point clouds list their position first, and then features such as intensity or colour."""
    return tuple(range(min(dim, _SPACE)))


def coordinate_columns(text: str | None, dim: int) -> tuple[int, ...]:
    """The columns that `--coordinates` names: `0,1,2` or `all`."""
    if text is None:
        return default_columns(dim)
    if text == "all":
        return tuple(range(dim))
    columns = tuple(int(word) if word.strip().isdecimal() else -1 for word in text.split(","))
    if len(set(columns)) < len(columns) or not all(0 <= column < dim for column in columns):
        raise InputError(
            f"--coordinates {text}: the elements have features 0 to {dim - 1}. "
            "List different ones with commas, such as 0,1, or write all."
        )
    return columns


def random_rotation(dim: int, rng: np.random.Generator, angle: float | None = None) -> Floats:
    """A uniformly random proper rotation, or one by `angle` radians in a random plane."""
    if dim < 2:
        raise InputError("A rotation needs at least 2 coordinates, and the elements have 1. Use reflect.")
    basis, triangle = np.linalg.qr(rng.normal(size=(dim, dim)))
    basis *= np.sign(np.diag(triangle))
    if angle is None:
        basis[:, 0] *= np.sign(np.linalg.det(basis))
        return basis
    turn = np.eye(dim)
    turn[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return basis @ turn @ basis.T


def random_reflection(dim: int, rng: np.random.Generator) -> Floats:
    """The reflection in a uniformly random hyperplane."""
    normal = rng.normal(size=dim)
    return np.eye(dim) - 2 * np.outer(normal, normal) / (normal @ normal)


def move(points: Floats, matrix: Floats, shift: Floats, columns: Sequence[int]) -> Floats:
    """`points` with each position p replaced by `matrix @ p + shift`."""
    moved = np.array(points, dtype=np.float64)
    moved[:, list(columns)] = points[:, list(columns)] @ matrix.T + shift
    return moved


def rotate(
    points: Floats, rng: np.random.Generator, eps: float | None = None, columns: Sequence[int] | None = None
) -> Floats:
    """Turn the set about its centroid: uniformly at random, or by `eps` radians in a random plane."""
    columns = range(points.shape[1]) if columns is None else columns
    return about_centroid(points, random_rotation(len(columns), rng, eps), columns)


def reflect(points: Floats, rng: np.random.Generator, columns: Sequence[int] | None = None) -> Floats:
    """Mirror the set in a random hyperplane through its centroid."""
    columns = range(points.shape[1]) if columns is None else columns
    return about_centroid(points, random_reflection(len(columns), rng), columns)


def is_rigid(
    before: Floats, after: Floats, proper: bool, tolerance: float = 1e-6, angle: float | None = None
) -> bool:
    """Whether a rotation (or, unless `proper`, a reflection) about the centroid takes each row to its own.

    `tolerance` is a share of the size of the coordinates, and by default allows for float32. `angle` is the
    most, in radians, that any direction within the set may turn.
    """
    if before.shape != after.shape or not np.isfinite(after).all():
        return False
    centre = before.mean(axis=0)
    left, _, right = np.linalg.svd((after - centre).T @ (before - centre))
    if proper:
        left[:, -1] *= np.sign(np.linalg.det(left @ right))
    error = np.linalg.norm(after - centre - (before - centre) @ (left @ right).T)
    allowed = tolerance * np.linalg.norm(before)
    if angle is not None and angle < np.pi:
        _, extents, axes = np.linalg.svd(before - centre, full_matrices=False)
        axes, extents = axes[extents > 100 * allowed], extents[extents > 100 * allowed]
        chord = np.linalg.norm(axes @ (left @ right).T - axes, 2) if len(axes) else 0.0
        if chord > 2 * np.sin(angle / 2) + allowed / extents.min(initial=np.inf):
            return False
    return bool(error <= allowed)


def about_centroid(points: Floats, matrix: Floats, columns: Sequence[int]) -> Floats:
    """`points` with the linear map `matrix` applied to their positions, about the centroid."""
    centre = points[:, list(columns)].mean(axis=0)
    return move(points, matrix, centre - matrix @ centre, columns)
