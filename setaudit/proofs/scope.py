"""Which cells of the table a set network can speak for, and under what assumptions."""

from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats
from setaudit.figures import counted
from setaudit.model.structure.findings import jumping_nodes
from setaudit.model.structure.summary import Structure
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
from setaudit.proofs.graph.site import Cause, label
from setaudit.proofs.proof import METRIC_NAMES, Cell, Condition, cells_of
from setaudit.threats.domain import Box, Domain

_LISTED = 3


def table_cells(structure: Structure, domain: Domain) -> list[Cell]:
    """Every metric's cells. A network that holds at one size only makes that size known."""
    if domain.size is None and domain.max_size is None:
        domain = replace(domain, size=structure.only_size)
    return [cell for metric in METRIC_NAMES for cell in cells_of(domain, metric)]


def refusal(structure: Structure, cell: Cell) -> tuple[Cause | None, str] | None:
    """Why no proof about the network can fill this cell."""
    if structure.net.opaque or jumping_nodes(structure.net):
        return obstacles(structure)
    least, only = structure.least_size, structure.only_size
    if cell.size is not None and cell.size < least:
        return None, f"The model needs sets of at least {least} elements."
    if only is not None and cell.size_range() != (only, only):
        return "unequal sizes", f"Proofs cover sets of exactly {only} elements only: {structure.size_reason}."
    return None


def obstacles(structure: Structure) -> tuple[Cause, str]:
    """Names a node for each of the first few reasons to stop, and those that jump first."""
    jumping = jumping_nodes(structure.net)
    by_reason: dict[str, list[str]] = {}
    for node in dict.fromkeys([*jumping, *structure.net.opaque]):
        why = node.op.reason if isinstance(node.op, ops.Opaque) else f"({label(node)}) is discontinuous"
        by_reason.setdefault(why.rstrip("."), []).append(node.name)
    sentences = [_obstacle(why, list(dict.fromkeys(names))) for why, names in by_reason.items()]
    if more := len(sentences[_LISTED:]):
        sentences[_LISTED:] = [f"There {'is' if more == 1 else 'are'} {counted(more, 'more obstacle')}."]
    return "jump" if jumping else "opaque", " ".join(sentences)


def _obstacle(why: str, names: list[str]) -> str:
    others = f", like {counted(len(names) - 1, 'other node')}" if len(names) > 1 else ""
    return f"Node '{names[0]}' {why}{others}."


def conditions_of(structure: Structure, box: Box | None) -> tuple[Condition, ...]:
    """What a proof on `box` asks of each set, beyond the sizes of its cell."""
    found, least = [], structure.least_size
    if least > 1:
        found.append(Condition("size", f"sets have at least {least} elements", lambda one: len(one) >= least))
    if mask := structure.derived_mask:

        def keeps_all(points: Floats) -> bool:
            return bool(np.all(evaluate_nodes([mask.node], Run(NUMPY, points[None]))[0] == mask.real))

        found.append(Condition("mask", f"the mask at node {mask.node.name} keeps every element", keeps_all))
    if box is not None:
        uniform = len(set(box.low)) == len(set(box.high)) == 1
        limits = f"[{box.low[0]:g}, {box.high[0]:g}]" if uniform else "its range of the box"
        found.append(Condition("box", f"every feature lies in {limits}", box.contains))
    return tuple(found)
