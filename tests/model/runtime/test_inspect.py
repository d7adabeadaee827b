"""The inspect command, from the outside."""

import json

import numpy as np
import pytest

import setaudit
from setaudit.cli.main import main
from tests.support.exports import export
from tests.support.spellings import CASES


def test_blocks_have_widths_and_norms(tmp_path):
    module, example = CASES["Sum"].build()
    result = setaudit.inspect(export(module, example, "legacy", tmp_path))
    first = result.blocks[0].layers[0]

    assert [block.role for block in result.blocks] == ["per element", "pool", "per set"]
    assert (first.kind, first.input_width, first.width) == ("linear", 3, 6)
    assert first.norm == pytest.approx(np.linalg.norm(module.phi[0].weight.detach().numpy(), 2))


def test_a_failed_check_is_a_finding_with_its_input(tmp_path, capsys):
    path = export(*CASES["LeakyMask"].build(), "legacy", tmp_path)

    assert main(["inspect", str(path), "--json", "-"]) == 0
    report = json.loads(capsys.readouterr().out)
    (check,) = (one for one in report["model"]["checks"] if one["status"] == "fail")
    assert (check["name"], len(check["sets"])) == ("padding", 2)
    assert report["findings"][0]["text"].startswith("Padding leaks")
    assert report["model"]["pools"][0]["masked"] is False


@pytest.mark.parametrize("pool", ["sum", "mean", "max", "attention"])
def test_the_tree_names_the_pool(pool, samples, capsys):
    assert main(["inspect", str(samples / f"shapes_{pool}.onnx")]) == 0
    assert f"{pool} pool" in capsys.readouterr().out
