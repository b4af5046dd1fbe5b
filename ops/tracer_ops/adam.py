"""Adam's update. XLA on the CPU makes a pass for each of its three results, and the kernel one."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from tracer_ops.backend import LAYERS, Lowering, lower

_LEAST_ELEMENTS = 1 << 12


def moves_rows(tables: Sequence[Array], gradient: Array) -> bool:
    """Whether `adam_update` is quicker with `rows` than a gather, an update and a scatter are."""
    return len(tables) == 3 and LAYERS.suits(*tables, gradient)


def adam_update(
    arrays: tuple[Array, Array, Array],
    gradient: Array,
    factors: tuple[ArrayLike, ArrayLike, ArrayLike],
    step: Array,
    epsilon: Array,
    in_place: bool,
    rows: Array | None = None,
) -> tuple[Array, ...]:
    """The new `arrays`: a parameter and its two moments, which `factors` multiply first.

    `step` and `epsilon` are scalars, or columns with a row for each of a stack of parameters.
    `in_place` says that nothing reads `arrays` afterwards, or XLA would copy them for the kernel.
    With `rows`, only those move, each by a row of `gradient`. They are distinct, and any that are
    past the end are left out.
    """
    value, first, second = arrays if rows is None else (x.at[rows].get(mode="clip") for x in arrays)
    # Python numbers have 64 bits until they meet an array.
    step, epsilon = (jnp.asarray(x, jnp.result_type(x, first)) for x in (step, epsilon))
    keep, beta1, beta2 = factors

    def pure() -> tuple[Array, ...]:
        m = beta1 * first + (1 - beta1) * gradient
        v = beta2 * second + (1 - beta2) * gradient * gradient
        new = value * keep - step * (m / (jnp.sqrt(v) + epsilon)), m, v
        if rows is None:
            return new
        return tuple(x.at[rows].set(moved, mode="drop") for x, moved in zip(arrays, new))

    def native() -> tuple[Array, ...]:
        numbers = jnp.stack([jnp.asarray(x, np.float32).reshape(()) for x in factors])
        columns = map(jnp.ravel, jnp.broadcast_arrays(step, epsilon))
        types = [jax.ShapeDtypeStruct(arrays[0].shape, np.float32)] * 3
        operands = *arrays, gradient, numbers, *columns, rows
        return tuple(LAYERS.call("adam", types, *operands, in_place=3))

    size = arrays[0].size
    is_worthwhile = in_place and type(size) is int and size >= _LEAST_ELEMENTS
    is_native = is_worthwhile and LAYERS.suits(*arrays, gradient, step, epsilon)
    return lower(Lowering.NATIVE if is_native else Lowering.XLA, native, pure)
