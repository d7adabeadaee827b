import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from scipy.stats import binomtest

import setaudit
from setaudit.commands.audit.baseline import FORMER_DEFAULTS, baseline_gates, compare, read_baseline
from setaudit.commands.audit.options import AuditOptions
from setaudit.options.commands import COMMANDS, options_of
from setaudit.report.plain import plain
from tests.support.shell import QUICK, edited, run

pytestmark = pytest.mark.usefixtures("project")

AGAINST = f"data.npz --no-config {QUICK} --json - --baseline"
PARTS = ("baseline:bound", "baseline:probe", "baseline:perturb")


def test_the_same_model_passes_even_if_its_data_has_moved():
    shutil.copy("data.npz", "moved.npz")
    done = run("audit model.onnx moved.npz --jobs 1 --baseline approved.json --json -")
    assert done.code == 0
    assert {change["worse_by"] for change in done.json["baseline"]["changes"]} == {0}


def test_a_scaled_model_fails_by_its_factor():
    done = run(f"audit worse.onnx {AGAINST} approved.json")
    assert done.code == 1
    assert [done.gates[name] for name in PARTS] == ["fail"] * 3
    sizes = [one["worse_by"] for one in done.json["baseline"]["changes"] if one["kind"] == "size"]
    assert sizes == pytest.approx([4] * len(sizes), rel=1e-3)
    assert run(f"audit worse.onnx {AGAINST} approved.json --max-increase 4.1").code == 0


def test_a_fall_in_accuracy_fails():
    path = edited("approved.json", lambda report: report["perturb"].update(clean_accuracy=1.5))
    assert run(f"audit model.onnx {AGAINST} {path}").gates["baseline:perturb"] == "fail"


@pytest.mark.parametrize(
    ("words", "undecided", "reason"),
    [
        ("--seed 1", PARTS[1:], "seed was 0 and is 1"),
        ("--eps 0.3", PARTS[2:], "is unknown"),
        ("--skip probe", PARTS[1:2], "not now"),
    ],
)
def test_other_settings_are_not_compared_silently(words, undecided, reason):
    done = run(f"audit model.onnx {AGAINST} approved.json {words}")
    assert done.code == 3
    assert tuple(name for name in PARTS if done.gates[name] == "unknown") == undecided
    assert reason in done.err


def test_other_data_is_not_compared_silently(samples):
    shutil.copy(samples / "digits.npz", "data.npz")
    done = run(f"audit model.onnx {AGAINST} approved.json")
    assert done.code == 3 and "not the data that was used then" in done.err


def test_a_single_commands_report_is_a_baseline_too():
    assert run("bound --json bound.json").code == 0
    done = run("audit worse.onnx --no-config --metric hausdorff --baseline bound.json")
    assert done.code == 1 and "+400.0%" in done.out


def test_the_baseline_is_never_overwritten():
    done = run("audit --baseline approved.json --json ./approved.json")
    assert done.code == 2 and "would overwrite" in done.err


def test_every_default_that_has_changed_since_a_release_is_on_record():
    """These reports were made with the defaults, apart from the options on their lines."""
    folder = Path(__file__).parents[2] / "released" / "0.1.0"
    changed = {}
    for name, line in json.loads((folder / "lines.json").read_text()).items():
        report = json.loads((folder / "reports" / f"{name}.json").read_text())
        for key, option in options_of(report["command"]).items() if COMMANDS[report["command"]].part else ():
            was = report["settings"].get(key, plain(option.default))
            if f"--{key}" not in line and not option.spec.gate and was != plain(option.default):
                changed[f"{report['command']}.{key}"] = was
    assert changed.items() <= FORMER_DEFAULTS["0.1.0"].items()


def test_what_an_older_release_lacked_or_chose_is_a_note(monkeypatch):
    def older(report):
        report["versions"]["setaudit"] = "0.0.1"
        report["perturb"]["settings"]["restarts"] = 77
        del report["perturb"]["settings"]["angle"], report["perturb"]["data"][0]["labels_sha256"]

    path = edited("approved.json", older)
    assert run(f"audit model.onnx {AGAINST} {path}").code == 3
    monkeypatch.setitem(FORMER_DEFAULTS, "0.0.1", {"perturb.restarts": 77})
    done = run(f"audit model.onnx {AGAINST} {path}")
    assert done.code == 0 and len(done.json["baseline"]["notes"]) == 2
    assert run(f"audit model.onnx {AGAINST} {path} --restarts 5").code == 3


def test_a_doubtful_search_withholds_the_baselines_pass():
    result = setaudit.perturb("model.onnx", "data.npz", sample=4, attack="drop", certify="none")
    Path("perturb.json").write_text(setaudit.render(result))
    baseline, options = read_baseline(Path("perturb.json")), AuditOptions()
    doubtful = replace(result, attacks=(replace(result.attacks[0], doubts=("The gradient vanished.",)),))
    for now, status in ((result, "pass"), (doubtful, "unknown")):
        (gate,) = baseline_gates(compare(baseline, {"perturb": now}, options), {"perturb": now}, options)
        assert gate.status == status and ("vanished" in gate.detail) == (now is doubtful)


def test_the_sets_that_newly_break_are_listed():
    options = {"first": 40, "attack": "drop-worst", "count": 6, "certify": "none", "skip": ["bound", "probe"]}
    before = setaudit.audit("model.onnx", "data.npz", **options)
    Path("before.json").write_text(setaudit.render(before))
    model = onnx.load("model.onnx")
    (bias,) = (one for one in model.graph.initializer if one.name == model.graph.node[-1].input[-1])
    bias.CopyFrom(
        numpy_helper.from_array(numpy_helper.to_array(bias) + 12 * np.eye(6, dtype="f")[0], bias.name)
    )
    onnx.save(model, "biased.onnx")
    after = setaudit.audit("biased.onnx", "data.npz", baseline="before.json", **options)
    (change,) = (one for one in after.baseline.changes if one.figure == "drop-worst:6 accuracy")
    right = [np.isin(list(one.attacks[0].outcomes[0]), list(".+")) for one in (before, after)]
    assert change.newly_broken == tuple(np.flatnonzero(right[0] & ~right[1])) and change.status == "fail"
    broken, mended = len(change.newly_broken), len(change.newly_mended)
    assert change.chance == pytest.approx(binomtest(broken, broken + mended, alternative="greater").pvalue)
    assert "Newly broken" in setaudit.render(after, "markdown")


def test_a_baseline_is_the_reference_of_the_mce(samples):
    options = {"first": 30, "points": 8, "suite": "pointcloud-c", "skip": ["bound", "probe"]}
    before = setaudit.audit("model.onnx", "data.npz", **options)
    Path("before.json").write_text(setaudit.render(before))
    after = setaudit.audit(samples / "shapes_mean.onnx", "data.npz", baseline="before.json", **options)
    then, now = (np.array([row.mean_error for row in one.perturb.suites[0].rows]) for one in (before, after))
    assert [(one.suite, one.mce) for one in after.baseline.suites] == [
        ("pointcloud-c", pytest.approx(np.mean(now / then)))
    ]
