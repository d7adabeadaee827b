"""A pooled model on a domain, and the chains that its proofs run along."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.interval import ANY_SIZE, Interval
from setaudit.proofs.chain.attention import AttentionOnBox
from setaudit.proofs.chain.extract import Pooled
from setaudit.proofs.chain.links import (
    Ball,
    Linear,
    Link,
    Ranges,
    Slopes,
    activation_ends,
    chain_of,
    is_bounded,
    layers_of,
    links_of,
    transposed,
)
from setaudit.proofs.chain.regions import Regions, Viewpoint, regions_of
from setaudit.proofs.chain.shapes import Shape


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with one pool, on a box or everywhere."""

    model: Pooled
    box: Interval | None
    size: int | None
    """The number of elements in each set (at most, under EMD and without a sum), where that matters."""
    _regions: dict[int, Regions] = field(default_factory=dict)

    @cached_property
    def ranges(self) -> Ranges:
        if self.box is None:
            return {}
        return self.model.net.intervals(self.box, (self.size, self.size) if self.size else ANY_SIZE)

    @cached_property
    def element(self) -> list[Link]:
        return links_of(self.model.element, self.ranges)

    @cached_property
    def head(self) -> list[Link]:
        return links_of(self.model.head, self.ranges)

    @cached_property
    def score(self) -> list[Link]:
        return links_of(self.model.score, self.ranges)

    @cached_property
    def is_bounded(self) -> bool:
        return is_bounded([*self.element, *self.head, *self.score])

    @cached_property
    def is_narrowed(self) -> bool:
        """Whether the box changes any link."""
        model = self.model
        free = links_of([*model.element, *model.head, *model.score])
        return not all(map(_is_same, free, [*self.element, *self.head, *self.score]))

    @property
    def selects(self) -> bool:
        """Whether the pool passes on between none and all of each channel's change."""
        return self.model.kind in ("max", "min")

    def after(self, end: int) -> list[Link]:
        """From the first `end` nodes of the element run to the output, when one element moves."""
        return [*self.element[end:], *self._pool(), *self.head]

    def _pool(self) -> list[Link]:
        width = self.model.pool.width
        if self.model.kind != "joined":
            return [Slopes(np.full(width, 0.0 if self.selects else 1.0), np.ones(width))]
        assert self.size is not None
        kinds = self.model.joined_kinds
        latent = width // len(kinds)
        slopes = [{"sum": (1, 1), "mean": (1 / self.size,) * 2}.get(kind, (0, 1)) for kind in kinds]
        low, high = np.repeat(np.array(slopes, float), latent, axis=0).T
        return [Linear.of(np.tile(np.eye(latent), (len(kinds), 1))), Slopes(low, high)]

    @cached_property
    def across(self) -> list[Link]:
        """The whole model as one chain. Affine maps merge across the pool unless it selects."""
        return chain_of(self.after(0), self.model.net.input.width)

    @property
    def apart(self) -> list[Link]:
        """The chain that knows only the norm of the pooled vector's change."""
        width = self.model.pool.width
        return chain_of([*self.element, Ball(1.0, width, width), *self.head], self.model.net.input.width)

    @cached_property
    def element_chain(self) -> list[Link]:
        return chain_of(self.element, self.model.net.input.width)

    @property
    def score_chain(self) -> list[Link]:
        return chain_of(self.score, self.model.net.input.width)

    def boxed(self, constants: Floats) -> list[Link]:
        """From the distance to the output, if pooled channel k moves `constants[k]` times as far at most."""
        return [Linear.of(np.ones((len(constants), 1))), Slopes(-constants, constants), *self.head]

    def head_from(self, constants: Floats) -> list[Link]:
        return chain_of(self.boxed(constants), 1)

    def backward(self, end: int) -> list[Link]:
        """Its shape Q gives `|change of output|^2 <= y^T Q y` for a change y after `end` nodes."""
        return chain_of(transposed(self.after(end)), self.model.net.output.width, open_end=True)

    def regions(self, depth: int) -> Regions:
        assert self.box is not None
        if depth not in self._regions:
            self._regions[depth] = regions_of(self.model.element, self.box, depth)
        return self._regions[depth]

    def view(self, regions: Regions, whole: bool) -> Viewpoint:
        return regions.whole(self.selects) if whole else regions.exact

    @property
    def value_end(self) -> int:
        """Attention commutes with the element run's last affine map, which therefore joins the head."""
        return max(activation_ends(self.model.element), default=0)

    def attention(self, shape: Shape) -> AttentionOnBox:
        assert self.box is not None and self.size is not None
        value = layers_of(self.model.element[: self.value_end])
        return AttentionOnBox(value, layers_of(self.model.score), self.box, self.size, shape)


def _is_same(one: Link, other: Link) -> bool:
    if isinstance(one, Slopes) and isinstance(other, Slopes):
        return np.array_equal(one.low, other.low) and np.array_equal(one.high, other.high)
    return isinstance(one, Linear) or one == other


def pose(model: Pooled, box: Interval | None, size: int | None) -> Problem:
    """The same object for the same question, so that metrics and size regimes share their work."""
    limits = None if box is None else (tuple(box.low.tolist()), tuple(box.high.tolist()))
    matters = model.kind == "joined" or (box is not None and model.kind in ("sum", "attention"))
    return _posed(model, limits, size if matters else None)


@lru_cache(maxsize=8)
def _posed(model: Pooled, limits: tuple[tuple[float, ...], ...] | None, size: int | None) -> Problem:
    return Problem(model, None if limits is None else Interval(*np.array(limits, float)), size)
