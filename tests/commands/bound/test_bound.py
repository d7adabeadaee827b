import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import setaudit
from setaudit.commands.bound import run as command
from setaudit.errors import InputError, InternalError
from tests.support.probe import clouds, identity, reference_distance, saved, tiny
from tests.support.shell import make_order_matter, run

QUICK = {"method": "tight", "effort": 0.1}


def rows(result):
    return {(bound.metric, bound.sizes): bound for bound in result.bounds}


def statuses(result):
    return {cell: bound.status for cell, bound in rows(result).items()}


@pytest.mark.parametrize("pool", ["sum", "mean", "max"])
def test_every_cell_is_proved_or_has_a_counterexample_that_replays(tmp_path, pool):
    model = tiny(tmp_path, pool, bias=np.ones(6))
    result = setaudit.bound(model.path, size=4, box=(-0.5, 1))
    assert len(result.bounds) == 9 and result.exit_code == 0
    for bound in result.bounds:
        if bound.status == "proved":
            assert bound.upper <= bound.spectral
            continue
        assert bound.status == "not_lipschitz"
        pair = result.counterexamples[bound.counterexample]
        x, y = np.array(pair.x), np.array(pair.y)
        assert bound.cell.holds_sizes(len(x), len(y))
        assert min(x.min(), y.min()) >= -0.5 and max(x.max(), y.max()) <= 1
        assert np.linalg.norm(model(x) - model(y)) == pytest.approx(pair.output_distance, rel=1e-3)
        assert pair.kind == "dilution" or reference_distance(x, y, bound.metric) < 1e-12


def test_a_change_within_rounding_is_no_counterexample(tmp_path):
    model = tiny(tmp_path, "sum", bias=np.full(6, 1e-12))
    assert statuses(setaudit.bound(model.path, metric="matching")) == {("matching", "any"): "unknown"}


def test_rounding_after_cancellation_is_no_counterexample(tmp_path):
    """The model is `asinh(mean(x + 1000) - mean(1000))`, and its last node has no rule."""
    weights = {"first": [[1.0, 0]], "bias": [1000.0, 1000], "head": [[1.0], [-1]]}
    model = tiny(tmp_path, "mean", inner=None, last="Asinh", **weights)
    assert set(statuses(setaudit.bound(model.path, metric="emd", size=3, max_size=8)).values()) == {"unknown"}


def test_a_witness_far_from_the_origin_allows_for_float64_rounding(tmp_path):
    weights = {"first": [[1.7, 0]], "bias": [0, 1.7e7], "head": [[1.0], [-1]]}
    model = tiny(tmp_path, "mean", inner=None, **weights)
    result = setaudit.bound(model.path, metric="emd", size=7, box=(1e7 - 1, 1e7 + 1), **QUICK)
    assert all(1.6 < bound.lower < bound.upper for bound in result.bounds)


def test_a_reordering_refutes_every_cell(tmp_path):
    make_order_matter(tiny(tmp_path).path, tmp_path / "ordered.onnx")
    result = setaudit.bound(tmp_path / "ordered.onnx", size=5, max_bound=1e9)
    assert set(statuses(result).values()) == {"not_lipschitz"}
    assert {pair.kind for pair in result.counterexamples} == {"reorder"}
    assert result.findings[0].severity == "problem" and result.exit_code == 1


def test_a_jump_is_shown_inside_the_box_and_at_the_stated_size(tmp_path):
    model = tiny(tmp_path, "mean", inner="Round")
    result = setaudit.bound(model.path, size=3, box=(2, 4), metric="emd")
    pair = result.counterexamples[rows(result)["emd", "equal"].counterexample]
    assert (pair.kind, len(pair.x)) == ("jump", 3) and "Round" in rows(result)["emd", "equal"].reason
    assert np.min(pair.x) >= 2 and np.max(pair.y) <= 4 and np.abs(np.subtract(pair.x, pair.y)).max() < 1e-5


@pytest.mark.parametrize(("pool", "metric"), [("mean", "emd"), ("sum", "matching"), ("max", "hausdorff")])
def test_the_search_finds_a_known_constant(tmp_path, pool, metric):
    model = identity(tmp_path, pool, dim=3, head=np.diag([1.0, 2, 3]))
    bound = rows(setaudit.bound(model.path, size=6, metric=metric, **QUICK))[metric, "equal"]
    exact = np.sqrt(14) if pool == "max" else 3
    assert 0.999 * exact <= bound.lower <= exact <= bound.upper <= 1.001 * exact


def test_saved_witnesses_replay_in_float64_and_repeat(tmp_path):
    model = tiny(tmp_path, "max")
    result = setaudit.bound(model.path, size=5, box=(-1, 1), save=tmp_path / "pairs.npz", effort=0.1)
    with np.load(tmp_path / "pairs.npz") as pairs:
        for bound in result.stated:
            x, y = pairs[f"{bound.metric}_X"], pairs[f"{bound.metric}_Y"]
            ratio = np.linalg.norm(model(x) - model(y)) / reference_distance(x, y, bound.metric)
            assert ratio == pytest.approx(bound.lower, rel=1e-6) and np.abs([x, y]).max() <= 1
        assert len(pairs["matching_counterexample_X"]) + 1 == len(pairs["matching_counterexample_Y"])
    again = setaudit.bound(model.path, size=5, box=(-1, 1), save=tmp_path / "pairs.npz", effort=0.1)
    assert again.witnesses == result.witnesses


