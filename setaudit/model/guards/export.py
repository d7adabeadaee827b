"""Writes a set network as ONNX, whole or cut at its pools. This frees a model from its format and size."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.guards.cores import PooledCore
from setaudit.model.guards.layout import Layout
from setaudit.model.guards.writer import Part, Value, Writer
from setaudit.network import ops
from setaudit.network.evaluate import BINARY
from setaudit.network.functions import FUNCTIONS
from setaudit.network.network import Node, SetNet, ancestry, forward

_REDUCTIONS = {"sum": "Sum", "mean": "Mean", "max": "Max", "min": "Min", "product": "Prod", "norm": "L2"}


def whole(net: SetNet, layout: Layout, table: Floats | None) -> Part:
    """The network as a function of the inputs of `layout.plain()`. Raises `Unsupported`."""
    w = Writer()
    rows, *held = layout.plain().declare(w)
    batch, size = rows.length([0]), rows.length([1])
    export = _Export(w, w.constant(1, np.float32).expand(batch, 1), _named(layout, held), size)
    return w.part(export.values([net.output], {net.input: _vectors(rows, table, 3)})[net.output])


def cut(net: SetNet, layout: Layout, table: Floats | None) -> PooledCore:
    """The network as a run of each element, maxima and sums, and a head. Raises `Unsupported`."""
    pools = [node for node in net.nodes if isinstance(node.op, ops.OverSet)]
    before = ancestry(one for pool in pools for one in pool.inputs)
    if not pools or any(node.order > 1 or isinstance(node.op, ops.OverSet | ops.Count) for node in before):
        raise ops.Unsupported("lets elements interact before the pools")
    contexts = layout.signature.having("context")

    w = Writer()
    rows, ones = w.input("rows", layout.dtype), w.input("ones", np.float32)
    export = _Export(w, ones, _named(layout, [w.input(f"held {one.name}", one.dtype) for one in contexts]))
    values = export.values([*before], {net.input: _vectors(rows, table, 2)})
    terms = {pool: _terms(pool, *map(values.__getitem__, pool.inputs)) for pool in pools}
    kinds = [kind for kind in ("Max", "Sum") if any(one[0] == kind for one in terms.values())]
    columns = [[x for own, xs, _ in terms.values() if own == kind for x, _ in xs] for kind in kinds]
    each = w.part(*(one[0] if len(one) == 1 else w("Concat", *one, axis=-1) for one in columns))

    w = Writer()
    totals = {kind: w.input(kind, np.float32 if kind == "Max" else np.float64) for kind in kinds}
    count, starts = w.input("count", np.float32), dict.fromkeys(kinds, 0)
    held = _named(layout, [w.input(f"held {one.name}", one.dtype) for one in contexts])
    known = {node: count for node in net.nodes if isinstance(node.op, ops.Count)}
    for pool, (kind, xs, finish) in terms.items():
        own = []
        for _, width in xs:
            alone = len(columns[kinds.index(kind)]) == 1
            own.append(totals[kind] if alone else totals[kind].take(starts[kind] + np.arange(width), -1))
            starts[kind] += width
        known[pool] = finish(count.to(np.float64), *own).to(np.float32)
    scores = _Export(w, count / count, held).values([net.output], known)[net.output]
    return PooledCore(each, w.part(scores), tuple(kinds))


def _terms(pool: Node, *inputs: Value) -> tuple[str, list[tuple[Value, int]], Callable[..., Value]]:
    """A pool as maxima or sums of some terms, with their widths, and a function of the count and totals."""
    op: Any = pool.op
    x, width, w = inputs[-1], pool.width, inputs[-1].writer
    kind, wide = getattr(op, "kind", type(op).__name__), x.to(np.float64)
    match kind:
        case "max":
            return "Max", [(x, width)], lambda n, top: top
        case "min":
            return "Max", [(-x, width)], lambda n, top: -top
        case "sum" | "mean":
            return "Sum", [(wide, width)], lambda n, total: total / n if kind == "mean" else total
        case "logsumexp":
            return "Sum", [(w("Exp", wide), width)], lambda n, total: n.writer("Log", total)
        case "std":

            def deviation(n: Value, total: Value, squares: Value) -> Value:
                return (n.writer("Max", squares - total * total / n, 0) / (n - op.ddof) + op.eps) ** 0.5

            return "Sum", [(wide, width), (wide * wide, width)], deviation
        case "Attention":
            weights = w("Exp", inputs[0].to(np.float64))
            terms = [(weights.take(op.head, -1) * wide, width), (weights, pool.inputs[0].width)]
            return "Sum", terms, lambda n, total, weight: total / weight.take(op.head, -1)
    raise ops.Unsupported("is a pool that is neither a maximum nor made of sums")


class _Export:
    """Also the backend for the formulas of activations. Without a `size`, every value is `[rows, width]`."""

    def __init__(self, w: Writer, ones: Value, held: Mapping[str, Value], size: Value | None = None) -> None:
        self.w, self._ones, self._held, self._size = w, ones, held, size

    def __getattr__(self, name: str) -> Callable[..., Value]:
        op = {"maximum": "Max", "minimum": "Min", "power": "Pow"}.get(name, name.title())
        return lambda *inputs: self.w(op, *inputs)

    def indicator(self, test: Value) -> Value:
        return test.to(np.float32)

    def clip(self, x: Value, low: Any, high: Any) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def expm1(self, x: Value) -> Value:
        return self.exp(x) - 1

    def trunc(self, x: Value) -> Value:
        return self.sign(x) * self.floor(abs(x))

    def values(self, wanted: list[Node], known: Mapping[Node, Value]) -> dict[Node, Value]:
        return forward(ancestry(wanted, known), self._value, known)

    def _value(self, node: Node, *inputs: Value) -> Value:
        w, op, x = self.w, node.op, inputs[-1] if inputs else self._ones
        lead = [0] * (1 + node.order * (self._size is not None))
        match op:
            case ops.Const():
                return x * op.value
            case ops.Held():
                return self._held[op.name].to(np.float32)
            case ops.Count() if self._size is not None:
                return x * self._size.to(np.float32)
            case ops.Affine():
                return (
                    w("Gemm", x, op.weight.T, op.bias)
                    if len(lead) == 1
                    else w("MatMul", x, op.weight.T) + op.bias
                )
            case ops.Scale():
                return x * op.scale + op.shift
            case ops.Select():
                return x.take(op.index, -1)
            case ops.Concat():
                return w("Concat", *inputs, axis=-1)
            case ops.Activation():
                return (FUNCTIONS[op.kind].value or FUNCTIONS[op.kind].apply)(self, x, *op.params)
            case ops.Binary():
                return BINARY[op.kind](self, *inputs)
            case ops.Where():
                return w("Where", inputs[0] == 0, inputs[2], inputs[1])
            case ops.Grouped() if op.kind != "sort":
                runs = x.reshape(*lead, node.inputs[0].width // op.size, op.size)
                return self._within_runs(op, runs).reshape(*lead, node.width)
            case ops.MatrixProduct():
                left = inputs[0].reshape(*lead, op.groups, op.rows, op.inner)
                return w("MatMul", left, x.reshape(*lead, op.groups, op.inner, op.cols)).reshape(
                    *lead, node.width
                )
            case ops.Spread() if self._size is None:
                return x
            case ops.Spread():
                x = w("Transpose", x, perm=[0, *(1 + np.argsort(op.axes)).tolist(), 1 + len(op.axes)])
                new = [1 + axis for axis in range(node.order) if axis not in op.axes]
                return (x.new_axis(*new) if new else x).expand(1, *[self._size] * node.order, 1)
            case ops.Pool(kind="std") if self._size is not None:
                squares = ((x - x.reduce("Mean", 1 + op.axis, True)) ** 2).reduce("Sum", 1 + op.axis)
                return (squares / (self._size.to(np.float32) - op.ddof) + op.eps) ** 0.5
            case ops.Pool():
                return x.reduce(_REDUCTIONS.get(op.kind, "LogSumExp"), 1 + op.axis)
            case ops.SetSoftmax():
                return w("Softmax", x, axis=1 + op.axis)
            case ops.Attention():
                weights = w("Softmax", inputs[0], axis=1 + op.axis)
                return (weights.take(op.head, -1) * x).reduce("Sum", 1 + op.axis)
        raise ops.Unsupported(f"{node.name} {getattr(op, 'reason', 'sorts')}")

    def _within_runs(self, op: ops.Grouped, x: Value) -> Value:
        if op.kind in ("softmax", "log_softmax"):
            return self.w(op.kind.title().replace("_", ""), x, axis=-1)
        if op.kind == "l2_normalize":
            return x / self.maximum(x.reduce("L2", -1, True), op.eps)
        if op.kind in ("layer_norm", "rms_norm"):
            x = x - x.reduce("Mean", -1, True) if op.kind == "layer_norm" else x
            return x / self.sqrt((x * x).reduce("Mean", -1, True) + op.eps)
        return x.reduce(_REDUCTIONS.get(op.kind, "LogSumExp"), -1, True)


def _vectors(rows: Value, table: Floats | None, rank: int) -> Value:
    """The elements as the network takes them: token ids are embedded."""
    if table is None:
        return rows.to(np.float32)
    return rows.writer.constant(table, np.float32).take(rows).reshape(*[0] * (rank - 1), table.shape[1])


def _named(layout: Layout, held: list[Value]) -> dict[str, Value]:
    return dict(zip((one.name for one in layout.signature.having("context")), held, strict=True))
