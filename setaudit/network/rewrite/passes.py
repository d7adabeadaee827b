"""Named passes over a finished network, and the three spellings that are made with them.

Each pass keeps the function. The reader's own rules, which run before these, are in the other files here.
"""

import numpy as np

from setaudit.network import ops
from setaudit.network.functions import slope_range
from setaudit.network.network import Node, SetNet, make, rebuild, spread
from setaudit.network.ops.grouped import pairwise
from setaudit.network.ops.linear import followed_by, identity, merged

_MOST_SPLIT = 16
"""A maxout of more maps than this is bounded only as a whole."""


def standard(net: SetNet) -> SetNet:
    """One spelling of scales, selections and maxouts, so that equal networks get equal bounds."""
    return net.rewrite(stack_maxout, merge_linear)


def cheapest(net: SetNet) -> SetNet:
    """The spelling with the least work for each element."""
    return net.rewrite(pool_before_activation, merge_scale)


def lower(net: SetNet) -> SetNet:
    """The spelling in core operations. Raises `Unsupported`, with its node, if there is none."""
    return net.rewrite(pool_before_activation, expand, merge_affine)


def expand(node: Node) -> Node | None:
    """Replaces each operation by its expansion, until only core operations are left."""
    try:
        expanded = node.op.expand(*node.inputs)
    except ops.Unsupported as error:
        error.node = node
        raise
    return expanded and rebuild(expanded, expand, {source: source for source in node.inputs})


def pool_before_activation(node: Node) -> Node | None:
    """A non-decreasing activation may come after a max or min pool, where it is applied only once."""
    match node.op, node.inputs:
        case ops.Pool(kind="max" | "min"), (Node(op=ops.Activation() as before) as source,):
            if np.all(slope_range(before)[0] >= 0):
                return make(before, make(node.op, *source.inputs, name=node.name), name=source.name)
    return None


def merge_scale(node: Node) -> Node | None:
    """A scale joins the affine map before it."""
    is_wanted = isinstance(node.op, ops.Scale) and isinstance(node.inputs[0].op, ops.Affine)
    return _joined(node) if is_wanted else None


def merge_affine(node: Node) -> Node | None:
    """An affine map absorbs the scales and affine maps next to it. A widening one moves behind a mean."""
    match node.op, node.inputs:
        case ops.Affine(), (Node(op=ops.Affine() | ops.Scale()),):
            both = _joined(node)
            return both and (merge_affine(both) or both)
        case ops.Pool(kind="mean"), (Node(op=ops.Affine(), inputs=(x,)) as source,) if x.width <= node.width:
            return make(source.op, make(node.op, x))
    return merge_scale(node)


def merge_linear(node: Node) -> Node | None:
    """Merges linear maps, but keeps two matrices in a row apart, as the product of norms does.

    1. A scale or selection after an affine map joins that map; any other joins the affine map that follows.
    2. Linear maps act before a `Spread`, and sums over channels are affine maps.
    3. Maps of one value that are concatenated form one map, and `x * x` is a square.
    """
    match node.op, node.inputs:
        case ops.Grouped(kind="sum" | "mean") | ops.Binary(kind="mul"), _:
            expanded = node.op.expand(*node.inputs)
            return expanded and _linear(expanded.op, expanded.inputs[0], node.name)
        case ops.LinearOp(), (source,):
            return _linear(node.op, source, node.name)
        case ops.Concat(), (first, *_) if all(part.inputs == first.inputs for part in node.inputs):
            return _stacked(node)
    return None


def stack_maxout(node: Node) -> Node | None:
    """A max or min of affine maps of one value becomes one affine map and a `Grouped`."""
    if not (isinstance(node.op, ops.Binary) and node.op.kind in ("max", "min")):
        return None
    kind = node.op.kind
    (source, left), (other, right) = (_maxout_terms(side, kind) for side in node.inputs)
    if source is not other or not any(isinstance(one.op, ops.Affine) for one in (*left, *right)):
        return None
    while left and right and left[0] is right[0]:
        source, left, right = left[0], left[1:], right[1:]
    maps = [_as_affine(run, source.width) for run in (left, right)]
    rows = np.split(np.arange(sum(len(one.bias) for one in maps)), [len(maps[0].bias)])
    order = np.hstack([part.reshape(node.width, -1) for part in rows])
    both = followed_by(_side_by_side(maps), ops.Select(order.ravel()))
    return make(
        ops.Grouped(kind, order.shape[1]),
        make(both, source, name=left[-1].name if left else node.name),
        name=node.name,
    )


def split_maxout(node: Node) -> Node | None:
    """The reverse of `stack_maxout`, for rules that do better on each map alone."""
    match node.op, node.inputs:
        case ops.Grouped(kind="max" | "min" as kind, size=size), (Node(op=ops.Affine()) as x,) if (
            size <= _MOST_SPLIT
        ):
            return rebuild(
                pairwise(kind, x, size), lambda new: _named(merge_linear(new) or new, node.name), {x: x}
            )
    return None


def _named(node: Node, name: str) -> Node:
    return make(node.op, *node.inputs, name=node.name or name)


def _maxout_terms(node: Node, kind: str) -> tuple[Node, list[Node]]:
    """The run of linear maps that gives `node`, or its terms if it is a maxout, after the run's source."""
    if (
        isinstance(node.op, ops.Grouped)
        and node.op.kind == kind
        and isinstance(node.inputs[0].op, ops.Affine)
    ):
        node = node.inputs[0]
    run: list[Node] = []
    while isinstance(node.op, ops.LinearOp):
        run.insert(0, node)
        node = node.inputs[0]
    return node, run


def _as_affine(run: list[Node], width: int) -> ops.Affine:
    found = identity(width)
    for node in run:
        found = followed_by(found, node.op)
    return found


def _joined(node: Node) -> Node | None:
    (source,) = node.inputs
    both = merged(source.op, node.op, source.inputs[0].width)
    name = source.name if isinstance(source.op, ops.Affine) else node.name
    return None if both is None else make(both, *source.inputs, name=name)


def _linear(op: ops.Op, source: Node, name: str) -> Node:
    """`op` applied to `source`, merged with it where the two can be one node."""
    node = make(op, source, name=name)
    match source.op, op:
        case ops.Spread(axes=axes), ops.LinearOp():
            return spread(_linear(op, source.inputs[0], name), source.order, axes)
        case ops.Affine(), ops.Affine():
            return node
        case ops.Scale(scale=scale, shift=shift), ops.Select(index=index):
            return make(ops.Scale(scale[index], shift[index]), _linear(op, source.inputs[0], name), name=name)
        case ops.LinearOp(), ops.LinearOp() if both := _joined(node):
            return _linear(both.op, both.inputs[0], name) if isinstance(op, ops.Affine) else both
    return node


def _side_by_side(maps: list[ops.Affine]) -> ops.Affine:
    columns = zip(*((one.weight, one.bias, one.weight_size, one.bias_size) for one in maps), strict=True)
    return ops.Affine(*map(np.concatenate, columns))


def _stacked(concat: Node) -> Node | None:
    """A concatenation of maps that all read one value."""
    first = concat.inputs[0]
    affines = [part.op for part in concat.inputs if isinstance(part.op, ops.Affine)]
    selects = [part.op for part in concat.inputs if isinstance(part.op, ops.Select)]
    if len(affines) == len(concat.inputs):
        return make(_side_by_side(affines), *first.inputs, name=first.name)
    if len(selects) == len(concat.inputs):
        return make(ops.Select(np.hstack([op.index for op in selects])), *first.inputs, name=first.name)
    return None
