"""Searches every export of a model zoo for a ratio above a proved bound, and compares bounds across formats.

    python -m benchmarks.zoo_soundness ZOO [NAME ...]

ZOO holds the exports and their `manifest.json`. Exits 1 if a bound is broken or differs between formats.
"""

import argparse
import json
import math
import statistics
import time
from collections import Counter
from pathlib import Path

import numpy as np

from setaudit.commands.bound import rows
from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.proofs import proofs_for
from setaudit.commands.session import Session
from setaudit.errors import InputError, InternalError
from setaudit.options.common import SET_METRICS
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.replay import witness_of
from setaudit.search.witness.search import WitnessSearch

SIZE = 7
BOXES = (None, "-1,1")
UNEQUAL_PAIRS = 10


def witnesses_for(arena, metrics, effort, seed):
    """A gradient search at the export's size, and random pairs of different sizes."""
    search, rng = WitnessSearch(arena, seed), np.random.default_rng(seed)
    found = [search.anywhere(metric, SIZE, effort) for metric in metrics]
    for _ in range(UNEQUAL_PAIRS):
        x = arena.uniform(rng, SIZE)
        y = x[rng.integers(SIZE, size=rng.integers(1, SIZE))]
        found += [witness_of(arena, Pair(x, y), metric) for metric in metrics]
    return [witness for witness in found if witness is not None]


def audit_export(path, effort, seed=0):
    """The bracket of each proved cell, by `(box, metric, sizes)`. A broken bound raises."""
    session, brackets = Session(path, BoundOptions(size=SIZE)), {}
    for box in BOXES:
        domain = session.domain(BoundOptions(size=SIZE, box=box))
        proofs = [proof for proof in proofs_for(session, domain, SET_METRICS) if proof.upper is not None]
        arena = Arena(session.model, domain.box)
        if proofs and not arena.is_empty:
            found = witnesses_for(arena, {proof.metric: None for proof in proofs}, effort, seed)
        else:
            found = []
        for proof in proofs:
            brackets[box, proof.metric, proof.sizes] = rows.bracketed(rows.row_of(proof), found)
    return brackets


def at_size(brackets):
    """The bounds for the export's own size, which a tracer cannot have changed."""
    return {key: bound.upper for key, bound in brackets.items() if key[2] == "equal"}


def agree(first, second, tolerance):
    return first.keys() == second.keys() and all(
        math.isclose(first[key], second[key], rel_tol=tolerance) for key in first
    )


def audit_model(folder, name, entry, effort, totals):
    by_format = {}
    for route, export in entry["exports"].items():
        totals["exports"] += 1
        try:
            by_format[route] = audit_export(folder / export["file"], effort, seed=len(by_format))
        except InputError as error:
            totals["refused"] += 1
            print(f"  refused {export['file']}: {error}")
        except InternalError as error:
            totals["broken"] += 1
            print(f"  BROKEN {export['file']}: {error}")
    bounds = {route: at_size(brackets) for route, brackets in by_format.items() if brackets}
    usual = next(iter(bounds.values()), {})
    odd = [f"{route} differs" for route, one in bounds.items() if not agree(one, usual, 1e-4)]
    without = [f"{route} has none" for route in by_format if bounds and route not in bounds]
    gaps = [bound.gap for brackets in by_format.values() for bound in brackets.values() if bound.gap]
    totals["bounds"] += sum(map(len, by_format.values()))
    totals["models with a bound"] += bool(usual)
    totals["models that differ by format"] += bool(odd)
    unboxed = any(key[0] is None for key in usual)
    proved = "everywhere" if unboxed else "on the box" if usual else "no"
    closest = f"{min(gaps):9.3g} {statistics.median(gaps):9.3g}" if gaps else " " * 19
    print(f"{name:24}{len(by_format):3}  {proved:11}{closest}  {', '.join(odd + without)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--effort", type=float, default=0.01)
    arguments = parser.parse_args()
    manifest = json.loads((arguments.zoo / "manifest.json").read_text())
    totals, start = Counter(), time.process_time()
    print(f"{'model':22}files  {'proved':11}least gap    median  formats")
    for name in arguments.names or manifest:
        audit_model(arguments.zoo, name, manifest[name], arguments.effort, totals)
    print(dict(totals), f"{time.process_time() - start:.0f} CPU seconds")
    raise SystemExit(bool(totals["broken"] or totals["models that differ by format"]))


if __name__ == "__main__":
    main()
