"""The suites of `perturb` on published models, their cost, and `pgd` on a segmenter beside plain steps.

python -m benchmarks.suites CORPUS [pointcloud-c|modelnet-c|memory|jets|segments]...
"""

import argparse
import runpy
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnxruntime

import setaudit
from setaudit.commands.perturb.suites.suite import Suite

INDEPENDENT = {
    "scale": 81,
    "jitter": 74,
    "rotate": 59,
    "dropout_global": 70,
    "dropout_local": 59,
    "add_global": 55,
    "add_local": 71,
}
"""The published PointNet's mean accuracy in percent, by another implementation of PointCloud-C."""


@contextmanager
def timing(owner: type, name: str) -> Iterator[list[tuple[float, float]]]:
    """The CPU time at the start and the end of each call of a method."""
    method, spans = getattr(owner, name), []

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.process_time()
        try:
            return method(*arguments, **options)
        finally:
            spans.append((start, time.process_time()))

    with mock.patch.object(owner, name, timed):
        yield spans


def measured(label: str, model: Path, data: Any, **options: Any) -> Any:
    """Runs a suite, and prints its CPU time beside that of the runtime's calls on the changed sets."""
    start = time.process_time()
    with timing(Suite, "carry_out") as suite, timing(onnxruntime.InferenceSession, "run") as runs:
        result = setaudit.perturb(model, data, **options)
    whole, ((first, last),) = time.process_time() - start, suite
    own = sum(end - begin for begin, end in runs if first <= begin <= last)
    print(
        f"{label}: model {own:.1f} s, suite {(last - first) / own:.2f} times that, "
        f"whole command {whole / own:.2f} times"
    )
    return result


def corruptions(corpus: Path, name: str) -> None:
    folder, small = corpus / "models/published/pointnet_modelnet40", corpus / "models/benchmark"
    result = measured("published PointNet", folder / "model.onnx", folder / "data.npz", suite=name)
    (suite,) = result.suites
    for row in suite.rows:
        cells = " | ".join(f"{100 * one:.1f}" for one in (*row.accuracies, 1 - row.mean_error))
        print(f"| `{row.name}` | {cells} | {INDEPENDENT.get(row.name, '')} |")
    print(f"clean {result.clean_accuracy:.3f}, mean error {suite.mean_error:.3f}, mCE {suite.mce}")
    for model in ("pointnet", "max"):
        measured(f"benchmark {model}", small / f"{model}.onnx", small / "clouds.npz", suite=name, first=200)


def memory(corpus: Path) -> None:
    """The most that NumPy holds during the suite, beyond the loaded data."""
    carry_out, clouds = (
        Suite.carry_out,
        np.load(corpus / "models/published/pointnet_modelnet40/data.npz")["points"],
    )

    def traced(suite: Suite) -> None:
        tracemalloc.start()
        carry_out(suite)
        print(f"{len(suite.finished)} clouds: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB")
        tracemalloc.stop()

    model = Path(__file__).parents[1] / "sample_models/shapes_max.onnx"
    with mock.patch.object(Suite, "carry_out", traced):
        for copies in (2, 8):
            setaudit.perturb(model, np.tile(clouds, (copies, 1, 1)), suite="pointcloud-c")


def jets(corpus: Path) -> None:
    folder, fields = (
        corpus / "models/published/l1_qdeepsets",
        Path(__file__).parents[1] / "sample_models/fields",
    )
    taggers = [(one, fields / f"{one}.onnx", fields / "jets.npz") for one in ("jets_energy", "jets_particle")]
    for label, model, data in [*taggers, ("l1_qdeepsets", folder / "model.onnx", folder / "data.npz")]:
        for row in measured(label, model, data, suite="jets", momentum=0, first=500).suites[0].rows:
            print(f"  {row.name}: safe {row.safe}, slope {row.slope}, {row.sweep[-1]}")


def segments(corpus: Path) -> None:
    """The peer takes 20 steps of eps / 4 on cross-entropy or the margin, and keeps each cloud's worst."""
    import torch
    from sklearn.metrics import accuracy_score, jaccard_score

    folder = corpus / "models/modern"
    net = runpy.run_path(str(folder / "nets.py"))["PartSeg"]().eval().requires_grad_(False)
    net.load_state_dict(
        {key: torch.tensor(one) for key, one in np.load(folder / "weights/partseg.npz").items()}
    )
    data = np.load(folder / "parts.npz")
    clean, labels = torch.tensor(data["points"]).float(), torch.tensor(data["labels"]).long()

    def plain(eps: float, margin: bool) -> np.ndarray:
        x, worst = clean.clone(), labels.clone()
        for _ in range(21):
            scores = net(x.requires_grad_().transpose(1, 2))
            worse = (scores.argmax(2) != labels).sum(1) > (worst != labels).sum(1)
            worst[worse] = scores.argmax(2)[worse]
            loss = (
                margin * scores.scatter(2, labels[..., None], -1e30).amax(2)
                - scores.gather(2, labels[..., None])[..., 0]
            )
            (slope,) = torch.autograd.grad(loss.sum(), x)
            move = x.detach() + eps / 4 * torch.nn.functional.normalize(slope, dim=2, eps=1e-30) - clean
            x = clean + move * (eps / move.norm(dim=2, keepdim=True).clamp_min(1e-30)).clamp(max=1)
        return worst.numpy().ravel()

    for eps in (0.02, 0.05):
        (row,) = setaudit.perturb(
            folder / "partseg.onnx", folder / "parts.npz", attack="pgd", eps=eps, certify="none"
        ).attacks
        cells = [(row.clean_accuracy, row.clean_miou), (row.accuracy, row.miou)]
        for found in (plain(0, False), plain(eps, False), plain(eps, True)):
            cells.append(
                (accuracy_score(labels.ravel(), found), jaccard_score(labels.ravel(), found, average="macro"))
            )
        np.testing.assert_allclose(cells[0], cells.pop(2))
        print(
            f"| {eps} | "
            + " | ".join(f"{100 * accuracy:.1f} / {100 * miou:.1f}" for accuracy, miou in cells)
            + " |"
        )


PARTS = {
    "pointcloud-c": lambda corpus: corruptions(corpus, "pointcloud-c"),
    "modelnet-c": lambda corpus: corruptions(corpus, "modelnet-c"),
    "memory": memory,
    "jets": jets,
    "segments": segments,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    arguments = parser.parse_args()
    for part in arguments.parts:
        print(f"## {part}")
        PARTS[part](arguments.corpus)
