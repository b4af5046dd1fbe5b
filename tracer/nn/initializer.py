"""Ways to fill a new parameter. They draw with NumPy, so building a model compiles nothing."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from tracer.core.dtypes import DType
from tracer.core.errors import located
from tracer.core.modes import require_python
from tracer.core.random import host_generator
from tracer.core.tensor import Tensor

__all__ = [
    "Assign",
    "Bilinear",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "Orthogonal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
    "calculate_gain",
    "set_global_initializer",
]

_Shape = tuple[int, ...]
_GAINS = {"sigmoid": 1.0, "linear": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4} | {
    f"conv{n}d{suffix}": 1.0 for n in (1, 2, 3) for suffix in ("", "_transpose")
}


class Initializer:
    """Fills a parameter in place when called on it. A subclass of your own overrides `forward`."""

    def __call__(self, param: Tensor, block: None = None) -> None:
        self.forward(param, block)

    def forward(self, param: Tensor, block: None = None) -> None:
        param.set_value(self._draw(tuple(param.shape), param.dtype))

    def _shape_for(self, shape: _Shape) -> _Shape:
        """That of a new parameter for which `shape` is asked."""
        return shape

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        """A new array of this shape, to be stored as `dtype`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(param, block).")


class Constant(Initializer):
    """`value` everywhere."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        return np.full(shape, self._value, dtype)


class Assign(Initializer):
    """A copy of an array, a list or a tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = np.array(value)

    def _fits(self, shape: _Shape) -> bool:
        forms = ((self._value.size,), tuple(size for size in shape if size != 1))
        return self._value.size == math.prod(shape) and self._value.squeeze().shape in forms

    def _shape_for(self, shape: _Shape) -> _Shape:
        if self._fits(shape):
            return shape
        own = self._value.shape
        message = (
            f"As in Paddle, a parameter of {list(shape)} takes its value's shape, {list(own)}."
        )
        warnings.warn(located(message), stacklevel=1)
        return own

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        if not self._fits(shape):
            raise ValueError(
                f"Assign: the value has shape {list(self._value.shape)}, "
                f"but the parameter has shape {list(shape)}."
            )
        return self._value.reshape(shape).copy()


class Normal(Initializer):
    """Draws from N(mean, std²)."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        self._mean, self._std = mean, std

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        return _normal(shape, dtype, self._mean, self._std)


class TruncatedNormal(Initializer):
    """Draws from N(mean, std²) restricted to [a, b]. The bounds are not scaled by `std`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        if not (a < b and std > 0):
            raise ValueError(f"TruncatedNormal needs a < b and std > 0, not {a=}, {b=}, {std=}.")
        self._mean, self._std, self._low, self._high = mean, std, a, b

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        low, high = ((x - self._mean) / self._std for x in (self._low, self._high))
        values = np.empty(math.prod(shape))
        filled = 0
        while filled < values.size:
            kept = _standard_normal_within(low, high, values.size - filled)
            values[filled : filled + kept.size] = kept
            filled += kept.size
        return (values * self._std + self._mean).reshape(shape)


class Uniform(Initializer):
    """Draws evenly from [low, high)."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if low > high:
            raise ValueError(f"Uniform needs low <= high, not {low=}, {high=}.")
        self._low, self._high = low, high

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        return _uniform(shape, dtype, self._low, self._high)


class Orthogonal(Initializer):
    """`gain` times a random matrix [first axis, the rest] with orthonormal rows or columns."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        if len(shape) < 2:
            raise ValueError(f"Orthogonal needs at least two axes, not the shape {list(shape)}.")
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(_normal((max(rows, columns), min(rows, columns)), dtype, 0.0, 1.0))
        q = q * np.where(np.diag(r) < 0, -self._gain, self._gain)  # QR's signs are not random
        return np.reshape(q.T if rows < columns else q, shape)


class Bilinear(Initializer):
    """Square filters with which a transposed convolution enlarges an image bilinearly.

    For a factor f, give it a stride of f and a kernel of 2 * f - f % 2.
    """

    def __init__(self) -> None:
        super().__init__()

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"Bilinear needs square 2-D filters, not the shape {list(shape)}.")
        factor = (shape[3] + 1) // 2
        slope = 1 - np.abs(np.arange(shape[3]) - (2 * factor - 1 - factor % 2) / 2) / factor
        return np.broadcast_to(np.outer(slope, slope), shape).copy()


