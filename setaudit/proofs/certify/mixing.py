"""Linear maps that mix elements, and what they do to unknowns that each element has for itself."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.interval import Interval
from setaudit.network.ops.fused import SET_LETTERS, set_letters
from setaudit.proofs.certify.steps import ChannelMap
from setaudit.proofs.certify.zonotope import Unknowns, Zonotope, reach


class SignedMap(ChannelMap):
    """A map whose entries may be negative."""

    def image(self, x: Interval) -> Interval:
        centre, radius = self.push(x.centre), self.spread(x.radius)
        return Interval(centre - radius, centre + radius)


@dataclass(frozen=True, eq=False)
class TensorMap(SignedMap):
    """`einsum("source,subscripts->target", x, tensor)`. Set axes come first, then the channels."""

    source: str
    tensor: Floats
    subscripts: str
    target: str
    sizes: dict[str, int]
    """The length of each axis within the channels."""

    def push(self, x: Floats) -> Floats:
        return self._apply(x, self.source, self.tensor, self.target)

    def spread(self, radius: Floats) -> Floats:
        return self._apply(radius, self.source, np.abs(self.tensor), self.target)

    def pull(self, coefficients: Floats) -> Floats:
        return self._apply(coefficients, self.target, self.tensor, self.source)

    def owners(self, axes: tuple[int, ...]) -> tuple[int, ...] | None:
        """Where these set axes end up, or None if one is summed over."""
        found = tuple(self.target.find(self.source[axis]) for axis in axes)
        return None if -1 in found else found

    def _apply(self, x: Floats, source: str, tensor: Floats, target: str) -> Floats:
        x = x.reshape(*x.shape[:-1], *(self.sizes[one] for one in source if one in self.sizes))
        found = np.einsum(f"...{source},{self.subscripts}->...{target}", x, tensor, optimize=True)
        return found.reshape(*found.shape[: found.ndim - len(target) + len(set_letters(target))], -1)


def along(axis: int, order: int, weights: Floats) -> TensorMap:
    """The weighted sum along a set axis. `weights` has that axis alone, or the shape of the value."""
    every = SET_LETTERS[:order]
    subscripts = every[axis] if weights.ndim == 1 else f"{every}c"
    return TensorMap(f"{every}c", weights, subscripts, f"{every.replace(every[axis], '')}c", {"c": -1})


@dataclass(frozen=True, eq=False)
class CentringMap(SignedMap):
    """`factors * (x - sum(weights * x))`, for `weights` in [0, 1] that are summed along `axis`.

    The weights have the value's set axes and then `[runs, channels in a run]`, so the last axis is a run.
    """

    weights: Floats
    axis: int
    factors: Floats | float = 1.0
    """Not negative, and shaped like the value."""

    @cached_property
    def diagonal(self) -> Floats:
        """Each entry's share of itself."""
        return self.factors * _joined(1 - self.weights)

    def push(self, x: Floats) -> Floats:
        runs = self._runs(x)
        return self.factors * _joined(runs - self._total(self.weights * runs))

    def spread(self, radius: Floats) -> Floats:
        return self.diagonal * radius + self.of_others(radius)

    def pull(self, coefficients: Floats) -> Floats:
        runs = self._runs(self.factors * coefficients)
        return _joined(runs - self.weights * self._total(runs))

    def of_others(self, radius: Floats) -> Floats:
        """The part of `spread` that comes from the other entries."""
        shares = self.weights * self._runs(radius)
        return self.factors * _joined(self._total(shares) - shares)

    def terms(self, magnitude: Floats) -> Floats:
        """What the rounding of the map is in proportion to."""
        runs = self._runs(magnitude)
        return self.factors * _joined(runs + self._total(self.weights * runs))

    def _runs(self, x: Floats) -> Floats:
        return x.reshape(*x.shape[:-1], *self.weights.shape[-2:])

    def _total(self, runs: Floats) -> Floats:
        return runs.sum(self.axis - self.weights.ndim, keepdims=True)


def _joined(runs: Floats) -> Floats:
    return runs.reshape(*runs.shape[:-2], -1)


def carried(one: ChannelMap, form: Zonotope) -> tuple[dict[Unknowns, Floats], Floats]:
    """The blocks and the slack of `one(form)`.

    Shared unknowns pass through any map. An element's own unknowns pass only to values of that element, or
    of pairs that it is part of. What they add to other elements' values joins the slack.
    """
    blocks, lost, partly = {}, {}, {}
    for key, block in form.blocks.items():
        if isinstance(one, CentringMap) and one.axis in key.owners:
            blocks[key], partly[key] = block * one.diagonal, block
        elif (owners := one.owners(key.owners) if isinstance(one, TensorMap) else key.owners) is None:
            lost[key] = block
        else:
            blocks[replace(key, owners=owners)] = one.push(block)
    slack = one.spread(form.slack + reach(lost, axis=0))
    if partly and isinstance(one, CentringMap):
        slack = slack + one.of_others(reach(partly, axis=0))
    return blocks, slack


def range_after(one: ChannelMap, form: Zonotope, rounding: float) -> Interval:
    """The range of `one(form)`."""
    blocks, slack = carried(one, form)
    if isinstance(one, CentringMap):
        slack = slack + rounding * one.terms(form.range.magnitude)
    return Zonotope.of(one.push(form.centre), blocks, slack, rounding).range
