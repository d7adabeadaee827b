"""Runs the manual's examples, and follows its links."""

import re
import shutil
import tomllib
from pathlib import Path

import pytest

import setaudit
from setaudit.options.config import read_config
from tests.support.shell import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC = {"", ".nn", ".bounds.chain.check", ".runtime.load", ".distances.rigid.align"}


def code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def has_examples(page):
    return any(code_blocks(page, language) for language in ("sh", "python", "toml"))


@pytest.mark.parametrize("page", [*filter(has_examples, MANUAL)], ids=lambda page: page.name)
def test_examples_run(page, samples, tmp_path, monkeypatch):
    """A line exits with 0, unless its comment says "exits N"."""
    shutil.copytree(samples, tmp_path / "sample_models")
    monkeypatch.chdir(tmp_path)
    for line in "".join(code_blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words, _, comment = line.removeprefix("setaudit ").partition("  #")
        expected = re.search(r"exits (\d)", comment)
        done = run(words)
        assert done.code == (int(expected[1]) if expected else 0), f"{line}\n{done.out}{done.err}"
    exec("\n".join(code_blocks(page, "python")), {})
    for text in code_blocks(page, "toml"):
        Path("setaudit.toml").write_text(text, encoding="utf-8")
        read_config(Path("setaudit.toml"))
        assert "model" not in tomllib.loads(text) or run("audit").code == 0, text


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_examples_are_public_and_none_escapes_being_run(page):
    script = "\n".join(code_blocks(page, "python"))
    assert set(re.findall(r"(?:from|import) setaudit([\w.]*)", script)) <= PUBLIC
    assert set(re.findall(r"\bsetaudit\.(\w+)\(", script)) <= set(setaudit.__all__)
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M):
        assert language == "sh" or not re.search(r"^(\$ )?setaudit \w", text, re.M), text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_demo_prints_what_the_readme_quotes(samples, tmp_path, monkeypatch):
    shutil.copytree(samples, tmp_path / "sample_models")
    monkeypatch.chdir(tmp_path)
    runs = [run(line) for line in re.findall(r"\$\(BIN\)/setaudit (.*)", (ROOT / "Makefile").read_text())]
    assert [one.code for one in runs] == [0, 0, 0]
    printed = re.sub(r"[\d.]+|─", "", " ".join(one.text for one in runs)).split()
    for part in code_blocks(ROOT / "README.md", "text")[0].split("...\n"):
        assert " ".join(re.sub(r"[\d.]+|─", "", part).split()) in " ".join(printed)
