"""Evaluates a set network on a batch of equal-sized sets, with any array backend."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS
from setaudit.network.network import Node, SetNet, ancestry


@dataclass(frozen=True)
class Run:
    """One evaluation: the backend, the sets `[batch, n, dim]`, and held inputs `[batch or 1, width]`."""

    xp: Any
    sets: Any
    held: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.sets.shape[1]


def evaluate(net: SetNet, sets: Any, held: Mapping[str, Any] | None = None, xp: Any = NUMPY) -> Any:
    """The output `[batch, width]` for sets `[batch, n, dim]`. A held input that is not given is zero."""
    return evaluate_nodes([net.output], Run(xp, sets, held or {}))[0]


def evaluate_nodes(wanted: Sequence[Node], run: Run) -> list[Any]:
    """The values of the `wanted` nodes, each `[batch, n, ..., width]`."""
    nodes = ancestry(wanted)
    uses = Counter(source for node in nodes for source in node.inputs) + Counter(wanted)
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            values[node] = apply(node, run, [values[source] for source in node.inputs])
            for source in node.inputs:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
    return [_in_full(values[node], node, run) for node in wanted]


def apply(node: Node, run: Run, inputs: Sequence[Any]) -> Any:
    """One node's value. Axes along which a value is constant may have length 1, here and in `inputs`."""
    if isinstance(node.op, ops.Pool | ops.SortPool | ops.Attention | ops.SetSoftmax | ops.Concat):
        inputs = [_in_full(value, source, run) for value, source in zip(inputs, node.inputs, strict=True)]
    return _RULES[type(node.op)](run, node, node.op, *inputs)


def _in_full(value: Any, node: Node, run: Run) -> Any:
    shape = (run.sets.shape[0], *[run.size] * node.order, node.width)
    return value if tuple(value.shape) == shape else run.xp.broadcast_to(value, shape)


def _held(run: Run, node: Node, op: ops.Held) -> Any:
    return run.held[op.name] if op.name in run.held else run.xp.constant(np.zeros((1, node.width)))


def _affine(run: Run, node: Node, op: ops.Affine, x: Any) -> Any:
    rows = x.reshape(-1, x.shape[-1]) @ run.xp.constant(op.weight).T + run.xp.constant(op.bias)
    return rows.reshape(*x.shape[:-1], node.width)


def _activation(run: Run, node: Node, op: ops.Activation, x: Any) -> Any:
    return FUNCTIONS[op.kind].apply(run.xp, x, *map(run.xp.constant, op.params))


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

REDUCTIONS: dict[str, Callable[[Any, Any, int], Any]] = {
    "sum": lambda xp, x, axis: x.sum(axis),
    "mean": lambda xp, x, axis: x.mean(axis),
    "max": lambda xp, x, axis: xp.amax(x, axis),
    "min": lambda xp, x, axis: -xp.amax(-x, axis),
    "product": lambda xp, x, axis: x.prod(axis),
    "logsumexp": lambda xp, x, axis: xp.logsumexp(x, axis),
    "norm": lambda xp, x, axis: xp.sqrt((x * x).sum(axis)),
}


def _rms_norm(xp: Any, x: Any, eps: float) -> Any:
    return x / xp.sqrt((x * x).mean(-1)[..., None] + eps)


def _l2_normalize(xp: Any, x: Any, eps: float) -> Any:
    return x / xp.maximum(xp.sqrt((x * x).sum(-1))[..., None], xp.constant(np.array(eps)))


_WITHIN_GROUPS: dict[str, Callable[[Any, Any, float], Any]] = {
    "softmax": lambda xp, x, eps: xp.softmax(x, -1),
    "log_softmax": lambda xp, x, eps: x - xp.logsumexp(x, -1)[..., None],
    "sort": lambda xp, x, eps: xp.sort(x, -1),
    "layer_norm": lambda xp, x, eps: _rms_norm(xp, x - x.mean(-1)[..., None], eps),
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
}


def _grouped(run: Run, node: Node, op: ops.Grouped, x: Any) -> Any:
    groups = x.reshape(*x.shape[:-1], -1, op.size)
    if op.kind in REDUCTIONS:
        return REDUCTIONS[op.kind](run.xp, groups, -1)
    return _WITHIN_GROUPS[op.kind](run.xp, groups, op.eps).reshape(x.shape)


def _matrix_product(run: Run, node: Node, op: ops.MatrixProduct, a: Any, b: Any) -> Any:
    left = a.reshape(*a.shape[:-1], op.groups, op.rows, op.inner)
    right = b.reshape(*b.shape[:-1], op.groups, op.inner, op.cols)
    product = run.xp.einsum("...gri,...gic->...grc", left, right)
    return product.reshape(*product.shape[:-3], node.width)


def _spread(run: Run, node: Node, op: ops.Spread, x: Any) -> Any:
    ranked = sorted(range(len(op.axes)), key=op.axes.__getitem__)
    x = run.xp.moveaxis(x, [1 + axis for axis in ranked], list(range(1, 1 + len(ranked))))
    return x[(slice(None), *(slice(None) if axis in op.axes else None for axis in range(node.order)))]


def _pool(run: Run, node: Node, op: ops.Pool, x: Any) -> Any:
    if op.kind != "std":
        return REDUCTIONS[op.kind](run.xp, x, 1 + op.axis)
    x = run.xp.moveaxis(x, 1 + op.axis, 0)
    return run.xp.sqrt(((x - x.mean(0)) ** 2).sum(0) / (run.size - op.ddof) + op.eps)


def _sort_pool(run: Run, node: Node, op: ops.SortPool, x: Any) -> Any:
    kept = run.xp.sort(run.xp.moveaxis(x, 1 + op.axis, -2), -2)[..., list(op.ranks), :]
    return kept.reshape(*kept.shape[:-2], node.width)


def _attention(run: Run, node: Node, op: ops.Attention, scores: Any, values: Any) -> Any:
    weights = run.xp.softmax(scores, 1 + op.axis)
    return (weights[..., run.xp.constant(op.head)] * values).sum(1 + op.axis)


_RULES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Input: lambda run, node, op: run.sets,
    ops.Held: _held,
    ops.Const: lambda run, node, op: run.xp.constant(op.value)[None],
    ops.Count: lambda run, node, op: run.xp.constant(np.full((1, 1), float(run.size))),
    ops.Affine: _affine,
    ops.Scale: lambda run, node, op, x: x * run.xp.constant(op.scale) + run.xp.constant(op.shift),
    ops.Select: lambda run, node, op, x: x[..., run.xp.constant(op.index)],
    ops.Activation: _activation,
    ops.Binary: lambda run, node, op, a, b: BINARY[op.kind](run.xp, a, b),
    ops.Where: lambda run, node, op, condition, a, b: run.xp.where(condition != 0, a, b),
    ops.Concat: lambda run, node, op, *parts: run.xp.concatenate(parts, -1),
    ops.Grouped: _grouped,
    ops.MatrixProduct: _matrix_product,
    ops.Spread: _spread,
    ops.Pool: _pool,
    ops.SortPool: _sort_pool,
    ops.Attention: _attention,
    ops.SetSoftmax: lambda run, node, op, x: run.xp.softmax(x, 1 + op.axis),
}
