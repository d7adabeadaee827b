"""Fuses pools that are spelled in several steps: attention, log-sum-exp and standard deviation."""

import numpy as np

from setaudit.arrays import Ints
from setaudit.network import ops
from setaudit.network.network import Node
from setaudit.network.rewrite.match import (
    ABSORBED,
    argument,
    count_plus,
    either_order,
    linear,
    operands,
    pooled,
    pooled_back,
    unspread,
)
from setaudit.network.rewrite.rewriter import Rewriter, Rule


def _channels(node: Node) -> tuple[Node, Ints]:
    """`(x, index)` with `node = x[index]`."""
    return (
        (node.inputs[0], node.op.index) if isinstance(node.op, ops.Select) else (node, np.arange(node.width))
    )


def _unguarded(total: Node, scores: Node) -> Node:
    """A sum of exponentials without a tiny guard, which float32 absorbs once the top score is subtracted."""
    a, b, inner = linear(total)
    pair = operands(scores, "sub")
    top = pooled_back(pair[1], "max") if pair else None
    return inner if a == 1 and 0 < b < ABSORBED and top and top[0] is pair[0] else total


def set_softmax(r: Rewriter, node: Node) -> Node | None:
    """`exp(s) / sum(exp(s))`."""
    pair = operands(node, "div")
    scores = argument(pair[0], "exp") if pair else None
    if scores is None or not isinstance(op := pair[1].op, ops.Spread):
        return None
    found = pooled_back(r.spread(_unguarded(unspread(pair[1]), scores), node.order, op.axes), "sum")
    return r.make(ops.SetSoftmax(found[1]), scores) if found and found[0] is pair[0] else None


def exponential_of_log_softmax(r: Rewriter, node: Node) -> Node | None:
    """`exp(s - logsumexp(s))`."""
    exponent = argument(node, "exp")
    pair = () if exponent is None else operands(exponent, "sub")
    found = pooled_back(pair[1], "logsumexp") if pair else None
    return r.make(ops.SetSoftmax(found[1]), pair[0]) if found and found[0] is pair[0] else None


def drop_shift(r: Rewriter, node: Node) -> Node | None:
    """Softmax ignores a shift that all the elements share."""
    op = node.op
    if not isinstance(op, ops.SetSoftmax | ops.Attention) or not (pair := operands(node.inputs[0], "sub")):
        return None
    shared = isinstance(shift := pair[1].op, ops.Spread) and op.axis not in shift.axes
    return r.make(op, pair[0], *node.inputs[1:], name=node.name) if shared else None


def attention(r: Rewriter, node: Node) -> Node | None:
    """A sum weighted by a softmax over the same axis. The weights alone sum to 1."""
    if (found := pooled(node, "sum")) is None:
        return None
    terms, axis = found
    if isinstance(terms.op, ops.SetSoftmax) and terms.op.axis == axis:
        return r.constant(1.0, node)
    for weights, values in either_order(terms, "mul"):
        axes = weights.op.axes if isinstance(weights.op, ops.Spread) else tuple(range(weights.order))
        softmax, head = _channels(unspread(weights))
        if isinstance(softmax.op, ops.SetSoftmax) and axes[softmax.op.axis] == axis:
            scores = r.spread(softmax.inputs[0], terms.order, axes)
            return r.make(ops.Attention(head, axis), scores, values, name=node.name)
    return None


def scaled_attention(r: Rewriter, node: Node) -> Node | None:
    """`sum(c * softmax(s) * v) = c * sum(softmax(s) * v)`, if `c` does not vary along the summed axis."""
    if (found := pooled(node, "sum")) is None:
        return None
    terms, axis = found
    for weights, values in either_order(terms, "mul"):
        axes = weights.op.axes if isinstance(weights.op, ops.Spread) else tuple(range(weights.order))
        scaled, head = _channels(unspread(weights))
        for factor, rest in either_order(scaled, "mul"):
            softmax, inner = _channels(rest)
            if not (isinstance(factor.op, ops.Spread) and isinstance(softmax.op, ops.SetSoftmax)):
                continue
            kept = [axes[one] for one in factor.op.axes]
            if axes[softmax.op.axis] == axis and axis not in kept:
                scores = r.spread(softmax.inputs[0], terms.order, axes)
                total = r.make(ops.Attention(inner[head], axis), scores, values, name=node.name)
                share = r.make(ops.Select(head), unspread(factor), name=node.name)
                share = r.spread(share, node.order, tuple(one - (one > axis) for one in kept))
                return r.make(ops.Binary("mul"), share, total, name=node.name)
    return None


def normalised_afterwards(r: Rewriter, node: Node) -> Node | None:
    """`sum(exp(s) * v) / sum(exp(s))`."""
    pair = operands(node, "div")
    found = pooled(pair[0], "sum") if pair else None
    if found is None:
        return None
    total, divisor_head = _channels(pair[1])
    for weights, values in either_order(found[0], "mul"):
        powers, head = _channels(weights)
        scores = argument(powers, "exp")
        if scores is None or not np.array_equal(head, divisor_head):
            continue
        if pooled(_unguarded(total, scores), "sum") == (powers, found[1]):
            return r.make(ops.Attention(head, found[1]), scores, values, name=pair[0].name)
    return None


def log_sum_exp(r: Rewriter, node: Node) -> Node | None:
    """`log(sum(exp(x)))`, with or without a shift taken out and put back."""
    total = argument(node, "log")
    found = None if total is None else pooled(total, "sum")
    if total is not None and found and (x := argument(found[0], "exp")) is not None:
        return r.make(ops.Pool("logsumexp", found[1]), x, name=total.name)
    for pool, shift in either_order(node, "add"):
        found = pooled(pool, "logsumexp")
        pair = operands(found[0], "sub") if found else ()
        if (
            found
            and pair
            and unspread(pair[1]) is shift
            and pooled_back(pair[1], "max") == (pair[0], found[1])
        ):
            return r.make(pool.op, pair[0], name=pool.name)
    return None


def standard_deviation(r: Rewriter, node: Node) -> Node | None:
    """`sqrt(a * variance + b)`."""
    inner = argument(node, "power", 0.5)
    if inner is None:
        return None
    a, b, variance = linear(inner)
    pool, ddof, found = variance, 0, pooled(variance, "mean")
    if (pair := operands(variance, "div")) and count_plus(pair[1]) == -1:
        pool, ddof, found = pair[0], 1, pooled(pair[0], "sum")
    centred = argument(found[0], "power", 2) if found else None
    pair = () if centred is None else operands(centred, "sub")
    if not (found and pair and pooled_back(pair[1], "mean") == (pair[0], found[1]) and a > 0 and b >= 0):
        return None
    return r.scale(r.make(ops.Pool("std", found[1], ddof, b / a), pair[0], name=pool.name), a**0.5)


RULES: tuple[Rule, ...] = (
    set_softmax,
    exponential_of_log_softmax,
    drop_shift,
    attention,
    scaled_attention,
    normalised_afterwards,
    log_sum_exp,
    standard_deviation,
)
