"""Converts between a model's own inputs and the one form in which a guard holds sets."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from setaudit.model.guards.writer import Value, Writer
from setaudit.model.structure.signature import Axis, InputSpec, Signature


@dataclass(frozen=True, eq=False)
class SetTensors:
    """A batch of sets inside a guard. Row 0 of each set is never real, and stands for "no element"."""

    rows: Value
    """`[sets, n, width]`."""
    real: Value
    held: tuple[Value, ...]
    """The context inputs, each `[sets, width]`."""
    latents: tuple[Value, ...] = ()
    """What each row hands to the pools, if those are known."""

    def take(self, which: Value) -> SetTensors:
        """The sets at these positions."""
        held, latents = (tuple(one.take(which) for one in side) for side in (self.held, self.latents))
        return SetTensors(self.rows.take(which), self.real.take(which), held, latents)

    def positions(self) -> Value:
        """The number of each row."""
        return self.real.writer.range(self.real.length(1))

    def without(self, position: Value) -> SetTensors:
        """The sets without their row at this position."""
        return replace(self, real=self.real & ~(self.positions() == position))


@dataclass(frozen=True)
class Layout:
    """A model's inputs, and which of their rows are elements."""

    signature: Signature
    padding: float | None = None
    """A row with this value in every feature is padding."""
    ids: tuple[tuple[int, int], ...] = ()
    """Each feature that is an id into a table, and the table's length."""

    @property
    def dtype(self) -> np.dtype[Any]:
        """A type that holds all the features exactly."""
        types = {one.dtype for one in self.signature.having("set")}
        if self.signature.takes_tokens:
            return np.dtype(np.int64)
        return np.dtype(np.float32 if types <= {"float16", "float32"} else np.float64)

    def plain(self) -> Layout:
        """The elements as one input `[batch, n, width]`, and the context as `[batch, width]`."""
        batch, signature = Axis("batch"), self.signature
        axes = (batch, Axis("set"), Axis("feature", signature.width))
        held = [replace(one, axes=(batch, Axis("feature", one.width))) for one in signature.having("context")]
        elements = InputSpec(signature.anchor.name, "set", self.dtype.name, axes)
        return Layout(replace(signature, inputs=(elements, *held)))

    def with_lengths(self, batch: int | None, size: int | None) -> Layout:
        """The same inputs for this many sets and elements; None for any."""

        def axes(spec: InputSpec) -> Iterator[Axis]:
            several = len(spec.positions("batch")) > 1
            lengths = {"batch": 1 if several else batch, "set": size}
            for axis in spec.axes:
                kept = axis.role not in lengths or (several and axis.role == "batch" and (batch or 1) > 1)
                yield axis if kept else Axis(axis.role, lengths[axis.role])

        inputs = tuple(replace(one, axes=tuple(axes(one))) for one in self.signature.inputs)
        return replace(self, signature=replace(self.signature, inputs=inputs))

    def declare(self, w: Writer) -> list[Value]:
        """Add the inputs to a graph, with free batch and set axes."""

        def length(spec: InputSpec, place: int, axis: Axis) -> int | str:
            if axis.role == "batch":
                return "batch" + "'" * spec.positions("batch").index(place)
            return (axis.length or 1) if axis.role == "feature" else "n"

        return [
            w.input(spec.name, spec.dtype, [length(spec, *one) for one in enumerate(spec.axes)])
            for spec in self.signature.inputs
        ]

    def read(self, w: Writer) -> SetTensors:
        """Declare the inputs, and gather the sets. Rows that no model could use do not count as elements."""
        given = dict(zip(self.signature.inputs, self.declare(w), strict=True))
        anchor = given[self.signature.anchor]
        size = anchor.length([self.signature.set_axis])
        positions, flat = (
            w.range(anchor.length(self.signature.set_axis)),
            self.signature.anchor.positions("flat"),
        )
        if flat or not (batch := self.signature.anchor.positions("batch")):
            count = w.constant([1])
        else:
            count = anchor.length(batch) if len(batch) == 1 else anchor.length(batch).reduce("Prod", 0, True)

        def arranged(spec: InputSpec, *shape: Any) -> Value:
            order = _order(spec)
            value = given[spec] if order == sorted(order) else w("Transpose", given[spec], perm=order)
            usual = [spec.axes[at].role for at in order] == ["batch", "set", "feature"][: len(shape)]
            return value if usual else value.reshape(*shape)

        parts = [arranged(one, count, size, one.width).to(self.dtype) for one in self.signature.having("set")]
        rows = parts[0] if len(parts) == 1 else w("Concat", *parts, axis=2)
        real = (rows.to(np.float64) * 0 if self.dtype.kind == "i" else rows * 0).reduce("Sum", 2) == 0
        for spec in self.signature.having("mask", "padding"):
            hidden = arranged(spec, count, size).to(np.float32) == 0
            real &= hidden if spec.role == "padding" else ~hidden
        for spec in self.signature.having("lengths"):
            real &= positions < given[spec].to(np.int64).reshape(-1, 1)
        if self.padding is not None:
            real &= (rows == self.padding).to(np.float32).reduce("Min", 2) == 0
        for feature, length in self.ids:
            real &= (rows.take(feature, 2) >= -length) & (rows.take(feature, 2) < length)
        if self.ids:
            rows = w("Where", real.new_axis(2), rows, 0)
        rows, real = w("Pad", rows, [0, 1, 0, 0, 0, 0]), w("Pad", real, [0, 1, 0, 0])
        for spec in self.signature.having("batch", "offsets") if flat else ():
            owners = given[spec].to(np.int64).reshape(-1)
            count = owners.reduce("Max", 0, True) + 1 if spec.role == "batch" else owners.length([0])
            if spec.role == "offsets":
                owners = (owners <= positions.new_axis(1)).to(np.int64).reduce("Sum", 1) - 1
            member = (w("Pad", owners, [1, 0]) == w.range(count.take(0)).new_axis(1)) & real
            index = w("Pad", listed(member)[0], [0, 1, 0, 0])
            rows, real = rows.take(0).take(index), index > 0
        held = [
            given[one] if not one.positions("batch") else arranged(one, -1, one.width) for one in self._held
        ]
        held = [
            one.reshape(-1, spec.width).expand(count, 1) for one, spec in zip(held, self._held, strict=True)
        ]
        return SetTensors(rows, real, tuple(held))

    def feed(self, rows: Value, held: tuple[Value, ...]) -> list[Value]:
        """The inputs for one set `[n, width]`.

        A fixed batch is filled with copies. A fixed size is filled with padding if the model has a way to
        mark that, and otherwise by repeating the elements.
        """
        w, signature = rows.writer, self.signature
        batch, count = signature.declared_batch or 1, rows.length([0])
        size = w.constant([signature.declared_size]) if signature.declared_size else count
        positions = w.range(size.take(0))
        real = positions < count
        if signature.declared_size:
            rows = rows.take(positions % count)
            if signature.has_mask or self.padding is not None:
                rows = w("Where", real.new_axis(1), rows, self.padding or 0)
        features = iter(range(signature.width))
        context, feeds = iter(held), []
        for spec in signature.inputs:
            if spec.role == "set":
                value = rows.take([next(features) for _ in range(spec.width)], 1)
            elif spec.role == "context":
                value = next(context)
            elif spec.role in ("batch", "offsets"):
                sets = w.constant(np.arange(batch)[:, None])
                value = sets.expand(batch, size) if spec.role == "batch" else sets * size
            else:
                value = {"mask": real, "padding": ~real, "lengths": w("Min", count, size)}[spec.role]
            if batch > 1 and spec.role not in ("batch", "offsets") and spec.positions("batch", "flat"):
                value = value.reshape(1, -1).expand(batch, 1)
            order, free = _order(spec), {"batch": batch, "set": size, "flat": size * batch}
            value = value.to(spec.dtype).reshape(
                *(spec.axes[at].length or free[spec.axes[at].role] for at in order)
            )
            feeds.append(
                value if order == sorted(order) else w("Transpose", value, perm=np.argsort(order).tolist())
            )
        return feeds

    @property
    def _held(self) -> tuple[InputSpec, ...]:
        return self.signature.having("context")


