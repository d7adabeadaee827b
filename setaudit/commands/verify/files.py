"""Finds the files that a report names, and compares their hashes with the stated ones."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from setaudit.commands.describe import describe_data
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.commands.verify.claims import data_fault
from setaudit.commands.verify.options import VerifyOptions
from setaudit.data.collection import SetCollection
from setaudit.data.memory import fingerprint
from setaudit.errors import InputError, MissingExtraError
from setaudit.model.runtime.load import model_sha256
from setaudit.report.plain import restored
from setaudit.report.results import DataInfo
from setaudit.report.stored import Plain, StoredReport


def find_model(report: StoredReport, options: VerifyOptions) -> Path:
    path = options.model or report.locate(report.content["model"]["path"])
    if not path.is_file():
        raise InputError(f"{report.path}: its model {path} is not there. Say where it is with --model.")
    return path


def check_model(path: Path, stated: list[str]) -> Recheck:
    """Hashes the file without loading it, since a TorchScript file that was swapped in is code."""
    try:
        found = model_sha256(path)
    except InputError as error:
        return Recheck("hash:model", "fail", str(error))
    return _compared("hash:model", path, stated, found)


@dataclass
class DataFiles:
    """Loads the data of a report's parts, and notes one hash check for each file."""

    report: StoredReport
    options: VerifyOptions
    checks: dict[str, Recheck] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._hashes = [data["sha256"] for data in self.report.content["data"]]
        if self.options.data and len(self.options.data) != len(self._hashes):
            raise InputError(
                f"{self.report.path}: names {len(self._hashes)} data files, and --data gives "
                f"{len(self.options.data)}. Give one for each."
            )

    def load(self, stated: Plain, session: Session, options: Any, sample: int | None) -> SetCollection | None:
        """The sets that `stated` describes, or `None` if they are not at hand."""
        check, sets = self._checked(stated, lambda path: session.sets(path, options, sample))
        if check.name not in self.checks or check.status != "pass":
            self.checks[check.name] = check
        return sets if check.status == "pass" else None

    def _checked(
        self, stated: Plain, read: Callable[[Path], SetCollection]
    ) -> tuple[Recheck, SetCollection | None]:
        if stated["sha256"] not in self._hashes:
            return Recheck("hash:data", "fail", "The report's parts disagree on the data's hash."), None
        place = self._hashes.index(stated["sha256"])
        name = "hash:data" if len(self._hashes) == 1 else f"hash:data:{place + 1}"
        if not self.options.data and stated["path"] is None:
            return Recheck(name, "unknown", "The data was in memory. Name its file with --data."), None
        path = self.options.data[place] if self.options.data else self.report.locate(stated["path"])
        try:
            sets = read(path)
        except MissingExtraError:
            raise
        except InputError as error:
            if not path.exists():
                raise InputError(f"{error} If the data has moved, say where to with --data.") from None
            return Recheck(name, "fail", f"It cannot be read as the report says it was. {error}"), None
        check = _compared(
            name, path, [stated["sha256"]], sets.origin.sha256 if stated["path"] else fingerprint(sets)
        )
        fault = data_fault(restored(DataInfo, stated), describe_data(sets), self.report.is_older)
        if check.status == "pass" and fault:
            check = Recheck(name, "fail", fault)
        return check, sets


def _compared(name: str, path: Path, stated: list[str], found: str) -> Recheck:
    other = next((one for one in stated if one != found), None)
    if other is None:
        return Recheck(name, "pass", f"{path} has the stated SHA-256, {found[:12]}.")
    return Recheck(name, "fail", f"{path} has SHA-256 {found[:12]}, and the report states {str(other)[:12]}.")
