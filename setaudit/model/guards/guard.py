"""The leave-out guard and the vote as ONNX files, and how to tell that a file is one of them."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx

from setaudit.figures import counted
from setaudit.model.guards.cores import BlackBoxCore, Core, PooledCore, class_of
from setaudit.model.guards.layout import Layout, SetTensors, group_of
from setaudit.model.guards.writer import Part, Value, Writer, unlabelled
from setaudit.model.structure.signature import Axis, InputSpec, Signature

MOST_GROUPS, MOST_UNIONS = 1024, 2000
_MOST_CLASSES = 1 << 20
_PLAN = "guard/plan "


@dataclass(frozen=True, eq=False)
class Guard:
    """A classifier around a model. Its output is 1 at its class, and all 0 if no subset has a class."""

    kind: Literal["leave-out", "vote"]
    count: int
    """How many planted elements it is built for."""
    groups: int | None
    """Elements are hashed into this many groups. Without groups, single elements are left out."""
    core: Core
    layout: Layout
    output: str
    classes: int

    def __str__(self) -> str:
        if self.kind == "vote":
            return f"a vote of {self.groups} groups"
        over = f" over {self.groups} groups" if self.groups else ""
        return f"a leave-out guard{over} for {counted(self.count, 'planted element')}"

    @property
    def is_valid(self) -> bool:
        """Whether the proofs apply to these numbers, and the file stays of a sensible size."""
        if self.groups is None:
            return self.kind == "leave-out" and self.count == 1
        small = self.kind == "vote" or math.comb(self.groups, self.count) <= MOST_UNIONS
        return small and 0 < 2 * self.count < self.groups <= MOST_GROUPS

    def written(self) -> onnx.ModelProto:
        """The guarded file."""
        w, sets, group = self._start()
        answer = self._vote(sets, group) if self.kind == "vote" else self._leave_out(sets, group)
        answer = w("Identity", answer, name=_PLAN + json.dumps(self._plan()))
        one_hot = (answer.new_axis(1) == np.arange(self.classes)).to(np.float32)
        return w.model((w("Identity", one_hot, name=self.output), ["sets", self.classes]))

    def scorer(self) -> onnx.ModelProto:
        """The same nodes up to the scores of subsets. A last input lists the unions of groups to leave in."""
        w, sets, group = self._start()
        if self.groups is None:
            return w.model((self.core.without_each(sets)[2], None))
        kept = None if self.kind == "vote" else w.input("guard/kept", bool, ["unions", self.groups])
        return w.model((self.core.of_groups(sets, group, self.groups, kept), None))

    def hasher(self) -> onnx.ModelProto:
        """From elements `[n, width]` to their groups."""
        w = Writer()
        rows = w.input("rows", self.layout.dtype, ["n", self.layout.signature.width])
        return w.model((group_of(rows, self.layout.signature.width, self.groups or 1), None))

    def _start(self) -> tuple[Writer, SetTensors, Value]:
        w, width = Writer(self.core.opset), self.layout.signature.width
        sets = self.core.prepare(self.layout.read(w), width)
        return w, sets, group_of(sets.rows, width, self.groups or 1)

    def _vote(self, sets: SetTensors, group: Value) -> Value:
        """The class of the most groups, and the smallest of equals."""
        w, groups = group.writer, self.groups or 1
        cast = class_of(self.core.of_groups(sets, group, groups, None), self.classes).reshape(-1, groups, 1)
        votes = (cast == np.arange(self.classes)).to(np.float32).reduce("Sum", 1)
        return w("Where", votes.reduce("Max", 1) > 0, w("ArgMax", votes, axis=1, keepdims=0), self.classes)

    def _leave_out(self, sets: SetTensors, group: Value) -> Value:
        """The smallest class of a stable dissenter, or else the class of the whole set.

        A dissenter is a removal that changes the class. It is stable if no second removal changes it again.
        """
        w, core, none = group.writer, self.core, self.classes
        if groups := self.groups:
            removals = [(), *itertools.combinations(range(groups), self.count)]
            kept = w.constant([[at not in one for at in range(groups)] for one in removals])
            scores = core.of_groups(sets, group, groups, kept)
            owner, removal = (
                w.range(scores.length(0)) / len(removals),
                w.range(scores.length(0)) % len(removals),
            )
        else:
            owner, removal, scores = core.without_each(sets)
        found = class_of(scores, none)
        whole = w("Compress", found, removal == 0, axis=0)
        dissenters = w("Transpose", w("NonZero", ~(found == whole.take(owner)) & (found < none)))

        def challenge(at: Value, best: Value) -> tuple[bool, Value]:
            which, first, own = (one.take(dissenters.take(at)) for one in (owner, removal, found))

            def second_removals() -> Value:
                if groups:
                    again = core.of_groups(
                        sets.take(which), group.take(which), groups, kept & kept.take(first), own
                    )
                else:
                    again = core.without_each(sets.take(which).without(first), own)[2]
                stable = (class_of(again, none) == own).to(np.float32).reduce("Min", 0) > 0
                return w("ScatterElements", best, which, w("Where", stable, own, best.take(which)))

            return True, w.either(own < best.take(which), second_removals, lambda: best)

        (best,) = w.loop(dissenters.length(0), challenge, w.constant(none).expand(w("Shape", whole)))
        return w("Where", best < none, best, whole)

    def _plan(self) -> dict[str, Any]:
        def stored(owner: Any) -> Any:
            if isinstance(owner, Part):
                return owner.digest()
            if dataclasses.is_dataclass(owner):
                return [stored(getattr(owner, field.name)) for field in dataclasses.fields(owner)]
            return [*map(stored, owner)] if isinstance(owner, tuple) else owner

        return {type(self.core).__name__: stored(self)}


def recognised(model: onnx.ModelProto) -> Guard | None:
    """The guard that this file is, node for node, if it is one.

    A tensor's name in the file says which guard to try, and nothing rests on it: that guard is written again
    around the model's own nodes, and the two graphs must be equal.
    """
    names = (name for node in model.graph.node for name in node.output)
    if not (plan := next((name.removeprefix(_PLAN) for name in names if name.startswith(_PLAN)), None)):
        return None
    try:
        ((name, (kind, count, groups, settings, layout, output, classes)),) = json.loads(plan).items()
        if name == PooledCore.__name__:
            each, head = (Part.within(model.graph, one) for one in ("each", "head"))
            core: Core = PooledCore(each, head, tuple(settings[2]))
        else:
            core = BlackBoxCore(Part.within(model.graph, "model"), _layout(*settings[1]), *settings[2:])
        guard = Guard(kind, count, groups, core, _layout(*layout), output, classes)
        if not (guard.is_valid and core.is_sound() and 2 <= classes <= _MOST_CLASSES):
            return None
        rebuilt, given = guard.written(), onnx.GraphProto()
    except Exception:  # anyone can write the name, and it may hold anything
        return None
    given.CopyFrom(model.graph)
    graphs = {unlabelled(one).SerializeToString(deterministic=True) for one in (given, rebuilt.graph)}
    return guard if len(graphs) == 1 and model.opset_import == rebuilt.opset_import else None


def _layout(signature: Any, padding: float | None, ids: Any) -> Layout:
    inputs = (
        InputSpec(one[0], one[1], one[2], tuple(Axis(*axis) for axis in one[3])) for one in signature[0]
    )
    return Layout(Signature(tuple(inputs), signature[1]), padding, tuple(map(tuple, ids)))
