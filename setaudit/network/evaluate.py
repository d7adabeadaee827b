"""Values and gradients of a set network on a batch of equal-sized sets."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.network import Node, SetNet, ancestry, forward
from setaudit.network.ops.base import Array, Run
from setaudit.network.ops.grouped import REDUCTIONS
from setaudit.network.ops.pointwise import BINARY

__all__ = ["BINARY", "REDUCTIONS", "Run", "apply", "evaluate", "evaluate_nodes", "gradient_of", "values_of"]

Alter = Callable[[Node, Array], Array]
_LEAST_PIECE, _PIECE_VALUES = 2048, 1 << 21
_JOINS = ("sum", "mean", "max", "min")


def evaluate(net: SetNet, sets: Any, held: Mapping[str, Any] | None = None, xp: Any = NUMPY) -> Any:
    """The output `[batch, width]` for sets `[batch, n, dim]`. A held input that is not given is zero."""
    return evaluate_nodes([net.output], Run(xp, sets, held or {}))[0]


def evaluate_nodes(wanted: Sequence[Node], run: Run, alter: Alter = lambda node, value: value) -> list[Array]:
    """The values of the `wanted` nodes, each `[batch, n, ..., width]`. `alter` may change each one."""

    def values(wanted: Sequence[Node], run: Run, known: Mapping[Node, Array]) -> list[Array]:
        nodes = [node for node in ancestry(wanted, known) if node not in known]
        found = forward(nodes, lambda node, *inputs: alter(node, apply(node, run, inputs)), known, wanted)
        return [run.in_full(found[node], node) for node in wanted]

    with np.errstate(all="ignore"):
        pools, step = _in_pieces(wanted, run)
        if not pools:
            return values(wanted, run, {})
        pieces = [replace(run, sets=run.sets[:, at : at + step]) for at in range(0, run.size, step)]
        parts, shares = [values(pools, one, {}) for one in pieces], [one.size / run.size for one in pieces]
        joined = {pool: _joined(pool, [part[at] for part in parts], shares) for at, pool in enumerate(pools)}
        return values(wanted, run, joined)


def _in_pieces(wanted: Sequence[Node], run: Run) -> tuple[list[Node], int]:
    """The pools of a set that is too large to hold at once, if pieces of it will do, and their size."""
    if run.size <= _LEAST_PIECE or run.xp is not NUMPY or any(node.order for node in wanted):
        return [], 0
    pools = [node for node in ancestry(wanted) if not node.order and any(one.order for one in node.inputs)]
    before = ancestry(one for pool in pools for one in pool.inputs)
    joinable = all(isinstance(pool.op, ops.Pool) and pool.op.kind in _JOINS for pool in pools)
    alone = ops.Local | ops.Input | ops.Held | ops.Const | ops.Spread
    if not (joinable and all(node.order < 2 and isinstance(node.op, alone) for node in before)):
        return [], 0
    return pools, max(_LEAST_PIECE, _PIECE_VALUES // max((node.width for node in before), default=1))


def _joined(pool: Node, parts: Sequence[Array], shares: Sequence[float]) -> Array:
    kind = getattr(pool.op, "kind", "")
    return np.average(parts, 0, shares) if kind == "mean" else getattr(np, kind)(parts, axis=0)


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
