"""Attacks only propose. This checks each proposal against its budget and replays it on the native runtime."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats
from setaudit.data.collection import SetCollection
from setaudit.threats.domain import Domain
from setaudit.threats.threat import Threat

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


@dataclass(frozen=True, eq=False)
class Replay:
    """Attacked sets and the model's outputs on them. A set whose proposal was refused is unchanged."""

    sets: SetCollection
    outputs: Floats
    applied: Bools


@dataclass(frozen=True, eq=False)
class Verifier:
    """Checks and runs what attacks propose."""

    model: Model
    domain: Domain

    @cached_property
    def is_random(self) -> bool:
        """Whether two runs on one set differ."""
        return any(check.name == "repeatable" and check.status == "fail" for check in self.model.checks)

    def replay(self, clean: SetCollection, proposals: Sequence[Floats], threat: Threat) -> Replay:
        """`clean` holds vectors that are already rounded to the model's input type."""
        after, applied = threat.enforce(clean, clean.with_sets(proposals), self.domain)
        applied &= self.can_run(clean, threat)
        after = _mixed(after, clean, applied)
        if self.model.structure.derived_mask:
            applied &= self.model.covers(after) | ~self.model.covers(clean)
            after = _mixed(after, clean, applied)
        return Replay(after, self.run(after), applied)

    def can_run(self, sets: SetCollection, threat: Threat) -> Bools:
        """Whether the budget applies to each set, and the model takes the size that it leads to."""
        sizes, which = np.unique(sets.sizes, return_inverse=True)
        after = [threat.size_after(size) for size in sizes.tolist()]
        return np.array([size > 0 and self.model.refusal(size) is None for size in after])[which]

    def run(self, sets: SetCollection) -> Floats:
        """The native outputs, with no progress bar."""
        vocabulary = self.domain.vocabulary if self.domain.discrete else None
        with progress.listening(lambda label, total: nullcontext(lambda steps: None)):
            return self.model.run(vocabulary.encode(sets) if vocabulary else sets)


def _mixed(first: SetCollection, second: SetCollection, take_first: Bools) -> SetCollection:
    if take_first.all():
        return first
    return second.with_sets(
        first[index] if taken else second[index] for index, taken in enumerate(take_first)
    )
