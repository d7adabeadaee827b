"""States what a set network takes for granted, for every proof about it to repeat."""

from collections.abc import Iterator, Mapping

from setaudit.model.structure.masks import FoundMasks
from setaudit.model.structure.signature import Signature
from setaudit.network import ops
from setaudit.network.network import SetNet

_ROLES = {
    "mask": "input {} only marks padding, with 0 and 1",
    "padding": "input {} only marks padding, with 0 and 1",
    "lengths": "input {} is the number of elements",
}


def assumptions(
    signature: Signature, masks: FoundMasks, net: SetNet, least: int, fill: bool, floors: Mapping[str, float]
) -> Iterator[str]:
    """`fill` says that padding is hidden from some pool by a large number, not by infinity."""
    held = {node.op.name for node in net.nodes if isinstance(node.op, ops.Held)}
    for one in signature.inputs:
        if one.name in held:
            yield f"input {one.name}, of shape {list(one.features)}, is the same for both sets"
        elif one.role in _ROLES:
            yield _ROLES[one.role].format(one.name)
    if masks.derived:
        yield _derived(masks)
    if fill:
        yield "values stay within the large number that the mask gives padded rows"
    for name, floor in floors.items():
        yield f"each set has a score above {floor}, which makes the guard in softmax {name} negligible"
    if masks.pad_token is not None:
        yield f"token {masks.pad_token} is padding, and not an element"
    if signature.takes_tokens:
        yield "distances are between the embedded vectors of the tokens"
    if least > 1:
        yield f"sets have at least {least} elements"


def _derived(masks: FoundMasks) -> str:
    assert masks.derived is not None
    value = masks.derived.pad_value
    kind = "non-zero" if value == 0 else f"not the padding value {value:g}"
    text = f"the mask at node {masks.derived.node.name} keeps every element, so each is {kind}"
    if masks.also_dropped is None:
        return text
    shown = ", ".join(f"{feature:g}" for feature in masks.also_dropped[:6]) + ", ..." * (
        len(masks.also_dropped) > 6
    )
    return f"{text}, and none is another of the rows that it drops, such as ({shown})"
