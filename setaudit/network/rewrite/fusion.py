"""The spelling for certificates of models whose elements interact: products are contractions.

A contraction reads its factors before they are spread over pairs, so no value has both two set axes and the
channels of the queries, keys or values.
"""

import numpy as np

from setaudit.arrays import Ints
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make
from setaudit.network.ops.fused import SET_LETTERS
from setaudit.network.rewrite.edges import neighbour_max
from setaudit.network.rewrite.match import either_order, linear, operands, pooled, unspread
from setaudit.network.rewrite.passes import expand, merge_affine, pool_before_activation


def fused(net: SetNet) -> SetNet:
    """Core operations, softmaxes, sort pools and `Fused` ones. Or raises `Unsupported`, with its node."""
    return net.rewrite(neighbour_max, pool_before_activation, _contract, _expand_the_rest, merge_affine)


def _expand_the_rest(node: Node) -> Node | None:
    op = node.op
    is_softmax = isinstance(op, ops.SetSoftmax) or (isinstance(op, ops.Grouped) and op.kind == "softmax")
    sorts_the_set = isinstance(op, ops.SortPool) and not node.order
    return None if is_softmax or sorts_the_set or isinstance(op, ops.Fused) else expand(node)


def _contract(node: Node) -> Node | None:
    match node.op:
        case ops.MatrixProduct(groups=groups, rows=rows, inner=inner, cols=cols):
            every = SET_LETTERS[: node.order]
            (a, left), (b, right) = map(_before_spreading, node.inputs)
            if set(left + right) != set(every):
                a, left = node.inputs[0], every
            sizes = {"g": groups, "r": rows, "m": inner, "c": cols}
            return make(ops.Contraction(f"{left}grm", f"{right}gmc", f"{every}grc", sizes), a, b)
        case ops.Attention(head=head, axis=axis):
            return _weighted(make(ops.SetSoftmax(axis), node.inputs[0]), head, node.inputs[1], axis, 0.0)
        case ops.Pool(kind="sum", axis=axis):
            return _weighted_sum(node.inputs[0], axis)
    return None


def _before_spreading(node: Node) -> tuple[Node, str]:
    """The value that `node` repeats, and the subscripts of its set axes."""
    axes = node.op.axes if isinstance(node.op, ops.Spread) else range(node.order)
    return unspread(node), "".join(SET_LETTERS[axis] for axis in axes)


def _weighted_sum(terms: Node, axis: int) -> Node | None:
    """A sum of products with weights that several channels share, or that were divided by their total."""
    for weights, values in either_order(terms, "mul"):
        head = np.arange(weights.width)
        if isinstance(select := weights.op, ops.Select):
            weights, head = weights.inputs[0], select.index
        if found := _normalised(weights, axis):
            return _weighted(found[0], head, values, axis, found[1])
        if weights.width < terms.width:
            return _weighted(weights, head, values, axis, None)
    return None


def _normalised(weights: Node, axis: int) -> tuple[Node, float] | None:
    """`(a, offset)`, if the weights are `a / (offset + sum(a))` along `axis`."""
    if not (pair := operands(weights, "div")) or not isinstance(back := pair[1].op, ops.Spread):
        return None
    factor, offset, total = linear(unspread(pair[1]))
    same_axes = back.axes == tuple(one for one in range(weights.order) if one != axis)
    return (
        (pair[0], offset) if factor == 1 and same_axes and pooled(total, "sum") == (pair[0], axis) else None
    )


def _weighted(weights: Node, head: Ints, values: Node, axis: int, offset: float | None) -> Node:
    """`sum(weights[head] * values)` along `axis`, and with an `offset`, the weighted mean."""
    heads, runs = weights.width, len(head) // weights.width
    order = np.argsort(head, kind="stable")
    if not np.array_equal(head[order], np.arange(heads).repeat(runs)):
        weights, heads, runs, order = make(ops.Select(head), weights), len(head), 1, np.arange(len(head))
    every = SET_LETTERS[: weights.order]
    source, letters = _before_spreading(values)
    if every[axis] not in letters:
        source, letters = values, every
    subscripts = f"{every}g", f"{letters}gc", f"{every.replace(every[axis], '')}gc", {"g": heads, "c": runs}
    op = ops.Contraction(*subscripts) if offset is None else ops.WeightedMean(*subscripts, offset)
    return _selected(make(op, weights, _selected(source, order)), np.argsort(order))


def _selected(node: Node, index: Ints) -> Node:
    return node if np.array_equal(index, np.arange(node.width)) else make(ops.Select(index), node)
