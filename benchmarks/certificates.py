"""Certificates through attention, T-Nets and nearest neighbours, certified change, and branch and bound.

python -m benchmarks.certificates CORPUS [attention|neighbours|radii|change|branching]...

Times are CPU seconds.
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import setaudit
from benchmarks.robustness import show, table, timed
from setaudit.figures import number, percent

SECONDS_EACH = 30
"""What branch and bound may spend for each cloud that is neither certified nor broken without it."""
BRANCHING = {
    "eps 0.01": {"first": 50, "attack": "pgd", "eps": 0.01},
    "eps 0.015": {"first": 30, "attack": "pgd", "eps": 0.015},
    "one added in ±0.25": {"first": 50, "attack": "add-worst", "add_box": (-0.25, 0.25)},
}


def modern(corpus: Path, name: str) -> tuple[Path, Path]:
    return corpus / f"models/modern/{name}.onnx", corpus / "models/modern/clouds.npz"


def bracket(corpus: Path, name: str, eps: float, first: int) -> None:
    """The time is what the certificates add to the run, with each set's radius."""
    options: dict[str, Any] = {"attack": "pgd", "eps": eps, "first": first}
    _, attacking = timed(*modern(corpus, name), certify="none", **options)
    result, seconds = timed(*modern(corpus, name), **options)
    (row,) = result.attacks
    figures = map(percent, (row.clean_accuracy, row.certified_accuracy, row.accuracy))
    show(name, eps, first, *figures, f"{(seconds - attacking) / first:.2f}")


def attention(corpus: Path) -> None:
    table("model", "eps", "clouds", "clean", "certified", "attacked", "seconds a cloud")
    for eps in (0.01, 0.02):
        bracket(corpus, "self_attention", eps, 10)


def neighbours(corpus: Path) -> None:
    table("model", "eps", "clouds", "clean", "certified", "attacked", "seconds a cloud")
    for eps in (1e-5, 1e-4, 1e-3):
        bracket(corpus, "dgcnn", eps, 20)


def radii(corpus: Path) -> None:
    """Over the right clouds, the median certified radius and the median eps at which `pgd` first succeeds."""
    table("model", "clouds", "certified radius", "first success", "share", "seconds")
    ladder = [float(f"{one:.2g}") for one in np.geomspace(0.002, 0.1, 24)]
    for name in ("self_attention", "pointnet_tnet", "pct", "dgcnn"):
        files, first = modern(corpus, name), 20
        attacked = setaudit.perturb(*files, attack="pgd", eps=ladder, first=first, certify="none").attacks
        marks = np.array([list(row.outcomes[0]) for row in attacked])
        breaks = np.where(marks == "x", np.array(ladder)[:, None], np.inf).min(axis=0)
        success = np.median(breaks[np.isin(marks[0], list(".x"))])
        result, seconds = timed(*files, attack="pgd", eps=0.002, first=first, certify="fast")
        radius = result.certified_radius.median
        show(
            name, first, number(radius, 2), number(success, 2), number(radius / success, 2), f"{seconds:.0f}"
        )


class Regressor(nn.Module):
    def __init__(self, dim: int, targets: int, pool: str) -> None:
        super().__init__()
        self.each = nn.Sequential(nn.Linear(dim, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, targets))
        self.pool = pool

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.each(x)
        return self.head(
            h.amax(1) if self.pool == "max" else h.mean(1) if self.pool == "mean" else h.sum(1) / 20
        )


def regression_data(corpus: Path, name: str) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Sets, standardised targets, and which sets are for training.

    QM9: atoms as (x, y, z, atomic number), and the polarisability. ModelNet10: 100 points, and the extent of
    the shape along each axis.
    """
    if name == "QM9":
        file = np.load(corpus / "data/qm9/qm9_5k.npz")
        atoms = np.column_stack([file["values"], file["atomic_numbers"]]).astype(np.float32)
        sets, targets = np.split(atoms, file["offsets"][1:-1]), file["targets"][:, 1:2]
    else:
        file = np.load(corpus / "data/modelnet10/modelnet10_voxelsurface_256.npz")
        clouds = file["points"].astype(np.float32)
        sets, targets = list(clouds[:, :100]), np.ptp(clouds, axis=1)
    return sets, ((targets - targets.mean(0)) / targets.std(0)).astype(np.float32), file["split"] == "train"


def trained(sets: list[np.ndarray], targets: np.ndarray, pool: str, path: Path) -> None:
    torch.manual_seed(0)
    rng, sizes = np.random.default_rng(0), np.array([len(one) for one in sets])
    net = Regressor(sets[0].shape[1], targets.shape[1], pool)
    optimiser = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=2000)
    for size in rng.choice(sizes, schedule.total_steps):
        batch = rng.choice(np.flatnonzero(sizes == size), 32)
        x = torch.tensor(np.stack([sets[one] for one in batch]))
        optimiser.zero_grad()
        nn.functional.mse_loss(net(x), torch.tensor(targets[batch])).backward()
        optimiser.step()
        schedule.step()
    axes = {"x": {0: "batch", 1: "n"}}
    torch.onnx.export(net.eval(), (x,), path, dynamo=False, input_names=["x"], dynamic_axes=axes)


def change(corpus: Path) -> None:
    table(
        "data", "pool", "eps", "pgd", "certified", "ratio", "clean error", "attacked", "certified", "seconds"
    )
    for name in ("QM9", "ModelNet10"):
        sets, targets, training = regression_data(corpus, name)
        train, test = (
            np.flatnonzero(training),
            np.random.default_rng(0).permutation(np.flatnonzero(~training)),
        )
        for pool in ("mean", "sum", "max"):
            with tempfile.TemporaryDirectory() as folder:
                model, data, chosen = Path(folder, "model.onnx"), Path(folder, "data.npz"), test[:40]
                trained([sets[one] for one in train], targets[train], pool, model)
                values, offsets = (
                    [sets[one] for one in chosen],
                    np.cumsum([0, *(len(sets[one]) for one in chosen)]),
                )
                np.savez(data, values=np.vstack(values), offsets=offsets, targets=targets[chosen])
                result, seconds = timed(model, data, attack="pgd", task="regression")
            (row,) = result.attacks
            reached, proved = row.output_change.median, row.certified_change.median
            figures = reached, proved, proved / reached, row.clean_error, row.error, row.certified_error
            show(name, pool, row.eps, *(number(one, 3) for one in figures), f"{seconds:.0f}")


def branching(corpus: Path) -> None:
    table("change", "clouds", "clean", "tight", "undecided", "exhaustive", "attacked", "seconds")
    files = corpus / "models/benchmark/pointnet.onnx", corpus / "models/benchmark/clouds.npz"
    for name, options in BRANCHING.items():
        result, before = timed(*files, **options)
        (plain,) = result.attacks
        undecided = round((plain.accuracy - plain.certified_accuracy) * options["first"])
        limit = before + SECONDS_EACH * undecided
        result, seconds = timed(*files, certify="exhaustive", time_limit=limit, **options)
        (row,) = result.attacks
        cells = *map(percent, (row.clean_accuracy, plain.certified_accuracy)), undecided
        show(
            name,
            options["first"],
            *cells,
            percent(row.certified_accuracy),
            percent(row.accuracy),
            f"{seconds:.0f}",
        )


def main() -> None:
    parts = {part.__name__: part for part in (attention, neighbours, radii, change, branching)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for name in given.parts:
        parts[name](given.corpus)


if __name__ == "__main__":
    main()
