"""Tests one symmetry at a time, by moving sets and running the model in its own runtime."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.commands.describe import rows_of
from setaudit.commands.symmetry.result import Invariance, Motion
from setaudit.commands.symmetry.subject import Subject, gaps, radius
from setaudit.data.collection import SetCollection
from setaudit.figures import counted
from setaudit.threats.motions import move, random_reflection, random_rotation

_NOISE_MARGIN = 4
"""A change counts once it is this many times the measured noise."""
_BLIND_SHARE = 0.1
"""A test shows nothing if rounding explains this share of the distance between different sets' outputs."""
_DISTURBED_SETS = 16
_FOCUSED_TRIALS = 32


@dataclass(frozen=True)
class _Move:
    order: Ints
    matrix: Floats
    shift: Floats


@dataclass(frozen=True)
class _Trial:
    source: SetCollection
    """The one set that was moved."""
    disturbed: bool
    move: _Move
    moved: Floats
    change: float
    allowance: float

    @property
    def breaks(self) -> bool:
        return self.change > self.allowance


def _still(points: Floats) -> _Move:
    return _Move(np.arange(len(points)), np.eye(points.shape[1]), np.zeros(points.shape[1]))


def _permutation(points: Floats, rng: np.random.Generator) -> _Move:
    order = rng.permutation(len(points))
    return replace(_still(points), order=order[::-1] if (np.diff(order) > 0).all() else order)


def _translation(points: Floats, rng: np.random.Generator) -> _Move:
    """By a tenth of the radius up to three radii. Farther, rounding would hide small changes."""
    direction = rng.normal(size=points.shape[1])
    length = (radius(points) or 1.0) * np.exp(rng.uniform(np.log(0.1), np.log(3)))
    return replace(_still(points), shift=length * direction / np.linalg.norm(direction))


def _rotation(points: Floats, rng: np.random.Generator) -> _Move:
    return replace(_still(points), matrix=random_rotation(points.shape[1], rng))


def _reflection(points: Floats, rng: np.random.Generator) -> _Move:
    return replace(_still(points), matrix=random_reflection(points.shape[1], rng))


_DRAWS: dict[str, Callable[[Floats, np.random.Generator], _Move]] = {
    "permutation": _permutation,
    "translation": _translation,
    "rotation": _rotation,
    "reflection": _reflection,
}


