"""Pairs of sets as a result holds them, as a report stores them, and as `--save` writes them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.bound.result import BoundResult, CounterexamplePair, SetPair, WitnessPair
from setaudit.commands.describe import rows_of
from setaudit.files import atomic_write
from setaudit.search.witness.arena import Pair
from setaudit.search.witness.counterexamples import Counterexample
from setaudit.search.witness.replay import Witness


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
