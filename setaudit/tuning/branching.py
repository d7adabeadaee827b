"""Branch and bound: proposes how to split a threat that tuned slopes alone do not settle."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.proofs.certify.branch.boxes import adds_one, pieces_of
from setaudit.proofs.certify.branch.mesh import can_mesh, check_mesh, corners_of, rivals
from setaudit.proofs.certify.branch.supposition import supposing
from setaudit.proofs.certify.edits import is_max
from setaudit.proofs.certify.moves import Moves
from setaudit.proofs.certify.region import Attempt, Unbounded
from setaudit.tuning.slopes import Make, Offer, Schedule, head_costs, make_offer, narrow_inputs, raise_rows


@dataclass(frozen=True)
class BranchEffort:
    """How far one round of branch and bound goes for one set."""

    cells: int
    """In the mesh of an element's ball."""
    ranges: Schedule
    gain: float
    """A row is given up when a pass over the head closes less than this share of its gap."""
    box_work: float
    """The weights of the network, times the pieces of the box."""


EFFORTS = (BranchEffort(64, Schedule(4, 0.25), 0.3, 2e9), BranchEffort(512, Schedule(8, 0.25), 0.1, 2e10))
_ROWS = Schedule(20, 0.3, 10)
_PASSES = 8
_COSTLIEST = 0.9
"""Ranges are tuned for the units that make up this share of a layer's cost."""
_TABLE_VALUES = 1 << 24
_LEAST_WEIGHTS = 30_000
"""A piece of the box costs at least as much as it would with this many weights."""


@dataclass(frozen=True, eq=False)
class MeshOffer:
    """A mesh for the ball of each element."""

    grid: Floats

    def make(self, attempt: Attempt) -> None:
        """Has the attempt check that it covers the ball, and go on in its cells."""
        check_mesh(attempt, self.grid)


@dataclass(frozen=True, eq=False)
class SplitOffer:
    """Pieces of an added element's box, each with the feature along which to halve it."""

    pieces: Ints
    features: Ints

    def make(self, attempt: Attempt) -> None:
        """Has the attempt halve them, and bound the halves."""
        pieces_of(attempt).split(self.pieces, self.features)


def branch(attempt: Attempt, effort: BranchEffort = EFFORTS[0], make: Make = make_offer) -> None:
    """Works on the rows that are not proved, the worst first, and stops at one that it cannot prove."""
    if adds_one(attempt.region):
        _split_box(attempt, effort, make)
        return
    if (grid := _grid_for(attempt, effort)) is not None:
        with suppress(Unbounded):  # the mesh reaches a little beyond the ball
            make(MeshOffer(grid), attempt)
    for row in np.argsort(attempt.surplus, kind="stable").tolist():
        if attempt.surplus[row] <= 0 and not _refute(attempt, row, effort, make):
            return


def _refute(attempt: Attempt, row: int, effort: BranchEffort, make: Make) -> bool:
    """Supposes that the row fails, and narrows the head's ranges for as long as that pays."""
    case, gap = supposing(attempt, row), np.inf
    within = partial(_make_within, attempt, row, make)
    for _ in range(_PASSES):
        raise_rows(case, within, _ROWS)
        if not 0 <= -case.surplus[0] < (1 - effort.gain) * gap or not progress.time_left():
            break
        gap, costs = -case.surplus[0], head_costs(case, np.array([0]))
        if gap > sum(cost.sum() for cost in costs.values()):
            break
        narrow_inputs(case, within, {node: _costliest(cost) for node, cost in costs.items()}, effort.ranges)
    return bool(attempt.surplus[row] > 0)


def _make_within(attempt: Attempt, row: int, make: Make, offer: Offer, case: Attempt) -> None:
    make(replace(offer, row=row), attempt)


def _costliest(cost: Floats) -> Floats:
    ranked = np.sort(cost[0])[::-1]
    return cost * (cost >= ranked[np.searchsorted(ranked.cumsum(), _COSTLIEST * ranked.sum())])


def _grid_for(attempt: Attempt, effort: BranchEffort) -> Floats | None:
    """A coarse mesh gains most on a max pool. On a sum it may lose more by reaching beyond the ball."""
    region = attempt.region
    if not (isinstance(region, Moves) and can_mesh(region)) or (dim := np.count_nonzero(region.units)) > 3:
        return None
    pairs = sum(np.count_nonzero(rivals(region, pool)) for pool in region.pools)
    side = min(round(effort.cells ** (1 / dim)), 16, int((_TABLE_VALUES / pairs) ** (1 / dim)) - 1)
    return ball_grid(int(dim), side) if side >= (4 if any(map(is_max, region.pools)) else 6) else None


def ball_grid(dim: int, side: int) -> Floats:
    """A cube's grid of `side` cells each way, bent into spheres, the last of which clears the unit ball."""
    cube = np.stack(np.meshgrid(*[np.linspace(-1, 1, side + 1)] * dim, indexing="ij"), axis=-1)
    shell = np.abs(cube).max(axis=-1, keepdims=True)
    rays = np.tan(np.pi / 4 * cube / np.maximum(shell, 1e-9))
    grid = shell * rays / np.maximum(np.linalg.norm(rays, axis=-1, keepdims=True), 1e-9)
    face = grid[0].reshape(-1, dim)[corners_of(np.arange(grid[0].size // dim).reshape(grid.shape[1:-1]))]
    normals = face.sum(axis=0) / np.linalg.norm(face.sum(axis=0), axis=-1, keepdims=True)
    return np.asarray(grid * (1 + 1e-6) / (face * normals).sum(axis=-1).min())


def _split_box(attempt: Attempt, effort: BranchEffort, make: Make) -> None:
    """Halves the worst pieces along their longest side, until none is left or one holds a counterexample."""
    pieces = pieces_of(attempt)
    weights = sum(node.op.weight.size for node in pieces.net.nodes if isinstance(node.op, ops.Affine))
    most, sides = effort.box_work / max(weights, _LEAST_WEIGHTS), np.ptp(pieces.boxes[0], axis=0)
    make(SplitOffer(*np.zeros((2, 0), dtype=int)), attempt)
    while sides.any() and len(pieces.boxes) < most and progress.time_left():
        least = np.where(attempt.surplus > 0, np.inf, pieces.surplus).min(axis=1)
        undecided = np.flatnonzero(pieces.is_leaf & (least <= 0))
        worst = undecided[np.argsort(least[undecided], kind="stable")[: 16 + int(most / 200)]]
        centre = pieces.boxes[worst[:1]].mean(axis=1, keepdims=True).repeat(2, axis=1)
        if not len(worst) or pieces.least(centre).min() <= 0:
            return
        shares = np.ptp(pieces.boxes[worst], axis=1) / np.where(sides > 0, sides, 1.0)
        make(SplitOffer(worst, shares.round(6).argmax(axis=1)), attempt)
