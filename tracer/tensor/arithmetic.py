"""Arithmetic on several operands, with broadcasting. Any but the first may be a Python number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check, is_within
from tracer.core.dtypes import is_floating, is_inexact
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OPS, Rowwise
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor import elementwise, reduction
from tracer.tensor.arguments import Operand, floating, keywords, op, promoted
from tracer.tensor.declarations import public
from tracer.tensor.manipulation import MAX_PIECES, in_groups
from tracer_ops.exact import opaque, quotient


def binary(
    name: str,
    kernel: Callable[[jax.Array, jax.Array], jax.Array],
    ragged: Rowwise = "rowwise",
    **traits: Any,
) -> Callable[..., Tensor]:
    """Register `kernel` as an op whose two operands are first brought to one dtype."""
    return op(name, ragged=ragged, **traits)(lambda x, y: kernel(*promoted(x, y)))


def _power(x: jax.Array, y: jax.Array) -> jax.Array:
    if is_inexact(x.dtype):
        base = jnp.where((x == 0) & (y == 0), 1, x)  # or the gradient would be 0 * inf
        return opaque(base**y)
    return jnp.where(y >= 0, x**y, jnp.where(jnp.abs(x) == 1, x ** (y & 1), 0))


def _divide(x: jax.Array, y: jax.Array) -> jax.Array:
    x, y = floating(x), floating(y)
    if x.dtype == np.float16:  # the gradient multiplies by a reciprocal, which it may not hold
        return quotient(x.astype(np.float32), y.astype(np.float32)).astype(x.dtype)
    return quotient(x, y)


def _divide_to_zero(x: jax.Array, y: jax.Array) -> jax.Array:
    return (
        jnp.trunc(quotient(x, y))
        if is_floating(x.dtype)
        else jax.lax.div(*jnp.broadcast_arrays(x, y))
    )


# These are the operators themselves, with no Python between the user and dispatch.
plus = binary("add", jnp.add, ragged="linear", bounds=range_rules.add, complex=True)
minus = binary("subtract", jnp.subtract, ragged="linear", bounds=range_rules.subtract, complex=True)
times = binary(
    "multiply", jnp.multiply, ragged="bilinear", bounds=range_rules.multiply, complex=True
)
over = binary("divide", _divide, complex=True)
_floor_divide = binary(
    "floor_divide", jnp.floor_divide, differentiable=False, bounds=range_rules.quotient
)
_trunc_divide = binary(
    "trunc_divide", _divide_to_zero, differentiable=False, bounds=range_rules.quotient
)
_remainder = binary("remainder", jnp.remainder, bounds=range_rules.remainder)
_pow = binary("pow", _power, amp="full", complex=True)
_maximum = binary("maximum", jnp.maximum, bounds=range_rules.maximum)
_minimum = binary("minimum", jnp.minimum, bounds=range_rules.minimum)
_atan2 = binary("atan2", lambda x, y: jnp.arctan2(floating(x), floating(y)))
_logaddexp = binary("logaddexp", lambda x, y: jnp.logaddexp(floating(x), floating(y)))
_heaviside = binary("heaviside", lambda x, y: jnp.where(x == 0, y, (x > 0).astype(x.dtype)))


def _scaled(y: Operand, alpha: float) -> Operand:
    return y if type(alpha) is int and alpha == 1 else times(y, alpha)


@public(Tensor, Ragged, in_place=True)
@keywords
def add(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x + alpha * y`."""
    return plus(x, _scaled(y, alpha))


@public(Tensor, Ragged, aliases=["sub"], in_place=True)
@keywords
def subtract(x: Tensor, y: Operand, name: str | None = None, *, alpha: float = 1) -> Tensor:
    """`x - alpha * y`."""
    return minus(x, _scaled(y, alpha))


