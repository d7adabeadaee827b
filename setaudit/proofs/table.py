"""Fills the table of bounds: three metrics by three size regimes, each with the least bound of any method."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from setaudit.distances.metric import Metric
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.proofs.chain.check import CertificateError, check_certificate, write_claim
from setaudit.proofs.chain.regimes import Claim
from setaudit.proofs.graph.site import label
from setaudit.proofs.graph.walk import CHAINS, NORMS, PAPER, Outcome, graph_bound
from setaudit.proofs.proof import Cell, LayerGain, Proof
from setaudit.proofs.scope import Implied, Scope, conditions_of, implied, refusal, table_cells
from setaudit.threats.domain import Domain

_OVERFLOW = "The bound is too large for floating point, so it could be of no use."

Proposer = Callable[[SetNet, Claim, str], Iterator[tuple[str, Mapping[str, Any]]]]
"""For a claim and a method of `bound`, the name and the stored form of each chain proof worth checking."""


@dataclass(frozen=True)
class Derivation:
    """One method's bound for one cell."""

    upper: float
    method: str
    on_box: bool
    chain: Mapping[str, Any] | None = None
    assumptions: tuple[str, ...] = ()


def fill_table(
    structure: Scope, domain: Domain, metrics: Sequence[str], method: str, propose: Proposer
) -> tuple[Proof, ...]:
    """One proof for each of `metrics` and each size regime that the domain makes known.

    Every metric's cells are filled in closed form, as they bound each other. Only `metrics` are tuned.
    """
    table = _Table(structure, domain)
    spectral = table.spectral()
    routes = {}
    for cell in table.open_cells:
        effort = "fast" if method == "tight" and cell.metric not in metrics else method
        routes[cell] = min(table.routes(cell, effort, propose), key=lambda route: route.upper)
    best = table.implied({cell: route.upper for cell, route in routes.items()}, domain.box)
    if method == "spectral":
        best |= spectral
    return tuple(
        table.proved(cell, best[cell], routes[best[cell].source], spectral.get(cell))
        if cell in best
        else table.unproved(cell)
        for metric in metrics
        for cell in table.cells
        if cell.metric == metric
    )


def reprove(structure: Scope, domain: Domain, cell: Cell, certificate: Mapping[str, Any]) -> Proof:
    """The proof that a certificate gives for `cell`, with no search. Raises `CertificateError` if none."""
    table = _Table(structure, domain)
    try:
        source = Cell(**certificate["source"])
        if source not in table.open_cells:
            raise CertificateError("the certificate is for other sizes")
        route = table.stored_route(source, certificate)
        box = domain.box if certificate["steps_on_box"] else None
    except (KeyError, TypeError) as error:
        raise CertificateError("the certificate is incomplete") from error
    if (found := table.implied({source: route.upper}, box).get(cell)) is None:
        raise CertificateError("the certificate gives no bound for this metric and these sizes")
    return table.proved(cell, found, route, table.spectral().get(cell))


def least_chain(net: SetNet, claim: Claim, method: str, propose: Proposer) -> Derivation | None:
    """The least bound among the proposals that hold. Those that need no box win a tie."""
    found = []
    for box in dict.fromkeys([None, claim.box]):
        for name, chain in propose(net, replace(claim, box=box), method):
            with suppress(CertificateError):
                found.append(_checked_chain(net, replace(claim, box=box), name, chain))
    return min(found, key=lambda one: one.upper, default=None)


def _checked_chain(net: SetNet, claim: Claim, method: str, chain: Mapping[str, Any]) -> Derivation:
    if any(chain[key] != value for key, value in write_claim(claim).items()):
        raise CertificateError("the certificate is for another metric, size or box")
    upper = check_certificate(net, chain)
    return Derivation(upper, method, claim.box is not None, chain, tuple(chain["assumptions"]))