@dataclass(frozen=True)
class InvarianceTest:
    """`outputs` are those of `sets`, and finite. Rotations and reflections keep the origin in place."""

    subject: Subject
    sets: SetCollection
    outputs: Floats
    spread: float
    rounds: int
    seed: int

    def measure(self, name: str) -> Invariance:
        settled = self._without_running(name)
        if settled is not None:
            return settled
        if not progress.time_left():
            return Invariance(
                name=name,
                status="untested",
                detail=str(progress.unfinished("before this test")),
                finished=False,
            )
        trials, finished = self._search(name, np.random.default_rng([self.seed, list(_DRAWS).index(name)]))
        worst = _worst(trials)
        found = Invariance(
            name=name,
            status="broken" if worst.breaks else "holds",
            detail="" if np.isfinite(worst.change) else "The moved set's output is not finite.",
            trials=len(trials),
            change=worst.change if np.isfinite(worst.change) else None,
            allowance=worst.allowance,
            worst=_describe(worst),
        )
        if not (worst.breaks or finished):
            late = progress.unfinished(f"after {counted(len(trials), name)}")
            found = replace(found, status="inconclusive", detail=str(late), finished=False)
        elif not worst.breaks and (doubt := self._doubt(name, trials)):
            found = replace(found, status="inconclusive", detail=doubt)
        return self._with_graph_evidence(found) if name == "permutation" else found

    def _without_running(self, name: str) -> Invariance | None:
        model = self.subject.model
        if name != "permutation" and not takes_coordinates(self.subject):
            kind = "token ids" if model.table is not None else f"{model.dtype} values"
            return Invariance(
                name=name, status="untested", detail=f"The model takes {kind}, which cannot move."
            )
        if name == "rotation" and len(self.subject.columns) == 1:
            detail = "The only rotation of one coordinate is the identity."
            return Invariance(name=name, status="holds", evidence="proved", detail=detail)
        return None

    def _search(self, name: str, rng: np.random.Generator) -> tuple[list[_Trial], bool]:
        """Move every set until the symmetry breaks, then look harder at the worst. False if time ran out."""
        trials: list[_Trial] = []
        for _ in range(self.rounds):
            trials += self._round(name, self.sets, self.outputs, False, rng)
            if not progress.time_left():
                return trials, False
            if _worst(trials).breaks:
                break
        if not _worst(trials).breaks and takes_coordinates(self.subject):
            # The sets may be symmetric themselves: a flat one is a rotation of its own mirror image.
            disturbed = self._disturbed(rng)
            trials += self._round(name, disturbed, self.subject.run(disturbed), True, rng)
        worst = _worst(trials)
        repeated = worst.source.take([0] * _FOCUSED_TRIALS)
        outputs = self.subject.run(worst.source).repeat(_FOCUSED_TRIALS, axis=0)
        return trials + self._round(name, repeated, outputs, worst.disturbed, rng), True

    def _round(
        self, name: str, sets: SetCollection, outputs: Floats, disturbed: bool, rng: np.random.Generator
    ) -> list[_Trial]:
        """One motion of each set that has a finite output."""
        finite = np.flatnonzero(np.isfinite(outputs).all(axis=1))
        if not len(finite):
            return []
        sets, outputs, columns = sets.take(finite), outputs[finite], self.subject.columns
        moves = [_DRAWS[name](one[:, list(columns)], rng) for one in sets]
        if sets.tokens is None:
            pairs = zip(sets, moves, strict=True)
            moved = sets.with_sets(move(one[how.order], how.matrix, how.shift, columns) for one, how in pairs)
        else:
            moved = sets.with_tokens(sets.tokens_of(k)[how.order] for k, how in enumerate(moves))
        changes, allowances = self._compare(sets, outputs, moved)
        return [
            _Trial(sets.take([k]), disturbed, moves[k], moved[k], float(changes[k]), float(allowances[k]))
            for k in range(len(sets))
        ]

    def _compare(self, sets: SetCollection, outputs: Floats, moved: SetCollection) -> tuple[Floats, Floats]:
        """Each change, and what rounding explains. Noise is measured only until one change survives it."""
        subject, after = self.subject, self.subject.run(moved)
        changes = gaps(after, outputs)
        after = np.where(np.isfinite(changes)[:, None], after, outputs)
        allowances = subject.model.rounding(sets, outputs) + subject.model.rounding(moved, after)
        allowances = np.nan_to_num(allowances, posinf=np.finfo(np.float64).max)
        for k in np.argsort(-changes, kind="stable"):
            if changes[k] <= allowances[k]:
                continue
            if takes_coordinates(subject):
                noise = subject.noise(sets.take([k]), outputs[[k]]) + subject.noise(
                    moved.take([k]), after[[k]]
                )
                allowances[k] += _NOISE_MARGIN * noise[0]
            if changes[k] > allowances[k]:
                break
        return changes, allowances

    def _disturbed(self, rng: np.random.Generator) -> SetCollection:
        few, columns = self.sets.take(range(min(len(self.sets), _DISTURBED_SETS))), list(self.subject.columns)
        disturbed = [one.copy() for one in few]
        for one in disturbed:
            one[:, columns] += 0.3 * (radius(one[:, columns]) or 1.0) * rng.normal(size=one[:, columns].shape)
        return few.with_sets(disturbed)

    def _doubt(self, name: str, trials: list[_Trial]) -> str | None:
        """Why seeing no change shows nothing, if it does not."""
        if name == "permutation" and self.sets.sizes.max() < 2:
            return "Sets of one element cannot be reordered. Give larger sets."
        if not np.median([trial.allowance for trial in trials]) < _BLIND_SHARE * self.spread:
            return (
                "Even different sets give outputs within a few rounding errors of each other. "
                "Give typical DATA, or audit the scores before a softmax with --logits."
            )
        return None

    def _with_graph_evidence(self, found: Invariance) -> Invariance:
        """Add what loading the model showed about permutations."""
        model = self.subject.model
        if found.status == "broken":
            return found
        if model.invariant is False:
            detail = "These sets did not show it, but the model's own checks did; see setaudit inspect."
            return replace(found, status="broken", detail=detail)
        if model.invariant and model.invariant_evidence == "proved":
            return replace(found, status="holds", evidence="proved", detail="", finished=True)
        return found


def takes_coordinates(subject: Subject) -> bool:
    """Whether the model's input can hold a moved set."""
    return subject.model.table is None and "float" in subject.model.dtype


def _worst(trials: list[_Trial]) -> _Trial:
    return max(trials, key=lambda trial: (trial.breaks, trial.change))


def _describe(trial: _Trial) -> Motion:
    return Motion(
        set=int(trial.source.ids[0]),
        disturbed=trial.disturbed,
        points=rows_of(trial.source[0]),
        order=tuple(trial.move.order.tolist()),
        matrix=rows_of(trial.move.matrix),
        shift=tuple(trial.move.shift.tolist()),
        moved=rows_of(trial.moved),
    )
