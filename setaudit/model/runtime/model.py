"""A loaded model: its structure, what running it showed, and the means to run it on sets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.data.collection import SetCollection
from setaudit.data.hint import DataHint
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.model import rounding
from setaudit.model.graph.source import Source
from setaudit.model.graph.tensor import kind_of
from setaudit.model.runtime import fitting, jumps
from setaudit.model.runtime.candidates import Given
from setaudit.model.runtime.checks import Check, Checks
from setaudit.model.runtime.detect import detect
from setaudit.model.runtime.execution import Executor, Route
from setaudit.model.runtime.feeds import as_seen
from setaudit.model.runtime.native import Native
from setaudit.model.runtime.stress import Stress
from setaudit.model.runtime.trial import Fit, Trials
from setaudit.model.runtime.usage import Discrete
from setaudit.model.structure.signature import Signature
from setaudit.model.structure.summary import FoundPool, Structure
from setaudit.network import ops
from setaudit.network.network import ancestry

if TYPE_CHECKING:
    from setaudit.model.guards.runner import GuardRunner


@dataclass(frozen=True, eq=False)
class Model:
    """One function of a model file. What data adds to the knowledge of it gives a new `Model`."""

    source: Source
    sha256: str
    signature: Signature
    output_name: str
    per: Literal["set", "element"]
    """What the output has one value for."""
    dim: int
    dtype: str
    precision: float
    """The coarsest relative rounding step of its arithmetic."""
    fixed_size: int | None
    table: Floats | None
    """The embedding table, if it takes token ids."""
    discrete: dict[int, Discrete]
    """The features that the graph or their type shows not to be real numbers."""
    native: Native
    _given: Given
    _stress: Stress
    _rivals: tuple[Fit, ...]
    """Readings with another set axis, which nothing has ruled out."""
    _passed_over: tuple[str, ...]
    """Earlier outputs that nothing has ruled out."""
    _failures: tuple[Check, ...] = ()
    """What running it on the user's inputs showed."""
    _zeroed: frozenset[str] = frozenset()
    """The context inputs that some data had no array for."""

    @classmethod
    def read(cls, trials: Trials, given: Given, size: int | None, sha256: str, *fits: Fit) -> Model:
        """The model under the first of `fits`, by default the best that can be found."""
        fit, *rivals = fits or detect(trials, given, size)
        native = Native(trials, fit)
        return cls(
            source=trials.source,
            sha256=sha256,
            signature=fit.signature,
            output_name=fit.output,
            per="set" if fit.element_axis is None else "element",
            dim=fit.structure.net.input.width,
            dtype=fit.signature.anchor.dtype,
            precision=fit.trace.precision,
            fixed_size=fit.size if fit.fixed else None,
            table=fit.structure.table,
            discrete=fit.discrete,
            native=native,
            _given=given,
            _stress=Stress(Executor(Checks(native, size))),
            _rivals=tuple(rivals),
            _passed_over=fit.passed_over,
        )

    def fitted_to(self, sets: SetCollection) -> Model:
        """The model with the free shapes, size and output that these sets settle, and checked on them."""
        trials, size, model = self.native.trials, self._checks.size, self
        if self._fit.structure.only_size and not (size or self._fit.fixed) and np.ptp(sets.sizes) == 0:
            size = int(sets.sizes[0])  # the graph differs from size to size, and the data says which matters
        given = fitting.unknown_shapes(trials, self._fit, self._given, sets)
        if (given, size) != (self._given, self._checks.size):
            model = self._reread(given, size)
        model = model._with_output_for(sets)
        sets = model.prepare(sets)
        if zeroed := {one.name for one in model.signature.having("context")} - {*sets.extras, *model._zeroed}:
            model = replace(model, _zeroed=model._zeroed | zeroed)
        return model.failing(model._stress.on_data(sets))

    def within(
        self, sizes: Iterable[int], box: tuple[Floats, Floats] | None, sets: SetCollection | None
    ) -> Model:
        """The model, checked at these sizes and at the corners of the box, with the context of `sets`."""
        return self.failing(self._stress.on_domain(sizes, box, sets))

    def failing(self, checks: Iterable[Check]) -> Model:
        """The model with these failures on its record, so that nothing that rests on them is claimed."""
        new = {one.name: one for one in reversed([*checks]) if self._check(one.name).status != "fail"}
        return replace(self, _failures=(*self._failures, *new.values())) if new else self

    def disagreement(self, sets: SetCollection) -> Check | None:
        """A failed graph check, if the set network and the runtime differ beyond rounding on these sets."""
        return self._stress.disagreement(sets)

    def oriented_by(self, stored: SetCollection, certain: bool) -> Model:
        """The model with the set axis that data, read as `[elements, features]`, has.

        Unless that reading is `certain`, data may also be stored as a channels-first model takes it.
        """
        fits = [fit for fit in (self._fit, *self._rivals) if fit.signature.width == stored.dim]
        if len(fits) != 1:
            return self
        if fits[0] is self._fit:
            return replace(self, _rivals=())
        if certain or np.ptp(stored.sizes) or not fitting.channels_first(self.signature.anchor):
            given = replace(self._given, set_axis=fits[0].signature.set_axis)
            return self._reread(given, self._checks.size, *fits)
        return self

    def _reread(self, given: Given, size: int | None, *fits: Fit) -> Model:
        model = Model.read(self.native.trials, given, size, self.sha256, *fits)
        if (model.signature, model.output_name) != (self.signature, self.output_name):
            return model
        return replace(model, _rivals=self._rivals, _failures=self._failures, _zeroed=self._zeroed)

    def _with_output_for(self, sets: SetCollection) -> Model:
        """Labels for each element choose the first output that they fit. Any that fit settle the choice."""
        fit, trials, model = self._fit, self.native.trials, self
        if sets.element_labels is not None and trials.options.output is None:
            names = [name for name, one in fit.graph.outputs.items() if one.kind == "float"]
            others = (trials.fit(fit.signature, [fit.size], [fit.batch], name) for name in names)
            for other in (one for one in others if one and one.element_axis is not None):
                if fitting.labels_fit(other, sets, Native(trials, other).output_width):
                    same = other.output == fit.output
                    model = self if same else self._reread(self._given, self._checks.size, other)
                    break
        if model._passed_over and fitting.labels_fit(model._fit, sets, model.output_width):
            return replace(model, _passed_over=())
        return model

    @property
    def _fit(self) -> Fit:
        return self.native.fit

    @property
    def _checks(self) -> Checks:
        return self._stress.checks

    @property
    def _executor(self) -> Executor:
        return self._stress.executor

    @property
    def path(self) -> Path:
        """The model file."""
        return self.source.path

    @property
    def format(self) -> str:
        """`onnx`, `torchscript` or `pt2`."""
        return self.source.format

    @property
    def guard(self) -> GuardRunner | None:
        """The guard that the file is, node for node, if it is one."""
        return self._fit.guard

    @cached_property
    def structure(self) -> Structure:
        """What analysis found, less anything that running the model contradicts."""
        structure = self._fit.structure
        pools = [pool for pool in structure.pools if pool.kind != "other" or self.invariant]
        if self._check("padding").status == "fail":
            pools = [replace(pool, masked=False) for pool in pools]
            if self._fit.fixed and structure.only_size is None:
                reason = "padding changes the output, so only full sets are covered"
                structure = replace(structure, only_size=self._fit.size, size_reason=reason)
        return replace(structure, pools=tuple(pools))

    @property
    def output_width(self) -> int:
        """The numbers in the output of one set, or of one element."""
        return self.native.output_width

    @cached_property
    def hint(self) -> DataHint:
        """What a reader of data needs to know of the model."""
        return fitting.data_hint(self.native.trials, self._fit)

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """Each check's first failure on any input so far, or else its outcome on random sets."""
        failures = (*self._failures, *self._stress.on_random_sets)
        return tuple(
            next((one for one in (check, *failures) if (one.name, one.status) == (check.name, "fail")), check)
            for check in self._checks.all()
        )

    def _check(self, name: str) -> Check:
        return next(one for one in self.checks if one.name == name)

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know about how the model was read and run."""
        fit, notes = self._fit, self._executor.notes
        if self.guard:
            notes.append(f"The file is {self.guard.guard}. Its output is 1 at the class, and 0 elsewhere.")
        if size := fit.structure.only_size:
            advice = "" if fit.fixed else " Use --size to choose the size."
            notes.append(f"The analysis holds for sets of {size} only: {fit.structure.size_reason}.{advice}")
        if self._zeroed:
            notes.append(f"The data has no array for {', '.join(sorted(self._zeroed))}, so zeros were used.")
        for name in (one.name for one in self.signature.having("context") if fit.indices.get(one.name)):
            notes.append(f"Input {name} holds indices, which stay as they are when elements move or change.")
        if self.native.trials.options.logits and not fit.stripped:
            notes.append(
                "--logits found no final softmax, log-softmax or sigmoid node, so the output is unchanged."
            )
        return tuple(notes)

    @cached_property
    def doubts(self) -> tuple[Doubt, ...]:
        """The guesses that could change a figure, each with the flag that settles it."""
        return tuple(self._guesses())

    def _guesses(self) -> Iterator[Doubt]:
        axis, name = self.signature.set_axis, self.signature.anchor.name
        if others := " or ".join(str(fit.signature.set_axis) for fit in self._rivals):
            yield Doubt(
                subject="axis",
                text=f"Axis {axis} of {name} was taken for the elements, but it could be axis {others}.",
                remedy=f"Say which with --set-axis, such as --set-axis {axis}.",
            )
        if earlier := ", ".join(self._passed_over):
            yield Doubt(
                subject="output",
                text=f"Output {self.output_name} was audited, and {earlier}, which comes first, was not.",
                remedy="Name the one that matters with --output.",
            )
        if self._zeroed and self._stress.hides_set(self._zeroed):
            zeroed = ", ".join(sorted(self._zeroed))
            yield Doubt(
                subject="context",
                text=f"The data has no array for {zeroed}, and zeros are no valid stand-in for this model.",
                remedy="Add an array of that name to the data, with one entry for each set.",
            )

    @property
    def invariant(self) -> bool | None:
        """Whether the output ignores the order of the elements, or follows it if it has a value for each."""
        if self._check("repeatable").status == "fail":
            return None
        return {"pass": True, "fail": False, "skipped": None}[self._check("order").status]

    @property
    def invariant_evidence(self) -> Literal["proved", "observed"] | None:
        """How `invariant` is known."""
        every_size = self._fit.structure.only_size is None or self._fit.fixed or self._checks.size is not None
        if self.invariant and self.exact and every_size and self._failed_check is None:
            return "proved"
        return None if self.invariant is None else "observed"

    @property
    def exact(self) -> bool:
        """The set network can be evaluated, and agrees with the native runtime."""
        return self._check("graph").status == "pass"

    @property
    def unprovable(self) -> str | None:
        """Why no proof about a pooled output carries over from the set network to the model, if so."""
        if self.per == "element" and not self._failed_check:
            return f"{self.output_name} has a value for each element, and proofs are about pooled outputs"
        return self.misread

    @property
    def misread(self) -> str | None:
        """Why nothing about the set network carries over to the model, if so."""
        if check := self._failed_check:
            return f"the {check.name} check failed: {check.detail[0].lower()}{check.detail[1:].rstrip('.')}"
        if not self.exact and not self.structure.net.opaque:
            return "the analysed graph could not be compared with the runtime, as the output is not finite"
        return None

    @property
    def _failed_check(self) -> Check | None:
        """A proof for one size survives order mattering at others, unless `--allow` accepts that."""
        names = ("inference mode", "repeatable", "batch", "graph", *self.native.trials.options.allow)
        return next((check for check in map(self._check, names) if check.status == "fail"), None)

    @property
    def axis_is_guessed(self) -> bool:
        """Whether data could still settle the set axis."""
        return bool(self._rivals)

    @property
    def pads(self) -> bool:
        """It has a mask, and both analysis and running it show that padding does not matter."""
        return self._check("padding").status == "pass" and all(pool.masked for pool in self.structure.pools)

    def refusal(self, size: int) -> str | None:
        """Why sets of this size cannot be run, and what does work."""
        if self._executor.route(size) is Route.GRAPH and not self.exact:
            return (
                f"The model takes only sets of {self._fit.size} elements, not {size}, and cannot be resized, "
                f"because {self.unprovable}. Use --points {self._fit.size}, or export it with a free size."
            )
        return self._executor.refusal(size)

    def padded_size(self, size: int) -> int | None:
        """The number of rows that sets of this size are padded to, if they are."""
        return self._fit.size if self._executor.route(size) is Route.PADDED else None

    def prepare(self, sets: SetCollection) -> SetCollection:
        """The sets, checked against the inputs, with token ids embedded."""
        return fitting.fit_to_model(str(self.path), self._fit, sets)

    def as_seen(self, sets: SetCollection) -> SetCollection:
        """The sets after rounding to the model's input type."""
        return replace(sets, rows=as_seen(self.signature, sets.rows))

    def covers(self, sets: SetCollection) -> Bools:
        """For each set, whether the assumptions of the set network hold."""
        structure = self.structure
        covered = sets.sizes >= structure.least_size
        if structure.only_size is not None:
            covered &= sets.sizes == structure.only_size
        if structure.derived_mask or (structure.pad_token is not None and sets.tokens is not None):
            for chosen in (group for group in self._executor.groups(sets) if covered[group[0]]):
                covered[chosen] = self._executor.unmasked(self._executor.batch_of(sets, chosen))
        return covered

    def run(self, sets: SetCollection) -> Floats:
        """The native runtime's output for each set, with the set's own context."""
        self.require_pooled()
        return np.stack(self._run(sets))

    def run_elements(self, sets: SetCollection) -> Floats:
        """For an output per element: one row for each element of each set, in the order of `sets.offsets`."""
        return np.concatenate(self._run(sets)).reshape(sets.offsets[-1], self.output_width)

    def require_pooled(self) -> None:
        """Refuse an output that has a value for each element."""
        if self.per == "element":
            raise InputError(
                f"{self.path}: {self.output_name} has a value for each element, and this command needs one "
                "for each set. Name a pooled output or internal tensor with --output, or the set axis with "
                "--set-axis."
            )

    def _run(self, sets: SetCollection) -> list[Floats]:
        if self.signature.takes_tokens and sets.tokens is None:
            raise InputError(
                f"{self.path}: takes token ids, not vectors. Give data with token_ids and offsets."
            )
        for size in np.unique(sets.sizes).tolist():
            if refusal := self.refusal(size):
                first = sets.ids[int(np.argmax(sets.sizes == size))]
                raise InputError(f"{self.path}: set {first} does not fit. {refusal}")
        return self._executor.run(sets)

    def run_exact(self, sets: SetCollection) -> Floats:
        """The set network's outputs in float64, laid out as those of `run` or `run_elements`."""
        values = [value for (value,) in self._executor.values(sets, [self.structure.net.output])]
        return np.stack(values) if self.per == "set" else np.concatenate(values)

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
        nodes, mask = self.structure.net.jumps, self.structure.derived_mask
        if (
            not (nodes or mask)
            or kind_of(self.dtype) != "float"
            or self._check("repeatable").status == "fail"
        ):
            return None

        def run(sets: Floats) -> Floats:
            return np.stack(self._run(SetCollection.from_sets(sets)))

        seen = partial(as_seen, self.signature)
        start = self.native.sample(self._fit.size).elements[0]
        if mask is None:
            found = jumps.find_jump(nodes[0].name, run, start, seen, self.precision)
            return found if found and self.jumps_in_exact_arithmetic(found) else None
        return jumps.at_mask(mask, run, start, seen, self.precision)

    def jumps_in_exact_arithmetic(self, jump: jumps.Jump) -> bool:
        """False if the set network shows that a step of the runtime is only rounding."""
        return not self.exact or jumps.survives(
            jump, lambda sets: self.run_exact(SetCollection.from_sets(sets)).reshape(len(sets), -1)
        )
