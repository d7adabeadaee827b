"""Trains the first paper's networks and keeps them as ONNX files, so that a rerun resumes."""

import copy
import sys
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from benchmarks.paper.corpus import Splits
from benchmarks.paper.networks import SetNetwork
from setaudit.data.collection import SetCollection
from setaudit.files import atomic_write

BATCH = 64
LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class Recipe:
    name: str
    epochs: int
    deep: bool = True
    dropout: float = 0.0


MODELNET_DEEP = Recipe("modelnet-deep", epochs=80)
MODELNET_SHALLOW = Recipe("modelnet-shallow", epochs=40, deep=False)
POLARITY_DEEP = Recipe("polarity-deep", epochs=10)
POLARITY_SHALLOW = Recipe("polarity-shallow", epochs=10, deep=False)
IMDB_BINARY = Recipe("imdb-binary", epochs=200)


def size_recipe(index: int) -> Recipe:
    return Recipe(f"polarity-bin{index + 1}", epochs=20)


def amazon_recipe(domain: str) -> Recipe:
    return Recipe(f"amazon-{domain}", epochs=30, dropout=0.2)


def trained(work: Path, recipe: Recipe, splits: Splits, pool: str, seed: int) -> Path:
    """The ONNX file of this model, with outputs `logits` and `hidden`. It is trained if it is absent."""
    path = work / "models" / f"{recipe.name}-{pool}-{seed}.onnx"
    if not path.exists():
        started = time.process_time()
        network, epoch = _fit(recipe, splits, pool, seed)
        _export(network, splits.train.dim, path)
        seconds = time.process_time() - started
        print(f"{path.stem}: best epoch {epoch} of {recipe.epochs}, {seconds:.1f} CPU s", file=sys.stderr)
    return path


def _fit(recipe: Recipe, splits: Splits, pool: str, seed: int) -> tuple[SetNetwork, int]:
    """The network at the epoch of least validation loss, and that epoch."""
    torch.manual_seed(seed)
    random = np.random.default_rng(seed)
    classes = len(np.unique(splits.train.labels))
    network = SetNetwork(splits.train.dim, classes, pool, recipe.deep, recipe.dropout)
    optimiser = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE, fused=True)
    best, best_loss, best_epoch = network, np.inf, 0
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        order = random.permutation(len(splits.train))
        for start in range(0, len(order), BATCH):
            optimiser.zero_grad()
            _loss(network, splits.train.take(order[start : start + BATCH])).backward()
            optimiser.step()
        network.eval()
        with torch.no_grad():
            loss = _loss(network, splits.validation).item()
        if loss < best_loss:
            best, best_loss, best_epoch = copy.deepcopy(network), loss, epoch
    return best, best_epoch


def _loss(network: SetNetwork, sets: SetCollection) -> torch.Tensor:
    return cross_entropy(network.logits(sets), torch.from_numpy(sets.labels))


def _export(network: SetNetwork, dim: int, path: Path) -> None:
    axes = {"points": {0: "batch", 1: "n"}, "logits": {0: "batch"}, "hidden": {0: "batch"}}
    with atomic_write(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network,
            (torch.zeros(2, 5, dim),),
            stream,
            input_names=["points"],
            output_names=["logits", "hidden"],
            dynamic_axes=axes,
            dynamo=False,
        )
