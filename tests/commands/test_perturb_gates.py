"""What the gates of `perturb` rest on, their limits, and the measures of each field."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, parser
from scipy.stats import binomtest
from sklearn import metrics

from setaudit import perturb, render
from setaudit.commands.perturb import statistics
from setaudit.commands.perturb.gates import gate_of
from setaudit.errors import InputError
from setaudit.report.plain import plain
from tests.support.perturb import faults, read_sets, small_model, write_onnx
from tests.support.probe import clouds, identity, saved, tiny

SETS = clouds(24, (3, 6))
QUICK = {"restarts": 2, "steps": 10, "certify": "none"}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gates")
    model = tiny(folder, "max")
    labels = np.array([model(one).argmax() for one in SETS])
    labels[:3] = (labels[:3] + 1) % 4
    return model, saved(folder / "data.npz", SETS, labels=labels), labels


def statuses(result):
    return [gate.status for gate in result.gates]


def test_the_most_specific_limit_applies(case):
    limits = ["noise:1e-1=0.3", "noise=0.2", 0.1]
    options = {"attack": ["noise", "drop"], "eps": [0.1, 0.2], "certify": "none"}
    result = perturb(case[0].path, case[1], max_flip_rate=limits, max_accuracy_drop={"drop": 1}, **options)
    assert {gate.name: gate.limit for gate in result.gates} == {
        "max-flip-rate:noise:0.1": 0.3,
        "max-flip-rate:noise:0.2": 0.2,
        "max-flip-rate:drop:1": 0.1,
        "max-accuracy-drop:drop:1": 1,
    }


@pytest.mark.parametrize("name", ["pgd", "drop:2"])
def test_a_limit_that_nothing_measured_is_undecided(case, name):
    result = perturb(case[0].path, case[1], attack="drop", max_flip_rate=[1, f"{name}=1"], certify="none")
    assert statuses(result) == ["pass", "unknown"] and result.gates[1].name == f"max-flip-rate:{name}"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_flip_rate": "pdg=0.1"}, "'pgd'"),
        ({"max_flip_rate": "pgd=5"}, "at most 1"),
        ({"max_error": "pgd=nan"}, "finite"),
        ({"min_auc": "pgd:far=0.1"}, "ATTACK:BUDGET=LIMIT"),
        ({"freeze": "2-1"}, "range"),
        ({"freeze": "1-99999999999"}, "features 0 to 2"),
        ({"threshold": 0.5}, "4 entries"),
        ({"threshold": "nan"}, "finite"),
        ({"efficiency": 0}, "above 0"),
        ({"device": "gpu"}, "cuda"),
    ],
)
def test_bad_options(case, options, words):
    with pytest.raises(InputError, match=words):
        perturb(case[0].path, case[1], **options)


def test_freeze_takes_ranges(tmp_path):
    model, sets = tiny(tmp_path, dim=6), clouds(4, dim=6)
    assert perturb(model.path, sets, attack="drop", freeze=["1-3,5"], **QUICK).scale == (1, 0, 0, 0, 1, 0)


def test_outcomes_and_intervals(case, tmp_path):
    model, data, labels = case
    result = perturb(model.path, data, attack="add", save=tmp_path / "out.npz", certify="none")
    (row,), after = result.attacks, read_sets(tmp_path / "out.npz")
    right = [model(one).argmax() == label for one, label in zip(after, labels, strict=True)]
    assert result.right_by_set(row) == dict(enumerate(right))
    assert row.population_interval == pytest.approx(tuple(binomtest(int(sum(right)), 24).proportion_ci()))
    assert result.population_interval == pytest.approx(tuple(binomtest(21, 24).proportion_ci()))
    assert statistics.clopper_pearson(1.0, 20) == pytest.approx((0.025 ** (1 / 20), 1))


@pytest.mark.parametrize("sets", [9, 30])
def test_labels_that_seem_misnumbered_decide_only_flip_rates(tmp_path, sets):
    model, classes = identity(tmp_path, "max", dim=4), np.resize([0, 2, 3], sets)
    points, limits = (
        [np.eye(4)[[one, one]] + 0.01 for one in classes],
        {"max_flip_rate": 1, "max_accuracy_drop": 1},
    )
    names = np.array(["ash", "birch", "cedar", "elm"])
    for labels, options, expected in (
        (classes, {}, "pass"),
        ((classes + 1) % 4, {}, "unknown"),
        (names[classes], {}, "unknown"),
        (names[classes], {"class_names": ",".join(names)}, "pass"),
    ):
        data = saved(tmp_path / "data.npz", points, labels=labels)
        assert statuses(perturb(model.path, data, attack="drop", **limits, **options)) == ["pass", expected]


def test_names_that_lack_only_the_last_class_are_numbered_rightly(tmp_path):
    classes = np.resize([0, 1, 2], 9)
    points = [np.eye(4)[[one, one]] + 0.01 for one in classes]
    data = saved(tmp_path / "data.npz", points, labels=np.array(["ash", "birch", "cedar"])[classes])
    assert (
        perturb(identity(tmp_path, "max", dim=4).path, data, attack="drop", max_accuracy_drop=0).exit_code
        == 0
    )


def test_indices_are_not_taken_for_scores(tmp_path):
    steps = [("ReduceMean", ["."], {"axes": [1], "keepdims": 0}), ("Reshape", [".", "pairs"], {})]
    steps += [("ArgMax", ["."], {"axis": 2, "keepdims": 0}), ("Cast", ["."], {"to": TensorProto.FLOAT})]
    model = write_onnx(tmp_path / "choice.onnx", steps, {"pairs": np.array([-1, 2, 2])}, ("batch", "n", 4))
    options = {"attack": "drop", "max_flip_rate": 1, "output": "Cast3"}
    result = perturb(model, clouds(12, dim=4), **options)
    assert statuses(result) == ["unknown"] and "--task" in result.gates[0].detail
    assert statuses(perturb(model, clouds(12, dim=4), task="classification", **options)) == ["pass"]


def test_a_box_that_the_data_leaves_rules_out_a_pass(case):
    options = {"attack": ["add", "drop"], "max_flip_rate": 1, "certify": "none"}
    assert statuses(perturb(case[0].path, case[1], box="0,0.01", **options)) == ["unknown", "pass"]
    assert statuses(perturb(case[0].path, case[1], box="data", **options)) == ["pass", "pass"]


def test_a_doubtful_search_passes_only_where_certificates_decide(case):
    result = perturb(case[0].path, case[1], attack="drop-worst")
    (row,) = result.attacks
    assert row.reliable and 0 < row.certified_accuracy < row.clean_accuracy
    proved = row.clean_accuracy - row.certified_accuracy
    weak = replace(row, reliable=False, doubts=("The gradient was zero.",), accuracy_drop=proved / 2)
    gates = [gate_of(result, weak, "max-accuracy-drop", share * proved) for share in (0.25, 0.75, 1.01)]
    assert [gate.status for gate in gates] == ["fail", "unknown", "pass"]
    assert "gradient was zero" in gates[1].detail and "The proof holds if" in gates[2].detail


def test_an_untried_proof_fails_only_if_it_could_not_have_mattered(case):
    result = perturb(case[0].path, case[1], attack="drop")
    row = replace(result.attacks[0], certified_accuracy=0.25, untried_rate=0.5)
    found = [gate_of(result, row, "min-certified", limit).status for limit in (0.2, 0.7, 0.8)]
    assert found == ["pass", "unknown", "fail"]


def test_a_pass_under_blind_attacks_says_so(case):
    for attack, says in (("drop", True), ("drop-worst", False)):
        (gate,) = perturb(case[0].path, case[1], attack=attack, max_flip_rate=1, **QUICK).gates
        assert gate.status == "pass" and ("looks at the model" in gate.detail) == says


def test_shuffle_moves_only_a_model_that_sees_order(case, tmp_path):
    running = [("CumSum", [".", "axis"], {}), ("ReduceMean", ["."], {"axes": [1], "keepdims": 0})]
    ordered = small_model(tmp_path, pool=running, more={"axis": np.array(1)})
    options = {"attack": "shuffle", "max_flip_rate": 1}
    assert perturb(case[0].path, SETS, **options).attacks[0].output_change.max < 1e-5
    doubted, allowed = perturb(ordered, SETS, **options), perturb(ordered, SETS, allow="order", **options)
    assert allowed.attacks[0].output_change.max > 0.1 and allowed.attacks[0].repeats == 3
    assert statuses(doubted) + statuses(allowed) == ["unknown", "pass"]


def test_a_models_own_randomness_is_not_blamed_on_the_attack(tmp_path):
    steps = [("ReduceMean", ["."], {"axes": [1], "keepdims": 0}), ("RandomNormalLike", ["."], {})]
    model = write_onnx(tmp_path / "random.onnx", [*steps, ("Add", [".", "ReduceMean0"], {})], {})
    result = perturb(model, clouds(60), attack="noise", eps=1e-4, repeats=40, allow="repeatable")
    assert result.randomness.flip_rate == pytest.approx(result.attacks[0].flip_rate, abs=0.06)
    assert result.randomness.flip_rate > 0.4 and any("is random" in one.text for one in result.findings)
    assert not any(one.severity == "problem" for one in result.findings)


def test_auc_and_rejection_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    for size in range(4, 60, 5):
        positive = np.arange(size) % 3 == 0
        scores = (random.normal(size=size) + positive).round(size % 2)
        assert statistics.auc(scores, positive) == pytest.approx(metrics.roc_auc_score(positive, scores))
        false, true, _ = metrics.roc_curve(positive, scores, drop_intermediate=False)
        for efficiency in (0.3, 0.5, 1):
            found = statistics.false_positive_rate(scores, positive, efficiency)
            assert found == pytest.approx(false[true >= efficiency - 1e-9].min())
    assert statistics.auc(np.array([np.inf, 0, np.nan]), np.array([True, False, False])) == 0


def test_a_threshold_holds_for_attacks_and_certificates(tmp_path):
    sets = [np.full((2, 1), value) for value in (40.0, 49.5, 50.5, 60.0)]
    data = saved(tmp_path / "data.npz", sets, labels=[0, 0, 1, 1])
    (row,) = perturb(identity(tmp_path).path, data, attack="pgd", eps=1, threshold=50).attacks
    assert (row.clean_accuracy, row.accuracy, row.certified_sets) == (1, 0.5, (0, 3))


@pytest.mark.parametrize("last", [None, "Sigmoid"])
def test_the_search_pushes_every_score_as_far_as_it_goes(tmp_path, last):
    model, sets = identity(tmp_path, last=last), clouds(40, dim=1)
    means = np.array([one.mean() for one in sets])
    labels = (means + np.random.default_rng(0).normal(0, 0.3, 40) > 0).astype(int)
    data = saved(tmp_path / "data.npz", sets, labels=labels)
    result = perturb(model.path, data, attack="pgd", eps=0.2, min_auc=0.8, min_rejection=1, **QUICK)
    (row,), worst = result.attacks, means - 0.2 * (2 * labels - 1)
    assert row.clean_auc == pytest.approx(metrics.roc_auc_score(labels, means))
    assert row.auc == pytest.approx(metrics.roc_auc_score(labels, worst)) and row.auc < 0.8 < row.clean_auc
    assert statuses(result) == ["fail", "pass"]


def test_a_rejection_beyond_the_sample_is_undecided(tmp_path):
    sets = [np.full((2, 1), value) for value in (-3.5, -2.5, -1.5, 1.5, 2.5)]
    model, data = identity(tmp_path).path, saved(tmp_path / "data.npz", sets, labels=[0, 0, 0, 1, 1])
    results = [perturb(model, data, attack="drop", min_rejection=limit) for limit in (3, 100)]
    assert [one.exit_code for one in results] == [0, 3] and results[0].attacks[0].rejection is None


def test_each_targets_error_agrees_with_scikit_learn(tmp_path):
    model, out = tiny(tmp_path, outputs=2), tmp_path / "out.npz"
    clean = np.array([model(one) for one in SETS])
    targets = clean + np.random.default_rng(0).normal(size=clean.shape) * [1, 5]
    data = saved(tmp_path / "data.npz", SETS, targets=targets)
    result = perturb(model.path, data, attack="add", save=out, max_error=1, min_auc=0.5)
    (row,), after = result.attacks, [model(one) for one in read_sets(out)]
    for name, measure in (("mae", metrics.mean_absolute_error), ("rmse", metrics.root_mean_squared_error)):
        for prefix, outputs in (("clean_", clean), ("", after)):
            expected = measure(targets, outputs, multioutput="raw_values")
            assert [getattr(one, prefix + name) for one in row.targets] == pytest.approx(expected, rel=1e-5)
    assert {gate.name: gate.status for gate in result.gates} == {"min-auc": "unknown", "max-error": "fail"}


def test_a_search_finds_both_the_largest_error_and_the_largest_change(tmp_path):
    steps = [("Exp", ["."], {}), ("ReduceMean", ["."], {"axes": [1], "keepdims": 0})]
    model = write_onnx(tmp_path / "exp.onnx", steps, {}, ("batch", "n", 1))
    data = saved(tmp_path / "data.npz", [np.zeros((3, 1)), np.full((2, 1), 1e-3)], targets=[3.0, 3.0])
    (row,) = perturb(model, data, attack="pgd", eps=0.5, **QUICK).attacks
    assert row.error == pytest.approx(3 - np.exp(-0.5), rel=1e-3)
    assert row.output_change.max == pytest.approx(np.exp(0.5) - 1, rel=1e-2)
    result = perturb(model, data, attack=["pgd", "add"], eps=0.5, **QUICK)
    report = plain(result)
    assert faults(result, report) == []
    report["attacks"][0]["error"] /= 2
    assert faults(result, report)


def test_each_of_several_sets_can_be_attacked(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]>
    two (float[b, n, 3] tracks, float[b, 4, 3] vertices) => (float[b, 3] y) {
      small = Constant<value = float {0.001}>()
      mean = ReduceMean<axes = [1], keepdims = 0>(tracks)
      first = Mul(mean, small)
      second = ReduceMax<axes = [1], keepdims = 0>(vertices)
      y = Add(first, second)
    }"""
    model, data, random = tmp_path / "two.onnx", tmp_path / "two.npz", np.random.default_rng(0)
    onnx.save(parser.parse_model(text), model)
    np.savez(data, tracks=random.normal(size=(12, 6, 3)), vertices=random.normal(size=(12, 4, 3)))
    options = {"attack": "jitter", "eps": 1, "max_flip_rate": 0.1}
    first, both = perturb(model, data, **options), perturb(model, data, all_sets=True, **options)
    assert statuses(first) == ["pass"] and "not vertices" in first.gates[0].detail
    assert (first.attacked_inputs, both.attacked_inputs) == (("tracks",), ("tracks", "vertices"))
    assert statuses(both) == ["pass", "fail"] and both.gates[1].name == "max-flip-rate:jitter:1@vertices"
    assert faults(both, plain(both)) == []


def test_categories_are_listed_and_a_pass_says_that_they_stayed(tmp_path):
    sets = [np.column_stack([one, np.eye(2)[np.arange(len(one)) % 2]]) for one in SETS]
    result = perturb(tiny(tmp_path, dim=5).path, sets, attack="jitter", max_flip_rate=1)
    assert plain(result.discrete_features) == [{"kind": "one-hot", "features": [3, 4]}]
    assert "3-4 (one-hot)" in result.gates[0].detail and "3-4 (one-hot)" in render(result, "markdown")