def test_the_local_ratio_starts_at_a_set_of_the_data_with_its_context(tmp_path):
    model, sets = tiny(tmp_path, "mean", context=True), clouds(4)
    data = saved(tmp_path / "data.npz", sets, context=np.arange(24.0).reshape(4, 6))
    witness, _ = setaudit.bound(model.path, data, metric="emd").witnesses
    assert np.array(witness.x) == pytest.approx(sets[witness.set_id], abs=1e-6)
    assert witness.context["context"][0] == 6 * witness.set_id
    gates = [(one @ model.first + model.bias > 0) for one in np.concatenate(sets)]
    steepest = max(np.linalg.norm(model.first * gate @ model.head, 2) for gate in gates)
    assert 0.9 * steepest <= witness.ratio <= steepest * (1 + 1e-6)


def test_an_opaque_model_gets_a_native_witness_and_no_proof(tmp_path):
    model = tiny(tmp_path, "mean", inner="Asinh")
    unknown = setaudit.bound(model.path, metric="emd", max_bound=1e6, **QUICK)
    assert unknown.exit_code == 3 and "Asinh" in unknown.bounds[0].reason
    assert unknown.witnesses[0].arithmetic == "native" and unknown.witnesses[0].rounding > 0
    limit = unknown.bounds[0].lower / 2
    assert setaudit.bound(model.path, metric="emd", max_bound=limit, **QUICK).exit_code == 1


def test_a_witness_above_a_bound_is_our_own_fault(tmp_path, monkeypatch):
    honest = command.proofs_for

    def halved(*arguments, **named):
        return tuple(replace(proof, upper=proof.upper / 2) for proof in honest(*arguments, **named))

    monkeypatch.setattr(command, "proofs_for", halved)
    with pytest.raises(InternalError, match="above the bound"):
        setaudit.bound(identity(tmp_path).path, clouds(2, dim=1), metric="emd")


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--metric matching --size 4 --max-bound 1e3", 0),
        ("--metric matching --size 4 --max-bound 1e-3", 1),
        ("--metric matching --max-size 4 --max-bound 1e3", 1),
        ("--metric matching --max-bound 1e3", 1),
        ("--size 4 --max-bound 1e3", 1),
        ("--size 4 --max-bound emd=1e3", 0),
        ("--metric procrustes", 2),
    ],
)
def test_the_gate_judges_the_stated_regime(tmp_path, flags, code):
    assert run(f"bound {tiny(tmp_path, 'sum').path} {flags}").code == code


def test_a_limit_for_another_metric_is_refused(tmp_path):
    with pytest.raises(InputError, match="nothing would be checked"):
        setaudit.bound(tiny(tmp_path).path, metric="emd", max_bound="hausdorff=3")


def test_advice_names_what_would_give_a_bound(samples):
    text = run(f"bound {samples / 'shapes_attention.onnx'} --metric matching --size 32").text
    assert "--box LO,HI gives a bound" in text


def test_a_bound_far_above_what_the_model_does_is_called_useless(samples):
    result = setaudit.bound(samples / "shapes_attention.onnx", metric="emd", box=(-3, 3))
    assert result.bounds[0].too_large and "too large" in result.findings[0].text


def test_the_default_imports_nothing_heavy(samples):
    script = (
        "import sys, setaudit\n"
        f"setaudit.bound({str(samples / 'shapes_max.onnx')!r}, size=32)\n"
        "print(sorted({'torch', 'ot', 'numba', 'scipy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_every_proved_bound_has_a_witness_and_a_meaning(tmp_path):
    result = setaudit.bound(tiny(tmp_path, "max").path, size=4)
    assert all(0 < bound.lower <= bound.upper for bound in result.bounds if bound.status == "proved")
    assert "one pair reaches" in result.findings[0].text


def test_data_sets_the_bound_against_the_margins(tmp_path):
    """The two scores are the mean's features, so an output is |a - b| / sqrt(2) from a change of class."""
    sets = [np.array([[lead, 0.0]]) for lead in (1, 2, 9)]
    result = setaudit.bound(identity(tmp_path, dim=2).path, sets, metric="emd")
    assert (result.margins.kind, result.margins.median) == ("class", pytest.approx(np.sqrt(2)))
    assert any("up to a distance of 1.4 " in finding.text for finding in result.findings)


def test_advice_to_tune_is_given_only_where_tuning_applies(tmp_path):
    advice = [
        setaudit.bound(tiny(tmp_path, context=context).path, metric="emd").findings[0].advice
        for context in (False, True)
    ]
    assert ["from both sides" in text for text in advice] == [True, False]


def test_tuning_that_ran_out_of_time_fails_no_gate(tmp_path):
    path, options = tiny(tmp_path, "max").path, {"metric": "hausdorff", "method": "tight", "time_limit": 1e-3}
    (bound,) = setaudit.bound(path, **options).bounds
    limits = (bound.upper * 1.01, bound.upper * 0.99, bound.lower * 0.5)
    assert [setaudit.bound(path, max_bound=limit, **options).exit_code for limit in limits] == [0, 3, 1]
