"""Operations that exist only between tracing and rewriting. A finished `SetNet` has only opaque ones."""

from dataclasses import dataclass

from setaudit.network.ops import Op, Opaque


@dataclass(frozen=True, eq=False)
class Mask(Op):
    """1 for a real element and 0 for padding."""


@dataclass(frozen=True, eq=False)
class Length(Op):
    """The number of real elements, whereas `Count` includes padding until masks are folded away."""


@dataclass(frozen=True, eq=False)
class Position(Op):
    """Each element's place along the set axis."""


@dataclass(frozen=True, eq=False)
class SetIndex(Op):
    """The index, in its batch, of the set that an element belongs to."""


@dataclass(frozen=True, eq=False)
class Token(Op):
    """Each element's token id."""


@dataclass(frozen=True, eq=False)
class Sorted(Op):
    """Each channel sorted along a set axis, until a slice says which ranks are kept."""

    axis: int
    descending: bool


@dataclass(frozen=True, eq=False)
class Element(Opaque):
    """The element at one position. It stays opaque unless a loop over all the positions is stacked again."""

    position: int = 0


@dataclass(frozen=True, eq=False)
class Joined(Opaque):
    """The set extended by other elements. Its padded rows are those of its last input."""


@dataclass(frozen=True, eq=False)
class Partners(Opaque):
    """The indices of each element's best-scoring partners, best first, until a gather uses them."""

    flat: bool = False
    """They count through the whole batch."""
