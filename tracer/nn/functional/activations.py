"""Activation functions. Each also takes a Ragged, and maps it row by row."""

from __future__ import annotations

import operator
import typing

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from tracer.core.checks import check
from tracer.core.dispatch import cast
from tracer.core.dtypes import DTypeLike, as_dtype
from tracer.core.errors import located
from tracer.core.random import as_key, next_seed
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import (
    Rows,
    SameKind,
    feature_axis,
    is_channel_last,
    one_of,
    op,
    widened,
)
from tracer.tensor import elementwise
from tracer.tensor.arguments import deliver, keywords
from tracer.tensor.inplace import in_place_form
from tracer_ops.exact import quotient

_sigmoid = typing.cast(SameKind, elementwise.sigmoid)
_tanh = typing.cast(SameKind, elementwise.tanh)


def _ramp(x: Array, low: ArrayLike, high: ArrayLike) -> Array:
    """Clip, with no gradient at the corners; `jnp.clip` gives half."""
    return jnp.where(x <= low, low, jnp.where(x >= high, high, x))


@op("relu", ragged="linear")
def _relu(x: Array) -> Array:
    return jax.nn.relu(x)


def relu(x: Rows, name: str | None = None) -> Rows:
    """max(x, 0)."""
    return _relu(x)


relu_ = in_place_form(relu, retypes=False)


@op("relu6", ragged="rowwise")
def _relu6(x: Array) -> Array:
    return _ramp(x, 0, 6)


def relu6(x: Rows, name: str | None = None) -> Rows:
    """min(max(x, 0), 6)."""
    return _relu6(x)


@op("leaky_relu", ragged="rowwise")
def _leaky_relu(x: Array, slope: Array) -> Array:
    return jnp.where(x >= 0, x, slope * x)


def leaky_relu(x: Rows, negative_slope: float = 0.01, name: str | None = None) -> Rows:
    """Keep positive entries and scale the rest by `negative_slope`."""
    return _leaky_relu(x, negative_slope)


@op("prelu", ragged="rowwise", weights=(1,), floats=1)
def _prelu(x: Array, slope: Array, *, axis: int) -> Array:
    if slope.ndim != 1 or (slope.size != 1 and (x.ndim < 2 or slope.size != x.shape[axis])):
        raise ValueError("the weight must hold one slope, or one for each channel.")
    shape = [slope.size if i == axis % x.ndim else 1 for i in range(x.ndim)]
    return jnp.where(x > 0, x, slope.reshape(shape).astype(x.dtype) * x)


