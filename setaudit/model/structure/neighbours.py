"""Follows top-k indices over pairs of elements to the gather that fetches each element's neighbours."""

from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.model.graph.size import Size, set_size, traced
from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import current
from setaudit.model.structure import raw
from setaudit.model.structure.views import (
    Dimension,
    TensorView,
    align,
    apply,
    compact,
    features,
    whole,
    without_slot,
)
from setaudit.network import ops
from setaudit.network.network import Node, spread


def ranked(tensor: Tensor, scores: TensorView) -> TensorView | None:
    """The indices of a top-k of one score for each pair of elements."""
    axis, largest = tensor.attrs["ranks"]
    count, scores = tensor.shape[axis], compact(scores)
    roles = [factor.role for factor in scores.factors]
    if isinstance(count, Size) or _roles(scores.dims[axis]) != ["set"] or "feature" in roles:
        return None
    if not scores.node.order == roles.count("set") == 2:
        return None
    slot = scores.dims[axis][0].slot or 0
    node = spread(scores.node, 2, (1 - slot, slot))
    node = node if largest else apply(ops.Scale(-np.ones(1), np.zeros(1)), node)
    dims = without_slot(scores.dims, slot)
    indices = Node(raw.Partners(tensor.attrs["reason"], True), (node,), count, 1, tensor.name)
    return whole(indices, [*dims[:axis], features(count), *dims[axis + 1 :]])


def flattened(tensor: Tensor, *operands: TensorView, size: int) -> TensorView | None:
    """`indices + size * arange(sets)`, which index the rows of all the batch's sets, one after another."""
    for at, indices in enumerate(operands):
        op = indices.node.op
        if not isinstance(op, raw.Partners) or op.flat or tensor.inputs[at].shape != tensor.shape:
            continue
        leading = [factor for factor in indices.factors if factor.role == "batch"]
        offsets = _fixed(tensor.inputs[1 - at])
        if tensor.attrs["kind"] != "add" or offsets is None or leading not in ([], [*indices.dims[0]]):
            continue
        sets = np.arange(leading[0].size if leading else 1).reshape(-1, *[1] * (tensor.rank - 1))
        if len(leading) < 2 and np.all(np.vectorize(traced)(offsets) == sets * size):
            if np.any(offsets != sets.astype(object) * np.array(set_size(size), object)):
                current().bake_size()
            return replace(indices, node=replace(indices.node, op=replace(op, flat=True)))
    return None


def _fixed(tensor: Tensor) -> Any:
    """The entries of whole-number arithmetic on constants, in a shape that broadcasts to the tensor's."""
    if tensor.guess or tensor.kind != "int":
        return None
    if tensor.is_constant:
        return tensor.value.astype(object)
    product = tensor.op == "binary" and tensor.attrs["kind"] == "mul"
    if not product and tensor.op not in ("copy", "expand"):
        return None
    first, *others = parts = [_fixed(source) for source in tensor.inputs]
    return None if any(part is None for part in parts) else first * others[0] if product else first


def looked_up(x: TensorView, indices: TensorView, axis: int) -> TensorView | None:
    """`take(x, indices, axis)`, where that axis lists the elements of every set and the others features."""
    op, rows = indices.node.op, x.dims[axis]
    batch = tuple(factor for factor in indices.factors if factor.role == "batch")
    others = [factor for at, dim in enumerate(x.dims) for factor in dim if at != axis]
    if not isinstance(op, raw.Partners) or (batch and not op.flat) or rows[:-1] != batch:
        return None
    if not _lists_elements(x, rows[-1:]) or any(factor.role != "feature" for factor in others):
        return None
    x, span = compact(x), x.span(axis)
    before, after = x.index.shape[: span.start], x.index.shape[span.stop :]
    channels = x.index.reshape(*before, *[1] * indices.index.ndim, *after)
    ranks = indices.index.reshape(*indices.index.shape, *[1] * len(after))
    dims = (*x.dims[:axis], *indices.dims, *x.dims[axis + 1 :])
    return TensorView(_nearest(indices.node, x.node), dims, ranks * x.node.width + channels)


def gathered(tensor: Tensor, x: TensorView, indices: TensorView) -> TensorView | None:
    """`take_along_axis(x, indices, axis)`, where that axis lists the elements."""
    op, axis = indices.node.op, tensor.attrs["gathers"]
    shapes = [(*one.shape[:axis], *one.shape[axis + 1 :]) for one in tensor.inputs]
    if not isinstance(op, raw.Partners) or op.flat or shapes[0] != shapes[1]:
        return None
    if not _lists_elements(x, x.dims[axis]):
        return None
    x, indices = align([x, indices], skip=axis)
    x, at = compact(x), x.span(axis).start
    channels = x.index.reshape(*x.index.shape[:at], *[1] * len(indices.dims[axis]), *x.index.shape[at + 1 :])
    return TensorView(_nearest(indices.node, x.node), indices.dims, indices.index * x.node.width + channels)


def _roles(dim: Dimension) -> list[str]:
    return [factor.role for factor in dim]


def _lists_elements(x: TensorView, dim: Dimension) -> bool:
    return x.node.order == 1 and _roles(dim) == ["set"] and dim[0].slot == 0


def _nearest(indices: Node, values: Node) -> Node:
    """It bears the name of the node that makes the choice."""
    assert isinstance(indices.op, raw.Partners)
    op = ops.Nearest(indices.op.reason, True, indices.width)
    return Node(op, (*indices.inputs, values), indices.width * values.width, 1, indices.name)
