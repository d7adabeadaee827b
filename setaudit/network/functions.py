"""The scalar functions that an `Activation` can be, and the values and slopes that they take on an interval.

A piecewise smooth function takes its extremes on an interval at the ends or at a turning point inside, and
so does its derivative. The table lists those points, so the ranges here are exact up to rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from setaudit.arrays import Floats
from setaudit.network.backend import NUMPY

if TYPE_CHECKING:
    from setaudit.network.ops import Activation

_FAR = 1e100
"""Stands in for an infinite argument where the formula would give NaN."""
_TINY = float(np.finfo(np.float64).tiny)
_STEP_MARGIN = 1e-2
"""A step that is this close to an interval, relative to its magnitude, may be reached by rounding."""
Points = Callable[..., Sequence[Any]]


@dataclass(frozen=True)
class Function:
    """Each callable takes an argument `x`, then the activation's parameters."""

    apply: Callable[..., Any]
    """Takes a backend first."""
    slope: Callable[..., Any]
    bends: Points = lambda x, *params: ()
    """Where the slope has a local extreme. A periodic function lists one period, from `x` on."""
    turns: Points = lambda x, *params: ()
    """Where the value has a local extreme."""
    slack: float = 0.0
    """Widens the slopes, where their formula cancels."""
    value: Callable[..., Any] | None = None
    """Replaces `apply`, where that cancels for large arguments."""
    jumps: bool = False


def _elu(xp: Any, x: Any, alpha: Any) -> Any:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0 * x, x)))


def _gelu_tanh(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _at(*points: float) -> Points:
    return lambda x, *params: points


def _quarter_turns(x: Floats) -> list[Floats]:
    first = np.ceil(x / (math.pi / 2))
    return [(first + step) * math.pi / 2 for step in range(4)]


def _sigmoid_slope(x: Floats) -> Floats:
    return NUMPY.sigmoid(x) * NUMPY.sigmoid(-x)


def _elu_slope(x: Floats, alpha: Floats) -> Floats:
    return np.where(x > 0, 1.0, alpha * np.exp(np.minimum(x, 0)))


def _gelu_slope(x: Floats) -> Floats:
    return (1 + NUMPY.erf(x / math.sqrt(2))) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _gelu_tanh_slope(x: Floats) -> Floats:
    rate = 2 * math.sqrt(2 / math.pi)
    inner = rate * (x + 0.044715 * x**3)
    return NUMPY.sigmoid(inner) + x * _sigmoid_slope(inner) * rate * (1 + 3 * 0.044715 * x**2)


def _mish_slope(x: Floats) -> Floats:
    factor = np.tanh(NUMPY.softplus(x))
    return factor + x * (1 - factor**2) * NUMPY.sigmoid(x)


def _hardswish_slope(x: Floats) -> Floats:
    return np.where(x < -3, 0.0, np.where(x > 3, 1.0, (2 * x + 3) / 6))


def _power_slope(x: Floats, exponent: Floats) -> Floats:
    return np.where(exponent == 0, 0.0, exponent * x ** (exponent - 1))


FUNCTIONS: dict[str, Function] = {
    "relu": Function(lambda xp, x: xp.relu(x), lambda x: np.where(x > 0, 1.0, 0.0)),
    "leaky_relu": Function(
        lambda xp, x, slope: slope * x + (1 - slope) * xp.relu(x),
        lambda x, slope: np.where(x > 0, 1.0, slope),
        turns=_at(0),
    ),
    "clip": Function(
        lambda xp, x, low, high: xp.clip(x, low, high),
        lambda x, low, high: np.where((x >= low) & (x <= high), 1.0, 0.0),
        bends=lambda x, low, high: (low, high),
    ),  # either limit may be infinite
    "abs": Function(lambda xp, x: 2 * xp.relu(x) - x, lambda x: np.where(x > 0, 1.0, -1.0), turns=_at(0)),
    "elu": Function(_elu, _elu_slope, _at(0), _at(0)),
    "selu": Function(
        lambda xp, x, alpha, scale: scale * _elu(xp, x, alpha),
        lambda x, alpha, scale: scale * _elu_slope(x, alpha),
        _at(0),
        _at(0),
    ),
    "gelu": Function(
        lambda xp, x: 0.5 * x * (1 + xp.erf(x / math.sqrt(2))),
        _gelu_slope,
        _at(-math.sqrt(2), math.sqrt(2)),
        _at(-0.75179152469356),
        1e-12,
    ),
    "gelu_tanh": Function(
        _gelu_tanh, _gelu_tanh_slope, _at(-1.4185040087908, 1.4185040087908), _at(-0.75246142207102), 1e-12
    ),
    "silu": Function(
        lambda xp, x, beta: x * xp.sigmoid(beta * x),
        lambda x, beta: NUMPY.sigmoid(beta * x) + beta * x * _sigmoid_slope(beta * x),
        bends=lambda x, beta: (-2.3993572805155 / beta, 2.3993572805155 / beta),
        turns=lambda x, beta: (-1.2784645427611 / beta,),
        slack=1e-12,
    ),  # beta > 0
    "mish": Function(
        lambda xp, x: x * xp.tanh(xp.softplus(x)),
        _mish_slope,
        _at(-2.2563763963608, 1.4905711794854),
        _at(-1.1924312145155),
        1e-12,
    ),
    "hardswish": Function(
        lambda xp, x: x * (xp.relu(x + 3) - xp.relu(x - 3)) / 6,
        _hardswish_slope,
        _at(-3, 3),
        _at(-1.5),
        value=lambda xp, x: x * xp.clip(x + 3, 0, 6) / 6,
    ),
    "sigmoid": Function(lambda xp, x: xp.sigmoid(x), _sigmoid_slope, _at(0)),
    "softplus": Function(lambda xp, x: xp.softplus(x), NUMPY.sigmoid),
    "softsign": Function(lambda xp, x: x / (1 + abs(x)), lambda x: 1 / (1 + abs(x)) ** 2, _at(0)),
    "tanh": Function(lambda xp, x: xp.tanh(x), lambda x: 1 / np.cosh(x) ** 2, _at(0)),
    "erf": Function(lambda xp, x: xp.erf(x), lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x), _at(0)),
    "sin": Function(lambda xp, x: xp.sin(x), np.cos, _quarter_turns, _quarter_turns),
    "cos": Function(lambda xp, x: xp.cos(x), lambda x: -np.sin(x), _quarter_turns, _quarter_turns),
    "atan": Function(lambda xp, x: xp.atan(x), lambda x: 1 / (1 + x * x), _at(0)),
    "exp": Function(lambda xp, x: xp.exp(x), np.exp),
    "log": Function(lambda xp, x: xp.log(x), lambda x: np.where(x > 0, 1 / x, np.nan)),
    "power": Function(
        lambda xp, x, exponent: xp.power(x, exponent), _power_slope, _at(0), _at(0)
    ),  # also square, sqrt and reciprocal
    "round": Function(lambda xp, x: xp.round(x), np.zeros_like, jumps=True),
    "floor": Function(lambda xp, x: xp.floor(x), np.zeros_like, jumps=True),
    "trunc": Function(lambda xp, x: xp.trunc(x), np.zeros_like, jumps=True),
    "sign": Function(lambda xp, x: xp.sign(x), np.zeros_like, jumps=True),
}


