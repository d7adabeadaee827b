"""Estimates how far rounding can move a network's output, by disturbing every value that it computes."""

from collections.abc import Mapping

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, apply, evaluate
from setaudit.network.network import Node, SetNet

_DRAWS = 3


def rounding_noise(net: SetNet, points: Floats, held: Mapping[str, Floats], precision: float) -> float:
    """The largest change of the output when each value is off by up to `precision` of itself.

    Unlike a comparison with the runtime, this sees cancellation even where the rounding happens to be exact.
    """
    run, rng = Run(NUMPY, points[None], held), np.random.default_rng(0)
    exact, changes = evaluate(net, run.sets, held), [0.0]
    with np.errstate(all="ignore"):
        for _ in range(_DRAWS):
            values: dict[Node, Floats] = {}
            for node in net.nodes:
                value = apply(node, run, [values[source] for source in node.inputs])
                values[node] = value * (1 + precision * rng.uniform(-1, 1, value.shape))
            changes.append(float(np.linalg.norm(values[net.output] - exact)))
    return float(np.nanmax(changes))
