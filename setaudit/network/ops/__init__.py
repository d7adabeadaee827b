"""The operations of a set network. Each owns its rules: see `Op`.

A value of order k is an array `[batch, n, ..., n, width]` with k set axes: order 0 is a pooled vector,
order 1 has a vector per element and order 2 one per ordered pair. All inputs of an operation have the
same order. Every operation but `Opaque` commutes with reordering the set and treats each set of a batch
alone, so a network without `Opaque` whose output has order 0 is a function of the multiset.
"""

from setaudit.network.ops.base import (
    BackwardStep,
    Const,
    Count,
    Held,
    Input,
    Local,
    Op,
    Opaque,
    OverSet,
    Unsupported,
)
from setaudit.network.ops.fused import Contraction, Fused, NeighbourMax, WeightedMean
from setaudit.network.ops.grouped import Grouped, MatrixProduct
from setaudit.network.ops.linear import Affine, Concat, LinearOp, Scale, Select
from setaudit.network.ops.pointwise import Activation, Binary, Where
from setaudit.network.ops.sets import Attention, Nearest, Pool, SetSoftmax, SortPool, Spread

__all__ = [
    "Activation",
    "Affine",
    "Attention",
    "BackwardStep",
    "Binary",
    "Concat",
    "Const",
    "Contraction",
    "Count",
    "Fused",
    "Grouped",
    "Held",
    "Input",
    "LinearOp",
    "Local",
    "MatrixProduct",
    "Nearest",
    "NeighbourMax",
    "Op",
    "Opaque",
    "OverSet",
    "Pool",
    "Scale",
    "Select",
    "SetSoftmax",
    "SortPool",
    "Spread",
    "Unsupported",
    "WeightedMean",
    "Where",
]
