"""A folder imports only from itself and those listed for it, so tuning and search stay out of the proofs."""

import ast
from collections import Counter
from pathlib import Path

import setaudit

PACKAGE = Path(setaudit.__file__).parent
MAY_IMPORT = {
    "options": [],
    "data": ["options"],
    "distances": ["options", "data"],
    "network": [],
    "model": ["options", "data", "network"],
    "threats": ["data", "distances", "network"],
    "proofs": ["network", "threats", "distances.metric"],
    "tuning": ["proofs", "network", "threats", "distances.metric"],
    "search": ["data", "distances", "network", "model", "threats"],
    "report": ["options"],
}
MAY_IMPORT["commands"] = list(MAY_IMPORT)
MAY_IMPORT["cli"] = ["options", "report", "commands"]
RELEASED_PATHS = {"bounds": ["proofs"], "runtime": ["model"]}
MAY_IMPORT |= RELEASED_PATHS
ENTRY_POINTS = {"__init__.py", "__main__.py"}


def imported_names(path):
    """Every name under `setaudit` that the file imports, even inside a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            yield from (name.removeprefix("setaudit.") for name in names if name.startswith("setaudit."))


def may_import(folder, name):
    if name.partition(".")[0] not in [*MAY_IMPORT, "nn"]:
        return True
    return any(f"{name}.".startswith(f"{allowed}.") for allowed in [folder, *MAY_IMPORT.get(folder, [])])


def forbidden_imports():
    return [
        (path, name)
        for path in (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
        if path.parts[0] not in ENTRY_POINTS
        for name in imported_names(PACKAGE / path)
        if not may_import(path.parts[0], name)
    ]


def test_imports_flow_one_way():
    folders = {path.relative_to(PACKAGE).parts[0] for path in PACKAGE.glob("*/**/*.py")}
    assert folders == set(MAY_IMPORT)
    assert [f"{path} imports {name}" for path, name in forbidden_imports()] == []


def test_each_public_class_has_its_own_name():
    modules = [ast.parse(path.read_text(encoding="utf-8")) for path in PACKAGE.rglob("*.py")]
    names = Counter(node.name for one in modules for node in one.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_few_files_outside_the_distances_know_one_metric_from_another():
    """The others ask `Metric` for the fact that they need."""

    def names_one(path):
        nodes = ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        words = (
            one.attr.lower() if isinstance(one, ast.Attribute) else getattr(one, "value", 0) for one in nodes
        )
        return any(word in ("emd", "hausdorff") for word in words)

    outside = [path for path in PACKAGE.rglob("*.py") if PACKAGE / "distances" not in path.parents]
    assert len(found := [*filter(names_one, outside)]) <= 6, found
