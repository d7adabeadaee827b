"""`perturb` on small files, against float64 references and brute force."""

import itertools
import sys

import numpy as np
import pytest
from onnx import TensorProto

from setaudit import perturb
from setaudit.commands.perturb import setting
from setaudit.commands.perturb.statistics import wilson
from setaudit.errors import InputError, InternalError, MissingExtraError
from setaudit.proofs.certify.certifier import Certifier
from tests.support.distances import reference
from tests.support.perturb import read_sets, small_model, write_onnx
from tests.support.probe import clouds, identity, saved, tiny

QUICK = {"restarts": 2, "steps": 10}
SETS = clouds(24, (3, 6))


def predict(model, sets):
    return np.array([model(one).argmax() for one in sets])


@pytest.fixture
def case(tmp_path):
    """A max model, and data on which it is right except for the first three sets."""
    model = tiny(tmp_path, "max")
    labels = predict(model, SETS)
    labels[:3] = (labels[:3] + 1) % 4
    return model, saved(tmp_path / "data.npz", SETS, labels=labels), labels


def statuses(result):
    return [gate.status for gate in result.gates]


def test_add_appends_the_element_of_highest_norm(case):
    model, data, labels = case
    add, noise = perturb(model.path, data).attacks
    rows = np.concatenate(SETS)
    after = [np.vstack([one, rows[np.linalg.norm(rows, axis=1).argmax()]]) for one in SETS]
    changes = [np.linalg.norm(model(new) - model(old)) for old, new in zip(SETS, after, strict=True)]
    assert (add.name, noise.attack, add.clean_accuracy) == ("add:1", "noise", 21 / 24)
    assert add.accuracy == np.mean(predict(model, after) == labels)
    assert add.flip_rate == np.mean(predict(model, after) != predict(model, SETS))
    assert add.output_change.max == pytest.approx(max(changes), rel=1e-5)
    assert add.output_change.max <= add.allowed_change.max
    (hausdorff,) = [one for one in add.allowances if one.metric == "hausdorff"]
    exact = [reference(old, new, "hausdorff") for old, new in zip(SETS, after, strict=True)]
    assert hausdorff.distance.mean == pytest.approx(np.mean(exact))
    assert add.class_distances[0].perturbation == pytest.approx(np.mean(exact), rel=0.2)
    assert sum(one.sets for one in add.classes) == 24


def test_a_budget_of_zero_changes_nothing(case):
    for row in perturb(case[0].path, case[1], attack=["noise", "pgd"], eps=0, **QUICK).attacks:
        assert row.flip_rate == 0 and row.accuracy == row.clean_accuracy and row.certified_accuracy > 0.5


def test_the_default_eps_follows_the_data(case):
    small, large = (perturb(case[0].path, [one * k for one in SETS], certify="none") for k in (1, 100))
    assert large.attacks[1].eps == pytest.approx(100 * small.attacks[1].eps)


def test_the_allowed_change_is_attained_by_a_plain_mean(tmp_path):
    result = perturb(identity(tmp_path).path, [np.zeros((3, 1)), np.full((3, 1), 2.0)], attack="add")
    assert result.task == "regression" and result.attacks[0].flip_rate is None
    assert result.attacks[0].output_change.max == 0.5 == pytest.approx(result.attacks[0].allowed_change.max)


@pytest.mark.parametrize("attack", ["pgd", "add-worst", "drop-worst"])
@pytest.mark.parametrize("search", ["auto", "queries"])
def test_saved_sets_give_the_reported_figures(case, tmp_path, attack, search):
    model, data, labels = case
    path = tmp_path / "out.npz"
    result = perturb(model.path, data, attack=attack, eps=0.3, search=search, save=path, **QUICK)
    (row,), after = result.attacks, read_sets(path)
    right = predict(model, after) == labels
    assert row.certified_accuracy <= row.accuracy == right.mean() < row.clean_accuracy
    assert not right[:3].any() and right[list(row.certified_sets)].all()
    assert result.misclassified == 3 and all(one.set >= 3 for one in row.fragile)
    for old, new in zip(SETS[3:], after[3:], strict=True):
        assert len(new) - len(old) == {"pgd": 0, "add-worst": 1, "drop-worst": -1}[attack]
        assert attack != "pgd" or np.linalg.norm(new - old, axis=1).max() <= 0.3
    assert perturb(model.path, path, attack="duplicate", certify="none").clean_accuracy == row.accuracy


