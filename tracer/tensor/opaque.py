"""Keeps XLA from applying algebra that does not hold for floats.

It turns `log(exp(x))` into `x`, `log(x ** y)` into `y * log(abs(x))`, `x / y / z` into
`x / (y * z)` and so on, which changes where results overflow or are NaN. A factor of one that it
cannot see stops that, and unlike a barrier around the whole tensor it does not prevent fusion.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero


def opaque(x: jax.Array) -> jax.Array:
    """`x`, with how it was computed hidden from the ops that use it."""
    hidden: jax.Array = x * lax.optimization_barrier(1.0)
    return hidden


@jax.custom_jvp
def quotient(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x / y`, correctly rounded.

    XLA would multiply by the reciprocal of a broadcast divisor, so that 41 / 41 is less than 1 and
    3e38 / 3e38 is 0. Here the divisor seems to depend on each element of `x`.
    """
    one = lax.optimization_barrier(1.0)
    result: jax.Array = x / (y * jnp.where(x == x, one, 1.0)) * one
    return result


def _quotient_jvp(
    primals: Sequence[jax.Array], tangents: Sequence[Any]
) -> tuple[jax.Array, jax.Array]:
    (x, y), (dx, dy) = primals, tangents
    result = quotient(x, y)
    if isinstance(dy, SymbolicZero):
        return result, jnp.broadcast_to(opaque(dx) / y, result.shape)
    through_y = dy * -quotient(result, y)
    return result, through_y if isinstance(dx, SymbolicZero) else opaque(dx) / y + through_y


quotient.defjvp(_quotient_jvp, symbolic_zeros=True)  # or an infinite quotient would give 0 * inf
