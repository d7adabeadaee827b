"""What proofs cannot give: witnesses and counterexamples, as they are found, stored and saved."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.proofs import proofs_for
from setaudit.commands.bound.result import (
    BoundResult,
    CounterexamplePair,
    SetPair,
    TypicalMargin,
    WitnessPair,
)
from setaudit.commands.describe import rows_of
from setaudit.commands.session import Session
from setaudit.distances.metric import Metric
from setaudit.files import atomic_write
from setaudit.model.output import interpret
from setaudit.proofs.proof import Cell, Proof
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.counterexamples import CounterexampleSearch, Refutation
from setaudit.search.witness.replay import Witness, typical_change
from setaudit.search.witness.search import WitnessSearch
from setaudit.threats.domain import Domain

_BRIEF_SEARCH, _SHORT_SEARCH = 0.01, 0.1
"""The shares of the effort without `--method tight`: for every proved bound, and for `--save`."""
_BRIEF_SIZE, _MARGIN_SETS = 512, 50
_MORE_DATA = 10
"""How many times more of the data's sets `--method tight` tries."""


def is_replayable(arena: Arena) -> bool:
    """Whether the same set gives the same output, so that a pair of sets can show anything."""
    failed = {check.name for check in arena.model.checks if check.status == "fail"}
    return "repeatable" not in failed and not arena.is_empty


def ignores_counts(session: Session, domain: Domain) -> bool:
    """Whether sets can be of any size, and a bound proves that multiplicities do not matter."""
    return (
        session.model.fixed_size is None
        and proofs_for(session, domain, [Metric.for_pools(["max"])], "spectral")[0].upper is not None
    )


def find_counterexamples(
    arena: Arena, proofs: Sequence[Proof], seed: int, blind_to_counts: bool
) -> dict[Cell, Refutation]:
    """One for each cell without a proof, where one turns up."""
    if not is_replayable(arena) or arena.model.per == "element":
        return {}
    search = CounterexampleSearch(arena, seed, blind_to_counts)
    found = {one.cell: search.find(one.cell) for one in proofs if one.upper is None and progress.time_left()}
    return {cell: one for cell, one in found.items() if one is not None}


def find_witnesses(arena: Arena, open_cells: Sequence[Proof], options: BoundOptions) -> list[Witness]:
    """For each metric with a cell that no counterexample has settled: at the data, and by search."""
    if not is_replayable(arena) or (arena.model.per == "element" and not arena.model.exact):
        return []
    search, tight = WitnessSearch(arena, options.seed), options.method == "tight"
    found: list[Witness | None] = []
    effort = options.effort * (1 if tight else _SHORT_SEARCH if options.save else _BRIEF_SEARCH)
    metrics = list(dict.fromkeys(proof.metric for proof in open_cells))
    for done, metric in enumerate(metrics):
        cells = [one for one in open_cells if one.metric == metric and (tight or options.save or one.upper)]
        with progress.time_share(1 / min(len(metrics) - done, 2)):
            with progress.time_share(0.3):
                found.append(search.at_data(metric, options.effort * (_MORE_DATA if tight else 1)))
            found += [search.anywhere(metric, size, effort) for size in _search_sizes(arena, cells, tight)]
    return [witness for witness in found if witness is not None and witness.ratio > 0]


def margins_at_data(arena: Arena, seed: int) -> TypicalMargin | None:
    """How far the outputs of a seeded sample of the data are from a change of class, or from each other."""
    model, data = arena.model, arena.data
    if data is None or model.per == "element":
        return None
    runnable = np.flatnonzero(
        np.isin(data.sizes, [size for size in set(data.sizes) if arena.runs(int(size))])
    )
    if not len(runnable) or not progress.time_left():
        return None
    sets = data.take(np.sort(np.random.default_rng(seed).permutation(runnable)[:_MARGIN_SETS]))
    outputs = model.run(sets)
    if not np.isfinite(outputs).all():
        return None
    output = interpret(model, sets, outputs).output
    if output.classifies:
        rules = zip(outputs, map(output.specification, outputs), strict=True)
        gaps = [np.min((a @ y - b) / np.linalg.norm(a, axis=1)) for y, (a, b) in rules]
    else:
        gaps = list(np.linalg.norm(outputs - np.median(outputs, axis=0), axis=1))
    kind: Literal["class", "spread"] = "class" if output.classifies else "spread"
    return (
        TypicalMargin(kind=kind, median=float(np.median(gaps)), sets=len(sets))
        if np.median(gaps) > 0
        else None
    )


def withdraws_proofs(session: Session, arena: Arena, pairs: Sequence[Pair]) -> bool:
    """Whether the analysed network, trusted so far, differs from the model's own runtime on one of these."""
    admitted = (pair for pair in pairs if arena.admits(pair.x) and arena.admits(pair.y))
    return session.model.exact and any(
        session.confront(arena.collection([pair.x, pair.y], pair.context)) for pair in admitted
    )


def _search_sizes(arena: Arena, proofs: Sequence[Proof], tight: bool) -> list[int]:
    """Constants grow with the size, so the stated sizes are searched, or else a usual one."""
    if not proofs:
        return []
    stated = {proof.size for proof in proofs if proof.size is not None and arena.runs(proof.size)}
    smallest, largest = proofs[0].cell.size_range(proofs[0].least_size)
    brief = None if tight else arena.usual_size(smallest, min(largest, max(smallest, _BRIEF_SIZE)))
    usual = brief or arena.usual_size(smallest, largest)
    return sorted(stated) or ([usual] if usual else [])


def telling_change(arena: Arena, proof: Proof, margins: TypicalMargin | None) -> float | None:
    """A change of output that matters: the data's margin, or a tenth of that between unrelated sets."""
    if margins:
        return margins.median
    size = arena.usual_size(*proof.cell.size_range(proof.least_size))
    usable = is_replayable(arena) and arena.model.per == "set"
    return (typical_change(arena, size) / 10 or None) if size and usable else None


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


def counterexample_pair(found: Refutation) -> CounterexamplePair:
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
