"""Tests a jet tagger for infrared and collinear safety, by sweeping each change towards its limit."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.commands.describe import rows_of
from setaudit.commands.perturb.result import Counterexample, SuiteRow, SweepStep
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.statistics import finite_or_none
from setaudit.commands.perturb.suites.suite import Suite
from setaudit.commands.perturb.summary import about
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.figures import counted, number
from setaudit.model.output import NO_CLASS
from setaudit.threats.jets import ANGLES, SHARES, Change, Jets, Momentum
from setaudit.threats.motions import coordinate_columns

_SWEEPS = {"soft": SHARES, "split": ANGLES}
_PLATEAUS = {"soft": [(-1, -2)], "split": [(-1, -1), (-2, -4)]}
"""Steps of a sweep at which a change shows unsafety, if it has not halved since the second step."""
_CODINGS = {"linear": 0.0, "log": 1.0, "log10": 1 / math.log(10)}
_ROUNDINGS, _CLEAR, _RESOLVED = 4, 8, 64
"""The tolerance is this many allowances for rounding. A witness exceeds it by the second factor, and a pass
needs some change that exceeds it by the third."""
_FALLING = "At the limit the change is above rounding, but still falling or too small to be a witness."
_DROWNED = (
    "Even a tenth more momentum barely moves the output, so rounding could hide a fault. "
    "Pass --logits, or audit a float32 export."
)
_NO_SLOT = "It needs one particle with momentum, a finite output, and a free slot for another particle."


class JetSuite(Suite):
    """`jets`. Arrays are `[steps, sets]`, and hold the worst of the changes at each step."""

    runs, added = 3 * len(SHARES) + 8 + len(ANGLES), 100

    def __init__(self, setting: Setting, name: str) -> None:
        super().__init__(setting, name)
        if setting.output.per == "element":
            self.obstacle = "It needs one output for each jet. Choose one with --output."
        elif setting.is_random:
            self.obstacle = "The model is random, so a change of its output shows nothing."
        if self.obstacle:
            return
        self._momenta, self._guessed = _momenta(setting)
        self._directions = _directions(setting, [one.column for one in self._momenta])
        self._padded = not setting.model.pads and not setting.sets.rows.any(axis=1).all()
        sets = len(setting.sets)
        self._change = {row: np.zeros((len(steps), sets)) for row, steps in _SWEEPS.items()}
        self._flipped = {row: np.zeros((len(steps), sets), dtype=bool) for row, steps in _SWEEPS.items()}
        self._tolerance, self._tested = np.ones(sets), np.zeros(sets, dtype=bool)
        self._witness: dict[str, tuple[tuple[int, float], str, Counterexample]] = {}

    def worst(self) -> tuple[str, SetCollection, float | None, float | None]:
        """The change of the first counterexample, or else one soft particle at the limit."""
        row = next((one for one in _SWEEPS if one in self._witness), "soft")
        words = self._witness[row][1] if self._witness else None

        def changed(chunk: Chunk) -> SetCollection:
            changes = self._changes(self._jets(chunk, self._momenta), chunk, row)
            return next(
                sets for step, own, sets in changes if own == words or (not words and step == len(SHARES) - 1)
            )

        return row, self._joined((one, changed(one)) for one in self._finished_chunks()), None, None

    def _jets(self, chunk: Chunk, momenta: Sequence[Momentum]) -> Jets:
        model, sizes = self.setting.model, chunk.sets.sizes
        capacity = sizes if self._padded else 2 * sizes + self.added
        if model.fixed_size and (model.pads or model.refusal(model.fixed_size + 1)):
            capacity = np.maximum(sizes, model.fixed_size)
        return Jets(chunk.sets, momenta, self._directions, capacity, self._padded, not model.invariant)

    def _changes(self, jets: Jets, chunk: Chunk, row: str) -> Iterator[Change]:
        return getattr(jets, row)(self.setting.rng(row, chunk, 0))

    def _run(self, sets: SetCollection) -> tuple[Floats, Bools]:
        """The outputs, and which sets have a size that the model takes."""
        model, (sizes, which) = self.setting.model, np.unique(sets.sizes, return_inverse=True)
        fits = np.array([size > 0 and not model.refusal(size) for size in sizes.tolist()])[which]
        outputs = np.full((len(sets), model.output_width), np.nan)
        if fits.any():
            outputs[fits] = self.setting.verifier.run(sets if fits.all() else sets.take(np.flatnonzero(fits)))
        return outputs, fits

    def _measure(self, chunk: Chunk) -> Iterator[None]:
        setting, at, jets = self.setting, chunk.positions, self._jets(chunk, self._momenta)
        clean, _ = self._run(jets.clean)
        tested = jets.testable & np.isfinite(clean).all(axis=1)
        if not tested.any():
            return
        allowance = setting.model.rounding(jets.clean.take(np.flatnonzero(tested)), clean[tested])
        self._tolerance[at[tested]] = _ROUNDINGS * allowance
        kept: dict[str, list[Any]] = {row: [] for row in _SWEEPS}
        for row, steps in _SWEEPS.items():
            for step, words, sets in self._changes(jets, chunk, row):
                yield
                outputs, fits = self._run(sets)
                change, tested = _distances(outputs, clean), tested & fits
                self._change[row][step, at] = np.maximum(self._change[row][step, at], change)
                self._flipped[row][step, at] |= setting.output.predictions(
                    outputs
                ) != setting.output.predictions(clean)
                if step - len(steps) in dict(_PLATEAUS[row]):
                    kept[row].append((words, sets, outputs, change))
        self._tested[at] = tested
        for row, candidates in kept.items():
            unsafe = self._unsafe(row)[at]
            for rank, (words, sets, outputs, change) in enumerate(candidates):
                clear = unsafe & (change > _CLEAR * self._tolerance[at])
                index = int(np.argmax(clear & (change >= 0.99 * change.max(initial=0, where=clear))))
                if clear[index] and (
                    row not in self._witness or (rank, -0.99 * change[index]) < self._witness[row][0]
                ):
                    before, after = (int(setting.output.predictions(one[index])) for one in (clean, outputs))
                    known = about(setting, int(at[index]), after, change[index])
                    known["prediction"] = before if setting.output.classifies and before != NO_CLASS else None
                    known |= {"before": rows_of(jets.clean[index]), "after": rows_of(sets[index])}
                    self._witness[row] = (rank, -change[index]), words, Counterexample(**known, tokens=None)

    def _unsafe(self, row: str) -> Bools:
        """The jets on which the change stays clearly above rounding."""
        change, floor = self._change[row], _CLEAR * self._tolerance
        stays = [
            (np.minimum(change[step], change[earlier]) > floor) & (2 * change[step] >= change[earlier])
            for step, earlier in _PLATEAUS[row]
        ]
        return np.asarray(np.any(stays, axis=0) & self._tested)

    def _figures(self) -> dict[str, Any]:
        untested, other = int(np.count_nonzero(self.finished & ~self._tested)), self._other_coding()
        if not self._tested.any():
            return {"status": "skipped", "reason": f"No jet could be tested. {_NO_SLOT}"}
        rows = tuple(self._row(name, other) for name in _SWEEPS)
        codings = {factor: name for name, factor in _CODINGS.items()}
        read = ", ".join(
            f"{one.column} ({codings.get(one.log, f'{one.log:g} times log')})" for one in self._momenta
        )
        directions = ", ".join(map(str, self._directions)) or "none"
        notes = [f"The momentum is feature {read}, the direction is {directions}, and others are inherited."]
        if self._padded:
            notes.append("Rows of zeros are free slots.")
        reason = f"{counted(untested, 'jet')} could not be tested. {_NO_SLOT}" if untested else None
        return {
            "rows": rows,
            "notes": tuple(notes),
            "status": "partial" if untested else "ran",
            "reason": reason,
        }

    def _row(self, name: str, other: str | None) -> SuiteRow:
        tested, steps = self._tested, np.array(_SWEEPS[name])
        change, tolerance = self._change[name][:, tested], self._tolerance[tested]
        flips = (
            self._flipped[name][:, tested].mean(axis=1)
            if self.setting.output.classifies
            else [np.nan] * len(steps)
        )
        medians = np.quantile(change, 0.5, axis=1, method="lower")
        sweep = tuple(
            SweepStep(
                size=size,
                median=finite_or_none(median),
                max=finite_or_none(most),
                flip_rate=finite_or_none(rate),
            )
            for size, median, most, rate in zip(
                steps.tolist(), medians, change.max(axis=1), flips, strict=True
            )
        )
        fitted = np.isfinite(medians) & (medians > _CLEAR * np.median(tolerance)) & (steps >= 1e-6)
        slope = (
            float(np.polyfit(np.log(steps[fitted]), np.log(medians[fitted]), 1)[0])
            if fitted.sum() > 1
            else None
        )
        row = SuiteRow(name=name, sweep=sweep, slope=slope, tolerance=float(np.median(tolerance)))
        if other:
            return replace(row, reason=other)
        if name in self._witness:
            _, words, example = self._witness[name]
            effect = (
                "is not finite"
                if example.output_change is None
                else f"moves by {number(example.output_change, 3)}"
            )
            return replace(
                row,
                safe=False,
                reason=f"The output of set {example.set} {effect} after {words}.",
                counterexample=example,
            )
        if (change[-1] > tolerance).any():
            return replace(row, reason=_FALLING)
        if not (self._change["soft"][0, tested] > _RESOLVED * tolerance).any():
            return replace(row, reason=_DROWNED)
        return replace(
            row, safe=True, reason=f"On {counted(int(tested.sum()), 'jet')} the change falls to rounding."
        )

    def _other_coding(self) -> str | None:
        """If the model is unsafe only under a coding that was guessed, a sentence that names the other."""
        if "split" not in self._witness or not self._guessed:
            return None
        chunk = self.setting.chunk(np.flatnonzero(self._unsafe("split"))[:16])
        for coding in ("log", "log10"):
            momenta = [
                replace(one, log=_CODINGS[coding]) if one.column in self._guessed else one
                for one in self._momenta
            ]
            jets = self._jets(chunk, momenta)
            splits = [
                self._run(sets)[0]
                for step, _, sets in self._changes(jets, chunk, "split")
                if not ANGLES[step]
            ]
            clean, floor = self._run(jets.clean)[0], self._tolerance[chunk.positions]
            if momenta != self._momenta and all((_distances(one, clean) <= floor).all() for one in splits):
                first = self._guessed[0]
                return (
                    f"The momentum's coding was guessed, and the model survives splitting if it is {coding}. "
                    f"Say which it is, as in --momentum {first}:{coding} or --momentum {first}:linear."
                )
        return None


def _distances(outputs: Floats, clean: Floats) -> Floats:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num(np.linalg.norm(outputs - clean, axis=1), nan=np.inf, posinf=np.inf)


def _momenta(setting: Setting) -> tuple[list[Momentum], list[int]]:
    """The features that `--momentum` names, and those whose coding it leaves to be guessed."""
    rows, guessed = setting.sets.rows, []
    momenta: dict[int, Momentum] = {}
    for text in ",".join(map(str, setting.options.momentum)).split(","):
        found = re.fullmatch(r"\s*(\d+)(?::(linear|log|log10)|:log:(\d*\.?\d+))?\s*", text)
        if not found or int(found[1]) >= rows.shape[1] or (found[3] and not float(found[3])):
            raise InputError(
                f"--momentum takes a feature from 0 to {rows.shape[1] - 1}, and its coding as in 0:linear, "
                f"0:log, 0:log10 or 0:log:0.7, not {text!r}."
            )
        column, negative = int(found[1]), bool((rows[:, int(found[1])] < 0).any())
        if found[2] == "linear" and negative and not momenta:
            raise InputError(
                f"--momentum {text}: the feature has negative values. Name pT or its logarithm first."
            )
        guessed += [column] * (not found[2] and not found[3])
        momenta[column] = Momentum(column, float(found[3] or _CODINGS.get(found[2], negative)))
    return list(momenta.values()), guessed


def _directions(setting: Setting, momenta: Sequence[int]) -> list[int]:
    """By default, the first two free features that hold no momentum."""
    if (given := setting.options.coordinates) in (None, "all"):
        free = [one for one in np.flatnonzero(setting.domain.free).tolist() if one not in momenta]
        return free if given else free[:2]
    columns = list(coordinate_columns(given, setting.sets.dim))
    if set(columns) & set(momenta):
        raise InputError(
            f"--coordinates {given} includes --momentum. Name only the direction, such as y and phi."
        )
    return columns
