"""The guards of `harden`: their accuracy, their cost in onnxruntime, and attacks on their certificates.

python -m benchmarks.guards CORPUS [accuracy] [speed] [attacks] [exhaustive] [edits]
"""

import argparse
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import setaudit
from setaudit.model.guards.guard import recognised
from setaudit.runtime.load import load_model
from tests.support.guards import (
    HOSTILE,
    TINY,
    answers,
    each_edit,
    grid_sets,
    tiny_model,
)

MODELS = {
    "max": ("benchmark/max.onnx", "benchmark/clouds.npz", 200),
    "mean": ("benchmark/mean.onnx", "benchmark/clouds.npz", 200),
    "pointnet": ("benchmark/pointnet.onnx", "benchmark/clouds.npz", 200),
    "published": ("published/pointnet_modelnet40/model.onnx", "published/pointnet_modelnet40/data.npz", 170),
    "dgcnn": ("modern/dgcnn.onnx", "modern/clouds.npz", 60),
    "pct": ("modern/pct.onnx", "modern/clouds.npz", 60),
}
GUARDS = {
    "leave-out": {"guard": "leave-out"},
    "vote of 3": {"guard": "vote", "groups": 3},
    "leave-out for 2": {"guard": "leave-out", "count": 2},
    "vote of 5": {"guard": "vote", "groups": 5, "count": 2},
}
BATCH = 32


def files(corpus, name):
    return [corpus / "models" / one for one in MODELS[name][:2]]


def guarded(corpus, name, guard, folder):
    path = folder / f"{name} {guard}.onnx"
    if not path.exists():
        setaudit.harden(*files(corpus, name), first=2, save=path, **GUARDS[guard])
    return path


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def accuracy(corpus, names, folder):
    """Clean and certified accuracy of every guard that `harden` tries."""
    for name, count in itertools.product(names, (1, 2)):
        start = time.process_time()
        result = setaudit.harden(*files(corpus, name), first=MODELS[name][2], count=count)
        cells = [
            f"{one.name}: {100 * one.clean_accuracy:.1f} / {100 * one.certified_accuracy:.1f}"
            for one in result.guards
        ]
        row(name, count, f"{100 * result.clean_accuracy:.1f}", *cells, f"{time.process_time() - start:.0f} s")


def seconds(paths, batches):
    """For each file, the least CPU time of 3 to 40 passes over the batches. The files take turns."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions, times = [onnxruntime.InferenceSession(path, options) for path in paths], []
    while len(times) < 3 * len(paths) or (sum(times) < 10 and len(times) < 40 * len(paths)):
        for session in sessions:
            name, start = session.get_inputs()[0].name, time.process_time()
            for batch in batches:
                session.run(None, {name: batch})
            times.append(time.process_time() - start)
    return np.reshape(times, (-1, len(paths))).min(axis=0)


def speed(corpus, names, folder):
    """Each guard's time over the model's, on clean clouds in batches and one at a time."""
    for name in names:
        model, data = files(corpus, name)
        clouds = np.load(data)["points"][: MODELS[name][2] if name in ("max", "mean", "pointnet") else BATCH]
        clouds = np.moveaxis(clouds, 1, load_model(model).signature.set_axis).astype(np.float32, order="C")
        paths = [model, *(guarded(corpus, name, guard, folder) for guard in GUARDS)]
        for size in (BATCH, 1):
            own, *others = seconds(paths, [clouds[at : at + size] for at in range(0, len(clouds), size)])
            row(name, size, f"{1e3 * own / len(clouds):.3f} ms", *(f"{one / own:.1f}" for one in others))


def attacks(corpus, names, folder):
    """`add-worst` in the data's box and in one 100 times as wide. A broken certified set raises."""
    for name in names:
        model, data = files(corpus, name)
        first, cells = 20 if name in ("published", "dgcnn", "pct") else 60, []
        plain = setaudit.perturb(model, data, first=first, attack="add-worst", certify="none").attacks[0]
        for guard, options in GUARDS.items():
            path, count = guarded(corpus, name, guard, folder), options.get("count", 1)
            rows = [
                setaudit.perturb(
                    path, data, first=first, attack="add-worst", count=count, add_box=box
                ).attacks[0]
                for box in (None, "-100,100")
            ]
            cells.append(
                f"{100 * min(one.accuracy for one in rows):.1f} / {100 * rows[0].certified_accuracy:.1f}"
            )
        row(name, first, f"{100 * plain.accuracy:.1f}", *cells)


def exhaustive(corpus, names, folder):
    """Tiny models, with every planted element and pair of them from a grid and from hostile values."""
    values = [*np.linspace(-2, 2, 9), *HOSTILE]
    singles = np.array([*itertools.product(values, repeat=2)])
    few = [*itertools.product([-2.0, 0.0, 1.0, 1e12, np.nan], repeat=2)]
    planted = {1: singles[:, None], 2: np.array([*itertools.combinations_with_replacement(few, 2)])}
    for guard, options in GUARDS.items():
        tried = certified = broken = broken_others = 0
        for kind in TINY:
            sets, path = grid_sets(12), folder / "tiny guarded.onnx"
            result = setaudit.harden(tiny_model(kind, folder), sets, save=path, **options).chosen
            for index, one in enumerate(sets):
                attacked = [np.vstack([one, extra]) for extra in planted[result.count]]
                changed = bool((answers(path, attacked) != answers(path, [one])).any())
                safe = index in result.certified_sets
                tried, certified = tried + len(attacked), certified + safe
                broken, broken_others = broken + (changed and safe), broken_others + (changed and not safe)
        row(guard, f"{tried:,}", certified, broken, 12 * len(TINY) - certified, broken_others)


def edits(corpus, names, folder):
    """Change each node of a guarded file in turn, and count the files that are still taken for a guard."""
    for name, guard in (
        ("max", "leave-out"),
        ("max", "vote of 3"),
        ("max", "leave-out for 2"),
        ("pct", "leave-out"),
    ):
        kept = [
            recognised(one) is not None for one in each_edit(onnx.load(guarded(corpus, name, guard, folder)))
        ]
        row(name, guard, len(kept), sum(kept))


def main():
    parts = {part.__name__: part for part in (accuracy, speed, attacks, exhaustive, edits)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=[*parts])
    parser.add_argument("--model", action="append", choices=[*MODELS])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in given.parts:
            print(f"\n{parts[name].__doc__}")
            parts[name](given.corpus, given.model or [*MODELS], Path(folder))


if __name__ == "__main__":
    main()
