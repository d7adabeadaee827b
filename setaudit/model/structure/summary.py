"""What the analysis found out about a model's audited output."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from setaudit.arrays import Floats
from setaudit.network.network import Node, SetNet


@dataclass(frozen=True)
class FoundPool:
    """A reduction over the set."""

    kind: str
    """`sum`, `mean`, `max`, `min`, `attention`, `logsumexp`, `sort`, `std`, `product` or `other`."""
    node: Node
    """Its last input is the latent set that it reduces."""
    masked: bool


@dataclass(frozen=True)
class DerivedMask:
    """A mask that the model computes from each element. The set network covers real elements only."""

    node: Node
    """Of order 1 and width 1, and a function of the element alone."""
    real: float
    """The node's value on a real element."""
    pad_value: float
    """Every feature of a padding row has this value."""
    reach: float = 0.0
    """For a threshold on a norm: a row this far from padding in one feature is still dropped."""


@dataclass(frozen=True)
class Structure:
    """The set network of the audited output, its pools, and the conditions under which it is the model."""

    net: SetNet
    pools: tuple[FoundPool, ...]
    """In graph order."""
    assumptions: tuple[str, ...] = ()
    """What `net` takes for granted. Every proof about it must repeat these."""
    only_size: int | None = None
    """`net` is the model for sets of this size only, because of `size_reason`."""
    size_reason: str | None = None
    derived_mask: DerivedMask | None = None
    squashing: str | None = None
    """`softmax`, `log_softmax` or `sigmoid`, if the audited output ends in one."""
    pairwise_distances: bool = False
    """The elements' coordinates reach the output only through the distances between them."""
    least_size: int = 1
    """The model is only defined, or `net` only right, for sets of at least this size."""
    table: Floats | None = None
    """The embedding table of a model that takes token ids."""
    ids: Mapping[int, int] = field(default_factory=dict)
    """Each feature of the elements that is an id into a table, and the table's length."""
    pad_token: int | None = None
    """The token id that the model treats as padding."""
