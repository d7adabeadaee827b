"""Certified change, error and AUC, certified elements, and branch and bound, through the command."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import setaudit
from tests.support import onnx_text
from tests.support.perturb import faults, small_model
from tests.support.probe import clouds, saved, tiny

LINEAR = {"first": [[3.0], [4.0], [0.0]], "bias": [0.0], "head": [[1.0]], "inner": None}
"""Its output moves by exactly 5 eps when every element moves by eps."""


def statuses(result):
    return [gate.status for gate in result.gates]


@pytest.mark.parametrize("pool", ["mean", "max"])
def test_a_linear_model_attains_its_certified_change_and_error(tmp_path, pool):
    model, sets = tiny(tmp_path, pool, **LINEAR), clouds(6, (2, 5))
    residuals = np.linspace(-1, 1, 6)
    data = saved(tmp_path / "data.npz", sets, targets=[model(one)[0] for one in sets] + residuals)
    (row,) = setaudit.perturb(model.path, data, attack="pgd", eps=0.1).attacks
    assert row.certified_changes == pytest.approx([0.5] * 6, rel=1e-3)
    assert row.output_change.max <= row.certified_change.max
    assert row.certified_error == pytest.approx(np.sqrt(np.mean((np.abs(residuals) + 0.5) ** 2)), rel=1e-3)
    assert row.error <= row.certified_error


def test_the_certified_auc_is_that_of_the_worst_scores(tmp_path):
    model, sets = tiny(tmp_path, "mean", **LINEAR), clouds(30)
    scores = np.array([model(one)[0] for one in sets])
    labels = scores + np.random.default_rng(0).normal(size=30) > 0
    data = saved(tmp_path / "data.npz", sets, labels=labels.astype(int))
    (row,) = setaudit.perturb(model.path, data, attack="pgd", eps=0.1, task="classification").attacks
    assert row.certified_auc == pytest.approx(roc_auc_score(labels, scores - np.where(labels, 0.5, -0.5)))
    assert row.certified_auc <= row.auc < row.clean_auc


def test_the_gate_passes_only_on_a_proof(tmp_path):
    model, data = tiny(tmp_path, "mean", **LINEAR), saved(tmp_path / "data.npz", clouds(4))
    options = {"attack": "pgd", "eps": 0.1, "task": "regression"}
    for limit, more, status in [
        (0.51, {}, "pass"),
        (0.49, {}, "fail"),
        (0.51, {"certify": "none"}, "unknown"),
        (0.49, {"certify": "none"}, "fail"),
    ]:
        result = setaudit.perturb(model.path, data, max_certified_change=limit, **options, **more)
        assert statuses(result) == [status]
    stairs = small_model(tmp_path, [("Round", ["."], {})])
    result = setaudit.perturb(stairs, data, max_certified_change=1e9, **options)
    assert statuses(result) == ["unknown"] and "Round0" in result.gates[0].detail


@pytest.mark.parametrize("attack", ["pgd", "add-worst", "drop-worst"])
def test_searches_stay_within_the_certified_change_and_a_smaller_one_does_not_verify(tmp_path, attack):
    model, data = tiny(tmp_path, "max"), saved(tmp_path / "data.npz", clouds(5, (3, 6)))
    result = setaudit.perturb(model.path, data, attack=attack, task="embedding", certify="tight")
    (row,), report = result.attacks, json.loads(setaudit.render(result))
    assert row.output_change.max <= row.certified_change.max < 4 * row.output_change.max
    assert faults(result, report) == []
    report["attacks"][0]["certified_changes"][0] *= 0.9
    assert faults(result, report)


def test_a_segmenters_certified_share_lies_below_the_attack_and_verifies(samples):
    files = samples / "fields/lamps.onnx", samples / "fields/lamps.npz"
    result = setaudit.perturb(*files, first=2, points=32, attack="pgd", eps=[1e-6, 0.02], min_certified=0.5)
    tiny_move, move = result.attacks
    assert tiny_move.certified_accuracy == tiny_move.clean_accuracy
    assert 0.5 < move.certified_accuracy <= move.accuracy < move.clean_accuracy
    assert statuses(result) == ["pass", "pass"]


def test_exhaustive_certifies_more_and_its_splits_are_checked_again(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = samples / "shapes_max.onnx", samples / "shapes.npz"
    options = {"attack": "pgd", "eps": 0.05, "first": 6, "points": 16}
    (tight,) = setaudit.perturb(*files, **options).attacks
    result = setaudit.perturb(*files, certify="exhaustive", slopes="slopes.zip", **options)
    (row,) = result.attacks
    assert set(tight.certified_sets) < set(row.certified_sets) and row.certified_accuracy <= row.accuracy
    (tmp_path / "report.json").write_text(setaudit.render(result))
    monkeypatch.delattr("setaudit.tuning.branching._refute")
    assert setaudit.verify("report.json").exit_code == 0


def test_slow_proofs_that_fall_far_short_are_given_up_unless_something_insists(tmp_path, monkeypatch):
    text = """g (float[b, n, 3] x) => (float[b, 3] y) {
      t = Transpose<perm=[0, 2, 1]>(x) s = MatMul(x, t) a = Softmax<axis=2>(s) h = MatMul(a, x)
      y = ReduceMax<keepdims=0>(h, axes) }"""
    model = onnx_text.saved(onnx_text.parsed(text, axes=[1]), tmp_path)
    monkeypatch.setattr("setaudit.commands.perturb.certificates.QUICK_WORK", 0)
    data = saved(tmp_path / "data.npz", [one + np.eye(3)[0] for one in clouds(8)], labels=[0] * 8)
    options = {"attack": "pgd", "eps": [1e-5, 1.0], "steps": 1, "restarts": 1}
    result = setaudit.perturb(model, data, **options)
    near, far = result.attacks
    assert near.certified_accuracy == near.clean_accuracy and not near.certificate_reason
    assert far.certified_accuracy == 0 and "given up" in far.certificate_reason
    assert faults(result, json.loads(setaudit.render(result))) == []
    assert not setaudit.perturb(model, data, min_certified=0.1, **options).attacks[1].certificate_reason
