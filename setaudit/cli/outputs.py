"""Sends a result to the terminal and to the report files."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from setaudit.cli.streams import tell, write
from setaudit.errors import InputError
from setaudit.files import atomic_write, is_device
from setaudit.options.commands import ReportOptions
from setaudit.report import terminal
from setaudit.report.compose import compose
from setaudit.report.document import Facts
from setaudit.report.forms import FORMS, Form, render
from setaudit.report.results import Result

_STDOUT = Path("-")


def checked_destinations(options: ReportOptions, own: Mapping[str, str | Path | None]) -> dict[str, Path]:
    """The files to be written, by flag. One that cannot be is refused before any work is done."""
    destinations: dict[str, Path] = dict(_destinations(options).items())
    destinations |= {flag: Path(path) for flag, path in own.items() if path}
    taken: dict[str, str] = {}
    for flag, path in destinations.items():
        first = taken.setdefault(os.path.realpath(path), flag)
        if first != flag and path != Path(os.devnull):
            raise InputError(
                f"{path}: --{flag} would overwrite the output of --{first}. Choose another path."
            )
        if path != _STDOUT and (obstacle := _obstacle(path)):
            raise InputError(f"{path}: --{flag} cannot be written, as {obstacle}. Choose another path.")
    return {flag: path for flag, path in destinations.items() if path != _STDOUT}


def deliver(result: Result, options: ReportOptions, config: Path | None) -> None:
    """Write the files first, so that they exist even if nobody reads the terminal."""
    destinations = _destinations(options)
    files = {form: path for form, path in destinations.items() if path != _STDOUT}
    for form, path in files.items():
        with atomic_write(path) as stream:
            stream.write(render(result, form).encode())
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
    if is_device(path):
        return None
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if os.path.exists(parent))
    if not folder.is_dir():
        return f"{folder} is not a folder"
    return None if os.access(folder, os.W_OK) else f"{folder} is read-only"
