import json

import pytest

import setaudit
from setaudit.commands.bound.recheck import recheck_bound
from setaudit.commands.session import Session
from tests.support.probe import tiny

EMD_ANY, EMD_EQUAL, HAUSDORFF_ANY, MATCHING_ANY = 0, 1, 3, 6


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tiny(tmp_path_factory.mktemp("model"), "max").path
    result = setaudit.bound(path, size=4, box=(-1, 1), method="tight", effort=0.05, max_bound=1e3)
    return Session(path), setaudit.render(result, "json")


def failures(stored, edit=lambda report: None):
    session, text = stored
    report = json.loads(text)
    edit(report)
    return [check.name for check in recheck_bound(session, report, None) if check.status != "pass"]


def test_an_honest_report_passes(stored):
    assert failures(stored) == []


@pytest.mark.parametrize("key", ["upper", "spectral", "lower", "gap"])
@pytest.mark.parametrize("factor", [0.999, 1.001])
def test_an_edited_figure_fails_unless_it_is_a_looser_bound(stored, key, factor):
    def edit(report):
        report["bounds"][HAUSDORFF_ANY][key] *= factor

    stays_true = key in ("upper", "spectral") and factor > 1
    assert failures(stored, edit) == ([] if stays_true else ["bound:hausdorff:any"])


def claim_from_another_row(report):
    report["bounds"][EMD_ANY] = report["bounds"][EMD_EQUAL] | {"sizes": "any", "size": None}


def move_a_witness(report):
    report["witnesses"][0]["y"][0][0] = 0.123


def spoil_a_counterexample(report):
    report["counterexamples"][report["bounds"][MATCHING_ANY]["counterexample"]]["y"][-1][0] = 0.5


@pytest.mark.parametrize(
    ("edit", "failing"),
    [
        (claim_from_another_row, "bound:emd:any"),
        (move_a_witness, "bound:witness:0"),
        (spoil_a_counterexample, "bound:matching:any"),
        (lambda report: report["bounds"][EMD_EQUAL].update(certificate=None), "bound:emd:equal"),
        (lambda report: report["bounds"][EMD_EQUAL].update(assumptions=["None."]), "bound:emd:equal"),
        (lambda report: report["bounds"][MATCHING_ANY].update(upper=1.0), "bound:matching:any"),
        (lambda report: report["layers"][0].update(factor=1.5), "bound:hausdorff:equal"),
        (lambda report: report["bounds"].pop(), "bound"),
        (lambda report: report["settings"].update(box=[-2, 2]), "bound"),
    ],
)
def test_other_edits_fail(stored, edit, failing):
    assert failing in failures(stored, edit)
