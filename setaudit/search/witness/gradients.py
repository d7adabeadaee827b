"""Runs a set network forwards and backwards, on sets given as distinct elements with multiplicities."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.model.structure.findings import downstream
from setaudit.network import ops
from setaudit.network.adjoints import ADJOINTS, Array, Step
from setaudit.network.backend import NumpyBackend
from setaudit.network.evaluate import Run, apply
from setaudit.network.network import Node, SetNet, make

Values: TypeAlias = dict[Node, Array]

MOST_WORK = 2e9
"""Above this `work` for one set, keeping every value for a backward pass takes too much memory."""

_REDUCERS = (ops.Pool, ops.SortPool, ops.Attention, ops.SetSoftmax)
_COUNTS, _SHARES, _LOG_COUNTS = "<counts>", "<shares>", "<log counts>"


class _Backend(NumpyBackend):
    """Keeps constants in the working precision."""

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype
        self._cast: dict[int, tuple[Any, Any]] = {}

    def constant(self, value: Any) -> Any:
        if value.dtype.kind != "f" or value.size < 1024:
            return value.astype(self.dtype) if value.dtype.kind == "f" else value
        if id(value) not in self._cast:
            self._cast[id(value)] = value, value.astype(self.dtype, copy=False)
        return self._cast[id(value)][1]


def takes_multiplicities(net: SetNet) -> bool:
    """Whether every pool can weigh an element by how often it occurs."""
    return all(
        isinstance(node.op, ops.Attention)
        or (isinstance(node.op, ops.Pool) and node.op.kind not in ("std", "product"))
        for node in net.nodes
        if isinstance(node.op, _REDUCERS)
    ) and all(node.order < 2 for node in net.nodes)


def work(net: SetNet, size: int) -> float:
    """A rough count of the operations in one forward pass over a set."""

    def per_element(node: Node) -> float:
        return 40 * node.width + (node.op.weight.size if isinstance(node.op, ops.Affine) else 0)

    return sum(per_element(node) * size**node.order for node in net.nodes)


class Differentiable:
    """`net` on sets whose element `i` occurs `counts[i]` times."""

    def __init__(self, net: SetNet, counts: Ints, context: Mapping[str, Floats], dtype: type) -> None:
        self.counts, self.xp = counts, _Backend(dtype)
        self.net = net if counts.max() == 1 else _weighted(net, int(counts.sum()))
        column = counts[:, None]
        held = {**context, _COUNTS: column, _SHARES: column / counts.sum(), _LOG_COUNTS: np.log(column)}
        self._held = {name: values[None].astype(dtype) for name, values in held.items()}
        self._varying = downstream(self.net, self.net.input)
        self._spreads: Values = {}

    def forward(self, sets: Array) -> Values:
        run = Run(self.xp, sets.astype(self.xp.dtype, copy=False), self._held)
        values: Values = {self.net.input: run.sets}
        for node in self.net.nodes:
            values[node] = apply(node, run, [values[source] for source in node.inputs])
        return values

    def output(self, values: Values) -> Array:
        return np.broadcast_to(values[self.net.output], (len(values[self.net.input]), self.net.output.width))

    def calibrate(self, sets: Array) -> None:
        """Softness is relative to how much each channel varies over these sets."""
        for node, value in self.forward(sets).items():
            spread = np.nan_to_num(value.reshape(-1, value.shape[-1]).std(axis=0))
            self._spreads[node] = spread + 0.05 * spread.mean() + 1e-12

    def backward(self, values: Values, direction: Array, softness: float = 0.0) -> Array:
        """The gradient of `direction . output` with respect to the elements."""
        sets = values[self.net.input]
        gradients = {self.net.output: direction.astype(self.xp.dtype)}
        for node in reversed(self.net.nodes):
            if node not in self._varying or node is self.net.input:
                continue
            inputs = [values[source] for source in node.inputs]
            if isinstance(node.op, _REDUCERS):
                full = (len(sets), *[sets.shape[1]] * node.inputs[0].order)
                inputs = [np.broadcast_to(one, (*full, one.shape[-1])) for one in inputs]
            temperature = softness * self._spreads[node.inputs[-1]] if softness else None
            step = Step(self.xp, inputs, values[node], gradients.pop(node), temperature)
            for source, gradient in zip(node.inputs, ADJOINTS[type(node.op)](node.op, step), strict=True):
                if source in self._varying:
                    gradient = _summed_to(gradient, values[source].shape)
                    gradients[source] = gradients[source] + gradient if source in gradients else gradient
        return np.nan_to_num(gradients.get(self.net.input, 0 * sets), posinf=0, neginf=0)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    axes = tuple(axis for axis, length in enumerate(shape) if length != gradient.shape[axis])
    return gradient.sum(axes, keepdims=True) if axes else gradient


def _weighted(net: SetNet, size: int) -> SetNet:
    new = {net.input: net.input}
    for node in net.nodes:
        if node not in new:
            inputs = tuple(new[source] for source in node.inputs)
            new[node] = _weighted_node(Node(node.op, inputs, node.width, node.order, node.name), size)
    return SetNet(net.input, new[net.output])


def _weighted_node(node: Node, size: int) -> Node:
    def combined(kind: str, name: str) -> Node:
        return make(ops.Binary(kind), Node(ops.Held(name), (), 1, 1), node.inputs[0])

    match node.op:
        case ops.Count():
            return make(ops.Const(np.array([float(size)])))
        case ops.Pool(kind="sum" | "mean" as kind):
            return make(ops.Pool("sum"), combined("mul", _COUNTS if kind == "sum" else _SHARES))
        case ops.Pool(kind="logsumexp") | ops.Attention():
            return make(node.op, combined("add", _LOG_COUNTS), *node.inputs[1:])
    return node