class _Xavier(Initializer):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _std(self, shape: _Shape) -> float:
        fan_in, fan_out = _fans(shape)
        total = (self._fan_in or fan_in) + (self._fan_out or fan_out)
        return self._gain * math.sqrt(2 / (total or 1))


class XavierNormal(_Xavier):
    """Normal, with std = gain * sqrt(2 / (fan_in + fan_out))."""

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        return _normal(shape, dtype, 0.0, self._std(shape))


class XavierUniform(_Xavier):
    """Uniform within ± gain * sqrt(6 / (fan_in + fan_out)). The default for weights."""

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        limit = math.sqrt(3) * self._std(shape)
        return _uniform(shape, dtype, -limit, limit)


class _Kaiming(Initializer):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        if mode not in ("fan_in", "fan_out"):
            raise ValueError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}.")
        if mode == "fan_out" and fan_in is not None:
            raise ValueError("fan_in has no use with mode='fan_out': leave one of them out.")
        self._fan_in, self._mode = fan_in, mode
        self._gain = calculate_gain(nonlinearity, negative_slope)

    def _std(self, shape: _Shape) -> float:
        return self._gain / math.sqrt(self._fan_in or _fans(shape)[self._mode == "fan_out"] or 1)


class KaimingNormal(_Kaiming):
    """Normal, with std = gain / sqrt(fan)."""

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        return _normal(shape, dtype, 0.0, self._std(shape))


class KaimingUniform(_Kaiming):
    """Uniform within ± gain * sqrt(3 / fan)."""

    def _draw(self, shape: _Shape, dtype: DType) -> np.ndarray:
        limit = math.sqrt(3) * self._std(shape)
        return _uniform(shape, dtype, -limit, limit)


global_initializers: list[Initializer | None] = [None, None]  # of weights, and of biases


def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Fill later parameters with these, unless their ParamAttr has an initializer.

    They replace each layer's own default, a norm's ones too. None brings that back.
    """
    require_python("the global initializer is set")
    for given in (weight_init, bias_init):
        if not isinstance(given, Initializer | None):
            raise TypeError(located(f"Expected an initializer or None, not {given!r}."))
    global_initializers[:] = weight_init, bias_init


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps variance through `nonlinearity`; `param` is leaky_relu's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"No gain is known for {nonlinearity!r}. Use one of: {known}.")
    return _GAINS[nonlinearity]


def _fans(shape: _Shape) -> tuple[int, int]:
    """Inputs and outputs per unit. A matrix is [in, out]; a filter is [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


def _precision(dtype: DType) -> Any:
    return np.float64 if dtype == np.float64 else np.float32


def _normal(shape: _Shape, dtype: DType, mean: float, std: float) -> np.ndarray:
    values: np.ndarray = host_generator().standard_normal(shape, _precision(dtype))
    values *= float(std)
    if mean:
        values += float(mean)
    return values


def _uniform(shape: _Shape, dtype: DType, low: float, high: float) -> np.ndarray:
    values: np.ndarray = host_generator().random(shape, _precision(dtype))
    values *= float(high - low)
    values += float(low)
    return values


def _standard_normal_within(low: float, high: float, tries: int) -> np.ndarray:
    """Rejection sampling, with a proposal that suits the interval (Robert, 1995)."""
    if high < 0:
        return -_standard_normal_within(-high, -low, tries)
    generator, nearest = host_generator(), max(low, 0.0)
    if high - low < 2 / max(nearest, 1):
        values = generator.uniform(low, high, tries)
        values = values[generator.random(tries) < np.exp((nearest**2 - values**2) / 2)]
    elif low > 1:
        values = low + generator.exponential(1 / low, tries)
        values = values[generator.random(tries) < np.exp(-((values - low) ** 2) / 2)]
    else:
        values = generator.standard_normal(tries)
    kept: np.ndarray = values[(values >= low) & (values <= high)]
    return kept
