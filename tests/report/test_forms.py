"""Every form is given a report with every kind of block, in which every string is hostile."""

import io
import json
import math
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt

import setaudit
from setaudit.report import compose, html_form, terminal
from setaudit.report import document as doc
from setaudit.report.results import Finding, Gate, Result
from tests.support.shell import Page

NAME = "<script>x</script>[red]a[/red]|*b*`c`$d$ ![e](f) &lt; @me #1 http://g.h :smile: \x1b[31m\n# i"
SHOWN = NAME.replace("\x1b", "\\x1b").replace("\n", "\\n")
SHORT = '_<b>$x$"</b>'


def text_blocks():
    return [
        doc.Heading(NAME, "proved"),
        doc.Text(NAME),
        doc.Bullets([NAME]),
        doc.Facts([(NAME, doc.Marked(NAME, "bad"))]),
        doc.Table([NAME, doc.Column("n", "observed")], [[NAME, "1"]], NAME),
        doc.Tree(NAME, NAME, [doc.Tree(NAME)]),
        doc.Details(NAME, [doc.Text("folded away")]),
    ]


def plots(points=5):
    rng = np.random.default_rng(0)
    series = [doc.Series(SHORT, [*rng.random(points), None, 0], [*rng.random(points), 1, math.nan])]
    labels = {"title": NAME, "x_label": SHORT}
    cloud = rng.random((points, 5))
    return [
        doc.Scatter(
            **labels, y_label=SHORT, series=series, lines=[doc.Line(SHORT, 1e6)], point_labels=[SHORT]
        ),
        doc.Curves(**labels, y_label=SHORT, series=[doc.Series(SHORT, [0, 1], [1, 0])], log_x=True),
        doc.Brackets(**labels, brackets=[doc.Bracket(SHORT, 1, 10, 100), doc.Bracket("open", 2, None)]),
        doc.PointSets(title=NAME, changes=[doc.SetChange(SHORT, cloud, cloud[1:], SHORT, SHORT)]),
    ]


@pytest.fixture
def report_of(monkeypatch):
    def build(blocks):
        monkeypatch.setattr(compose, "section_of", lambda result: blocks)
        statuses = ("pass", "fail", "unknown")
        return Result(
            command="probe",
            gates=tuple(Gate(name=NAME, status=one, detail=NAME, value=math.inf) for one in statuses),
            findings=(Finding(severity="problem", evidence="observed", text=NAME, advice=NAME),),
            settings={"output": NAME, "pad-value": math.nan},
        )

    return build


def test_html_keeps_names_as_text_and_loads_nothing(report_of):
    page = Page(setaudit.render(report_of(text_blocks() + plots()), "html"))
    assert page.tags.count("svg") == 4
    assert not {"script", "img", "link", "a", "iframe", "image"} & set(page.tags)
    assert page.text.count(SHOWN) == 24
    assert page.text.count(SHORT) == 13
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))


def test_plots_take_their_colours_from_the_page(report_of):
    page = Page(setaudit.render(report_of(plots()), "html"))
    styles = " ".join(value for name, value in page.attributes if name == "style")
    assert "var(--ink)" in styles and "#" not in styles


def test_html_stays_small_however_much_is_plotted(report_of, monkeypatch):
    monkeypatch.setattr(html_form, "_PLOT_BYTES", 300_000)
    text = setaudit.render(report_of(plots(points=50_000)[:1] * 40), "html")
    assert len(text.encode()) < 330_000
    assert "<svg" in text and "Left out to keep this file small" in text


def test_a_plot_with_nothing_to_draw_is_left_out(report_of):
    empty = [
        doc.Scatter(title="a", x_label="x", y_label="y", series=[doc.Series("s", [], [])]),
        doc.Brackets(title="b", x_label="x", brackets=[doc.Bracket("none", None, math.inf)]),
    ]
    assert "<svg" not in setaudit.render(report_of(empty), "html")


def test_markdown_keeps_names_as_text(report_of):
    text = setaudit.render(report_of(text_blocks() + plots()), "markdown")
    page = Page(MarkdownIt("commonmark").enable("table").render(text))
    assert not {"script", "img", "a", "code", "h1"} & set(page.tags)
    assert page.tags.count("td") == 2
    assert page.text.count(SHOWN) == 20


def test_markdown_fits_a_comment(report_of):
    text = setaudit.render(report_of([doc.Text("word " * 200)] * 500), "markdown")
    assert len(text) < 65_536 and "cut to fit" in text


def test_junit_has_a_case_per_gate_and_an_undecided_one_is_not_green(report_of):
    suite = ElementTree.fromstring(setaudit.render(report_of([]), "junit")).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    cases = suite.findall("testcase")
    assert [case.get("name") for case in cases] == [SHOWN] * 3
    assert [case[0].tag for case in cases] == ["system-out", "failure", "error"]


def test_json_is_strict(report_of):
    report = json.loads(setaudit.render(report_of([])), parse_constant=pytest.fail)
    assert report["gates"][0] == {
        "name": NAME,
        "status": "pass",
        "limit": None,
        "value": None,
        "detail": NAME,
        "conditions": [],
    }
    assert report["settings"]["pad-value"] == "nan"


class Screen(io.StringIO):
    def isatty(self):
        return True


def test_terminal_keeps_names_as_text_within_its_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    text = terminal.draw(text_blocks() + plots(), io.StringIO())
    assert "\x1b" not in text and "[red]a[/red]" in text and ":smile:" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "folded away" not in text
    assert "folded away" in terminal.draw(text_blocks(), io.StringIO(), verbose=True)


def test_terminal_is_coloured_unless_told_not_to_be(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[31m" in terminal.draw([doc.Text("x", "bad")], Screen())
    monkeypatch.setenv("NO_COLOR", "1")
    assert terminal.draw([doc.Heading("x"), doc.Text("y", "bad")], Screen()) == "x\ny\n"
