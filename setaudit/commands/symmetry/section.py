"""The `symmetry` section of a report."""

from setaudit.commands.symmetry.result import (
    BI_LIPSCHITZ_EXPONENT,
    Family,
    Invariance,
    Ratios,
    Separation,
    SymmetryResult,
)
from setaudit.figures import MISSING, counted, lower, number, upper
from setaudit.report.document import (
    Block,
    Bullets,
    Cell,
    Column,
    Curves,
    Details,
    Facts,
    Heading,
    Marked,
    PointSets,
    Scatter,
    Series,
    SetChange,
    Table,
    Text,
    Tone,
)

_VERDICTS: dict[str, tuple[str, Tone]] = {
    "holds": ("yes", "good"),
    "broken": ("no", "bad"),
    "inconclusive": ("undecided", "warning"),
    "untested": ("not tested", "muted"),
}
_LISTED_SETS = 20


def section(result: SymmetryResult) -> list[Block]:
    blocks = _invariances(result)
    if result.separation is not None:
        blocks += _ratios(result, result.separation) + _exponents(result, result.separation)
    elif all(doubt.subject != "distortion" for doubt in result.doubts):
        needs = "needs a model that ignores permutations, translations and rotations"
        blocks.append(Text(f"Distortion and the Hölder exponent are not measured: that {needs}.", "muted"))
    if result.degenerate:
        listed = result.degenerate[:_LISTED_SETS]
        rows = [(str(one.set), number(one.c, 2), number(one.threshold, 2)) for one in listed]
        caption = f"The flattest {len(listed)} of {len(result.degenerate):,}."
        blocks.append(
            Details("Nearly degenerate sets", [Table(["set", "spread", "threshold"], rows, caption)])
        )
    return blocks


def _invariances(result: SymmetryResult) -> list[Block]:
    sets = counted(result.sets, "generated cloud" if result.generated else "set")
    caption = f"On {sets}, whose outputs are typically {number(result.output_spread, 3)} apart."
    if _has_other_features(result):
        moved = ", ".join(map(str, result.coordinates))
        caption += f" Motions act on features {moved}; --coordinates names others."
    change = Column("worst change", "observed")
    columns: list[str | Column] = ["symmetry", "invariant", change, "rounding", "trials", "set"]
    blocks: list[Block] = [
        Heading("Invariance"),
        Table(columns, [_invariance_row(one) for one in result.invariances], caption),
    ]
    changes = [
        SetChange(f"{one.name}: {number(one.change, 3)}", one.worst.points, one.worst.moved)
        for one in result.invariances
        if one.status == "broken" and one.name != "permutation" and one.worst is not None
    ]
    if changes:
        blocks.append(PointSets(title="The motions that move the output most", changes=changes))
    return blocks


def _invariance_row(found: Invariance) -> list[Cell]:
    text, tone = _VERDICTS[found.status]
    decided = found.status in ("holds", "broken")
    worst = found.worst if found.status == "broken" else None
    return [
        found.name,
        Marked(text, tone, found.evidence if decided else None),
        number(found.change, 3),
        number(found.allowance, 2),
        f"{found.trials:,}",
        MISSING if worst is None else f"{'near ' if worst.disturbed else ''}{worst.set}",
    ]


def _ratios(result: SymmetryResult, separation: Separation) -> list[Block]:
    scopes = (("between the sets", separation.between_sets), ("with families, search", separation.overall))
    rows = [_ratio_row(label, ratios) for label, ratios in scopes if ratios is not None]
    blocks: list[Block] = [Heading(f"Output distance over {separation.metric} distance", "observed")]
    if rows:
        blocks.append(Table(["pairs", "count", "smallest", "largest", "distortion"], rows))
        blocks.append(_scatter(separation))
    if (pair := separation.collision) is not None:
        apart = f"shapes at least {lower(pair.lower, 3)} apart"
        text = f"The search found {apart} whose outputs differ by {number(pair.output_distance, 3)}."
        change = SetChange("nearest collision", pair.x, pair.y, "one shape", "the other")
        blocks += [Text(text), PointSets(title="Different shapes with the closest outputs", changes=[change])]
    notes = _ratio_notes(result, separation)
    return [*blocks, Bullets(notes)] if notes else blocks


def _ratio_row(label: str, ratios: Ratios) -> list[Cell]:
    figures = [upper(ratios.min_ratio, 3), lower(ratios.max_ratio, 3), lower(ratios.distortion, 3)]
    return [label, f"{ratios.pairs:,}", *figures]


def _ratio_notes(result: SymmetryResult, separation: Separation) -> list[Cell]:
    notes: list[Cell] = []
    used = separation.between_sets.pairs if separation.between_sets else 0
    if separation.equal_size_pairs < result.sets * (result.sets - 1) // 2:
        notes.append("Only sets of equal size are compared.")
    if used < separation.equal_size_pairs:
        available = counted(separation.equal_size_pairs, "pair")
        notes.append(f"{used:,} of {available} were used: a seeded sample, without pairs of one shape.")
    if separation.overall is not None and not separation.overall.exact:
        notes.append("Some distances are only bracketed. Each figure takes the end that understates it.")
    if _has_other_features(result):
        notes.append("Here every point has the other features of the first element, so only shape varies.")
    if separation.float64:
        notes.append("The graph was evaluated in float64, to see below the runtime's rounding.")
    return notes


def _scatter(separation: Separation) -> Scatter:
    groups: dict[str, list[tuple[float, float]]] = {}
    for pair in separation.pairs:
        label = pair.source if pair.source in ("sets", "search") else "families"
        groups.setdefault(label, []).append((pair.distance, pair.output_distance))
    return Scatter(
        title="Every pair tried",
        x_label=f"{separation.metric} distance",
        y_label="output distance",
        series=[Series(label, [x for x, _ in dots], [y for _, y in dots]) for label, dots in groups.items()],
        log_x=True,
        log_y=True,
    )


def _exponents(result: SymmetryResult, separation: Separation) -> list[Block]:
    if not separation.families:
        return [Text("The Hölder exponent needs sets of at least 3 points.", "muted")]
    rows = [[one.name, one.description, _exponent(one)] for one in separation.families]
    caption = f"Output distance ~ distance^exponent, on {separation.size} points. About 1 is bi-Lipschitz."
    notes = [f"{one.name}: {one.reason}." for one in separation.families if one.reason]
    notes += [
        f"{one.name}: not counted, as no set is near it." for one in separation.families if not one.counted
    ]
    largest = MISSING if result.holder_exponent is None else f"{result.holder_exponent:.2f}"
    blocks: list[Block] = [
        Heading("Hölder exponent", "estimated"),
        Table(["family", "what happens", "exponent"], rows, caption),
        *([Bullets(notes)] if notes else []),
        Facts([("largest exponent", largest)]),
    ]
    series = [
        Series(one.name, one.distances, one.output_distances) for one in separation.families if one.distances
    ]
    if series:
        blocks.append(
            Curves(
                title="The exponent is the slope",
                x_label=f"{separation.metric} distance",
                y_label="output distance",
                series=series,
                log_x=True,
                log_y=True,
            )
        )
    return blocks


def _exponent(family: Family) -> Cell:
    if family.exponent is None:
        return MISSING
    return Marked(f"{family.exponent:.2f}", "good" if family.exponent <= BI_LIPSCHITZ_EXPONENT else "warning")


def _has_other_features(result: SymmetryResult) -> bool:
    return result.model is not None and len(result.coordinates) < result.model.dim
