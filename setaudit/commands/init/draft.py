"""Lays out the configuration that `init` writes: the files, the settings, the gates and some suggestions."""

import os
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from setaudit.commands.audit.measure import Measured
from setaudit.commands.audit.plan import Step
from setaudit.commands.init.findings import sharpness, ungated_attacks
from setaudit.commands.init.limits import Policy
from setaudit.commands.init.options import InitOptions
from setaudit.commands.init.result import Limit
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.suites.gates import gates_of as suite_gates
from setaudit.figures import number, percent, upper
from setaudit.options.build import DeclaredOption, coerce
from setaudit.options.commands import options_of, parts_taking
from setaudit.report.text import printable


@dataclass(frozen=True)
class Entry:
    """A key with a comment above it. Without a key it is only the comment."""

    key: str | None
    value: Any = None
    comment: str = ""
    active: bool = True
    """If not, the key is written as a comment, as a suggestion."""


_INTRODUCTION = (
    "The policy of `setaudit audit`. Each gate starts a margin beyond the value that was measured when this "
    "file was written. Keys are spelled as the flags, and paths start at this file's folder."
)
_MEANINGS = {
    "max-bound": "The proved limit on output change per unit of set distance.",
    "max-ratio": "The largest output change per unit of distance between two of the sets.",
    "max-flip-rate": "The share of predictions that an attack changes.",
    "min-attacked-accuracy": "The accuracy under an attack.",
    "min-miou": "The mean intersection over union under an attack.",
    "min-auc": "The area under the ROC curve under an attack.",
    "min-rejection": "The background rejection under an attack.",
    "max-error": "The root-mean-square error under an attack.",
    "max-corruption-error": "The mean error over a suite's corruptions.",
    "max-certified-change": "The furthest that one set's output can provably move.",
    "max-accuracy-drop": "The largest fall in accuracy.",
    "max-output-change": "The furthest that an attack moves one set's output.",
    "min-certified": "The accuracy that is proved under an attack's budget.",
    "min-accuracy": "The accuracy before any attack.",
    "max-shift": "The distance to the furthest target.",
    "box": "Every feature's range.",
    "eps": "How far each element may move, in the data's units.",
    "count": "How many elements are added or dropped.",
    "add-box": "The range of added elements, fixed so that it does not move with the sample.",
    "add-element": "The element that `add` adds.",
    "freeze": "The features that keep real values.",
}
_SUGGESTIONS = {
    "bound": [Entry("method", "tight", "Slower, and closer to the true constant; best with a box.", False)],
    "shift": [Entry("target", ["new.npz"], "Compare the data with newer data.", False)],
    "symmetry": [Entry("require", ["rotation"], "Fail unless the model ignores these motions.", False)],
    "audit": [
        Entry(
            "baseline", "approved.json", "Fail if worse than `setaudit audit --json approved.json`.", False
        ),
        Entry("html", "audit.html", "A report with plots.", False),
    ],
}


class Draft:
    """The entries of the file, at its top level and in each table."""

    def __init__(self, options: InitOptions, files: Mapping[str, Any], shared: Mapping[str, Any]) -> None:
        self._options, self._files = options, files
        self._top = {key: value for key, value in shared.items() if len(parts_taking(key)) > 1}

    def text(
        self, steps: Sequence[Step], measured: Measured, policy: Policy, skipped: Mapping[str, str]
    ) -> str:
        """The whole file. `skipped` are the attacks that cannot run, each with the reason."""
        files = [Entry(key, self._path(path)) for key, path in self._files.items() if path is not None]
        top = [
            Entry(None, comment=f"{_INTRODUCTION} {sharpness(policy)}"),
            *files,
            *self._settings("init", self._top),
        ]
        top += [*_size_suggestion(measured), *_logits_suggestion(measured)]
        pins = {
            name: list(pin(measured.results[name])) for name, pin in _PINS.items() if name in measured.results
        }
        if "perturb" in measured.results:
            pins["perturb"] = list(_pinned_attacks(measured.results["perturb"], policy, skipped))
        tables = {step.name: self._part(step, pins.get(step.name, [])) for step in steps}
        tables["audit"] = list(self._skipped(measured))
        for name, entries in tables.items():
            entries += _gates([limit for limit in policy.limits if limit.table == name])
            taken = {entry.key for entry in entries}
            if name not in ("shift", "symmetry") or name not in measured.results:
                entries += [entry for entry in _SUGGESTIONS.get(name, []) if entry.key not in taken]
        return _toml(top, {name: entries for name, entries in tables.items() if entries})

    def _part(self, step: Step, pinned: list[Entry]) -> list[Entry]:
        own = {key: one for key, one in step.given.items() if key not in self._top or one != self._top[key]}
        entries = self._settings(
            step.name, {k: v for k, v in own.items() if k not in {e.key for e in pinned}}
        )
        if step.data != self._files["data"]:
            entries.append(Entry("data", self._path(step.data)))
        if step.targets:
            entries.append(Entry("target", [self._path(target) for target in step.targets]))
        return pinned + entries

    def _skipped(self, measured: Measured) -> Iterator[Entry]:
        errors = [part for part in measured.parts if part.status == "error"]
        if skipped := [*self._options.skip, *(part.name for part in errors)]:
            yield Entry(
                "skip", skipped, " ".join(f"{one.name} could not run: {one.reason}" for one in errors)
            )

    def _settings(self, command: str, values: Mapping[str, Any]) -> list[Entry]:
        declared = options_of(command)
        return [
            Entry(key, self._setting(declared[key], value), _MEANINGS.get(key, ""))
            for key, value in values.items()
        ]

    def _setting(self, option: DeclaredOption, value: Any) -> Any:
        value = coerce(option, value)
        is_file = isinstance(value, Path) or (option.may_name_file and os.path.isfile(value))
        return self._path(value) if is_file else value

    def _path(self, path: str | os.PathLike[str]) -> str:
        """`path` from the file's folder. An absolute path stays so unless it lies in that folder."""
        folder = self._options.path.parent.resolve()
        full = Path(path).parent.resolve() / Path(path).name
        as_given = not full.is_relative_to(folder) if os.path.isabs(path) else folder == Path.cwd()
        return Path(path if as_given else os.path.relpath(full, folder)).as_posix()


