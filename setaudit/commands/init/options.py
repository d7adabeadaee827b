"""The options of `setaudit init` itself. It also takes those of the commands that it measures with."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.commands.audit.options import PartOptions
from setaudit.options.config import FILE_NAME
from setaudit.options.declare import option


@dataclass(frozen=True, kw_only=True)
class InitOptions(PartOptions):
    path: Path = option(Path(FILE_NAME), "The file to write.", metavar="PATH")
    force: bool = option(False, "Overwrite the file if it exists.")
    margin: float | None = option(
        None,
        "Set limits on sizes this fraction above today's. Default: from the sampling error; 0.25 for bounds.",
        metavar="X",
        minimum=0,
    )
    rate_margin: float | None = option(
        None,
        "Set limits on rates this far from today's values. Default: from each one's sampling error.",
        metavar="RATE",
        minimum=0,
        maximum=1,
    )
