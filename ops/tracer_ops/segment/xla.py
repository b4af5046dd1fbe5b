"""The pure-XLA lowering: a sorted scatter forward, and one gather backward.

Rows are matrices `[rows, width]` here, offsets are int32, and no axis is empty.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from tracer_ops.exact import quotient
from tracer_ops.segment.arguments import Pooling

NO_WINNER = np.iinfo(np.int32).max

_ROW_SCATTER = lax.ScatterDimensionNumbers((1,), (0,), (0,))

# Up to here, comparing each row with every offset costs an accelerator little beside reading it.
_FEW_SEQUENCES = 1024

# A running float32 sum of a million rows drifts by 1%, so a large batch is added up in runs first.
_MOST_IN_ONE_SUM, _RUN = 1 << 15, 512


@partial(jax.jit, static_argnums=1)
def segment_ids(offsets: jax.Array, rows: int) -> jax.Array:
    """Count the sequences that end at or before each row."""
    ends = offsets[1:]

    def ends_at_each_row() -> jax.Array:
        return jnp.zeros(rows, np.int32).at[ends].add(1, indices_are_sorted=True, mode="drop")

    def in_a_loop() -> jax.Array:
        # On the CPU this runs 2 to 4 times faster than cumsum, and compiles faster too.
        counts = ends_at_each_row()
        return lax.scan(lambda total, count: (total + count,) * 2, counts[0] * 0, counts)[1]

    def in_parallel() -> jax.Array:
        if jax.export.is_symbolic_dim(ends.shape[0]) or ends.shape[0] > _FEW_SEQUENCES:
            return lax.cumsum(ends_at_each_row())
        # One kernel, where a scatter and a cumsum take five.
        return (ends <= lax.broadcasted_iota(np.int32, (rows, 1), 0)).sum(axis=1, dtype=np.int32)

    def by_search() -> jax.Array:
        if jax.export.is_symbolic_dim(ends.shape[0]) or ends.shape[0] <= _FEW_SEQUENCES:
            return in_parallel()
        # One kernel for any number of sequences. The barrier keeps XLA from fusing it into a
        # consumer, which would search again for every column.
        row, count = lax.iota(np.int32, rows), jnp.zeros(rows, np.int32)
        for bit in reversed(range(ends.shape[0].bit_length())):
            probe = jnp.minimum(count + (1 << bit), ends.shape[0])
            count = jnp.where(take_rows(offsets, probe) <= row, probe, count)
        found: jax.Array = lax.optimization_barrier(count)
        return found

    ids: jax.Array = lax.platform_dependent(cpu=in_a_loop, cuda=by_search, default=in_parallel)
    return ids


def pool(values: jax.Array, offsets: jax.Array, pooling: Pooling) -> jax.Array:
    """Reduce each sequence to one row."""
    pad = np.array(pooling.pad, values.dtype)
    empty = _lengths(offsets) == 0
    if not (pooling.adds or pooling.has_winners):
        return jnp.where(empty, pad, take_rows(values, edge_rows(offsets, pooling)))
    scatter = {"max": lax.scatter_max, "min": lax.scatter_min}.get(pooling.mode, lax.scatter_add)
    # No row lands on an empty sequence, so it can start as the pad. Spare rows land nowhere.
    start = jnp.where(empty, pad, _identity(pooling, values.dtype))
    start = jnp.broadcast_to(start, (start.shape[0], values.shape[1]))
    rows, bounds = values, offsets
    is_long = jax.export.is_symbolic_dim(rows.shape[0]) or rows.shape[0] > _MOST_IN_ONE_SUM
    if pooling.adds and is_long and rows.dtype == np.float32:
        rows, bounds = _partial_sums(rows, bounds)
    ids = segment_ids(bounds, rows.shape[0])[:, None]
    pooled = scatter(start, ids, rows, _ROW_SCATTER, indices_are_sorted=True, mode="drop")
    return scale(pooled, offsets, pooling)


def _partial_sums(values: jax.Array, offsets: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A batch with the same sums, in which a sequence has a row for each run that it touches."""
    rows, sequences = values.shape[0], offsets.shape[0] - 1
    pieces = segment_ids(offsets, rows) + lax.iota(np.int32, rows) // _RUN
    sums = jax.ops.segment_sum(values, pieces, sequences + rows // _RUN, indices_are_sorted=True)
    return sums, lax.iota(np.int32, sequences + 1) + offsets // _RUN


def find_winners(values: jax.Array, offsets: jax.Array, pooled: jax.Array) -> jax.Array:
    """The first row that equals each maximum or minimum, or `NO_WINNER` for an empty sequence."""
    ids = segment_ids(offsets, values.shape[0])
    wins = (values == take_rows(pooled, ids)) | (values != values)
    rows = jnp.where(wins, lax.broadcasted_iota(np.int32, values.shape, 0), NO_WINNER)
    # Starting from the offsets, as `pool` does, lets a GPU fill both starts with one kernel.
    start = jnp.where(_lengths(offsets) == 0, NO_WINNER, offsets[1:, None] - 1)
    start = jnp.broadcast_to(start, pooled.shape)
    return lax.scatter_min(
        start, ids[:, None], rows, _ROW_SCATTER, indices_are_sorted=True, mode="drop"
    )


def pool_tangent(
    tangent: jax.Array, offsets: jax.Array, winners: jax.Array | None, pooling: Pooling
) -> jax.Array:
    """The derivative of `pool` along `tangent`. Only second derivatives come here."""
    if winners is None:
        plain = Pooling("sum" if pooling.adds else pooling.mode, "0")
        return scale(pool(tangent, offsets, plain), offsets, pooling, linear=True)
    return jnp.take_along_axis(tangent, winners, axis=0, mode="fill", fill_value=0)


def unpool(
    cotangent: jax.Array, offsets: jax.Array, winners: jax.Array | None, pooling: Pooling, rows: int
) -> jax.Array:
    """The gradient of `pool`: each row reads its sequence's cotangent, or is zero."""
    ids = segment_ids(offsets, rows)
    row = lax.broadcasted_iota(np.int32, (rows, 1), 0)
    if winners is not None:
        receives = take_rows(winners, ids) == row
    elif pooling.adds:
        receives = row < offsets[-1]
    else:
        receives = (take_rows(edge_rows(offsets, pooling), ids)[:, None] == row) & (
            row < offsets[-1]
        )
    return jnp.where(receives, take_rows(scale(cotangent, offsets, pooling, linear=True), ids), 0)


def edge_rows(offsets: jax.Array, pooling: Pooling) -> jax.Array:
    """The row that `first` or `last` takes from each sequence; meaningless for an empty one."""
    return offsets[:-1] if pooling.mode == "first" else offsets[1:] - 1


def take_rows(array: jax.Array, rows: jax.Array) -> jax.Array:
    """`array[rows]`, with each index clamped into range."""
    axes = lax.GatherDimensionNumbers(tuple(range(1, array.ndim)), (0,), (0,))
    return lax.gather(array, rows[:, None], axes, (1, *array.shape[1:]), mode="clip")


def add_rows(updates: jax.Array, rows: jax.Array, total: int) -> jax.Array:
    """The transpose of `take_rows`, for a matrix of `total` rows."""
    zeros = jnp.zeros((total, updates.shape[1]), updates.dtype)
    return lax.scatter_add(zeros, rows[:, None], updates, _ROW_SCATTER, mode="clip")


def scale(sums: jax.Array, offsets: jax.Array, pooling: Pooling, linear: bool = False) -> jax.Array:
    """Divide a row for each sequence by what `average` or `sqrt` divides it by.

    A derivative has to be `linear`, which an exact quotient does not seem to JAX to be.
    """
    if pooling.mode not in ("average", "sqrt"):
        return sums
    count = jnp.maximum(_lengths(offsets), 1).astype(sums.dtype)
    divisor = count if pooling.mode == "average" else lax.sqrt(count)
    return sums / divisor if linear else quotient(sums, divisor)


def _lengths(offsets: jax.Array) -> jax.Array:
    return (offsets[1:] - offsets[:-1])[:, None]


def _identity(pooling: Pooling, dtype: np.dtype[Any]) -> NDArray[Any]:
    if pooling.adds:
        return np.array(0, dtype)
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return np.array(low if pooling.mode == "max" else high, dtype)
