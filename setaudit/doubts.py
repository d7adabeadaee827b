"""Reasons not to trust a figure. Readers and searches raise them, and the judge weighs them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Doubt:
    subject: str
    """What is in doubt, such as `axis`, `output`, `labels`, `condition`, `coverage` or `search`."""
    text: str
    """One sentence on what was guessed or left undone."""
    remedy: str = ""
    """One sentence with the flag that settles it."""
    withholds: Literal["pass", "fail", "both"] = "both"
    """The verdicts that it rules out: a wrong guess both, a weak search a pass, an untried proof a fail."""

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}".strip()
