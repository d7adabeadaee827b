"""Follows the set axis through the primitives that only move values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from setaudit.arrays import Ints
from setaudit.model.graph.size import Size, degree, traced
from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import UnsupportedError, current
from setaudit.model.structure import raw
from setaudit.model.structure.views import (
    BatchError,
    Dimension,
    Factor,
    TensorView,
    align,
    apply,
    compact,
    conform,
    features,
    length,
    merge_features,
    regroup,
    repeated,
    share_set_axes,
    tidy,
    widen,
    without_slot,
)
from setaudit.network import ops
from setaudit.network.network import Node, ancestry, spread
from setaudit.network.rewrite.rewriter import Rewriter

_BY_POSITION = "picks elements by position, so order may matter"


class JoinError(UnsupportedError):
    """Other elements are appended to the set."""


def reshape(tensor: Tensor, x: TensorView) -> TensorView:
    """Regroups the factors. A set axis whose length is spelled as a number bakes the size."""
    view = regroup(x, [traced(dim) for dim in tensor.shape])
    for dim, factors in zip(tensor.shape, view.dims, strict=True):
        if degree(dim) != sum(factor.role == "set" for factor in factors):
            current().bake_size()
    return view


def transpose(tensor: Tensor, x: TensorView) -> TensorView:
    """Reorders the dimensions, each with its factors."""
    order = tensor.attrs["order"]
    index = x.index.transpose([at for axis in order for at in x.span(axis)])
    return TensorView(x.node, tuple(x.dims[axis] for axis in order), index)


def expand(tensor: Tensor, x: TensorView) -> TensorView:
    """Repeats the value along new dimensions."""
    x = replace(x, dims=((),) * (tensor.rank - len(x.dims)) + x.dims)
    for axis, dim in enumerate(tensor.shape):
        if not x.dims[axis] or (isinstance(dim, Size) and x.repeats_along(axis)):
            x = x.with_dim(axis, repeated(dim))
    return x


def narrow(tensor: Tensor, x: TensorView) -> TensorView:
    """A slice of features, of the ranks of a sorted set, or of one element."""
    axis, start, stop = (tensor.attrs[key] for key in ("axis", "start", "stop"))
    if x.repeats_along(axis):
        return x.with_dim(axis, repeated(tensor.shape[axis]))
    if _is_sorted_along(x, axis) and degree(stop - start) == 0:
        offset = x.dims[axis][0].size if isinstance(stop, Size) else 0  # counted from the end
        return keep_ranks(x, np.arange(traced(start), traced(stop)) - offset)
    if stop - start == 1 and _is_set_axis(x, axis):
        return _element(x, axis, traced(start))
    block = _block(x.dims[axis])
    step = length(block)
    if traced(start) % step or traced(stop) % step or traced(stop) <= traced(start):
        raise _cutting(block)
    if degree(stop - start) != sum(factor.role == "set" for factor in block):
        current().depend_on_size("slices by a length that is tied to the set size")
    return _pick(x, axis, np.arange(traced(start) // step, traced(stop) // step))


def take(tensor: Tensor, x: TensorView) -> TensorView:
    """Constant indices into features, into the ranks of a sorted set, or of one element."""
    axis, indices = tensor.attrs["axis"], tensor.attrs["indices"]
    if x.repeats_along(axis):
        return x.with_dim(axis, features(len(indices)))
    if _is_sorted_along(x, axis):
        return keep_ranks(x, indices)
    if len(indices) == 1 and _is_set_axis(x, axis):
        return _element(x, axis, int(indices[0]) % length(x.dims[axis]))
    if block := _block(x.dims[axis]):
        raise _cutting(block)
    return _pick(x, axis, indices)


def concat(tensor: Tensor, *parts: TensorView) -> TensorView:
    """Parts that each hold the whole batch or set are stacked, as attention heads often are."""
    axis = tensor.attrs["axis"]
    block = max((_block(part.dims[axis]) for part in parts), key=len)
    if any(f.role == "set" for f in block) and not all(_block(part.dims[axis]) for part in parts):
        raise JoinError("appends other elements to the set")
    if any(length(part.dims[axis]) % length(block) for part in parts):
        raise _cutting(block)
    stacked = []
    for part in align(parts, skip=axis):
        lead = features(length(part.dims[axis]) // length(block))
        stacked.append(merge_features(compact(conform(part, axis, lead + block)), axis, len(lead)))
    stacked = share_set_axes(stacked)
    at = stacked[0].span(axis).start
    shape = list(np.broadcast_shapes(*(part.index.take([0], at).shape for part in stacked)))
    offset, indices = 0, []
    for part in stacked:
        shape[at] = part.dims[axis][0].size
        indices.append(np.broadcast_to(part.index + offset, shape))
        offset += part.node.width
    node = apply(ops.Concat(), *(part.node for part in stacked))
    return _with_lead(replace(stacked[0], node=node), axis, np.concatenate(indices, at))


def restack(axis: int, parts: Sequence[TensorView]) -> TensorView | None:
    """One part for each element as a set again, if each part is the same function of its own element."""
    first, shared = parts[0], Rewriter([])
    node = _for_every_element(first.node, 0)
    for position, part in enumerate(parts):
        lifted = _for_every_element(part.node, position)
        if not (node and lifted and part.dims == first.dims and np.array_equal(part.index, first.index)):
            return None
        if shared.rewrite(lifted) is not shared.rewrite(node):
            return None
    assert node is not None
    current().depend_on_size(f"stacks exactly {len(parts)} elements")
    dims = (*first.dims[:axis], (Factor("set", len(parts), 0), *first.dims[axis]), *first.dims[axis + 1 :])
    return TensorView(node, dims, np.expand_dims(first.index, first.span(axis).start))


def _for_every_element(output: Node, position: int) -> Node | None:
    """The node that does to every element what `output` does to the one at this position."""
    lifted: dict[Node, Node] = {}
    for node in ancestry([output]):
        if isinstance(node.op, raw.Element) and node.op.position == position:
            lifted[node] = node.inputs[0]
        elif any(source in lifted for source in node.inputs):
            if node.order or not isinstance(node.op, ops.Local):
                return None
            inputs = tuple(lifted.get(source) or spread(source) for source in node.inputs)
            lifted[node] = replace(node, inputs=inputs, order=1)
    return lifted.get(output)


def _is_set_axis(x: TensorView, axis: int) -> bool:
    return x.node.order == 1 and [(f.role, f.slot) for f in x.dims[axis]] == [("set", 0)]


def _element(x: TensorView, axis: int, position: int) -> TensorView:
    node = Node(raw.Element(_BY_POSITION, position=position), (x.node,), x.node.width, 0, current().node)
    return replace(x, node=node).with_dim(axis, ())


def keep_ranks(x: TensorView, ranks: Ints) -> TensorView:
    """Turn a sorted set axis into features that hold these ranks; negative ones count from the end."""
    op = x.node.op
    assert isinstance(op, raw.Sorted)
    ascending = tuple((-1 - ranks if op.descending else ranks).tolist())
    pooled = replace(apply(ops.SortPool(ascending, op.axis), *x.node.inputs), name=x.node.name)
    at = [(factor.role, factor.slot) for factor in x.factors].index(("set", op.axis))
    offsets = np.arange(len(ranks)).reshape(-1, *[1] * (x.index.ndim - at - 1)) * x.node.width
    rank = Factor("feature", len(ranks))
    dims = [tuple(rank if factor == x.factors[at] else factor for factor in dim) for dim in x.dims]
    return tidy(TensorView(pooled, without_slot(dims, op.axis), x.index + offsets))


def _is_sorted_along(x: TensorView, axis: int) -> bool:
    op = x.node.op
    return isinstance(op, raw.Sorted) and [(f.role, f.slot) for f in x.dims[axis]] == [("set", op.axis)]


def _block(dim: Dimension) -> Dimension:
    """The factors from the first batch or set factor on, which must stay together."""
    return next((dim[at:] for at, factor in enumerate(dim) if factor.role != "feature"), ())


def _cutting(block: Dimension) -> UnsupportedError:
    if block and block[0].role == "batch":
        return BatchError("picks single sets out of the batch")
    return UnsupportedError(_BY_POSITION)


def _pick(x: TensorView, axis: int, indices: Ints) -> TensorView:
    x = merge_features(x, axis, len(x.dims[axis]) - len(_block(x.dims[axis])))
    at = x.span(axis).start
    return _with_lead(x, axis, widen(x.index, x.factors, [at]).take(indices, at))


def _with_lead(x: TensorView, axis: int, index: Ints) -> TensorView:
    """The view with a new index, which sets the size of the dimension's leading feature factor."""
    dim = (Factor("feature", index.shape[x.span(axis).start]), *x.dims[axis][1:])
    return tidy(TensorView(x.node, (*x.dims[:axis], dim, *x.dims[axis + 1 :]), index))
