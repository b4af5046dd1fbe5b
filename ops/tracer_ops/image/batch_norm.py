"""Batch normalisation of [..., channels].

On the CPU, XLA writes out whatever a sum is taken over. The native kernel takes both sums of a pass
in one read, and the gradient keeps nothing but the input.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer_ops import exact
from tracer_ops.backend import LAYERS, Lowering, lower
from tracer_ops.sharding import vary_alike


def normalise_batch(
    x: Array, weight: Array, bias: Array, epsilon: float
) -> tuple[Array, Array, Array]:
    """The result, and the mean and biased variance of each channel."""
    if LAYERS.suits(x, weight, bias):
        return _with_native_sums(epsilon, *vary_alike((x, weight, bias)))
    axes = tuple(range(x.ndim - 1))
    count = jnp.maximum(jnp.asarray(math.prod(x.shape[:-1])), 1)  # an empty batch makes no NaN
    mean = exact.quotient(x.sum(axes), count)
    variance = exact.quotient(jnp.square(x - mean).sum(axes), count)
    return _apply(epsilon, x, weight, bias, mean, variance)


def _apply(
    epsilon: float, x: Array, weight: Array, bias: Array, mean: Array, variance: Array
) -> tuple[Array, Array, Array]:
    return (x - mean) * (weight * lax.rsqrt(variance + epsilon)) + bias, mean, variance


def _pure_sums(a: Array, b: Array, shifts: Array) -> Array:
    axes = tuple(range(a.ndim - 1))
    a, b = a - shifts[0], b - shifts[1]
    return jnp.stack([jnp.sum(a, axes), jnp.sum(a * b, axes)])


@jax.custom_jvp
def _sums(a: Array, b: Array, shifts: Array) -> Array:
    def native() -> Array:
        rows = [x.reshape(-1, x.shape[-1]) for x in (a, b)]
        return LAYERS.compute("column_sums", shifts.shape, *rows, shifts)

    return lower(Lowering.NATIVE, native, lambda: _pure_sums(a, b, shifts))


_sums.defjvp(lambda primals, tangents: jax.jvp(_pure_sums, primals, tangents))


def _normalise(epsilon: float, x: Array, weight: Array, bias: Array) -> tuple[Array, Array, Array]:
    # One pass loses digits unless it measures from near the mean, which a few rows are enough for.
    rows = x.reshape(-1, x.shape[-1])
    guess = lax.stop_gradient(exact.mean(rows[:: len(rows) // 13 + 1], 0))
    offset, square = exact.quotient(_sums(x, x, jnp.stack([guess, guess])), len(rows))
    return _apply(epsilon, x, weight, bias, guess + offset, jnp.maximum(square - offset**2, 0))


def _forward(epsilon: float, x: Array, weight: Array, bias: Array) -> tuple[Any, Any]:
    y, mean, variance = _normalise(epsilon, x, weight, bias)
    return (y, mean, variance), (x, weight, mean, variance)


def _backward(epsilon: float, saved: Any, cotangents: Any) -> tuple[Array, Array, Array]:
    x, weight, mean, variance = saved
    d_y, d_mean, d_variance = cotangents
    count, inverse = math.prod(x.shape[:-1]), lax.rsqrt(variance + epsilon)
    d_bias, moment = _sums(d_y, x, jnp.stack([jnp.zeros_like(mean), mean]))
    scale = weight * inverse
    slope = (2 * d_variance - moment * scale * inverse**2) / count
    # Without the barrier XLA would share x - mean with the forward pass, and keep it in memory.
    mean, slope = lax.optimization_barrier((mean, slope))
    d_x = d_y * scale + (x - mean) * slope + (d_mean - d_bias * scale) / count
    return d_x, moment * inverse, d_bias


_with_native_sums = jax.custom_vjp(_normalise, nondiff_argnums=(0,))
_with_native_sums.defvjp(_forward, _backward)
