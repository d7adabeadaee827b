"""The state of a worst-case search: for each set, the most damaging proposal that has replayed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.figures import counted
from setaudit.model.gradients.network import Differentiable, Held, NoGradientError
from setaudit.search.ascent import Ascent, Slope, random_steps
from setaudit.search.goal import ANY, Goal
from setaudit.search.guide import Guide, rows_of
from setaudit.search.verifier import Replay, Verifier
from setaudit.threats.threat import Move, Threat

RANDOM_RUNS = 4
"""A model with randomness of its own is run this often for each gradient and each replay."""
_FEWEST_STEPS = 10
_MANY, _SEVERAL = 0.25, 3
"""A check fails on this share of the sets that it saw. Single late successes count from this number."""
_METHODS = ("greedy choice", "gradients", "smoothed gradients", "shifts", "queries")


@dataclass
class Logbook:
    """What the searches of one attack did, over all chunks of sets, and what their checks showed."""

    guide: Guide
    used: set[str] = field(default_factory=set)
    estimated: set[str] = field(default_factory=set)
    sets: Counter[str] = field(default_factory=Counter)
    """How many sets were `checked`, broken `late` or `outdone`. Of those `left` unbroken, how many were
    `flat` or `unguided`."""
    unfinished: set[int] = field(default_factory=set)
    """The ids of the unbroken sets whose search the time limit cut short."""

    @property
    def method(self) -> str:
        """How it searched, for the report."""
        *others, last = [name for name in _METHODS if name in self.used] or ["queries"]
        estimated = f" (gradient estimated for {', '.join(sorted(self.estimated))})" * bool(self.estimated)
        return f"search by {', '.join(others)}{' and ' * bool(others)}{last}{estimated}"

    @property
    def doubts(self) -> tuple[Doubt, ...]:
        """Why a stronger search might break more of the sets that are left."""
        sets, effort = self.sets, self.guide.effort
        checked, more = sets["checked"], "Raise --steps and --restarts, or rely on certificates."
        checks = [
            (
                sets["unguided"] and "greedy choice" not in self.used,
                f"The search had only queries, as autograd failed on the model ({self.guide.failure}).",
                "Export it to ONNX, or accept the weaker search with --search queries.",
            ),
            (
                sets["flat"],
                f"On {counted(sets['flat'], 'set')} the gradient is zero and no change moved the output, "
                "so the search had nothing to follow.",
                "Name the scores behind the output with --output.",
            ),
            (
                sets["outdone"] >= max(1, _MANY * checked) or sets["late"] >= max(_SEVERAL, _MANY * checked),
                f"Shifts and queries beat the gradients on {max(sets['outdone'], sets['late'])} of "
                f"{counted(checked, 'set')}, so the model's gradients mislead.",
                more,
            ),
            (
                effort.steps < _FEWEST_STEPS and "greedy choice" not in self.used,
                f"With --steps {effort.steps} a search cannot converge.",
                f"Give at least {_FEWEST_STEPS}.",
            ),
        ]
        doubts = [
            Doubt(subject="search", text=text, remedy=remedy, withholds="pass")
            for failed, text, remedy in checks
            if failed and sets["left"]
        ]
        if cut := len(self.unfinished):
            doubts.append(progress.unfinished(f"with {counted(cut, 'set')} not fully searched"))
        return tuple(doubts)


class Search:
    """One attack on one chunk of sets. Attacks only `offer`; what does not replay is not kept."""

    def __init__(
        self,
        verifier: Verifier,
        clean: SetCollection,
        goal: Goal,
        threat: Threat,
        rng: np.random.Generator,
        log: Logbook,
    ) -> None:
        self.verifier, self.domain, self.guide, self.effort = (
            verifier,
            verifier.domain,
            log.guide,
            log.guide.effort,
        )
        self.clean, self.goal, self.threat, self.rng, self.log = clean, goal, threat, rng, log
        self.held, self.runs = verifier.model.held(clean), RANDOM_RUNS if verifier.is_random else 1
        self.best, self.outputs = list(clean), goal.clean.copy()
        self.possible = verifier.can_run(clean, threat) & np.isfinite(goal.clean).all(axis=1)
        self.applied = np.full(len(clean), isinstance(threat, Move))
        self.damage = np.where(self.applied, goal.damage(goal.clean, np.arange(len(clean))), -np.inf)
        if verifier.is_random:  # the clean outputs are only one draw
            self.damage[:] = -np.inf
            if isinstance(threat, Move):
                self.offer(self.open, [clean[index] for index in self.open])

    @property
    def unbroken(self) -> Ints:
        """The sets on which there is still something to gain."""
        return np.flatnonzero(self.possible & ~self.goal.reached(self.damage))

    @property
    def open(self) -> Ints:
        """The sets to go on with: none after the time limit."""
        return self.unbroken[: None if progress.time_left() else 0]

    def offer(self, which: Ints, proposals: Sequence[Floats] | Floats) -> Floats:
        """Replay a proposal for each set of `which`, keep those that do no worse, and return the damage.

        For a random model that is the least of several runs, so that luck is not taken for success.
        """
        if not len(which):
            return np.zeros(0)
        replay = self.verifier.replay(self.clean.take(which), list(proposals), self.threat)
        runs = [replay.outputs, *(self.verifier.run(replay.sets) for _ in range(1, self.runs))]
        damage = np.where(replay.applied, np.min([self.goal.damage(one, which) for one in runs], 0), -np.inf)
        self.applied[which[replay.applied]] = True
        for place in np.flatnonzero(damage > -np.inf).tolist():
            if damage[place] >= self.damage[index := which[place]]:
                self.best[index] = replay.sets[place].copy()
                self.outputs[index], self.damage[index] = replay.outputs[place], damage[place]
        return damage

    def rounds(self, total: int, among: Ints | None = None) -> Iterator[tuple[int, Ints]]:
        """Up to `total` numbered rounds of queries, each with the sets that are still open."""
        with progress.task("Searching by queries", total) as advance:
            for number in range(total):
                if not len(which := self.open if among is None else np.intersect1d(self.open, among)):
                    return
                self.log.used.add("queries")
                yield number, which
                advance(1)

    def in_time(self, which: Ints) -> Iterator[int]:
        """The sets `which` one by one, until the time limit."""
        return takewhile(lambda _: progress.time_left(), which.tolist())

    def by_size(self, which: Ints) -> Iterator[Ints]:
        """The sets `which`, in groups of one size, until the time limit."""
        sizes = self.clean.sizes[which]
        return (which[sizes == size] for size in self.in_time(np.unique(sizes)))

    def rivals(self, which: Ints, restart: int) -> Ints:
        """The class that this restart aims at in each set: first any, then each in turn."""
        ranked = self.goal.rivals(which, max(restart, 1))
        return ranked[:, (restart - 1) % ranked.shape[1]] if restart else np.full(len(which), ANY)

    def stacked(self, which: Ints) -> Floats:
        """The clean sets `which`, which have one size."""
        return np.stack([self.clean[index] for index in which])

    @contextmanager
    def following_gradients(self) -> Iterator[None]:
        """Ends the block, and turns to the guide's next choice, if autograd cannot follow the model."""
        try:
            yield
        except NoGradientError as error:
            self.guide.give_up(error)

    def result(self) -> Replay:
        """The best sets. A random model is run on them afresh."""
        left, unguided = len(self.unbroken), bool(self.guide.failure) and self.guide.gradients is None
        self.log.sets.update(left=left, unguided=left * unguided)
        self.log.unfinished.update(self.clean.ids[np.setdiff1d(self.unbroken, self.open)].tolist())
        sets = self.clean.with_sets(self.best)
        return Replay(sets, self.verifier.run(sets) if self.runs > 1 else self.outputs, self.applied)


