"""The array functions that evaluation needs, for numpy. `runtime.differentiable` has torch's."""

from typing import Any

import numpy as np


class NumpyBackend:
    """Anything not defined here is numpy's function of the same name."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    atan = staticmethod(np.arctan)

    def constant(self, value: Any) -> Any:
        return np.asarray(value)

    def indicator(self, test: Any) -> Any:
        return test.astype(np.float64)

    def relu(self, x: Any) -> Any:
        return np.maximum(x, 0)

    def sigmoid(self, x: Any) -> Any:
        return np.exp(-np.logaddexp(0, -x))

    def softplus(self, x: Any) -> Any:
        return np.logaddexp(0, x)

    def erf(self, x: Any) -> Any:
        from scipy.special import erf

        return erf(x)

    def logsumexp(self, x: Any, axis: int) -> Any:
        top = np.max(x, axis, keepdims=True)
        top = np.where(np.isfinite(top), top, 0)
        return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)

    def softmax(self, x: Any, axis: int) -> Any:
        weights = np.exp(x - np.max(x, axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)


NUMPY = NumpyBackend()