def _toml(top: Sequence[Entry], tables: Mapping[str, Sequence[Entry]]) -> str:
    """A table without an active key is written as a comment too, since its presence has a meaning."""
    document = tomlkit.document()
    _fill(document, top)
    last: Any = document
    for name, entries in tables.items():
        if any(entry.key and entry.active for entry in entries):
            _fill(last := tomlkit.table(), entries)
            document.add(name, last)
        else:
            _fill(last.add(tomlkit.nl()), [Entry(None, comment=f"[{name}]"), *entries])
    return tomlkit.dumps(document)


def _fill(table: Any, entries: Sequence[Entry]) -> None:
    for entry in entries:
        for line in textwrap.wrap(printable(entry.comment), 86):
            table.add(tomlkit.comment(line))
        value = tomlkit.item(entry.value) if entry.key else None
        if isinstance(entry.value, Mapping):
            (value := tomlkit.inline_table()).update(entry.value)
        if value is not None and entry.active:
            table.add(entry.key, value)
        elif value is not None:
            table.add(tomlkit.comment(f"{entry.key} = {value.as_string()}"))


def _size_suggestion(measured: Measured) -> Iterator[Entry]:
    """The data cannot say what later inputs will be like, so this is left to the user."""
    bound = measured.results.get("bound")
    if bound is None or not bound.data or bound.stated_sizes != "any":
        return
    low, high = bound.data[0].min_size, bound.data[0].max_size
    comment = "More metrics have a bound if your sets always keep to this size."
    yield Entry("size" if low == high else "max-size", high, comment, active=False)


def _logits_suggestion(measured: Measured) -> Iterator[Entry]:
    squashing = measured.session.model.structure.squashing
    if squashing in ("softmax", "sigmoid"):
        comment = f"The final {squashing} hides growth of the scores. To audit those, run init with --logits."
        yield Entry(None, comment=comment)


def _pinned_attacks(result: Any, policy: Policy, skipped: Mapping[str, str]) -> Iterator[Entry]:
    rows = [row for row in result.attacks if row.attack not in skipped]
    remarks = [f"{attack} is left out. {reason}" for attack, reason in skipped.items()]
    remarks += [f"{row.name} has no gate, and is only reported." for row in ungated_attacks(result, policy)]
    yield Entry("attack", list(dict.fromkeys(row.attack for row in rows)), " ".join(remarks))
    for key in ("eps", "count"):
        if budgets := list(dict.fromkeys(getattr(row, key) for row in rows if getattr(row, key) is not None)):
            yield Entry(key, budgets, _MEANINGS[key])
    if all(gate.status == "pass" for gate in suite_gates(result, PerturbOptions(require_safe=True))):
        yield Entry("require-safe", True, "The model is infrared and collinear safe today.")


def _pinned_symmetries(result: Any) -> Iterator[Entry]:
    holding = [one.name for one in result.invariances if one.status == "holds"]
    yield Entry(
        "require",
        [] if result.skipped_sets or result.doubts else holding,
        "The symmetries that the model has today.",
    )


def _pinned_metrics(result: Any) -> Iterator[Entry]:
    yield Entry("metric", [one.metric for one in result.metrics])


_PINS = {"shift": _pinned_metrics, "symmetry": _pinned_symmetries}
"""What a part chose for itself, written down so that the gates keep their meaning for another model."""


def _gates(limits: Sequence[Limit]) -> Iterator[Entry]:
    for key in dict.fromkeys(limit.key for limit in limits):
        alike = [limit for limit in limits if limit.key == key]
        today = ", ".join(f"{one.subject} {written(one, one.today)}".strip() for one in alike)
        value = {one.subject: one.limit for one in alike} if alike[0].subject else alike[0].limit
        yield Entry(key, value, f"{_MEANINGS[key]} Measured: {today}.")


def written(limit: Limit, value: float) -> str:
    if options_of(limit.table)[limit.key].spec.maximum == 1:
        return percent(value)
    return upper(value) if limit.evidence == "proved" else number(value)