class _Table:
    def __init__(self, structure: Scope, domain: Domain) -> None:
        self.structure, self.box, self.least = structure, domain.box, structure.least_size
        self.cells = table_cells(structure, domain)
        self.open_cells = [cell for cell in self.cells if refusal(structure, cell) is None]
        self._attends = any(isinstance(node.op, ops.Attention) for node in structure.net.nodes)
        self._outcomes: dict[tuple[Cell, Interval | None, str], Outcome] = {}

    def outcome(self, cell: Cell, box: Interval | None, method: str) -> Outcome:
        key = cell, box, method
        if key not in self._outcomes:
            sizes = cell.size_range(self.least)
            self._outcomes[key] = graph_bound(self.structure.net, cell.metric, sizes, box, method)
        return self._outcomes[key]

    def implied(self, known: Mapping[Cell, float], box: Interval | None) -> dict[Cell, Implied]:
        """Each cell measures outputs for each element by its own metric, so no other metric helps."""
        return implied(known, self.open_cells, box, across=not self.structure.net.output.order)

    def spectral(self) -> dict[Cell, Implied]:
        """The paper's bounds, which know no box. Other cells only fill in where a cell has none."""
        direct = {cell: self.outcome(cell, None, PAPER).upper for cell in self.open_cells}
        own = {cell: Implied(upper, cell) for cell, upper in direct.items() if upper < math.inf}
        return self.implied(direct, None) | own

    def routes(self, cell: Cell, method: str, propose: Proposer) -> Iterator[Derivation]:
        """Those that need no box come first, and so win a tie."""
        paper = Derivation(self.outcome(cell, None, PAPER).upper, PAPER, False)
        yield paper
        if method == "spectral":
            if math.isinf(paper.upper) and self.box is not None:
                yield Derivation(self.outcome(cell, self.box, PAPER).upper, PAPER, True)
            return
        chain = least_chain(self.structure.net, Claim(*cell, self.box), method, propose)
        # At equal size, matching is a multiple of EMD. Without attention, the chain is the graph's own.
        multiple = Metric(cell.metric).pads and cell.sizes == "equal" and not self.structure.net.output.order
        known = multiple or (chain is not None and not self._attends)
        for box in dict.fromkeys([None, self.box]):
            norms = self.outcome(cell, box, NORMS)
            yield Derivation(norms.upper, NORMS, box is not None)
            if norms.obstacle is None and not known:
                yield Derivation(self.outcome(cell, box, CHAINS).upper, CHAINS, box is not None)
        if chain is not None:
            yield chain

    def stored_route(self, cell: Cell, certificate: Mapping[str, Any]) -> Derivation:
        """A closed form is computed again. A chain's multipliers go to its checker."""
        method, on_box, chain = certificate["method"], certificate["source_on_box"], certificate["chain"]
        box = self.box if on_box else None
        if chain is None:
            return Derivation(self.outcome(cell, box, method).upper, method, on_box)
        return _checked_chain(self.structure.net, Claim(*cell, box), method, chain)

    def proved(self, cell: Cell, found: Implied, route: Derivation, spectral: Implied | None) -> Proof:
        box = self.box if route.on_box or found.needs_box else None
        conditions = conditions_of(self.structure, box)
        of_box = [one.text for one in conditions if one.kind == "box"]
        certificate = {
            "method": route.method,
            "source": found.source._asdict(),
            "source_on_box": route.on_box,
            "steps_on_box": found.needs_box,
            "chain": route.chain,
        }
        return replace(
            self._blank(cell),
            upper=float(found.upper),
            spectral=None if spectral is None else float(spectral.upper),
            assumptions=tuple(dict.fromkeys([*self.structure.assumptions, *of_box, *route.assumptions])),
            conditions=conditions,
            method=route.method,
            certificate=certificate,
            layers=self._layers(cell) or self._layers(found.source),
        )

    def unproved(self, cell: Cell) -> Proof:
        if refused := refusal(self.structure, cell):
            return replace(self._blank(cell), cause=refused[0], reason=refused[1])
        if (obstacle := self.outcome(cell, self.box, PAPER).obstacle) is None:
            return replace(self._blank(cell), reason=_OVERFLOW)
        return replace(self._blank(cell), cause=obstacle.cause, reason=str(obstacle), node=obstacle.node.name)

    def _blank(self, cell: Cell) -> Proof:
        return Proof(metric=cell.metric, sizes=cell.sizes, size=cell.size, least_size=self.least)

    def _layers(self, cell: Cell) -> tuple[LayerGain, ...]:
        walk = self.outcome(cell, None, PAPER).walk or self.outcome(cell, self.box, PAPER).walk
        gains = walk.gains().items() if walk else ()
        return tuple(
            LayerGain(node=node.name, kind=label(node), factor=float(gain))
            for node, gain in gains
            if math.isfinite(gain) and not math.isclose(gain, 1)
        )
