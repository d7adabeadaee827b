"""A straight run as a function, with each stretch of affine nodes merged into one map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.network import Node


@dataclass(frozen=True, eq=False)
class Dense:
    """`weight @ x + bias`. The sizes, merged from absolute values in the same way, scale its rounding."""

    weight: Floats
    bias: Floats
    weight_size: Floats
    bias_size: Floats

    @staticmethod
    def identity(width: int) -> Dense:
        return Dense(np.eye(width), np.zeros(width), np.eye(width), np.zeros(width))


Layer: TypeAlias = Dense | ops.Op
"""What is not `Dense` is an `Activation` or a `Grouped`."""


def layers_of(run: Sequence[Node]) -> list[Layer]:
    layers: list[Layer] = []
    for node in run:
        op = node.op
        if not isinstance(op, ops.Affine | ops.Scale | ops.Select):
            layers.append(op)
        elif layers and isinstance(last := layers[-1], Dense):
            layers[-1] = _followed_by(last, op)
        elif isinstance(op, ops.Affine):
            layers.append(Dense(op.weight, op.bias, np.abs(op.weight), np.abs(op.bias)))
        else:
            layers.append(_followed_by(Dense.identity(node.inputs[0].width), op))
    return layers


def _followed_by(first: Dense, op: ops.Affine | ops.Scale | ops.Select) -> Dense:
    if isinstance(op, ops.Select):
        index = op.index
        return Dense(first.weight[index], first.bias[index], first.weight_size[index], first.bias_size[index])
    if isinstance(op, ops.Scale):
        size = np.abs(op.scale)
        weight, bias = op.scale[:, None] * first.weight, op.scale * first.bias + op.shift
        return Dense(weight, bias, size[:, None] * first.weight_size, size * first.bias_size + abs(op.shift))
    size = np.abs(op.weight)
    weight, bias = op.weight @ first.weight, op.weight @ first.bias + op.bias
    return Dense(weight, bias, size @ first.weight_size, size @ first.bias_size + abs(op.bias))


def activation_ends(run: Sequence[Node]) -> list[int]:
    """For each node that is not affine, how many nodes there are up to and including it."""
    return [at + 1 for at, node in enumerate(run) if isinstance(node.op, ops.Activation | ops.Grouped)]