@pytest.mark.parametrize("pool", ["mean", "sum"])
def test_attack_and_certificate_meet_on_a_linear_model(tmp_path, pool):
    model = tiny(tmp_path, pool, inner=None, bias=np.zeros(6))
    data = saved(tmp_path / "data.npz", SETS, labels=predict(model, SETS))
    result = perturb(model.path, data, attack=["pgd", "add-worst", "drop-worst"], eps=[0.1, 0.4], box="-9,9")
    assert all(row.certified_accuracy == row.accuracy for row in result.attacks)
    assert 0 < result.attacks[1].accuracy < result.attacks[0].accuracy < 1
    weights = model.first @ model.head
    for one, points in zip(result.sets, SETS, strict=True):
        others = np.arange(4) != one.prediction
        slopes = np.linalg.norm(weights[:, [one.prediction]] - weights, axis=0) * (
            len(points) ** (pool == "sum")
        )
        exact = ((model(points).max() - model(points))[others] / slopes[others]).min()
        assert 0.9 * exact < one.certified_radius <= exact


def test_drop_worst_finds_what_brute_force_does(case):
    model, data, labels = case
    (row,) = perturb(model.path, data, attack="drop-worst").attacks
    safe = [
        all(model(np.array(rest)).argmax() == label for rest in itertools.combinations(one, len(one) - 1))
        for one, label in zip(SETS[3:], labels[3:], strict=True)
    ]
    assert row.accuracy == sum(safe) / 24


def test_searches_are_no_weaker_than_random_attacks_or_smaller_budgets(case):
    model, data, _ = case
    names = ["add", "add-worst", "drop", "drop-worst", "noise", "pgd"]
    result = perturb(model.path, data, attack=names, eps=[0.1, 0.2], count=[1, 2], restarts=1, steps=1)
    found = {row.name: row.accuracy for row in result.attacks}
    for count in (1, 2):
        assert found[f"add-worst:{count}"] <= found[f"add:{count}"]
        assert found[f"drop-worst:{count}"] <= found[f"drop:{count}"]
    assert found["pgd:0.2"] <= min(found["pgd:0.1"], found["noise:0.1"])


def test_a_regression_attack_reaches_the_largest_change(tmp_path):
    model = tiny(tmp_path, "mean", outputs=1, inner=None)
    data = saved(tmp_path / "data.npz", SETS, targets=[model(one)[0] for one in SETS])
    result = perturb(model.path, data, attack="pgd", eps=0.1, max_flip_rate=1, max_output_change=1e-3)
    (row,), largest = result.attacks, 0.1 * np.linalg.norm(model.first @ model.head)
    assert row.output_change.mean == pytest.approx(largest, rel=1e-3) == row.error
    assert row.accuracy is None and row.certified_accuracy is None and "regression" in row.certificate_reason
    assert statuses(result) == ["unknown", "fail"]


@pytest.mark.parametrize(("last", "outputs"), [(None, 1), ("Sigmoid", 1), ("Softmax", 4), ("LogSoftmax", 4)])
def test_binary_and_squashed_outputs(tmp_path, last, outputs):
    options = {"outputs": outputs, "inner": None, "bias": np.zeros(6)}
    logits, model = tiny(tmp_path, **options), tiny(tmp_path, last=last, **options)
    labels = predict(logits, SETS) if outputs > 1 else [int(logits(one)[0] > 0) for one in SETS]
    data = saved(tmp_path / "data.npz", SETS, labels=labels)
    (row,) = perturb(model.path, data, attack="pgd", eps=0.2).attacks
    assert row.clean_accuracy == 1 and 0 < row.certified_accuracy == row.accuracy < 1


