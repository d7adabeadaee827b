"""ONNX operators on torch, against onnxruntime's values and their central differences."""

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

from setaudit.model.gradients.estimate import estimated_gradient
from setaudit.model.gradients.onnx_graph import TorchGraph
from setaudit.model.graph.onnx.lower import native_session

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4, 3)).astype(np.float32)


def floats(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype(np.float32)


def ints(*values):
    return np.array(values, dtype=np.int64)


def running_product():
    names = ("total", "row", "new", "out")
    total, row, new, out = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 3]) for name in names)
    nodes = [helper.make_node("Mul", ["total", "row"], ["new"]), helper.make_node("Tanh", ["new"], ["out"])]
    return helper.make_graph(nodes, "body", [total, row], [new, out])


CASES = [
    ("Softmax", [X], {"axis": 1}, 11),
    ("Softmax", [X], {"axis": 1}, 13),
    ("ReduceMax", [X], {"axes": [-1, 0], "keepdims": 0}, 13),
    ("ReduceL2", [X, ints(1)], {}, 18),
    ("ReduceProd", [X], {"axes": [1]}, 13),
    ("Gather", [X, ints(-1, 0, 0)], {"axis": 1}, 13),
    ("GatherElements", [X, RANDOM.integers(-4, 4, (2, 5, 3))], {"axis": 1}, 13),
    ("GatherND", [X, RANDOM.integers(-4, 4, (2, 5, 1))], {"batch_dims": 1}, 13),
    (
        "ScatterElements",
        [floats(2, 2, 3), RANDOM.integers(2, size=X.shape), X],
        {"axis": 1, "reduction": "max"},
        18,
    ),
    ("ScatterND", [floats(3, 4, 3), ints([2], [2]), X], {"reduction": "add"}, 18),
    ("TopK", [X, ints(2)], {"axis": 1, "largest": 0}, 13),
    ("Slice", [X, ints(-1, 1), ints(-99, 3), ints(1, 2), ints(-2, 1)], {}, 13),
    ("Split", [X], {"axis": 1}, 13),
    ("Pad", [X, ints(0, 1, 0, 0, 2, -1), np.float32(3)], {}, 13),
    ("Reshape", [X, ints(0, -1)], {}, 13),
    ("Expand", [X, ints(2, 1, 1, 1)], {}, 13),
    ("Conv", [X, floats(2, 2, 2), floats(2)], {"group": 2, "auto_pad": "SAME_LOWER"}, 13),
    ("AveragePool", [X], {"kernel_shape": [2], "pads": [1, 0]}, 13),
    ("MaxPool", [X], {"kernel_shape": [3]}, 13),
    ("BatchNormalization", [X, *floats(4, 4)], {"epsilon": 0.1}, 15),
    ("LayerNormalization", [X, floats(4, 3)], {"axis": 1}, 17),
    ("CumSum", [X, np.int64(1)], {"exclusive": 1, "reverse": 1}, 14),
    ("Clip", [X], {"min": -0.3}, 10),
    (
        "Scan",
        [floats(2, 3), X],
        {"body": running_product(), "num_scan_inputs": 1, "scan_input_axes": [1]},
        16,
    ),
]
NATIVE = [
    ("Softsign", [X], {}, 13),
    ("MeanVarianceNormalization", [X], {"axes": [1]}, 13),
    ("Pad", [X, ints(0, 1, 0, 0, 1, 0)], {"mode": "edge"}, 13),
    ("GRU", [X, floats(1, 6, 3) - 1, floats(1, 6, 2) - 1], {"hidden_size": 2}, 14),
]


@pytest.mark.parametrize("case", CASES + NATIVE, ids=lambda case: case[0])
def test_values_and_gradients_match_onnxruntime(case):
    kind, inputs, attributes, opset = case
    names = ["x" if one is X else f"c{place}" for place, one in enumerate(inputs)]
    stored = [
        numpy_helper.from_array(np.asarray(one), n) for one, n in zip(inputs, names, strict=True) if n != "x"
    ]
    outputs = {"TopK": ["y", "z"], "Split": ["z", "y"], "Scan": ["z", "y"]}.get(kind, ["y"])
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([helper.make_node(kind, names, outputs, **attributes)], "one", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    session, subject, tensor = (
        native_session(model),
        TorchGraph(model, ["y"]),
        torch.tensor(X, requires_grad=True),
    )

    def run(values):
        return session.run(None, {"x": values.astype(np.float32)})[0].astype(np.float64)

    (result,) = subject({"x": tensor})
    np.testing.assert_allclose(result.detach(), run(X), atol=1e-5)
    weights = np.random.default_rng(1).normal(size=result.shape)
    (gradient,) = torch.autograd.grad((result * torch.tensor(weights)).sum(), tensor)
    steps = 1e-3 * np.eye(X.size).reshape(-1, *X.shape)
    expected = [((run(X + step) - run(X - step)) * weights).sum() / 2e-3 for step in steps]
    np.testing.assert_allclose(gradient.ravel(), expected, atol=0.02, rtol=0.02)
    assert subject.estimated == ({kind} if any(case is one for one in NATIVE) else set())


def test_an_estimate_of_many_coupled_entries_points_the_right_way():
    matrix, x, pull = RANDOM.normal(size=(64, 5)), RANDOM.normal(size=(40, 64)), RANDOM.normal(size=(40, 5))
    found, exact = estimated_gradient(lambda rows: [rows @ matrix], x, [pull]), pull @ matrix.T
    assert (found * exact).sum() > 0.5 * np.linalg.norm(found) * np.linalg.norm(exact)
