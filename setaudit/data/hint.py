"""What a model tells a reader about the data that it expects."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NamedInput:
    """A model input that an array in a data file may be named after."""

    name: str
    role: str
    """`set`, `mask`, `padding`, `lengths`, `batch` (the set index of each flat row) or `context`."""
    width: int = 1
    """Features per element. The widths of all `set` inputs, in order, make up an element."""
    channels_first: bool = False
    batch_axes: tuple[int, ...] = (0,)
    """The axes that list sets. With several, an array of this name holds a set for each combination."""


@dataclass(frozen=True)
class DataHint:
    dim: int | None = None
    """Features per element, or None when the model takes token ids."""
    inputs: tuple[NamedInput, ...] = ()
    tokens: bool = False
    size: int | None = None
    """The set size fixed in the model file."""
    pad_value: float | None = None
    """Rows (or token ids) equal to this are padding, because the model derives its mask from them."""
    per_element: bool = False
    """The audited output has a value for each element, so a column of labels is the elements'."""

    def having(self, *roles: str) -> list[NamedInput]:
        """The inputs with one of these roles."""
        return [one for one in self.inputs if one.role in roles]
