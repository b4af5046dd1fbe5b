"""Activation functions as layers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.nn import functional as F
from tracer.nn.functional.arguments import Rows, one_of
from tracer.nn.initializer import Constant
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr

_NAMES = (
    *("relu", "relu6", "leaky_relu", "elu", "gelu", "silu", "swish", "mish", "sigmoid", "tanh"),
    *("log_sigmoid", "softplus", "hardswish", "hardsigmoid", "softmax", "log_softmax"),
)


class _Plain(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()


class ReLU(_Plain):
    """max(x, 0)."""

    def forward(self, x: Rows) -> Rows:
        return F.relu(x)


class ReLU6(_Plain):
    """min(max(x, 0), 6)."""

    def forward(self, x: Rows) -> Rows:
        return F.relu6(x)


class Swish(_Plain):
    """x * sigmoid(x)."""

    def forward(self, x: Rows) -> Rows:
        return F.swish(x)


class Mish(_Plain):
    """x * tanh(softplus(x))."""

    def forward(self, x: Rows) -> Rows:
        return F.mish(x)


class Sigmoid(_Plain):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Rows) -> Rows:
        return F.sigmoid(x)


class Tanh(_Plain):
    """The hyperbolic tangent."""

    def forward(self, x: Rows) -> Rows:
        return F.tanh(x)


class Hardswish(_Plain):
    """x * relu6(x + 3) / 6."""

    def forward(self, x: Rows) -> Rows:
        return F.hardswish(x)


class Hardsigmoid(_Plain):
    """x / 6 + 1 / 2, clipped to [0, 1]."""

    def forward(self, x: Rows) -> Rows:
        return F.hardsigmoid(x)


class LeakyReLU(Layer):
    """Keeps positive entries and scales the rest by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__()
        self._negative_slope = negative_slope

    def forward(self, x: Rows) -> Rows:
        return F.leaky_relu(x, self._negative_slope)


class ELU(Layer):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__()
        self._alpha = alpha

    def forward(self, x: Rows) -> Rows:
        return F.elu(x, self._alpha)


class GELU(Layer):
    """x * Φ(x). With `approximate` True or "tanh", Φ is estimated through tanh."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__()
        self._approximate = approximate

    def forward(self, x: Rows) -> Rows:
        return F.gelu(x, self._approximate)


class Silu(Layer):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__()
        self._inplace = inplace

    def forward(self, x: Rows) -> Rows:
        return F.silu(x, self._inplace)


class Softplus(Layer):
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__()
        self._beta = beta
        self._threshold = threshold

    def forward(self, x: Rows) -> Rows:
        return F.softplus(x, self._beta, self._threshold)


class Softmax(Layer):
    """exp(x), scaled to add up to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Rows) -> Rows:
        return F.softmax(x, self._axis)


class LogSoftmax(Layer):
    """log(softmax(x)), without overflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__()
        self._axis = axis

    def forward(self, x: Rows) -> Rows:
        return F.log_softmax(x, self._axis)


class PReLU(Layer):
    """LeakyReLU with learned slopes: one in all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._data_format = data_format
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Rows) -> Rows:
        return F.prelu(x, self._weight, self._data_format)


def named_activation(name: str) -> Callable[..., Any]:
    """The function for a layer's argument such as `activation="gelu"`."""
    function: Callable[..., Any] = getattr(F, one_of(name, _NAMES, "The activation"))
    return function
