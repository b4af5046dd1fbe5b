"""Functions that ONNX lacks, or that ONNX Runtime has only for float32.

Those are computed in float64, from formulas in Abramowitz and Stegun's handbook ("A&S").
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri

from tracer.onnx.nodes import PRIMITIVES, common, mapped, rule

Function = Callable[[Array], Array]

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # B2, B4, ...
_SHIFT = 10  # of an argument, to where Stirling's series has all the digits
_TAIL = 2.0  # from here on the continued fraction for erfc is the better


def _in_float64(name: str, op: str | None = None) -> Callable[[Function], Function]:
    """The rule for `name`. Narrower floats use ONNX's `op`, if there is one."""

    def register(function: Function) -> Function:
        def apply(x: Array, **_: Any) -> Array:
            if op is not None and x.dtype != np.float64:
                return mapped(op, common(x))
            return function(x.astype(np.float64))

        PRIMITIVES[name] = apply
        return function

    return register


@rule(PRIMITIVES, "log1p")
def _log1p(x: Array, **_: Any) -> Array:
    """Kahan's: the factor makes up for what rounding took from 1 + x."""
    x = x.astype(jnp.promote_types(x.dtype, np.float32))
    u = 1 + x
    return jnp.where((u == 1) | (u == np.inf), x, jnp.log(u) * (x / (u - 1)))


@rule(PRIMITIVES, "expm1")
def _expm1(x: Array, **_: Any) -> Array:
    x = x.astype(jnp.promote_types(x.dtype, np.float32))
    return jnp.where(abs(x) < 0.5, jnp.tanh(x / 2) * (jnp.exp(x) + 1), jnp.exp(x) - 1)


PRIMITIVES["exp2"] = lambda x, **_: lax.pow(jnp.full_like(x, 2), x)
_in_float64("cbrt")(lambda x: lax.sign(x) * abs(x) ** (1 / 3))
_in_float64("tan", "Tan")(lambda x: jnp.sin(x) / jnp.cos(x))
_in_float64("sinh", "Sinh")(lambda x: jnp.tanh(x) * jnp.cosh(x))
_in_float64("cosh", "Cosh")(lambda x: jnp.exp(x - math.log(2)) + jnp.exp(-x - math.log(2)))
_in_float64("asin", "Asin")(lambda x: jnp.arctan2(x, jnp.sqrt((1 - x) * (1 + x))))
_in_float64("acos", "Acos")(lambda x: jnp.arctan2(jnp.sqrt((1 - x) * (1 + x)), x))
_in_float64("atanh", "Atanh")(lambda x: (jnp.log1p(x) - jnp.log1p(-x)) / 2)


@_in_float64("asinh", "Asinh")
def _asinh(x: Array) -> Array:
    size = abs(x)
    near = jnp.log1p(size + size * size / (1 + jnp.sqrt(1 + size * size)))
    return lax.sign(x) * jnp.where(size < 1e100, near, jnp.log(size) + math.log(2))


@_in_float64("acosh", "Acosh")
def _acosh(x: Array) -> Array:
    near = jnp.log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1))
    return jnp.where(x < 1e100, near, jnp.log(x) + math.log(2))


@_in_float64("atan", "Atan")
def _atan(x: Array) -> Array:
    """The angle in float32, and the small one that is left, which equals its tangent."""
    guess = jnp.arctan(x.astype(np.float32)).astype(np.float64)
    x, sin, cos = jnp.clip(x, -1e100, 1e100), jnp.sin(guess), jnp.cos(guess)
    return guess + (x * cos - sin) / (cos + x * sin)


@rule(PRIMITIVES, "atan2")
def _atan2(y: Array, x: Array) -> Array:
    y, x = (each.astype(jnp.promote_types(x.dtype, np.float32)) for each in (y, x))
    is_left, is_below = ((each < 0) | (1 / each < 0) for each in (x, y))
    angle = jnp.arctan(jnp.where(abs(x) == abs(y), x != 0, abs(y / x)))
    angle = jnp.where(is_left, np.pi - angle, angle)
    return jnp.where(is_below, -angle, angle)


