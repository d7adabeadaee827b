"""The scalar functions that an `Activation` can be, written once for every array backend."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Function:
    apply: Callable[..., Any]
    """Takes a backend, the argument, then the activation's parameters."""
    jumps: bool = False


def _elu(xp: Any, x: Any, alpha: Any) -> Any:
    return xp.where(x > 0, x, alpha * xp.expm1(xp.where(x > 0, 0 * x, x)))


def _gelu_tanh(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


FUNCTIONS: dict[str, Function] = {
    "relu": Function(lambda xp, x: xp.relu(x)),
    "leaky_relu": Function(lambda xp, x, slope: slope * x + (1 - slope) * xp.relu(x)),
    "clip": Function(lambda xp, x, low, high: xp.clip(x, low, high)),  # either limit may be infinite
    "abs": Function(lambda xp, x: 2 * xp.relu(x) - x),
    "elu": Function(_elu),
    "selu": Function(lambda xp, x, alpha, scale: scale * _elu(xp, x, alpha)),
    "gelu": Function(lambda xp, x: 0.5 * x * (1 + xp.erf(x / math.sqrt(2)))),
    "gelu_tanh": Function(_gelu_tanh),
    "silu": Function(lambda xp, x, beta: x * xp.sigmoid(beta * x)),  # beta > 0
    "mish": Function(lambda xp, x: x * xp.tanh(xp.softplus(x))),
    "hardswish": Function(lambda xp, x: x * (xp.relu(x + 3) - xp.relu(x - 3)) / 6),
    "sigmoid": Function(lambda xp, x: xp.sigmoid(x)),
    "softplus": Function(lambda xp, x: xp.softplus(x)),
    "softsign": Function(lambda xp, x: x / (1 + abs(x))),
    "tanh": Function(lambda xp, x: xp.tanh(x)),
    "erf": Function(lambda xp, x: xp.erf(x)),
    "sin": Function(lambda xp, x: xp.sin(x)),
    "cos": Function(lambda xp, x: xp.cos(x)),
    "atan": Function(lambda xp, x: xp.atan(x)),
    "exp": Function(lambda xp, x: xp.exp(x)),
    "log": Function(lambda xp, x: xp.log(x)),
    "power": Function(lambda xp, x, exponent: xp.power(x, exponent)),  # also square, sqrt and reciprocal
    "round": Function(lambda xp, x: xp.round(x), jumps=True),
    "floor": Function(lambda xp, x: xp.floor(x), jumps=True),
    "trunc": Function(lambda xp, x: xp.trunc(x), jumps=True),
    "sign": Function(lambda xp, x: xp.sign(x), jumps=True),
}
