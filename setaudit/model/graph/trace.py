"""What a reader learns, besides tensors, while it lowers a model at one set size."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field


class UnsupportedError(Exception):
    """A node has no meaning in the graph form. The message completes the sentence "node X ..."."""

    def __init__(self, reason: str, *, discontinuous: bool = False) -> None:
        super().__init__(reason)
        self.discontinuous = discontinuous


@dataclass
class Trace:
    """The conditions and side effects met in one lowering."""

    node: str = ""
    """The node being lowered. New tensors take this name."""
    size_dependence: str | None = None
    """Why the graph is only right for the traced size, if so."""
    baked_size: str | None = None
    """A node that spells the set size as a number where a shape is meant."""
    window: int | None = None
    """The length of a pooling window that did not cover its axis: perhaps the size the model is for."""
    least_size: int = 1
    """The graph is only right for sets of at least this size."""
    training: list[str] = field(default_factory=list)
    """Descriptions of the nodes that were left in training mode."""
    changes_state: str | None = None
    """A node that writes to the model's own weights or buffers."""
    branches: bool = False
    """Some branch was decided while tracing, perhaps by the number of sets."""
    precision: float = 2.0**-52
    """The coarsest rounding step of any floating-point type that was seen."""
    visited: dict[str, int] = field(default_factory=dict)
    """Each node's place in the file's order."""

    def enter(self, node: str) -> None:
        self.node = node
        self.visited.setdefault(node, len(self.visited))

    def depend_on_size(self, how: str) -> None:
        self.size_dependence = self.size_dependence or f"node {self.node} {how}"

    def bake_size(self) -> None:
        self.baked_size = self.baked_size or f"node {self.node} has the set size written into it"


_active: ContextVar[Trace] = ContextVar("trace")


def current() -> Trace:
    """The trace of the lowering in progress."""
    return _active.get()


@contextmanager
def tracing(trace: Trace) -> Iterator[Trace]:
    """Makes `trace` the current one within the block."""
    token = _active.set(trace)
    try:
        yield trace
    finally:
        _active.reset(token)
