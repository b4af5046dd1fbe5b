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
    *("selu", "celu", "hardtanh", "hardshrink", "softshrink", "tanhshrink", "softsign"),
)


class _Activation(Layer):
    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self._name = self.name = name  # Paddle's activations have one or the other


class ReLU(_Activation):
    """max(x, 0)."""

    def forward(self, x: Rows) -> Rows:
        return F.relu(x)


class ReLU6(_Activation):
    """min(max(x, 0), 6)."""

    def forward(self, x: Rows) -> Rows:
        return F.relu6(x)


class Swish(_Activation):
    """x * sigmoid(x)."""

    def forward(self, x: Rows) -> Rows:
        return F.swish(x)


class Mish(_Activation):
    """x * tanh(softplus(x))."""

    def forward(self, x: Rows) -> Rows:
        return F.mish(x)


class Sigmoid(_Activation):
    """1 / (1 + exp(-x))."""

    def forward(self, x: Rows) -> Rows:
        return F.sigmoid(x)


class Tanh(_Activation):
    """The hyperbolic tangent."""

    def forward(self, x: Rows) -> Rows:
        return F.tanh(x)


class Hardswish(_Activation):
    """x * relu6(x + 3) / 6."""

    def forward(self, x: Rows) -> Rows:
        return F.hardswish(x)


class Hardsigmoid(_Activation):
    """x / 6 + 1 / 2, clipped to [0, 1]."""

    def forward(self, x: Rows) -> Rows:
        return F.hardsigmoid(x)


class LeakyReLU(_Activation):
    """Keeps positive entries and scales the rest by `negative_slope`."""

    def __init__(self, negative_slope: float = 0.01, name: str | None = None) -> None:
        super().__init__(name)
        self._negative_slope = negative_slope

    def forward(self, x: Rows) -> Rows:
        return F.leaky_relu(x, self._negative_slope)


class ELU(_Activation):
    """x where it is positive, else alpha * (exp(x) - 1)."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._alpha = alpha

    def forward(self, x: Rows) -> Rows:
        return F.elu(x, self._alpha)


class GELU(_Activation):
    """x * Φ(x). With `approximate` True or "tanh", Φ is estimated through tanh."""

    def __init__(self, approximate: bool | str = False, name: str | None = None) -> None:
        super().__init__(name)
        self._approximate = approximate

    def forward(self, x: Rows) -> Rows:
        return F.gelu(x, self._approximate)


class Silu(_Activation):
    """x * sigmoid(x)."""

    def __init__(self, inplace: bool = False, name: str | None = None) -> None:
        super().__init__(name)
        self._inplace = inplace

    def forward(self, x: Rows) -> Rows:
        return F.silu(x, self._inplace)


class Softplus(_Activation):
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""

    def __init__(self, beta: float = 1, threshold: float = 20, name: str | None = None) -> None:
        super().__init__(name)
        self._beta = beta
        self._threshold = threshold

    def forward(self, x: Rows) -> Rows:
        return F.softplus(x, self._beta, self._threshold)


class Softmax(_Activation):
    """exp(x), scaled to add up to 1 along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._axis = axis

    def forward(self, x: Rows) -> Rows:
        return F.softmax(x, self._axis)


class LogSoftmax(_Activation):
    """log(softmax(x)), without overflow."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._axis = axis

    def forward(self, x: Rows) -> Rows:
        return F.log_softmax(x, self._axis)


class Softsign(_Activation):
    """x / (1 + |x|)."""

    def forward(self, x: Rows) -> Rows:
        return F.softsign(x)


class Tanhshrink(_Activation):
    """x - tanh(x)."""

    def forward(self, x: Rows) -> Rows:
        return F.tanhshrink(x)


class LogSigmoid(_Activation):
    """log(sigmoid(x)), without overflow."""

    def forward(self, x: Rows) -> Rows:
        return F.log_sigmoid(x)


class SELU(_Activation):
    """scale * elu(x, alpha)."""

    def __init__(
        self,
        scale: float = 1.0507009873554805,
        alpha: float = 1.6732632423543772,
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        self._scale, self._alpha = scale, alpha

    def forward(self, x: Rows) -> Rows:
        return F.selu(x, self._scale, self._alpha)


class CELU(_Activation):
    """x where it is positive, else alpha * (exp(x / alpha) - 1)."""

    def __init__(self, alpha: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._alpha = alpha

    def forward(self, x: Rows) -> Rows:
        return F.celu(x, self._alpha)


class GLU(_Activation):
    """a * sigmoid(b), where a and b are the two halves of the input along `axis`."""

    def __init__(self, axis: int = -1, name: str | None = None) -> None:
        super().__init__(name)
        self._axis = axis

    def forward(self, x: Rows) -> Rows:
        return F.glu(x, self._axis)


class Hardtanh(_Activation):
    """x, clipped to [min, max]."""

    def __init__(self, min: float = -1.0, max: float = 1.0, name: str | None = None) -> None:
        super().__init__(name)
        self._min, self._max = min, max

    def forward(self, x: Rows) -> Rows:
        return F.hardtanh(x, self._min, self._max)


class Hardshrink(_Activation):
    """0 where |x| is below `threshold`, else x."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(name)
        self._threshold = threshold

    def forward(self, x: Rows) -> Rows:
        return F.hardshrink(x, self._threshold)


class Softshrink(_Activation):
    """x moved towards 0 by `threshold`, but not past it."""

    def __init__(self, threshold: float = 0.5, name: str | None = None) -> None:
        super().__init__(name)
        self._threshold = threshold

    def forward(self, x: Rows) -> Rows:
        return F.softshrink(x, self._threshold)


class ThresholdedReLU(_Activation):
    """x where it is above `threshold`, else `value`."""

    def __init__(self, threshold: float = 1.0, value: float = 0.0, name: str | None = None) -> None:
        super().__init__(name)
        self._threshold, self._value = threshold, value

    def forward(self, x: Rows) -> Rows:
        return F.thresholded_relu(x, self._threshold, self._value)


class Maxout(_Activation):
    """The largest of each run of `groups` channels along `axis`."""

    def __init__(self, groups: int, axis: int = 1, name: str | None = None) -> None:
        super().__init__(name)
        self._groups, self._axis = groups, axis

    def forward(self, x: Rows) -> Rows:
        return F.maxout(x, self._groups, self._axis)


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
        self._num_parameters, self._init, self._weight_attr = num_parameters, init, weight_attr
        self._data_format, self._name = data_format, name
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, default_initializer=Constant(init)
        )

    def forward(self, x: Rows) -> Rows:
        return F.prelu(x, self._weight, self._data_format)


def named_activation(name: str) -> Callable[..., Any]:
    """The function for a layer's argument such as `activation="gelu"`."""
    function: Callable[..., Any] = getattr(F, one_of(name, _NAMES, "The activation"))
    return function
