"""Layer normalisation of the live rows of an array, whose number only the device may know.

On the CPU it is a native kernel. XLA would fuse it with a Transformer's residual sums, and compute
all the earlier layers' again inside each one.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.backend import SEQUENCES, Lowering, lower
from tracer_ops.exact import mean
from tracer_ops.matrix.rows import grouped, is_live
from tracer_ops.sharding import vary_alike


def live_layer_norm(
    x: Array, count: Array | None, weight: Array, bias: Array, epsilon: float
) -> Array:
    """`x[:count]` normalised along its last axis, scaled and shifted, then zeros."""
    operands = vary_alike((*grouped(x, count), weight, bias))
    is_native = SEQUENCES.suits(x, weight, bias, at_capacity=count is None)
    y: Array = (_normalize if is_native else _pure)(float(epsilon), *operands)
    return y.reshape(x.shape)


def _pure(epsilon: float, x: Array, sizes: Array, weight: Array, bias: Array) -> Array:
    live = is_live(x, sizes)
    # Spare rows get a variance, so that not even an epsilon of 0 makes their gradient NaN.
    x = jnp.where(live, x, lax.broadcasted_iota(x.dtype, x.shape, 2))
    centred = x - mean(x, 2, keepdims=True)
    scale = lax.rsqrt(mean(jnp.square(centred), 2, keepdims=True) + epsilon)
    return jnp.where(live, centred * scale * weight + bias, 0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalize(epsilon: float, *operands: Array) -> Array:
    def native() -> Array:
        return SEQUENCES.compute("live_layer_norm", operands[0].shape, *operands, epsilon=epsilon)

    return lower(Lowering.NATIVE, native, lambda: _pure(epsilon, *operands))


def _pure_gradients(epsilon: float, x: Array, sizes: Array, weight: Array, dy: Array) -> Any:
    return jax.vjp(lambda x, *affine: _pure(epsilon, x, sizes, *affine), x, weight, weight)[1](dy)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gradients(epsilon: float, x: Array, sizes: Array, weight: Array, dy: Array) -> Any:
    def native() -> tuple[Array, ...]:
        types = [jax.ShapeDtypeStruct(each.shape, np.float32) for each in (x, weight, weight)]
        operands = (x, sizes, weight, dy)
        return tuple(SEQUENCES.call("live_layer_norm_grad", types, *operands, epsilon=epsilon))

    return lower(Lowering.NATIVE, native, lambda: _pure_gradients(epsilon, x, sizes, weight, dy))


def _backward(epsilon: float, saved: tuple[Array, ...], dy: Array) -> tuple[Array | None, ...]:
    dx, d_weight, d_bias = _gradients(epsilon, *saved[:3], dy)
    return dx, None, d_weight, d_bias


_normalize.defvjp(lambda epsilon, *given: (_normalize(epsilon, *given), given), _backward)
_gradients.defjvp(lambda epsilon, *both: jax.jvp(partial(_pure_gradients, epsilon), *both))
