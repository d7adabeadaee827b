"""Each field of each command's report is edited in turn: `verify` refuses the edit or lists the field."""

import contextlib
import copy
import json
import random
from pathlib import Path

import numpy as np
import pytest

import setaudit
from setaudit.commands.verify.claims import unchecked_fields
from setaudit.options.commands import COMMANDS, PARTS
from tests.support.geometry import INVARIANT, write_model
from tests.support.probe import clouds, saved, tiny
from tests.support.shell import run

FILES = "model.onnx data.npz"
LINES = {
    "inspect": "model.onnx",
    "bound": f"{FILES} --metric emd,hausdorff --max-size 5 --box=-4,4 --max-bound 1000",
    "probe": f"{FILES} --metric emd,hausdorff --max-ratio 1000",
    "perturb": f"{FILES} --attack noise --eps 0.8 --repeats 1 --certify lipschitz --max-flip-rate 1",
    "shift": f"{FILES} --by-size 2 --max-shift 100 --max-accuracy-drop 1",
    "symmetry": "invariant.onnx --steps 0 --trials 1 --size 4 --require rotation --max-distortion 1e6",
    "harden": f"{FILES} --min-certified 0.1",
    "distance": "data.npz --metric emd",
    "audit": f"{FILES} --metric emd --attack drop --certify none --max-bound 1 --min-accuracy 0.1 "
    "--baseline probe-emd.json",
}
UPPER_BOUNDS = ("upper", "spectral", "lipschitz", "constant", "distortion_ceiling")
"""A larger one is still true, so these are only lowered."""
STAYS_TRUE = ("certificate.",)
"""Another proof of the same bound is as good. Proofs that do not give it are tested with the checker."""
OTHER_WORD = {"pass": "fail", "fail": "pass", "unknown": "pass", "skipped": "pass", "proved": "unknown"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A binary mean model, and data whose last set is the first with one element repeated."""
    folder, sets = tmp_path_factory.mktemp("edits"), clouds(5, sizes=(3, 4))
    sets.append(np.vstack([sets[0], sets[0][:1]]))
    model = tiny(folder, outputs=2)
    centre = np.mean([model.pooled(one) for one in sets], axis=0)
    model = tiny(
        folder, outputs=2, head=model.head - np.outer(centre, centre @ model.head) / (centre @ centre)
    )
    model.path.rename(folder / "model.onnx")
    saved(folder / "data.npz", sets, labels=[model(one).argmax() for one in sets])
    write_model(folder / "invariant.onnx", INVARIANT, dim=2)
    with contextlib.chdir(folder):
        assert run(f"probe {FILES} --metric emd --json probe-emd.json").code == 0
    return folder


def leaves(value, place=()):
    """Where each field is. A list of numbers or words is one field."""
    if isinstance(value, dict):
        return [leaf for key, one in value.items() for leaf in leaves(one, (*place, key))]
    if isinstance(value, list) and any(isinstance(one, dict) for one in value):
        return [leaf for at, one in enumerate(value) for leaf in leaves(one, (*place, at))]
    return [place]


def falsified(value, name, rng):
    if isinstance(value, bool):
        return not value
    if isinstance(value, str):
        return OTHER_WORD.get(value, value + "x")
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float):
        return 0.6 * value - 0.01 if name in UPPER_BOUNDS or rng.random() < 0.5 else 1.4 * value + 0.01
    if value and isinstance(value[0] if isinstance(value, list) else None, str):
        return value[1:]
    if isinstance(value, list):
        return [falsified(one, name, rng) for one in value] or [1]
    return 0.001


def escapes(command, seed, share=1.0):
    """The fields whose edit `verify` neither refuses nor lists. Of an audit's parts, only a `share`."""
    assert run(f"{command} {LINES[command]} --no-config --json report.json").code in (0, 1, 3)
    honest, rng = json.loads(Path("report.json").read_text()), random.Random(seed)
    assert setaudit.verify("report.json").exit_code == 0
    places, escaped = {}, []
    for place in leaves(honest):
        places.setdefault(".".join(key for key in place if isinstance(key, str)), []).append(place)
    of_parts = ("inspect", *PARTS, *(part.key for part in PARTS.values()))
    for path, found in places.items():
        *way, last = rng.choice(found)
        holder = report = copy.deepcopy(honest)
        for key in way:
            holder = holder[key]
        holder[last] = falsified(holder[last], last, rng)
        with contextlib.suppress(LookupError, TypeError):
            if path in unchecked_fields(report) or any(word in path for word in STAYS_TRUE):
                continue
        if command == "audit" and path.partition(".")[0] in of_parts and rng.random() > share:
            continue
        Path("edited.json").write_text(json.dumps(report))
        with contextlib.suppress(setaudit.InputError):
            if setaudit.verify("edited.json").exit_code == 0:
                escaped.append(path)
    return escaped


@pytest.mark.parametrize("command", [name for name, one in COMMANDS.items() if one.makes_claims])
def test_an_edit_is_refused_or_its_field_is_listed(folder, monkeypatch, command):
    monkeypatch.chdir(folder)
    assert escapes(command, seed=0, share=0.1) == []


def test_a_field_that_nobody_declared_is_listed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    report = run(f"bound {FILES} --metric emd --no-config --json -").json
    report["bounds"][0]["added_later"] = 1.0
    Path("later.json").write_text(json.dumps(report))
    result = setaudit.verify("later.json")
    assert result.exit_code == 0
    assert {"bounds.added_later", "settings.seed"} <= set(result.unchecked)
    assert not {"bounds.upper", "gates.status", "model.sha256"} & set(result.unchecked)
