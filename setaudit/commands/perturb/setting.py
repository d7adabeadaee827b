"""What all attacks of a run share: the clean outputs, their meaning, and the space of valid inputs."""

from __future__ import annotations

import time
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.session import Session, read_box
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.figures import counted
from setaudit.model.output import NO_CLASS, Interpretation, Output, interpret
from setaudit.network.interval import Interval
from setaudit.search.features import domain_for
from setaudit.search.goal import Goal
from setaudit.search.verifier import Verifier
from setaudit.threats.domain import Domain

_CHUNK_VALUES = 1 << 19
"""Sets are attacked in chunks of about this many numbers, so that memory does not grow with their count."""
_TIMED_SECONDS = 0.02
"""A run of the model that takes this long shows its pace."""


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
        sets = session.model.as_seen(sets)
        stated = session.domain(options, sets)
        self.session, self.model, self.options = session, session.model, options
        self.sets, frozen = sets, options.frozen(sets.dim)
        stated = _with_additions(stated, options, self.sets)
        self.domain = domain_for(
            self.model, self.sets, stated, options.scale, frozen, options.coordinates, options.angle
        )
        if (element := stated.add_element) is not None and (stated.box or stated.add_box):
            low, high = self.domain.region.low, self.domain.region.high
            slack = self.domain.tolerance * np.maximum(np.abs(low), np.abs(high))
            if np.any(((element < low - slack) | (element > high + slack)) & self.domain.free):
                raise InputError("--add-element lies outside --add-box or --box. Move it, or widen the box.")
        self.left_out = 0
        """The selected sets on which there was no time even to run the model."""

    def part(self, positions: Ints) -> Setting:
        """The setting of some of the sets. Valid inputs and the output's meaning are those of them all."""
        part = object.__new__(type(self))
        part.session, part.model, part.options, part.domain = (
            self.session,
            self.model,
            self.options,
            self.domain,
        )
        part.sets, part.left_out = self.sets.take(positions), self.left_out
        if "reading" in vars(self):
            part.reading = self.reading
            if self.output.per == "set":
                known = {name: getattr(self.reading, name) for name in ("labels", "targets")}
                known = {name: values[positions] for name, values in known.items() if values is not None}
                part.reading, part.outputs = replace(self.reading, **known), self.outputs[positions]
        return part

    def sample(self, count: int) -> Setting:
        """The setting of the first `count` sets in `order`, which notes that the others were left out."""
        if count >= len(self.sets):
            return self
        part = self.part(np.sort(self.order[:count]))
        part.left_out = len(self.sets) - count
        return part

    @cached_property
    def order(self) -> Ints:
        """The positions of the sets in a seeded random order, so that any first few are a fair sample."""
        return np.random.default_rng(self.options.seed).permutation(len(self.sets))

    @cached_property
    def seconds(self) -> float:
        """About how long one run of the model on all the sets takes."""
        count = 2
        while True:
            sets, start = self.sets.take(self.order[:count]), time.monotonic()
            (self.model.run if self.model.per == "set" else self.model.run_elements)(sets)
            spent = time.monotonic() - start
            if count >= len(self.sets) or spent > _TIMED_SECONDS * (1 if count > 2 else 10):
                return float(spent * self.sets.sizes.sum() / sets.sizes.sum())
            count *= 4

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
        elements, outside = self.domain.elements, 0
        if box := self.domain.box:
            slack = self.domain.tolerance * np.maximum(np.abs(box.low), np.abs(box.high))
            beyond = (elements < box.low - slack) | (elements > box.high + slack)
            outside = int(np.count_nonzero(beyond.any(axis=1)))
        text = f"DATA has {counted(outside, 'element')} outside --box, where the attacks may not go."
        doubt = Doubt(subject="box", text=text, remedy="Widen --box, or pass --box data.", withholds="pass")
        late = progress.unfinished(f"after {len(self.sets):,} of {len(self.sets) + self.left_out:,} sets")
        late = replace(late, withholds="both")
        return (*self.reading.doubts, *[doubt] * bool(outside), *[late] * bool(self.left_out))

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

    def rng(self, stream: str, chunk: Chunk, draw: int) -> np.random.Generator:
        """The same draws at every budget, and whatever else runs."""
        return np.random.default_rng(
            [self.options.seed, zlib.crc32(stream.encode()), chunk.positions[0], draw]
        )

    def pieces(self, shuffled: bool = False, added: int | None = None) -> Iterator[Ints]:
        """The positions of each chunk. If `shuffled`, chunks follow `order`, and start small."""
        sizes, added = self.sets.sizes, max(self.options.count) if added is None else added
        if sizes.mean() < added:  # added elements outnumber a set's own
            sizes = np.maximum(sizes, added)
        if not shuffled:
            blocks = (sizes.cumsum() - sizes) * self.sets.dim // _CHUNK_VALUES
            yield from np.split(np.arange(len(self.sets)), np.flatnonzero(np.diff(blocks)) + 1)
            return
        most, done = max(1, int(_CHUNK_VALUES / (sizes.mean() * self.sets.dim))), 0
        while done < len(self.sets):
            count = min(max(2, done // 2), most)
            yield np.sort(self.order[done : done + count])
            done += count

    def in_time(self, pieces: Iterator[Ints], foreseeable: bool = True) -> Iterator[Chunk]:
        """Chunks until the time is up, or until the pace of `foreseeable` work says that it would be."""
        start, done = time.monotonic(), 0
        for positions in pieces:
            needed = (time.monotonic() - start) * len(positions) / done if done and foreseeable else 0.0
            if progress.time_left() <= needed:
                return
            yield self.chunk(positions)
            done += len(positions)

    def chunks(self) -> Iterator[Chunk]:
        """All the sets, in the order of the data."""
        return map(self.chunk, self.pieces())


def _with_additions(stated: Domain, options: PerturbOptions, sets: SetCollection) -> Domain:
    """`stated`, with what the options say of added elements."""
    if options.add_box is None and options.add_element is None:
        return stated
    if sets.tokens is not None:
        raise InputError("Only tokens are added to token data. Drop --add-box and --add-element.")
    box = read_box(options.add_box, sets.dim, sets, "--add-box")
    if box and stated.box and np.any((box.low > stated.box.high) | (box.high < stated.box.low)):
        raise InputError("--add-box lies outside --box. Move it, or widen --box.")
    if (given := options.add_element) is None:
        return replace(stated, add_box=box)
    try:
        element = np.array(given.split(",") if isinstance(given, str) else given, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        element = np.zeros(0)
    if element.shape != (sets.dim,) or not np.isfinite(element).all():
        raise InputError(f"--add-element {given} does not fit. Give {sets.dim} numbers, one per feature.")
    if box is None and stated.box is None:  # the data's range, widened to hold the element
        box = Interval(*(end([end(sets.elements, axis=0), element], axis=0) for end in (np.min, np.max)))
    return replace(stated, add_box=box, add_element=element)
