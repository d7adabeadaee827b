"""Rewrites the samples for each field from a fixed seed: python -m sample_models.fields.make"""

import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from sample_models.make import circle
from setaudit.data.collection import SetCollection
from setaudit.data.save import save_sets

SEED, WIDTH, TRAINING_SETS, STEPS, BATCH = 0, 24, 2000, 1200, 32


def lamp(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Points on a base, a stem and a shade, with y upwards, in the unit ball."""
    part = rng.choice(3, size, p=[0.25, 0.2, 0.55])
    foot, neck, rim, top, t = *rng.uniform([0.3, 0.5, 0.4, 0.1], [0.6, 1.1, 0.7, 0.35]), rng.random(size)
    radius = np.choose(part, [foot * np.sqrt(t), 0.04, rim + t * (top - rim)])
    height = np.choose(part, [0.15 * (1 - np.sqrt(t)), 0.15 + t * neck, neck + 0.6 * t])
    x, z = (radius[:, None] * circle(rng, size)[:, :2]).T
    points = np.stack([x, height - height.mean(), z], axis=1)
    return points / np.linalg.norm(points, axis=1).max(), part


def bag(rng: np.random.Generator, size: int) -> tuple[np.ndarray, int]:
    """Tiles with four features. A positive bag holds one to three that are unusual in the first two."""
    tiles, label = rng.normal(size=(size, 4)), int(rng.integers(2))
    tiles[: label * rng.integers(1, 4), :2] += 2.2
    return rng.permutation(tiles), label


def jet(rng: np.random.Generator, size: int) -> tuple[np.ndarray, int]:
    """Particles (pT, y, phi) around one prong, or for signal around two."""
    label, shares = int(rng.integers(2)), rng.dirichlet(np.full(size, 0.7))
    places = (
        rng.normal(size=(size, 2)) * rng.uniform(0.03, 0.15 - 0.05 * label) * rng.exponential(size=(size, 1))
    )
    places += label * rng.integers(2, size=(size, 1)) * rng.uniform(0.1, 0.4) * circle(rng, 1)[:, :2]
    particles = np.column_stack([shares * rng.uniform(0.9, 1.1), places - shares @ places])
    return particles[np.argsort(-shares)], label


def molecule(rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
    """A chain of atoms (x, y, z, mass), with its moment of inertia and a made-up energy."""
    steps, mass = rng.normal(size=(size, 3)), rng.choice([1.0, 12.0, 16.0], size)
    places = (steps / np.linalg.norm(steps, axis=1, keepdims=True)).cumsum(axis=0)
    places -= mass @ places / mass.sum()
    squares = (places**2).sum(axis=1)
    return np.column_stack([places, mass]), np.array(
        [mass @ squares / 100, -np.sqrt(mass / (1 + squares)).sum() / 5]
    )


def mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))


class Segmenter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.phi, self.head = mlp(3, WIDTH), mlp(2 * WIDTH, 3)

    def forward(self, points: Tensor) -> Tensor:
        own = self.phi(points)
        return self.head(torch.cat([own, own.amax(1, keepdim=True).expand_as(own)], 2))


class BagClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.phi, self.score, self.rho = mlp(4, WIDTH), nn.Linear(WIDTH, 1), nn.Linear(WIDTH, 1)

    def forward(self, tiles: Tensor) -> Tensor:
        own = self.phi(tiles)
        return self.rho((self.score(own).softmax(1) * own).sum(1)).sigmoid()


class Tagger(nn.Module):
    """An energy flow network weights features of the direction by pT. Any other reads pT as a feature."""

    def __init__(self, energy_flow: bool) -> None:
        super().__init__()
        self.energy_flow, self.phi, self.rho = energy_flow, mlp(3 - energy_flow, WIDTH), mlp(WIDTH, 2)

    def forward(self, particles: Tensor) -> Tensor:
        if self.energy_flow:
            return self.rho((particles[..., :1] * self.phi(10 * particles[..., 1:]).relu()).sum(1))
        return self.rho(self.phi(10 * particles).relu().sum(1) / 20)


class Regressor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.phi, self.rho = mlp(4, WIDTH), mlp(WIDTH, 2)

    def forward(self, atoms: Tensor) -> Tensor:
        return self.rho(self.phi(atoms * torch.tensor([1, 1, 1, 0.1])).relu().sum(1) / 10)


def loss_of(model: nn.Module, outputs: Tensor, truth: Tensor) -> Tensor:
    if isinstance(model, Regressor):
        return functional.mse_loss(outputs, truth.float())
    if isinstance(model, BagClassifier):
        return functional.binary_cross_entropy(outputs[:, 0], truth.float())
    return functional.cross_entropy(outputs.flatten(0, -2), truth.flatten())


def train(model: nn.Module, batches: list[tuple[Tensor, Tensor]]) -> None:
    optimiser = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.02, total_steps=STEPS)
    for step in range(STEPS):
        sets, truth = batches[step % len(batches)]
        optimiser.zero_grad()
        loss_of(model, model(sets), truth).backward()
        optimiser.step()
        schedule.step()


def export(model: nn.Module, example: Tensor, path: Path) -> None:
    exported, free = io.BytesIO(), {0: "batch", 1: "n"}
    torch.onnx.export(
        model.eval(),
        (example,),
        exported,
        input_names=["points"],
        output_names=["output"],
        dynamic_axes={"points": free, "output": free if isinstance(model, Segmenter) else {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    proto = onnx.load_from_string(exported.getvalue())
    onnx.helper.strip_doc_string(proto)
    onnx.save(proto, path)


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(SEED)
    warnings.simplefilter("ignore", DeprecationWarning)
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    rng, taggers = np.random.default_rng(SEED), {"jets_energy": Tagger(True), "jets_particle": Tagger(False)}
    samples = [
        ("lamps", lamp, (128, 129), 24, "element_labels", ("base", "stem", "shade"), {"lamps": Segmenter()}),
        ("bags", bag, (10, 25), 100, "labels", ("normal", "tumour"), {"bags": BagClassifier()}),
        ("jets", jet, (10, 25), 200, "labels", ("background", "signal"), taggers),
        ("molecules", molecule, (5, 13), 60, "targets", None, {"molecules": Regressor()}),
    ]
    for name, draw, sizes, count, key, classes, models in samples:
        batches = []
        for size in rng.integers(*sizes, TRAINING_SETS // BATCH):
            sets, truth = map(np.array, zip(*(draw(rng, size) for _ in range(BATCH)), strict=True))
            batches.append((torch.tensor(sets, dtype=torch.float32), torch.tensor(truth)))
        for file, model in models.items():
            train(model, batches)
            export(model, batches[0][0], folder / f"{file}.onnx")
        sets, truth = zip(*(draw(rng, size) for size in rng.integers(*sizes, count)), strict=True)
        known = {key: np.concatenate(truth) if key == "element_labels" else np.array(truth)}
        save_sets(folder / f"{name}.npz", SetCollection.from_sets(sets, class_names=classes, **known))


if __name__ == "__main__":
    main(Path(__file__).parent)
