"""What all attacks of a run share: the clean outputs, their meaning, and the space of valid inputs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.domain import box_around
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.output import NO_CLASS, interpret
from setaudit.search.goal import Goal
from setaudit.search.verifier import Verifier
from setaudit.threats.domain import Box
from setaudit.threats.motions import coordinate_columns
from setaudit.threats.space import Space
from setaudit.threats.vocabulary import Vocabulary

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_CHUNK_VALUES = 1 << 19
"""Sets are attacked in chunks of about this many numbers, so that memory does not grow with their count."""


@dataclass(frozen=True, eq=False)
class Chunk:
    positions: Ints
    sets: SetCollection
    """As vectors, rounded to the model's input type."""
    goal: Goal


class Setting:
    def __init__(self, session: Session, sets: SetCollection, options: PerturbOptions) -> None:
        self.session, self.model, self.options = session, session.model, options
        self.sets = self.model.as_seen(sets)
        self.outputs = self.model.run(self.sets)
        self.reading = interpret(self.model, sets, self.outputs, options.task)
        self.output, self.labels = self.reading.output, self.reading.labels
        self.task = self.output  # TEMPORARY
        stated = session.domain(options, self.sets).box
        self.space = _space(self.model, self.sets, stated, options)
        self.verifier = Verifier(self.model, self.space)

    @cached_property
    def finite(self) -> Bools:
        return np.asarray(np.isfinite(self.outputs).all(axis=1))

    @cached_property
    def predictions(self) -> Ints:
        return self.output.predictions(self.outputs)

    @cached_property
    def right(self) -> Bools:
        """The sets that an attack can break: all but those that are wrong or not finite to begin with."""
        return self.finite if self.labels is None else self.predictions == self.labels

    @property
    def clean_accuracy(self) -> float | None:
        return None if self.labels is None else float(self.right.mean())

    @cached_property
    def rounding(self) -> Floats:
        return self.model.rounding(self.sets, self.outputs)

    @cached_property
    def covered(self) -> Bools:
        return self.model.covers(self.sets) & self.finite

    @cached_property
    def box_of_proofs(self) -> Box | None:
        """A box that holds every set before and after any attack, if there is one."""
        space = self.space
        return space.box if space.confined and space.box.contains(space.elements) else None

    def flipped(self, predictions: Ints, positions: Any = slice(None)) -> Bools:
        """An output that is not finite never counts as the same prediction."""
        return (predictions != self.predictions[positions]) | (predictions == NO_CLASS)

    def chunk(self, positions: Ints) -> Chunk:
        sets = self.sets.take(positions)
        labels = None if self.labels is None else self.labels[positions]
        goal = Goal(self.output, self.outputs[positions], labels)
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


def _space(model: Model, sets: SetCollection, stated: Box | None, options: PerturbOptions) -> Space:
    scale, around = _scale(options, sets), box_around(sets)
    box, free = stated or around, scale > 0
    return Space(
        box=Box(np.where(free, box.low, around.low), np.where(free, box.high, around.high)),
        confined=stated is not None,
        scale=scale,
        elements=sets.elements,
        cast=lambda rows: model.as_seen(replace(sets, rows=rows)).rows,
        coordinates=tuple(one for one in coordinate_columns(options.coordinates, sets.dim) if free[one]),
        vocabulary=None if sets.tokens is None else Vocabulary(sets),
        discrete=model.table is not None,
    )


def _scale(options: PerturbOptions, sets: SetCollection) -> Floats:
    given = options.scale
    if given is None:
        scale = np.ones(sets.dim)
    elif isinstance(given, str) and given.strip() == "data":
        scale = sets.elements.std(axis=0) * (np.ptp(sets.elements, axis=0) > 0)
    else:
        scale = _listed_scale(given, sets.dim)
    if beyond := [one for one in options.freeze if one >= sets.dim]:
        raise InputError(f"--freeze {beyond[0]}: the elements have features 0 to {sets.dim - 1}.")
    scale[list(options.freeze)] = 0
    if not scale.any():
        raise InputError("Every feature is frozen or has scale 0. Leave one free in --freeze and --scale.")
    return scale


def _listed_scale(given: Any, dim: int) -> Floats:
    try:
        scale = np.array(given.split(",") if isinstance(given, str) else given, dtype=np.float64)
        scale = np.broadcast_to(scale, dim).copy()
        if np.isfinite(scale).all() and (scale >= 0).all():
            return scale
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"--scale {given} does not fit. Give 'data', or {dim} numbers from 0 up, one per feature."
    )
