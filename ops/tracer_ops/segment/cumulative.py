"""Running sums within each segment.

Each turn adds to a row the one twice as far back as in the last turn (Hillis and Steele, 1986).
Subtracting from one sum over all rows would take fewer passes, but would let the rounding and the
NaNs of one segment into the next.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.indices import as_int32
from tracer_ops.segment.pooling import segment_ids


def segment_cumsum(rows: Array, offsets: Array) -> Array:
    """Each row plus the earlier ones of its segment. Spare rows give zeros."""
    sums: Array = _cumsum(False, rows, as_int32(offsets))
    return sums


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _cumsum(reverse: bool, rows: Array, offsets: Array) -> Array:
    segment, row = segment_ids(offsets, rows.shape[0]), lax.iota(np.int32, rows.shape[0])
    edge = jnp.take(offsets, segment + reverse, mode="clip")
    features = range(1, rows.ndim)
    room = jnp.expand_dims(edge - 1 - row if reverse else row - edge, features)
    longest = jnp.diff(offsets).max(initial=0)

    def double(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        distance, sums = carry
        others = jnp.take(sums, row + distance if reverse else row - distance, 0, mode="clip")
        return 2 * distance, jnp.where(room >= distance, sums + others, sums)

    _, sums = lax.while_loop(lambda carry: carry[0] < longest, double, (jnp.int32(1), rows))
    return jnp.where(jnp.expand_dims(row < offsets[-1], features), sums, 0)


_cumsum.defvjp(
    lambda reverse, rows, offsets: (_cumsum(reverse, rows, offsets), offsets),
    lambda reverse, offsets, d_sums: (_cumsum(not reverse, d_sums, offsets), None),
)
