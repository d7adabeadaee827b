"""Runs every row's attack and certificate, and holds each to the other."""

from dataclasses import dataclass, replace

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools
from setaudit.commands.perturb.attack import Attacker
from setaudit.commands.perturb.certificates import Certificates, Certified
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row, plan
from setaudit.commands.perturb.result import AttackResult
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.summary import skipped, summarise
from setaudit.commands.perturb.tally import Tally
from setaudit.commands.perturb.within_class import WithinClass
from setaudit.errors import InternalError
from setaudit.proofs.certify.threats import Moved, Threat
from setaudit.search.verifier import Replay

_NO_THREAT = {
    "jitter": "Gaussian noise has no largest step, so no certificate covers it. Use pgd or noise.",
    "rotate": "No certificate covers rigid motions.",
    "reflect": "No certificate covers rigid motions.",
}
_OVERFLOW = "The runtime overflows where real arithmetic does not, so proofs do not carry over to it."


@dataclass(frozen=True, eq=False)
class Measured:
    attacks: tuple[AttackResult, ...]
    tallies: tuple[Tally | None, ...]
    certificates: Certificates


def measure(setting: Setting) -> Measured:
    rows, attacker = plan(setting), Attacker(setting)
    methods = [attacker.method(row) for row in rows]
    constants, classes = Constants(setting, rows), WithinClass(setting)
    tallies = {
        row: Tally(setting, row, attacker.draws(row), constants, classes) for row in rows if not row.obstacle
    }
    _attack(setting, attacker, list(tallies.values()))
    certificates = Certificates(setting, constants, rows)
    certified = _certify(setting, certificates, list(tallies.values()))
    attacks = []
    for row, method in zip(rows, methods, strict=True):
        if row.obstacle:
            attacks.append(skipped(setting, row, method, row.obstacle))
            continue
        proved = certified[row.threat] if row.threat else Certified(reason=_NO_THREAT[row.name])
        result = summarise(tallies[row], method, proved, constants)
        attacks.append(replace(result, class_distances=classes.compare(tallies[row].moved)))
    return Measured(tuple(attacks), tuple(tallies.get(row) for row in rows), certificates)


def _attack(setting: Setting, attacker: Attacker, tallies: list[Tally]) -> None:
    total = sum(tally.applied.size for tally in tallies)
    with progress.task("Attacking", total) as advance:
        for chunk in setting.chunks():
            last: dict[str, Replay] = {}
            for tally in tallies:
                row = tally.row
                for draw, replay in enumerate(attacker.replays(row, chunk, last.get(row.name))):
                    tally.record(draw, chunk, replay)
                    last = {row.name: replay}
                    advance(len(chunk.sets))


def _certify(setting: Setting, certificates: Certificates, tallies: list[Tally]) -> dict[Threat, Certified]:
    """Larger radii go first, since what they prove holds for the smaller ones."""
    threats = list(dict.fromkeys(tally.row.threat for tally in tallies if tally.row.threat))
    radii = [threat.radius for threat in threats if isinstance(threat, Moved) and threat.radius]
    asked = setting.options.certify != "auto" or "pgd" in setting.options.attack
    certificates.find_radii(min(radii) if radii and asked else None)
    certified = {}
    for threat in sorted(threats, key=lambda one: -one.radius if isinstance(one, Moved) else 0):
        covered = [tally for tally in tallies if _covers(threat, tally.row)]
        broken = np.any([tally.broken for tally in covered], axis=0)
        certified[threat] = certificates.certify(threat, broken)
        if _overflowed(certified[threat], covered):
            certificates.has_radii = False
            return dict.fromkeys(threats, Certified(reason=_OVERFLOW))
        _check(setting, certified[threat], broken, threat)
    return certified


def _covers(threat: Threat, row: Row) -> bool:
    if isinstance(threat, Moved) and isinstance(row.threat, Moved):
        return row.threat.radius <= threat.radius
    return row.threat == threat


def _overflowed(certified: Certified, tallies: list[Tally]) -> bool:
    safe = certified.sets
    return safe is not None and any(np.isinf(tally.change[:, safe]).any() for tally in tallies)


def _check(setting: Setting, certified: Certified, broken: Bools, threat: Threat) -> None:
    if certified.sets is not None and (both := np.flatnonzero(certified.sets & broken)).size:
        raise InternalError(
            f"Set {setting.sets.ids[both[0]]} is certified against {threat}, and an attack within that "
            "budget changed its prediction. Do not rely on the certificates for this model."
        )
