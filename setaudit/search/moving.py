"""The worst way to move every element by at most eps, and the checks that the gradients did not mislead."""

from dataclasses import replace

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.search.ascent import (
    AdaptiveSteps,
    Ascent,
    RatchetSteps,
    Slope,
    StepRule,
    ascend,
    random_steps,
    unit,
)
from setaudit.search.goal import ANY
from setaudit.search.guide import rows_of
from setaudit.search.search import Aim, Search
from setaudit.threats.blind import split

BLURS = (0.1, 0.3, 0.0, 1.0)
"""How much each restart smooths the gradients at first."""
RIVALS = 9
"""The likeliest wrong classes are each aimed at."""
PATIENCE = 8.0
"""After k steps, a climb goes on while what it lacks is at most `PATIENCE / k` times what it has gained."""
NEAR = 0.35
"""A rival is tried again if it lacked at most this share of what was gained."""
SHIFTED_FEATURES = 64
"""The most features along which the whole set is shifted. Beyond that they are drawn at random."""
_TOKEN_STEPS = 6
_RATCHET_LENGTH = 4
"""In multiples of `--steps`."""


def pgd(search: Search, eps: float) -> None:
    """Gradient ascent, then whole-set shifts and queries on the sets that are left."""
    if not eps:
        return
    count, goal = len(search.clean), search.goal
    start = goal.damage(goal.clean, np.arange(count))
    by_gradient, suspect, flat = start.copy(), np.ones(count, dtype=bool), np.zeros(count, dtype=bool)
    with progress.task("Following gradients", len(search.open)) as advance:
        for group in search.by_size(search.open):
            while search.guide.gradients is not None and len(np.intersect1d(group, search.open)):
                with search.following_gradients():
                    climbs = _Climbs(search, group, eps, by_gradient)
                    climbs.run()
                    climbs.ratchet()
                    suspect[group], flat[group] = climbs.checked()
                    break
            advance(len(group))
    left = search.open
    if not search.domain.discrete:
        _shift(search, eps)
    thorough = suspect | (search.runs > 1)
    _query(search, eps, search.effort.queries, np.flatnonzero(thorough))
    _query(search, eps, search.effort.steps // 2, np.flatnonzero(~thorough))
    if len(left) and progress.time_left() and search.guide.gradients and not search.domain.discrete:
        _compare(search, left, start, by_gradient, flat)


class _Climbs:
    """The gradient stages on sets of one size. They note the damage that they do in `damage`."""

    def __init__(self, search: Search, group: Ints, eps: float, damage: Floats) -> None:
        self.search, self.group, self.eps, self.damage = search, group, eps, damage
        self.units = eps * search.domain.scale

    def run(self) -> None:
        """A climb at the leading rival, one at each likely rival, then longer ones where little lacks."""
        search, goal, steps = self.search, self.search.goal, self.search.effort.steps
        if not len(which := self._open()):
            return
        clean = search.stacked(which)
        self._aim(which).calibrate(clean, self.units)
        anywhere = not goal.output.classifies and goal.targets is None
        self._climb(self._aim(which, BLURS[0]), self._random(which) if anywhere else clean, steps)
        if not len(which := self._open()):
            return
        table = goal.rivals(which, RIVALS)
        which, rivals = which.repeat(table.shape[1]), table.ravel()
        before = (
            self._aim(which, rivals=rivals)
            .slope(search.stacked(which), np.arange(len(which)), 0, False)
            .values
        )
        lacking = np.zeros(len(which))
        for restart in range(int(table.shape[1] == 1), search.effort.restarts):
            nearest = np.full(len(search.clean), np.inf)
            np.minimum.at(nearest, which, lacking)
            rows = np.flatnonzero(np.isin(which, search.open) & (lacking <= np.maximum(NEAR, nearest[which])))
            if not len(rows) or (restart and search.domain.discrete):
                return
            aim = self._aim(which[rows], BLURS[restart % len(BLURS)], rivals[rows])
            longer = 2 if restart and goal.has_boundary else 1
            record = self._climb(aim, self._start(which[rows], restart), longer * steps, before[rows])
            if goal.has_boundary:
                with np.errstate(all="ignore"):
                    found = -record / np.maximum(record - before[rows], 1e-300)
                lacking[rows] = np.fmin(found, lacking[rows] if restart else np.inf)

    def ratchet(self) -> None:
        """If the model can jump, a last climb from each set's best point that never gives up a gain."""
        search, which = self.search, self._open()
        if len(which) and not (search.guide.smooth or search.domain.discrete or search.runs > 1):
            start = np.stack([search.best[one] for one in which])
            self._climb(self._aim(which), start, _RATCHET_LENGTH * search.effort.steps, ratchet=True)

    def checked(self) -> tuple[Bools, Bools]:
        """Which sets' gradients are suspect, and which are zero. The former get a climb on smoothed ones.

        A gradient is suspect if a step of eps / 4 along it gains under a tenth of what it forecasts.
        """
        search, which = self.search, self._open()
        if not len(which) or search.domain.discrete:
            return np.ones(len(self.group), dtype=bool), np.zeros(len(self.group), dtype=bool)
        aim, rows, clean = self._aim(which), np.arange(len(which)), search.stacked(which)
        points = clean + (self._random(which) - clean) / 8
        here = aim.slope(points, rows)
        moved = search.domain.project(
            clean, points + self.units * unit(here.gradients * self.units) / 4, self.eps
        )
        forecast = (here.gradients * (moved - points)).sum(axis=(1, 2))
        with np.errstate(invalid="ignore"):
            suspect = (aim.slope(moved, rows, 0, False).values - here.values < forecast / 10) | (
                forecast <= 0
            )
        flat = ~np.asarray((here.gradients * self.units).any(axis=(1, 2)))
        if suspect.any():
            search.log.used.add("smoothed gradients")
            smoothed = replace(self._aim(which[suspect], 1.0), fades=False, shake=self.units / 2)
            flat[suspect] &= ~smoothed.slope(clean[suspect], rows[: suspect.sum()], 1.0).gradients.any(
                axis=(1, 2)
            )
            self._climb(smoothed, clean[suspect], max(1, search.effort.steps // 2))
        return np.isin(self.group, which[suspect]), np.isin(self.group, which[flat])

    def _open(self) -> Ints:
        return np.intersect1d(self.group, self.search.open)

    def _aim(self, which: Ints, blur: float = 0.0, rivals: Ints | int = ANY) -> Aim:
        search = self.search
        assert search.guide.gradients is not None
        return Aim(search, search.guide.gradients, which, rows_of(search.held, which), rivals, blur)

    def _random(self, which: Ints) -> Floats:
        clean, domain, rng = self.search.stacked(which), self.search.domain, self.search.rng
        if domain.discrete and domain.vocabulary:
            return domain.vocabulary.swap(np.concatenate(clean), self.units.max(), rng).reshape(clean.shape)
        return domain.project(
            clean, clean + self.units * random_steps(clean.shape, domain.free, rng), self.eps
        )

    def _start(self, which: Ints, restart: int) -> Floats:
        """At the set itself, and then at random. An output can also be pushed the opposite way."""
        search, clean = self.search, self.search.stacked(which)
        if restart == 1 and not search.goal.output.classifies:
            return search.domain.project(
                clean, 2 * clean - np.stack([search.best[one] for one in which]), self.eps
            )
        return self._random(which) if restart else clean

    def _climb(
        self, aim: Aim, start: Floats, steps: int, before: Floats | None = None, ratchet: bool = False
    ) -> Floats:
        """Offers each set's best row, and returns every row's best value. `before` are the clean values."""
        search, which, clean = self.search, aim.which, self.search.stacked(aim.which)

        def objective(at: Ascent, rows: Ints) -> Slope:
            slope = aim(at, rows)
            if before is None or not search.goal.has_boundary or at.step < 2:
                return slope
            record = np.fmax(at.record[rows], slope.values)
            patience = PATIENCE * steps / search.effort.steps / at.step
            with np.errstate(invalid="ignore"):
                return slope._replace(going=slope.going & (-record <= patience * (record - before[rows])))

        def project(points: Floats, rows: Ints) -> Floats:
            return search.domain.project(clean[rows], points, self.eps)

        rule: StepRule = AdaptiveSteps(start, self.units, project)
        if ratchet:
            rule = RatchetSteps(start, self.units, project, search.rng)
        elif search.domain.discrete:
            rule, steps = self._swaps(clean), min(steps, _TOKEN_STEPS)
        found = ascend(start, objective, rule, steps)
        order = np.lexsort([-found.record, which])
        best = order[np.unique(which[order], return_index=True)[1]]
        best = best[found.record[best] > -np.inf]
        np.maximum.at(self.damage, which[best], search.offer(which[best], found.best[best]))
        return found.record

    def _swaps(self, clean: Floats) -> StepRule:
        """Each token becomes the one within eps that lies furthest along its mean gradient so far."""
        vocabulary, total = self.search.domain.vocabulary, np.zeros_like(clean)

        def rule(at: Ascent, rows: Ints, slope: Slope) -> Floats:
            assert vocabulary is not None
            total[rows] += unit(slope.gradients)
            swapped = vocabulary.toward(
                np.concatenate(clean[rows]), np.concatenate(total[rows]), self.units.max()
            )
            return swapped.reshape(slope.gradients.shape)

        return rule


def _shift(search: Search, eps: float) -> None:
    """Shift each whole set both ways along each feature, and then along the slope that this shows."""
    domain, slopes = search.domain, np.zeros((len(search.clean), search.clean.dim))

    def offer(directions: Floats) -> Floats:
        which, damage = search.open, np.zeros(len(search.clean))
        search.log.used.update(["shifts"] * len(which))
        damage[which] = search.offer(
            which, [search.clean[i] + eps * domain.scale * directions[i] for i in which]
        )
        return np.nan_to_num(damage, posinf=0, neginf=0)

    for feature in search.rng.permutation(np.flatnonzero(domain.free))[:SHIFTED_FEATURES]:
        along = np.broadcast_to(np.arange(search.clean.dim) == feature, slopes.shape).astype(np.float64)
        slopes[:, feature] = offer(along) - offer(-along)
    offer(unit(slopes))


def _query(search: Search, eps: float, queries: int, among: Ints) -> None:
    """Send a shrinking share of the elements to the edge of their budget, and keep what does no worse."""
    domain, rng = search.domain, search.rng
    for query, which in search.rounds(queries, among):
        clean = search.clean.take(which)
        owner = np.repeat(np.arange(len(which)), clean.sizes)
        current = np.concatenate([search.best[index] for index in which])
        if domain.discrete and domain.vocabulary:
            tried = domain.vocabulary.swap(clean.rows, eps * domain.scale.max(), rng)
        else:
            tried = clean.rows + eps * domain.scale * _directions(search, current - clean.rows, owner, query)
        chosen = rng.random(len(owner)) < 0.05 ** (query / queries)
        chosen[clean.offsets[:-1] + rng.integers(clean.sizes)] = True
        search.offer(which, split(np.where(chosen[:, None], tried, current), clean))


def _directions(search: Search, steps: Floats, owner: Ints, query: int) -> Floats:
    """In turn: one direction for a whole set, one for each element, and a bend of each last step."""
    domain = search.domain
    if query % 3 == 0:
        return random_steps((owner[-1] + 1, len(domain.scale)), domain.free, search.rng)[owner]
    directions = random_steps(steps.shape, domain.free, search.rng)
    if query % 3 == 1:
        return directions
    return 0.7 * directions + unit(steps / np.where(domain.free, domain.scale, 1.0))


def _compare(search: Search, left: Ints, start: Floats, by_gradient: Floats, flat: Bools) -> None:
    """Count the sets `left` by the gradients on which the other stages did far better, or nothing worked."""
    goal, final = search.goal, search.damage[left]
    sizes = np.abs(goal.clean[left]).max(axis=1) + np.abs(start[left]) + (goal.output.squashing is not None)
    noise = 64 * search.verifier.model.precision * sizes
    if search.runs > 1 and len(left):
        runs = [
            goal.damage(search.verifier.run(search.clean.take(left)), left) for _ in range(2 * search.runs)
        ]
        noise += 2 * np.nan_to_num(np.ptp(runs, axis=0))
    broken = goal.reached(final)
    search.log.sets.update(
        checked=len(left),
        late=int(broken.sum()),
        outdone=int((final - by_gradient[left] > by_gradient[left] - start[left] + noise).sum()),
        flat=int((flat[left] & ~broken & (final <= start[left])).sum()),
    )
