"""The operations that act on each channel alone."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS, value_range
from setaudit.network.interval import Interval, Sizes
from setaudit.network.ops.base import (
    Array,
    BackwardStep,
    Local,
    Node,
    Run,
    Unsupported,
    make,
)
from setaudit.network.ops.linear import scaled


def _above(x: Array, temperature: Array | None) -> Array:
    """Whether `x > 0`, or a smooth version of that."""
    if temperature is None:
        return (x > 0).astype(x.dtype)
    scaled = x * (0.5 / temperature)
    smooth = scaled * scaled
    smooth += 1
    np.divide(scaled, np.sqrt(smooth, out=smooth), out=smooth)  # shaped like tanh, and several times faster
    smooth += 1
    smooth *= 0.5
    return smooth


_KINKED: dict[str, Callable[..., Array]] = {
    "relu": lambda above, x: above(x),
    "leaky_relu": lambda above, x, slope: slope + (1 - slope) * above(x),
    "abs": lambda above, x: 2 * above(x) - 1,
    "clip": lambda above, x, low, high: above(x - low) - above(x - high),
}


@dataclass(frozen=True, eq=False)
class Activation(Local):
    """A scalar function of each channel; `functions.FUNCTIONS` lists the kinds.

    Each parameter is an array with one entry, or with one entry per channel.
    """

    kind: str
    params: tuple[Floats, ...] = ()

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return FUNCTIONS[self.kind].apply(run.xp, inputs[0], *map(run.xp.constant, self.params))

    def gradient(self, at: BackwardStep) -> list[Array]:
        x, params = at.inputs[0], [at.xp.constant(one) for one in self.params]
        if self.kind in _KINKED:
            return [at.gradient * _KINKED[self.kind](lambda value: _above(value, at.temperature), x, *params)]
        return [at.gradient * FUNCTIONS[self.kind].slope(x, *params)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval(*value_range(self, inputs[0].low, inputs[0].high))

    def expand(self, *inputs: Node) -> Node | None:
        (x,) = inputs
        if self.jumps:
            raise Unsupported(f"jumps ({self.kind})")
        if self.kind in ("leaky_relu", "abs"):
            left = self.params[0] if self.params else -1.0
            return added(scaled(x, left), scaled(activated("relu", x), 1 - left))
        if self.kind == "clip" and all(np.isfinite(end).all() or np.isinf(end).all() for end in self.params):
            return clipped(x, *self.params)
        return None

    @property
    def jumps(self) -> bool:
        return FUNCTIONS[self.kind].jumps


def activated(kind: str, x: Node, *params: float) -> Node:
    """The node that applies the activation `kind` to `x`."""
    return make(Activation(kind, tuple(np.array([one]) for one in params)), x)


def added(a: Node, b: Node) -> Node:
    """The node `a + b`."""
    return make(Binary("add"), a, b)


def subtracted(a: Node, b: Node) -> Node:
    """The node `a - b`, in core operations."""
    return added(a, scaled(b, -1.0))


def multiplied(a: Node, b: Node) -> Node:
    """The node `a * b`. A square is an activation."""
    return activated("power", a, 2.0) if a is b else make(Binary("mul"), a, b)


def divided(a: Node, b: Node) -> Node:
    """The node `a / b`, in core operations."""
    return multiplied(a, activated("power", b, -1.0))


def clipped(x: Node, low: Floats, high: Floats) -> Node:
    """`max(x, low) = low + relu(x - low)`, and likewise for the upper limit."""
    if np.isfinite(low).all():
        x = scaled(activated("relu", scaled(x, 1.0, -low)), 1.0, low)
    if np.isfinite(high).all():
        x = scaled(activated("relu", scaled(x, -1.0, high)), -1.0, high)
    return x


BINARY: dict[str, Callable[[Any, Any, Any], Any]] = {
    "add": lambda xp, a, b: a + b,
    "sub": lambda xp, a, b: a - b,
    "mul": lambda xp, a, b: a * b,
    "div": lambda xp, a, b: a / b,
    "max": lambda xp, a, b: xp.maximum(a, b),
    "min": lambda xp, a, b: xp.minimum(a, b),
    "eq": lambda xp, a, b: xp.indicator(a == b),
    "lt": lambda xp, a, b: xp.indicator(a < b),
    "le": lambda xp, a, b: xp.indicator(a <= b),
}


def _test(holds: Callable[[Floats, Floats], Any]) -> Callable[[Interval, Interval], Interval]:
    """Only fixed values decide a test, since rounding could carry the end of a range across the threshold."""

    def rule(a: Interval, b: Interval) -> Interval:
        fixed, answer = (a.span == 0) & (b.span == 0), NUMPY.indicator(holds(a.low, b.low))
        return Interval(np.where(fixed, answer, 0.0), np.where(fixed, answer, 1.0))

    return rule


_INTERVALS: dict[str, Callable[[Interval, Interval], Interval]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a * b.reciprocal(),
    "max": lambda a, b: Interval(np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
    "min": lambda a, b: Interval(np.minimum(a.low, b.low), np.minimum(a.high, b.high)),
    "eq": _test(np.equal),
    "lt": _test(np.less),
    "le": _test(np.less_equal),
}
_EXPANSIONS: dict[str, Callable[[Node, Node], Node]] = {
    "sub": subtracted,
    "mul": multiplied,
    "div": divided,
    "max": lambda a, b: added(a, activated("relu", subtracted(b, a))),
    "min": lambda a, b: subtracted(a, activated("relu", subtracted(a, b))),
}


@dataclass(frozen=True, eq=False)
class Binary(Local):
    """Combines two values of equal width, channel by channel.

    `kind` is `add`, `sub`, `mul`, `div`, `max`, `min`, or a test that gives 0 or 1: `eq`, `lt`, `le`.
    """

    kind: str

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return BINARY[self.kind](run.xp, *inputs)

    def gradient(self, at: BackwardStep) -> list[Array]:
        a, b = at.inputs
        if self.kind in ("max", "min"):
            first = _above(a - b if self.kind == "max" else b - a, at.temperature)
            return [at.gradient * first, at.gradient * (1 - first)]
        if self.kind == "div":
            return [at.gradient / b, -at.gradient * at.output / b]
        partials = {"add": (1, 1), "sub": (1, -1), "mul": (b, a)}.get(self.kind, (0, 0))
        return [at.gradient * partial for partial in partials]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return _INTERVALS[self.kind](*inputs)

    def expand(self, *inputs: Node) -> Node | None:
        if self.jumps:
            raise Unsupported("jumps (a comparison)")
        is_core = self.kind == "add" or (self.kind == "mul" and inputs[0] is not inputs[1])
        return None if is_core else _EXPANSIONS[self.kind](*inputs)

    @property
    def jumps(self) -> bool:
        return self.kind in ("eq", "lt", "le")


@dataclass(frozen=True, eq=False)
class Where(Local):
    """`a` where `condition` is not 0, else `b`, for inputs `(condition, a, b)` of equal width."""

    refuses: ClassVar[Mapping[str, str]] = {
        "expand": "chooses between two values, which has no linear relaxation"
    }

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.xp.where(inputs[0] != 0, *inputs[1:])

    def gradient(self, at: BackwardStep) -> list[Array]:
        taken = at.inputs[0] != 0
        return [0 * at.gradient, at.gradient * taken, at.gradient * ~taken]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        condition, a, b = inputs
        cases, either = [condition.clearance > 0, condition.magnitude == 0], a.hull(b)
        low = np.select(cases, [a.low, b.low], either.low)
        return Interval(low, np.select(cases, [a.high, b.high], either.high))
