"""Layer normalisation of the first `count` rows of a matrix, a number that only the device knows.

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
from tracer_ops.sharding import vary_alike


def live_layer_norm(x: Array, count: Array, weight: Array, bias: Array, epsilon: float) -> Array:
    """The first `count` rows normalised, scaled and shifted, then zeros."""
    operands = vary_alike((x, count.astype(np.int32), weight, bias))
    normalize = _normalize if SEQUENCES.suits(x, weight, bias) else _pure
    y: Array = normalize(float(epsilon), *operands)
    return y


def _pure(epsilon: float, x: Array, count: Array, weight: Array, bias: Array) -> Array:
    is_live = lax.broadcasted_iota(np.int32, x.shape, 0) < count
    # Spare rows get a variance, so that not even an epsilon of 0 makes their gradient NaN.
    x = jnp.where(is_live, x, lax.broadcasted_iota(x.dtype, x.shape, 1))
    centred = x - x.mean(1, keepdims=True)
    scale = lax.rsqrt(jnp.square(centred).mean(1, keepdims=True) + epsilon)
    return jnp.where(is_live, centred * scale * weight + bias, 0)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalize(epsilon: float, *operands: Array) -> Array:
    def native() -> Array:
        return SEQUENCES.compute("live_layer_norm", operands[0].shape, *operands, epsilon=epsilon)

    return lower(Lowering.NATIVE, native, lambda: _pure(epsilon, *operands))


def _pure_gradients(epsilon: float, x: Array, count: Array, weight: Array, dy: Array) -> Any:
    return jax.vjp(lambda x, *affine: _pure(epsilon, x, count, *affine), x, weight, weight)[1](dy)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _gradients(epsilon: float, x: Array, count: Array, weight: Array, dy: Array) -> Any:
    def native() -> tuple[Array, ...]:
        types = [jax.ShapeDtypeStruct(each.shape, np.float32) for each in (x, weight, weight)]
        operands = (x, count, weight, dy)
        return tuple(SEQUENCES.call("live_layer_norm_grad", types, *operands, epsilon=epsilon))

    return lower(Lowering.NATIVE, native, lambda: _pure_gradients(epsilon, x, count, weight, dy))


def _backward(epsilon: float, saved: tuple[Array, ...], dy: Array) -> tuple[Array | None, ...]:
    dx, d_weight, d_bias = _gradients(epsilon, *saved[:3], dy)
    return dx, None, d_weight, d_bias


_normalize.defvjp(lambda epsilon, *given: (_normalize(epsilon, *given), given), _backward)
_gradients.defjvp(lambda epsilon, *both: jax.jvp(partial(_pure_gradients, epsilon), *both))
