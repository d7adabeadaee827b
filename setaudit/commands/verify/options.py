"""Options of `setaudit verify`."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.options.common import TimeOptions
from setaudit.options.declare import option


@dataclass(frozen=True, kw_only=True)
class VerifyOptions(TimeOptions):
    model: Path | None = option(None, "The model, if not where the report says.", metavar="MODEL")
    data: tuple[Path, ...] = option(
        (), "The data, if not where the report says; in the report's order.", metavar="DATA"
    )
