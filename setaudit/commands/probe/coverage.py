"""Finds the proved bound that covers given sets, and holds observed pairs to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.bound.proofs import best_proof, proofs_for
from setaudit.commands.probe.pairs import Observed, reach
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.distances.top import Pairs
from setaudit.errors import InternalError
from setaudit.figures import counted
from setaudit.model.structure.summary import FoundPool, Structure
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, make
from setaudit.options.common import SET_METRICS
from setaudit.proofs.proof import Proof
from setaudit.threats.domain import Domain
from setaudit.tuning.bounds import prove

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_ARITHMETIC = 1 + 1e-9
"""For the float64 arithmetic of the distances and of the bound itself."""


@dataclass(frozen=True)
class Cover:
    """A bound that holds for every pair of some sets, or the reason why there is none."""

    upper: float | None = None
    spectral: float | None = None
    assumptions: tuple[str, ...] = ()
    reason: str | None = None


def fitted_domain(stated: Domain, collections: Sequence[SetCollection]) -> tuple[Domain, tuple[str, ...]]:
    """A domain that holds all these sets, and a sentence on each stated limit that they break."""
    sizes = np.concatenate([sets.sizes for sets in collections])
    low, high = int(sizes.min()), int(sizes.max())
    box, max_size, breaches = stated.box, stated.max_size or high, []

    def breach(inside: Bools, limit: str) -> bool:
        if not inside.all():
            breaches.append(
                f"{limit} leaves out {np.count_nonzero(~inside):,} of {counted(len(inside), 'set')}."
            )
        return not inside.all()

    if stated.size is not None and stated.max_size is None:
        breach(sizes == stated.size, f"--size {stated.size}")
    if breach(sizes <= max_size, f"--max-size {max_size}"):
        max_size = high
    if box is not None and breach(np.concatenate([_inside(box, sets) for sets in collections]), "--box"):
        box = None
    return Domain(high if low == high else None, max_size, box), tuple(breaches)


def covers(
    session: Session,
    domain: Domain,
    collections: Sequence[SetCollection],
    metrics: Sequence[str],
    pool: FoundPool | None = None,
) -> dict[str, Cover]:
    """Each metric's least bound on the model, or on `pool` alone. `domain` is from `fitted_domain`."""
    found = dict.fromkeys(metrics, Cover(reason="No bounds are proved for distances up to rigid motion."))
    provable = tuple(metric for metric in metrics if metric in SET_METRICS)
    if not provable:
        return found
    model = session.model
    if pool is None or model.unprovable:
        proofs = proofs_for(session, domain, provable, as_sets=pool is None)
    elif isinstance(pool.node.op, ops.Pool | ops.SortPool):
        proofs = _pool_proofs(pool, domain, provable)
    else:
        return dict.fromkeys(
            metrics, Cover(reason=f"The {pool.kind} pool depends on more than the latent set.")
        )
    sizes = np.concatenate([sets.sizes for sets in collections])
    outside = sum(int(np.count_nonzero(~model.covers(sets))) for sets in collections)
    return found | {metric: _cover(proofs, metric, sizes, outside) for metric in provable}


def varying_context(model: Model, collections: Sequence[SetCollection]) -> list[str]:
    """The context inputs that are not the same for all sets. A bound compares sets under one context."""
    held = [model.held(sets) for sets in collections]
    return [name for name, first in held[0].items() if any((one[name] != first[0]).any() for one in held)]


def input_casts(model: Model, sets: SetCollection, box: Interval | None, metric: str) -> Floats:
    """How far each set moves when it is cast to the model's input type; infinite if it leaves the proof."""
    seen = model.as_seen(sets)
    inside = model.covers(seen) if box is None else model.covers(seen) & _inside(box, seen)
    return np.where(inside, reach(sets, seen.rows - sets.rows, metric), np.inf)


def check_within(upper: float, metric: str, observed: Observed, pairs: Pairs, casts: Floats) -> None:
    """Raise if a pair's outputs are further apart than the bound, the casts and rounding allow."""
    distance = pairs.distance + casts[pairs.i] + casts[pairs.j]
    slack = observed.slack(metric)
    change = pairs.output_distance - slack[pairs.i] - slack[pairs.j]
    bounded = np.flatnonzero(np.isfinite(distance))
    above = bounded[change[bounded] > upper * distance[bounded] * _ARITHMETIC]
    if len(above):
        at, ids = above[0], observed.sets.ids
        raise InternalError(
            f"Sets {ids[pairs.i[at]]} and {ids[pairs.j[at]]} are {pairs.distance[at]:.6g} apart in {metric} "
            f"distance and their outputs {pairs.output_distance[at]:.6g}, which is more than the proved "
            f"bound {upper:.6g} and rounding allow. Do not rely on that bound."
        )


def _inside(box: Interval, sets: SetCollection) -> Bools:
    return np.array([box.contains(one) for one in sets])


def _pool_proofs(pool: FoundPool, domain: Domain, metrics: Sequence[str]) -> tuple[Proof, ...]:
    """The bounds of the pool as a model of its own. The box is about inputs, not latent sets."""
    latent = Node(ops.Input(), (), pool.node.inputs[-1].width, 1)
    node = make(pool.node.op, latent, name=pool.node.name)
    structure = Structure(SetNet(latent, node), (FoundPool(pool.kind, node, pool.masked),))
    return prove(structure, Domain(domain.size, domain.max_size), metrics)


def _cover(proofs: Sequence[Proof], metric: str, sizes: Ints, outside: int) -> Cover:
    """`outside` sets break the assumptions that every proof about the model makes."""
    smallest, largest = int(sizes.min()), int(sizes.max())
    proof = best_proof(proofs, metric, smallest, largest)
    if proof is None:
        reasons = {one.sizes: one.reason for one in proofs if one.metric == metric}
        reason = reasons.get("equal" if smallest == largest else "at_most") or reasons["any"]
        return Cover(reason=reason or f"No proof covers sets of {smallest:,} to {largest:,} elements.")
    if outside:
        assumed = " ".join(proof.assumptions)
        return Cover(reason=f"The proof does not cover {counted(outside, 'set')} here. It assumes: {assumed}")
    return Cover(proof.upper, proof.spectral, proof.assumptions)
