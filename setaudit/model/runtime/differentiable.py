"""A torch backend for `net.evaluate`, for searches that need gradients."""

from typing import Any

import numpy as np

from setaudit.errors import require


class TorchBackend:
    """Evaluates exactly. With `softness > 0`, gradients are those of a smoothed network.

    ReLU and max have zero gradient almost everywhere that a search needs to go. Softening replaces their
    gradients by a sigmoid and a softmax whose temperature is `softness` times the spread of the argument.
    Rounding passes its gradient straight through. Anything not defined here is torch's function.
    """

    def __init__(self, softness: float = 0.0, dtype: str = "float64") -> None:
        self.torch = require("torch", "torch", "A gradient search")
        self.softness = softness
        self.dtype = getattr(self.torch, dtype)
        self._constants: dict[int, tuple[Any, Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.torch, name)

    def constant(self, value: Any) -> Any:
        """`value` as a tensor. Large arrays are converted once."""
        if id(value) in self._constants:
            return self._constants[id(value)][1]
        tensor = self.torch.from_numpy(np.array(value))
        tensor = tensor.to(self.dtype) if tensor.is_floating_point() else tensor
        if tensor.ndim == 2 and min(tensor.shape) > 1:
            self._constants[id(value)] = (value, tensor)
        return tensor

    def indicator(self, test: Any) -> Any:
        return test.to(self.dtype)

    def relu(self, x: Any) -> Any:
        if not self.softness:
            return self.torch.relu(x)
        temperature = self._temperature(x, -1)
        return _with_gradient(self.torch.relu(x), temperature * self.softplus(x / temperature))

    def amax(self, x: Any, axis: int) -> Any:
        if not self.softness:
            return x.max(axis).values
        temperature = self._temperature(x, axis)
        smooth = temperature.squeeze(axis) * self.torch.logsumexp(x / temperature, axis)
        return _with_gradient(x.amax(axis), smooth)

    def softplus(self, x: Any) -> Any:
        return self.torch.nn.functional.softplus(x, threshold=40)

    def sqrt(self, x: Any) -> Any:
        """The square root, with gradient 0 in place of infinity at 0."""
        zero = x == 0
        return self.torch.where(zero, 0.0, self.torch.where(zero, 1.0, x).sqrt())

    def power(self, x: Any, exponent: Any) -> Any:
        return self.sqrt(x) if bool((exponent == 0.5).all()) else x**exponent

    def sort(self, x: Any, axis: int) -> Any:
        return x.sort(axis).values

    def round(self, x: Any) -> Any:
        return _with_gradient(x.round(), x)

    def floor(self, x: Any) -> Any:
        return _with_gradient(x.floor(), x)

    def trunc(self, x: Any) -> Any:
        return _with_gradient(x.trunc(), x)

    def _temperature(self, x: Any, axis: int) -> Any:
        x = x.detach()
        deviation = (x - x.mean(axis, keepdim=True)).abs().mean(axis, keepdim=True)
        return self.softness * (deviation + 0.01 * x.abs().mean(axis, keepdim=True)) + 1e-12


def _with_gradient(value: Any, surrogate: Any) -> Any:
    return value.detach() + (surrogate - surrogate.detach())
