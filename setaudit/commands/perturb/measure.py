"""Carries out the attacks and the certificates of one run, as far as the time allows."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.perturb import summary
from setaudit.commands.perturb.attack import Attacker
from setaudit.commands.perturb.certificates import Certificates
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.kept import KeptElements
from setaudit.commands.perturb.plan import SHORTER, Row, estimate, is_tight, plan, turns
from setaudit.commands.perturb.propagation import Certified
from setaudit.commands.perturb.result import AttackResult
from setaudit.commands.perturb.segments import ElementSetting, ElementTally
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.tally import Tally, WithinClass
from setaudit.errors import InternalError
from setaudit.search.goal import Goal
from setaudit.search.verifier import Replay
from setaudit.threats.threat import Move, Threat

_OVERFLOW = "The runtime overflows where real arithmetic does not, so proofs do not carry over to it."
_PROOF_GATES = {"min-certified", "max-certified-change"}


class Measurement:
    """The rows of one setting, with what has been found and proved about them so far."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.rows = setting, plan(setting)
        self.runnable = [row for row in self.rows if not row.obstacle]
        self._attacker, self._constants = Attacker(setting), Constants(setting, self.rows)
        classes = WithinClass(setting)
        self._tallies = {
            row: new_tally(setting, row, self._attacker, self._constants, classes) for row in self.runnable
        }
        self._certificates: Certificates | None = None
        self._certified: dict[Threat, Certified] = {}
        self._overflows = False

    def groups(self) -> list[tuple[bool, list[Row]]]:
        """The rows to carry out together, and whether gates wait on them. They split if time is short."""
        gated = [row for row in self.runnable if self._gates(row)]
        groups = [(bool(gated), self.runnable)]
        if is_tight(estimate(self.setting, self.runnable)):
            groups = [(True, gated), (False, [row for row in self.runnable if row not in gated])]
        return [group for group in groups if group[1]]

    def carry_out(self, rows: Sequence[Row]) -> None:
        """Attack, and then certify. Proofs get half of the time if a gate needs them."""
        setting, needs_proofs = self.setting, any(self._gates(row) & _PROOF_GATES for row in rows)
        provable = setting.options.certify != "none" and not setting.model.misread
        attacks = [[row for row in rows if row.name == name] for name in setting.options.attack]
        attacks = sorted(filter(None, attacks), key=lambda budgets: budgets[0].attack.search is not None)
        with progress.time_share(0.5 if needs_proofs else 0.8 if provable else 1.0):
            for budgets, share in turns(attacks):
                with progress.time_share(share):
                    self._attack(budgets)
        self._confront(rows)
        self._certify(rows)

    @property
    def radii(self) -> Floats | None:
        """For each set, the largest radius that is proved, if any is."""
        proofs = self._certificates
        return proofs.radii if proofs and proofs.has_radii and not self._overflows else None

    def finished(self, row: Row) -> Any:
        """The row's tally of the sets on which it is complete."""
        tally = self._tallies[row]
        return tally if tally.finished.all() else tally.part(np.flatnonzero(tally.finished))

    def results(self) -> list[AttackResult]:
        """The figures of every row."""
        if self._certificates and self._certificates.slopes:
            self._certificates.slopes.write()
        return [self._result(row) for row in self.rows]

    def _result(self, row: Row) -> AttackResult:
        setting, method = self.setting, self._attacker.method(row)
        if row.obstacle or not (finished := np.flatnonzero(self._tallies[row].finished)).size:
            late = str(progress.unfinished("before this attack"))
            return summary.skipped(setting, row, method, row.obstacle or late)
        reason = _OVERFLOW if self._overflows else row.budget.uncertified
        certified = Certified.refused(reason) if reason else self._certified[row.budget]
        if isinstance(setting, ElementSetting):
            result = self.finished(row).summarise(method)
        else:
            safe = None if certified.sets is None else certified.sets[finished]
            result = summary.summarise(self.finished(row), method, safe, self._constants)
        proved = summary.certificate_figures(setting, row.budget, certified)
        result = summary.cut_short(result, setting, finished)
        if result.status == "skipped":
            return result
        doubts = tuple(map(str, self._attacker.doubts(row)))
        if certified.changes is not None:
            proved["by_set"] = {**result.by_set, "certified_change": certified.changes[finished]}
        return replace(result, reliable=not doubts if row.attack.search else None, doubts=doubts, **proved)

    def _gates(self, row: Row) -> set[str]:
        return self.setting.options.gates_on(row.name, row.amount)

    def _attack(self, budgets: Sequence[Row]) -> None:
        """One attack at all its budgets. If it may not end in time, its sets come in a random order."""
        setting, tallies = self.setting, [self._tallies[row] for row in budgets]
        shuffled = is_tight(estimate(setting, budgets))
        for tally in tallies:
            tally.shuffled = shuffled
        chunks = setting.in_time(setting.pieces(shuffled), foreseeable=not budgets[0].attack.search)
        attack_sets(self._attacker, tallies, chunks)

    def _confront(self, rows: Sequence[Row]) -> None:
        """Withdraw the proofs if the network that they are about misreads one of the worst attacked sets."""
        setting, model = self.setting, self.setting.model
        worst = [one for row in rows for one in _examples(self._tallies[row])]
        if worst and model.exact:
            positions, attacked = zip(*worst, strict=True)
            sets = setting.sets.take(positions).with_sets(attacked)
            vocabulary = setting.domain.vocabulary if setting.domain.discrete else None
            setting.session.confront(vocabulary.encode(sets) if vocabulary else sets)
            setting.model = setting.session.model
        if setting.model.misread and not model.misread:
            self._constants, self._certificates = Constants(setting, self.rows), None
            reason = f"Nothing can be proved, because {setting.model.misread}."
            self._certified = dict.fromkeys(self._certified, Certified.refused(reason))

    def _certify(self, rows: Sequence[Row]) -> None:
        """Larger radii go first, since what they prove holds for the smaller ones."""
        setting, options = self.setting, self.setting.options
        threats = list(dict.fromkeys(row.budget for row in rows if not row.budget.uncertified))
        gated = {row.budget for row in rows if self._gates(row) & _PROOF_GATES}
        if self._certificates is None and not isinstance(setting, ElementSetting):
            self._certificates = Certificates(setting, self._constants, self.rows)
            radii = [threat.radius for threat in threats if isinstance(threat, Move) and threat.radius]
            asked = options.certify != "auto" or "pgd" in options.attack
            with progress.time_share(0.2):
                self._certificates.find_radii(min(radii) if radii and asked else None)
        threats.sort(key=lambda one: -one.radius if isinstance(one, Move) else 0)
        for threat, share in turns(
            (one for one in threats if one not in self._certified), gated.__contains__
        ):
            with progress.time_share(share):
                if self._certificates:
                    self._certified[threat] = self._certificates.certify(threat, self._broken(threat))
                else:
                    self._certified[threat] = KeptElements(setting, self.rows).certify(threat)
        for threat, certified in self._certified.items():
            self._check(threat, certified)

    def _within(self, threat: Threat) -> list[Any]:
        """The tallies of the attacks that keep to `threat`."""
        return [tally for row, tally in self._tallies.items() if _covers(threat, row.budget)]

    def _broken(self, threat: Threat) -> Any:
        return np.any([tally.broken for tally in self._within(threat)], axis=0)

    def _check(self, threat: Threat, certified: Certified) -> None:
        """An attack that beats a proof is a fault, unless the runtime overflowed."""
        tallies, sets = self._within(threat), self.setting.sets
        change = np.max([tally.change.max(axis=0) for tally in tallies], axis=0)
        claimed, beaten = np.zeros((2, len(sets)), dtype=bool)
        if certified.sets is not None:
            claimed, beaten = certified.sets, certified.sets & self._broken(threat)
        if certified.changes is not None:
            claimed, beaten = claimed | np.isfinite(certified.changes), beaten | (change > certified.changes)
        if certified.elements is not None:
            flipped = np.max([tally.flipped.max(axis=0) for tally in tallies], axis=0)
            claimed, beaten = certified.elements > 0, flipped > sets.sizes - certified.elements
        self._overflows |= bool(np.isinf(change[claimed]).any())
        if not self._overflows and beaten.any():
            raise InternalError(
                f"Set {sets.ids[beaten.argmax()]} is certified against {threat}, and an attack within that "
                "budget did what the certificate rules out. Do not rely on the certificates for this model."
            )


