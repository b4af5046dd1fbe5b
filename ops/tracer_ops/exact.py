"""Keeps XLA from applying algebra that does not hold for floats.

It turns `log(exp(x))` into `x`, `log(x ** y)` into `y * log(abs(x))`, `x / y / z` into
`x / (y * z)` and so on, which changes where results overflow or are NaN. A factor of one that it
cannot see stops that, and unlike a barrier around the whole tensor it does not prevent fusion.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero


def opaque(x: jax.Array) -> jax.Array:
    """`x`, with how it was computed hidden from the ops that use it."""
    if jnp.iscomplexobj(x):  # a product would turn an infinite part into NaN
        return x
    hidden: jax.Array = x * lax.optimization_barrier(jnp.ones((), x.dtype))
    return hidden


def quotient(x: jax.Array, y: jax.typing.ArrayLike) -> jax.Array:
    """`x / y`, correctly rounded. `x` holds floats, and `y` may be a number or a size.

    XLA would multiply by the reciprocal of a constant or broadcast divisor, so that 41 / 41 is less
    than 1 and 3e38 / 3e38 is 0.
    """
    y = jnp.asarray(y)
    dtype = jnp.result_type(x, y)
    x, y = x.astype(dtype), y.astype(dtype)
    return x / y if jnp.iscomplexobj(x) else _quotient(x, y)


def mean(
    x: jax.Array, axis: int | Sequence[int] | None = None, keepdims: bool = False
) -> jax.Array:
    """`jnp.mean` of floats, with a true division."""
    if jnp.iscomplexobj(x):
        return lax.complex(mean(x.real, axis, keepdims), mean(x.imag, axis, keepdims))
    total = jnp.sum(x, axis, jnp.promote_types(x.dtype, "float32"), keepdims=keepdims)
    axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
    return quotient(total, math.prod(x.shape[each] for each in axes)).astype(x.dtype)


@jax.custom_jvp
def _quotient(x: jax.Array, y: jax.Array) -> jax.Array:
    """The divisor seems to depend on each element of `x`, and on its place if `x` is a broadcast.

    Both sides of the choice are 1, so none of that is left in the machine code.
    """
    shape = lax.broadcast_shapes(x.shape, y.shape)
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    places = [lax.broadcasted_iota(x.dtype, shape, axis) for axis in axes]
    place = functools.reduce(lax.add, places) if places else x
    one = lax.optimization_barrier(jnp.ones((), x.dtype))
    result: jax.Array = x / (y * jnp.where(x == place, one, 1.0)) * one
    return result


def _quotient_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    result = _quotient(x, y)
    if isinstance(dy, SymbolicZero):
        return result, jnp.broadcast_to(opaque(dx) / y, result.shape)
    through_y = dy * -_quotient(result, y)
    return result, through_y if isinstance(dx, SymbolicZero) else opaque(dx) / y + through_y


_quotient.defjvp(_quotient_jvp, symbolic_zeros=True)  # or an infinite quotient would give 0 * inf
