"""Searches every export of a model zoo for a ratio above a proved bound, and compares bounds across formats.

    python -m benchmarks.zoo_soundness ZOO [NAME ...] [--record FILE] [--against FILE]

ZOO holds the exports and their `manifest.json`. Exits 1 if a bound is broken, differs between formats, or is
missing or larger than in a file that `--record` wrote earlier.
"""

import argparse
import json
import math
import statistics
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

import setaudit

SIZE = 7
BOXES = (None, "-1,1")


def audit_export(path, effort, seed=0):
    """Each proved bound, by `(box, metric, sizes)`. A broken one raises `InternalError`.

    `bound` searches for witnesses when it is to save them, and `probe` compares sets of unequal sizes.
    """
    brackets, rng = {}, np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder:
        search = {"save": Path(folder, "witnesses.npz"), "effort": effort, "seed": seed} if effort else {}
        for box in BOXES:
            rows = setaudit.bound(path, size=SIZE, box=box, **search).bounds
            brackets |= {(box, row.metric, row.sizes): row for row in rows if row.status == "proved"}
        if effort and any(sizes != "equal" for *_, sizes in brackets):
            sizes, elements = rng.integers(1, SIZE + 1, 12), rng.uniform(-1, 1, (SIZE, 3))
            points = elements[rng.integers(SIZE, size=(len(sizes), SIZE))]
            np.savez(Path(folder, "sets.npz"), points=points, lengths=sizes)
            with suppress(setaudit.InputError):  # the model takes tokens, or larger sets
                setaudit.probe(path, Path(folder, "sets.npz"), box=BOXES[1], max_size=SIZE)
    return brackets


def at_size(brackets):
    """The bounds for the export's own size, which a tracer cannot have changed."""
    return {key: bound.upper for key, bound in brackets.items() if key[2] == "equal"}


def agree(first, second, tolerance):
    return first.keys() == second.keys() and all(
        math.isclose(first[key], second[key], rel_tol=tolerance) for key in first
    )


def audit_model(folder, name, entry, effort, totals, uppers):
    by_format = {}
    for route, export in entry["exports"].items():
        totals["exports"] += 1
        try:
            by_format[route] = audit_export(folder / export["file"], effort, seed=len(by_format))
        except setaudit.InputError as error:
            totals["refused"] += 1
            print(f"  refused {export['file']}: {error}")
        except setaudit.InternalError as error:
            totals["broken"] += 1
            print(f"  BROKEN {export['file']}: {error}")
    for route, brackets in by_format.items():
        uppers |= {f"{name}.{route} {key}": bound.upper for key, bound in brackets.items()}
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
    parser.add_argument("--effort", type=float, default=0.01, help="0 proves the bounds without a search")
    parser.add_argument("--record", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    manifest = json.loads((arguments.zoo / "manifest.json").read_text())
    totals, uppers, start = Counter(), {}, time.process_time()
    print(f"{'model':22}files  {'proved':11}least gap    median  formats")
    for name in arguments.names or manifest:
        audit_model(arguments.zoo, name, manifest[name], arguments.effort, totals, uppers)
    if arguments.record:
        arguments.record.write_text(json.dumps(uppers, indent=1))
    for cell, before in json.loads(arguments.against.read_text()).items() if arguments.against else ():
        chosen = cell.partition(".")[0] in (arguments.names or manifest)
        if chosen and uppers.get(cell, math.inf) > before * (1 + 1e-6):
            totals["lost or larger"] += 1
            print(f"  LOST OR LARGER {cell}: {before} is now {uppers.get(cell)}")
    print(dict(totals), f"{time.process_time() - start:.0f} CPU seconds")
    raise SystemExit(
        bool(totals["broken"] or totals["lost or larger"] or totals["models that differ by format"])
    )


if __name__ == "__main__":
    main()
