"""Runs each set through the model once, and keeps what pairs of them are compared by."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.probe.options import ProbeOptions
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import norms
from setaudit.errors import InputError
from setaudit.model.structure.summary import FoundPool

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


@dataclass(frozen=True, eq=False)
class Observed:
    """The sets with finite outputs. At a pool, `sets` are the latent sets."""

    sets: SetCollection
    outputs: Floats
    allowance: Floats
    """How far rounding may have moved each output."""
    casts: Floats
    """How far each of `sets.rows` moves when it is cast to the model's input type."""
    precision: float
    """The relative rounding step of the model's arithmetic."""
    non_finite: Ints
    """The ids of the other sets."""


def chosen_pool(model: Model, options: ProbeOptions) -> FoundPool | None:
    """The pool that `--at pool` looks at, or None for the model's output."""
    if options.at != "pool":
        if options.pool is not None:
            raise InputError("--pool chooses the pool for --at pool. Add --at pool, or drop --pool.")
        return None
    pools = model.structure.pools
    usable = [number for number, pool in enumerate(pools, 1) if pool.node.order == 0]
    if not usable:
        raise InputError(f"{model.path}: no pool over the whole set was found. Drop --at pool.")
    number = options.pool or usable[-1]
    if number not in usable:
        choices = ", ".join(f"{one} ({pools[one - 1].kind})" for one in usable)
        raise InputError(f"{model.path}: --pool {number} is no pool over the whole set. Choose {choices}.")
    return pools[number - 1]


def observe(model: Model, sets: SetCollection, pool: FoundPool | None) -> Observed:
    """The outputs of the model, or of one of its pools. `sets` must share their context inputs."""
    if pool is None:
        outputs = model.run(sets)
        finite = np.isfinite(outputs).all(axis=1)
    else:
        sets, outputs = model.latent(sets, pool)
        finite = np.isfinite(outputs).all(axis=1) & np.array([np.isfinite(one).all() for one in sets])
    non_finite = sets.ids[~finite]
    if len(non_finite):
        sets, outputs = sets.take(np.flatnonzero(finite)), outputs[finite]
    if not len(sets):
        allowance = np.zeros(0)
    elif pool is None:
        allowance = model.rounding(sets, outputs, each=True)
    else:
        allowance = _pool_rounding(sets, outputs, pool) * model.precision
    casts = (sets if pool else model.as_seen(sets)).rows - sets.rows
    return Observed(sets, outputs, allowance, casts, model.precision, non_finite)


def _pool_rounding(latent: SetCollection, outputs: Floats, pool: FoundPool) -> Floats:
    """In rounding steps: adding up n numbers errs by at most n steps of the sum of their magnitudes."""
    if pool.kind in ("max", "min", "sort"):
        return norms(outputs)
    totals = norms(np.array([np.abs(one).sum(axis=0) for one in latent]))
    if pool.kind != "sum":
        totals /= latent.sizes
    return latent.sizes * (totals + norms(outputs))
