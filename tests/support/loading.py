"""Shortcuts for loading exported models and comparing them with torch."""

import numpy as np
import torch

from setaudit.data.collection import SetCollection
from setaudit.model.runtime.load import load_model
from setaudit.options.common import ModelOptions
from tests.support.exports import BATCH, SIZE, export


def loaded(module, route, folder, example=None, size=None, **options):
    example = example or (torch.randn(BATCH, SIZE, 3),)
    return load_model(export(module, example, route, folder), ModelOptions(**options), size)


def pools_of(model):
    return [pool.kind + "*" * pool.masked for pool in model.structure.pools]


def failed(model):
    return [check.name for check in model.checks if check.status == "fail"]


def random_sets(sizes, dim=3, seed=0):
    rng = np.random.default_rng(seed)
    return SetCollection.from_sets(rng.normal(size=(size, dim)) for size in sizes)


def eager(module, sets):
    """The module's output for each set alone, in its layout [1, n, d]."""
    with torch.no_grad():
        return np.stack([module(torch.tensor(one[None]).float()).numpy().ravel() for one in sets])
