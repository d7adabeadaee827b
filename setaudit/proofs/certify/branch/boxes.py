"""Splits the box of one added element. On a piece, all channels are functions of the same unknowns."""

from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, make, rebuild, spread
from setaudit.proofs.certify.branch import InvalidSplits
from setaudit.proofs.certify.edits import Edits, is_max
from setaudit.proofs.certify.region import Attempt, Region, RelaxedNetwork, Unbounded
from setaudit.proofs.certify.rules import is_curved
from setaudit.proofs.certify.steps import DiagonalMap, LinearStep, Rectifier
from setaudit.proofs.certify.zonotope import through

MOST_UNKNOWNS = 2048
_BATCH_VALUES = 1 << 19


def adds_one(region: Region) -> bool:
    """Whether the region adds exactly one element, and removes none."""
    return isinstance(region, Edits) and (region.added, region.dropped) == (1, 0) and bool(region.pools)


class BoxPieces:
    """Boxes `[pieces, 2, features]` whose leaves cover the added element, and each row's surplus on each.

    They start as the whole box, or as each element that may be added. Only `split` changes them.
    """

    def __init__(self, attempt: Attempt) -> None:
        region = attempt.region
        if not (isinstance(region, Edits) and adds_one(region) and region.source):
            raise InvalidSplits("the threat is not one added element")
        self._attempt, self._region, cells = attempt, region, region.source.cells
        self.boxes = np.stack([cells.centres - cells.half_widths, cells.centres + cells.half_widths], axis=1)
        if cells.half_widths.any():
            self.boxes = np.stack([self.boxes[:, 0].min(axis=0), self.boxes[:, 1].max(axis=0)])[None]
        self._pools = {replace(pool, order=1): pool for pool in region.pools}
        rows = make(ops.Affine(attempt.rows, -attempt.limits), attempt.output)
        swaps = {pool: lifted for lifted, pool in self._pools.items()}
        self.net = SetNet(region.net.input, rebuild(rows, _for_each_piece, swaps))
        self.is_leaf = np.ones(len(self.boxes), dtype=bool)
        self.surplus = self.least(self.boxes)
        attempt.record(np.arange(len(attempt.rows)), self.surplus.min(axis=0))

    def split(self, pieces: Ints, features: Ints) -> None:
        """Halves each of these pieces along its feature. The halves share the cut, however it was rounded."""
        halves, each = np.stack([self.boxes[pieces]] * 2), np.arange(len(pieces))
        if halves.ndim != 4 or np.shape(features) != each.shape:
            raise InvalidSplits("each piece needs one feature")
        cuts = halves[0, each, :, features].mean(axis=1)
        halves[0, each, 1, features] = halves[1, each, 0, features] = cuts
        if not len(pieces):
            return
        surplus = np.maximum(self.least(np.concatenate(halves)), np.tile(self.surplus[pieces], (2, 1)))
        self.is_leaf[pieces] = False
        self.is_leaf = np.concatenate([self.is_leaf, np.ones(len(surplus), dtype=bool)])
        self.boxes, self.surplus = np.concatenate([self.boxes, *halves]), np.vstack([self.surplus, surplus])
        self._attempt.record(np.arange(surplus.shape[1]), self.surplus[self.is_leaf].min(axis=0))

    def least(self, boxes: Floats) -> Floats:
        """The surplus `[boxes, rows]` that is proved on each of these boxes."""
        errors = sum(node.width for node in self.net.nodes if is_curved(node) or node in self._pools)
        size = 1 + _BATCH_VALUES // (max(node.width for node in self.net.nodes) * (1 + errors))
        return np.concatenate([self._least(boxes[at : at + size]) for at in range(0, len(boxes), size)])

    def _least(self, boxes: Floats) -> Floats:
        """Every error of a relaxation gets an unknown of its own, so that it can cancel in the head."""
        box, shape = Interval(boxes[:, 0], boxes[:, 1]), (len(boxes), self.net.output.width)
        context = replace(self._region.context, elements=len(boxes), unknowns=(MOST_UNKNOWNS,) * 2)
        part, sides = RelaxedNetwork(context), np.eye(self.net.input.width)[box.span.any(axis=0), None]
        part.start(self.net.input, box.centre, {self.net.input: sides * box.radius} if len(sides) else {})
        try:
            for node in self.net.nodes:
                if node in self._pools:
                    (source,) = node.inputs
                    step, floor = self._joined(self._pools[node], part.ranges[source])
                    form = through(step, node, [part.forms[source]], context.rounding, context.unknowns)
                    part.forms[node], part.ranges[node] = form, form.range.within(floor, np.inf)
                elif node is not self.net.input:
                    part.visit(node)
        except Unbounded:
            return np.full(shape, -np.inf)
        return np.broadcast_to(part.ranges[self.net.output].low, shape)

    def _joined(self, pool: Node, new: Interval) -> tuple[LinearStep, Floats | float]:
        """The pool in terms of the new element `x`, and its floor. A maximum is `own + relu(x - own)`."""
        own, rounding = self._region.own[pool].range, self._region.context.rounding
        if not is_max(pool):
            weight = self._region.weight(pool)
            terms = weight * (2 * own.radius / rounding + own.magnitude).sum(axis=0)
            return LinearStep([DiagonalMap(weight)], weight * own.centre.sum(axis=0), None, terms), -np.inf
        top = Interval(own.low.max(axis=0), own.high.max(axis=0))
        relu = Rectifier(Interval(new.low - top.centre, new.high - top.centre).outwards(rounding))
        terms = 2 * top.radius / rounding + top.magnitude + new.magnitude
        bias = (1 - relu.chord) * top.centre + relu.gap / 2
        return LinearStep([DiagonalMap(relu.chord)], bias, relu.gap / 2, terms), top.low


def _for_each_piece(node: Node) -> Node | None:
    """A pooled value that depends on the new element has a row for each piece, as elements do."""
    if node.order or not any(source.order for source in node.inputs):
        return None
    return replace(node, inputs=tuple(one if one.order else spread(one) for one in node.inputs), order=1)


def pieces_of(attempt: Attempt) -> BoxPieces:
    """The pieces that the attempt has been split into so far."""
    if "boxes" not in attempt.parts:
        attempt.parts["boxes"] = BoxPieces(attempt)
    return attempt.parts["boxes"]
