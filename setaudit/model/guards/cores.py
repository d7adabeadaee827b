"""The two ways in which a guard scores subsets of a set: through the model's pools, or by running it whole.

The certificates need one thing of both: a subset's scores depend on its own elements alone, up to rounding.
A subset that is too small, and one on which the model overflows, has scores that are not finite.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper

from setaudit.model.graph.onnx.lower import STANDARD_DOMAINS, nodes_within
from setaudit.model.guards.layout import Layout, SetTensors, hashed, listed
from setaudit.model.guards.writer import OPSET, Part, Value, Writer

_ENTRYWISE = (
    "Identity Cast Add Sub Mul Div Pow Max Min Neg Abs Relu Sigmoid Softplus Tanh Erf Sin Cos Atan Exp Log "
    "Sqrt Round Floor Sign Equal Less LessOrEqual Greater Where"
)
_POOLS = {"Max": (np.float32, -np.inf), "Sum": (np.float64, 0.0)}
"""The type and the neutral value of each pool. Sums in float64 hardly depend on the order of their terms."""


@dataclass(frozen=True, eq=False)
class PooledCore:
    """A run of each element, pools, and a head. Elements are run once, however many subsets are scored."""

    each: Part
    """From elements, a column of ones and the context, to what each pool takes."""
    head: Part
    """From the pools' totals, the number of elements and the context, to the class scores."""
    pools: tuple[str, ...]
    """`Max`, `Sum` or both."""

    opset: ClassVar[int] = OPSET
    least: ClassVar[int] = 1

    def is_sound(self) -> bool:
        """Whether no row of a batch can affect another, even through rounding or overflow."""
        return _keeps_rows_apart(self.each) and _keeps_rows_apart(self.head)

    def prepare(self, sets: SetTensors, width: int) -> SetTensors:
        """Run each element."""
        w, shape = sets.rows.writer, sets.rows.length([0, 1])
        ones = w.constant(1, np.float32).expand(shape, 1).reshape(-1, 1)
        held = [one.new_axis(1).expand(shape, 1).reshape(-1, one.length([1])) for one in sets.held]
        inputs = [sets.rows.reshape(-1, width), ones, *held]
        latents = w.call(self.each, "each", inputs, *(_POOLS[kind][0] for kind in self.pools))
        return replace(sets, latents=tuple(one.reshape(shape, one.length([1])) for one in latents))

    def without_each(self, sets: SetTensors, expected: Value | None = None) -> tuple[Value, Value, Value]:
        """The set, the row that is left out, and the scores, for row 0 and each row whose absence matters.

        A maximum falls to its runner-up, and a sum is added up anew from both ends. Nothing is subtracted,
        since a huge planted value would wipe out the others.
        """
        w, tried = sets.real.writer, sets.real
        if "Max" in self.pools:  # NaN has no rank
            sets = replace(sets, real=sets.real & sets.latents[0].is_finite())
        latents = dict(zip(self.pools, self._masked(sets), strict=True))
        if (maxed := latents.get("Max")) is not None:
            winners = w("ArgMax", maxed, axis=1, keepdims=0)
            if self._only_winners_matter:
                tried = w("ScatterElements", tried & False, winners, winners >= 0, axis=1)
        tried |= sets.positions() == 0
        pairs = w("NonZero", tried)
        owner, row, totals = pairs.take(0), pairs.take(1), []
        if maxed is not None:
            places = w("CumSum", tried.to(np.int64).reshape(-1), 0, exclusive=1).reshape(w("Shape", tried))
            lowest = w.constant(-np.inf, np.float32).expand(w("Shape", winners)).new_axis(1)
            seconds = w("ScatterElements", maxed, winners.new_axis(1), lowest, axis=1).reduce("Max", 1)
            places = w("GatherElements", places, winners, axis=1)
            totals.append(w("ScatterElements", maxed.reduce("Max", 1).take(owner), places, seconds, axis=0))
        if (summed := latents.get("Sum")) is not None:
            others = w("CumSum", summed, 1, exclusive=1) + w("CumSum", summed, 1, exclusive=1, reverse=1)
            totals.append(w("GatherND", others, w("Transpose", pairs)))
        real = sets.real.to(np.float32)
        counts = w("GatherND", (real.reduce("Sum", 1, True) - real).new_axis(2), w("Transpose", pairs))
        return owner, row, self._scores(totals, counts, [one.take(owner) for one in sets.held])

    def of_groups(
        self, sets: SetTensors, group: Value, groups: int, kept: Value | None, expected: Value | None = None
    ) -> Value:
        """For each set in turn, the scores of each union of groups in `kept`, or else of each group."""
        w, (count, size) = sets.real.writer, (sets.real.length([axis]) for axis in (0, 1))
        member = (group.new_axis(1) == np.arange(groups)[:, None]) & sets.real.new_axis(1)
        index, counts = listed(member.reshape(-1, size))
        index = index.reshape(count, groups, -1) + (w.range(count.take(0)) * size).new_axis(1, 2)
        totals = [
            latent.reshape(-1, latent.length([2])).take(index).reduce(kind, 2)
            for kind, latent in zip(self.pools, self._masked(sets), strict=True)
        ]
        totals.append(counts.to(np.float32).reshape(count, groups, 1))
        if kept is not None:
            kinds = (*self.pools, "Sum")
            totals = [_united(*one, groups, kept) for one in zip(totals, kinds, strict=True)]
        shape = totals[-1].length([0, 1])
        held = [one.new_axis(1).expand(shape, 1).reshape(-1, one.length([1])) for one in sets.held]
        *totals, counts = (one.reshape(-1, one.length([2])) for one in totals)
        return self._scores(totals, counts, held)

    def alone(self, layout: Layout) -> tuple[onnx.ModelProto, Layout]:
        """The model without a guard, and its inputs."""
        w, plain = Writer(), layout.plain()
        rows, *held = plain.declare(w)
        sets = self.prepare(SetTensors(rows, rows, tuple(held)), layout.signature.width)
        totals = [latent.reduce(kind, 1) for kind, latent in zip(self.pools, sets.latents, strict=True)]
        counts = rows.length([1]).to(np.float32).expand(rows.length([0]), 1)
        return w.model((w.call(self.head, "head", [*totals, counts, *held], np.float32)[0], None)), plain

    @property
    def _only_winners_matter(self) -> bool:
        """Whether the head sees nothing but maxima. The count divided by itself is a column of ones."""
        readers = [(node.op_type, *node.input) for node in self.head.nodes if "in1" in node.input]
        return self.pools == ("Max",) and set(readers) <= {("Div", "in1", "in1")}

    def _masked(self, sets: SetTensors) -> Iterator[Value]:
        """The latents, overwritten with their pool's neutral value where a row is not real."""
        w = sets.real.writer
        hidden = w("Transpose", w("NonZero", ~sets.real))
        for kind, latent in zip(self.pools, sets.latents, strict=True):
            neutral = w.constant(_POOLS[kind][1], latent.dtype).expand(hidden.length([0]), latent.length([2]))
            yield w("ScatterND", latent, hidden, neutral)

    def _scores(self, totals: list[Value], counts: Value, held: list[Value]) -> Value:
        (scores,) = counts.writer.call(self.head, "head", [*totals, counts, *held], np.float32)
        return scores * (counts / counts)


