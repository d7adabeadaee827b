"""The result of `inspect`."""

from dataclasses import dataclass
from typing import Literal

from setaudit.report.results import Result, Rows


@dataclass(frozen=True, kw_only=True)
class LayerInfo:
    """One node of a block."""

    node: str
    kind: str
    input_width: int
    width: int
    norm: float | None
    """The layer's own Lipschitz constant on all inputs, where it has one."""


@dataclass(frozen=True, kw_only=True)
class BlockInfo:
    """A pool, or a straight run of layers."""

    role: Literal["per element", "per pair", "pool", "per set"]
    inputs: tuple[int, ...]
    """The earlier blocks that feed it, by position. It is empty for a block that reads only the set."""
    layers: tuple[LayerInfo, ...]


@dataclass(frozen=True, kw_only=True)
class Obstacle:
    """A node that no proof passes through."""

    node: str
    reason: str
    discontinuous: bool


@dataclass(frozen=True, kw_only=True)
class JumpInfo:
    """Two sets whose elements differ by at most `step`, and whose outputs differ by `change`."""

    node: str
    step: float
    change: float
    sets: tuple[Rows, Rows]


@dataclass(frozen=True, kw_only=True)
class DiscreteFeature:
    """A feature of the elements that is not a real number."""

    feature: int
    kind: Literal["id", "flag", "integer"]


@dataclass(frozen=True, kw_only=True)
class InspectResult(Result):
    """What a model is: its blocks, what stops a proof, and what any proof assumes."""

    command: str = "inspect"
    set_axis: int
    blocks: tuple[BlockInfo, ...]
    obstacles: tuple[Obstacle, ...]
    jump: JumpInfo | None
    assumptions: tuple[str, ...]
    pairwise_distances: bool
    output_per: Literal["set", "element"] = "set"
    discrete_features: tuple[DiscreteFeature, ...] = ()