def slope_range(
    activation: Activation, low: ArrayLike | None = None, high: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """The least and greatest `(f(a) - f(b)) / (a - b)` for `a` and `b` in `[low, high]`.

    A missing limit is infinite. The results broadcast over channels, as the limits and parameters do.
    They are infinite where the function is not Lipschitz, or is not defined. A function that jumps has none
    on any interval, since rounding could carry an end of the interval across a step.
    """
    curve = FUNCTIONS[activation.kind]
    start, end = _limits(activation, low, high)
    with np.errstate(all="ignore"):
        inside = np.nextafter(start, end), np.nextafter(end, start)  # a kink at an end does not count
        start_in = np.where(np.isfinite(start), np.minimum(*inside), start)
        end_in = np.where(np.isfinite(end), np.maximum(*inside), end)
        least, most = _extremes(curve.slope, curve.bends, activation, start_in, end_in)
        broken = (
            _has_pole(activation, start, end) | _takes_root_of_negative(activation, start) | np.isnan(least)
        )
    broken = broken | curve.jumps
    return np.where(broken, -np.inf, least - curve.slack), np.where(broken, np.inf, most + curve.slack)


def value_range(
    activation: Activation, low: ArrayLike | None = None, high: ArrayLike | None = None
) -> tuple[Floats, Floats]:
    """The least and greatest value on `[low, high]`; infinite where the function is not defined."""
    curve = FUNCTIONS[activation.kind]

    def value(x: Floats, *params: Floats) -> Floats:
        return (curve.value or curve.apply)(NUMPY, x, *params)

    start, end = _limits(activation, low, high)
    with np.errstate(all="ignore"):
        if curve.jumps:
            margin = np.where(start < end, _STEP_MARGIN * np.maximum(-start, end), 0.0)
            margin = np.where(np.isfinite(margin), margin, 1.0)
            start, end = start - margin, end + margin
        least, most = _extremes(value, curve.turns, activation, start, end)
    broken = np.isnan(least) | _takes_root_of_negative(activation, start)
    if activation.kind == "power":
        broken = broken | (_has_pole(activation, start, end) & (activation.params[0] < 0))
    return np.where(broken, -np.inf, least), np.where(broken, np.inf, most)


def _limits(activation: Activation, low: ArrayLike | None, high: ArrayLike | None) -> tuple[Floats, Floats]:
    given = [-np.inf if low is None else low, np.inf if high is None else high, *activation.params]
    start, end, *_ = np.broadcast_arrays(*(np.atleast_1d(np.asarray(one, np.float64)) for one in given))
    if activation.kind in ("sin", "cos"):
        far = np.maximum(abs(start), abs(end)) > 1e6  # turning points can no longer be placed
        return np.where(far, 0.0, start), np.where(far, 2 * math.pi, end)
    return start, end


def _takes_root_of_negative(activation: Activation, start: Floats) -> Any:
    return activation.kind == "power" and (start < 0) & (activation.params[0] % 1 != 0)


def _has_pole(activation: Activation, start: Floats, end: Floats) -> Any:
    """Whether the slope is unbounded at 0, and 0 is in the interval."""
    if activation.kind not in ("log", "power"):
        return False
    exponent = activation.params[0] if activation.params else -1.0
    return (start < _TINY) & (end > -_TINY) & (exponent < 1) & (exponent != 0)


def _extremes(
    function: Callable[..., Any], points: Points, activation: Activation, start: Floats, end: Floats
) -> tuple[Floats, Floats]:
    """The range of `function` over the ends and the listed points between them. NaN spreads."""
    inner = [np.clip(point, start, end) for point in points(start, *activation.params)]
    found = [_with_limits(function, x, activation.params) for x in (start, end, *inner)]
    return np.minimum.reduce(found), np.maximum.reduce(found)


def _with_limits(function: Callable[..., Any], x: Floats, params: tuple[Floats, ...]) -> Floats:
    value = function(x, *params)
    lost = np.isnan(value) & (abs(x) > _FAR)
    if not lost.any():
        return value
    far = function(np.clip(x, -_FAR, _FAR), *params)
    return np.where(lost, np.where(abs(far) > math.sqrt(_FAR), far * np.inf, far), value)
