"""What users script against: the functions, the flags, the JSON, and files that earlier releases wrote."""

import dataclasses
import inspect
import json
import shutil
from importlib import resources
from pathlib import Path

import jsonschema
import pytest

import setaudit
from setaudit.options.commands import flags_of
from setaudit.report.schema import build_schema
from tests.support.shell import run

RELEASED = Path(__file__).parent / "released"
SCHEMA = json.loads(resources.files("setaudit").joinpath("report.schema.json").read_text())

PARAMETERS = {
    "audit": "model data config options",
    "bound": "model data options",
    "distance": "data other options",
    "harden": "model data options",
    "init": "model data options",
    "inspect": "model options",
    "perturb": "model data options",
    "probe": "model data options",
    "render": "result form",
    "shift": "model source targets options",
    "symmetry": "model data options",
    "verify": "report options",
}
MODEL = "output logits input set-axis"
DATA = "seed split first sample points set-column label-column"
FLAGS = {
    "inspect": MODEL,
    "bound": f"{MODEL} {DATA} metric size max-size box method save max-bound",
    "probe": f"{MODEL} {DATA} metric size max-size box top at jobs max-ratio",
    "perturb": f"{MODEL} {DATA} box attack eps count save max-flip-rate max-accuracy-drop min-certified",
    "shift": f"{MODEL} {DATA} metric by-size by scheduler cache max-shift",
    "symmetry": f"{MODEL} {DATA} require max-distortion",
    "distance": f"{DATA} metric save jobs",
    "audit": f"{MODEL} {DATA} baseline skip target max-increase max-rate-change min-accuracy max-bound",
    "init": "force path margin rate-margin",
    "harden": f"{MODEL} {DATA} count guard groups save min-certified time-limit",
    "verify": "model data",
}
LINES = {
    "inspect": "{model}",
    "bound": "{model} {data} --sample 6 --size 30 --box data --max-bound 1",
    "probe": "{model} {data} --sample 6",
    "perturb": "{model} {data} --sample 6",
    "shift": "{model} {data} --sample 12 --by-size 2",
    "symmetry": "{model}",
    "distance": "{data} --first 3",
    "audit": "{model} {data} --sample 8 --by-size 2 --require permutation --baseline report.json",
    "init": "{model} --force",
    "harden": "{model} {data} --sample 6 --min-certified 0.1",
    "verify": "report.json",
}


@pytest.fixture
def _with_released_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "0.1.0", tmp_path / "released"))


def test_the_public_names():
    errors = {"InputError", "InternalError", "MissingExtraError", "SetAuditError"}
    assert set(setaudit.__all__) == {*PARAMETERS, *errors, "__version__"}
    for name, parameters in PARAMETERS.items():
        function = getattr(setaudit, name)
        assert list(inspect.signature(function).parameters) == parameters.split()
        assert function.__doc__


def test_no_flag_goes_away():
    for command, flags in FLAGS.items():
        assert {*flags.split(), "json", "html", "markdown", "junit"} <= set(flags_of(command))


def test_a_function_returns_a_frozen_result_and_prints_nothing(samples, capfd):
    result = setaudit.audit(samples / "digits_sum.onnx", samples / "digits.npz", sample=5)
    assert capfd.readouterr() == ("", "")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.verdict = "pass"


def test_the_shipped_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    assert build_schema() == SCHEMA, "run `make schema`"


@pytest.mark.usefixtures("_with_released_files")
@pytest.mark.parametrize("command", LINES)
def test_json_follows_the_schema(samples, command):
    words = LINES[command].format(model=samples / "digits_sum.onnx", data=samples / "digits.npz")
    report = json.loads(run(f"{command} {words} --no-config --json -").out, parse_constant=pytest.fail)
    validator = jsonschema.Draft202012Validator(SCHEMA)
    validator.validate(report)
    assert report["command"] == command
    assert not validator.is_valid({**report, "gates": [{"name": "x", "status": "maybe"}]})


@pytest.mark.parametrize("release", sorted(path.name for path in RELEASED.iterdir()))
def test_released_files_still_open(release, monkeypatch):
    monkeypatch.chdir(RELEASED / release)
    assert run("verify report.json").code == 0
    done = run("audit --baseline report.json --json -")
    assert done.code == 0
    assert {"baseline:bound", "baseline:probe", "baseline:perturb"} <= set(done.gates)


def test_released_reports_follow_the_schema():
    validator = jsonschema.Draft202012Validator(SCHEMA)
    for name in ("audit", "shift", "symmetry"):
        validator.validate(json.loads((RELEASED / "0.1.0" / "reports" / f"{name}.json").read_text()))
