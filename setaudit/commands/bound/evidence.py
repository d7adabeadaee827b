"""What proofs cannot give: witnesses and counterexamples, as they are found, stored and saved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.proofs import proofs_for
from setaudit.commands.bound.result import BoundResult, CounterexamplePair, SetPair, WitnessPair
from setaudit.commands.describe import rows_of
from setaudit.commands.session import Session
from setaudit.distances.metric import Metric
from setaudit.files import atomic_write
from setaudit.proofs.proof import Cell, Proof
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.counterexamples import Counterexample, CounterexampleSearch
from setaudit.search.witness.replay import Witness, typical_change
from setaudit.search.witness.search import WitnessSearch
from setaudit.threats.domain import Domain

_SHORT_SEARCH = 0.1
"""The share of the effort that `--save` spends without `--method tight`."""
_MORE_DATA = 10
"""How many times more of the data's sets `--method tight` tries."""


def is_replayable(arena: Arena) -> bool:
    """Whether the same set gives the same output, so that a pair of sets can show anything."""
    failed = {check.name for check in arena.model.checks if check.status == "fail"}
    return "repeatable" not in failed and not arena.is_empty


def ignores_counts(session: Session, domain: Domain) -> bool:
    """Whether sets can be of any size, and a Hausdorff bound proves that multiplicities do not matter."""
    return (
        session.model.fixed_size is None
        and proofs_for(session, domain, [Metric.for_pools(["max"])], "spectral")[0].upper is not None
    )


def find_counterexamples(
    arena: Arena, proofs: Sequence[Proof], seed: int, blind_to_counts: bool
) -> dict[Cell, Counterexample]:
    """One for each cell without a proof, where one turns up."""
    if not is_replayable(arena):
        return {}
    search = CounterexampleSearch(arena, seed, blind_to_counts)
    found = {proof.cell: search.find(proof.cell) for proof in proofs if proof.upper is None}
    return {cell: one for cell, one in found.items() if one is not None}


def find_witnesses(arena: Arena, open_cells: Sequence[Proof], options: BoundOptions) -> list[Witness]:
    """For each metric with a cell that no counterexample has settled: at the data, and by search."""
    if not is_replayable(arena):
        return []
    search, tight = WitnessSearch(arena, options.seed), options.method == "tight"
    found: list[Witness | None] = []
    for metric in dict.fromkeys(proof.metric for proof in open_cells):
        found.append(search.at_data(metric, options.effort * (_MORE_DATA if tight else 1)))
        if tight or options.save:
            effort = options.effort * (1 if tight else _SHORT_SEARCH)
            sizes = _search_sizes(arena, [proof for proof in open_cells if proof.metric == metric])
            found += [search.anywhere(metric, size, effort) for size in sizes]
    return [witness for witness in found if witness is not None and witness.ratio > 0]


def withdraws_proofs(session: Session, arena: Arena, pairs: Sequence[Pair]) -> bool:
    """Whether the analysed network, trusted so far, differs from the model's own runtime on one of these."""
    admitted = (pair for pair in pairs if arena.admits(pair.x) and arena.admits(pair.y))
    return session.model.exact and any(
        session.confront(arena.collection([pair.x, pair.y], pair.context)) for pair in admitted
    )


def _search_sizes(arena: Arena, proofs: Sequence[Proof]) -> list[int]:
    """Constants grow with the size, so the stated sizes are searched, or else a usual one."""
    stated = {proof.size for proof in proofs if proof.size is not None and arena.runs(proof.size)}
    usual = arena.usual_size(*proofs[0].cell.size_range(proofs[0].least_size))
    return sorted(stated) or ([usual] if usual else [])


def change_in_cell(arena: Arena, proof: Proof) -> float | None:
    """The typical change of output between unrelated sets that the proof covers."""
    size = arena.usual_size(*proof.cell.size_range(proof.least_size))
    return (typical_change(arena, size) or None) if size and is_replayable(arena) else None


def witness_pair(witness: Witness) -> WitnessPair:
    return WitnessPair(
        metric=witness.metric,
        ratio=witness.ratio,
        distance=witness.distance,
        output_distance=witness.movement.change,
        rounding=witness.movement.rounding,
        arithmetic="float64" if witness.exact else "native",
        set_id=witness.set_id,
        sets_tried=witness.sets_tried,
        **_sets(witness.pair),
    )


def counterexample_pair(found: Counterexample) -> CounterexamplePair:
    return CounterexamplePair(
        kind=found.kind, node=found.node, output_distance=found.change, **_sets(found.pair)
    )


def _sets(pair: Pair) -> dict[str, Any]:
    context = {name: tuple(values.tolist()) for name, values in pair.context.items()}
    return {"x": rows_of(pair.x), "y": rows_of(pair.y), "context": context}


def stored_pair(stored: Mapping[str, Any]) -> Pair:
    context = {name: np.array(values, np.float64) for name, values in stored["context"].items()}
    return Pair(np.array(stored["x"], np.float64), np.array(stored["y"], np.float64), context)


def save_pairs(path: Path, result: BoundResult) -> None:
    """`<metric>_X` and `_Y` are the best witness, and `<metric>_counterexample_X` and `_Y` a counterexample.

    Rows of the stated size regime go first.
    """
    arrays: dict[str, Any] = {}
    for bound in (*result.bounds, *result.stated):
        if bound.witness is not None:
            arrays |= _arrays(bound.metric, result.witnesses[bound.witness])
        if bound.counterexample is not None:
            arrays |= _arrays(f"{bound.metric}_counterexample", result.counterexamples[bound.counterexample])
    with atomic_write(path) as stream:
        np.savez(stream, **arrays)


def _arrays(prefix: str, pair: SetPair) -> dict[str, Floats]:
    parts = {"X": pair.x, "Y": pair.y} | {f"context_{name}": one for name, one in pair.context.items()}
    return {f"{prefix}_{name}": np.array(values, np.float64) for name, values in parts.items()}
