"""The proofs about a session's model, for every command that needs them."""

from collections.abc import Iterable, Sequence

from setaudit.commands.session import Session
from setaudit.proofs.proof import Proof
from setaudit.proofs.scope import obstacles, table_cells
from setaudit.proofs.table import prove
from setaudit.threats.domain import Domain


def proofs_for(
    session: Session, domain: Domain, metrics: Sequence[str], method: str = "fast"
) -> tuple[Proof, ...]:
    """One proof for each metric and size regime. None has a bound if the model is not its set network."""
    structure, unprovable = session.model.structure, session.model.unprovable
    if unprovable:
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