def listed(member: Value) -> tuple[Value, Value]:
    """For each row of a boolean matrix, its true positions filled up with 0, and how many they are."""
    w = member.writer
    counts = member.to(np.int64).reduce("Sum", 1, True)
    slots = w.range(w("Max", counts.reduce("Max", 0).reshape(), 1))
    places = (w("CumSum", counts, 0, exclusive=1) + slots + 1) * (slots < counts).to(np.int64)
    return w("Pad", w("NonZero", member).take(1), [1, 0]).take(places), counts


def group_of(rows: Value, width: int, groups: int) -> Value:
    """Each element's group, from its values alone."""
    return hashed(rows, width) % groups


def hashed(rows: Value, width: int) -> Value:
    """A linear hash modulo a prime. Every step is exact, so all machines agree, and -0 is 0."""
    w, prime = rows.writer, 2**31 - 1
    whole = rows if rows.dtype.kind == "i" else w("Clip", rows * 2.0**30, -(2.0**62), 2.0**62).to(np.int64)
    weights = [1 + pow(48271, 1000 + at, prime) % math.ceil(prime / width) for at in range(width)]
    return w("MatMul", whole % prime, weights) % prime


def _order(spec: InputSpec) -> list[int]:
    return spec.positions("batch") + spec.positions("set", "flat") + spec.positions("feature")