def test_a_probability_without_a_sigmoid_is_cut_at_one_half(tmp_path):
    sets = [np.full((2, 1), value) for value in (0.125, 0.4375, 0.5625, 0.875)]
    data = saved(tmp_path / "data.npz", sets, labels=[0, 0, 1, 1])
    (row,) = perturb(identity(tmp_path).path, data, attack="pgd", eps=0.1, **QUICK).attacks
    assert (row.clean_accuracy, row.accuracy, row.certified_accuracy) == (1, 0.5, 0.5)


def test_without_labels_flips_are_reported_and_accuracy_gates_are_unknown(case):
    result = perturb(
        case[0].path, SETS, attack="noise", max_flip_rate=1, max_accuracy_drop=1, min_certified=0
    )
    (row,) = result.attacks
    assert row.accuracy is None and row.certified_accuracy is None
    assert 0 < row.certified_rate <= 1 - row.flip_rate
    assert statuses(result) == ["pass", "unknown", "unknown"] and result.exit_code == 3


def test_labels_that_are_not_classes_give_no_accuracy(case, tmp_path):
    data = saved(tmp_path / "other.npz", SETS, labels=np.arange(24))
    result = perturb(case[0].path, data)
    assert result.clean_accuracy is None and any("0 to 23" in one.text for one in result.findings)
    with pytest.raises(InputError, match="classes 0 to 3"):
        perturb(case[0].path, data, task="classification")


def test_labels_in_another_order_are_pointed_out(case, tmp_path):
    model, data, labels = case
    shifted = saved(tmp_path / "shifted.npz", SETS, labels=(labels + 1) % 4)
    for path, expected in ((shifted, True), (data, False)):
        findings = perturb(model.path, path, attack="add", certify="none").findings
        assert any("renumbered" in one.text for one in findings) == expected


def test_gates_judge_each_row(case):
    model, data, _ = case
    result = perturb(
        model.path, data, attack=["noise", "jitter"], eps=[1e-4, 3], max_flip_rate=0, min_certified=0.5
    )
    assert {gate.name: gate.status for gate in result.gates} == {
        "max-flip-rate:noise:0.0001": "pass",
        "min-certified:noise:0.0001": "pass",
        "max-flip-rate:noise:3": "fail",
        "min-certified:noise:3": "fail",
        "max-flip-rate:jitter:0.0001": "pass",
        "min-certified:jitter:0.0001": "unknown",
        "max-flip-rate:jitter:3": "fail",
        "min-certified:jitter:3": "unknown",
    }


def test_a_size_that_the_model_refuses_skips_only_that_attack(tmp_path):
    running = [("CumSum", [".", "axis"], {}), ("ReduceMax", ["."], {"axes": [1], "keepdims": 0})]
    model = small_model(tmp_path, pool=running, more={"axis": np.array(1)}, shape=("batch", 7, 3))
    result = perturb(model, clouds(8, (7, 7)), attack=["add", "noise", "pgd"], max_flip_rate=1, **QUICK)
    assert [row.status for row in result.attacks] == ["skipped", "ran", "ran"]
    assert "replace" in result.attacks[0].reason and statuses(result) == ["unknown", "pass", "pass"]
    assert "queries" in result.attacks[2].method and "node" in result.attacks[2].certificate_reason


def test_sets_that_an_attack_cannot_touch_keep_a_gate_from_passing(case):
    result = perturb(case[0].path, [SETS[0], SETS[1][:1]], attack="drop", max_flip_rate=1)
    assert (result.attacks[0].status, result.attacks[0].untouched_sets) == ("partial", 1)
    assert statuses(result) == ["unknown"]


def test_a_quantised_model_is_attacked_but_not_certified(tmp_path):
    model = small_model(tmp_path, before=[("Round", ["."], {})])
    noise, pgd = perturb(model, SETS, attack=["noise", "pgd"], eps=0.3, **QUICK).attacks
    assert pgd.flip_rate > noise.flip_rate and "queries" in pgd.method
    assert pgd.certified_rate is None and "Round0" in pgd.certificate_reason


