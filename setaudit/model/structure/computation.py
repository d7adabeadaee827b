"""Follows the set axis through the primitives that compute."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import UnsupportedError
from setaudit.model.structure import raw
from setaudit.model.structure.views import (
    Factor,
    TensorView,
    align,
    apply,
    features,
    length,
    select,
    share_set_axes,
    widen,
    without_slot,
)
from setaudit.network import ops
from setaudit.network.network import Node, spread

MIXES_BATCH = "mixes the sets of a batch"
_MOST_ELEMENT_IDS = 1 << 11
_MOST_CONTEXT_IDS = 1 << 16


def channelwise(op: ops.Op, *operands: TensorView) -> TensorView:
    """`op` applied entry by entry, with broadcasting."""
    views = share_set_axes(align(operands))
    indices = np.broadcast_arrays(*(view.index for view in views))
    node = apply(op, *(select(view.node, index) for view, index in zip(views, indices, strict=True)))
    return TensorView(node, views[0].dims, np.arange(node.width).reshape(indices[0].shape))


def unary(tensor: Tensor, x: TensorView, *params: TensorView) -> TensorView:
    """An activation, whose parameters may differ from channel to channel."""
    x, *aligned = align([x, *params])
    index, *places = np.broadcast_arrays(x.index, *(param.index for param in aligned))
    values = []
    for param, place in zip(aligned, places, strict=True):
        if not isinstance(param.node.op, ops.Const):
            raise UnsupportedError("has a parameter that varies along the set")
        value = param.node.op.value[place].reshape(-1)
        values.append(value[:1] if np.all(value == value[0]) else value)
    node = apply(ops.Activation(tensor.attrs["kind"], tuple(values)), select(x.node, index))
    return TensorView(node, x.dims, np.arange(node.width).reshape(index.shape))


def reduce(kind: str, x: TensorView, axes: Sequence[int]) -> TensorView:
    """A pool along set factors, and a grouped reduction along feature factors."""
    return _reduce_factors(kind, x, [at for axis in axes for at in x.span(axis)])


def _reduce_factors(kind: str, x: TensorView, positions: Sequence[int]) -> TensorView:
    x, slots = _open(x, positions)
    inner = [at for at in positions if x.factors[at].role == "feature"]
    node, outer_shape, size = _in_groups(x, inner)
    node = apply(ops.Grouped(kind, size), node) if inner else node
    dims = tuple(
        tuple(x.factors[at] for at in x.span(axis) if at not in inner) for axis in range(len(x.dims))
    )
    kept = [size for at, size in enumerate(outer_shape) if at not in positions]
    for slot in sorted(slots, reverse=True):
        node, dims = apply(ops.Pool(kind, slot), node), without_slot(dims, slot)
    return TensorView(node, dims, np.arange(node.width).reshape(kept))


def _open(x: TensorView, positions: Sequence[int]) -> tuple[TensorView, list[int]]:
    """The view with a real set axis behind each set factor at these positions, and those axes."""
    if any(x.factors[at].role == "batch" for at in positions):
        raise UnsupportedError(MIXES_BATCH)
    (x,) = share_set_axes([x], also=positions)
    return x, [x.factors[at].slot or 0 for at in positions if x.factors[at].role == "set"]


def _in_groups(x: TensorView, inner: Sequence[int]) -> tuple[Node, list[int], int]:
    """A node whose runs of channels go along the `inner` factors, the shape of the runs, and their length."""
    index = widen(x.index, x.factors, inner)
    node = select(x.node, np.moveaxis(index, inner, range(-len(inner), 0)))
    outer_shape = [1 if at in inner else size for at, size in enumerate(index.shape)]
    return node, outer_shape, math.prod(index.shape[at] for at in inner)


def _within_groups(kind: str, x: TensorView, axis: int) -> TensorView:
    inner = list(x.span(axis))
    node, outer_shape, size = _in_groups(x, inner)
    shape = [size for at, size in enumerate(outer_shape) if at not in inner] + [f.size for f in x.dims[axis]]
    index = np.moveaxis(np.arange(node.width).reshape(shape), range(-len(inner), 0), inner)
    return TensorView(apply(ops.Grouped(kind, size), node), x.dims, index)


def softmax(tensor: Tensor, x: TensorView) -> TensorView:
    """Softmax or its logarithm, over features, the set, or both."""
    kind, axis = tensor.attrs["kind"], tensor.attrs["axis"]
    x, slots = _open(x, x.span(axis))
    if not slots:
        return _within_groups(kind, x, axis)
    if kind == "softmax" and len(x.dims[axis]) == 1:
        return channelwise(ops.SetSoftmax(slots[0]), x)
    logarithm = channelwise(ops.Binary("sub"), x, reduce("logsumexp", x, [axis]))
    return channelwise(ops.Activation("exp"), logarithm) if kind == "softmax" else logarithm


def sort(tensor: Tensor, x: TensorView) -> TensorView:
    """A sort of features, or of each channel along the set."""
    axis, descending = tensor.attrs["axis"], tensor.attrs["descending"]
    x, slots = _open(x, x.span(axis))
    if not slots:
        view = _within_groups("sort", x, axis)
        return replace(view, index=np.flip(view.index, tuple(x.span(axis)))) if descending else view
    if len(x.dims[axis]) > 1:
        raise UnsupportedError("sorts elements and features together")
    return channelwise(raw.Sorted(slots[0], descending), x)


def matmul(tensor: Tensor, a: TensorView, b: TensorView) -> TensorView:
    """As `sum(a[..., :, :, None] * b[..., None, :, :], -2)`, without forming that product over features."""
    a, b = replace(a, dims=(*a.dims, ())), replace(b, dims=(*b.dims[:-2], (), *b.dims[-2:]))
    a, b = share_set_axes(align([a, b]))
    summed = a.span(len(a.dims) - 2)
    inner = [at for at in summed if a.factors[at].role == "feature"]
    product = _multiply_features(a, b, inner) if inner else channelwise(ops.Binary("mul"), a, b)
    result = reduce("sum", product, [len(a.dims) - 2])
    return replace(result, dims=(*result.dims[:-2], result.dims[-1]))


def _multiply_features(a: TensorView, b: TensorView, inner: list[int]) -> TensorView:
    """The product of two aligned views, summed over the feature factors `inner`."""
    left, right = widen(a.index, a.factors, inner), widen(b.index, b.factors, inner)
    outer = [at for at in range(left.ndim) if at not in inner]
    groups = [at for at in outer if left.shape[at] > 1 and right.shape[at] > 1]
    cols = [at for at in outer if left.shape[at] == 1 and right.shape[at] > 1]
    rows = [at for at in outer if right.shape[at] == 1]
    shape = np.broadcast_shapes(left.shape, right.shape)
    sizes = [math.prod(shape[at] for at in part) for part in (groups, rows, inner, cols)]
    order = groups + rows + inner + cols
    node = apply(
        ops.MatrixProduct(*sizes),
        select(a.node, left.transpose(order)),
        select(b.node, right.transpose(order)),
    )
    laid_out = groups + rows + cols
    index = np.arange(node.width).reshape([shape[at] for at in laid_out]).transpose(np.argsort(laid_out))
    dims = tuple(
        tuple(a.factors[at] for at in a.span(axis) if at not in inner) for axis in range(len(a.dims))
    )
    return TensorView(node, dims, index)


def scatter(tensor: Tensor, base: TensorView, index: TensorView, source: TensorView) -> TensorView:
    """Pooling of flat elements by a batch vector."""
    kind = tensor.attrs["kind"]
    if not isinstance(index.node.op, raw.SetIndex):
        raise UnsupportedError("scatters by indices that are not a batch vector")
    index, source = align([index, source])
    batch = tuple(factor for factor in index.dims[0] if factor.role == "batch")
    if length(base.dims[0]) != length(batch):
        raise UnsupportedError("scatters into a number of rows other than the number of sets")
    *_, at = source.span(0)
    if index.dims[0][:-1] != batch or index.factors[at].slot is None:
        raise UnsupportedError("scatters by indices that are not a batch vector")
    if kind == "assign" and source.factors[at].slot is not None:
        raise UnsupportedError("keeps only the last element that it scatters, so order matters")
    if kind == "mean" and tensor.attrs["include_base"]:
        raise UnsupportedError("averages the elements together with an initial value")
    pooled = _reduce_factors("max" if kind == "assign" else kind, source, [at])
    if not tensor.attrs["include_base"]:
        return pooled
    return channelwise(ops.Binary({"sum": "add", "product": "mul"}.get(kind, kind)), pooled, base)


def embed(table: Floats, ids: TensorView) -> TensorView:
    """`table[ids]` for a compact view, as the function that joins the table's rows by straight lines.

    It equals the lookup at every id that runs, negative ones too, which count from the end.
    """
    count, rows = ids.node.width, np.concatenate([table, table]).reshape(2 * len(table), -1)
    steps, width = np.diff(rows, axis=0), rows.shape[1]
    if count * len(table) > (_MOST_ELEMENT_IDS if ids.node.order else _MOST_CONTEXT_IDS):
        raise UnsupportedError(f"looks ids up in a table of {len(table)} rows, which is too long to follow")
    starts = np.tile(np.arange(len(steps)) - len(table), count)
    node = select(ids.node, np.arange(count).repeat(len(steps)))
    node = apply(ops.Scale(np.ones(node.width), -starts.astype(np.float64)), node)
    passed = apply(ops.Activation("clip", (np.zeros(1), np.ones(1))), node)
    matrix = spread(apply(ops.Const(steps.reshape(-1))), node.order)
    node = apply(ops.MatrixProduct(1, count, len(steps), width), passed, matrix)
    node = apply(ops.Scale(np.ones(node.width), np.tile(rows[0], count)), node)
    shape = [*ids.index.shape, *(size for size in table.shape[1:] if size != 1)]
    return TensorView(
        node, (*ids.dims, *map(features, table.shape[1:])), np.arange(node.width).reshape(shape)
    )


def to_elements(x: TensorView, index: TensorView) -> TensorView:
    """`x[batch_vector]`: each set's row, repeated for its elements."""
    batch = tuple(factor for factor in index.dims[0] if factor.role == "batch")
    if x.dims[0] != batch and not (x.repeats_along(0) and x.dims[0] == features(length(batch))):
        raise UnsupportedError("indexes by a batch vector along an axis that is not the batch")
    rows = tuple(f if f.role == "batch" else Factor("set", f.size) for f in index.dims[0])
    return x.with_dim(0, rows)
