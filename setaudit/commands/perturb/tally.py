"""Keeps a few numbers for each set and draw of one row, and the few worst sets themselves."""

from __future__ import annotations

from copy import copy
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.result import ClassDistance
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import Metric
from setaudit.distances.single import set_distance
from setaudit.errors import InternalError
from setaudit.options.common import SET_METRICS
from setaudit.search.verifier import Replay
from setaudit.threats.threat import Edit, Threat

EXAMPLES = 3
_ARITHMETIC = 1 + 1e-9
MOST_SETS, PARTNERS = 32, 4
_NEAREST_WORK, _TRANSPORT_WORK = 6e7, 2e7
"""The sample of `WithinClass` shrinks until its cost matrices hold about this many numbers."""


class Tally:
    """Arrays are `[draws, sets]`."""

    def __init__(
        self, setting: Setting, row: Row, draws: int, constants: Constants, classes: WithinClass
    ) -> None:
        self.setting, self.row, self._constants, self.classes = setting, row, constants, classes
        shape = draws, len(setting.sets)
        self.applied, self.changed = np.zeros((2, *shape), dtype=bool)
        self.finished, self.shuffled = np.zeros(len(setting.sets), dtype=bool), False
        self.predictions = np.tile(setting.predictions, (draws, 1))
        self.change, self.damage = np.zeros((2, *shape))
        graded = setting.positive is not None or setting.reading.targets is not None
        self.outputs = np.zeros((*shape, setting.outputs.shape[1])) if graded else None
        """The attacked outputs, if the AUC or an error is read from them."""
        self.distance = {metric: np.full(shape, np.nan) for metric in SET_METRICS}
        self.allowed = {metric: np.full(shape, np.nan) for metric in SET_METRICS}
        self.constant: dict[str, float] = {}
        self.moved: dict[int, float] = {}
        self.examples: dict[int, tuple[int, Floats]] = {}
        """For the most damaged sets, the draw that did it and the attacked set."""
        self.first_draw: dict[int, Floats] = {}
        """Every attacked set, kept only if they are to be saved."""

    def part(self, positions: Ints) -> Tally:
        """The tally of the sets at these positions, as if there were no others."""
        part, places = copy(self), {old: new for new, old in enumerate(positions.tolist())}
        part.setting = self.setting.part(positions)
        for name in ("applied", "changed", "predictions", "change", "damage"):
            setattr(part, name, getattr(self, name)[:, positions])
        part.outputs = None if self.outputs is None else self.outputs[:, positions]
        part.distance = {metric: values[:, positions] for metric, values in self.distance.items()}
        part.allowed = {metric: values[:, positions] for metric, values in self.allowed.items()}
        part.examples = {places[old]: one for old, one in self.examples.items() if old in places}
        part.first_draw = {places[old]: one for old, one in self.first_draw.items() if old in places}
        return part

    @property
    def broken(self) -> Bools:
        """The sets that were right, and that some draw made wrong."""
        return self.setting.right & self.setting.flipped(self.predictions).any(axis=0)

    def record(self, draw: int, chunk: Chunk, replay: Replay) -> None:
        """Keep what one draw did to a chunk."""
        setting, at = self.setting, (draw, chunk.positions)
        self.applied[at] = replay.applied
        self.changed[at] = [not np.array_equal(*pair) for pair in zip(chunk.sets, replay.sets, strict=True)]
        self.predictions[at] = setting.output.predictions(replay.outputs)
        with np.errstate(invalid="ignore"):
            change = np.linalg.norm(replay.outputs - chunk.goal.clean, axis=1)
            self.damage[at] = chunk.goal.damage(replay.outputs, np.arange(len(chunk.sets)))
        self.change[at] = np.where(np.isfinite(change), change, np.inf)
        self._record_allowances(draw, chunk, replay)
        self._keep_worst(draw, chunk, replay)
        self.grade(draw, chunk, replay)
        for index, position in enumerate(chunk.positions.tolist() if draw == 0 and not self.shuffled else ()):
            if self.classes.samples(position) and replay.applied[index]:
                self.moved[position] = self.classes.moved(
                    chunk.sets[index], replay.sets[index], self.row.budget
                )

    def grade(self, draw: int, chunk: Chunk, replay: Replay) -> None:
        """Take these as the sets that are saved, and that the AUC or the error is read from."""
        if self.outputs is not None:
            self.outputs[draw, chunk.positions] = replay.outputs
        if draw == 0 and self.setting.options.save:
            self.first_draw.update(zip(chunk.positions.tolist(), replay.sets, strict=True))

    def saved(self) -> tuple[SetCollection, float | None, float | None]:
        """The first draw's sets, with their accuracy and flip rate."""
        setting, predictions = self.setting, self.predictions[0]
        return (
            setting.sets.with_sets(self.first_draw[one] for one in range(len(setting.sets))),
            None if setting.labels is None else float(np.mean(predictions == setting.labels)),
            float(setting.flipped(predictions).mean()) if setting.output.classifies else None,
        )

    def _keep_worst(self, draw: int, chunk: Chunk, replay: Replay) -> None:
        damage = np.where(
            self.setting.right[chunk.positions] & replay.applied, self.damage[draw, chunk.positions], -np.inf
        )
        for index in np.argsort(-damage, kind="stable")[:EXAMPLES].tolist():
            position = int(chunk.positions[index])
            earlier = self._damage_of(position) if position in self.examples else -np.inf
            if damage[index] > earlier:
                self.examples[position] = draw, replay.sets[index].copy()
        ranked = sorted(self.examples, key=lambda position: (-self._damage_of(position), position))
        self.examples = {position: self.examples[position] for position in ranked[:EXAMPLES]}

    def _damage_of(self, position: int) -> float:
        return float(self.damage[self.examples[position][0], position])

    def _record_allowances(self, draw: int, chunk: Chunk, replay: Replay) -> None:
        setting = self.setting
        covered = replay.applied & setting.covered[chunk.positions]
        if not setting.model.exact or setting.model.unprovable:
            return
        for index in np.flatnonzero(covered & setting.model.covers(replay.sets)).tolist():
            before, after, position = chunk.sets[index], replay.sets[index], chunk.positions[index]
            proofs = self._constants.between(len(before), len(after))
            distances = self.row.budget.distances(before, after, setting.domain) if proofs else {}
            for metric, proof in proofs.items():
                assert proof.upper is not None
                allowed = proof.upper * distances[metric] * _ARITHMETIC
                self.distance[metric][draw, position], self.allowed[metric][draw, position] = (
                    distances[metric],
                    allowed,
                )
                self.constant[metric] = max(proof.upper, self.constant.get(metric, 0.0))
                if self.change[draw, position] > allowed + 2 * setting.rounding[position]:
                    self._confirm(chunk, replay, index, metric, allowed)

    def _confirm(self, chunk: Chunk, replay: Replay, index: int, metric: str, allowed: float) -> None:
        """A change above its bound is a fault, unless it is the runtime's rounding or overflow."""
        model = self.setting.model
        before, after = (model.run_exact(sets.take([index]))[0] for sets in (chunk.sets, replay.sets))
        change = float(np.linalg.norm(after - before))
        if change > allowed + 1e-9 * float(np.linalg.norm(before) + np.linalg.norm(after)):
            raise InternalError(
                f"{self.row.name} moved the output of set {chunk.sets.ids[index]} by {change:.6g}, "
                f"and the proved {metric} bound allows {allowed:.6g}. Do not rely on that bound."
            )