def _examples(tally: Any) -> list[tuple[int, Floats]]:
    """The worst attacked sets, each after its position."""
    if isinstance(tally, ElementTally):
        return [one[1:] for one in tally.examples]
    return [(position, after) for position, (_, after) in tally.examples.items()]


def _covers(threat: Threat, budget: Threat) -> bool:
    if isinstance(threat, Move) and isinstance(budget, Move):
        return budget.radius <= threat.radius
    return budget == threat


def new_tally(
    setting: Setting, row: Row, attacker: Attacker, constants: Constants, classes: WithinClass
) -> Any:
    """An empty tally of the kind that suits the output."""
    if isinstance(setting, ElementSetting):
        return ElementTally(setting, row, attacker.draws(row))
    return Tally(setting, row, attacker.draws(row), constants, classes)


def attack_sets(attacker: Attacker, tallies: Sequence[Any], chunks: Iterable[Chunk]) -> None:
    """Carry out one attack on each chunk, at the budget of each tally, the smallest first.

    A search that the time limit cuts off would bias a sample, so its chunk counts only if there is no other.
    """
    total = sum(tally.applied.size for tally in tallies)
    with progress.task(f"Attacking with {tallies[0].row.name}", total, SHORTER) as advance:
        for chunk in chunks:
            smaller = astray = None
            for tally in tallies:
                searches = tally.row.attack.search is not None
                if searches and not progress.time_left():
                    return
                for draw, replay in enumerate(attacker.replays(tally.row, chunk, smaller)):
                    smaller = replay
                    if searches and tally.setting.reading.targets is not None:
                        astray = _also_for_error(attacker, tally, chunk, replay, astray)
                    else:
                        tally.record(draw, chunk, replay)
                    advance(len(chunk.sets))
                cut_off = searches and not progress.time_left()
                tally.finished[chunk.positions] = not (cut_off and tally.finished.any())


def _also_for_error(
    attacker: Attacker, tally: Tally, chunk: Chunk, moved: Replay, smaller: Replay | None
) -> Replay:
    """The change that moves an output furthest may lower its error, so a second search aims at that."""
    targets = np.asarray(tally.setting.reading.targets)[chunk.positions]
    goal = replace(chunk.goal, targets=np.where(np.isfinite(targets), targets, chunk.goal.clean))
    (astray,) = attacker.replays(tally.row, replace(chunk, goal=goal), smaller)
    tally.record(0, chunk, _worse(chunk.goal, moved, astray))
    tally.grade(0, chunk, astray := _worse(goal, moved, astray))
    return astray


def _worse(goal: Goal, first: Replay, second: Replay) -> Replay:
    """For each set, the replay that does more damage."""
    which = np.arange(len(first.sets))
    damage = [np.where(one.applied, goal.damage(one.outputs, which), -np.inf) for one in (first, second)]
    later = damage[1] > damage[0]
    sets = first.sets.with_sets((second if later[index] else first).sets[index] for index in which.tolist())
    return Replay(sets, np.where(later[:, None], second.outputs, first.outputs), first.applied | later)
