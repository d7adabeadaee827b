"""Attacks on a model with class scores for each element. They aim at the original elements that remain."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.model.output import Output
from setaudit.search.goal import ANY, Goal
from setaudit.search.verifier import Replay, Verifier
from setaudit.threats.threat import Edit, Reorder, Threat, survivors

_FAR = 1e30
_SOFTNESS = 0.1
"""The width of the smooth step that counts an element as wrong, as a share of a typical lead."""


def origins(threat: Threat, before: Floats, after: Floats) -> Ints:
    """For each element of a changed set, its place in the set before; -1 for a new one."""
    places = np.arange(len(after))
    if isinstance(threat, Reorder):
        places[np.lexsort(after.T)] = np.lexsort(before.T)
    elif isinstance(threat, Edit) and len(after) < len(before):
        places = np.flatnonzero(survivors(before, after))
    elif isinstance(threat, Edit):
        places[len(before) :] = -1
        places[: len(before)][(before != after[: len(before)]).any(axis=1)] = -1
    return places


def carried(values: Ints, places: Ints) -> Ints:
    """Each element's value from before the change, and -1 for a new element."""
    return np.where(places < 0, -1, values[places])


def leads(scores: Floats, aims: Ints) -> tuple[Floats, Ints]:
    """For each element, how far the best other class is ahead of its class in `aims`, and which that is."""
    scores = np.nan_to_num(scores, posinf=_FAR, neginf=-_FAR)
    own = np.arange(scores.shape[-1]) == aims[..., None]
    others = np.where(own, -np.inf, scores)
    return others.max(axis=-1) - (scores * own).sum(axis=-1), others.argmax(axis=-1)


def damage_of(output: Output, values: Floats, aims: Ints) -> float:
    """The share of one set's labelled elements that are wrong. Their nearness to being wrong breaks ties."""
    values, aims = values[aims >= 0], aims[aims >= 0]
    if not len(aims):
        return 0.0
    lead = np.minimum(leads(output.scores(values), aims)[0], 0.0)
    wrong = np.count_nonzero(output.predictions(values) != aims)
    return float(wrong + 0.5 * np.mean(1 / (1 - lead))) / len(aims)


@dataclass(frozen=True, eq=False)
class ElementReplay(Replay):
    """A replay whose one output for each set is its damage."""

    values: Floats
    """The model's output for each element."""


@dataclass(frozen=True, eq=False)
class ElementVerifier(Verifier):
    """The clean sets' `element_labels` are the classes that an attack tries to change."""

    output: Output

    @cached_property
    def is_random(self) -> bool:
        """The damage is a mean over many elements, so one run of a random model is enough to judge it."""
        return False

    def replay(self, clean: SetCollection, proposals: Sequence[Floats], threat: Threat) -> ElementReplay:
        """Run the allowed proposals, and score each on its original elements."""
        replay = super().replay(clean, proposals, threat)
        damage = [
            damage_of(
                self.output, values, carried(clean.labels_of(i), origins(threat, clean[i], replay.sets[i]))
            )
            for i, values in enumerate(np.split(replay.outputs, replay.sets.offsets[1:-1]))
        ]
        return ElementReplay(replay.sets, np.array(damage)[:, None], replay.applied, replay.outputs)

    def run(self, sets: SetCollection) -> Floats:
        """The native output for each element, with no progress bar."""
        vocabulary = self.domain.vocabulary if self.domain.discrete else None
        with progress.listening(lambda label, total: nullcontext(lambda steps: None)):
            return self.model.run_elements(vocabulary.encode(sets) if vocabulary else sets)


@dataclass(frozen=True, eq=False, kw_only=True)
class ElementGoal(Goal):
    """Make as many of each set's original elements wrong as possible."""

    sets: SetCollection
    unit: float
    """A typical lead of one class over the next."""

    @classmethod
    def of(cls, output: Output, sets: SetCollection, values: Floats) -> "ElementGoal":
        """The goal for `sets`, whose elements have these clean `values`."""
        parts = np.split(values, sets.offsets[1:-1])
        clean = np.array([[damage_of(output, one, sets.labels_of(i))] for i, one in enumerate(parts)])
        gaps = np.abs(leads(output.scores(values), output.predictions(values))[0])
        return cls(output, clean, sets=sets, unit=float(np.median(gaps)) or 1.0)

    @property
    def has_boundary(self) -> bool:
        """There is always another element to break."""
        return False

    def damage(self, outputs: Floats, which: Ints) -> Floats:
        """What `ElementVerifier` measured."""
        return outputs[:, 0].copy()

    def reached(self, damage: Floats) -> Bools:
        """Whether every labelled element is wrong."""
        return damage > 1

    def succeeded(self, outputs: Floats, which: Ints) -> Bools:
        """A search never stops early."""
        return np.zeros(len(which), dtype=bool)

    def rivals(self, which: Ints, most: int) -> Ints:
        """Each element has its own nearest rival."""
        return np.full((len(which), 1), ANY)

    def aim(self, scores: Floats, which: Ints, rivals: Ints | int = ANY) -> tuple[Floats, Floats]:
        """A smooth count of the wrong elements, and its gradient in `[sets, elements, classes]` scores."""
        aims = np.full(scores.shape[:2], -1)
        for row, index in enumerate(which.tolist()):
            own = self.sets.labels_of(index)[: scores.shape[1]]
            aims[row, : len(own)] = own
        both = scores if scores.shape[2] > 1 else np.concatenate([np.zeros_like(scores), scores], axis=2)
        lead, rival = leads(both, aims)
        lead = lead / (_SOFTNESS * self.unit)
        counted, classes = aims >= 0, np.arange(both.shape[2])
        slopes = counted / (1 + np.abs(lead)) ** 2 / (_SOFTNESS * self.unit)
        signs = 1.0 * (classes == rival[..., None]) - (classes == aims[..., None])
        value = (counted * lead / (1 + np.abs(lead))).sum(axis=1)
        return value, (slopes[..., None] * signs)[..., -scores.shape[2] :]
