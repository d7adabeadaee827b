"""What a search asks of a model's gradients, and how the set network answers, in numpy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NumpyBackend
from setaudit.network.evaluate import Run, gradient_of, values_of
from setaudit.network.functions import FUNCTIONS, slope_range
from setaudit.network.network import Node, SetNet

Held = Mapping[str, Floats]
"""The context inputs, with a row for each set."""

_SATURATING = ("tanh", "sigmoid", "erf", "atan", "sign")
_BATCH_VALUES = 1 << 18
"""Roughly how many numbers the widest layer holds for one batch, so that it stays in the cache."""


class NoGradientError(Exception):
    """The model runs natively, but autograd cannot follow it."""


@dataclass(frozen=True, eq=False)
class Forward:
    """One run on a batch of sets."""

    outputs: Floats
    scores: Floats
    """The values behind the last steps, if those only squash. Otherwise this is `outputs` itself."""
    gradient: Callable[[Floats], Floats]
    """Given a weight for each score, the gradient of their sum in the elements."""


class Differentiable(Protocol):
    """A model that gives gradients on batches `[sets, n, dim]`."""

    @property
    def estimated(self) -> tuple[str, ...]:
        """The operators whose gradients were estimated from differences."""

    def batch(self, points: Floats, held: Held) -> int:
        """How many sets like this one to run at once."""

    def calibrate(self, points: Floats, nearby: Floats, held: Held) -> None:
        """Measure how far each inner value moves between these two batches."""

    def forward(self, points: Floats, held: Held, blur: float = 0.0) -> Forward:
        """Values are exact. Gradients are averaged over `blur` times the moves that were measured.

        A ReLU or a max then has a gradient towards switching, and a ripple or a step has its mean slope.
        """


class TypedBackend(NumpyBackend):
    """Keeps constants in the working precision."""

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype
        self._cast: dict[int, tuple[Any, Any]] = {}

    def constant(self, value: Any) -> Any:
        """`value` in the working precision. Large arrays are converted once."""
        if value.dtype.kind != "f" or value.size < 1024:
            return value.astype(self.dtype) if value.dtype.kind == "f" else value
        if id(value) not in self._cast:
            self._cast[id(value)] = value, value.astype(self.dtype, copy=False)
        return self._cast[id(value)][1]

    def run(self, sets: Floats, held: Held) -> Run:
        """An evaluation of these sets in the working precision."""
        typed: dict[str, Floats] = {name: values.astype(self.dtype) for name, values in held.items()}
        return Run(self, sets.astype(self.dtype, copy=False), typed)


class NetworkGradients:
    """The gradients of a set network. With `unsquash`, they are those of the scores behind its output."""

    estimated = ()

    def __init__(self, net: SetNet, unsquash: bool, dtype: type) -> None:
        self.net, self.xp = net.rewrite(_with_secants), TypedBackend(dtype)
        self._scores = unsquashed(self.net) if unsquash else self.net
        self._moves: dict[Node, Any] = {}

    def batch(self, points: Floats, held: Held) -> int:
        """Enough sets to fill the cache with the widest layer."""
        return max(1, _BATCH_VALUES // max(node.width * len(points) ** node.order for node in self.net.nodes))

    def calibrate(self, points: Floats, nearby: Floats, held: Held) -> None:
        """Each channel has its own measure."""
        with np.errstate(all="ignore"):
            first, second = (values_of(self.net, self.xp.run(one, held)) for one in (points, nearby))
            for node, value in first.items():
                moves = np.nan_to_num(np.abs(second[node] - value), posinf=0).reshape(-1, value.shape[-1])
                self._moves[node] = moves.mean(axis=0) + 0.2 * moves.mean() + 1e-12

    def forward(self, points: Floats, held: Held, blur: float = 0.0) -> Forward:
        """See `Differentiable.forward`."""
        run = self.xp.run(points, held)
        with np.errstate(all="ignore"):
            values = values_of(self.net, run)

        def gradient(weights: Floats) -> Floats:
            smoothing = (lambda node: blur * self._moves[node]) if blur else None
            with np.errstate(all="ignore"):
                found = gradient_of(self._scores, run, values, weights.astype(self.xp.dtype), smoothing)
            return found.astype(np.float64)

        full = {
            node: run.in_full(values[node], node).astype(np.float64)
            for node in (self.net.output, self._scores.output)
        }
        return Forward(full[self.net.output], full[self._scores.output], gradient)


class _Secant(ops.Activation):
    """An activation whose smoothed slope is a secant. It never quite saturates, and spans a step."""

    def gradient(self, at: ops.BackwardStep) -> list[Any]:
        if at.temperature is None and not self.jumps:
            return super().gradient(at)
        x, function = at.inputs[0], FUNCTIONS[self.kind]
        half = 1e-3 * np.abs(x) + (0 if at.temperature is None else 2 * at.temperature)
        half = np.maximum(half, 0.5) if self.jumps else half
        leak = 1e-4 / (1 + x * x) if self.kind in _SATURATING else 0
        params = [at.xp.constant(one) for one in self.params]
        rise = function.apply(at.xp, x + half, *params) - function.apply(at.xp, x - half, *params)
        return [at.gradient * (rise / (2 * half) + leak)]


def _with_secants(node: Node) -> Node | None:
    op = node.op
    if type(op) is ops.Activation and (op.jumps or op.kind in ("sin", "cos", *_SATURATING)):
        return replace(node, op=_Secant(op.kind, op.params))
    return None


def unsquashed(net: SetNet) -> SetNet:
    """The network without the last steps that only squash its scores, such as a softmax and a clip."""
    scores = net.output
    while _squashes(scores):
        scores = scores.inputs[0]
    return SetNet(net.input, scores)


def _squashes(node: Node) -> bool:
    """Whether the node keeps the order of its channels, and of one channel's values."""
    op = node.op
    if isinstance(op, ops.Grouped):
        return op.kind in ("softmax", "log_softmax") and 1 < op.size == node.width
    if isinstance(op, ops.Scale):
        even = not np.ptp(op.scale) and not np.ptp(op.shift) and op.scale.min() > 0
        return bool(even and _squashes(node.inputs[0]))
    if not isinstance(op, ops.Activation) or any(np.min(one) != np.max(one) for one in op.params):
        return False
    return op.kind in ("log", "round", "floor", "sign") or bool(np.all(slope_range(op)[0] >= 0))
