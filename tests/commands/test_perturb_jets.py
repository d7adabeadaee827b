"""Infrared and collinear safety, on taggers whose answer follows from their formula."""

import copy

import numpy as np
import pytest

import setaudit
from setaudit.errors import InputError
from setaudit.report.plain import plain
from tests.support import onnx_text
from tests.support.perturb import faults, read_sets
from tests.support.probe import clouds, saved

JETS = [np.column_stack([np.exp(one[:, 0]), 0.3 * one[:, 1:]]) for one in clouds(12, (1, 8))]
FULL = [np.column_stack([np.exp(one[:, 0]), 0.3 * one[:, 1:]]) for one in clouds(6, (8, 8))]
SUM = "pooled = ReduceSum<keepdims = 0>(h, one)"
WEIGHTED = "h = Mul(pt, phi) " + SUM
READS = "raw = MatMul(x, all) h = Tanh(raw) "
MODELS = {
    "energy-weighted sum": (WEIGHTED, True, True),
    "normalised": ("total = ReduceSum(pt, one) z = Div(pt, total) h = Mul(z, phi) " + SUM, True, True),
    "plain sum": (READS + SUM, False, False),
    "mean": (READS + SUM.replace("Sum", "Mean"), False, False),
    "max": (READS + SUM.replace("Sum", "Max"), False, False),
    "weighted mean": (WEIGHTED.replace("Sum", "Mean"), False, False),
    "max of directions": ("h = Identity(phi) " + SUM.replace("Sum", "Max"), False, True),
    "squared weights": ("w = Mul(pt, pt) h = Mul(w, phi) " + SUM, True, False),
    "root weights": ("w = Sqrt(pt) h = Mul(w, phi) " + SUM, True, False),
    "a trace of the count": ("w = Add(pt, trace) h = Mul(w, phi) " + SUM, False, False),
    "slowly falling": ("w = Pow(pt, tenth) h = Mul(w, phi) " + SUM, None, False),
    "drowned in rounding": (
        "h = Mul(pt, phi) s = ReduceSum<keepdims = 0>(h, one) pooled = Add(s, huge)",
        None,
        None,
    ),
}


def tagger(folder, body=WEIGHTED, momentum="Identity", size="n"):
    random = np.random.default_rng(0)
    weights = {"first": np.eye(3, 1), "angles": np.eye(3)[:, 1:] @ random.normal(size=(2, 5)), "one": [1]}
    weights |= {"all": random.normal(size=(3, 5)), "head": random.normal(size=(5, 2))}
    weights |= {"trace": 1e-3, "tenth": 0.1, "huge": 1e6, "bias": random.normal(size=5)}
    text = f"""m (float[b, {size}, 3] x) => (float[b, 2] y) {{
      feature = MatMul(x, first) pt = {momentum}(feature) a = MatMul(x, angles) c = Add(a, bias) phi = Tanh(c)
      {body} y = MatMul(pooled, head) }}"""
    used = {name: one for name, one in weights.items() if f" {name})" in text}
    return onnx_text.saved(onnx_text.parsed(text, **used), folder)


def run(model, data=JETS, momentum=0, **options):
    return setaudit.perturb(model, data, suite="jets", momentum=momentum, require_safe=True, **options)


def verdicts(result):
    return [row.safe for row in result.suites[0].rows]


def logs(jets, factor=1.0, shift=0.0):
    return [np.column_stack([factor * np.log(one[:, 0]) + shift, one[:, 1:]]) for one in jets]


@pytest.mark.parametrize("name", MODELS)
def test_the_verdicts_follow_from_the_formula(tmp_path, name):
    body, *expected = MODELS[name]
    result = run(tagger(tmp_path, body))
    assert verdicts(result) == expected
    assert [gate.status for gate in result.gates] == [
        {True: "pass", False: "fail", None: "unknown"}[one] for one in expected
    ]
    assert [row.counterexample is not None for row in result.suites[0].rows] == [
        one is False for one in expected
    ]


def test_a_safe_model_has_slope_one(tmp_path):
    assert run(tagger(tmp_path)).suites[0].rows[0].slope == pytest.approx(1, abs=0.01)


