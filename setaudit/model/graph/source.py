"""What every model file offers: its declared inputs, a tensor graph, and a native runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from setaudit.model.graph.tensor import Graph, Tensor
from setaudit.model.graph.trace import Trace

Runner: TypeAlias = Callable[[Mapping[str, NDArray[Any]]], dict[str, NDArray[Any]]]
"""Maps inputs to outputs by name. It raises the runtime's own errors."""


@dataclass(frozen=True)
class Declared:
    """An input as the file declares it."""

    name: str
    dtype: str | None = None
    shape: tuple[int | str, ...] | None = None
    """A string names a dynamic axis. None if the file does not say."""


class Source(Protocol):
    """A model file of any format."""

    path: Path
    format: str
    files: tuple[Path, ...]
    """Every file that the model is read from."""
    inputs: tuple[Declared, ...]
    sizes_are_examples: bool
    """The declared lengths are those of an example, and the model may accept others."""

    def lower(self, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
        """The tensor graph for these inputs. Never fails: what has no rule becomes opaque."""

    def runner(self, tensor: str | None = None) -> Runner:
        """The native runtime, giving the model's outputs and also this internal tensor."""

    def resizable_runner(self, tensor: str) -> Runner:
        """The same, without enforcing the lengths that the file declares."""

    def with_free_batch(self) -> "Source | None":
        """The model with a large declared batch size erased, if it has one. Filling such a batch is slow."""

    def lengths(self) -> Sequence[int]:
        """Whole numbers in the file that could be a baked size or an input width."""
