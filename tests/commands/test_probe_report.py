import copy

import numpy as np
import pytest

import setaudit
from setaudit.cli.main import main
from setaudit.commands.probe.recheck import recheck_probe
from setaudit.commands.probe.section import section
from setaudit.commands.session import Session
from setaudit.options.data import DataOptions
from setaudit.report.document import Scatter
from setaudit.report.plain import plain
from tests.support.probe import clouds, saved, tiny


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A mean model, and data in which the last set is the first with one element repeated."""
    folder, sets = tmp_path_factory.mktemp("probe"), clouds(7, sizes=(3, 5))
    sets.append(np.vstack([sets[0], sets[0][:1]]))
    return tiny(folder).path, saved(folder / "sets.npz", sets, labels=np.arange(8) % 2)


@pytest.fixture(scope="module")
def report(files):
    return plain(setaudit.probe(*files, max_ratio=1000))


def failures(files, report):
    session = Session(files[0])
    checks = recheck_probe(session, report, session.sets(files[1], DataOptions()))
    assert checks
    return [check.name for check in checks if check.status != "pass"]


@pytest.mark.parametrize(
    "options", [{}, {"top": 2}, {"at": "pool"}, {"metric": "procrustes", "max_ratio": 1}]
)
def test_an_honest_report_holds(files, options):
    assert failures(files, plain(setaudit.probe(*files, **options))) == []


@pytest.mark.parametrize(
    ("path", "edit"),
    [
        (("probes", 0, "max_ratio"), lambda old: old * 0.99),
        (("probes", 0, "min_ratio"), lambda old: old * 1.01),
        (("probes", 0, "upper"), lambda old: old * 0.99),
        (("probes", 1, "upper"), lambda old: 100.0),
        (("probes", 0, "pairs"), lambda old: old + 1),
        (("probes", 0, "worst", 3, "distance"), lambda old: old * 1.001),
        (("probes", 0, "worst", 3, "output_distance"), lambda old: old * 0.99),
        (("probes", 0, "worst", 3, "ratio"), lambda old: old * 0.99),
        (("probes", 0, "worst", 3, "j"), lambda old: 99),
        (("probes", 0, "worst"), lambda old: old[1:]),
        (("probes", 1, "zero_distance_conflicts"), lambda old: 0),
        (("probes", 1, "conflicts", 0, "i"), lambda old: 1),
        (("probes",), lambda old: old[:1]),
        (("non_finite",), lambda old: [3]),
    ],
)
def test_an_edited_report_fails(files, report, path, edit):
    holder = edited = copy.deepcopy(report)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = edit(holder[path[-1]])
    assert failures(files, edited)


def test_the_scatter_has_every_pair_and_the_bound(files):
    result = setaudit.probe(*files)
    emd, hausdorff, _ = (block for block in section(result) if isinstance(block, Scatter))
    assert len(emd.series[0].x) == 28
    assert [line.slope for line in emd.lines] == [result.probes[0].upper]
    assert not hausdorff.lines
    assert hausdorff.series[-1].x == [0.0]


def test_the_command_shows_a_conflict_and_exits_1(files, capsys):
    assert main(["probe", *map(str, files), "--metric", "hausdorff", "--max-ratio", "1e9"]) == 1
    shown = " ".join(capsys.readouterr().out.split())
    assert "sets 0 and 7 are at distance 0" in shown
    assert "inf" in shown