@dataclass(frozen=True, eq=False)
class BlackBoxCore:
    """The whole model, run on one subset at a time.

    Elements are sorted by their values first, so equal subsets reach the model as equal bits. That holds even
    for a model that sees order, breaks ties by position or rounds.
    """

    model: Part
    """From the inputs of `layout` to the class scores."""
    layout: Layout
    least: int
    """The smallest set that the model runs on."""
    classes: int
    opset: int

    def is_sound(self) -> bool:
        """Whether it has only standard operators, none of which draws random numbers."""
        return all(
            one.domain in STANDARD_DOMAINS and not one.op_type.startswith(("Random", "Bernoulli", "Multinom"))
            for one in nodes_within(self.model.nodes)
        )

    def prepare(self, sets: SetTensors, width: int) -> SetTensors:
        """Sort by each feature in turn, and then by a hash, as a model that sees order expects no pattern."""
        w = sets.rows.writer
        rows = w("Where", sets.real.new_axis(2) & ~(sets.rows == 0), sets.rows, 0)
        last = w("Where", sets.real, hashed(rows, width), -1).new_axis(2)
        keys = w("Concat", rows.to(np.float64), last.to(np.float64), axis=2)

        def by_key(key: Value, order: Value) -> tuple[bool, Value]:
            inputs = [w("GatherElements", keys.take(key, 2), order, axis=1), order.length([1])]
            _, ranks = w.node("TopK", inputs, [w.value(np.float64), w.value(np.int64)], axis=1, largest=0)
            return True, w("GatherElements", order, ranks, axis=1)

        (order,) = w.loop(w.constant(width + 1), by_key, sets.positions().expand(w("Shape", sets.real)))
        rows = w("GatherElements", rows, order.new_axis(2).expand(1, 1, width), axis=1)
        return replace(sets, rows=rows, real=w("GatherElements", sets.real, order, axis=1))

    def without_each(self, sets: SetTensors, expected: Value | None = None) -> tuple[Value, Value, Value]:
        """As for `PooledCore`. The scores end with the first whose class is not the `expected` one."""
        pairs = sets.real.writer("NonZero", sets.real | (sets.positions() == 0))
        owner, row = pairs.take(0), pairs.take(1)

        def subset(at: Value) -> SetTensors:
            return sets.take(owner.take(at).new_axis(0)).without(row.take(at))

        return owner, row, self._scores(owner.length(0), subset, expected)

    def of_groups(
        self, sets: SetTensors, group: Value, groups: int, kept: Value | None, expected: Value | None = None
    ) -> Value:
        """As for `PooledCore`."""
        table = sets.real.writer.constant(np.eye(groups, dtype=bool)) if kept is None else kept
        unions = table.length(0)

        def subset(at: Value) -> SetTensors:
            one = sets.take(which := (at / unions).new_axis(0))
            return replace(one, real=one.real & table.take(at % unions).take(group.take(which)))

        return self._scores(sets.real.length(0) * unions, subset, expected)

    def alone(self, layout: Layout) -> tuple[onnx.ModelProto, Layout]:
        """The model without a guard, and its inputs."""
        w = Writer(self.opset)
        (scores,) = w.call(self.model, "model", self.layout.declare(w), np.float32)
        return w.model((scores, None)), self.layout

    def _scores(self, count: Value, subset: Callable[[Value], SetTensors], expected: Value | None) -> Value:
        w = count.writer

        def score(at: Value) -> tuple[Value | bool, Value]:
            one = subset(at)
            rows = w("Compress", one.rows.take(0), one.real.take(0), axis=0)
            scores = w.either(
                rows.length(0) >= self.least,
                lambda: w.call(self.model, "model", self.layout.feed(rows, one.held), np.float32)[0].take(0),
                lambda: w.constant(np.full(self.classes, np.nan), np.float32),
            ).reshape(self.classes)
            return expected is None or (class_of(scores, self.classes) == expected).reshape(), scores

        return w.loop(count, score)[0]


