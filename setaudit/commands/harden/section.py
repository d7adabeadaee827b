"""The report of `harden`."""

from setaudit.commands.harden.result import GuardResult, HardenResult
from setaudit.figures import MISSING, counted, number, percent
from setaudit.report.document import Block, Bullets, Cell, Column, Details, Facts, Heading, Marked, Table

_METHODS = {
    "pools": "through the pools, so each element is run once",
    "black box": "as a black box, which is run on each subset",
}


def section(result: HardenResult) -> list[Block]:
    """The blocks of the report."""
    labelled, total = result.clean_accuracy is not None, result.data[0].sets

    def cells(row: GuardResult) -> list[Cell]:
        name = row.name + " (chosen)" * row.chosen + " (unfinished)" * (row.finished_sets < total)
        clean = row.clean_accuracy if labelled else row.agreement
        cost = f"{number(row.cost, 2 if row.cost < 100 else 3)}x" if row.cost else MISSING
        certified = percent(len(row.certified_sets) / total)
        return [Marked(name, "good" if row.chosen else "plain"), percent(clean), certified, cost]

    facts = [("Model is held", _METHODS[result.method])]
    facts += [("Saved", f"{result.saved.path} ({result.chosen.name})")] if result.saved else []
    columns: list[str | Column] = [
        "guard",
        Column("clean accuracy" if labelled else "model's class", "observed"),
        Column("certified", "proved"),
        Column("time", "estimated"),
    ]
    unguarded: list[Cell] = ["none", percent(result.clean_accuracy if labelled else 1.0), MISSING, "1x"]
    planted = counted(result.chosen.count, "element")
    caption = (
        f"A certified set {'stays right' if labelled else 'keeps its class'} with {planted} added anywhere."
    )
    return [
        Facts(facts),
        Heading("Guards"),
        Table(columns, [unguarded, *map(cells, result.guards)], caption),
        Details("Assumptions", [Bullets(result.assumptions)]),
    ]
