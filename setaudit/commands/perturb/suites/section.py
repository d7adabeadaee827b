"""The suites in a report: their tables, plots and findings."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from setaudit.commands.perturb.result import PerturbResult, SuiteResult, SuiteRow
from setaudit.figures import number, percent
from setaudit.report.document import (
    Block,
    Bullets,
    Cell,
    Column,
    Curves,
    Details,
    Facts,
    Heading,
    HeatMap,
    Marked,
    PointSets,
    Series,
    SetChange,
    Table,
)
from setaudit.report.results import Finding

_SHOWN = 5
_NOTABLE, _SEVERE = 0.05, 0.25
"""Shares of the accuracy that a corruption has to take for a warning, and for a problem."""
_VERDICTS = {
    True: Marked("safe", "good"),
    False: Marked("not safe", "bad"),
    None: Marked("unknown", "warning"),
}
_SAFETY = {"soft": "infrared", "split": "collinear"}
_STEPS = {"soft": "share of the jet's momentum", "split": "angle between the parts, in jet radii"}
_MEASURES = {
    "accuracies": "accuracy",
    "errors": "RMS error",
    "flip_rates": "flip rate",
    "output_changes": "mean output change",
}
"""A table shows the first of these that the rows have."""


def blocks(result: PerturbResult) -> Iterator[Block]:
    """A heading for each suite that ran, with its rows."""
    for suite in (one for one in result.suites if one.rows):
        yield Heading(f"Suite {suite.suite}" + " (partial)" * (suite.status == "partial"), "observed")
        yield from _jets(suite) if suite.suite == "jets" else _corruptions(suite)
        if suite.notes:
            yield Bullets([Marked(note, "muted") for note in suite.notes])


def overview(suites: Sequence[SuiteResult]) -> list[Block]:
    """One line for each suite, for the summary of an audit."""
    rows: list[list[Cell]] = []
    for suite in suites:
        text = ", ".join(f"{row.name} {_VERDICTS[row.safe].text}" for row in suite.rows if row.sweep)
        if suite.mean_error is not None:
            worst = max(suite.rows, key=lambda row: row.mean_error or 0)
            text = (
                f"mean error {percent(suite.mean_error)}; worst is {worst.name}, {percent(worst.mean_error)}"
            )
        flawed = Marked(f"{suite.suite} ({suite.status})", "warning")
        rows.append([suite.suite if suite.status == "ran" else flawed, text])
    return [Table(["suite", Column("result", "observed")], rows)] if rows else []


def findings(result: PerturbResult) -> Iterator[Finding]:
    """What is unsafe, the worst corruption of each suite, and what did not run."""
    for suite in result.suites:
        for row in (one for one in suite.rows if one.sweep and not one.safe):
            if row.safe is None:
                text = f"Whether the model is {_SAFETY[row.name]} safe is not decided."
                yield Finding(severity="warning", evidence="observed", text=text, advice=row.reason or "")
                continue
            advice = (
                "Sum features of the direction alone, weighted by momentum. If other features scale with "
                "the momentum, name each with --momentum."
            )
            text = f"The model is not {_SAFETY[row.name]} safe. {row.reason}"
            yield Finding(severity="problem", evidence="observed", text=text, advice=advice)
        if suite.mean_error is not None and (clean := result.clean_accuracy):
            worst = max(suite.rows, key=lambda row: row.mean_error or 0)
            if (lost := 1 - (mean := float(np.mean(worst.accuracies))) / clean) >= _NOTABLE:
                yield Finding(
                    severity="problem" if lost >= _SEVERE else "warning",
                    evidence="observed",
                    text=f"In {suite.suite}, {worst.name} takes accuracy from {percent(clean)} to "
                    f"{percent(mean)} on average, and to {percent(min(worst.accuracies))} at worst.",
                    advice="Train on sets corrupted in this way, or check that real inputs never are.",
                )
        if suite.skipped:
            text = f"{suite.suite} leaves out {', '.join(one.name for one in suite.skipped)}."
            yield Finding(severity="warning", evidence="observed", text=text, advice=suite.skipped[0].reason)
        if suite.reason:
            text = f"{suite.suite} {'could not run' if suite.status == 'skipped' else 'is incomplete'}."
            yield Finding(severity="warning", evidence="observed", text=text, advice=suite.reason)


def _corruptions(suite: SuiteResult) -> Iterator[Block]:
    key = next(one for one in _MEASURES if all(getattr(row, one) for row in suite.rows))
    rates = key in ("accuracies", "flip_rates")
    write: Callable[[float | None], str] = percent if rates else lambda value: number(value, 3)
    values = {row.name: np.array(getattr(row, key), dtype=np.float64) for row in suite.rows}
    harm = {
        name: np.nan_to_num(-one if key == "accuracies" else one, nan=np.inf) for name, one in values.items()
    }
    names = sorted(values, key=lambda name: -harm[name].mean())
    facts = [("Mean error", percent(suite.mean_error))] * (suite.mean_error is not None)
    if suite.mce is not None:
        facts.append(
            ("mCE", f"{number(suite.mce, 3)} (relative {number(suite.relative_mce, 3)}; DGCNN has 1)")
        )
    yield from [Facts(facts)] * bool(facts)
    severities, mious = (
        [str(one) for one in range(1, 6)],
        {row.name: row.mious for row in suite.rows if row.mious},
    )
    header = ["corruption", *severities, "mean", *["mean mIoU"] * bool(mious)]
    rows = [[name, *map(write, (*values[name], values[name].mean()))] for name in names]
    rows = [[*row, percent(float(np.mean(mious[row[0]])))] for row in rows] if mious else rows
    rest = f" These are the worst {_SHOWN} of {len(rows)}." * (len(rows) > _SHOWN)
    yield Table(header, rows[:_SHOWN], f"The {_MEASURES[key]} at each severity.{rest}")
    if rest:
        yield Details("The other corruptions", [Table(header, rows[_SHOWN:])])
    yield HeatMap(
        title=f"The {_MEASURES[key]} under {suite.suite}",
        x_label="severity",
        columns=severities,
        rows=names,
        values=[harm[name].tolist() for name in names],
        texts=[row[1:6] for row in rows],
    )


def _jets(suite: SuiteResult) -> Iterator[Block]:
    def line(row: SuiteRow) -> list[Cell]:
        limit = row.sweep[-1]
        largest = "not finite" if limit.max is None else number(limit.max, 2)
        figures = [number(limit.median, 2), largest, number(row.tolerance, 2), percent(limit.flip_rate)]
        return [row.name, _VERDICTS[row.safe], *figures, number(row.slope and round(row.slope, 2))]

    yield Table(
        ["test", "verdict", "median", "largest", "rounding", "flipped", "slope"],
        [line(row) for row in suite.rows],
        "The change of the output at the limit, and its log-log slope on the way there.",
    )
    for row in suite.rows:
        steps = [one for one in row.sweep if one.size >= 1e-6]
        sizes = [one.size for one in steps]
        series = [Series(key, sizes, [getattr(one, key) for one in steps]) for key in ("max", "median")]
        series.append(Series("rounding", sizes, [row.tolerance] * len(sizes), "estimated"))
        title = f"{_SAFETY[row.name].capitalize()} safety"
        yield Curves(
            title=title,
            x_label=_STEPS[row.name],
            y_label="output change",
            series=series,
            log_x=True,
            log_y=True,
        )
    examples = [(row.name, row.counterexample) for row in suite.rows if row.counterexample]
    if examples:
        changes = [SetChange(f"{name}, set {one.set}", one.before, one.after) for name, one in examples]
        yield PointSets(title="Counterexample", changes=changes)
