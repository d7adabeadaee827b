"""A loaded model: its structure, what running it showed, and the means to run it on sets."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.data.collection import SetCollection
from setaudit.data.hint import DataHint
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.files import sha256_of
from setaudit.model import rounding
from setaudit.model.graph.tensor import kind_of
from setaudit.model.runtime import jumps
from setaudit.model.runtime.checks import Check, Checks
from setaudit.model.runtime.detect import detect
from setaudit.model.runtime.execution import Executor
from setaudit.model.runtime.feeds import as_seen
from setaudit.model.runtime.fitting import data_hint, fit_to_model, unknown_shapes
from setaudit.model.runtime.native import Native
from setaudit.model.runtime.notes import notes_on
from setaudit.model.runtime.trial import Trials
from setaudit.model.structure.candidates import Given
from setaudit.model.structure.findings import jumping_nodes
from setaudit.model.structure.summary import FoundPool, Structure
from setaudit.network import ops
from setaudit.network.network import ancestry


class Model:
    def __init__(self, trials: Trials, given: Given, size: int | None) -> None:
        self.path, self.format = trials.source.path, trials.source.format
        self.files, self.allowed = trials.source.files, trials.options.allow
        self.sha256 = sha256_of(trials.source.files)
        self._trials, self._size = trials, size
        self._without_context: set[str] = set()
        self.doubts: tuple[Doubt, ...] = ()
        self._read(given)

    def _read(self, given: Given) -> None:
        self._given, self._fit = given, detect(self._trials, given, self._size)
        native = Native(self._trials, self._fit)
        self._checks = Checks(native, self._fit, self._size)
        self._executor = Executor(str(self.path), native, self._fit, self._checks)
        self.signature, self.output_name = self._fit.signature, self._fit.output
        self.table = self._fit.structure.table
        self.dim = self._fit.structure.net.input.width
        self.dtype, self.precision = self.signature.anchor.dtype, self._fit.trace.precision
        self.fixed_size = self._fit.size if self._fit.fixed else None
        for cached in ("structure", "jump", "output_width"):
            self.__dict__.pop(cached, None)

    @cached_property
    def structure(self) -> Structure:
        """What analysis found, less anything that running the model contradicts."""
        structure = self._fit.structure
        pools = [pool for pool in structure.pools if pool.kind != "other" or self.invariant]
        if self._checks.padding.status == "fail":
            pools = [replace(pool, masked=False) for pool in pools]
            if self._fit.fixed and structure.only_size is None:
                reason = "padding changes the output, so only full sets are covered"
                structure = replace(structure, only_size=self._fit.size, size_reason=reason)
        return replace(structure, pools=tuple(pools))

    @cached_property
    def output_width(self) -> int:
        return self._checks.native.run(self._checks.samples.of_size(self._fit.size).take([0])).shape[1]

    @property
    def hint(self) -> DataHint:
        return data_hint(self._trials, self._fit)

    @property
    def checks(self) -> tuple[Check, ...]:
        return self._checks.all()

    @property
    def notes(self) -> tuple[str, ...]:
        return notes_on(self._executor, self._trials.options, self._without_context)

    @property
    def invariant(self) -> bool | None:
        return {"pass": True, "fail": False, "skipped": None}[self._checks.order.status]

    @property
    def invariant_evidence(self) -> Literal["proved", "observed"] | None:
        every_size = self._fit.structure.only_size is None or self._fit.fixed or self._size is not None
        if self.invariant and self.exact and every_size and self.unprovable is None:
            return "proved"
        return None if self.invariant is None else "observed"

    @property
    def exact(self) -> bool:
        """The set network can be evaluated, and agrees with the native runtime."""
        return self._checks.graph.status == "pass"

    @property
    def unprovable(self) -> str | None:
        """Why nothing about the set network carries over to the model, if so."""
        checks = self._checks
        for check in (checks.inference_mode, checks.repeatable, checks.batch, checks.graph):
            if check.status == "fail":
                return (
                    f"the {check.name} check failed: {check.detail[0].lower()}{check.detail[1:].rstrip('.')}"
                )
        if not self.exact and not self.structure.net.opaque:
            return "the analysed graph could not be compared with the runtime, as the output is not finite"
        return None

    @property
    def pads(self) -> bool:
        """It has a mask, and both analysis and running it show that padding does not matter."""
        return self._checks.padding.status == "pass" and all(pool.masked for pool in self.structure.pools)

    def refusal(self, size: int) -> str | None:
        """Why sets of this size cannot be run, and what does work."""
        return self._executor.refusal(size)

    def prepare(self, sets: SetCollection) -> SetCollection:
        """The sets, checked against the inputs, with token ids embedded. The data settles free shapes."""
        if (given := unknown_shapes(self._trials, self._fit, self._given, sets)) != self._given:
            self._read(given)
        sizes = set(sets.sizes.tolist())
        if self._fit.structure.only_size and not (self._size or self._fit.fixed) and len(sizes) == 1:
            self._size = sizes.pop()  # the graph differs from size to size, and the data says which matters
            self._read(given)
        self._without_context |= {one.name for one in self.signature.having("context")} - set(sets.extras)
        return fit_to_model(str(self.path), self._fit, sets)

    def as_seen(self, sets: SetCollection) -> SetCollection:
        """The sets after rounding to the model's input type."""
        return replace(sets, rows=as_seen(self.signature, sets.rows))

    def covers(self, sets: SetCollection) -> Bools:
        """For each set, whether the assumptions of the set network hold."""
        structure = self.structure
        covered = sets.sizes >= structure.least_size
        if structure.only_size is not None:
            covered &= sets.sizes == structure.only_size
        if mask := structure.derived_mask:
            values = self._executor.values(self.as_seen(sets), [mask.node])
            covered &= np.array([np.all(value == mask.real) for (value,) in values])
        if structure.pad_token is not None and sets.tokens is not None:
            covered &= np.array([structure.pad_token not in sets.tokens_of(i) for i in range(len(sets))])
        return covered

    def run(self, sets: SetCollection) -> Floats:
        """The native runtime's output for each set, with the set's own context."""
        return self._executor.run(sets)

    def run_exact(self, sets: SetCollection) -> Floats:
        """The set network's output for each set, in float64."""
        return np.stack([value for (value,) in self._executor.values(sets, [self.structure.net.output])])

    def held(self, sets: SetCollection) -> dict[str, Floats]:
        """The sets' context inputs, flattened as the set network takes them."""
        return self._executor.held(sets)

    def hold(self, sets: SetCollection) -> SetCollection:
        """The sets, each with the first one's context."""
        first = {name: sets.extras[name][np.zeros(len(sets), int)] for name in self.held(sets)}
        return replace(sets, extras={**sets.extras, **first})

    def latent(self, sets: SetCollection, pool: FoundPool) -> tuple[SetCollection, Floats]:
        """The sets that enter a pool, and the pool's outputs."""
        blocked = [node for node in ancestry([pool.node]) if isinstance(node.op, ops.Opaque)]
        if blocked or pool.node.order:
            cause = f"node {blocked[0].name} cannot be evaluated" if blocked else "it pools pairs of elements"
            raise InputError(
                f"{self.path}: the sets that enter pool {pool.node.name} are not available: "
                f"{cause}. Leave out --at pool."
            )
        values = self._executor.values(sets, [pool.node.inputs[-1], pool.node])
        return sets.with_sets(latent for latent, _ in values), np.stack([pooled for _, pooled in values])

    def rounding(self, sets: SetCollection, outputs: Floats, each: bool = False) -> Floats:
        """An allowance for how far rounding moved each output. `each` measures every set, not a few."""
        return (rounding.measured if each else rounding.estimated)(self, sets, outputs)

    @cached_property
    def jump(self) -> jumps.Jump | None:
        """Two nearly equal sets with different outputs, if the graph has a node that can jump."""
        nodes, mask = jumping_nodes(self.structure.net), self.structure.derived_mask
        if not (nodes or mask) or kind_of(self.dtype) != "float" or self._checks.repeatable.status == "fail":
            return None

        def run(sets: Floats) -> Floats:
            return self.run(SetCollection.from_sets(sets))

        seen = partial(as_seen, self.signature)
        start = self._checks.samples.of_size(self._fit.size).elements[0]
        if mask is None:
            found = jumps.find_jump(nodes[0].name, run, start, seen, self.precision)
            return found if found and self.jumps_in_exact_arithmetic(found) else None
        x, y = start.copy(), start.copy()
        x[0], y[0] = mask.pad_value, mask.pad_value + 16 * self.precision * max(1, abs(mask.pad_value))
        return jumps.confirmed(mask.node.name, run, seen(x), seen(y), self.precision)

    def jumps_in_exact_arithmetic(self, jump: jumps.Jump) -> bool:
        """False if the set network shows that a step of the runtime is only rounding."""
        return not self.exact or jumps.survives(
            jump, lambda sets: self.run_exact(SetCollection.from_sets(sets))
        )
