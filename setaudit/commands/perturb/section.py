"""The section of `perturb`."""

from collections.abc import Callable, Iterator, Sequence

from setaudit.commands.perturb.findings import most_damaging
from setaudit.commands.perturb.result import AttackResult, FragileSet, Interval, PerturbResult, Summary
from setaudit.figures import MISSING, counted, lower, number, percent, upper
from setaudit.proofs.proof import METRIC_NAMES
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
    Series,
    SetChange,
    Table,
)

_SHOWN = 5


def section(result: PerturbResult) -> list[Block]:
    ran = [attack for attack in result.attacks if attack.status != "skipped"]
    blocks: list[Block] = [Facts(list(_facts(result)))]
    if result.task == "classification":
        blocks += [
            Heading("Predictions"),
            _predictions(result),
            *_reasons(ran, lambda one: one.certificate_reason),
        ]
    blocks += [*_curves(result)]
    if ran:
        blocks += [Heading("Output change"), _changes(ran), *_reasons(ran, lambda one: one.allowance_reason)]
    if worst := most_damaging(ran):
        blocks += _worst(worst, _namer(worst))
    return [*blocks, Details("Methods, distances and assumptions", list(_details(result, ran)))]


def _facts(result: PerturbResult) -> Iterator[tuple[str, Cell]]:
    yield "Task", result.task
    if result.misclassified is not None:
        wrong = counted(result.misclassified, "set")
        yield "Clean accuracy", f"{percent(result.clean_accuracy)} ({wrong} wrong before any attack)"
    if radius := result.certified_radius:
        text = f"median {lower(radius.median, 3)}, largest {lower(radius.max, 3)}"
        yield "Certified radius", Marked(text, evidence="proved")
    if saved := result.saved:
        accuracy = "" if saved.accuracy is None else f", accuracy {percent(saved.accuracy)}"
        yield "Saved", f"{saved.path} ({saved.attack}{accuracy})"


def _name(attack: AttackResult) -> str:
    budget = (
        f"eps {attack.eps:g}" if attack.eps is not None else f"count {attack.count}" if attack.count else ""
    )
    return f"{attack.attack} {budget}".strip()


def _interval(interval: Interval | None) -> str:
    return f"{100 * interval[0]:.1f}-{100 * interval[1]:.1f}%" if interval else MISSING


def _predictions(result: PerturbResult) -> Table:
    labelled = result.clean_accuracy is not None
    columns: dict[str | Column, Callable[[AttackResult], str]] = {"attack": _name}
    if labelled:
        columns[Column("accuracy", "observed")] = lambda one: percent(one.accuracy)
        columns[Column("95% interval", "estimated")] = lambda one: _interval(one.accuracy_interval)
    columns[Column("flipped", "observed")] = lambda one: percent(one.flip_rate)
    if not labelled:
        columns[Column("95% interval", "estimated")] = lambda one: _interval(one.flip_rate_interval)
    columns[Column("certified", "proved")] = lambda one: percent(_certified(one))
    if not any(attack.flip_rate_interval for attack in result.attacks):
        del columns[Column("95% interval", "estimated")]
    rows: list[list[Cell]] = [[cell(attack) for cell in columns.values()] for attack in result.attacks]
    for row, attack in zip(rows, result.attacks, strict=True):
        if attack.status != "ran":
            row[0] = Marked(f"{_name(attack)} ({attack.status})", "warning")
    outcome = "stays right" if labelled else "keeps its prediction"
    return Table(
        list(columns), rows, f"A certified set {outcome} under any change within the attack's budget."
    )


def _certified(attack: AttackResult) -> float | None:
    return attack.certified_rate if attack.certified_accuracy is None else attack.certified_accuracy


def _reasons(attacks: Sequence[AttackResult], reason_of: Callable[[AttackResult], str | None]) -> list[Block]:
    """Each reason once, with the attacks that it applies to."""
    names: dict[str, dict[str, None]] = {}
    for attack in attacks:
        if reason := reason_of(attack):
            names.setdefault(reason, {})[attack.attack] = None
    items = [Marked(f"{', '.join(these)}: {reason}", "muted") for reason, these in names.items()]
    return [Bullets(items)] if items else []


def _changes(attacks: Sequence[AttackResult]) -> Table:
    columns: list[str | Column] = ["attack", Column("mean", "observed"), Column("largest", "observed")]
    columns += [Column("allowed mean", "proved"), Column("allowed largest", "proved")]
    has_errors = any(attack.clean_error is not None for attack in attacks)
    rows = []
    for attack in attacks:
        row = [_name(attack), *_mean_and_max(attack.output_change, number)]
        row += _mean_and_max(attack.allowed_change, upper)
        rows.append([*row, number(attack.error, 3)] if has_errors else row)
    caption = "Euclidean change of the output; allowed is a Lipschitz bound times the attack's set distance."
    if has_errors:
        columns.append(Column("RMS error", "observed"))
        caption += f" The clean RMS error is {number(attacks[0].clean_error, 3)}."
    return Table(columns, rows, caption)


