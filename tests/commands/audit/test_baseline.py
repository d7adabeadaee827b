import shutil

import pytest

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
