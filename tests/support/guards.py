"""Tiny classifiers to guard, hostile elements to plant, and edits of a guarded file."""

import functools

import numpy as np
import onnx
import onnxruntime

from setaudit.model.graph.onnx.lower import nodes_within
from tests.support.onnx_text import parsed, saved

HOSTILE = (-0.0, 1e-40, 1e12, -1e12, 3e38, -3e38, np.inf, -np.inf, np.nan)
TINY = {
    "max": "p = ReduceMax<keepdims=0>(h, one)",
    "mean": "p = ReduceMean<keepdims=0>(h, one)",
    "min and sum": "a = ReduceMin<keepdims=0>(h, one) b = ReduceSum<keepdims=0>(h, one) "
    "c = Mul(b, tenth) p = Add(a, c)",
    "attention": "s = Softmax<axis=1>(h) t = Mul(s, h) p = ReduceSum<keepdims=0>(t, one)",
    "centred": "m = ReduceMean(h, one) c = Sub(h, m) r = Relu(c) t = Add(r, m) "
    "p = ReduceMax<keepdims=0>(t, one)",
    "sees order": "c = CumSum(h, axis) t = Tanh(c) s = Add(t, h) p = ReduceMean<keepdims=0>(s, one)",
}
"""How each pools `h`. The last two let elements interact, so a guard holds them as a black box."""


def tiny_model(kind, folder, inputs="float[batch,n,2] x", before="e = Identity(x)", classes=3, **weights):
    """Three classes that follow the direction of the elements, with some random weights on top."""
    rng, angles = np.random.default_rng(0), 2 * np.pi * np.arange(6) / 6
    first = np.stack([np.cos(angles), np.sin(angles)]) + 0.1 * rng.normal(size=(2, 6))
    last = np.cos(angles[:, None] - angles[::2]) + 0.1 * rng.normal(size=(6, 3))
    body = f"{before} z = MatMul(e, first) h = LeakyRelu<alpha=0.2>(z) {TINY.get(kind, kind)}"
    text = f"g ({inputs}) => (float[batch,{classes}] y) {{ {body} y = MatMul(p, last) }}"
    constants = {"first": first, "last": last[:, :classes], "one": [1], "axis": 1, "tenth": 0.1, **weights}
    return saved(parsed(text, **{name: one for name, one in constants.items() if name in text}), folder)


def grid_sets(count, sizes=(1, 2, 3, 5, 8, 12, 16, 20)):
    """Sets on a coarse grid, so with duplicates, ties and zeros of both signs."""
    rng = np.random.default_rng(1)
    drawn = (rng.normal(size=(size, 2)) * 0.7 + rng.normal(size=2) for size in np.resize(sizes[::-1], count))
    return [np.round(2 * one) / 2 for one in drawn]


@functools.lru_cache(maxsize=4)
def _session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options)


def outputs(path, **feeds):
    """The first output, from onnxruntime with its default optimisations."""
    return _session(path.read_bytes()).run(None, feeds)[0]


def answers(path, sets):
    """The classes of sets of one size."""
    return outputs(path, x=np.array(sets, np.float32)).argmax(axis=1)


def each_edit(model, step=1):
    """The model with one node changed, for every `step`-th node at any depth. It is edited in place."""
    for node in [*nodes_within(model.graph.node)][::step]:
        original = node.op_type
        if numbers := [one for one in node.attribute if one.type == onnx.AttributeProto.INT]:
            numbers[0].i ^= 1
            yield model
            numbers[0].i ^= 1
        elif len(set(node.input)) > 1:
            node.input.reverse()
            yield model
            node.input.reverse()
        else:
            node.op_type = "Abs" if original == "Identity" else "Identity"
            yield model
            node.op_type = original
