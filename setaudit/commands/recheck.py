"""The outcome of checking one claim of a stored report again."""

from dataclasses import dataclass

from setaudit.report.results import Status


@dataclass(frozen=True)
class Recheck:
    name: str
    """The claim, such as `bound:emd:any`."""
    status: Status
    """`fail` if the claim does not hold for these files, `unknown` if it could not be checked."""
    detail: str
    """One sentence with the stated and the recomputed figure."""
