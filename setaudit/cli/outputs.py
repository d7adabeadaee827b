"""Sends a result to the terminal and to the report files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from setaudit.cli.streams import tell, write
from setaudit.errors import InputError
from setaudit.files import atomic_write
from setaudit.options.commands import ReportOptions
from setaudit.report import terminal
from setaudit.report.compose import compose
from setaudit.report.document import Facts
from setaudit.report.forms import FORMS, Form, render
from setaudit.report.results import Result

_STDOUT = Path("-")


def check_destinations(
    options: ReportOptions, inputs: Iterable[str | Path | None], save: str | Path | None
) -> None:
    """Refuse, before any work is done, a destination that cannot be written or would destroy an input."""
    taken = {os.path.realpath(path): "an input of this run" for path in inputs if path}
    destinations: dict[str, Path] = dict(_destinations(options).items())
    if save:
        destinations["save"] = Path(save)
    for flag, path in destinations.items():
        place = os.path.realpath(path)
        if place in taken and path != Path(os.devnull):
            raise InputError(f"{path}: --{flag} would overwrite {taken[place]}. Choose another path.")
        taken[place] = f"the output of --{flag}"
        if path != _STDOUT and (obstacle := _obstacle(path)):
            raise InputError(f"{path}: --{flag} cannot be written, as {obstacle}. Choose another path.")


def deliver(result: Result, options: ReportOptions, config: Path | None) -> None:
    """Write the files first, so that they exist even if nobody reads the terminal."""
    destinations = _destinations(options)
    files = {form: path for form, path in destinations.items() if path != _STDOUT}
    for form, path in files.items():
        _save(path, render(result, form).encode())
    if piped := destinations.keys() - files.keys():
        write(sys.stdout, render(result, piped.pop()))
        for gate in result.gates:
            if gate.status != "pass":
                tell(f"{gate.status.upper()} {gate.name}: {gate.detail}")
        return
    blocks = compose(result, full=options.verbose)
    facts = [("Config", str(config))] if config else []
    facts += [("Wrote", str(path)) for path in files.values()]
    write(
        sys.stdout, terminal.draw([*blocks, Facts(facts)] if facts else blocks, sys.stdout, options.verbose)
    )


def _destinations(options: ReportOptions) -> dict[Form, Path]:
    return {form: path for form in FORMS if (path := getattr(options, form))}


def _obstacle(path: Path) -> str | None:
    if os.path.isdir(path):
        return "it is a folder"
    if _is_device(path):
        return None
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))
    if not folder.is_dir():
        return f"{folder} is not a folder"
    return None if os.access(folder, os.W_OK) else f"{folder} is read-only"


def _is_device(path: Path) -> bool:
    """Such as `/dev/null`, `/dev/stdout` or a pipe, which must be written to and not replaced."""
    return os.path.exists(path) and (
        not path.is_file() or (path.parts[:2] == ("/", "dev") and path.is_symlink())
    )


def _save(path: Path, content: bytes) -> None:
    with path.open("ab") if _is_device(path) else atomic_write(path) as stream:
        stream.write(content)
