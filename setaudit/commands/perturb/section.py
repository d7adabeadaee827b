"""The section of `perturb`."""

from collections.abc import Callable, Iterator, Sequence

from setaudit.commands.gates import assuming
from setaudit.commands.perturb.findings import most_damaging
from setaudit.commands.perturb.result import AttackResult, FragileSet, PerturbResult, Span, Summary
from setaudit.commands.perturb.statistics import roc_curve
from setaudit.commands.perturb.suites import section as suites
from setaudit.distances.metric import Metric
from setaudit.figures import MISSING, counted, lower, number, percent, upper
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
    """The blocks of the report."""
    ran = [attack for attack in result.attacks if attack.status != "skipped"]
    blocks: list[Block] = [Facts(list(_facts(result)))]
    if result.attacks and result.task in ("classification", "segmentation"):
        blocks += [
            Heading("Predictions"),
            _predictions(result),
            *_reasons(ran, lambda one: one.certificate_reason),
        ]
    blocks += [*_ranking(result, ran), *_errors(ran), *_curves(result)]
    if ran and result.task != "segmentation":
        blocks += [Heading("Output change"), _changes(ran)]
        blocks += _reasons(
            ran, lambda one: one.change_reason or (None if one.certified_change else one.allowance_reason)
        )
    blocks += suites.blocks(result)
    if grounds := [*_grounds(result, ran)]:
        blocks += [Heading("What these figures rest on"), Bullets(grounds)]
    if worst := most_damaging(ran):
        blocks += _worst(worst, _namer(worst))
    return blocks + [Details("Draws, distances and assumptions", list(_details(result, ran)))] * bool(ran)


def _facts(result: PerturbResult) -> Iterator[tuple[str, Cell]]:
    threshold = result.settings.get("threshold")
    yield "Task", result.task + ("" if threshold is None else f", class 1 above {threshold:g}")
    if result.clean_accuracy is not None:
        wrong = result.misclassified
        about = "of the elements" if wrong is None else f"({counted(wrong, 'set')} wrong before any attack)"
        yield "Clean accuracy", f"{percent(result.clean_accuracy)} {about}"
        if miou := next((one.clean_miou for one in result.attacks if one.clean_miou is not None), None):
            yield "Clean mIoU", percent(miou)
        yield "On unseen sets", Marked(_interval(result.population_interval), evidence="estimated")
    if (own := result.randomness) and own.output_change:
        flips = "" if own.flip_rate is None else f"{percent(own.flip_rate)} flipped, "
        text = f"{flips}mean output change {number(own.output_change.mean, 3)}, with no attack"
        yield "Own randomness", Marked(text, evidence="observed")
    if len(result.attacked_inputs) > 1:
        yield "Attacked inputs", ", ".join(result.attacked_inputs)
    if radius := result.certified_radius:
        text = f"median {lower(radius.median, 3)}, largest {lower(radius.max, 3)}"
        yield "Certified radius", Marked(text, evidence="proved")
    if saved := result.saved:
        accuracy = "" if saved.accuracy is None else f", accuracy {percent(saved.accuracy)}"
        yield "Saved", f"{saved.path} ({saved.attack}{accuracy})"


def _name(attack: AttackResult) -> str:
    budgets = {"eps": attack.eps, "count": attack.count, "angle": attack.angle}
    name = " ".join([attack.attack, *(f"{key} {one:g}" for key, one in budgets.items() if one is not None)])
    return f"{name} on {attack.input}" if attack.input else name


def _grounds(result: PerturbResult, ran: Sequence[AttackResult]) -> Iterator[Cell]:
    """How each search worked and what the proofs assume. These are never folded away."""
    yield from _by_attack(ran, lambda one: f"{one.method}." if one.searched else None)
    yield from result.caveats
    conditions = dict.fromkeys(one for attack in ran for one in attack.conditions)
    yield from assuming([*conditions | dict.fromkeys(one for one in result.assumptions if one[:1].islower())])


def _interval(interval: Span | None) -> str:
    return f"{100 * interval[0]:.1f}-{100 * interval[1]:.1f}%" if interval else MISSING


