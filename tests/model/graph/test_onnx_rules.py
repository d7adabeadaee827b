"""Each ONNX rule against onnxruntime. A case maps x [batch, n, 4] to y, which is then summed over the set."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from setaudit.model.runtime.load import load_model
from tests.support.loading import random_sets

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.normal(size=(4, 4)),
    "v": RNG.normal(size=4),
    "positive": RNG.uniform(0.5, 2, 4),
    "kernel": RNG.normal(size=(4, 2, 1)),
    "half": np.array(0.5),
    "low": np.array(-0.3),
    "bytes": np.array([[1, -2, 3, 100]] * 4, np.int8),
    "zero": np.array([0]),
    "one": np.array([1]),
    "two": np.array([2]),
    "last": np.array([-1]),
    "far": np.array([-100]),
    "picks": np.array([3, 0, 0]),
    "rows": np.array([-1, 4]),
    "halves": np.array([0, 0, 2, 2]),
    "twice": np.array([1, 1, 2]),
    "border": np.array([0, 0, 1, 0, 0, -1]),
}
UNARY = (
    "Abs Atan Ceil Celu Cos Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu LogSoftmax Mish"
)
UNARY += " LpNormalization Neg Relu Round Selu Sigmoid Sign Sin Softmax Softplus Softsign Tanh Dropout"
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Prod Sum SumSquare"
CHANNELS_FIRST = "c = Transpose<perm=[0,2,1]>(x) {} y = Transpose<perm=[0,2,1]>(d)"
CASES = [
    *(f"y = {name}(x)" for name in UNARY.split()),
    *(
        f"y = {name}(x, positive)"
        for name in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Mean", "Sum", "PRelu"]
    ),
    *(f"y = Reduce{name}(x, last)" for name in REDUCTIONS.split()),
    *(f"t = {name}(x, v) y = Cast<to=1>(t)" for name in ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"]),
    *(
        f"a = Less(x, v) b = Less(low, x) t = {name}(a, b) y = Where(t, x, v)"
        for name in ["And", "Or", "Xor"]
    ),
    *(f"e = Exp(x) y = {name}" for name in ["Log(e)", "Sqrt(e)", "Reciprocal(e)", "ReduceLogSum(e, last)"]),
    "y = Sub(v, x)",
    "e = Exp(x) y = Div(v, e)",
    "e = Exp(x) y = Pow(e, positive)",
    "y = Pow(positive, x)",
    "y = Mod<fmod=1>(x, positive)",
    "y = Clip(x, low, half)",
    "y = Elu<alpha=2.0>(x)",
    "y = Selu<gamma=2.0>(x)",
    'y = Gelu<approximate="tanh">(x)',
    "y = MatMul(x, w)",
    "r = Reshape(x, rows) g = Gemm<alpha=2.0, beta=0.5, transB=1>(r, w, v) s = Shape(x) y = Reshape(g, s)",
    'y = Einsum<equation="...i,ji->...j">(x, w)',
    "y = LayerNormalization<epsilon=0.1>(x, positive, v)",
    "y = Gather<axis=2>(x, picks)",
    "y = Slice(x, last, far, two, last)",
    "y = Tile(x, twice)",
    "y = Pad(x, border, half)",
    "y, i = TopK(x, two)",
    "a, b = Split<axis=2, num_outputs=2>(x) y = Concat<axis=2>(b, x, a)",
    "r = Reshape(x, halves) t = Transpose<perm=[0,1,3,2]>(r) p = MatMul(r, t) s = Shape(x) y = Reshape(p, s)",
    "u = Unsqueeze(x, zero) y = Squeeze(u, zero)",
    "q = DequantizeLinear(bytes, half) y = MatMul(x, q)",
    "t = Trilu(w) y = MatMul(x, t)",
    "i = Cast<to=7>(x) y = CastLike(i, x)",
    CHANNELS_FIRST.format("d = Conv<group=2>(c, kernel, v)"),
    CHANNELS_FIRST.format("d = BatchNormalization<epsilon=0.1>(c, v, positive, v, positive)"),
    CHANNELS_FIRST.format("m = InstanceNormalization(c, v, positive) d = Relu(m)"),
    CHANNELS_FIRST.format("m = GlobalMaxPool(c) a = GlobalAveragePool(c) d = Sum(c, m, a)"),
]
OLD_CASES = [
    "y = Clip<min=-0.3, max=0.5>(x)",
    "y = Slice<starts=[1], ends=[3], axes=[2]>(x)",
    "y = ReduceMax<axes=[2]>(x)",
    "y = Pad<pads=[0,0,1,0,0,1], value=2.0>(x)",
    "s = Softmax(x) y = Mul(s, x)",  # over the set and the features together
]


def model_of(body, opset, folder):
    pool = "ReduceSum<keepdims=0>(y, one)" if opset >= 13 else "ReduceSum<keepdims=0, axes=[1]>(y)"
    header = f'<ir_version: 9, opset_import: ["" : {opset}]>'
    model = onnx.parser.parse_model(f"{header} g (float[B,N,4] x) => (float[B,K] z) {{ {body} z = {pool} }}")
    for name, value in CONSTANTS.items():
        stored = value.astype(np.float32) if value.dtype.kind == "f" else value
        model.graph.initializer.append(numpy_helper.from_array(stored, name))
    onnx.save(model, folder / "case.onnx")
    return load_model(folder / "case.onnx")


@pytest.mark.parametrize(
    ("body", "opset"), [(body, 20) for body in CASES] + [(body, 9) for body in OLD_CASES]
)
def test_rule_matches_onnxruntime(body, opset, tmp_path):
    model = model_of(body, opset, tmp_path)
    sets = model.as_seen(random_sets([2, 4, 4, 11], dim=4))

    assert not model.structure.net.opaque
    assert model.run_exact(sets) == pytest.approx(model.run(sets), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("body", "discontinuous"),
    [
        ("y = Sinh(x)", False),
        ("y = Hardmax(x)", True),
        ("q = QuantizeLinear(x, half) y = DequantizeLinear(q, half)", True),
    ],
)
def test_an_operator_without_a_rule_is_opaque(body, discontinuous, tmp_path):
    structure = model_of(body, 20, tmp_path).structure

    assert structure.net.opaque[0].op.discontinuous == discontinuous
    assert [pool.kind for pool in structure.pools] == ["sum"]
