"""Attacked and certified accuracy: python -m benchmarks.robustness CORPUS [PART ...]

Parts: `moves` and `additions` bracket the benchmark models, `published` sets the searches against the random
attacks on other people's models, and `memory` repeats one run with more and more sets. Times are CPU seconds.
"""

import argparse
import multiprocessing
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from setaudit import perturb
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.figures import number, percent

CLOUDS = {"mean": 200, "max": 200, "pointnet": 50}
MOVES = {
    "mean": [0.003, 0.01, 0.03, 0.05],
    "max": [0.003, 0.01, 0.03, 0.05],
    "pointnet": [0.001, 0.003, 0.01, 0.03],
}
ADDITIONS = {
    ("mean", 1): [1, 2, 5],
    ("max", 1): [1, 5],
    ("max", 0.25): [1, 5],
    ("pointnet", 1): [1, 5],
    ("pointnet", 0.25): [1, 5],
}
PUBLISHED: dict[str, dict[str, Any]] = {
    "pointnet_modelnet40": {"sample": 20, "eps": 0.02},
    "keras_pointnet_tnet": {"sample": 8, "eps": 1.0, "unlabelled": True},
    "l1_qdeepsets": {"sample": 300, "eps": 0.05},
    "centerpoint_pfe_waymo": {"sample": 300, "eps": 0.05},
}
_HEAD = ("clean", "Lipschitz", "certified", "attacked", "seconds")


def timed(model: Path, data: Any, **options: Any) -> tuple[PerturbResult, float]:
    start = time.process_time()
    return perturb(model, data, **options), time.process_time() - start


def show(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*titles: str) -> None:
    print()
    show(*titles)
    print("|---" + "|--:" * (len(titles) - 1) + "|")


def brackets(corpus: Path, model: str, key: str, every: list[Any], **options: Any) -> Iterator[list[Any]]:
    """A small model is run once for each budget. PointNet takes all in one run, whose time they share."""
    folder = corpus / "models" / "benchmark"
    for budgets in [every] if model == "pointnet" else [[one] for one in every]:
        given = {"first": CLOUDS[model], key: budgets, **options}
        result, seconds = timed(folder / f"{model}.onnx", folder / "clouds.npz", **given)
        for budget, row in zip(budgets, result.attacks, strict=True):
            figures = row.clean_accuracy, row.certified_by_lipschitz, row.certified_accuracy, row.accuracy
            yield [budget, *map(percent, figures), f"{seconds / len(budgets):.1f}"]


def moves(corpus: Path) -> None:
    table("model", "eps", *_HEAD)
    for model, budgets in MOVES.items():
        for cells in brackets(corpus, model, "eps", budgets, attack="pgd"):
            show(model, *cells)


def additions(corpus: Path) -> None:
    table("model", "box", "count", *_HEAD)
    for (model, side), budgets in ADDITIONS.items():
        for cells in brackets(corpus, model, "count", budgets, attack="add-worst", box=(-side, side)):
            show(model, f"±{side}", *cells)


def strength(row: AttackResult) -> str:
    if row.accuracy is not None:
        return percent(row.accuracy)
    if row.flip_rate is not None:
        return percent(1 - row.flip_rate)
    return number(row.output_change and row.output_change.mean, 3)


def published(corpus: Path) -> None:
    """Noise and jitter get eps / sqrt(d), which gives steps of the length that pgd may take.

    The T-Net model numbers its classes in another order than its data does, so its labels are left out.
    """
    names = ("noise", "jitter", "pgd", "add", "duplicate", "add-worst", "drop", "drop-worst")
    table("model", "sets", "eps", "clean", *names, "seconds")
    for name, options in PUBLISHED.items():
        folder = corpus / "models" / "published" / name
        data = np.load(folder / "data.npz")["input"] if options.get("unlabelled") else folder / "data.npz"
        files = folder / "model.onnx", data
        shared = {"sample": options["sample"], "certify": "none", "restarts": 1}
        searched, seconds = timed(
            *files, attack=("pgd", "add-worst", "drop-worst"), eps=options["eps"], **shared
        )
        step = options["eps"] / np.sqrt(searched.data[0].dim)
        blind = perturb(*files, attack=("noise", "jitter", "add", "duplicate", "drop"), eps=step, **shared)
        rows = {row.attack: row for row in (*blind.attacks, *searched.attacks)}
        figures = [percent(searched.clean_accuracy), *(strength(rows[one]) for one in names)]
        show(name, options["sample"], options["eps"], *figures, f"{seconds:.0f}")


def peak_megabytes(corpus: Path, count: int) -> tuple[float, float]:
    """The size of `count` clouds, and this process's peak after attacking and certifying them."""
    folder = corpus / "models" / "benchmark"
    clouds = np.load(folder / "clouds.npz")["points"].astype(np.float64)
    data = np.resize(clouds, (count, *clouds.shape[1:]))
    perturb(folder / "mean.onnx", data, attack="pgd", eps=0.01, restarts=1, steps=2, certify="fast")
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return data.nbytes / 1e6, int(status["VmHWM"].split()[0]) * 1024 / 1e6


def memory(corpus: Path) -> None:
    table("sets", "data, MB", "peak of the process, MB")
    for count in (200, 2000, 4000):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            data, peak = pool.apply(peak_megabytes, (corpus, count))
        show(f"{count:,}", f"{data:.1f}", f"{peak:.0f}")


PARTS = {"moves": moves, "additions": additions, "published": published, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []], metavar="PART")
    arguments = parser.parse_args()
    folder = arguments.corpus / "models" / "benchmark"
    perturb(folder / "mean.onnx", folder / "clouds.npz", first=2, attack="pgd")  # imports are not timed
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.corpus)


if __name__ == "__main__":
    main()