def _predictions(result: PerturbResult) -> Table:
    labelled = result.clean_accuracy is not None
    columns: dict[str | Column, Callable[[AttackResult], str]] = {"attack": _name}
    if labelled:
        columns[Column("accuracy", "observed")] = lambda one: percent(one.accuracy)
        columns[Column("on unseen sets", "estimated")] = lambda one: _interval(one.population_interval)
    columns[Column("flipped", "observed")] = lambda one: percent(one.flip_rate)
    columns[Column("certified", "proved")] = lambda one: percent(one.certified)
    if result.task == "segmentation" and labelled:
        columns[Column("mIoU", "observed")] = lambda one: percent(one.miou)
    rows: list[list[Cell]] = [[cell(attack) for cell in columns.values()] for attack in result.attacks]
    for row, attack in zip(rows, result.attacks, strict=True):
        if attack.status != "ran" or attack.doubts:
            flaw = "unreliable" if attack.status == "ran" else attack.status
            row[0] = Marked(f"{_name(attack)} ({flaw})", "warning")
    outcome = "stays right" if labelled else "keeps its prediction"
    caption = f"A certified set {outcome} under any change within the attack's budget."
    if result.task == "segmentation":
        caption = f"Shares of the original elements that remain. {caption.replace(' set ', ' element ')}"
    return Table(list(columns), rows, caption + " Intervals are at 95% confidence." * labelled)


def _ranking(result: PerturbResult, ran: Sequence[AttackResult]) -> Iterator[Block]:
    if not ran or ran[0].clean_auc is None:
        return
    figures = [("none", ran[0].clean_auc, ran[0].clean_rejection, None)]
    figures += [(_name(one), one.auc or 0.0, one.rejection, one.certified_auc) for one in ran]  # type: ignore[misc]
    beyond = f"over {ran[0].classes[0].sets:,}"
    yield Heading("Separation of the two classes")
    yield Table(
        ["attack", Column("AUC", "observed"), Column("rejection", "observed"), Column("least AUC", "proved")],
        [
            [name, number(auc), number(rejection, 3) if rejection else beyond, lower(proved)]
            for name, auc, rejection, proved in figures
        ],
        f"Rejection is 1 over the share of class 0 that passes when {percent(result.settings['efficiency'])} "
        "of class 1 does.",
    )
    worst = sorted((one for one in ran if one.by_set), key=lambda one: one.auc or 0.0)[: _SHOWN - 1]
    curves = [("clean", one.by_set["clean_signal"], one.by_set["positive"]) for one in worst[:1]]
    curves += [(_name(one), one.by_set["signal"][0], one.by_set["positive"]) for one in worst]
    yield Curves(
        title="ROC curve",
        x_label="share of class 0 that passes",
        y_label="share of class 1 that passes",
        series=[Series(name, *roc_curve(*scores)) for name, *scores in curves],
        markers=False,
    )


def _errors(ran: Sequence[AttackResult]) -> Iterator[Block]:
    if not ran or not ran[0].targets:
        return
    figures = [("none", one.target, one.clean_mae, one.clean_rmse) for one in ran[0].targets]
    figures += [(_name(attack), one.target, one.mae, one.rmse) for attack in ran for one in attack.targets]
    rows = [[name, str(target), number(mae, 3), number(rmse, 3)] for name, target, mae, rmse in figures]
    table = Table(["attack", "target", "MAE", "RMSE"], rows)
    yield Heading("Error of each target", "observed")
    yield table if len(ran[0].targets) <= _SHOWN else Details(counted(len(ran[0].targets), "target"), [table])


def _by_attack(attacks: Sequence[AttackResult], text_of: Callable[[AttackResult], str | None]) -> list[str]:
    """Each text once, with the attacks that it applies to."""
    names: dict[str, dict[str, None]] = {}
    for attack in attacks:
        if text := text_of(attack):
            names.setdefault(text, {})[attack.attack] = None
    return [f"{', '.join(these)}: {text}" for text, these in names.items()]


def _reasons(attacks: Sequence[AttackResult], reason_of: Callable[[AttackResult], str | None]) -> list[Block]:
    items = [Marked(text, "muted") for text in _by_attack(attacks, reason_of)]
    return [Bullets(items)] if items else []


