"""Python floats inside a Program, with all 64 of their bits.

Arrays are 32 bits wide unless JAX's x64 switch is on, so such a float travels as two words, and
only the ops here see it as a float64. They are never saved: a TPU has no such type.
"""

from __future__ import annotations

import functools
import operator
import struct

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tracer.core.dispatch import op
from tracer.ir.types import number_type, tensor_type

WORDS = tensor_type((2,), np.dtype("uint32"))


def word_of(number: float, position: int) -> int:
    """The low or the high word of a float, as a signed integer."""
    word: int = struct.unpack("<2i", struct.pack("<d", number))[position]
    return word


def float_of(words: jax.Array) -> float:
    number: float = np.asarray(words).view(np.float64).item()
    return number


@op("words", differentiable=False)
def join_words(low: jax.Array, high: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(jnp.stack([low, high]).astype(jnp.int32), jnp.uint32)


@op("widen", differentiable=False)
def widen(x: jax.Array) -> jax.Array:
    """The words of `float(x.item())`."""
    with jax.enable_x64(True):
        words: jax.Array = _widen(x)
    return words


@op("narrow", differentiable=False)
def narrow(words: jax.Array) -> jax.Array:
    """The number as an operand: the nearest float32, unless the x64 switch is on."""
    dtype = number_type(float).dtype
    with jax.enable_x64(True):
        value: jax.Array = _narrow(words, dtype)
    return value


@op("calculate_wide", differentiable=False)
def calculate(a: jax.Array, b: jax.Array, *, name: str) -> tuple[jax.Array, jax.Array]:
    """`operator.<name>(a, b)`, and whether Python gives a float too, rather than an error."""
    with jax.enable_x64(True):
        result: tuple[jax.Array, jax.Array] = _calculate(a, b, name)
    return result


# Each is a `jit` of its own, so that it keeps its types when the Program around it is transformed.


@jax.jit
def _widen(x: jax.Array) -> jax.Array:
    return lax.bitcast_convert_type(x.reshape(()).astype(jnp.float64), jnp.uint32)


@functools.partial(jax.jit, static_argnums=1)
def _narrow(words: jax.Array, dtype: np.dtype) -> jax.Array:
    return lax.bitcast_convert_type(words, jnp.float64).astype(dtype)


@functools.partial(jax.jit, static_argnums=2)
def _calculate(a: jax.Array, b: jax.Array, name: str) -> tuple[jax.Array, jax.Array]:
    # Behind the barrier XLA cannot regroup constants, or divide by multiplying.
    x, y = (lax.bitcast_convert_type(w, jnp.float64) for w in lax.optimization_barrier((a, b)))
    value = getattr(operator, name)(x, y)
    if value.dtype == bool:
        return value, jnp.asarray(True)
    # The selection keeps a product from fusing with a later sum, which would round only once.
    value = jnp.where(jnp.isnan(value), jnp.nan, value)
    defined = jnp.isfinite(value) if name == "pow" else y != 0
    return lax.bitcast_convert_type(value, jnp.uint32), defined
