"""Less common functions of one or two tensors, element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from tracer.core.dtypes import is_floating
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.tensor import logic
from tracer.tensor.arguments import Operand, deliver, floating, keywords, summable
from tracer.tensor.arithmetic import binary
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import magnitude, unary


def _on_floats(kernel: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: kernel(summable(floating(x))).astype(floating(x).dtype)


def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / jax.lax.stop_gradient(x), jax.lax.digamma(x))  # JAX gives NaN


def _fraction(x: Array) -> Array:
    return x - jnp.trunc(x)


deg2rad = unary("deg2rad", _on_floats(lambda x: x * (math.pi / 180)), "Degrees as radians.", False)
rad2deg = unary("rad2deg", _on_floats(lambda x: x * (180 / math.pi)), "Radians as degrees.", False)
digamma = unary("digamma", _on_floats(_digamma), "The derivative of `lgamma`.")
i0 = unary("i0", _on_floats(jnp.i0), "The modified Bessel function of the first kind and order 0.")
sinc = unary("sinc", _on_floats(jnp.sinc), "`sin(pi * x) / (pi * x)`, and 1 at 0.")
frac = unary("frac", _fraction, "`x - trunc(x)`.")
signbit = unary("signbit", jnp.signbit, "Which elements are negative, -0.0 included.", False)
isposinf = unary("isposinf", jnp.isposinf, "Which elements are `inf`.", False)
isneginf = unary("isneginf", jnp.isneginf, "Which elements are `-inf`.", False)


def _pairwise(
    title: str, kernel: Callable[[Array, Array], Array], doc: str, in_place: bool = True
) -> logic.Predicate:
    apply = binary(title, kernel)

    def function(x: Tensor, y: Operand, name: str | None = None) -> Tensor:
        return apply(x, y)

    function.__name__ = function.__qualname__ = title
    function.__doc__ = doc
    return public(Tensor, Ragged, in_place=in_place)(keywords(function))


def _copysign(x: Array, y: Array) -> Array:
    return jnp.where(jnp.signbit(y) if is_floating(y.dtype) else y < 0, -magnitude(x), magnitude(x))


def _hypot(x: Array, y: Array) -> Array:
    return jnp.hypot(floating(x), floating(y))


def _ignoring_nan(wins: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: jnp.where(wins(x, y) | jnp.isnan(y), x, y)


fmax = _pairwise("fmax", _ignoring_nan(jnp.greater_equal), "`maximum`, but NaN loses.", False)
fmin = _pairwise("fmin", _ignoring_nan(jnp.less_equal), "`minimum`, but NaN loses.", False)
copysign = _pairwise("copysign", _copysign, "The magnitude of `x` with the sign of `y`.")
hypot = _pairwise("hypot", _hypot, "`sqrt(x ** 2 + y ** 2)`, with no overflow.")
gcd = _pairwise("gcd", jnp.gcd, "The greatest common divisor of integers.")
lcm = _pairwise("lcm", jnp.lcm, "The least common multiple of integers.")

_logical_right_shift = binary(
    "logical_right_shift", lambda x, y: jax.lax.shift_right_logical(*jnp.broadcast_arrays(x, y))
)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_left_shift(
    x: Tensor,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x << y`. To the left, an arithmetic shift and a logical one are the same."""
    return deliver(logic.left_shift(x, y), out)


@public(Tensor, Ragged, in_place=True)
@keywords
def bitwise_right_shift(
    x: Tensor,
    y: Operand,
    is_arithmetic: bool = True,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x >> y`. Unless `is_arithmetic`, zeros come in from the left in place of the sign."""
    return deliver((logic.right_shift if is_arithmetic else _logical_right_shift)(x, y), out)
