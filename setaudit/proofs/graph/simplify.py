"""Gives scales and selections one spelling, so that equal networks get equal bounds.

1. A scale or selection after an affine map joins that map; any other joins the affine map that follows it.
2. Linear maps act before a `Spread`, and sums over channels are affine maps.
3. Affine maps of one value that are concatenated form one map, and `x * x` is a square.
"""

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make, spread


def simplified(net: SetNet) -> SetNet:
    """The same function in the standard spelling."""
    new = {net.input: net.input}
    for node in net.nodes:
        if node not in new:
            inputs = tuple(new[source] for source in node.inputs)
            new[node] = _respelled(Node(node.op, inputs, node.width, node.order, node.name))
    return SetNet(net.input, new[net.output])


def _respelled(node: Node) -> Node:
    match node.op, node.inputs:
        case ops.Affine() | ops.Scale() | ops.Select(), (source,):
            return _linear(node.op, source, node.name)
        case ops.Grouped(kind="sum" | "mean" as kind, size=size), (source,):
            weight = np.repeat(np.eye(node.width), size, axis=1) / (size if kind == "mean" else 1)
            return _linear(ops.Affine(weight, np.zeros(node.width)), source, node.name)
        case ops.Binary(kind="mul"), (a, b) if a is b:
            return make(ops.Activation("power", (np.array([2.0]),)), a, name=node.name)
        case ops.Concat(), (first, *_) if all(part.inputs == first.inputs for part in node.inputs):
            return _stacked(node)
    return node


def _linear(op: ops.Op, source: Node, name: str) -> Node:
    """`op` applied to `source`, merged with it where the two can be one node."""
    match source.op, op:
        case ops.Spread(axes=axes), _:
            return spread(_linear(op, source.inputs[0], name), source.order, axes)
        case ops.Affine(weight=weight, bias=bias), ops.Scale(scale=scale, shift=shift):
            merged = ops.Affine(scale[:, None] * weight, scale * bias + shift)
            return make(merged, *source.inputs, name=source.name)
        case ops.Affine(weight=weight, bias=bias), ops.Select(index=index):
            return make(ops.Affine(weight[index], bias[index]), *source.inputs, name=source.name)
        case ops.Scale(scale=scale, shift=shift), ops.Affine(weight=weight, bias=bias):
            return _linear(ops.Affine(weight * scale, weight @ shift + bias), source.inputs[0], name)
        case ops.Select(index=index), ops.Affine(weight=weight, bias=bias):
            gathered = np.zeros((source.inputs[0].width, len(bias)))
            np.add.at(gathered, index, weight.T)
            return _linear(ops.Affine(gathered.T, bias), source.inputs[0], name)
        case ops.Scale(scale=scale, shift=shift), ops.Scale(scale=again, shift=last):
            return make(ops.Scale(again * scale, again * shift + last), *source.inputs, name=name)
        case ops.Scale(scale=scale, shift=shift), ops.Select(index=index):
            return make(ops.Scale(scale[index], shift[index]), _linear(op, source.inputs[0], name), name=name)
        case ops.Select(index=first), ops.Select(index=index):
            return make(ops.Select(first[index]), *source.inputs, name=name)
    return make(op, source, name=name)


def _stacked(concat: Node) -> Node:
    """A concatenation of maps that all read one value."""
    first = concat.inputs[0]
    affines = [part.op for part in concat.inputs if isinstance(part.op, ops.Affine)]
    selects = [part.op for part in concat.inputs if isinstance(part.op, ops.Select)]
    if len(affines) == len(concat.inputs):
        weight, bias = np.vstack([op.weight for op in affines]), np.hstack([op.bias for op in affines])
        return make(ops.Affine(weight, bias), *first.inputs, name=first.name)
    if len(selects) == len(concat.inputs):
        return make(ops.Select(np.hstack([op.index for op in selects])), *first.inputs, name=first.name)
    return concat
