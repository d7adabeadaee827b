"""Settles which axis of an array lists the elements and which the features."""

from setaudit.data.hint import NamedInput
from setaudit.data.reading import Reading

_LIKELY_CHANNELS = (2, 3)
_POSSIBLE_CHANNELS = (2, 3, 4, 6, 9)
_UNLIKELY_WIDTH = 64


def channels_first(shape: tuple[int, ...], name: str | None, reading: Reading) -> bool:
    """Whether the last two axes are (features, elements). `name` is the array's, if it has one."""
    if reading.options.channels is not None:
        return reading.options.channels == "first"
    before, last = shape[-2:]
    inputs = reading.hint.having("set")
    named = next((one for one in inputs if one.name == name), None)
    spread = len(inputs) > 1 and reading.hint.dim not in (before, last)
    width = named.width if named and spread else reading.hint.dim
    if width is None or (reading.options.columns is not None and width not in (before, last)):
        return _without_model(shape, name, reading)
    if before == last == width and width > 1:
        return _square(shape, name, named, reading)
    if before == width and last != width and (reading.options.columns is None or last >= _UNLIKELY_WIDTH):
        if not (named and named.channels_first):
            reading.note(f"Read as channels first: the model takes {width} features per element.")
        return True
    return False


def _square(shape: tuple[int, ...], name: str | None, named: NamedInput | None, reading: Reading) -> bool:
    """Both readings fit the model, so only the array's name can tell them apart."""
    if not any(one.channels_first for one in reading.hint.having("set")):
        return False
    if named is not None and name != "points":
        return named.channels_first
    if named is None and name == "points":
        return False
    raise _ask(shape, reading)


def _without_model(shape: tuple[int, ...], name: str | None, reading: Reading) -> bool:
    before, last = shape[-2:]
    if before in _POSSIBLE_CHANNELS and last >= _UNLIKELY_WIDTH:
        likely = before in _LIKELY_CHANNELS and name != "points"
        if shape[0] > 1 and (likely or reading.options.columns is not None):
            raise _ask(shape, reading)
        reading.note(
            f"Read as {before} elements with {last:,} features. If it is the reverse, pass --channels first."
        )
    return False


def _ask(shape: tuple[int, ...], reading: Reading) -> Exception:
    return reading.error(
        f"an array of shape {shape} could hold the features on either of its last two axes. "
        "Pass --channels last for [elements, features], or --channels first for [features, elements]."
    )
