"""Reads a JSON report back. Reports of this and every earlier release open."""

import glob
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from setaudit.errors import InputError
from setaudit.options.commands import COMMANDS, PARTS
from setaudit.report.plain import restored
from setaudit.report.results import SCHEMA_VERSION
from setaudit.version import __version__

Plain: TypeAlias = dict[str, Any]

_REMEDY = "Give a file that setaudit wrote with --json."


@dataclass(frozen=True)
class StoredReport:
    """A JSON report, and where it was read from."""

    path: Path
    content: Plain

    @property
    def release(self) -> str | None:
        """The release of setaudit that wrote it."""
        return self.content["versions"].get("setaudit")

    @property
    def is_older(self) -> bool:
        """Whether another release wrote it, whose fields, defaults and wording may differ."""
        return self.release != __version__

    def locate(self, name: str) -> Path:
        """Where a file that the report names is now, wherever the report is read from.

        A relative name starts where the report was made, if the report is still there. If it has moved,
        the name starts at the report's folder, one above it, the working directory, or where it was made.
        """
        here = self.path.resolve()
        origin = Path(self.content.get("working_directory") or here.parent)
        starts = [origin] if here.is_relative_to(origin) else []
        starts += [*here.parents, Path(), origin]
        found = next((start / name for start in starts if _exists(start, name)), Path(name))
        return found.relative_to(Path.cwd()) if found.is_relative_to(Path.cwd()) else found


def read_report(path: Path) -> StoredReport:
    """Raises `InputError` unless the file is a report that this release can read."""
    try:
        content = json.loads(path.read_bytes(), parse_constant=_refuse_constant)
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). {_REMEDY}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: is not valid JSON ({error}). {_REMEDY}") from None
    version = content.get("schema_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise InputError(
            f"{path}: has schema version {version}, and this release reads up to {SCHEMA_VERSION}. "
            "Upgrade setaudit."
        )
    if not isinstance(version, int) or version < 1 or content.get("command") not in tuple(COMMANDS):
        raise InputError(f"{path}: is not a setaudit report. {_REMEDY}")
    return StoredReport(path, content)


def parts_of(report: Plain) -> dict[str, Plain]:
    """Each command's own report: the parts of an audit that ran, or else the report itself."""
    if report["command"] != "audit":
        return {report["command"]: report}
    parts = {"inspect": report["inspect"]}
    for name, part in PARTS.items():
        if report.get(name) is not None:
            parts[name] = {**report[name], part.key: report[part.key]}
    return parts


def result_of(report: Plain) -> Any:
    """The result that a report was written from, less what JSON leaves out."""
    parts = parts_of(report) if report["command"] == "audit" else {}
    return restored(COMMANDS[report["command"]].result, {**report, **parts})


@contextmanager
def trusting_layout(path: Path) -> Iterator[None]:
    """Inside, code reads a report as setaudit writes it. A missing key or a wrong type is bad input."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{path}: is incomplete or damaged ({cause}). {_REMEDY}") from error


def _exists(start: Path, name: str) -> bool:
    return (start / name).exists() or next(glob.iglob(name, root_dir=start, recursive=True), None) is not None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")
