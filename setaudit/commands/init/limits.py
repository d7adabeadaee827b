"""Chooses the gates, and sets each a margin beyond today's figure.

A gate is left out if it would not pass today, or if its limit could never be crossed.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.bound.result import BoundResult
from setaudit.commands.gates import judge
from setaudit.commands.init.margins import (
    Largest,
    Mean,
    Reciprocal,
    RootMeanSquare,
    Share,
    Variation,
    bootstrap_variance,
)
from setaudit.commands.init.options import InitOptions
from setaudit.commands.init.result import Limit
from setaudit.commands.perturb.gates import tracked
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.commands.perturb.statistics import auc, false_positive_rate, mean_iou
from setaudit.commands.probe.result import ProbeResult
from setaudit.commands.shift.result import ShiftResult
from setaudit.figures import rounded
from setaudit.options.build import build_options
from setaudit.options.commands import COMMANDS, options_of
from setaudit.report.results import Evidence

FALSE_ALARMS = 0.01
"""The share of an unchanged model's audits that may fail. Half goes to the attacks' main gates."""
_LOOSEST = 100
"""A proved change that is this many times the observed one measures the proof, and not the model."""
_LEAST_MARGIN = 0.25
"""For bounds, ratios and distances, which retraining moves even where sampling does not."""


@dataclass(frozen=True)
class Candidate:
    """A figure that could have a gate."""

    table: str
    key: str
    subject: str | None
    spread: Variation
    main: bool = False
    evidence: Evidence = "observed"
    reach: float | None = None
    """The worst that the figure can be, if that is not the end of its option's range."""

    def limit(self, chance: float, options: InitOptions) -> Limit:
        """Its gate, which an unchanged model fails with this chance unless `options` state the margin."""
        today, sign = self.spread.today, -1 if self.key.startswith("min-") else 1
        is_rate = options_of(self.table)[self.key].spec.maximum == 1
        if is_rate and options.rate_margin is not None:
            limit = sign * math.ceil(round(1000 * (sign * max(today, 0) + options.rate_margin), 6)) / 1000
        elif not is_rate and options.margin is not None:
            limit = rounded(
                today * (1 + options.margin) ** sign, 3, ROUND_CEILING if sign > 0 else ROUND_FLOOR
            )
        elif is_rate or self.main or sign < 0:
            limit = self.spread.limit(chance)
        else:
            limit = max(self.spread.limit(chance), rounded(today * (1 + _LEAST_MARGIN), 3, ROUND_CEILING))
        subject: dict[str, Any] = {"attack" if self.table == "perturb" else "metric": self.subject}
        return Limit(
            table=self.table,
            key=self.key,
            today=today,
            limit=limit,
            evidence=self.evidence,
            detects=self.spread.detects(limit),
            **subject,
        )

    def can_fail(self, limit: float) -> bool:
        """Whether some model would cross the limit."""
        if self.key.startswith("min-"):
            return limit > (self.reach or 0)
        return limit < (self.reach or options_of(self.table)[self.key].spec.maximum or math.inf)


@dataclass(frozen=True)
class Policy:
    """The gates, and how sharp they are."""

    limits: tuple[Limit, ...]
    bluntest: Limit | None = None
    """Among the attacks' main gates, the one that needs the largest worsening."""
    sets_to_halve: int | None = None


def policy_for(results: Mapping[str, Any], options: InitOptions, reach: float | None = None) -> Policy:
    """The gates for these results, by part. `reach` is the furthest that two outputs can lie apart."""
    chosen = [one for name in _FIGURES if name in results for one in _FIGURES[name](results[name])]
    chosen = [replace(one, reach=reach) if one.key in _CHANGES else one for one in chosen]
    while True:  # each gate that drops out leaves the others a larger share
        chances = _chances(chosen)
        limits = [one.limit(chance, options) for one, chance in zip(chosen, chances, strict=True)]
        kept = [
            one
            for one, limit in zip(chosen, limits, strict=True)
            if one.can_fail(limit.limit) and _passes(limit, results)
        ]
        if len(kept) == len(chosen):
            break
        chosen = kept
    main = [at for at, one in enumerate(chosen) if one.main and limits[at].detects]
    if not main:
        return Policy(tuple(limits))

    def needed(factor: float) -> float:
        scaled = {at: replace(chosen[at], spread=chosen[at].spread.scaled(factor)) for at in main}
        return max(one.limit(chances[at], options).detects or 0.0 for at, one in scaled.items())

    worst = max((limits[at] for at in main), key=lambda limit: limit.detects or 0.0)
    factor = next((one for one in 2 * 1.1 ** np.arange(18) if needed(one) <= (worst.detects or 0) / 2), None)
    sets = factor and int(rounded(factor * len(results["perturb"].set_ids), 2, ROUND_CEILING))
    return Policy(tuple(limits), worst, sets)


