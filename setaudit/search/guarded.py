"""Searches on a guarded model. Its output shows no way forward, so they attack the model inside it.

The usual search runs on the subsets that the guard looks at. What it finds is moved by a few rounding steps
into the hash groups where it does most harm, and then replayed on the guarded file.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.model.output import Output
from setaudit.search.goal import Goal
from setaudit.search.search import Search
from setaudit.search.verifier import Verifier
from setaudit.threats.threat import Edit, Move, Threat, survivors

if TYPE_CHECKING:
    from setaudit.model.guards.runner import GuardRunner

_NUDGES = 16
"""Tries for each group, when an element has to land in a certain one."""
_ANY = -1


@dataclass(frozen=True, eq=False)
class TargetedGoal(Goal):
    """Make each set's scores favour the `wanted` classes, by as much as possible."""

    wanted: Bools = field(kw_only=True)

    @cached_property
    def protected(self) -> Bools:
        """All the other classes."""
        return ~self.wanted


class Subset(NamedTuple):
    """Some rows of the set `index`, to be changed within `threat` towards one of the `wanted` classes."""

    owner: int
    rows: Ints
    threat: Threat
    wanted: Bools
    group: int = _ANY


def search_guarded(
    search: Search, runner: GuardRunner, inner: Callable[[Search, Any], None], amount: Any
) -> None:
    """`inner` is the search for a model without a guard, and `amount` its budget."""
    attack, threat = _GuardAttack(search, runner, inner, amount), search.threat
    if runner.guard.kind == "vote" and isinstance(threat, Edit):
        for rank in range(min(search.effort.restarts, runner.guard.classes - 1)):
            attack.on_groups(threat, rank)
    else:
        attack.on_whole_sets(threat)
    if isinstance(threat, Edit) and threat.added:
        if runner.guard.kind == "leave-out" and threat.added > runner.guard.count:
            attack.on_whole_sets(Edit(added=threat.added // (runner.guard.count + 1)))
        for _, which in search.rounds(search.effort.steps // 3):
            added = (search.domain.draw(threat.added, search.rng) for _ in which)
            search.offer(
                which, [np.vstack([search.clean[at], new]) for at, new in zip(which, added, strict=True)]
            )
    search.log.sets.update(flat=len(attack.unreached.intersection(search.unbroken.tolist())))


class _GuardAttack:
    def __init__(
        self, search: Search, runner: GuardRunner, inner: Callable[[Search, Any], None], amount: Any
    ) -> None:
        self.search, self.runner, self.guard = search, runner, runner.guard
        self._inner, self._amount = inner, amount
        self.unreached: set[int] = set()
        """The sets on which the inner model could not be attacked."""

    def on_whole_sets(self, threat: Threat) -> None:
        """Beat the model. A smaller `threat` is repeated, so that no removal takes out every copy."""
        search, groups = self.search, self.guard.groups
        clean, which, proposals = search.clean, search.open, []
        subsets = [Subset(at, np.arange(clean.sizes[at]), threat, ~search.goal.protected[at]) for at in which]
        for at, (after, _) in zip(which.tolist(), self._attacked(subsets), strict=True):
            if isinstance(search.threat, Edit) and (count := search.threat.added):
                added = np.resize(after, (count, clean.dim))
                if groups:
                    leads = self._leads(at, self._scores(at, ~np.eye(groups, dtype=bool)))
                    added = self._into(added, np.resize(leads.argsort(), count))
                after = np.vstack([clean[at], added])
            elif isinstance(threat, Move) and self.guard.kind == "vote":  # one group then has the only vote
                after = self._into(clean[at] + 0.99 * (after - clean[at]), np.zeros(len(after), dtype=int))
            proposals.append(after)
        search.offer(which, proposals)

    def on_groups(self, threat: Edit, rank: int) -> None:
        """Turn each group towards the rival of this rank, and spend the budget where that gains most."""
        search, subsets, gains = self.search, [], []
        for at in search.in_time(search.open):
            scores, group = self._scores(at, None), self._groups(search.clean[at])
            cast = np.where(np.isfinite(scores).all(axis=1), scores.argmax(axis=1), _ANY)
            votes, own = (
                np.bincount(cast[cast >= 0], minlength=self.guard.classes),
                search.goal.predictions[at],
            )
            ranked = np.lexsort((-np.nansum(scores, axis=0), -votes, search.goal.protected[at]))
            rival = ranked[rank]
            share = max(1, threat.count // max(1, (votes[own] - votes[rival] - (rival < own)) // 2 + 1))
            each = Edit(share * bool(threat.dropped), share * bool(threat.added))
            for one in np.flatnonzero((cast >= 0) & (cast != rival)).tolist():
                wanted = np.arange(self.guard.classes) == rival
                subsets.append(Subset(at, np.flatnonzero(group == one), each, wanted, one))
                gains.append(1 + (cast[one] == own))
        changes = defaultdict(list)
        for subset, gain, (after, damage) in zip(subsets, gains, self._attacked(subsets), strict=True):
            changes[subset.owner].append(((gain * (damage > 0), gain, damage), subset, after))
        best = {
            at: [one[1:] for one in sorted(found, key=lambda one: one[0])[::-1]]
            for at, found in changes.items()
        }
        search.offer(
            np.array([*best], dtype=int), [self._joined(at, threat, found) for at, found in best.items()]
        )

    def _joined(self, at: int, threat: Edit, changes: Sequence[tuple[Subset, Floats]]) -> Floats:
        """The set after as many of these changes to its groups as the budget pays for."""
        clean = self.search.clean[at]
        if threat.added:
            added = np.vstack(
                [self._into(new, np.full(len(new), one.group)) for one, new in changes[: threat.added]]
            )
            return np.vstack([clean, np.resize(added, (threat.added, clean.shape[1]))])
        dropped = [one.rows[~survivors(clean[one.rows], after)] for one, after in changes]
        ranked = list(dict.fromkeys(np.concatenate([*dropped, np.arange(len(clean))]).tolist()))
        return np.delete(clean, ranked[: threat.on(len(clean))[0]], axis=0)

    def _attacked(self, subsets: Sequence[Subset]) -> Iterator[tuple[Floats, float]]:
        """For each, what the inner search adds to it or else makes of it, and the damage."""
        search, batches, found = self.search, defaultdict(list), {}
        for place, one in enumerate(subsets):
            batches[one.threat, one.group if search.domain.vocabulary else _ANY].append(place)
        for (threat, group), places in batches.items():
            domain, chosen = search.domain, [subsets[place] for place in places]
            if group != _ANY and len(own := domain.elements[self._groups(domain.elements) == group]):
                domain = replace(domain, elements=own)  # a token cannot be nudged into its group
            added = threat.added if isinstance(threat, Edit) else 0
            rows = [search.clean[one.owner][one.rows] for one in chosen]
            fitted = [
                np.resize(one, (max(self.runner.resized(len(one) + added) - added, 1), one.shape[1]))
                for one in rows
            ]
            sets = search.clean.take([one.owner for one in chosen]).with_sets(fitted)
            verifier, outputs = Verifier(self.runner.inner, domain), np.zeros((len(sets), self.guard.classes))
            usable = np.array([self.runner.inner.refusal(size) is None for size in sets.sizes.tolist()])
            if usable.any():
                outputs[usable] = verifier.run(sets.take(np.flatnonzero(usable)))
            wanted = np.array([one.wanted for one in chosen])
            goal = TargetedGoal(Output("classification"), outputs, push=True, wanted=wanted)
            inner = Search(verifier, sets, goal, threat, search.rng, search.log)
            inner.possible &= bool(added) | (sets.sizes == [*map(len, rows)])
            self._inner(inner, threat.count if isinstance(threat, Edit) else self._amount)
            for at, place in enumerate(places):
                after = inner.best[at][-added:] if inner.applied[at] else rows[at][-added:]
                found[place] = after if added or inner.possible[at] else rows[at], float(inner.damage[at])
                self.unreached |= set() if inner.possible[at] or len(rows[at]) == 1 else {chosen[at].owner}
        return (found[place] for place in range(len(subsets)))

    def _into(self, rows: Floats, groups: Ints) -> Floats:
        """The rows, each moved by a few rounding steps until it lies in its group."""
        domain, placed = self.search.domain, rows.copy()
        steps = domain.tolerance * (np.abs(rows) + 1e-3) * domain.free
        for _ in range(0 if domain.vocabulary else _NUDGES * (self.guard.groups or 1)):
            if not len(astray := np.flatnonzero(self._groups(domain.cast(placed)) != groups)):
                break
            tried = rows[astray] + steps[astray] * self.search.rng.uniform(-1, 1, steps[astray].shape)
            placed[astray] = tried if isinstance(self.search.threat, Move) else domain.into_box(tried)
        return placed

    def _groups(self, rows: Floats) -> Ints:
        vocabulary = self.search.domain.vocabulary if self.search.domain.discrete else None
        return self.runner.groups(vocabulary.ids[vocabulary.find(rows)[0]][:, None] if vocabulary else rows)

    def _scores(self, at: int, kept: Bools | None) -> Floats:
        one, domain = self.search.clean.take([at]), self.search.domain
        sets: SetCollection = domain.vocabulary.encode(one) if domain.vocabulary and domain.discrete else one
        return self.runner.scores(sets)(kept)

    def _leads(self, at: int, scores: Floats) -> Floats:
        """How far each row of scores favours the class that the set has now."""
        own = self.search.goal.predictions[at]
        return np.nan_to_num(scores[:, own] - np.delete(scores, own, axis=1).max(axis=1), nan=-np.inf)
