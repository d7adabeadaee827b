"""Values and gradients of a set network on a batch of equal-sized sets."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.network import Node, SetNet, ancestry, forward
from setaudit.network.ops.base import Array, Run
from setaudit.network.ops.grouped import REDUCTIONS
from setaudit.network.ops.pointwise import BINARY

__all__ = ["BINARY", "REDUCTIONS", "Run", "apply", "evaluate", "evaluate_nodes", "gradient_of", "values_of"]


def evaluate(net: SetNet, sets: Any, held: Mapping[str, Any] | None = None, xp: Any = NUMPY) -> Any:
    """The output `[batch, width]` for sets `[batch, n, dim]`. A held input that is not given is zero."""
    return evaluate_nodes([net.output], Run(xp, sets, held or {}))[0]


def evaluate_nodes(wanted: Sequence[Node], run: Run) -> list[Array]:
    """The values of the `wanted` nodes, each `[batch, n, ..., width]`."""
    with np.errstate(all="ignore"):
        values = forward(ancestry(wanted), lambda node, *inputs: apply(node, run, inputs), keep=wanted)
    return [run.in_full(values[node], node) for node in wanted]


def apply(node: Node, run: Run, inputs: Sequence[Array]) -> Array:
    """One node's value. Axes along which a value is constant may have length 1, here and in `inputs`."""
    return node.op.compute(run, node, *_as_needed(node, run, inputs))


def values_of(net: SetNet, run: Run) -> dict[Node, Array]:
    """Every node's value, as `gradient_of` takes them."""
    return net.forward(lambda node, *inputs: apply(node, run, inputs), {net.input: run.sets})


def gradient_of(
    net: SetNet,
    run: Run,
    values: Mapping[Node, Array],
    direction: Array,
    temperature: Callable[[Node], Array] | None = None,
) -> Array:
    """The gradient of `direction . output` in the elements. `temperature(input)` smooths a kink after it."""

    def rule(node: Node, gradient: Array) -> list[Array] | None:
        if node is net.input or node not in net.varying:
            return None
        inputs = _as_needed(node, run, [values[source] for source in node.inputs])
        smoothing = temperature(node.inputs[-1]) if temperature else None
        shares = node.op.gradient(ops.BackwardStep(run.xp, inputs, values[node], gradient, smoothing))
        return [
            _summed_to(share, values[source].shape) if source in net.varying else None
            for source, share in zip(node.inputs, shares, strict=True)
        ]

    return np.nan_to_num(net.backward(rule, direction).get(net.input, 0 * run.sets), posinf=0, neginf=0)


def _as_needed(node: Node, run: Run, inputs: Sequence[Array]) -> Sequence[Array]:
    return list(map(run.in_full, inputs, node.inputs)) if isinstance(node.op, ops.OverSet) else inputs


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    axes = tuple(axis for axis, length in enumerate(shape) if length != gradient.shape[axis])
    return gradient.sum(axes, keepdims=True) if axes else gradient
