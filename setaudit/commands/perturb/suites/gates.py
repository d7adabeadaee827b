"""The suites' figures with what they rest on, for the gates and for a baseline."""

from collections.abc import Iterator
from dataclasses import replace

from setaudit.commands.gates import UNMEASURED, Figure, Tracked, judge
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.result import PerturbResult, SuiteResult, SuiteRow
from setaudit.doubts import Doubt
from setaudit.report.results import Gate

_KEY = "max-corruption-error"
_NO_LABELS = "The error needs class scores, and DATA with their labels."


def gates_of(result: PerturbResult, options: PerturbOptions) -> Iterator[Gate]:
    """A bare limit is on each suite's mean error. A corruption has a gate only if a limit names it."""
    limits, errors = options.corruption_limits(), dict(_errors(result))
    suites = [one.suite for one in result.suites if one.suite != "jets"]
    if suites and "" in limits:
        limits = dict.fromkeys(suites, limits.pop("")) | limits
    for name, limit in limits.items():
        why = f"{UNMEASURED} {name or 'a corruption'}. Run it with --suite, or drop its limit."
        gate = _KEY if [name] in ([""], suites) else f"{_KEY}:{name}"
        yield judge(result, gate, errors.get(name, Figure(missing=why)), limit)
    if options.require_safe:
        jets = next((one for one in result.suites if one.suite == "jets"), None)
        for row in jets.rows if jets else ():
            yield judge(result, f"require-safe:{row.name}", _safety(result, jets, row))  # type: ignore[arg-type]
        if not (jets and jets.rows):
            why = f"jets could not run. {jets.reason}" if jets else f"{UNMEASURED} jets. Add --suite jets."
            yield judge(result, "require-safe", Figure(missing=why))


def tracked(result: PerturbResult) -> Iterator[Tracked]:
    """The mean error of each suite and corruption, and the safety of jets."""
    for suite in result.suites:
        if suite.suite == "jets":
            for row in suite.rows:
                figure = replace(
                    _safety(result, suite, row), value=None if row.safe is None else float(row.safe)
                )
                yield Tracked(
                    f"jets {row.name} safe", replace(figure, holds="", breach=""), "property", False
                )
            continue
        # A corruption that the approved model ran, and this one skips, leaves its own figure undecided.
        yield Tracked(
            f"{suite.suite} mean error", _error(result, suite, suite.suite, suite.mean_error), "rate"
        )
        for row in suite.rows:
            yield Tracked(
                f"{suite.suite} {row.name} error", _error(result, suite, row.name, row.mean_error), "rate"
            )


def _errors(result: PerturbResult) -> Iterator[tuple[str, Figure]]:
    """Each figure by the name that a limit has for it."""
    for suite in result.suites:
        whole = _error(result, suite, suite.suite, suite.mean_error)
        if suite.skipped:
            text = f"It leaves out {', '.join(one.name for one in suite.skipped)}, which could not run."
            remedy = f"Limit those that ran, as in --{_KEY} {suite.rows[0].name}=LIMIT."
            doubt = Doubt(subject="coverage", text=text, remedy=remedy, withholds="pass")
            whole = replace(whole, doubts=(*whole.doubts, doubt))
        yield suite.suite, whole
        for left in suite.skipped:
            yield left.name, Figure(missing=f"{left.name} could not run. {left.reason}")
        for row in suite.rows:
            yield row.name, _error(result, suite, row.name, row.mean_error)
            for severity, accuracy in enumerate(row.accuracies, 1):
                figure = _error(result, suite, "", round(1 - accuracy, 12))
                yield f"{row.name}:{severity}", replace(figure, what=f"the error under {row.name}:{severity}")


def _error(result: PerturbResult, suite: SuiteResult, name: str, value: float | None) -> Figure:
    """A figure from a sample of the sets decides nothing about them all. Corruptions ignore the box."""
    late = [Doubt(subject="coverage", text=suite.reason or "")] * bool(suite.finished_sets)
    return Figure(
        what=f"the mean error under {name}",
        value=value if value is None else round(value, 12),
        missing=f"{suite.suite} could not run. {suite.reason}" if suite.status == "skipped" else _NO_LABELS,
        conditions=result.caveats,
        doubts=(*(one for one in result.doubts if one.subject != "box"), *late),
        uses_labels=True,
    )


def _safety(result: PerturbResult, suite: SuiteResult, row: SuiteRow) -> Figure:
    """One counterexample fails, however few jets were tested. What the output means plays no part."""
    doubts = [replace(one, withholds="pass") for one in result.doubts if one.subject == "coverage"]
    if suite.status != "ran":
        doubts.append(Doubt(subject="coverage", text=suite.reason or "", withholds="pass"))
    return Figure(
        holds=f"{row.reason} This is observed, not proved." if row.safe else "",
        breach=(row.reason or "It is not safe.") if row.safe is False else "",
        missing=row.reason or "",
        conditions=(*suite.notes, *result.caveats),
        doubts=tuple(doubts),
    )
