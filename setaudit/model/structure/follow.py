"""Follows the set axis from the inputs of a tensor graph to one output, building a raw set network."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.graph.size import Size, set_size, traced
from setaudit.model.graph.tensor import Tensor, numbers
from setaudit.model.graph.trace import UnsupportedError, current
from setaudit.model.structure import computation, movement, neighbours, raw
from setaudit.model.structure.signature import InputSpec, Signature
from setaudit.model.structure.views import (
    BatchError,
    Dimension,
    Factor,
    TensorView,
    apply,
    compact,
    features,
    select,
    whole,
)
from setaudit.network import ops
from setaudit.network.network import Node, ancestry
from setaudit.network.rewrite.match import argument

_RULES: dict[str, Callable[..., TensorView]] = {
    "copy": lambda tensor, x: x,
    "expand": movement.expand,
    "matmul": computation.matmul,
    "narrow": movement.narrow,
    "reduce": lambda tensor, x: computation.reduce(tensor.attrs["kind"], x, tensor.attrs["axes"]),
    "reshape": movement.reshape,
    "scatter": computation.scatter,
    "softmax": computation.softmax,
    "sort": computation.sort,
    "take": movement.take,
    "transpose": movement.transpose,
    "where": lambda tensor, *operands: computation.channelwise(ops.Where(), *operands),
}
_BY_INDICES = "picks entries by computed indices"
_KEEP_SORTED = ("copy", "narrow", "reshape", "take", "transpose")
_LEAVES = {"mask": raw.Mask, "padding": raw.Mask, "lengths": raw.Length, "batch": raw.SetIndex}


class Follower:
    """One pass over a graph that was lowered for `batch` sets of `size` elements. Needs an active trace."""

    def __init__(self, signature: Signature, batch: int, size: int, unproved: Collection[Tensor]) -> None:
        self.signature, self.batch, self.size = signature, batch, size
        self.taken_for_finite: dict[Tensor, Node] = {}
        """Each test for NaN or infinity that was taken for false, unless `unproved`, and its argument."""
        self._unproved = unproved
        self.elements = Node(ops.Input(), (), signature.width, 1, signature.anchor.name)
        self.table: Floats | None = None
        self.ids: dict[int, int] = {}
        self.splits_batch = False
        self.joins: set[Tensor] = set()
        """The concatenations that append other rows to the set."""
        self._rules: dict[str, Callable[..., TensorView]] = {
            **_RULES,
            "binary": self._binary,
            "concat": self._concat,
            "constant": self._constant,
            "input": self._input,
            "lookup": self._lookup,
            "opaque": self._opaque,
            "positions": self._positions,
            "unary": self._unary,
        }

    def follow(self, output: Tensor) -> TensorView:
        """The view of `output`. What has no rule becomes an opaque node."""
        views: dict[Tensor, TensorView] = {}
        for tensor in ancestry([output]):
            current().enter(tensor.name)
            inputs = [views[source] for source in tensor.inputs]
            inputs = inputs if tensor.op in _KEEP_SORTED else [self._all_ranks(view) for view in inputs]
            try:
                if any(traced(dim) < 1 for dim in tensor.shape):
                    raise UnsupportedError("is an empty tensor")
                views[tensor] = self._rules[tensor.op](tensor, *inputs)
            except UnsupportedError as error:
                self.splits_batch |= isinstance(error, BatchError)
                if isinstance(error, movement.JoinError):
                    self.joins.add(tensor)
                kind = raw.Joined if tensor in self.joins else ops.Opaque
                views[tensor] = self._blocked(tensor, inputs, kind(str(error), error.discontinuous))
            except (ValueError, IndexError):  # only a shape that was guessed for an opaque node gets here
                views[tensor] = self._blocked(tensor, inputs, ops.Opaque("has inputs of unknown shape"))
            if tensor.guess and tensor.op != "opaque" and not any(source.guess for source in tensor.inputs):
                views[tensor] = replace(views[tensor], node=self.resting_on(tensor.guess, views[tensor].node))
        return self._all_ranks(views[output])

    def resting_on(self, guess: Tensor, node: Node) -> Node:
        """An opaque node in place of one that was worked out from the guessed shape of an opaque tensor."""
        op = ops.Opaque(guess.attrs["reason"], guess.attrs["discontinuous"])
        return Node(op, (self.elements, node), node.width, node.order, guess.name)

    def _all_ranks(self, view: TensorView) -> TensorView:
        if not isinstance(view.node.op, raw.Sorted):
            return view
        current().depend_on_size("uses every rank of the sorted set")
        return movement.keep_ranks(view, np.arange(self.size))

    def _input(self, tensor: Tensor) -> TensorView:
        spec: InputSpec = tensor.attrs["spec"]
        view = whole(self._leaf(spec), [self._input_dim(spec, tensor, axis) for axis in range(tensor.rank)])
        if spec.role != "padding":
            return view
        return replace(view, node=apply(ops.Scale(-np.ones(1), np.ones(1)), view.node))

    def _leaf(self, spec: InputSpec) -> Node:
        if spec.role == "context":
            return Node(ops.Held(spec.name), (), spec.width, 0, spec.name)
        if spec.role != "set":
            return Node(_LEAVES[spec.role](), (), 1, int(spec.role != "lengths"), spec.name)
        if self.signature.takes_tokens:
            return Node(raw.Token(), (), 1, 1, spec.name)
        parts = self.signature.having("set")
        start = sum(part.width for part in parts[: parts.index(spec)])
        return select(self.elements, np.arange(start, start + spec.width))

    def _input_dim(self, spec: InputSpec, tensor: Tensor, axis: int) -> Dimension:
        role, size = spec.axes[axis].role, traced(tensor.shape[axis])
        if role == "feature":
            return features(size)
        if role == "batch":
            return (Factor("batch", size, spec.positions("batch").index(axis)),) * (size > 1)
        return (Factor("batch", self.batch, 0),) * (role == "flat" and self.batch > 1) + (
            Factor("set", self.size, 0),
        )

    def _binary(self, tensor: Tensor, a: TensorView, b: TensorView) -> TensorView:
        indices = neighbours.flattened(tensor, a, b, size=self.size)
        return indices or computation.channelwise(ops.Binary(tensor.attrs["kind"]), a, b)

    def _concat(self, tensor: Tensor, *parts: TensorView) -> TensorView:
        unrolled = movement.restack(tensor.attrs["axis"], parts) if len(parts) == self.size else None
        return unrolled or movement.concat(tensor, *parts)

    def _constant(self, tensor: Tensor) -> TensorView:
        dims = [features(size) for size in tensor.value.shape]
        if self._is_positions(tensor):
            current().bake_size()
            axis = tuple((Factor("set", self.size, 0),) if dim else () for dim in dims)
            return whole(Node(raw.Position(), (), 1, 1, tensor.name), axis)
        if tensor.value.dtype != object:
            return whole(apply(ops.Const(tensor.value.astype(np.float64).reshape(-1))), dims)
        return whole(apply(ops.Concat(), *map(_of_count, tensor.value.flat)), dims)

    def _is_positions(self, tensor: Tensor) -> bool:
        """Whether a constant is the `arange(n)` that a fixed-size export compares with lengths."""
        fits = bool(self.signature.having("lengths")) and self.size in tensor.shape
        return fits and np.array_equal(tensor.value.reshape(-1), np.arange(self.size))

    def _positions(self, tensor: Tensor) -> TensorView:
        if tensor.shape != (set_size(self.size),):
            raise UnsupportedError("numbers the elements, so order may matter")
        return whole(Node(raw.Position(), (), 1, 1, tensor.name), [(Factor("set", self.size, 0),)])

    def _unary(self, tensor: Tensor, x: TensorView, *params: TensorView) -> TensorView:
        if isinstance(x.node.op, raw.Token) and tensor.attrs["kind"] == "trunc":
            return x
        return computation.unary(tensor, x, *params)

    def _lookup(self, tensor: Tensor, x: TensorView, index: TensorView) -> TensorView:
        if tensor.attrs["axis"] == 0 and isinstance(index.node.op, raw.SetIndex) and len(index.dims) == 1:
            return computation.to_elements(x, index)
        if nearest := neighbours.looked_up(x, index, tensor.attrs["axis"]):
            return nearest
        table = tensor.inputs[0]
        if not table.is_constant or tensor.attrs["axis"] != 0:
            raise UnsupportedError(_BY_INDICES)
        if not isinstance(index.node.op, raw.Token):
            return self._by_ids(numbers(table).astype(np.float64), compact(index))
        vectors = numbers(table).reshape(len(table.value), -1).astype(np.float64)
        if self.table is None:
            self.table, self.elements = vectors, replace(self.elements, width=vectors.shape[1])
        elif not np.array_equal(self.table, vectors):
            raise UnsupportedError("looks the tokens up in a second table")
        shape = [size for size in table.value.shape[1:] if size != 1]
        channels = np.arange(vectors.shape[1]).reshape([1] * index.index.ndim + shape)
        return TensorView(self.elements, (*index.dims, *map(features, table.value.shape[1:])), channels)

    def _by_ids(self, table: Floats, index: TensorView) -> TensorView:
        """A lookup by ids that are features of the elements, or context."""
        source, channels = index.node, np.arange(index.node.width)
        while isinstance(source.op, ops.Select) or argument(source, "trunc"):
            channels = source.op.index[channels] if isinstance(source.op, ops.Select) else channels
            source = source.inputs[0]
        if source is self.elements and source.width > 1 and self.table is None:  # a lone id is a token
            self.ids |= {at: min(self.ids.get(at, len(table)), len(table)) for at in channels.tolist()}
        elif not isinstance(source.op, ops.Held):
            raise UnsupportedError(_BY_INDICES)
        return computation.embed(table, index)

    def _opaque(self, tensor: Tensor, *inputs: TensorView) -> TensorView:
        if tensor.attrs.get("false_if_finite") and tensor not in self._unproved:
            self.taken_for_finite[tensor] = compact(inputs[0]).node
            return movement.expand(tensor, whole(apply(ops.Const(np.zeros(1))), []))
        if tensor.attrs.get("ranks") and (indices := neighbours.ranked(tensor, *inputs)):
            return indices
        if "gathers" in tensor.attrs and (nearest := neighbours.gathered(tensor, *inputs)):
            return nearest
        return self._blocked(
            tensor, list(inputs), ops.Opaque(tensor.attrs["reason"], tensor.attrs["discontinuous"])
        )

    def _blocked(self, tensor: Tensor, inputs: list[TensorView], op: ops.Opaque) -> TensorView:
        """An opaque node. Its axes are guessed from its shape, so that later pools can still be named."""
        had_set = any(view.node.order for view in inputs)
        dims: list[Dimension] = []
        order, batch = 0, self.batch
        for dim in tensor.shape:
            if dim == batch > 1:
                dims.append((Factor("batch", batch, 0),))
                batch = 0
            elif isinstance(dim, Size) or (had_set and dim == self.size and not order):
                dims.append((Factor("set", max(traced(dim), 1), order),))
                order += 1
            else:
                dims.append(features(max(dim, 1)))
        width = int(np.prod([factor.size for dim in dims for factor in dim if factor.role == "feature"]))
        sources = sorted((view.node for view in inputs), key=lambda node: node.order)
        return whole(Node(op, tuple(sources), width, order, tensor.name), dims)


def _of_count(value: float | Size) -> Node:
    """A number, or a polynomial in the set size, as a node."""
    terms = value.terms if isinstance(value, Size) else (value,)
    node = apply(ops.Const(np.array([float(terms[-1])])))
    for term in reversed(terms[:-1]):
        node = apply(ops.Binary("mul"), node, apply(ops.Count()))
        node = apply(ops.Scale(np.ones(1), np.array([float(term)])), node)
    return node
