"""The operations of a set network.

A value of order k is an array `[batch, n, ..., n, width]` with k set axes: order 0 is a pooled vector,
order 1 has a vector per element and order 2 one per ordered pair. All inputs of an operation have the
same order. Every operation but `Opaque` commutes with reordering the set and treats each set of a batch
alone, so a network without `Opaque` whose output has order 0 is a function of the multiset.
"""

from dataclasses import dataclass

from setaudit.arrays import Floats, Ints


class Op:
    """Base class of operations."""


@dataclass(frozen=True, eq=False)
class Input(Op):
    """The audited set's elements (embedded vectors, for a model that takes token ids)."""


@dataclass(frozen=True, eq=False)
class Held(Op):
    """A flattened context input or other set: unknown, but equal on both sides of a comparison."""

    name: str


@dataclass(frozen=True, eq=False)
class Const(Op):
    """A fixed vector of order 0."""

    value: Floats


@dataclass(frozen=True, eq=False)
class Count(Op):
    """The number of elements, of order 0 and width 1."""


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """`weight @ x + bias`, with `weight` of shape `[out, in]`."""

    weight: Floats
    bias: Floats


@dataclass(frozen=True, eq=False)
class Scale(Op):
    """`scale * x + shift` per channel: BatchNorm, or arithmetic with a constant."""

    scale: Floats
    shift: Floats


@dataclass(frozen=True, eq=False)
class Select(Op):
    """`x[index]`. Channels may be dropped, reordered or repeated."""

    index: Ints


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """A scalar function of each channel; `net.functions.FUNCTIONS` lists the kinds.

    Each parameter is an array with one entry, or with one entry per channel.
    """

    kind: str
    params: tuple[Floats, ...] = ()


@dataclass(frozen=True, eq=False)
class Binary(Op):
    """Combines two values of equal width, channel by channel.

    `kind` is `add`, `sub`, `mul`, `div`, `max`, `min`, or a test that gives 0 or 1: `eq`, `lt`, `le`.
    """

    kind: str


@dataclass(frozen=True, eq=False)
class Where(Op):
    """`a` where `condition` is not 0, else `b`, for inputs `(condition, a, b)` of equal width."""


@dataclass(frozen=True, eq=False)
class Concat(Op):
    """Joins its inputs' channels."""


@dataclass(frozen=True, eq=False)
class Grouped(Op):
    """A function of each run of `size` consecutive channels.

    One number per run: `max`, `min`, `product`, `logsumexp`, `norm` (Euclidean).
    One number per channel: `softmax`, `log_softmax`, `sort` (ascending),
    `layer_norm` (`(x - mean) / sqrt(variance + eps)`), `rms_norm` (`x / sqrt(mean(x^2) + eps)`) and
    `l2_normalize` (`x / max(|x|, eps)`).
    """

    kind: str
    size: int
    eps: float = 0.0


@dataclass(frozen=True, eq=False)
class MatrixProduct(Op):
    """`a @ b` for computed values that hold `[groups, rows, inner]` and `[groups, inner, cols]`."""

    groups: int
    rows: int
    inner: int
    cols: int


@dataclass(frozen=True, eq=False)
class Spread(Op):
    """Repeats a value along new set axes. The input's set axes become the output's `axes`."""

    axes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Pool(Op):
    """Reduces set axis `axis`, channel by channel.

    `kind` is `sum`, `mean`, `max`, `min`, `logsumexp`, `product` or `std`. The last is
    `sqrt(sum((x - mean)^2) / (n - ddof) + eps)`.
    """

    kind: str
    axis: int = 0
    ddof: int = 0
    eps: float = 0.0


@dataclass(frozen=True, eq=False)
class SortPool(Op):
    """Sorts each channel along set axis `axis` and keeps these ranks, as `[ranks, width]`.

    Rank 0 is the smallest value and rank -1 the largest.
    """

    ranks: tuple[int, ...]
    axis: int = 0


@dataclass(frozen=True, eq=False)
class Attention(Op):
    """`sum_i softmax(scores)[i, head[c]] * values[i, c]` over a set axis, for `(scores, values)`."""

    head: Ints
    axis: int = 0


@dataclass(frozen=True, eq=False)
class SetSoftmax(Op):
    """Softmax of each channel along set axis `axis`, where it is not part of an `Attention`."""

    axis: int = 0


@dataclass(frozen=True, eq=False)
class Opaque(Op):
    """Something with no meaning here. It cannot be evaluated, and no proof passes through it."""

    reason: str
    """Completes the sentence "node X ...", as in "is a GRU, which has no rule"."""
    discontinuous: bool = False
