"""`perturb` on a segmenter, against scikit-learn and closed forms."""

import copy

import numpy as np
import onnx
import pytest
from onnx import parser
from sklearn import metrics

import setaudit
from setaudit.errors import InputError
from setaudit.report.plain import plain
from tests.support.perturb import faults, read_sets
from tests.support.probe import clouds, identity, saved

SETS = clouds(10, (5, 9))


def scores(points):
    return points + 0.5 * points.mean(axis=0)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segments")
    text = """<ir_version: 8, opset_import: ["" : 17]> parts (float[b, n, 3] x) => (float[b, n, 3] y) {
      half = Constant<value = float {0.5}>()
      centre = ReduceMean<axes = [1]>(x)
      shift = Mul(centre, half)
      y = Add(x, shift)
    }"""
    onnx.save(parser.parse_model(text), folder / "parts.onnx")
    labels = np.concatenate([scores(one).argmax(axis=1) for one in SETS])
    labels[::7], labels[3::11] = 0, -1
    return folder / "parts.onnx", saved(folder / "data.npz", SETS, labels=labels), labels


@pytest.mark.parametrize(
    "attack", ["add", "drop", "replace", "shuffle", "jitter", "pgd", "add-worst", "drop-worst"]
)
def test_figures_count_the_original_elements_that_remain(case, tmp_path, attack):
    model, data, labels = case
    options = {"eps": 0.4, "count": 2, "repeats": 1, "steps": 5, "restarts": 1, "save": tmp_path / "out.npz"}
    result = setaudit.perturb(model, data, attack=attack, **options)
    (row,), after = result.attacks, read_sets(tmp_path / "out.npz")
    truth, before, predicted = [], [], []
    for old, new, own in zip(
        SETS, after, np.split(labels, np.cumsum([len(one) for one in SETS])), strict=False
    ):
        pairs = np.argwhere((old[:, None] == new).all(axis=2))
        if attack in ("jitter", "pgd"):
            pairs = np.stack([np.arange(len(old))] * 2, axis=1)
        elif attack.startswith("add"):
            pairs = pairs[pairs[:, 1] < len(old)]
        elif attack == "replace":
            pairs = pairs[pairs[:, 0] == pairs[:, 1]]
        truth += own[pairs[:, 0]].tolist()
        before += scores(old).argmax(axis=1)[pairs[:, 0]].tolist()
        predicted += scores(new).argmax(axis=1)[pairs[:, 1]].tolist()
    truth, before, predicted = map(np.array, (truth, before, predicted))
    counted = truth[truth >= 0], predicted[truth >= 0]
    assert row.accuracy == pytest.approx(metrics.accuracy_score(*counted)) == result.saved.accuracy
    assert row.miou == pytest.approx(metrics.jaccard_score(*counted, average="macro"))
    assert row.flip_rate == pytest.approx(np.mean(before != predicted))
    assert result.task == "segmentation" and (row.certified_accuracy is None) == (attack != "pgd")
    assert setaudit.perturb(model, tmp_path / "out.npz", attack="shuffle").clean_accuracy == row.accuracy


def test_pgd_breaks_each_element_that_can_break_alone(case):
    model, data, labels = case
    values = np.concatenate([scores(one) for one in SETS])
    ranked, eps = np.sort(values, axis=1), 0.3
    safe = (values.argmax(axis=1) == labels) & (ranked[:, -1] - ranked[:, -2] > eps * np.sqrt(2))
    result = setaudit.perturb(model, data, attack="pgd", eps=eps, min_miou=0.9, min_certified=0.1)
    assert result.attacks[0].accuracy <= safe[labels >= 0].mean() + 0.02 < result.clean_accuracy
    assert {gate.name: gate.status for gate in result.gates} == {
        "min-miou": "fail",
        "min-certified": "pass",
    }
    assert result.attacks[0].certified_accuracy <= result.attacks[0].accuracy


def test_without_labels_only_flips_are_judged(case):
    result = setaudit.perturb(case[0], SETS, attack="pgd", eps=0.3, steps=5, max_flip_rate=0.01, min_miou=0)
    assert [gate.status for gate in result.gates] == ["fail", "unknown"]


def test_a_report_is_shown_and_checked_again(case):
    result = setaudit.perturb(case[0], case[1], attack=["jitter", "pgd"], eps=0.5, steps=5, restarts=1)
    assert "mIoU" in setaudit.render(result, "markdown") and faults(result, plain(result)) == []
    for index, key in ((0, "flip_rate"), (1, "miou"), (1, "accuracy"), (1, "certified_accuracy")):
        report = copy.deepcopy(plain(result))
        report["attacks"][index][key] = 0.987
        assert faults(result, report)


def test_a_task_that_does_not_fit_is_refused(case, tmp_path):
    with pytest.raises(InputError, match="--task segmentation"):
        setaudit.perturb(case[0], case[1], task="regression")
    with pytest.raises(InputError, match="one row for each set"):
        setaudit.perturb(identity(tmp_path, dim=3).path, SETS, task="segmentation")
    with pytest.raises(InputError, match="classes 0 to 2"):
        setaudit.perturb(case[0], saved(tmp_path / "more.npz", SETS, labels=case[2] + 1))