def _chances(candidates: Sequence[Candidate]) -> list[float]:
    """Bonferroni's rule, within the main gates and within the others that a sample moves."""
    groups = [one.main for one in candidates if type(one.spread) is not Variation]
    return [FALSE_ALARMS / max(len(set(groups)) * groups.count(one.main), 1) for one in candidates]


def _passes(limit: Limit, results: Mapping[str, Any]) -> bool:
    """Whether the judge passes today's figure. A doubt about it would leave every audit undecided."""
    if limit.table == "audit":
        clean = next(tracked(results["perturb"])).figure
        return judge(results["perturb"], limit.key, clean, limit.limit, "at_least").status == "pass"
    command, result = COMMANDS[limit.table], results[limit.table]
    given = {limit.key: f"{limit.subject}={limit.limit}" if limit.subject else limit.limit}
    given |= {"metric": limit.metric} if limit.metric else {}
    return all(gate.status == "pass" for gate in command.gates(result, build_options(command.options, given)))


def _of_bound(result: BoundResult) -> Iterator[Candidate]:
    for bound in result.stated:
        if bound.upper is not None:
            yield Candidate("bound", "max-bound", bound.metric, Variation(bound.upper), evidence="proved")


def _of_probe(result: ProbeResult) -> Iterator[Candidate]:
    for probe in result.probes:
        if (ceiling := probe.max_ratio_ceiling) is not None and probe.finished:
            ratios = np.array([ceiling, *(pair.ratio for pair in probe.worst[1:])], dtype=np.float64)
            yield Candidate("probe", "max-ratio", probe.metric, Largest(ceiling, ratios))


def _of_shift(result: ShiftResult) -> Iterator[Candidate]:
    for metric in dict.fromkeys(shift.metric for shift in result.shifts):
        own = [shift for shift in result.shifts if shift.metric == metric]
        if not any(shift.reached_sets for shift in own):
            spread = Mean(max(one.wasserstein for one in own), max(one.standard_error for one in own))
            yield Candidate("shift", "max-shift", metric, spread)
    groups = (result.source, *result.targets)
    if drops := [shift.accuracy_drop for shift in result.shifts if shift.accuracy_drop is not None]:
        padded = [(((one.accuracy or 0) * one.sets + 2) / (one.sets + 4), one.sets) for one in groups]
        source, *targets = (share * (1 - share) / sets for share, sets in padded)  # after Agresti and Coull
        spread = Mean(max(drops), math.sqrt(source + max(targets)))
        yield Candidate("shift", "max-accuracy-drop", None, spread, reach=result.source.accuracy)


def _of_perturb(result: PerturbResult) -> Iterator[Candidate]:
    rows = [row for row in result.attacks if row.status == "ran"]
    for row in rows:
        figures = list((_of_elements if result.task == "segmentation" else _of_sets)(result, row))
        for place, (key, spread) in enumerate(figures):
            reach = {"min-rejection": 1.0, "max-flip-rate": result.clean_accuracy if row.searched else None}
            evidence: Evidence = "proved" if "certified" in key else "observed"
            main = place == 0 and not isinstance(spread, Largest)
            yield Candidate("perturb", key, row.name, spread, main, evidence, reach.get(key))
    for suite in (one for one in result.suites if one.mean_error is not None):
        errors = replace(mean_share(np.array(suite.set_errors)), today=suite.mean_error or 0.0)
        yield Candidate("perturb", "max-corruption-error", suite.suite, errors)
    if result.clean_accuracy is not None:
        counts = next((row.by_set["clean_counts"] for row in rows if "clean_counts" in row.by_set), None)
        clean = Share(result.clean_accuracy, len(result.set_ids), True)
        spread = clean if counts is None else _of_counts(result.clean_accuracy, counts, _accuracy)
        yield Candidate("audit", "min-accuracy", None, spread)


