"""The report of `shift`."""

from collections.abc import Iterator, Sequence

from setaudit.commands.shift.result import GroundMetric, Group, Shift, ShiftResult
from setaudit.figures import lower, number, percent, upper
from setaudit.report.document import Block, Bullets, Column, Heading, Scatter, Series, Table, Text
from setaudit.report.results import Evidence


def section(result: ShiftResult) -> list[Block]:
    blocks: list[Block] = [Bullets(result.notes)] if result.notes else []
    for ground in result.metrics:
        shifts = [one for one in result.shifts if one.metric == ground.metric]
        blocks += [Heading(f"Wasserstein distance over {ground.metric}"), _table(result, shifts)]
        blocks += _reading(ground, shifts)
        if result.probability and not any(one.reached_sets for one in shifts):
            blocks += _theorem(result.probability, ground, shifts)
        elif ground.upper is None:
            blocks.append(Text(f"No {ground.metric} bound covers these sets. {ground.reason}", "muted"))
    return blocks


def _evidence(shifts: Sequence[Shift]) -> Evidence:
    return "observed" if all(one.exact for one in shifts) else "estimated"


def _table(result: ShiftResult, shifts: Sequence[Shift]) -> Table:
    columns: list[str | Column] = ["", "sets", "sizes", Column("distance", _evidence(shifts))]
    rows = [[*_described(result.source), "-", percent(result.source.accuracy), "-"]]
    for target, shift in zip(result.targets, shifts, strict=True):
        span = f"{lower(shift.lower)}-{upper(shift.wasserstein)}"
        distance = number(shift.wasserstein) if shift.exact or shift.reached_sets else span
        rows.append([*_described(target), distance, percent(shift.accuracy), percent(shift.accuracy_drop)])
    rows[0][0] += " (source)"
    if any(group.accuracy is not None for group in (result.source, *result.targets)):
        columns += [Column("accuracy", "observed"), Column("drop", "observed")]
    return Table(columns, [row[: len(columns)] for row in rows])


def _described(group: Group) -> list[str]:
    sizes = sorted({group.min_size, group.max_size})
    return [group.name, f"{group.sets:,}", "-".join(f"{size:,}" for size in sizes)]


def _reading(ground: GroundMetric, shifts: Sequence[Shift]) -> Iterator[Block]:
    labelled = [one for one in shifts if one.accuracy_drop is not None and not one.reached_sets]
    remarks = []
    if ground.noise_floor is not None:
        remarks.append(
            f"Noise floor: two random halves of the source lie {number(ground.noise_floor)} apart. "
            "Fewer sets lie further apart by chance."
        )
    if ground.pearson is not None:
        remarks.append(
            f"Over {len(labelled)} targets, distance and drop have r = {number(ground.pearson, 2)}."
        )
    if any(one.reached_sets for one in shifts):
        remarks.append("Distances between the samples that the time limit allowed tend to be too large.")
    elif not all(one.exact for one in shifts):
        remarks.append("Some set distances are inexact. The true distance is proved to lie in each range.")
    if remarks:
        yield Bullets(remarks)
    if len(labelled) > 1:
        drops = [100 * (one.accuracy_drop or 0.0) for one in labelled]
        yield Scatter(
            title=f"Accuracy drop against shift ({ground.metric})",
            x_label="Wasserstein distance from the source",
            y_label="accuracy drop (points)",
            series=[Series("targets", [one.wasserstein for one in labelled], drops, _evidence(shifts))],
            point_labels=[one.target for one in labelled],
        )


def _theorem(probability: str, ground: GroundMetric, shifts: Sequence[Shift]) -> Iterator[Block]:
    yield Heading("Target error <= source error + 2 L W + lambda")
    terms = {one.target: one.error_bound for one in shifts if one.error_bound}
    if not terms:
        yield Text(f"There is no L: no {ground.metric} bound covers these sets. {ground.reason}")
        return
    columns = [
        Column("source error", "observed"),
        Column("2 L W", "proved"),
        Column("their sum"),
        Column("target error", "observed"),
    ]
    rows = [
        [
            name,
            number(one.source_error, 3),
            upper(one.shift_term),
            upper(one.known_terms),
            number(one.target_error, 3),
        ]
        for name, one in terms.items()
    ]
    yield Table(["", *columns], rows)
    remarks = [
        f"An error is the mean of |p - label|, where p is {probability}. "
        f"L = {upper(next(iter(terms.values())).lipschitz)} is a proved constant of p.",
        *(f"L assumes: {assumption}" for assumption in ground.assumptions),
        "Lambda, the least combined error of any L-Lipschitz classifier, is unknown. "
        "So the sum alone is no guarantee.",
    ]
    vacuous = [name for name, one in terms.items() if one.vacuous]
    if vacuous:
        which = "every target" if len(vacuous) == len(terms) > 1 else ", ".join(vacuous)
        remarks.append(f"For {which} the bound exceeds 1, so it says nothing.")
    yield Bullets(remarks)
