"""Turns `--size`, `--max-size` and `--box` into the domain of a proof."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.options.common import DomainOptions
from setaudit.threats.domain import Box, Domain

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


def resolve_domain(options: DomainOptions, model: Model, sets: SetCollection | None) -> Domain:
    """A size fixed in the file stands in for `--size`, and behind a mask also for `--max-size`."""
    size, max_size = options.size, options.max_size
    if size is not None and max_size is not None and size > max_size:
        raise InputError(f"--size {size} is above --max-size {max_size}. Drop one of them.")
    if size is not None and (refusal := model.refusal(size)):
        raise InputError(f"{model.path}: --size {size} does not fit. {refusal}")
    if size is None and max_size is None:
        size = model.fixed_size
        max_size = size if model.pads else None
    return Domain(size, max_size, _box(options.box, model.dim, sets))


def box_around(sets: SetCollection) -> Box:
    """The smallest box that holds every element."""
    elements = sets.elements
    return Box(elements.min(axis=0), elements.max(axis=0))


def _box(given: Any, dim: int, sets: SetCollection | None) -> Box | None:
    if given is None:
        return None
    if isinstance(given, str) and given.strip() == "data":
        if sets is None:
            raise InputError("--box data takes the range from DATA, and none was given. Name a data file.")
        return box_around(sets)
    try:
        limits = np.array(given.split(",") if isinstance(given, str) else given, dtype=np.float64)
        if limits.shape[-1:] != (2,):
            raise ValueError
        low, high = np.broadcast_to(limits, (dim, 2)).T
    except (TypeError, ValueError):
        raise InputError(
            f"--box {given} is not a range. Give LO,HI or 'data', "
            f"or in a configuration file one [LO, HI] for each of the model's {dim} features."
        ) from None
    if not np.all(np.isfinite(limits)) or np.any(low > high):
        raise InputError(f"--box {given} is empty or unbounded. Give finite limits with LO <= HI.")
    return Box(low.copy(), high.copy())
