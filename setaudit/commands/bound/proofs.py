"""The proofs about a session's model, for every command that needs them."""

from collections.abc import Iterable, Sequence

import numpy as np

from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.figures import counted
from setaudit.options.common import DomainOptions
from setaudit.proofs.proof import Proof, Regime
from setaudit.proofs.scope import obstacles, table_cells
from setaudit.threats.domain import Domain
from setaudit.tuning.bounds import prove


def proofs_for(
    session: Session, domain: Domain, metrics: Sequence[str], method: str = "fast", as_sets: bool = False
) -> tuple[Proof, ...]:
    """One proof for each metric and size regime. None has a bound if the model is not its set network.

    Outputs for each element get a bound only `as_sets`: on the same metric between the two sets of outputs.
    """
    structure = session.model.structure
    if unprovable := session.model.misread if as_sets else session.model.unprovable:
        reason = f"Nothing can be proved, because {unprovable}."
        if structure.net.opaque:
            reason += " " + obstacles(structure)[1]
        cells = [
            cell for metric in metrics for cell in table_cells(structure, domain) if cell.metric == metric
        ]
        return tuple(
            Proof(metric=metric, sizes=sizes, size=size, reason=reason) for metric, sizes, size in cells
        )
    box = domain.box and (domain.box.low.tobytes(), domain.box.high.tobytes())
    key = "proofs", structure.net, domain.size, domain.max_size, box, tuple(metrics), method
    return session.memo(key, lambda: prove(structure, domain, metrics, method))


def best_proof(proofs: Iterable[Proof], metric: str, m: int, n: int) -> Proof | None:
    """The least bound that holds for two sets of these sizes. The caller checks the box and assumptions."""
    proved = [proof for proof in proofs if proof.metric == metric and proof.upper is not None]
    valid = [proof for proof in proved if proof.cell.holds_sizes(m, n) and min(m, n) >= proof.least_size]
    return min(valid, key=lambda proof: proof.upper or 0.0, default=None)


def stated_sizes(options: DomainOptions, domain: Domain) -> Regime:
    """`--size` if it was given, else the widest regime that `--max-size` or the model file allows."""
    if options.size is None and domain.max_size is not None:
        return "at_most"
    return "any" if domain.size is None else "equal"


def contradictions(
    session: Session, domain: Domain, proof: Proof, sets: SetCollection | None
) -> tuple[Doubt, ...]:
    """A doubt for each condition of the proof that some of `sets` break."""
    if sets is None or proof.upper is None:
        return ()
    smallest, largest = proof.cell.size_range()
    box = domain.box if any(one.kind == "box" for one in proof.conditions) else None
    conditions = [
        (
            (smallest <= sets.sizes) & (sets.sizes <= largest),
            f"It is for {proof.cell.describe_sizes()}.",
            f"Pass --max-size {sets.sizes.max()} and no --size.",
        ),
        (
            np.array([box is None or box.contains(one) for one in sets]),
            "It is for sets inside the box.",
            "Widen --box, or pass --box data.",
        ),
        (
            session.memo(("covered", session.model, sets), lambda: session.model.covers(sets)),
            f"It assumes that {'; '.join(session.model.structure.assumptions)}.",
            "If such sets never reach the model, leave them out of DATA. If they do, use probe and perturb.",
        ),
    ]
    return tuple(
        Doubt(
            subject="condition",
            text=f"The proof leaves out {counted(int((~met).sum()), 'set')} of DATA. {text}",
            remedy=remedy,
            withholds="pass",
        )
        for met, text, remedy in conditions
        if not met.all()
    )