@public(Tensor, Ragged, aliases=["mul"], in_place=True)
@keywords
def multiply(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x * y`."""
    return times(x, y)


def _whole_division(apply: Callable[..., Tensor], x: Operand, y: Operand) -> Tensor:
    """XLA gives an arbitrary number for an integer divided by zero, so look for one."""
    result = apply(x, y)
    if is_floating(result.dtype) or is_within(y, 1, math.inf):
        return result
    ok = y != 0 if isinstance(y, int) else reduction.all(y)
    if ok is not True:
        check(ok, ZeroDivisionError(located("An integer tensor is divided by zero.")))
    return result


@public(Tensor, Ragged, aliases=["div"], in_place=True)
@keywords
def divide(
    x: Tensor, y: Operand, name: str | None = None, *, rounding_mode: str | None = None
) -> Tensor:
    """`x / y`: a float, unless `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is None:
        return over(x, y)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(located(f"rounding_mode is 'floor' or 'trunc', not {rounding_mode!r}."))
    return _whole_division(_floor_divide if rounding_mode == "floor" else _trunc_divide, x, y)


@public(Tensor, Ragged, in_place=True)
@keywords
def floor_divide(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x // y`, rounded down as in Python. It has no gradient."""
    return _whole_division(_floor_divide, x, y)


@public(Tensor, Ragged, aliases=["mod", "floor_mod"], in_place=True)
@keywords
def remainder(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x % y`, with the sign of `y` as in Python."""
    return _whole_division(_remainder, x, y)


@op("cube", ragged="rowwise", amp="full", complex=True)
def _cube(x: jax.Array) -> jax.Array:
    return x**3


@public(Tensor, Ragged, in_place=True)
@keywords
def pow(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`x ** y`."""
    # A general power is 30 times slower than these, but it compiles once for all exponents.
    if (type(y) is int or type(y) is float) and y in (2, 3) and is_inexact(x.dtype):
        return elementwise.square(x) if y == 2 else _cube(x)
    return _pow(x, y)


@public(Tensor, Ragged)
@keywords
def maximum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The larger of each pair. NaN wins, and a tie shares the gradient."""
    return _maximum(x, y)


@public(Tensor, Ragged)
@keywords
def minimum(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The smaller of each pair. NaN wins, and a tie shares the gradient."""
    return _minimum(x, y)


@public(Tensor, Ragged)
@keywords
def atan2(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """The inverse tangent of `x / y`, in the right quadrant."""
    return _atan2(x, y)


@public(Tensor, Ragged)
@keywords
def logaddexp(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """`log(exp(x) + exp(y))`, with no overflow."""
    return _logaddexp(x, y)


@public(Tensor, Ragged)
@keywords
def heaviside(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """1 where `x` is positive, `y` where it is 0, and 0 elsewhere."""
    return _heaviside(x, y)


@op("scale", ragged="rowwise", bounds=range_rules.scale)
def _scale(
    x: jax.Array, factor: jax.Array, bias: jax.Array, *, bias_after: bool, act: str | None
) -> jax.Array:
    factor, bias = jnp.reshape(factor, ()).astype(x.dtype), bias.astype(x.dtype)
    result = x * factor + bias if bias_after else (x + bias) * factor
    return result if act is None else OPS[act].function(result)


@public(Tensor, Ragged, in_place=True)
@keywords
def scale(
    x: Tensor,
    scale: Operand = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`x * scale + bias`, or `(x + bias) * scale`, in the dtype of `x`; then the activation."""
    if act not in (None, "relu", "sigmoid", "tanh"):
        raise ValueError(located(f"scale: act is 'relu', 'sigmoid' or 'tanh', not {act!r}."))
    return _scale(x, scale, bias, bias_after=bool(bias_after_scale), act=act)


@op("clip", ragged="rowwise", bounds=range_rules.clip)
def _clip(x: jax.Array, low: jax.Array | None, high: jax.Array | None) -> jax.Array:
    for bound, beyond in ((low, jnp.less), (high, jnp.greater)):
        if bound is not None:
            bound = bound.reshape(()) if bound.size == 1 else bound
            if not is_floating(x.dtype) and not is_floating(bound.dtype):
                limits = np.iinfo(x.dtype)  # a bound that the dtype cannot hold must not wrap
                if bound.dtype != x.dtype:
                    most = min(limits.max, 2**63 - 1)
                    bound = jnp.clip(bound.astype(int), limits.min, most).astype(x.dtype)
            x, bound = promoted(x, bound)
            x = jnp.where(beyond(x, bound), bound, x)
    return x


@public(Tensor, Ragged, aliases=["clamp"], in_place=True)
@keywords
def clip(x: Tensor, min: Operand = None, max: Operand = None, name: str | None = None) -> Tensor:
    """`x` kept within [min, max]. The gradient passes at the bounds too."""
    if isinstance(min, int | float) and isinstance(max, int | float):
        ordered = min <= max
        if ordered is not True:
            check(ordered, ValueError(located("clip: min must not be greater than max.")))
    return _clip(x, min, max)


@op("lerp", ragged="rowwise", floats=1)
def _lerp(x: jax.Array, y: jax.Array, weight: jax.Array) -> jax.Array:
    x, y, weight = promoted(x, y, weight)
    return jnp.where(jnp.abs(weight) < 0.5, x + weight * (y - x), y - (y - x) * (1 - weight))


@public(Tensor, Ragged, in_place=True)
@keywords
def lerp(x: Tensor, y: Tensor, weight: Operand, name: str | None = None) -> Tensor:
    """`x + weight * (y - x)`."""
    return _lerp(x, y, weight)


@op("add_n", ragged="rowwise", bounds=range_rules.add, complex=True)
def _add_n(*terms: jax.Array) -> jax.Array:
    if len({term.shape or (1,) for term in terms}) != 1:  # losses are often a mix of [] and [1]
        raise ValueError("it needs one or more tensors of the same shape")
    return functools.reduce(jnp.add, terms)


@public(Tensor, Ragged)
def add_n(inputs: Tensor | Sequence[Tensor], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    terms: Any = inputs if isinstance(inputs, list | tuple) else [inputs]
    while len(terms) > MAX_PIECES:
        terms = in_groups(lambda group: _add_n(*group), terms)
    return _add_n(*terms)
