"""What all attacks of a run share: the clean outputs, their meaning, and the space of valid inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.figures import counted
from setaudit.model.output import NO_CLASS, Interpretation, Output, interpret
from setaudit.network.interval import Interval
from setaudit.search.features import domain_for
from setaudit.search.goal import Goal
from setaudit.search.verifier import Verifier

if TYPE_CHECKING:
    pass

_CHUNK_VALUES = 1 << 19
"""Sets are attacked in chunks of about this many numbers, so that memory does not grow with their count."""


@dataclass(frozen=True, eq=False)
class Chunk:
    """Some of the sets, to be attacked together."""

    positions: Ints
    sets: SetCollection
    """As vectors, rounded to the model's input type."""
    goal: Goal


class Setting:
    """The model, the sets and the options of one run, with the clean outputs."""

    def __init__(self, session: Session, sets: SetCollection, options: PerturbOptions) -> None:
        stated = session.domain(options, session.model.as_seen(sets))
        self.session, self.model, self.options = session, session.model, options
        self.sets, frozen = self.model.as_seen(sets), options.frozen(sets.dim)
        self.domain = domain_for(
            self.model, self.sets, stated, options.scale, frozen, options.coordinates, options.angle
        )

    @cached_property
    def outputs(self) -> Floats:
        """The output for each set, before any attack."""
        return self.model.run(self.sets)

    @cached_property
    def reading(self) -> Interpretation:
        """What the outputs mean, with the labels or targets that fit them."""
        if self.options.task == "segmentation":
            raise InputError(
                f"{self.model.path}: --task segmentation needs scores for each element, and output "
                f"{self.model.output_name} has one row for each set. Choose another with --output."
            )
        return interpret(self.model, self.sets, self.outputs, self.options.task, self.options.threshold)

    @property
    def output(self) -> Output:
        """The meaning of the output."""
        return self.reading.output

    @property
    def labels(self) -> Ints | None:
        """Each set's class, as an index of the output."""
        return self.reading.labels

    @cached_property
    def verifier(self) -> Verifier:
        """Checks and runs what attacks propose."""
        return Verifier(self.model, self.domain)

    @cached_property
    def finite(self) -> Bools:
        """Which sets have a finite output."""
        return np.asarray(np.isfinite(self.outputs).all(axis=1))

    @cached_property
    def predictions(self) -> Ints:
        """Each set's class before any attack."""
        return self.output.predictions(self.outputs)

    @cached_property
    def right(self) -> Bools:
        """The sets that an attack can break: all but those that are wrong or not finite to begin with."""
        return self.finite if self.labels is None else self.predictions == self.labels

    @property
    def clean_accuracy(self) -> float | None:
        """None without labels."""
        return None if self.labels is None else float(self.right.mean())

    @cached_property
    def positive(self) -> Bools | None:
        """Which sets are of class 1, if there are two classes and both occur."""
        if self.labels is None or self.outputs.shape[1] > 2 or np.ptp(self.labels) == 0:
            return None
        return np.asarray(self.labels == 1)

    @property
    def is_random(self) -> bool:
        """Whether two runs on one set differ."""
        return Verifier(self.model, self.domain).is_random

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """The guesses behind the figures, and a stated box that the data does not keep to."""
        box, elements = self.domain.region, self.domain.elements
        slack = self.domain.tolerance * np.maximum(np.abs(box.low), np.abs(box.high))
        outside = np.count_nonzero(((elements < box.low - slack) | (elements > box.high + slack)).any(axis=1))
        text = f"DATA has {counted(int(outside), 'element')} outside --box, where the attacks may not go."
        doubt = Doubt(subject="box", text=text, remedy="Widen --box, or pass --box data.", withholds="pass")
        return (*self.reading.doubts, *[doubt] * bool(outside))

    @cached_property
    def rounding(self) -> Floats:
        """How far rounding may have moved each output."""
        return self.model.rounding(self.sets, self.outputs)

    @cached_property
    def covered(self) -> Bools:
        """The sets that proofs about the network apply to."""
        return self.model.covers(self.sets) & self.finite

    @cached_property
    def box_of_proofs(self) -> Interval | None:
        """A box that holds every set before and after any attack, if there is one."""
        box = self.domain.box
        return box if box and box.contains(self.domain.elements) else None

    def flipped(self, predictions: Ints, positions: Any = slice(None)) -> Bools:
        """An output that is not finite never counts as the same prediction."""
        return (predictions != self.predictions[positions]) | (predictions == NO_CLASS)

    def chunk(self, positions: Ints) -> Chunk:
        """The sets at these positions."""
        sets = self.sets.take(positions)
        labels = None if self.labels is None else self.labels[positions]
        goal = Goal(self.output, self.outputs[positions], labels, push=self.positive is not None)
        return Chunk(positions, sets if sets.tokens is None else sets.with_sets(sets), goal)

    def chunks(self) -> Iterator[Chunk]:
        """Added elements count towards a chunk once they outnumber a set's own."""
        sizes = self.sets.sizes
        sizes = (
            np.maximum(sizes, max(self.options.count)) if sizes.mean() < max(self.options.count) else sizes
        )
        blocks = (sizes.cumsum() - sizes) * self.sets.dim // _CHUNK_VALUES
        for positions in np.split(np.arange(len(self.sets)), np.flatnonzero(np.diff(blocks)) + 1):
            yield self.chunk(positions)