def _mean_and_max(summary: Summary | None, write: Callable[[float, int], str]) -> list[str]:
    return [write(summary.mean, 3), write(summary.max, 3)] if summary else [MISSING, MISSING]


def _curves(result: PerturbResult) -> Iterator[Block]:
    """Each attack with several budgets, from the clean data at budget 0."""
    for name in dict.fromkeys(attack.attack for attack in result.attacks):
        rows = [one for one in result.attacks if one.attack == name and one.status != "skipped"]
        if len(rows) < 2:
            continue
        x = [0.0, *(one.count if one.eps is None else one.eps for one in rows)]
        label, clean = "accuracy", result.clean_accuracy
        attacked = [one.accuracy for one in rows]
        if result.task != "classification":
            label, clean = "mean output change", 0.0
            attacked = [one.output_change.mean if one.output_change else None for one in rows]
        elif clean is None:
            label, clean, attacked = "predictions kept", 1.0, [1 - (one.flip_rate or 0) for one in rows]
        series = [Series("attacked", x, [clean, *attacked], "observed")]
        if any(_certified(one) is not None for one in rows):
            series.append(Series("certified", x, [clean, *map(_certified, rows)], "proved"))
        yield Curves(
            title=f"{label.capitalize()} under {name}",
            x_label="count" if rows[0].eps is None else "eps",
            y_label=label,
            series=series,
            percent_y=result.task == "classification",
        )


def _namer(attack: AttackResult) -> Callable[[int | None], str]:
    names = {one.label: one.name for one in attack.classes}
    return lambda label: "not finite" if label is None else names.get(label, str(label))


def _worst(attack: AttackResult, name: Callable[[int | None], str]) -> Iterator[Block]:
    if attack.fragile:
        yield Heading(f"Most fragile sets under {_name(attack)}", "observed")
        yield _fragile(attack.fragile[:_SHOWN], name)
    if attack.counterexamples:
        changes = [
            SetChange(f"set {one.set}", one.before, one.after)
            if one.prediction is None
            else SetChange(
                f"set {one.set}",
                one.before,
                one.after,
                f"before: {name(one.prediction)}",
                f"after: {name(one.attacked_prediction)}",
            )
            for one in attack.counterexamples
        ]
        yield PointSets(title=f"The worst sets under {_name(attack)}", changes=changes)
    hit = [one for one in attack.classes if one.accuracy < one.clean_accuracy]
    if hit and len(attack.classes) > 1:
        hit.sort(key=lambda one: (one.accuracy - one.clean_accuracy, -one.sets))
        yield Heading(f"Classes that lose most under {_name(attack)}", "observed")
        rows = [
            [one.name, f"{one.sets:,}", percent(one.clean_accuracy), percent(one.accuracy)] for one in hit
        ]
        yield Table(["class", "sets", "clean", "attacked"], rows[:_SHOWN])
        if rows[_SHOWN:]:
            yield Details(
                "The other classes that lose", [Table(["class", "sets", "clean", "attacked"], rows[_SHOWN:])]
            )


def _fragile(sets: Sequence[FragileSet], name: Callable[[int | None], str]) -> Table:
    if sets[0].prediction is None:
        return Table(["set", "output change"], [[str(one.set), number(one.output_change, 3)] for one in sets])
    rows = [
        [str(one.set), name(one.prediction), name(one.attacked_prediction), number(one.output_change, 3)]
        for one in sets
    ]
    return Table(["set", "before", "after", "output change"], rows)


def _details(result: PerturbResult, attacks: Sequence[AttackResult]) -> Iterator[Block]:
    yield Bullets([_method(attack) for attack in attacks])
    compared = [(attack, one) for attack in attacks for one in attack.class_distances]
    if compared:
        first = compared[0][1]
        yield Table(
            ["attack", *(Column(title, "estimated") for title in ("moved by", "within class", "difference"))],
            [
                [
                    _name(attack),
                    *(number(value, 3) for value in (one.perturbation, one.within_class, one.difference)),
                ]
                for attack, one in compared
            ],
            f"Mean {METRIC_NAMES[first.metric]} distance from a set to its attacked form, "
            f"and to others of its class, on {counted(first.sets, 'set')}.",
        )
    if result.assumptions:
        yield Bullets(result.assumptions)


def _method(attack: AttackResult) -> str:
    draws = f", {counted(attack.repeats, 'draw')}" if attack.repeats > 1 else ""
    covers = f" The certificate holds if {attack.certificate}." if attack.certificate else ""
    return f"{_name(attack)}: {attack.method}{draws}.{covers}"