def test_a_counterexample_is_the_same_jet_physically(tmp_path):
    data = saved(tmp_path / "jets.npz", JETS)
    result = run(tagger(tmp_path, READS + SUM), data, save=tmp_path / "out.npz")
    random = np.random.default_rng(0)
    _, first, head = random.normal(size=(2, 5)), random.normal(size=(3, 5)), random.normal(size=(5, 2))
    for row in result.suites[0].rows:
        before, after = np.array(row.counterexample.before), np.array(row.counterexample.after)
        assert len(after) == len(before) + 1 and np.allclose(before, JETS[row.counterexample.set])
        np.testing.assert_allclose(after[:, 0] @ np.cos(after[:, 1:]), before[:, 0] @ np.cos(before[:, 1:]))
        change = (np.tanh(after @ first).sum(axis=0) - np.tanh(before @ first).sum(axis=0)) @ head
        assert row.counterexample.output_change == pytest.approx(np.linalg.norm(change), rel=1e-4)
    example = result.suites[0].rows[0].counterexample
    assert np.array_equal(read_sets(tmp_path / "out.npz")[example.set], example.after)
    report = plain(result)
    assert faults(result, report) == [] and "not infrared safe" in setaudit.render(result, "html")
    for edit in ({"safe": True}, {"counterexample": None}, {"sweep": []}):
        edited = copy.deepcopy(report)
        edited["suites"][0]["rows"][1].update(edit)
        assert faults(result, edited)


def test_logarithmic_momentum(tmp_path):
    model = tagger(tmp_path, momentum="Exp")
    assert verdicts(run(model, logs(JETS))) == [True, True]
    assert verdicts(run(model, logs(JETS, shift=6), "0:log")) == [True, True]
    guessed = run(model, logs(JETS, shift=6))
    assert guessed.exit_code == 3 and "--momentum 0:log" in guessed.gates[0].detail
    assert verdicts(run(model, logs(JETS), "0:log:0.7")) == [True, False]
    assert verdicts(run(tagger(tmp_path), logs(JETS))) == [False, False]


def test_every_feature_that_scales_with_the_momentum_can_be_named(tmp_path):
    body = "both = MatMul(x, all) s = ReduceSum<keepdims = 0>(both, one) pooled = Tanh(s)"
    model, jets = tagger(tmp_path, body), [one[:, :1] * np.cos(one) for one in JETS]
    jets = [np.column_stack([old[:, 0], one[:, 1:]]) / 10 for old, one in zip(JETS, jets, strict=True)]
    assert verdicts(run(model, jets)) == [False, False]
    assert verdicts(run(model, jets, "0,1:linear,2:linear")) == [True, True]


def test_rows_of_zeros_are_free_slots_and_a_full_jet_gives_up_its_softest(tmp_path):
    """Over a fixed number of slots, a weighted mean is a weighted sum."""
    model = tagger(tmp_path, WEIGHTED.replace("Sum", "Mean"), size=8)
    padded = [np.pad(one, ((0, 8 - len(one)), (0, 0))) for one in [*JETS, *FULL]]
    assert run(model, padded, set_axis=1).exit_code == 0
    assert verdicts(run(tagger(tmp_path, READS + SUM, size=8), padded, set_axis=1)) == [False, False]


def test_jets_that_cannot_be_tested_rule_out_a_pass(tmp_path):
    result = run(tagger(tmp_path), [*JETS, np.array([[0, 1.0, 1.0]])])
    assert (
        verdicts(result) == [True, True]
        and result.exit_code == 3
        and "1 jet could not" in result.gates[0].detail
    )
    text = "m (float[b, 8, 3] x) => (float[b, 3] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    rigid = onnx_text.saved(onnx_text.parsed(text, w=np.concatenate(FULL[:3])), tmp_path)
    result = run(rigid, FULL, set_axis=1)
    assert result.exit_code == 3 and "free slot" in result.gates[0].detail


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"momentum": None}, "Pass --momentum"),
        ({"momentum": 3}, "from 0 to 2"),
        ({"momentum": "0:sqrt"}, "0:linear"),
        ({"momentum": "1:linear"}, "negative"),
        ({"coordinates": "0,1"}, "includes --momentum"),
    ],
)
def test_bad_options(tmp_path, options, words):
    with pytest.raises(InputError, match=words):
        run(tagger(tmp_path), **options)