@pytest.mark.parametrize("attack", ["noise", "replace", "pgd", "add-worst"])
def test_tokens_change_only_to_tokens_of_the_data(tmp_path, attack):
    random = np.random.default_rng(0)
    table, ids = random.normal(size=(30, 3)).astype(np.float32), random.integers(20, size=(16, 4))
    embed = [("Gather", ["table", "."], {})]
    model = small_model(tmp_path, embed, more={"table": table}, shape=("batch", "n"), kind=TensorProto.INT64)
    np.savez(tmp_path / "data.npz", token_ids=ids.ravel(), offsets=4 * np.arange(17))
    (row,) = perturb(model, tmp_path / "data.npz", attack=attack, save=tmp_path / "out.npz", **QUICK).attacks
    after = np.array(read_sets(tmp_path / "out.npz"))
    assert after.dtype.kind == "i" and set(after.ravel()) <= set(ids.ravel()) and row.output_change.max > 0
    assert perturb(model, tmp_path / "out.npz", attack="drop").data[0].sets == 16
    if attack == "pgd":
        assert np.linalg.norm(table[after] - table[ids], axis=2).max() <= row.eps


@pytest.mark.parametrize("attack", ["jitter", "pgd", "add-worst", "rotate"])
def test_frozen_features_keep_real_values(case, tmp_path, attack):
    perturb(
        case[0].path, case[1], attack=attack, freeze=2, save=tmp_path / "out.npz", certify="none", **QUICK
    )
    after = read_sets(tmp_path / "out.npz")
    assert set(np.concatenate(after)[:, 2]) <= set(np.concatenate(SETS)[:, 2])
    assert all(np.array_equal(new[: len(old), 2], old[:, 2]) for old, new in zip(SETS, after, strict=True))
    assert not all(np.array_equal(old, new) for old, new in zip(SETS, after, strict=True))


def test_each_set_is_attacked_and_certified_in_its_own_context(tmp_path):
    model = tiny(tmp_path, "mean", inner=None, context=True)
    context = np.random.default_rng(1).normal(size=(24, 6)).astype(np.float32)
    labels = [
        ((model.pooled(one) + own) @ model.head).argmax() for one, own in zip(SETS, context, strict=True)
    ]
    data = saved(tmp_path / "data.npz", SETS, labels=labels, context=context)
    for row in perturb(model.path, data, attack=["pgd", "add-worst"], eps=0.4).attacks:
        assert row.clean_accuracy == 1 and 0 < row.certified_accuracy == row.accuracy < 1


def test_an_output_that_is_not_finite_counts_as_broken(tmp_path):
    model = small_model(tmp_path, [("Log", ["."], {})], ("ReduceMean", ["."], {"axes": [1], "keepdims": 0}))
    sets = [np.abs(one) + 0.01 for one in SETS]
    result = perturb(model, sets, attack="jitter", eps=50, max_output_change=1e30)
    assert result.attacks[0].flip_rate >= result.attacks[0].non_finite_rate > 0.5
    assert statuses(result) == ["fail"]


def test_a_set_both_certified_and_broken_is_a_fault(case, monkeypatch):
    monkeypatch.setattr(Certifier, "surplus", lambda *arguments, **options: 1.0)
    with pytest.raises(InternalError, match="certified"):
        perturb(case[0].path, case[1], attack="add-worst", **QUICK)


def test_a_margin_within_rounding_is_not_certified(tmp_path):
    model = identity(tmp_path, dim=2)
    sets = [np.array([[1000.0, 1000 - gap]]) for gap in (2**-13, 1.0)]
    assert perturb(model.path, sets, attack="noise", eps=1e-12).attacks[0].status == "skipped"
    assert perturb(model.path, sets, attack="pgd", eps=1e-12).attacks[0].certified_sets == (1,)


def test_cancellation_behind_a_saturated_sigmoid_is_allowed_for(tmp_path):
    steps = [("Add", [".", "shift"], {}), ("ReduceMean", ["."], {"axes": [1], "keepdims": 0})]
    steps += [("Sub", [".", "shift"], {}), ("Mul", [".", "gain"], {}), ("Sigmoid", ["."], {})]
    constants = {"shift": np.float32(1000), "gain": np.float32(1e6)}
    model = write_onnx(tmp_path / "steep.onnx", steps, constants, ("batch", "n", 1))
    near, far = perturb(model, [np.full((2, 1), 0.01)], attack="noise", eps=[0.005, 0.00998]).attacks
    assert (near.certified_rate, far.certified_rate) == (1, 0)