def prelu(x: Rows, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Rows:
    """`leaky_relu` with a learned slope: one in all, or one for each channel."""
    return _prelu(x, weight, axis=-1 if is_channel_last(data_format) else 1)


@op("elu", ragged="rowwise")
def _elu(x: Array, alpha: Array) -> Array:
    return jax.nn.elu(x, alpha)


def elu(x: Rows, alpha: float = 1.0, name: str | None = None) -> Rows:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return _elu(x, alpha)


@op("selu", ragged="rowwise")
def _selu(x: Array, scale: Array, alpha: Array) -> Array:
    return scale * jax.nn.elu(x, alpha)


def selu(
    x: Rows,
    scale: float = 1.0507009873554805,
    alpha: float = 1.6732632423543772,
    name: str | None = None,
) -> Rows:
    """scale * elu(x, alpha)."""
    check((scale > 1) & (alpha >= 0), ValueError(located("selu needs scale > 1 and alpha >= 0.")))
    return _selu(x, scale, alpha)


@op("celu", ragged="rowwise")
def _celu(x: Array, alpha: Array) -> Array:
    return jnp.where(x > 0, x, alpha * jnp.expm1(jnp.where(x > 0, 0, x) / alpha))


def celu(x: Rows, alpha: float = 1.0, name: str | None = None) -> Rows:
    """x where it is positive, else alpha * (exp(x / alpha) - 1)."""
    check(alpha != 0, ZeroDivisionError(located("celu: alpha must not be 0.")))
    return _celu(x, alpha)


@op("hardtanh", ragged="rowwise")
def _hardtanh(x: Array, low: Array, high: Array) -> Array:
    return _ramp(x, low, high)


def hardtanh(x: Rows, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Rows:
    """x, clipped to [min, max]."""
    return _hardtanh(x, min, max)


@op("hardshrink", ragged="rowwise")
def _hardshrink(x: Array, threshold: Array) -> Array:
    return jnp.where(jnp.abs(x) < threshold, 0, x)


def hardshrink(x: Rows, threshold: float = 0.5, name: str | None = None) -> Rows:
    """0 where |x| is below `threshold`, else x."""
    return _hardshrink(x, threshold)


@op("softshrink", ragged="rowwise")
def _softshrink(x: Array, threshold: Array) -> Array:
    return jnp.where(jnp.abs(x) <= threshold, 0, x - jnp.sign(x) * threshold)


@keywords
def softshrink(x: Rows, threshold: float = 0.5, name: str | None = None) -> Rows:
    """x moved towards 0 by `threshold`, but not past it."""
    check(threshold >= 0, ValueError(located("softshrink: threshold must not be negative.")))
    return _softshrink(x, threshold)


@op("tanh_shrink", ragged="rowwise", amp="full")
def _tanhshrink(x: Array) -> Array:
    return x - jnp.tanh(x)


def tanhshrink(x: Rows, name: str | None = None) -> Rows:
    """x - tanh(x)."""
    return _tanhshrink(x)


@op("softsign", ragged="rowwise")
def _softsign(x: Array) -> Array:
    return jax.nn.soft_sign(x)


def softsign(x: Rows, name: str | None = None) -> Rows:
    """x / (1 + |x|)."""
    return _softsign(x)


@op("thresholded_relu", ragged="rowwise")
def _thresholded_relu(x: Array, threshold: Array, value: Array) -> Array:
    return jnp.where(x <= threshold, value, x)


def thresholded_relu(
    x: Rows, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Rows:
    """x where it is above `threshold`, else `value`."""
    return _thresholded_relu(x, threshold, value)


@op("maxout", ragged="rowwise")
def _maxout(x: Array, *, groups: int, axis: int) -> Array:
    if groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"{x.shape[axis]} channels do not split into runs of {groups}.")
    runs = x.reshape(*x.shape[:axis], x.shape[axis] // groups, groups, *x.shape[axis + 1 :])
    winners = jnp.argmax(runs, axis + 1, keepdims=True)
    return jnp.take_along_axis(runs, winners, axis + 1).squeeze(axis + 1)


def maxout(x: Rows, groups: int, axis: int = 1, name: str | None = None) -> Rows:
    """The largest of each run of `groups` channels along `axis`."""
    return _maxout(x, groups=operator.index(groups), axis=feature_axis(x, axis, "maxout"))


@op("gelu", ragged="rowwise")
def _gelu(x: Array, *, approximate: bool) -> Array:
    if approximate:
        return jax.nn.gelu(x, approximate=True)
    # jax.nn.gelu goes through erfc, which XLA expands into a far longer polynomial.
    return 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5))


def gelu(x: Rows, approximate: bool | str = False, name: str | None = None) -> Rows:
    """x * Φ(x). With `approximate` True or "tanh", Φ is estimated through tanh."""
    one_of(approximate, (False, True, "none", "tanh"), "gelu: approximate")
    return _gelu(x, approximate=approximate in (True, "tanh"))


@op("silu", ragged="rowwise")
def _silu(x: Array) -> Array:
    return jax.nn.silu(x)


@keywords
def silu(x: Rows, inplace: bool = False, name: str | None = None) -> Rows:
    """x * sigmoid(x)."""
    return deliver(_silu(x), x if inplace and isinstance(x, Tensor) else None)


def swish(x: Rows, name: str | None = None) -> Rows:
    """x * sigmoid(x), the same as `silu`."""
    return _silu(x)


@op("mish", ragged="rowwise")
def _mish(x: Array) -> Array:
    return jax.nn.mish(x)


def mish(x: Rows, name: str | None = None) -> Rows:
    """x * tanh(softplus(x))."""
    return _mish(x)


def sigmoid(x: Rows, name: str | None = None, *, out: Tensor | None = None) -> Rows:
    """1 / (1 + exp(-x))."""
    return deliver(_sigmoid(x), out)


def tanh(x: Rows, name: str | None = None, *, out: Tensor | None = None) -> Rows:
    """The hyperbolic tangent."""
    return deliver(_tanh(x), out)


@op("log_sigmoid", ragged="rowwise", floats=1)
def _log_sigmoid(x: Array) -> Array:
    return jax.nn.log_sigmoid(x)


@keywords
def log_sigmoid(x: Rows, name: str | None = None) -> Rows:
    """log(sigmoid(x)), without overflow."""
    return _log_sigmoid(x)


@op("softplus", ragged="rowwise", amp="full")
def _softplus(x: Array, beta: Array, threshold: Array) -> Array:
    return jnp.where(beta * x > threshold, x, jax.nn.softplus(beta * x) / beta)


def softplus(x: Rows, beta: float = 1, threshold: float = 20, name: str | None = None) -> Rows:
    """log(1 + exp(beta * x)) / beta, or x itself where beta * x is above `threshold`."""
    return _softplus(x, beta, threshold)


@op("hardswish", ragged="rowwise")
def _hardswish(x: Array) -> Array:
    return x * quotient(_ramp(x + 3.0, 0, 6), 6)


def hardswish(x: Rows, name: str | None = None) -> Rows:
    """x * relu6(x + 3) / 6."""
    return _hardswish(x)


@op("hardsigmoid", ragged="rowwise", bounds=range_rules.unit)
def _hardsigmoid(x: Array, slope: Array, offset: Array) -> Array:
    return _ramp(slope * x + offset, 0, 1)


def hardsigmoid(
    x: Rows, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Rows:
    """slope * x + offset, clipped to [0, 1]."""
    return _hardsigmoid(x, slope, offset)


@op("softmax", ragged="rowwise", amp="full", bounds=range_rules.unit, floats=1)
def _softmax(x: Array, *, axis: int) -> Array:
    return jax.nn.softmax(jnp.atleast_1d(x), axis).reshape(x.shape)


@keywords
def softmax(
    x: Rows,
    axis: int = -1,
    dtype: DTypeLike = None,
    name: str | None = None,
    *,
    out: Tensor | None = None,
) -> Rows:
    """exp(x), scaled to add up to 1 along `axis`. `x` is cast to `dtype` first."""
    if dtype is not None:
        x = cast(x, dtype=as_dtype(dtype).name)
    return deliver(_softmax(x, axis=feature_axis(x, axis, "softmax")), out)


@op("log_softmax", ragged="rowwise", amp="full", floats=1)
def _log_softmax(x: Array, *, axis: int) -> Array:
    return jax.nn.log_softmax(jnp.atleast_1d(x), axis).reshape(x.shape)


@keywords
def log_softmax(x: Rows, axis: int = -1, dtype: DTypeLike = None, name: str | None = None) -> Rows:
    """log(softmax(x)), without overflow."""
    if dtype is not None:
        x = cast(x, dtype=as_dtype(dtype).name)
    return _log_softmax(x, axis=feature_axis(x, axis, "log_softmax"))


@op("glu", ragged="rowwise")
def _glu(x: Array, *, axis: int) -> Array:
    if x.shape[axis] % 2:
        raise ValueError(f"axis {axis} must have an even size.")
    return jax.nn.glu(x, axis)


@keywords
def glu(x: Rows, axis: int = -1, name: str | None = None) -> Rows:
    """a * sigmoid(b), where a and b are the two halves of `x` along `axis`."""
    return _glu(x, axis=feature_axis(x, axis, "glu"))


@op("swiglu", ragged="rowwise")
def _swiglu(x: Array, y: Array | None) -> Array:
    if y is None and (x.ndim == 0 or x.shape[-1] % 2):
        raise ValueError("the last axis must have an even size.")
    x, y = jnp.split(x, 2, -1) if y is None else (x, y)
    return jax.nn.silu(x) * y


def swiglu(x: Rows, y: Rows | None = None, name: str | None = None) -> Rows:
    """silu(x) * y. With no `y`, they are the two halves of `x` along its last axis."""
    return _swiglu(x, y)


@op("gumbel_softmax", ragged="rowwise")
def _gumbel_softmax(x: Array, temperature: Array, seed: Array, *, hard: bool, axis: int) -> Array:
    scores = jnp.atleast_1d(widened(x))
    scores += jax.random.gumbel(as_key(seed), scores.shape, scores.dtype)
    y = jax.nn.softmax(scores / temperature, axis)
    if hard:
        chosen = jax.nn.one_hot(scores.argmax(axis), y.shape[axis], dtype=y.dtype, axis=axis)
        y = chosen + (y - jax.lax.stop_gradient(y))
    return y.reshape(x.shape).astype(jnp.result_type(x, 1.0))


def gumbel_softmax(
    x: Rows, temperature: float = 1.0, hard: bool = False, axis: int = -1, name: str | None = None
) -> Rows:
    """softmax((x + Gumbel noise) / temperature). `hard` makes it one-hot but keeps the gradient."""
    check(temperature > 0, ValueError(located("gumbel_softmax: temperature must be above 0.")))
    axis = feature_axis(x, axis, "gumbel_softmax")
    return _gumbel_softmax(x, temperature, next_seed(), hard=bool(hard), axis=axis)
