"""Adam's update. XLA on the CPU makes a pass for each of its three results, and the kernel one."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tracer_ops.backend import LAYERS, Lowering, lower

_LEAST_ELEMENTS = 1 << 12


def adam_update(
    arrays: tuple[Array, Array, Array],
    gradient: Array,
    factors: tuple[ArrayLike, ArrayLike, ArrayLike],
    step: Array,
    epsilon: Array,
    in_place: bool,
) -> tuple[Array, ...]:
    """The new `arrays`: a parameter and its two moments, which `factors` multiply first.

    `step` and `epsilon` are scalars, or columns with a row for each of a stack of parameters.
    `in_place` says that nothing reads `arrays` afterwards, or XLA would copy them for the kernel.
    """
    (value, first, second), (keep, beta1, beta2) = arrays, factors

    def pure() -> tuple[Array, ...]:
        m = beta1 * first + (1 - beta1) * gradient
        v = beta2 * second + (1 - beta2) * gradient * gradient
        return value * keep - step * (m / (jnp.sqrt(v) + epsilon)), m, v

    def native() -> tuple[Array, ...]:
        numbers = jnp.stack([jnp.asarray(x, np.float32).reshape(()) for x in factors])
        columns = map(jnp.ravel, jnp.broadcast_arrays(step, epsilon))
        types = [jax.ShapeDtypeStruct(value.shape, np.float32)] * 3
        return tuple(LAYERS.call("adam", types, *arrays, gradient, numbers, *columns, in_place=3))

    is_worthwhile = in_place and type(value.size) is int and value.size >= _LEAST_ELEMENTS
    is_native = is_worthwhile and LAYERS.suits(*arrays, gradient, step, epsilon)
    return lower(Lowering.NATIVE if is_native else Lowering.XLA, native, pure)