Core = PooledCore | BlackBoxCore


def class_of(scores: Value, classes: int) -> Value:
    """The first largest score. Scores that are not finite get the number `classes`, which is no class."""
    return scores.writer(
        "Where", scores.is_finite(), scores.writer("ArgMax", scores, axis=-1, keepdims=0), classes
    )


def _united(totals: Value, kind: str, groups: int, kept: Value) -> Value:
    """From `[sets, groups, width]` to `[sets, unions, width]`. A group that is left out is never read."""
    w = totals.writer
    padded = w("Pad", totals, [0, 0, 0, 0, 1, 0], w.constant(_POOLS[kind][1], totals.dtype))
    index = w("Where", kept, w.constant(np.arange(groups)), groups)
    united = padded.take(index.take(0, 1), 1)
    for at in range(1, groups):
        united = w("Max" if kind == "Max" else "Add", united, padded.take(index.take(at, 1), 1))
    return united


def _keeps_rows_apart(part: Part) -> bool:
    """Whether axis 0 of each tensor lists the rows of the inputs, and no node works along it."""
    weights = {one.name: one for one in part.weights}
    ranks = {name: 2 for node in part.nodes for name in node.input if name.startswith("in")}
    for node in part.nodes:
        if node.domain or len(node.output) != 1 or weights.keys() & {*ranks, *node.output}:
            return False
        op, attributes = node.op_type, {one.name: helper.get_attribute_value(one) for one in node.attribute}
        own = [ranks.get(name) for name in node.input]
        fixed = [weights[name] for name in node.input if name not in ranks]
        rank, *others = {*filter(None, own)} or {0}
        first_only = bool(own[0]) and len(fixed) == len(own) - 1
        if op in _ENTRYWISE.split():
            known = all(len(one.dims) < rank for one in fixed)
        elif op == "Gemm":
            known = first_only and not attributes and [len(one.dims) for one in fixed] == [2, 1]
        elif op == "MatMul":
            known = not fixed and rank > 2
        elif op == "Reshape" and first_only and not attributes:
            first, *rest = numpy_helper.to_array(fixed[0])
            known, rank = first == 0 and bool(rest), 1 + len(rest)
        elif op == "Gather" and not own[0]:  # a table of embeddings
            known, rank = attributes == {"axis": 0}, rank + len(fixed[0].dims) - 1
        elif op == "Gather":
            known = first_only and attributes == {"axis": -1} and len(fixed[0].dims) == 1
        elif op.startswith("Reduce") and first_only:
            axes = numpy_helper.to_array(fixed[0]).tolist() if fixed else attributes.pop("axes", None)
            known = axes == [-1] and attributes == {"keepdims": 1}
        else:
            known = op in ("Concat", "Softmax", "LogSoftmax") and not fixed and attributes == {"axis": -1}
        if others or rank < 2 or not known:
            return False
        ranks[node.output[0]] = rank
    return all(rank == 2 for name, rank in ranks.items() if name.startswith("out"))
