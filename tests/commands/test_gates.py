"""What a gate rests on: doubts, failed checks, conditions, and limits that nothing measured."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import setaudit
from setaudit.commands.gates import Figure, judge
from setaudit.doubts import Doubt
from setaudit.model.runtime.checks import Check
from setaudit.model.runtime.model import Model
from setaudit.report.results import DataInfo, Result
from tests.support.probe import clouds, identity, saved, tiny
from tests.support.shell import edited, make_order_matter, run


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def statuses(result):
    return {gate.name: gate.status for gate in result.gates}


def stored(result, path="report.json"):
    Path(path).write_text(setaudit.render(result))
    return path


def written(path, body):
    header = '<ir_version: 9, opset_import: ["": 18]> g (float[batch, n, 2] x) => (float[batch, 2] y)'
    onnx.save(
        onnx.parser.parse_model(f"{header} {{ one = Constant<value = int64[1] {{1}}>() {body} }}"), path
    )
    return path


def skipping_zeros(path, prefix="kept"):
    """The mean of the elements whose second feature is not 0."""
    return written(
        path,
        f"""zero = Constant<value = float {{0}}>()
        second = Gather<axis = 2>(x, one)
        {prefix}_empty = Equal(second, zero)
        {prefix}_real = Not({prefix}_empty)
        {prefix}_mask = Cast<to = 1>({prefix}_real)
        kept = Mul(x, {prefix}_mask)
        total = ReduceSum<keepdims = 0>(kept, one)
        count = ReduceSum<keepdims = 0>({prefix}_mask, one)
        y = Div(total, count)""",
    )


@pytest.mark.parametrize("side", ["at_most", "at_least"])
def test_a_missing_figure_is_undecided_and_the_limit_itself_passes(side):
    found = [judge(None, "gate", Figure(value=value), 1.0, side).status for value in (None, np.nan, 1.0)]
    assert found == ["unknown", "unknown", "pass"]


def test_a_narrow_failure_shows_the_difference():
    gate = judge(None, "max-x", Figure(what="the figure", value=1.00001), 1.0)
    assert (gate.status, gate.detail) == ("fail", "The figure is 1.00001, above the limit of 1.")


@pytest.mark.parametrize(
    ("withholds", "expected"),
    [("pass", ["unknown", "fail"]), ("fail", ["pass", "unknown"]), ("both", ["unknown", "unknown"])],
)
def test_a_doubt_withholds_only_the_verdicts_that_it_names(withholds, expected):
    doubt = Doubt(subject="search", text="Guessed.", remedy="Pass --flag.", withholds=withholds)
    gates = [judge(None, "gate", Figure(value=value, doubts=(doubt,)), 1.0) for value in (0.0, 2.0)]
    assert [gate.status for gate in gates] == expected
    assert all(("--flag" in gate.detail) == (gate.status == "unknown") for gate in gates)


def test_a_doubt_about_labels_bears_only_on_figures_that_use_them():
    counts = dict.fromkeys(("sets", "dim", "min_size", "max_size", "stored_sets"), 1)
    doubts = (Doubt(subject="labels", text="Matched by position."),)
    data = DataInfo(path=None, sha256="", selection="", notes=(), doubts=doubts, **counts)
    result = Result(command="any", data=(data,))
    found = [judge(result, "gate", Figure(value=0.0, uses_labels=uses), 1.0).status for uses in (False, True)]
    assert found == ["pass", "unknown"]


def test_only_the_judge_makes_gates():
    def makes_one(path):
        calls = (node.func for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call))
        return any(getattr(one, "id", None) == "Gate" for one in calls)

    folder = Path(setaudit.__file__).parent / "commands"
    makers = {path.relative_to(folder).as_posix() for path in folder.rglob("*.py") if makes_one(path)}
    assert makers == {"gates.py", "verify/run.py"}  # verify reports its outcomes in the form of gates


@pytest.mark.parametrize(
    ("pool", "narrowed"),
    [("sum", {"metric": "matching", "size": 3}), ("max", {"metric": "emd", "max_size": 4})],
)
def test_a_bound_for_other_sizes_than_those_of_data_does_not_pass(tmp_path, pool, narrowed):
    model, data = tiny(tmp_path, pool).path, clouds(9, sizes=(3, 5))
    assert setaudit.bound(model, max_bound=1e9, **narrowed).exit_code == 0
    (gate,) = setaudit.bound(model, data, max_bound=1e9, **narrowed).gates
    assert gate.status == "unknown" and "--max-size 5" in gate.detail


def test_sizes_that_the_proof_does_not_need_cannot_withhold_a_pass(tmp_path):
    result = setaudit.bound(tiny(tmp_path).path, clouds(9, sizes=(3, 5)), metric="emd", size=3, max_bound=1e9)
    assert result.exit_code == 0


def test_a_pass_states_its_box_and_data_outside_withholds_it():
    model = written("square.onnx", "squared = Mul(x, x) y = ReduceMean<keepdims = 0>(squared, one)")
    options = {"metric": "emd", "box": (-1, 1), "max_bound": 3}
    (gate,) = setaudit.bound(model, np.full((2, 3, 2), 0.5), **options).gates
    assert gate.status == "pass" and "[-1, 1]" in gate.detail and gate.detail.endswith(gate.conditions[-1])
    np.save("wide.npy", np.full((2, 3, 2), 5.0))
    result = setaudit.bound(model, "wide.npy", **options)
    assert result.exit_code == 3 and "--box data" in result.gates[0].detail

    def hide(report):
        report["bounds"][0]["doubts"] = []
        report["gates"][0].update(status="pass", conditions=gate.conditions)

    assert setaudit.verify(stored(result)).exit_code == 0
    assert setaudit.verify(edited("report.json", hide)).exit_code == 1


def test_data_that_a_derived_mask_drops_contradicts_the_proof():
    model, data = skipping_zeros("masked.onnx"), np.ones((2, 3, 2))
    assert setaudit.bound(model, data, metric="emd", max_bound=2).exit_code == 0
    data[0, 0] = 7, 0
    assert setaudit.bound(model, data, metric="emd", max_bound=2).exit_code == 3


@pytest.mark.parametrize(
    ("command", "flag"), [("bound", "max-bound"), ("probe", "max-ratio"), ("shift", "max-shift")]
)
def test_a_limit_that_nothing_measured_is_undecided(tmp_path, command, flag):
    files = f"{tiny(tmp_path).path} {saved('a.npz', clouds(4))} {'a.npz' * (command == 'shift')}"
    done = run(f"{command} {files} --metric emd --{flag} emd=1e9 --{flag} matching=1e9 --json report.json")
    gates = json.loads(Path("report.json").read_text())["gates"]
    assert done.code == 3 and [gate["status"] for gate in gates] == ["pass", "unknown"]
    assert "--metric matching" in gates[1]["detail"]
    assert run("verify report.json").code == 0
    assert run(f"verify {edited('report.json', lambda report: report['gates'].pop())}").code == 1


@pytest.mark.parametrize("seed", range(5))
def test_rounding_alone_never_fails_a_ratio(tmp_path, seed):
    """The ratio of the identity on single numbers is exactly 1."""
    model, sets = identity(tmp_path).path, np.random.default_rng(seed).uniform(0, 1, (12, 1, 1))
    assert setaudit.probe(model, sets, metric="emd", max_ratio=1).exit_code in (0, 3)
    assert setaudit.probe(model, sets, metric="emd", max_ratio=0.999).exit_code == 1


def test_a_failed_order_check_withholds_a_pass_until_it_is_allowed(tmp_path):
    make_order_matter(tiny(tmp_path).path, "ordered.onnx")
    files = "ordered.onnx", saved("a.npz", clouds(4))
    (gate,) = setaudit.probe(*files, metric="emd", max_ratio=1e9).gates
    assert gate.status == "unknown" and "--allow order" in gate.detail
    assert setaudit.probe(*files, metric="emd", max_ratio=1e-9).exit_code == 1
    assert setaudit.shift(*files, files[1], max_shift=1).exit_code == 0

    options = {"metric": "emd", "max_ratio": 1e9, "skip": "perturb"}
    assert statuses(setaudit.audit(*files, **options))["model-checks"] == "fail"
    assert statuses(setaudit.audit(*files, allow="repeatable", **options))["model-checks"] == "fail"
    allowed = setaudit.audit(*files, allow="order", **options)
    assert allowed.verdict == "pass" and allowed.model.invariant is False
    assert all("fails the order check" in gate.detail for gate in allowed.gates)
    assert setaudit.verify(stored(allowed)).exit_code == 0
    assert setaudit.audit(*files, allow="order", max_bound=1e9, **options).exit_code != 0


def test_a_random_model_is_gated_once_that_is_allowed():
    body = "noise = RandomUniformLike(x) moved = Add(x, noise) y = ReduceMean<keepdims = 0>(moved, one)"
    files, options = (
        (written("random.onnx", body), saved("a.npz", clouds(4, dim=2))),
        {"metric": "emd", "max_ratio": 1e9},
    )
    assert setaudit.probe(*files, **options).exit_code == 3
    allowed = setaudit.audit(*files, skip="perturb", allow="repeatable", **options)
    assert allowed.verdict == "pass" and setaudit.verify(stored(allowed)).exit_code in (0, 3)
    assert setaudit.probe(*files, metric="emd", max_ratio=1e-6, allow="repeatable").exit_code == 1


def test_the_baseline_notices_a_new_assumption_but_not_a_renamed_node():
    plain = written("plain.onnx", "y = ReduceMean<keepdims = 0>(x, one)")
    masked, renamed = skipping_zeros("masked.onnx"), skipping_zeros("renamed.onnx", "other")

    def against(approved, model):
        baseline = stored(setaudit.audit(approved, metric="emd"))
        return setaudit.audit(model, metric="emd", baseline=baseline)

    narrower = against(plain, masked)
    assert statuses(narrower)["baseline:bound"] == "unknown" and "assumes" in narrower.gates[-1].detail
    assert setaudit.verify(stored(narrower, "now.json")).exit_code == 0
    for model in (renamed, plain):
        result = against(masked, model)
        assert result.verdict == "pass", result.gates


def test_the_baseline_compares_the_labels_wherever_they_come_from(tmp_path):
    model, data = identity(tmp_path, dim=2), clouds(24, dim=2)
    labels = np.array([model(one).argmax() for one in data])
    np.save("labels.npy", labels)
    files = model.path, saved("a.npz", data)
    options = {"labels": "labels.npy", "attack": "drop", "certify": "none", "metric": "emd"}
    stored(setaudit.audit(*files, **options))
    contrary = identity(tmp_path, dim=2, head=-model.head).path
    assert setaudit.audit(contrary, files[1], baseline="report.json", **options).verdict == "fail"
    labels[0] = 1 - labels[0]
    np.save("labels.npy", labels)
    found = statuses(setaudit.audit(*files, baseline="report.json", max_rate_change=1, **options))
    assert (found["baseline:perturb"], found["baseline:probe"]) == ("unknown", "pass")
    assert setaudit.verify("report.json").exit_code == 1


def test_the_baseline_compares_how_many_sets_an_attack_reached(tmp_path):
    files = tiny(tmp_path).path, saved("a.npz", clouds(8, sizes=(1, 3)))
    options = {"attack": "drop", "certify": "none", "skip": ["bound", "probe"]}
    approved = setaudit.audit(*files, **options)
    assert approved.attacks[0].status == "partial"
    assert setaudit.audit(*files, baseline=stored(approved), **options).verdict == "pass"
    fuller = edited("report.json", lambda report: report["attacks"][0].update(untouched_sets=0))
    assert setaudit.audit(*files, baseline=fuller, **options).verdict == "unknown"


def test_no_form_folds_away_what_a_pass_depends_on(tmp_path):
    files = f"{skipping_zeros('masked.onnx')} {saved('a.npz', clouds(6, dim=2))}"
    gates = "--max-bound 9 --max-ratio 9 --max-output-change 99 --max-flip-rate 1"
    done = run(f"audit {files} --metric emd {gates} --markdown r.md --junit r.xml")
    assert done.code == 0 and "gates:" in done.out
    assert "Only model-blind attacks ran" in " ".join(done.out.split("\n\n")[0].split())
    unfolded = Path("r.md").read_text().partition("<details><summary>The gates that passed")[0]
    unfolded = re.sub("<details>.*?</details>", "", unfolded, flags=re.DOTALL)
    for text in (done.text, unfolded, Path("r.xml").read_text()):
        assert "The proof assumes that the mask" in text and "the worst case can be far worse" in text


def test_a_witness_on_which_the_runtime_disagrees_withdraws_the_proofs(tmp_path, monkeypatch):
    """The runtime is made to differ only on the pairs that the search finds, which no load check meets."""
    model, real = tiny(tmp_path).path, Model.disagreement

    def at_pairs(self, sets):
        failure = Check("graph", "fail", "The runtime gives another output.", 1.0, (sets[0],))
        return failure if len(sets) == 2 and self.exact else real(self, sets)

    assert setaudit.bound(model, clouds(4), metric="emd", max_bound=1e9).exit_code == 0
    monkeypatch.setattr(Model, "disagreement", at_pairs)
    result = setaudit.bound(model, clouds(4), metric="emd", max_bound=1e9)
    assert (
        result.exit_code == 3 and result.bounds[0].upper is None and "graph check" in result.gates[0].detail
    )
    assert {witness.arithmetic for witness in result.witnesses} == {"native"}


def test_an_audit_skips_the_parts_that_need_one_output_for_each_set():
    header = '<ir_version: 9, opset_import: ["": 18]> g (float[batch, n, 2] x) => (float[batch, n, 2] y)'
    onnx.save(onnx.parser.parse_model(f"{header} {{ y = Tanh(x) }}"), "each.onnx")
    np.save("sets.npy", clouds(4, dim=2))
    options = {"target": "sets.npy", "max_ratio": 9, "max_shift": 9}
    result = setaudit.audit("each.onnx", "sets.npy", output="y", skip="perturb", **options)
    assert [part.name for part in result.parts if part.status == "ran"] == ["bound", "probe"]
    (unknown,) = (gate for gate in result.gates if gate.status != "pass")
    assert (unknown.name, unknown.status) == ("max-shift", "unknown") and "--output" in unknown.detail