@dataclass
class Aim:
    """The objective of a climb whose rows attack the sets `which`, all of one size."""

    search: Search
    gradients: Differentiable
    which: Ints
    held: Held
    """With a row for each row of the climb."""
    rivals: Ints | int = ANY
    blur: float = 0.0
    """How much the gradients are smoothed at first."""
    fades: bool = True
    """The blur falls to 0 along the way."""
    shake: Floats | None = None
    """Average each gradient over random moves of this length in each feature."""

    def calibrate(self, points: Floats, units: Floats) -> None:
        """Make a blur of 1 stand for moves of length `units`: half of the whole set, half of each element."""
        if not progress.time_left():
            return
        count, rng, free = min(self._batch(points), len(points), 8), self.search.rng, units > 0
        steps = sum(random_steps((count, n, len(units)), free, rng) for n in (1, points.shape[1])) / 1.5
        self.gradients.calibrate(
            points[:count], points[:count] + units * steps, rows_of(self.held, np.arange(count))
        )

    def __call__(self, at: Ascent, rows: Ints) -> Slope:
        return self.at(at, rows, at.points[rows])

    def at(self, at: Ascent, rows: Ints, points: Floats) -> Slope:
        """The slope at this step of a climb. Once one row has broken a set, its other rows stop too."""
        blur = self.blur * (max(0.0, 1 - 1.5 * at.step / at.steps) if self.fades else 1)
        slope = self.slope(points, rows, blur, at.step < at.steps)
        return slope._replace(going=~np.isin(self.which[rows], self.which[rows[~slope.going]]))

    def slope(self, points: Floats, rows: Ints, blur: float = 0.0, backwards: bool = True) -> Slope:
        """In batches that fit. A row stops at inf once it succeeds, and at -inf when time is up."""
        goal, step = self.search.goal, self._batch(points)
        values, gradients, going = np.zeros(len(rows)), np.zeros_like(points), np.zeros(len(rows), dtype=bool)
        runs = self.search.runs if self.shake is None or not backwards else RANDOM_RUNS
        stopped = np.full(len(rows), -np.inf)
        for start in self.search.in_time(np.arange(0, len(rows), step)):
            stopped[part := slice(start, start + step)] = np.inf
            chosen = rows[part]
            which, rivals = self.which[chosen], np.broadcast_to(self.rivals, self.which.shape)[chosen]
            for run in range(runs):
                tried = points[part]
                if shaken := run > 0 and self.shake is not None:
                    tried = tried + self.shake * random_steps(tried.shape, 1, self.search.rng)
                forward = self.gradients.forward(tried, rows_of(self.held, chosen), blur)
                aim, weights = goal.aim(forward.scores, which, rivals)
                if not shaken:
                    values[part] += aim
                    going[part] |= ~goal.succeeded(forward.outputs, which)
                if backwards and going[part].any():
                    gradients[part] += forward.gradient(weights)
        self.search.log.used.add("gradients")
        self.search.log.estimated.update(self.gradients.estimated)
        count = runs if self.shake is None else 1
        return Slope(np.where(going, values / count, stopped), gradients / runs, going)

    def _batch(self, points: Floats) -> int:
        return self.gradients.batch(points[0], rows_of(self.held, np.arange(1)))
