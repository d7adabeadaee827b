"""Lists the guards that apply to a model, and measures each on the sets."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.commands.harden.options import HardenOptions
from setaudit.commands.harden.result import GuardResult
from setaudit.commands.harden.wrap import wrapped
from setaudit.commands.perturb.guards import GuardProofs
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError, InternalError
from setaudit.model.guards.cores import PooledCore
from setaudit.model.guards.guard import MOST_UNIONS, Guard
from setaudit.model.guards.runner import GuardRunner
from setaudit.options.common import ModelOptions
from setaudit.threats.threat import Edit

_LARGEST_BY_ELEMENTS = 128
"""A black box is run once for each element that is left out, up to this size of set."""
_MOST_GROUPS, _MOST_RUNS = 16, 130
_POOLED_SUBSETS, _BLACK_BOX_SUBSETS, _MOST_SUBSETS = 2500, 400, 200_000
"""The subsets that one set's certificate takes: by default, and with `--groups`."""
_TIMED_ELEMENTS = 4096


class Candidates:
    """The guards of one run."""

    def __init__(self, session: Session, sets: SetCollection, options: HardenOptions) -> None:
        self.options, model = options, session.model
        if model.guard:
            raise InputError(f"{model.path}: is guarded already. Give the model that it was made from.")
        if model.per == "element" or options.task == "segmentation":
            raise _not_a_classifier(
                session, "has a value for each element", "Name a pooled one with --output."
            )
        shared = (*(one.name for one in dataclasses.fields(ModelOptions)), "seed", "task", "threshold")
        self.setting = Setting(
            session, sets, PerturbOptions(**{key: getattr(options, key) for key in shared})
        )
        if self.setting.is_random:
            raise InputError(
                f"{model.path}: is random, so no answer of it is certain. Call model.eval(), switch off any "
                "sampling, and export it again."
            )
        if not (output := self.setting.output).classifies:
            remedy = "If it holds class scores, pass --task classification."
            raise _not_a_classifier(session, f"is read as {output.task}", remedy)
        self._first = wrapped(self.setting)
        self.pooled = isinstance(self._first.guard.core, PooledCore)
        self.runners = [GuardRunner(guard, self._first.inner) for guard in self._guards()]

    def measure(self, runner: GuardRunner, positions: Sequence[int], leniency: float = 1.0) -> GuardResult:
        """The guard's figures on the sets at these positions, as far as the time allows."""
        setting, guard = self.setting, runner.guard
        wanted = setting.predictions if setting.labels is None else setting.labels
        proofs, answers, certified = GuardProofs(runner, setting.sets), [], []
        proofs.clearance = self._proofs.clearance
        with progress.task(f"Certifying {guard}", len(positions), "--sample N") as advance:
            for position in positions:
                if not progress.time_left():
                    break
                answers.append(runner.answers(setting.sets.take([position]))[0].argmax())
                label = int(wanted[position])
                if label >= 0 and proofs.holds(position, label, Edit(added=guard.count), leniency):
                    if answers[-1] != label:
                        raise InternalError(
                            f"Set {setting.sets.ids[position]} is certified for another class."
                        )
                    certified.append(position)
                advance(1)
        row = GuardResult(
            guard=guard.kind, count=guard.count, groups=guard.groups, finished_sets=len(answers)
        )
        share, done = len(certified) / len(setting.sets), list(positions[: len(answers)])
        row = replace(row, certified_sets=tuple(setting.sets.ids[sorted(certified)].tolist()))
        if done:
            row = replace(row, agreement=float(np.mean(setting.predictions[done] == answers)))
        if setting.labels is None:
            return replace(row, certified_rate=share)
        clean = float(np.mean(setting.labels[done] == answers)) if done else None
        return replace(row, clean_accuracy=clean, certified_accuracy=share)

    def cost(self, runner: GuardRunner) -> float | None:
        """The guard's time over the model's, on a batch of sets of a middling size."""
        if not progress.time_left():
            return None
        sets = self.setting.sets
        size = np.sort(sets.sizes)[len(sets) // 2]
        batch = sets.take(np.flatnonzero(sets.sizes == size)[: math.ceil(_TIMED_ELEMENTS / size)])
        return _seconds(lambda: runner.answers(batch)) / _seconds(lambda: self.setting.verifier.run(batch))

    @cached_property
    def _proofs(self) -> GuardProofs:
        return GuardProofs(self._first, self.setting.sets)

    def _guards(self) -> Iterator[Guard]:
        """Leave-out comes first, since it keeps the model's accuracy."""
        options, count, sizes = self.options, self.options.count, self.setting.sets.sizes
        base = replace(self._first.guard, count=count)
        if options.groups is not None and options.groups <= 2 * count:
            raise InputError(
                f"--groups {options.groups} is too few for --count {count}. Give {2 * count + 1} or more."
            )
        if options.guard != "vote":
            if count == 1 and not options.groups and (self.pooled or sizes.max() <= _LARGEST_BY_ELEMENTS):
                yield base
            elif groups := self._leave_out_groups():
                yield replace(base, groups=groups)
            elif options.guard == "leave-out":
                given = f" and --groups {options.groups}" * bool(options.groups)
                raise InputError(
                    f"Leave-out has too many subsets to try at --count {count}{given}. Use --guard vote."
                )
        if options.guard != "leave-out":
            more = [one for one in (4 * count + 1, 8 * count + 1) if one <= np.median(sizes)]
            tried = [options.groups] if options.groups else [2 * count + 1, *more]
            votes = (replace(base, kind="vote", groups=one) for one in tried)
            yield from (one for one in votes if one.is_valid)

    def _leave_out_groups(self) -> int | None:
        """The most groups that are affordable: with more, less of a set is removed at once."""
        count, given = self.options.count, self.options.groups
        runs = MOST_UNIONS if given else _MOST_RUNS
        subsets = _MOST_SUBSETS if given else _POOLED_SUBSETS if self.pooled else _BLACK_BOX_SUBSETS
        for groups in [given] if given else range(_MOST_GROUPS, 2 * count, -1):
            needed = [math.comb(groups, removed) for removed in range(count, 2 * count + 1)]
            if needed[0] <= runs and sum(needed) <= subsets:
                return groups
        return None


def best(rows: Sequence[GuardResult]) -> int:
    """The position of the guard that certifies the largest share, and then keeps most accuracy."""
    return max(
        range(len(rows)),
        key=lambda at: (
            len(rows[at].certified_sets) / max(rows[at].finished_sets, 1),
            rows[at].clean_accuracy or rows[at].agreement or 0.0,
        ),
    )


def _not_a_classifier(session: Session, found: str, remedy: str) -> InputError:
    model = session.model
    return InputError(
        f"{model.path}: cannot be guarded. A guard keeps one class for each set, and output "
        f"{model.output_name} {found}. {remedy}"
    )


def _seconds(run: Callable[[], object]) -> float:
    """The least CPU time of a few runs, or that of one long run."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.2:
        start = time.process_time()
        run()
        times.append(time.process_time() - start)
    return max(min(times), 1e-6)