def test_rounding_caused_by_a_large_added_element_is_allowed_for(tmp_path):
    model = identity(tmp_path, "sum", dim=2, first=[[1, 1], [1, 0]], head=[[0, 1], [0, -1]])
    for side, certified in ((1, 1), (1e7, 0)):
        result = perturb(model.path, [np.full((2, 2), 0.02)], attack="add", box=[[-side, side], [0, 1]])
        assert result.attacks[0].certified_rate == certified


def test_a_certificate_for_replacing_two_elements_covers_replacing_one(tmp_path):
    model = identity(tmp_path, bias=[1.0])
    data = saved(tmp_path / "data.npz", [np.array([[10.0], [-10.0]])], labels=[1])
    assert perturb(model.path, data, attack="replace", count=2, box="0,1").attacks[0].certified_accuracy == 0


def test_results_repeat_and_do_not_depend_on_other_attacks(case):
    model, data, _ = case
    alone = perturb(model.path, data, attack="jitter", eps=0.5).attacks[0]
    assert perturb(model.path, data, attack=["drop", "jitter"], eps=[0.1, 0.5]).attacks[2] == alone
    assert perturb(model.path, data, attack="jitter", eps=0.5, seed=1).attacks[0] != alone
    assert alone.accuracy_interval[0] < alone.accuracy < alone.accuracy_interval[1]


def test_chunks_keep_the_input_order(case, tmp_path, monkeypatch):
    whole = perturb(case[0].path, case[1], attack="add").attacks
    monkeypatch.setattr(setting, "_CHUNK_VALUES", 50)
    assert perturb(case[0].path, case[1], attack="add", save=tmp_path / "out.npz").attacks == whole
    assert all(
        np.array_equal(new[:-1], old) for old, new in zip(SETS, read_sets(tmp_path / "out.npz"), strict=True)
    )


def test_the_interval_is_wilsons():
    assert wilson(np.arange(50) < 10) == pytest.approx((0.11244, 0.33037), abs=1e-5)
    assert wilson(np.zeros(100, bool)) == pytest.approx((0, 0.03699), abs=1e-5)


def test_only_gradients_through_an_opaque_node_need_torch(case, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr("setaudit.commands.session._LIBRARIES", ())
    running = [("CumSum", [".", "axis"], {}), ("ReduceMax", ["."], {"axes": [1], "keepdims": 0})]
    opaque = small_model(tmp_path, pool=running, more={"axis": np.array(1)})
    perturb(case[0].path, case[1], attack=["add", "noise", "drop-worst", "pgd"], **QUICK)
    perturb(opaque, SETS, attack="pgd", search="queries", **QUICK)
    with pytest.raises(MissingExtraError, match="--search queries"):
        perturb(opaque, SETS, attack="pgd")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"freeze": 3}, "features 0 to 2"),
        ({"freeze": [0, 1, 2]}, "Every feature is frozen"),
        ({"scale": "1,2"}, "3 numbers"),
        ({"scale": "1,-2,1"}, "3 numbers"),
        ({"count": 10**9}, "too large"),
        ({"save": "out.csv"}, "npz"),
    ],
)
def test_bad_options(case, options, words):
    with pytest.raises(InputError, match=words):
        perturb(case[0].path, case[1], **options)


@pytest.mark.parametrize("suffix", ["onnx", "pt"])
def test_the_ragged_sample_is_bracketed_in_each_format(samples, suffix):
    model, data = samples / f"digits_max.{suffix}", samples / "digits.npz"
    for row in perturb(model, data, first=12, attack=["pgd", "add-worst"], eps=0.01, **QUICK).attacks:
        assert row.certified_accuracy <= row.accuracy <= row.clean_accuracy
        assert row.attack != "pgd" or row.certified_accuracy > 0.5


@pytest.mark.corpus
def test_one_placed_point_breaks_the_benchmark_max_model(corpus):
    folder = corpus / "models" / "benchmark"
    result = perturb(folder / "max.onnx", folder / "clouds.npz", first=40, attack="add-worst", box="-1,1")
    assert result.clean_accuracy > 0.8 and result.attacks[0].accuracy <= 0.025
