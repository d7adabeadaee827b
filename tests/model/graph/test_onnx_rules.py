"""Each ONNX rule against onnxruntime. A case maps x [batch, n, 4] to y, which is then summed over the set."""

import numpy as np
import pytest

from setaudit.model.graph.onnx.lower import lower
from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.runtime.load import load_model
from tests.support.loading import random_sets
from tests.support.onnx_text import parsed, saved

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.normal(size=(4, 4)),
    "v": RNG.normal(size=4),
    "positive": RNG.uniform(0.5, 2, 4),
    "kernel": RNG.normal(size=(4, 2, 1)),
    "half": np.array(0.5),
    "low": np.array(-0.3),
    "bytes": np.array([[1, -2, 3, 100]] * 4, np.int8),
    "nought": np.array(0.0),
    "flags": np.array([1, 2, 128, 255], np.uint8),
    "three": np.array(3),
    "yes": np.array(True),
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
LOOP = (
    "y = Loop(three, {}, x) <body = b (int64 i, bool c, float[B,N,4] h) => (bool on, float[B,N,4] next)"
    " {{ next = Tanh(h) on = {} }}>"
)
COUNT = "t = Less(half, x) picked = NonZero(t) count = Size(picked) "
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
    "y = Slice(x, far, far, two, last)",
    "i = BitwiseNot(flags) f = Cast<to=1>(i) y = Mul(x, f)",
    "i = Add(flags, flags) f = Cast<to=1>(i) y = Mul(x, f)",
    "i = ReduceMean(twice) f = Cast<to=1>(i) y = Mul(x, f)",
    "q = QuantizeLinear(w, half) d = DequantizeLinear(q, half) y = MatMul(x, d)",
    "y, mean = LayerNormalization(x, positive)",
    "s = Shape<start=1, end=2>(x) n = Cast<to=1>(s) h = Unsqueeze(half, zero) c = Concat<axis=0>(n, h, h, n)"
    " t = Add(c, c) y = Mul(x, t)",
    "y = ReduceSumSquare<noop_with_empty_axes=1>(x)",
    "t = IsNaN(x) y = Where(t, half, x)",
    "l = LayerNormalization(x, positive) s = Softmax<axis=1>(l) t = IsNaN(s) y = Where(t, half, s)",
    "a = Abs(x) p = Add(a, half) l = Log(p) t = IsInf(l) y = Where(t, half, l)",
    LOOP.format("yes", "Less(i, three)"),
    LOOP.format('""', "Identity(c)"),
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
    text = f"g (float[B,N,4] x) => (float[B,K] z) {{ {body} z = {pool} }}"
    return load_model(saved(parsed(text, opset, **CONSTANTS), folder))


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


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (COUNT + "f = Cast<to=1>(count) y = Add(x, f)", "NonZero"),
        (
            COUNT + "s = Shape(picked) e = Expand(half, s) f = ReduceSum<keepdims=0>(e) y = Mul(x, f)",
            "NonZero",
        ),
        (
            COUNT
            + "few = Less(count, three) y = If(few) <then_branch = a () => (float[B,N,4] p) { p = Relu(x) },"
            " else_branch = b () => (float[B,N,4] q) { q = Tanh(x) }>",
            "NonZero",
        ),
        (COUNT + LOOP.format("yes", "Less(i, count)"), "depends on the data"),
        ("u = Unique(x) count = Size(u) f = Cast<to=1>(count) y = Div(x, f)", "Unique"),
        ("r = Acos(x) o = Mul(r, nought) y = Add(x, o)", "Acos"),
        ("m = ReduceMax<keepdims=0>(x) " + LOOP.format('""', "Less(m, half)"), "depends on the data"),
        (LOOP.format('""', "Not(c)"), "runtimes disagree"),
        *((f"c = Cast<to={to}>(x) y = Cast<to=1>(c)", "casts to") for to in (2, 3, 12, 17, 18, 19, 20)),
        ("e = Cast<to=17>(half) c = CastLike(x, e) y = Cast<to=1>(c)", "casts to float8"),
        ("t = Less(x, v) b = Cast<to=2>(t) d = Sub(b, flags) y = Cast<to=1>(d)", "computes in uint8"),
        ("i = Cast<to=7>(x) m = ReduceMean(i, last) y = Cast<to=1>(m)", "rounds the result"),
        *(
            (f"r = {risk} t = {test}(r) y = Where(t, half, x)", "NaN or infinity")
            for risk, test in [
                ("Sqrt(x)", "IsNaN"),
                ("Log(x)", "IsNaN"),
                ("Pow(x, positive)", "IsNaN"),
                ("Div(v, x)", "IsInf"),
                ("Div(x, nought)", "IsInf"),
                ("Exp(x)", "IsInf"),
            ]
        ),
        ("y = Pow(low, x)", "computed power"),
        ("y = Celu<alpha=-1.0>(x)", "alpha"),
        ("d, kept = Dropout(x) y = Where(kept, d, half)", "output that has no rule"),
    ],
)
def test_what_is_not_understood_blocks_every_proof(body, cause, tmp_path):
    blocked = model_of(body, 20, tmp_path).structure.net.opaque

    assert any(cause in node.op.reason for node in blocked)


def test_a_guessed_shape_beside_the_output_is_harmless(tmp_path):
    assert model_of(COUNT + "y = Relu(x)", 20, tmp_path).exact


@pytest.mark.parametrize(
    ("node", "opset", "cause"),
    [
        ("Relu<leak=0.5>(x)", 20, "attribute leak"),
        ("Shape<start=1>(x)", 13, "attribute start"),
        ("Relu(x)", 999, "opset 999"),
        ("custom.Relu(x)", 20, "no rule"),
        ("custom.Loop(x)", 20, "no rule"),
        ('Gelu<approximate="sigmoid">(x)', 20, "no rule"),
        ("LpNormalization<p=3>(x)", 20, "no rule"),
    ],
)
def test_only_known_attributes_opsets_and_domains_are_read(node, opset, cause):
    model = parsed(f"g (float[2,4] x) => (float[2,4] y) {{ y = {node} }}", opset)
    with tracing(Trace()) as trace:
        (y,) = lower(model, {"x": Tensor("input", (), (2, 4), "float")}, trace).outputs.values()

    assert y.op == "opaque"
    assert cause in y.attrs["reason"]


@pytest.mark.parametrize(
    "count",
    [
        "Add(n, two)",
        "Sub(n, two)",
        "Mul(n, two)",
        "Min(n, two)",
        "Mod<fmod=1>(n, two)",
        "Div(n, two)",
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        "m = ReduceMean(x, one) s = Concat<axis=0>(one, k, one) y = Expand(m, s)",
        "h = Slice(x, two, k, one) s = Shape<start=1, end=2>(h) f = Cast<to=1>(s) y = Mul(x, f)",
        "d = Sub(one, k) q = Div(d, two) f = Cast<to=1>(q) y = Mul(x, f)",
    ],
)
def test_arithmetic_on_the_size_holds_at_every_size_that_is_covered(count, use, tmp_path):
    model = model_of(f"n = Shape<start=1, end=2>(x) k = {count} {use}", 20, tmp_path)
    sets = model.as_seen(random_sets([2, 3, 4, 5, 22, 23, 24, 40], dim=4))
    covered = model.covers(sets)

    assert covered.any()
    assert model.run_exact(sets)[covered] == pytest.approx(model.run(sets)[covered], rel=1e-4, abs=1e-4)