def _changes(attacks: Sequence[AttackResult]) -> Table:
    columns: list[str | Column] = ["attack", Column("mean", "observed"), Column("largest", "observed")]
    certified = any(attack.certified_change for attack in attacks)
    bound = "certified" if certified else "allowed"
    columns += [Column(f"{bound} mean", "proved"), Column(f"{bound} largest", "proved")]
    has_errors = any(attack.clean_error is not None for attack in attacks)
    rows = []
    for attack in attacks:
        row = [_name(attack), *_mean_and_max(attack.output_change, number)]
        row += _mean_and_max(attack.certified_change if certified else attack.allowed_change, upper)
        rows.append([*row, number(attack.error, 3), upper(attack.certified_error, 3)] if has_errors else row)
    caption = "Euclidean change of the output; allowed is a Lipschitz bound times the attack's set distance."
    if certified:
        caption = "Euclidean change of the output. No change within the budget exceeds the certified one."
    if has_errors:
        columns += [Column("RMS error", "observed"), Column("at most", "proved")]
        caption += f" The clean RMS error is {number(attacks[0].clean_error, 3)}."
    return Table(columns, rows, caption)


def _mean_and_max(summary: Summary | None, write: Callable[[float, int], str]) -> list[str]:
    return [write(summary.mean, 3), write(summary.max, 3)] if summary else [MISSING, MISSING]


def _curves(result: PerturbResult) -> Iterator[Block]:
    """Each attack with several budgets, from the clean data at budget 0."""
    classifies = result.task in ("classification", "segmentation")
    for name in dict.fromkeys(attack.attack for attack in result.attacks):
        rows = [one for one in result.attacks if one.attack == name and one.output_change and not one.input]
        if len(rows) < 2:
            continue
        x = [0.0, *(one.count if one.eps is None else one.eps for one in rows)]
        label, clean = "accuracy", result.clean_accuracy
        attacked = [one.accuracy for one in rows]
        if not classifies:
            label, clean = "mean output change", 0.0
            attacked = [one.output_change.mean if one.output_change else None for one in rows]
        elif clean is None:
            label, clean, attacked = "predictions kept", 1.0, [1 - (one.flip_rate or 0) for one in rows]
        series = [Series("attacked", x, [clean, *attacked], "observed")]
        if any(one.certified is not None for one in rows):
            series.append(Series("certified", x, [clean, *(one.certified for one in rows)], "proved"))
        yield Curves(
            title=f"{label.capitalize()} under {name}",
            x_label="count" if rows[0].eps is None else "eps",
            y_label=label,
            series=series,
            percent_y=classifies,
        )


def _namer(attack: AttackResult) -> Callable[[int | None], str]:
    names = {one.label: one.name for one in attack.classes}
    return lambda label: "not finite" if label is None else names.get(label, str(label))


def _worst(attack: AttackResult, name: Callable[[int | None], str]) -> Iterator[Block]:
    if attack.fragile:
        yield Heading(f"Most fragile sets under {_name(attack)}", "observed")
        yield _fragile(attack.fragile[:_SHOWN], name)
    if attack.segmented:
        yield PointSets(title=f"The worst set under {_name(attack)}", changes=[attack.segmented])
    elif attack.counterexamples:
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
        header = ["class", "sets" if attack.miou is None else "elements", "clean", "attacked"]
        hit.sort(key=lambda one: (one.accuracy - one.clean_accuracy, -one.sets))
        yield Heading(f"Classes that lose most under {_name(attack)}", "observed")
        rows = [
            [one.name, f"{one.sets:,}", percent(one.clean_accuracy), percent(one.accuracy)] for one in hit
        ]
        yield Table(header, rows[:_SHOWN])
        if rows[_SHOWN:]:
            yield Details("The other classes that lose", [Table(header, rows[_SHOWN:])])


def _fragile(sets: Sequence[FragileSet], name: Callable[[int | None], str]) -> Table:
    if sets[0].flipped_elements is not None:
        return Table(
            ["set", "elements flipped"], [[str(one.set), f"{one.flipped_elements:,}"] for one in sets]
        )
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
            f"Mean {Metric(first.metric).label} distance from a set to its attacked form, "
            f"and to others of its class, on {counted(first.sets, 'set')}.",
        )
    if general := [one for one in result.assumptions if not one[:1].islower()]:
        yield Bullets(general)


def _method(attack: AttackResult) -> str:
    draws = f", {counted(attack.repeats, 'draw')}" if attack.repeats > 1 else ""
    if interval := attack.accuracy_interval or attack.flip_rate_interval:
        figure = "accuracy" if attack.accuracy_interval else "flip rate"
        draws += f"; over all draws, the {figure} on these sets is {_interval(interval)} (estimated)"
    covers = f" The certificate holds if {attack.certificate}." if attack.certificate else ""
    return f"{_name(attack)}: {attack.method}{draws}.{covers}"
