"""Judges bounds against `--max-bound`."""

from collections.abc import Mapping, Sequence

from setaudit.commands.bound.result import Bound
from setaudit.commands.gates import at_most
from setaudit.figures import lower, number
from setaudit.options.common import DomainOptions
from setaudit.proofs.proof import METRIC_NAMES, Regime
from setaudit.report.results import Gate
from setaudit.threats.domain import Domain


def stated_sizes(options: DomainOptions, domain: Domain) -> Regime:
    """`--size` if it was given, else the widest regime that `--max-size` or the model file allows."""
    if options.size is None and domain.max_size is not None:
        return "at_most"
    return "any" if domain.size is None else "equal"


def bound_gates(stated: Sequence[Bound], limits: Mapping[str, float]) -> tuple[Gate, ...]:
    """One gate for each row that has a limit."""
    return tuple(
        _gate(f"max-bound:{bound.metric}" if len(stated) > 1 else "max-bound", bound, limits[bound.metric])
        for bound in stated
        if bound.metric in limits
    )


def _gate(name: str, bound: Bound, limit: float) -> Gate:
    """Only a proof passes. A counterexample or a witness above the limit fails without one."""
    what = f"{METRIC_NAMES[bound.metric]} bound for {bound.cell.describe_sizes()}"
    if bound.status == "not_lipschitz":
        return Gate(
            name=name, status="fail", limit=limit, detail=f"There is no {what}: see the counterexample."
        )
    if bound.lower is not None and bound.lower > limit:
        detail = f"Two sets have a ratio of {lower(bound.lower)}, so no {what} is within {number(limit)}."
        return Gate(name=name, status="fail", limit=limit, value=bound.upper or bound.lower, detail=detail)
    return at_most(name, bound.upper, limit, f"the proved {what}", f"No {what} is proved. {bound.reason}")
