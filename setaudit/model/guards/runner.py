"""Runs a guard, its subsets and the model inside it on sets."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model import rounding
from setaudit.model.graph.onnx.lower import native_session
from setaudit.model.graph.onnx.source import OnnxSource
from setaudit.model.guards.cores import PooledCore
from setaudit.model.guards.guard import Guard
from setaudit.model.runtime.candidates import Given
from setaudit.model.runtime.feeds import Batch, feeds_for
from setaudit.model.runtime.model import Model
from setaudit.model.runtime.trial import Trials
from setaudit.network import ops
from setaudit.network.network import SetNet, ancestry
from setaudit.options.common import ModelOptions

_SIZES = (23, 101)


def inner_model(guard: Guard, path: Path) -> Model:
    """The model that the guard asks about subsets, with one score for each class."""
    proto, layout = guard.core.alone(guard.layout)
    trials, least = Trials(OnnxSource(path, proto), ModelOptions()), guard.core.least
    fit = trials.fit(layout.signature, [*(size for size in _SIZES if size > least), least + 2])
    if fit is None or fit.element_axis is not None:
        raise InputError(f"{path}: does not run inside a guard ({trials.first_error or trials.no_output}).")
    model = Model.read(trials, Given({one.name: one.role for one in layout.signature.inputs}), None, "", fit)
    for check in model.checks:
        if check.status == "fail" and check.name in ("inference mode", "repeatable"):
            raise InputError(f"{path}: is random, so no answer of it is certain. {check.detail}")
    if isinstance(guard.core, PooledCore) and (not model.exact or rounds(model.structure.net)):
        raise InputError(f"{path}: cannot be cut at its pools, since rounding may move it far.")
    return model


def rounds(net: SetNet) -> bool:
    """Whether the output can jump at a value that is itself rounded. Tests of the inputs are exact."""
    exact = ops.Input | ops.Held | ops.Const | ops.Select | ops.Spread
    return not all(isinstance(one.op, exact) or one.op.jumps for one in ancestry(net.jumps))


class GuardRunner:
    """A guard with its `inner` model. Every score comes from the guard's own nodes, on onnxruntime."""

    def __init__(self, guard: Guard, inner: Model) -> None:
        self.guard, self.inner = guard, inner

    def answers(self, sets: SetCollection) -> Floats:
        """The guarded file's output for sets of one size, as one batch if its inputs allow that."""
        if self.guard.layout.signature.declared_batch and len(sets) > 1:
            return np.concatenate([self.answers(sets.take([index])) for index in range(len(sets))])
        return self._run(self._answers, self._feeds(sets))

    def scores(self, one: SetCollection) -> Callable[[Bools | None], Floats]:
        """For one set, the scores of these unions of groups, or else of the subsets that the guard lists."""
        feeds = self._feeds(one)
        return lambda kept: self._run(self._scores, feeds if kept is None else feeds | {"guard/kept": kept})

    def groups(self, rows: Floats | Ints) -> Ints:
        """The group of each element, given as the model's inputs take it."""
        return self._groups.run(None, {"rows": rows.astype(self.guard.layout.dtype)})[0]

    def resized(self, size: int) -> int:
        """The size at which the inner model sees a subset of this size."""
        return self.inner.fixed_size or max(size, self.inner.native.least_size)

    def clearance(self, sets: SetCollection) -> Floats:
        """For each set, the lead in a subset's scores that rounding in another batch cannot undo."""
        inner, rows = self.inner, [np.arange(self.resized(size)) % size for size in sets.sizes.tolist()]
        if inner.signature.takes_tokens:
            sets = inner.prepare(sets.with_tokens(sets.tokens_of(at)[one] for at, one in enumerate(rows)))
        else:
            sets = sets.with_sets(sets[at][one] for at, one in enumerate(rows))
        outputs = inner.run(sets)
        allowance = inner.rounding(sets, outputs)
        if inner.exact and not rounds(net := inner.structure.net):
            extremes = {int(np.argmax([np.abs(one).max() for one in sets])), int(sets.sizes.argmax())}
            allowance = allowance + 2 * max(
                rounding.network_noise(net, sets[at], inner.held(sets.take([at])), inner.precision)
                for at in extremes
            )
        return rounding.lead_clearance(outputs, allowance, inner.precision, squashed=False)

    @cached_property
    def _answers(self) -> Any:
        return native_session(self.guard.written())

    @cached_property
    def _scores(self) -> Any:
        return native_session(self.guard.scorer())

    @cached_property
    def _groups(self) -> Any:
        return native_session(self.guard.hasher(), threads=1)

    def _feeds(self, sets: SetCollection) -> dict[str, Any]:
        signature = self.guard.layout.signature
        elements = [
            sets.tokens_of(at)[:, None] if signature.takes_tokens else sets[at] for at in range(len(sets))
        ]
        return feeds_for(signature, Batch(np.stack(elements), None, self.inner.held(sets)))

    def _run(self, session: Any, feeds: dict[str, Any]) -> Floats:
        try:
            return session.run(None, feeds)[0].astype(np.float64)
        except Exception as error:  # onnxruntime's errors share no other base class
            cause = " ".join(str(error).split())[-200:]
            raise InputError(
                f"{self.inner.path}: fails on a subset of a set ({cause}). Export it with a dynamic set axis."
            ) from error