def _erf_near_zero(x: Array) -> Array:
    """A&S 7.1.6."""
    total = jnp.ones_like(x)
    for n in range(32, 0, -1):
        total = 1 + total * (x * x) * (2 / (2 * n + 1))
    return total * x * jnp.exp(-x * x) * (2 / math.sqrt(math.pi))


def _erfc_of_tail(x: Array) -> Array:
    """A&S 7.1.14."""
    fraction = x
    for n in range(60, 0, -1):
        fraction = x + (n / 2) / fraction
    return jnp.exp(-x * x) / fraction / math.sqrt(math.pi)


@_in_float64("erf", "Erf")
def _erf(x: Array) -> Array:
    return jnp.where(abs(x) < _TAIL, _erf_near_zero(x), lax.sign(x) * (1 - _erfc_of_tail(abs(x))))


@rule(PRIMITIVES, "erfc")
def _erfc(x: Array, **_: Any) -> Array:
    wide = x.astype(jnp.promote_types(x.dtype, np.float32))
    return jnp.where(wide < _TAIL, 1 - lax.erf(wide), _erfc_of_tail(wide))


@_in_float64("erf_inv")
def _erf_inv(x: Array) -> Array:
    near = math.sqrt(math.pi) / 2 * x * (1 + math.pi / 12 * x * x)
    far = -lax.sign(x) * ndtri((1 - abs(x)) / 2) / math.sqrt(2)
    return jnp.where(abs(x) < 1e-4, near, far)


def _reflected(x: Array) -> tuple[Array, Array, list[Array]]:
    """`x` or `1 - x`, whichever is larger, plus `_SHIFT`; a small angle; the numbers passed."""
    start = jnp.maximum(x, 1 - x)
    return start + _SHIFT, np.pi * (x - jnp.round(x)), [start + i for i in range(_SHIFT)]


@_in_float64("lgamma")
def _lgamma(x: Array) -> Array:
    """A&S 6.1.40, and 6.1.17 below one half."""
    z, angle, passed = _reflected(x)
    series = sum(b / (2 * n * (2 * n - 1)) / z ** (2 * n - 1) for n, b in enumerate(_BERNOULLI, 1))
    y = (z - 0.5) * jnp.log(z) - z + math.log(2 * math.pi) / 2 + series
    y -= functools.reduce(jnp.add, map(jnp.log, passed))
    y = jnp.where(x < 0.5, jnp.log(np.pi / abs(jnp.sin(angle))) - y, y)
    return jnp.where(abs(x) == np.inf, np.inf, jnp.where((x == 1) | (x == 2), 0, y))


@_in_float64("digamma")
def _digamma(x: Array) -> Array:
    """A&S 6.3.18, and 6.3.7 below one half."""
    z, angle, passed = _reflected(x)
    series = sum(b / (2 * n) / z ** (2 * n) for n, b in enumerate(_BERNOULLI, 1))
    y = jnp.log(z) - 0.5 / z - series - sum(1 / each for each in passed)
    pole = jnp.where(x == 0, -1 / x, np.nan) if jax.__version_info__ >= (0, 12) else np.nan
    return jnp.where(x < 0.5, jnp.where(angle == 0, pole, y - np.pi / jnp.tan(angle)), y)


# From JAX 0.12 on, these are primitives.

PRIMITIVES["log2"] = lambda x, **_: jnp.log(x) / np.log(2).astype(x.dtype)
PRIMITIVES["one_minus_square"] = lambda x: (1 - x) * (1 + x)
PRIMITIVES["fmuladd"] = lambda x, y, z: x * y + z
_in_float64("cospi")(lambda x: jnp.sin(np.pi * (0.5 - abs(x - 2 * jnp.round(x / 2)))))
_in_float64("sinpi")(lambda x: jnp.sin(np.pi * (x - jnp.round(x))) * (1 - 2 * (jnp.round(x) % 2)))


@rule(PRIMITIVES, "polynomial")
def _polynomial(x: Array, *coefficients: Array, **_: Any) -> Array:
    *lower, total = jnp.broadcast_arrays(x, *coefficients)[1:]
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total
