"""Small questions that rules ask of a node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, apply
from setaudit.network.network import Node, ancestry

CHANNELWISE = (ops.Local,)
ABSORBED = 2.0**-24
"""Adding less than this to a number of at least 1 changes nothing in float32."""


def on_vectors(node: Node, inputs: Sequence[Floats]) -> Floats:
    """What a node that treats each element alone makes of one vector per input."""
    with np.errstate(all="ignore"):
        if isinstance(node.op, ops.Concat):
            return np.concatenate(inputs)
        return apply(node, Run(NUMPY, np.zeros((1, 1, 1))), [one[None] for one in inputs]).reshape(-1)


def unspread(node: Node) -> Node:
    """The value that a `Spread` repeats, or else the node itself."""
    return node.inputs[0] if isinstance(node.op, ops.Spread) else node


def constant_of(node: Node) -> Floats | None:
    """The vector, if the node is a constant or repeats one."""
    op = unspread(node).op
    return op.value if isinstance(op, ops.Const) else None


def uniform(values: Floats | None) -> float | None:
    """The one number that all the entries have."""
    return float(values[0]) if values is not None and np.all(values == values[0]) else None


def close(a: Any, b: Any) -> bool:
    """Equal but for the rounding of a constant to float32."""
    return bool(np.allclose(a, b, rtol=2.5e-7, atol=0))


def argument(node: Node, kind: str, *params: float) -> Node | None:
    """`x`, if the node is the activation `kind` of `x`, with these first parameters."""
    op = node.op
    if not (isinstance(op, ops.Activation) and op.kind == kind):
        return None
    same = all(uniform(have) == want for have, want in zip(op.params, params, strict=False))
    return node.inputs[0] if same else None


def operands(node: Node, kind: str) -> tuple[Node, ...]:
    """The two inputs if the node is the binary operation `kind`, else nothing."""
    return node.inputs if isinstance(node.op, ops.Binary) and node.op.kind == kind else ()


def either_order(node: Node, kind: str) -> list[tuple[Node, ...]]:
    """Both orders of the inputs, if the node is the binary operation `kind`."""
    pair = operands(node, kind)
    return [pair, pair[::-1]] if pair else []


def linear(node: Node) -> tuple[float, float, Node]:
    """`(a, b, x)` with `node = a * x + b`, for numbers a and b."""
    a, b = 1.0, 0.0
    while isinstance(node.op, ops.Scale):
        scale, shift = uniform(node.op.scale), uniform(node.op.shift)
        if scale is None or shift is None:
            break
        a, b, node = a * scale, a * shift + b, node.inputs[0]
    return a, b, node


def pooled(node: Node, kind: str) -> tuple[Node, int] | None:
    """`(x, axis)`, if the node is the pool `kind` of `x`."""
    op = node.op
    return (node.inputs[0], op.axis) if isinstance(op, ops.Pool) and op.kind == kind else None


def pooled_back(node: Node, kind: str) -> tuple[Node, int] | None:
    """`(x, axis)`, if the node is the pool `kind` of `x`, repeated along the axis that it pooled."""
    found = pooled(unspread(node), kind)
    if found and isinstance(node.op, ops.Spread):
        others = tuple(axis for axis in range(node.order) if axis != found[1])
        return found if node.op.axes == others else None
    return None


def grouped_back(node: Node) -> tuple[Node, int] | None:
    """`(x, size)`, if the node repeats each channel of `x` over a run of `size`."""
    if not isinstance(node.op, ops.Select):
        return None
    source = node.inputs[0]
    size = node.width // source.width
    return (source, size) if np.array_equal(node.op.index, np.arange(source.width).repeat(size)) else None


def grouped(node: Node, kind: str, size: int) -> Node | None:
    """`x`, if the node is the function `kind` of each run of `size` channels of `x`."""
    op = node.op
    return node.inputs[0] if isinstance(op, ops.Grouped) and (op.kind, op.size) == (kind, size) else None


def scalar_of(node: Node) -> Node:
    """The node without any repetition over elements, or of a single channel."""
    node = unspread(node)
    return node.inputs[0] if isinstance(node.op, ops.Select) and node.inputs[0].width == 1 else node


def of_size_alone(node: Node) -> bool:
    """Whether the node is one number that depends only on the set size."""
    allowed = (ops.Count, ops.Const, *CHANNELWISE)
    return (
        node.width == 1 and node.order == 0 and all(isinstance(one.op, allowed) for one in ancestry([node]))
    )


def count_plus(node: Node) -> float | None:
    """`c`, if the node is the set size plus `c` in every channel."""
    a, b, base = linear(scalar_of(node))
    return b if a == 1 and isinstance(scalar_of(base).op, ops.Count) else None
