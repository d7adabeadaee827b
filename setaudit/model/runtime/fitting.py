"""Fits data to a model: what readers should look for, whether it can be run, and what it settles."""

from dataclasses import replace

import numpy as np

from setaudit.data.collection import SetCollection
from setaudit.data.hint import DataHint, NamedInput
from setaudit.errors import InputError
from setaudit.model.runtime.candidates import Given
from setaudit.model.runtime.feeds import as_seen
from setaudit.model.runtime.trial import Fit, Trials
from setaudit.model.structure.signature import Axis, InputSpec


def data_hint(trials: Trials, fit: Fit) -> DataHint:
    """What a reader of data needs to know of the model."""
    signature, structure = fit.signature, fit.structure
    return DataHint(
        dim=None if signature.takes_tokens or _takes_any_width(trials, fit) else signature.width,
        inputs=tuple(
            NamedInput(one.name, one.role, one.width, channels_first(one), (*one.positions("batch"),) or (0,))
            for one in signature.inputs
        ),
        tokens=signature.takes_tokens,
        size=fit.size if fit.fixed else None,
        pad_value=structure.derived_mask.pad_value if structure.derived_mask else structure.pad_token,
        per_element=fit.element_axis is not None,
    )


def channels_first(spec: InputSpec) -> bool:
    """Whether the input lists an element's features before the elements."""
    wide = [position for position in spec.positions("feature") if spec.axes[position].length != 1]
    return spec.role != "context" and any(
        position < at for position in wide or spec.positions("feature")[:1] for at in spec.positions("set")
    )


def _takes_any_width(trials: Trials, fit: Fit) -> bool:
    anchor = fit.signature.anchor
    wider = replace(
        anchor,
        axes=tuple(
            Axis("feature", (axis.length or 1) + 1) if axis.role == "feature" else axis
            for axis in anchor.axes
        ),
    )
    signature = replace(
        fit.signature, inputs=tuple(wider if one is anchor else one for one in fit.signature.inputs)
    )
    declared = next(one.shape for one in trials.source.inputs if one.name == anchor.name)
    free = declared is None or any(
        isinstance(declared[position], str) for position in anchor.positions("feature")
    )
    return free and len(anchor.features) == 1 and trials.outputs(signature, fit.batch, fit.size) is not None


def unknown_shapes(trials: Trials, fit: Fit, given: Given, sets: SetCollection) -> Given:
    """`given`, with the data's word on any shape that the file leaves free."""
    if sets.dim != fit.signature.width and not fit.signature.takes_tokens and _takes_any_width(trials, fit):
        given = replace(given, dim=sets.dim)
    for spec in fit.signature.having("context"):
        if spec.name in sets.extras and sets.extras[spec.name][0].size != spec.width:
            given = replace(given, shapes={**given.shapes, spec.name: sets.extras[spec.name].shape[1:]})
    return given


def labels_fit(fit: Fit, sets: SetCollection, width: int) -> bool:
    """Whether the data's labels or targets are plainly those of the audited output, which has this width."""
    labels = sets.labels if fit.element_axis is None else sets.element_labels
    if labels is None:
        return fit.element_axis is None and sets.targets is not None and sets.targets[0].size == width
    classes = max(len(sets.class_names or ()), int(labels.max()) + 1)
    is_vector = sum(length != 1 for length in fit.tensor.shape) <= 1 + (fit.batch > 1)
    return classes <= max(width, 2) and (fit.element_axis is not None or (is_vector and 2 * classes > width))


def fit_to_model(model: str, fit: Fit, sets: SetCollection) -> SetCollection:
    """The sets, checked against the inputs, with token ids embedded."""
    data = sets.origin.path or "the data"
    for spec in fit.signature.having("context"):
        if spec.name in sets.extras and sets.extras[spec.name][0].size != spec.width:
            raise InputError(
                f"{data}: {spec.name} has shape {list(sets.extras[spec.name].shape[1:])} for each set, "
                f"but {model} takes {list(spec.features)}. Store it in that shape."
            )
    if fit.signature.takes_tokens:
        return _embedded(model, data, fit, sets)
    if sets.dim != fit.signature.width:
        raise InputError(
            f"{data}: elements have {sets.dim} features, but {model} takes {fit.signature.width}. "
            "Choose the features with --columns, or give the data that the model was trained on."
        )
    ends = np.stack([sets.elements.min(axis=0, initial=0), sets.elements.max(axis=0, initial=0)])
    for feature, rows in fit.structure.ids.items():
        if outside := [one for one in ends[:, feature] if not -rows <= one < rows]:
            raise InputError(
                f"{data}: feature {feature} holds the id {outside[0]:g}, but {model} knows only "
                f"0 to {rows - 1}. Number the ids as in training, or choose the features with --columns."
            )
    if not np.isfinite(as_seen(fit.signature, ends)).all():
        raise InputError(
            f"{data}: holds values too large for the {fit.signature.anchor.dtype} input of {model}. "
            "Rescale them, for example with --normalize."
        )
    return sets


def _embedded(model: str, data: str, fit: Fit, sets: SetCollection) -> SetCollection:
    if sets.tokens is None:
        raise InputError(f"{data}: holds vectors, but {model} takes token ids. Give token_ids and offsets.")
    table = fit.structure.table
    assert table is not None
    outside = np.flatnonzero((sets.tokens < 0) | (sets.tokens >= len(table)))
    if len(outside):
        index = int(np.searchsorted(sets.offsets, outside[0], side="right")) - 1
        raise InputError(
            f"{data}: set {sets.ids[index]} has token {sets.tokens[outside[0]]}, but {model} knows only "
            f"0 to {len(table) - 1}. Use the vocabulary that the model was trained with."
        )
    return replace(sets, rows=table)
