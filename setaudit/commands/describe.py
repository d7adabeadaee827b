"""Describes a model and its data for the head of a report."""

from __future__ import annotations

from typing import TYPE_CHECKING

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.report.results import CheckInfo, DataInfo, InputInfo, ModelInfo, PoolInfo, Rows

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


def rows_of(elements: Floats) -> Rows:
    """One set, as a report holds it."""
    return tuple(map(tuple, elements.tolist()))


def describe_model(model: Model) -> ModelInfo:
    """What every report says of its model."""
    return ModelInfo(
        path=str(model.path),
        sha256=model.sha256,
        format=model.format,
        output=model.output_name,
        output_width=model.output_width,
        dim=model.dim,
        size=model.fixed_size,
        invariant=model.invariant,
        invariant_evidence=model.invariant_evidence,
        pools=tuple(
            PoolInfo(
                kind=pool.kind, width=pool.node.inputs[-1].width, masked=pool.masked, node=pool.node.name
            )
            for pool in model.structure.pools
        ),
        inputs=tuple(
            InputInfo(name=one.name, role=one.role, dtype=one.dtype, axes=one.describe_axes())
            for one in model.signature.inputs
        ),
        checks=tuple(
            CheckInfo(
                name=check.name,
                status=check.status,
                detail=check.detail,
                change=check.change,
                sets=tuple(map(rows_of, check.sets)),
            )
            for check in model.checks
        ),
        notes=model.notes,
        doubts=model.doubts,
    )


def describe_data(sets: SetCollection) -> DataInfo:
    """What every report says of one DATA argument."""
    return DataInfo(
        path=sets.origin.path,
        sha256=sets.origin.sha256,
        sets=len(sets),
        dim=sets.dim,
        min_size=int(sets.sizes.min()),
        max_size=int(sets.sizes.max()),
        stored_sets=sets.origin.stored_sets or len(sets),
        selection=sets.origin.selection,
        notes=sets.origin.notes,
        doubts=sets.origin.doubts,
        labels_sha256=sets.labels_sha256,
    )
