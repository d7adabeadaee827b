"""Small networks with every operation that certificates accept, and small model files to attack."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.recheck import recheck_perturb
from setaudit.commands.session import Session
from setaudit.network import ops
from setaudit.network.network import SetNet, make, spread
from setaudit.options.build import build_options
from tests.support.chains import RELU, dense, elements, run

ACTIVATIONS = {
    "relu": (),
    "leaky_relu": (0.1,),
    "clip": (-0.3, 0.8),
    "abs": (),
    "elu": (1.3,),
    "selu": (1.67, 1.05),
    "gelu": (),
    "gelu_tanh": (),
    "silu": (1.7,),
    "mish": (),
    "hardswish": (),
    "sigmoid": (),
    "softplus": (),
    "softsign": (),
    "tanh": (),
    "erf": (),
    "sin": (),
    "cos": (),
    "atan": (),
    "exp": (),
    "power": (3.0,),
}


def activation(kind, *params):
    return ops.Activation(kind, tuple(np.array([one]) for one in params or ACTIVATIONS[kind]))


def deep_set(random, pool="max", bend=RELU):
    x = elements(2)
    latent = run(x, [dense(random, 2, 6), bend, dense(random, 6, 5), bend, dense(random, 5, 6)])
    return SetNet(x, head(random, make(ops.Pool(pool), latent), bend))


def head(random, pooled, bend=RELU):
    return run(pooled, [dense(random, pooled.width, 6), bend, dense(random, 6, 3)])


def _binary(kind, a, b):
    return make(ops.Binary(kind), a, b)


def _pool(kind, node, **options):
    return make(ops.Pool(kind, **options), node)


def _grouped(kind, size, eps=1e-2):
    return lambda r, x, h: _pool("mean", make(ops.Grouped(kind, size, eps), make(dense(r, 6, 6), h)))


def _positive(h):
    return make(ops.Scale(np.ones(6), np.full(6, 0.5)), h)


def _transform(r, x, h):
    matrix = spread(make(dense(r, 6, 4), _pool("max", h)))
    return _pool("max", run(make(ops.MatrixProduct(1, 1, 2, 2), x, matrix), [dense(r, 2, 6), RELU]))


GRAPHS = {
    "residual": lambda r, x, h: _pool("max", _binary("add", h, run(h, [dense(r, 6, 6), RELU]))),
    "two pools": lambda r, x, h: make(ops.Concat(), _pool("max", h), _pool("mean", h), _pool("sum", h)),
    "shared layer": lambda r, x, h: _binary(
        "sub", _pool("max", g := make(dense(r, 6, 6), h)), _pool("min", g)
    ),
    "raw elements": lambda r, x, h: make(ops.Concat(), _pool("max", x), _pool("sum", x)),
    "attention": lambda r, x, h: make(ops.Attention(np.arange(6) // 3), make(dense(r, 6, 2), h), h),
    "logsumexp": lambda r, x, h: _pool("logsumexp", h),
    "gate": lambda r, x, h: _pool("sum", _binary("mul", h, run(h, [dense(r, 6, 6), activation("sigmoid")]))),
    "quotient": lambda r, x, h: _pool("mean", _binary("div", make(dense(r, 2, 6), x), _positive(h))),
    "larger": lambda r, x, h: _pool("mean", _binary("max", h, make(dense(r, 2, 6), x))),
    "smaller": lambda r, x, h: _pool("max", _binary("min", h, make(dense(r, 2, 6), x))),
    "roots": lambda r, x, h: _pool(
        "mean", run(_positive(h), [activation("power", 0.5), ops.Activation("log")])
    ),
    "size": lambda r, x, h: make(ops.Concat(), _pool("mean", h), make(ops.Count())),
    "channels": lambda r, x, h: _pool("max", make(ops.Select(np.array([4, 0, 0, 2])), h)),
    "layer norm": _grouped("layer_norm", 6),
    "rms norm": _grouped("rms_norm", 3),
    "unit length": _grouped("l2_normalize", 6),
    "softmax": _grouped("softmax", 3),
    "log softmax": _grouped("log_softmax", 6),
    "norm": _grouped("norm", 2),
}
FED_BACK = {
    "centred": lambda r, x, h: _pool("max", make(RELU, _binary("sub", h, spread(_pool("mean", h))))),
    "deviation": lambda r, x, h: _pool("std", h, ddof=1, eps=0.01),
    "set softmax": lambda r, x, h: _pool("max", make(ops.SetSoftmax(), h)),
    "transform": _transform,
}


def graph(name, random):
    x = elements(2)
    hidden = run(x, [dense(random, 2, 6), RELU])
    return SetNet(x, head(random, (GRAPHS | FED_BACK)[name](random, x, hidden)))


def write_onnx(path, steps, constants, shape=("batch", "n", 3), kind=TensorProto.FLOAT):
    """A chain of `(op, operands, attributes)` on one input. The result of each step feeds the next."""
    nodes, value = [], "x"
    for number, (op, operands, attributes) in enumerate(steps):
        inputs = [value if one == "." else one for one in operands]
        value = f"{op}{number}"
        nodes.append(helper.make_node(op, inputs, [value], name=value, **attributes))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    inputs = [helper.make_tensor_value_info("x", kind, list(shape))]
    outputs = [helper.make_tensor_value_info(value, TensorProto.FLOAT, [shape[0], None])]
    model = helper.make_graph(nodes, "small", inputs, outputs, tensors)
    onnx.save(helper.make_model(model, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return path


def small_model(
    folder, before=(), pool=("ReduceMax", ["."], {"axes": [1], "keepdims": 0}), more=None, **layout
):
    """`before`, a ReLU layer, `pool`, and three class scores."""
    random = np.random.default_rng(3)
    weights = {"first": random.normal(size=(3, 8)), "bias": random.normal(size=8)}
    weights["head"] = random.normal(size=(8, 3))
    weights["head"] -= weights["head"].mean(axis=0)
    constants = {name: array.astype(np.float32) for name, array in weights.items()} | (more or {})
    layer = [("MatMul", [".", "first"], {}), ("Add", [".", "bias"], {}), ("Relu", ["."], {})]
    pools = [pool] if isinstance(pool, tuple) else pool
    steps = [*before, *layer, *pools, ("MatMul", [".", "head"], {})]
    return write_onnx(folder / "small.onnx", steps, constants, **layout)


def read_sets(path):
    with np.load(path) as file:
        if "points" in file:
            return list(file["points"])
        return np.split(file["values" if "values" in file else "token_ids"], file["offsets"][1:-1])


def faults(result, report):
    """What checking `report` again finds wrong, for the files of `result`."""
    options = build_options(PerturbOptions, report["settings"])
    session = Session(result.model.path, options)
    checks = recheck_perturb(session, report, session.sets(result.data[0].path, options))
    return [one.detail for one in checks if one.status != "pass"]