def _of_sets(result: PerturbResult, row: AttackResult) -> Iterator[tuple[str, Variation]]:
    """The figures of a row, the main one first."""
    marks, arrays = np.array([list(draw) for draw in row.outcomes]), row.by_set
    if row.accuracy is not None:
        yield "min-attacked-accuracy", mean_share(np.isin(marks, list(".+")).mean(axis=0), falls=True)
    if row.flip_rate is not None:
        yield "max-flip-rate", mean_share(np.isin(marks, list("x~+")).mean(axis=0))
    if row.error is not None:
        squares = arrays["squared_error"]
        yield "max-error", RootMeanSquare(row.error, squares[np.isfinite(squares)])
    if row.auc is not None and row.false_positive_rate is not None:
        signal, positive = arrays["signal"], arrays["positive"]
        groups, efficiency = (
            (np.flatnonzero(positive), np.flatnonzero(~positive)),
            result.settings["efficiency"],
        )

        def variance(figure: Callable[..., float], *more: float) -> float:
            return bootstrap_variance(
                lambda at: float(np.mean([figure(one[at], positive[at], *more) for one in signal])), *groups
            )

        yield "min-auc", Share.of(row.auc, variance(auc), min(map(len, groups)), falls=True)
        passing = Share.of(row.false_positive_rate, variance(false_positive_rate, efficiency), len(groups[1]))
        yield "min-rejection", Reciprocal(row.rejection or len(groups[1]), passing)
    if row.certified_accuracy is not None:
        yield "min-certified", Share(row.certified_accuracy, len(result.set_ids), True)
    for key, name in _CHANGES.items():
        if (
            name in arrays
            and np.isfinite(arrays[name]).all()
            and (name == "change" or _is_telling(result, row))
        ):
            yield key, Largest(float(arrays[name].max()), arrays[name])


def _is_telling(result: PerturbResult, row: AttackResult) -> bool:
    """Whether a certified change is worth a gate. A classifier has its certified accuracy instead."""
    proved, reached = row.certified_change, row.output_change
    return result.task != "classification" and bool(
        proved and reached and proved.max <= _LOOSEST * reached.max
    )


def _of_elements(result: PerturbResult, row: AttackResult) -> Iterator[tuple[str, Variation]]:
    if row.accuracy is not None and row.miou is not None:
        yield "min-attacked-accuracy", _of_counts(row.accuracy, row.by_set["counts"], _accuracy)
        yield "min-miou", _of_counts(row.miou, row.by_set["counts"], mean_iou)
    if row.flip_rate is not None:
        counts = np.stack([row.by_set["flipped"], row.by_set["remaining"]], axis=1)
        yield "max-flip-rate", replace(_of_counts(row.flip_rate, counts, _accuracy), falls=False)
    if row.certified_accuracy is not None and len(row.certified_elements) == len(row.by_set["clean_counts"]):
        counts = np.stack([row.certified_elements, row.by_set["clean_counts"][:, 1].sum(axis=1)], axis=1)
        yield "min-certified", _of_counts(row.certified_accuracy, counts, _accuracy)


def mean_share(shares: Floats, falls: bool = False) -> Share:
    """The mean of each set's own share."""
    return Share.of(float(shares.mean()), float(shares.var()) / len(shares), len(shares), falls)


def _of_counts(today: float, counts: Ints, figure: Callable[[Ints], float]) -> Share:
    """A rate that follows from the sum of each set's counts of elements."""
    usable = np.flatnonzero(counts.reshape(len(counts), -1).any(axis=1))
    variance = bootstrap_variance(lambda at: figure(counts[at].sum(axis=0)), usable)
    return Share.of(today, variance, len(usable), falls=True)


def _accuracy(counts: Ints) -> float:
    return float(counts[0].sum() / max(counts[1].sum(), 1e-9))


_CHANGES = {"max-output-change": "change", "max-certified-change": "certified_change"}
_FIGURES: dict[str, Callable[[Any], Iterator[Candidate]]] = {
    "bound": _of_bound,
    "probe": _of_probe,
    "perturb": _of_perturb,
    "shift": _of_shift,
}