class WithinClass:
    """How far an attack moves a set, against how far it is from others of its class, on a seeded sample."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self.metric = (
            setting,
            Metric.for_pools([pool.kind for pool in setting.model.structure.pools]),
        )
        self._partners: dict[int, list[int]] = {}
        if (labels := setting.sets.labels) is None:
            return
        rng, sizes = np.random.default_rng(setting.options.seed), setting.sets.sizes
        cost = PARTNERS * float(np.mean(sizes.astype(float) ** 2)) * (1 + setting.sets.dim / 50)
        for position in rng.permutation(len(labels))[
            : int(min(MOST_SETS, (_NEAREST_WORK if self.metric.ignores_counts else _TRANSPORT_WORK) / cost))
        ].tolist():
            others = np.setdiff1d(np.flatnonzero(labels == labels[position]), position)
            if len(others):
                self._partners[position] = rng.permutation(others)[:PARTNERS].tolist()

    def samples(self, position: int) -> bool:
        """Whether this set is in the sample."""
        return position in self._partners

    def moved(self, before: Floats, after: Floats, budget: Threat) -> float:
        """For one element more or less, Proposition 3.6 is the exact EMD."""
        if self.metric.averages and isinstance(budget, Edit) and budget.added + budget.dropped == 1:
            return budget.distances(before, after, self._setting.domain)[self.metric]
        return set_distance(before, after, self.metric).value

    def compare(self, moved: dict[int, float]) -> tuple[ClassDistance, ...]:
        """The distances that an attack moved the sampled sets, beside those within their classes."""
        if not moved or not progress.time_left():
            return ()
        own, others = np.array([(value, self._spread[position]) for position, value in moved.items()]).T
        distance = ClassDistance(
            metric=str(self.metric),
            sets=len(own),
            perturbation=float(own.mean()),
            within_class=float(others.mean()),
            difference=float((own - others).mean()),
            deviation=float((own - others).std()),
        )
        return (distance,)

    @cached_property
    def _spread(self) -> dict[int, float]:
        sets = self._setting.sets
        return {
            position: float(
                np.mean([set_distance(sets[position], sets[one], self.metric).value for one in others])
            )
            for position, others in self._partners.items()
        }
