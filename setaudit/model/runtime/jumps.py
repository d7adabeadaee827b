"""Shows a discontinuity: two sets that are a few rounding steps apart, with different outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.structure.summary import DerivedMask

Rounding = Callable[[Floats], Floats]
_PIECES = 24
_SCALES = (1, 3, 0.1, 10, 100, 100, 1000)
_MOST_DIRECTIONS = 64
_MARGIN = 3
_STRIKING = 1000


@dataclass(frozen=True, eq=False)
class Jump:
    """Two nearly equal sets whose outputs are `change` apart, and the node that is to blame."""

    node: str
    x: Floats
    y: Floats
    step: float
    """The farthest that any element moved."""
    change: float


def find_jump(
    node: str, run: Callable[[Floats], Floats], start: Floats, seen: Rounding, precision: float
) -> Jump | None:
    """Move the first element of `start` along random lines, zooming in on the most irregular piece of each.

    `run` maps sets `[count, n, d]` to outputs, and `seen` rounds them to the model's input type.
    """
    rng, found = np.random.default_rng(0), []
    for scale in _SCALES:
        reach = np.zeros_like(start)
        reach[0] = scale * rng.normal(size=start.shape[1])
        x, y = _zoom(run, start - reach, start + reach, precision)
        margin = _MARGIN * (y - x)  # so that a runtime that rounds differently still sees the jump
        found.append(confirmed(node, run, seen(x - margin), seen(y + margin), precision))
        if found[-1] and found[-1].change > _STRIKING * found[-1].step:
            break
    return max(filter(None, found), key=lambda jump: jump.change / jump.step, default=None)


def at_mask(
    mask: DerivedMask, run: Callable[[Floats], Floats], start: Floats, seen: Rounding, precision: float
) -> Jump | None:
    """Move the first element of `start` from the last row that the mask drops to the first that it keeps."""
    step, dim = 16 * precision * max(1, abs(mask.pad_value)), start.shape[1]
    for direction in np.eye(dim)[:_MOST_DIRECTIONS] if mask.reach else np.ones((1, dim)):
        x, y = start.copy(), start.copy()
        x[0], y[0] = (mask.pad_value + direction * max(mask.reach + way * step, 0) for way in (-1, 1))
        if found := confirmed(mask.node.name, run, seen(x), seen(y), precision):
            return found
    return None


def confirmed(
    node: str, run: Callable[[Floats], Floats], x: Floats, y: Floats, precision: float
) -> Jump | None:
    """The pair as a jump, if its outputs differ by far more than rounding and than equal steps beside it."""
    step = y - x
    outputs = run(np.stack([x - 4 * step, x, y, y + 4 * step]))
    before, change, after = np.linalg.norm(np.diff(outputs, axis=0), axis=1)
    floor = min(256 * precision, 0.02) * np.linalg.norm(outputs[1:3], axis=1).max()
    if not change > max(floor, 10 * min(before, after)):
        return None
    return Jump(node, x, y, float(np.linalg.norm(step, axis=1).max()), float(change))


def survives(jump: Jump, run_exact: Callable[[Floats], Floats]) -> bool:
    """Whether the float64 network jumps there too, so that the step is not float32's own staircase."""
    step = jump.y - jump.x
    x, y = jump.x - _PIECES * step, jump.y + _PIECES * step
    x, y = _zoom(run_exact, x, y, 1e-13)
    first, second = run_exact(np.stack([x, y]))
    return bool(np.linalg.norm(first - second) > jump.change / 4)


def _zoom(run: Callable[[Floats], Floats], x: Floats, y: Floats, precision: float) -> tuple[Floats, Floats]:
    """Stops when the two sets are about one rounding step apart."""
    while (steps_apart := np.abs(y - x).max() / (precision * max(np.abs(x[0]).max(), 0.1))) > 1.5:
        path = np.linspace(x, y, int(np.clip(steps_apart, 3, _PIECES)) + 1)
        steps = np.diff(run(path), axis=0)
        odd = np.nan_to_num(np.linalg.norm(steps - np.median(steps, axis=0), axis=1), posinf=0)
        piece = int(odd.argmax())
        x, y = path[piece], path[piece + 1]
    return x, y
