"""Shortcuts for loading exported models and comparing them with torch."""

import re

import numpy as np
import onnx
import torch

from setaudit.data.collection import SetCollection
from setaudit.model.runtime.load import load_model
from setaudit.options.common import ModelOptions
from tests.support.exports import BATCH, SIZE, export


def loaded(module, route, folder, example=None, size=None, **options):
    example = example or (torch.randn(BATCH, SIZE, 3),)
    return load_model(export(module, example, route, folder), ModelOptions(**options), size)


def written(folder, body, inputs="float[batch, n, 2] x", outputs="float[] y", name="model"):
    """An ONNX file from the text format. `#1.5` is a float constant, and a few axes have names."""
    numbers = {text: f"c{index}" for index, text in enumerate(dict.fromkeys(re.findall(r"#-?[\d.]+", body)))}
    weights = [f"float {constant} = {{{text[1:]}}}" for text, constant in numbers.items()]
    weights += ["int64 start = {0}", "int64[1] zero = {0}", "int64[1] second = {1}", "int64[1] third = {2}"]
    weights += ["int64[2] both = {1, 2}"]
    body = re.sub(r"#-?[\d.]+", lambda match: numbers[match[0]], body)
    text = f"g ({inputs}) => ({outputs}) <{', '.join(weights)}> {{ {body} }}"
    path = folder / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), path)
    return path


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
