"""The `harden` command."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from setaudit import progress
from setaudit.commands.harden.gates import OPTIMISTIC, gates_of
from setaudit.commands.harden.measure import Candidates, best
from setaudit.commands.harden.options import HardenOptions
from setaudit.commands.harden.result import HardenResult, SavedGuard
from setaudit.commands.perturb.guards import ASSUMPTIONS
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.errors import InputError, InternalError
from setaudit.figures import counted, percent
from setaudit.files import atomic_write, spares_inputs
from setaudit.model.guards.guard import Guard, recognised
from setaudit.options.build import build_options
from setaudit.options.common import timed
from setaudit.report.results import Finding

_NOTABLE_LOSS = 0.02


@timed
@spares_inputs
def harden(model: ModelSource, data: DataSource, **options: Any) -> HardenResult:
    """Wrap a classifier in a guard that provably survives `count` planted elements, with no retraining.

    Each guard that applies is measured on `data`, and the one that certifies the most sets is chosen, unless
    `guard` names a kind. `save` writes it as an ONNX file with the model's inputs, whose output is 1 at the
    class. The certificates are about that file, and not about the model.
    """
    built = build_options(HardenOptions, options)
    if built.save and built.save.suffix.lower() in (".pt", ".pt2", ".pth", ".npz", ".npy"):
        raise InputError(
            f"--save {built.save}: the guarded model is an ONNX file. Give a name such as guarded.onnx."
        )
    session = Session(model, built)
    sets = session.sets(data, built)
    candidates, rows = Candidates(session, sets, built), []
    setting, runners = candidates.setting, candidates.runners
    for runner in runners:
        with progress.time_share(1.0 if runner is runners[-1] else 0.5):
            rows.append(candidates.measure(runner, setting.order.tolist()))
    rows = [replace(row, cost=candidates.cost(runner)) for row, runner in zip(rows, runners, strict=True)]
    chosen = best(rows)
    rows[chosen] = replace(rows[chosen], chosen=True)
    result = HardenResult(
        guards=tuple(rows),
        clean_accuracy=setting.clean_accuracy,
        method="pools" if candidates.pooled else "black box",
        optimistic=len(rows) > 1,
        saved=_save(runners[chosen].guard, built.save) if built.save else None,
        assumptions=ASSUMPTIONS,
        doubts=setting.doubts,
        **session.header(built, sets),
    )
    return replace(result, gates=gates_of(result, built), findings=tuple(_findings(result, candidates)))


def _save(guard: Guard, path: Path) -> SavedGuard:
    if recognised(model := guard.written()) is None:
        raise InternalError(f"{path}: would not be recognised as {guard}, so it was not written.")
    with atomic_write(path) as stream:
        stream.write(content := model.SerializeToString())
    return SavedGuard(path=str(path), sha256=hashlib.sha256(content).hexdigest())


def _findings(result: HardenResult, candidates: Candidates) -> Iterator[Finding]:
    def finding(severity: Any, text: str, advice: str, evidence: Any = "observed") -> Finding:
        return Finding(severity=severity, evidence=evidence, text=text, advice=advice)

    chosen, total, reading = result.chosen, result.data[0].sets, candidates.setting.reading
    planted, path = counted(chosen.count, "planted element"), result.saved and result.saved.path
    yield from (finding("problem", one.text, one.remedy) for one in (*result.doubts, reading.misfit) if one)
    if any(one.finished_sets < total for one in result.guards):
        late = progress.unfinished(
            f"after {min(one.finished_sets for one in result.guards):,} of {total:,} sets"
        )
        yield finding("warning", f"{late.text} The other sets count as not certified.", late.remedy)
    loss = (result.clean_accuracy or 0.0) - (chosen.clean_accuracy or 0.0)
    if loss > _NOTABLE_LOSS + 1e-9 and chosen.finished_sets == total:
        text = f"The guard costs {100 * loss:.1f} points of clean accuracy."
        yield finding("warning", text, "Train the model with elements dropped at random, or lower --count.")
    if chosen.certified_sets:
        what = "keep the model's class" if result.clean_accuracy is None else "stay right"
        share = percent(len(chosen.certified_sets) / total)
        text = f"With the guard, {share} of these sets {what} under {planted}, placed anywhere."
        gate = (
            f"`setaudit perturb {path} DATA --attack add-worst --count {chosen.count} --min-certified RATE`"
        )
        advice = f"Gate on it with {gate}." if path else "Write the guarded model with --save guarded.onnx."
        yield finding("note", text, advice, "proved")
        if result.optimistic:
            yield finding("note", OPTIMISTIC, "Certify the saved file on other data with `setaudit perturb`.")
    elif chosen.finished_sets:
        advice = "The class hangs on few elements. Lower --count, or train with elements dropped at random."
        yield finding("problem", f"No set is certified against {planted}.", advice)
    if reading.guess:
        yield finding(
            "note", f"The output is read as {reading.guess}.", "If that is wrong, pass --task or --threshold."
        )
