"""Adding up the rows that have the same id. XLA has to sort, and the native kernel hashes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.backend import SEGMENTS, Lowering, lower


def coalesce(ids: Array, rows: Array, size: int) -> tuple[Array, Array]:
    """As many ids and rows, with no id twice, in any order and in float32 at least.

    `ids` are int32. One from `size` on marks an unused entry, whose row is zeros.
    """
    rows = rows.astype(jnp.promote_types(rows.dtype, np.float32))

    def native() -> tuple[Array, Array]:
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (ids, rows)]
        unique, sums = SEGMENTS.call("coalesce", types, ids, rows, size=size)
        return unique, sums

    def pure() -> tuple[Array, Array]:
        position = lax.iota(np.int32, ids.size)
        ordered, source = lax.sort_key_val(ids, position, is_stable=False)
        is_first = (ordered != jnp.roll(ordered, 1)) | (position == 0)
        starts = lax.cummax(jnp.where(is_first, position, 0))
        places = jnp.zeros_like(starts).at[source].set(starts)
        unique = jnp.where(is_first & (ordered < size), ordered, size + position)
        return unique, jnp.zeros_like(rows).at[places].add(rows)

    is_native = type(size) is int and SEGMENTS.suits(rows)
    return lower(Lowering.NATIVE if is_native else Lowering.XLA, native, pure)
