"""Seeded random inputs for trying a model out, before any of the user's data is known."""

from functools import cached_property

import numpy as np

from setaudit.model.runtime.feeds import Batch, as_seen, random_batch
from setaudit.model.runtime.native import Native
from setaudit.model.runtime.trial import Fit

SETS = 4


class Samples:
    def __init__(self, native: Native, fit: Fit) -> None:
        self._native, self._fit = native, fit

    def of_size(self, size: int) -> Batch:
        """Sets that the model's input type holds exactly, and positive ones if it needs those."""
        return self._draw(size, self._needs_positive)

    @property
    def pad_value(self) -> float | None:
        """What to fill padded rows with, or None if the model has no mask."""
        structure = self._fit.structure
        if structure.derived_mask:
            return structure.derived_mask.pad_value
        if structure.pad_token is not None:
            return structure.pad_token
        return 0 if self._fit.signature.has_mask else None

    def _draw(self, size: int, positive: bool) -> Batch:
        structure, signature = self._fit.structure, self._fit.signature
        vocabulary = 2 if structure.table is None else len(structure.table)
        batch = random_batch(signature, SETS, size, vocabulary)
        if structure.pad_token:
            batch.elements[batch.elements == structure.pad_token] = 0
        elements = np.abs(batch.elements) if positive else batch.elements
        return Batch(as_seen(signature, elements), None, batch.context)

    @cached_property
    def _needs_positive(self) -> bool:
        return not np.isfinite(self._native.run(self._draw(self._fit.size, positive=False))).all()
