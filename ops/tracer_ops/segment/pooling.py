"""The public kernels: check the arguments, then bring them to matrices of a type that adds well."""

import math
from functools import partial
from typing import overload

import jax
import jax.numpy as jnp
import numpy as np

from tracer_ops.backend import SEGMENTS, Lowering, Offers, choose, lower
from tracer_ops.indices import as_int32
from tracer_ops.segment import native, rules, xla
from tracer_ops.segment.arguments import (
    Array,
    Indices,
    Pooling,
    check_lookup,
    check_offsets,
    check_pooling,
    check_rows,
)
from tracer_ops.sharding import vary_alike

_LEAST_FOR_A_GPU = 1 << 20  # elements
_OFFERED: Offers = {
    SEGMENTS: ("float32", "bfloat16", "float16"),
    Lowering.MOSAIC_GPU: ("float32", "bfloat16", "float16"),
    Lowering.MOSAIC_TPU: ("float32", "bfloat16"),
}


def segment_pool(values: Array, offsets: Indices, mode: str, pad_value: float = 0.0) -> jax.Array:
    """Reduce each sequence `values[offsets[i]:offsets[i + 1]]` to one row.

    `mode`, in any letter case, is `sum`, `average`, `sqrt` (the sum over the root of the length),
    `max`, `min`, `first` or `last`. `values` is `[rows, ...]` and the result `[sequences, ...]`.

    - An empty sequence gives `pad_value` and no gradient.
    - Rows from `offsets[-1]` on are spare: they affect nothing, and their gradient is zero.
    - `max` and `min` propagate NaN, and give the whole gradient to the first row that wins.
    - Half precision accumulates in float32, and float64 in float64. For integers, `average` and
      `sqrt` give floats, and `sum` has at least 32 bits.

    Offsets start at 0 and never fall. That is checked unless they are traced; bad traced offsets
    give meaningless numbers, but touch no memory outside the arrays. Forward-mode differentiation
    works only on top of reverse mode, as in `jax.hessian`.
    """
    values = check_rows("segment_pool", "values", values)
    pooling = check_pooling("segment_pool", mode, pad_value, values.dtype)
    offsets = check_offsets("segment_pool", offsets, values.shape[0])
    pooled: jax.Array = _pool(values, None, offsets, (pooling,))[0]
    return pooled


@overload
def lookup_pool(
    table: Array, ids: Indices, offsets: Indices, mode: str, pad_value: float = 0.0
) -> jax.Array: ...
@overload
def lookup_pool(
    table: Array, ids: Indices, offsets: Indices, mode: tuple[str, ...], pad_value: float = 0.0
) -> tuple[jax.Array, ...]: ...
def lookup_pool(
    table: Array,
    ids: Indices,
    offsets: Indices,
    mode: str | tuple[str, ...],
    pad_value: float = 0.0,
) -> jax.Array | tuple[jax.Array, ...]:
    """`segment_pool(table[ids], offsets, mode, pad_value)`, fused.

    With the native kernels `table[ids]` never exists, forward or backward. The gradient is dense,
    with the table's shape. A tuple of modes gives a tuple of results, and is quicker than a call
    for each because their gradients go into one array.

    An id outside the table raises `IndexError`, or is clamped if it or the offsets are traced. Ids
    from `offsets[-1]` on are spare, and may be anything.
    """
    table = check_rows("lookup_pool", "table", table)
    modes = mode if isinstance(mode, tuple) and mode else (mode,)
    poolings = tuple(check_pooling("lookup_pool", each, pad_value, table.dtype) for each in modes)
    ids, offsets = check_lookup("lookup_pool", ids, offsets, table.shape[0])
    pooled: tuple[jax.Array, ...] = _pool(table, ids, offsets, poolings)
    return pooled if isinstance(mode, tuple) else pooled[0]


def take_rows(table: jax.Array, ids: jax.Array) -> jax.Array:
    """`table[ids]` for a vector of ids, which are clamped.

    On the CPU, XLA's gather waits for memory row by row, while the native lookup prefetches.
    """
    if isinstance(ids.shape[0], int) and ids.size and SEGMENTS.suits(table):
        return lookup_pool(table, ids, jnp.arange(ids.size + 1, dtype=np.int32), "sum")
    return jnp.take(table, as_int32(ids), 0, mode="clip")


def segment_ids(offsets: Indices, rows: int) -> jax.Array:
    """The sequence that each of `rows` rows is in, as int32.

    Spare rows, from `offsets[-1]` on, get the number of sequences, which `jax.ops.segment_*` drop.
    """
    ids: jax.Array = _segment_ids(check_offsets("segment_ids", offsets, rows), rows)
    return ids


@partial(jax.jit, static_argnums=1, inline=True)
def _segment_ids(offsets: jax.Array, rows: int) -> jax.Array:
    if rows == 0:
        return jnp.zeros(0, np.int32)
    offsets = as_int32(offsets)
    lowering = choose(
        {SEGMENTS: ["int32"]} if isinstance(rows, int) else {}, offsets, at_capacity=True
    )
    return lower(
        lowering, lambda: native.segment_ids(offsets, rows), lambda: xla.segment_ids(offsets, rows)
    )


def _suits_a_gpu(rows: int, sequences: int, width: int, poolings: tuple[Pooling, ...]) -> bool:
    """Whether the shape is like those on which Pallas beat XLA. It lost on short or narrow rows."""
    if not all(type(size) is int for size in (rows, sequences, width)):
        return False
    least_width = 64 if any(x.mode in ("max", "min") for x in poolings) else 128
    return rows * width >= _LEAST_FOR_A_GPU and rows >= 64 * sequences and width >= least_width


@partial(jax.jit, static_argnums=3, inline=True)
def _pool(
    values: jax.Array, ids: jax.Array | None, offsets: jax.Array, poolings: tuple[Pooling, ...]
) -> tuple[jax.Array, ...]:
    dtypes = [pooling.result_dtype(values.dtype) for pooling in poolings]
    if len(set(dtypes)) > 1:
        return tuple(_pool(values, ids, offsets, (pooling,))[0] for pooling in poolings)
    dtype = dtypes[0]
    shape = (offsets.shape[0] - 1, *values.shape[1:])
    sizes = (*shape, values.shape[0], *(() if ids is None else ids.shape))
    if 0 in sizes:
        return tuple(jnp.full(shape, np.array(pooling.pad, dtype)) for pooling in poolings)

    matrix = values.reshape(values.shape[0], math.prod(values.shape[1:])).astype(dtype)
    ids, offsets = None if ids is None else as_int32(ids), as_int32(offsets)
    rows = (matrix if ids is None else ids).shape[0]
    suits_a_gpu = _suits_a_gpu(rows, shape[0], matrix.shape[1], poolings)
    indices = [offsets] if ids is None else [ids, offsets]
    lowering = choose(
        _OFFERED,
        matrix,
        indices=indices,
        at_capacity=type(matrix.shape[1]) is int,
        worthwhile=suits_a_gpu,
    )
    # Half precision accumulates in float32. Pallas widens each row as it reads it.
    is_half = dtype.kind not in "iu" and dtype.itemsize < 4
    if is_half and (lowering in (Lowering.XLA, Lowering.NATIVE) or ids is not None):
        matrix = matrix.astype(np.float32)
    plan = rules.Plan(poolings, values.shape[0], lowering)
    results = rules.pool(plan, *vary_alike((matrix, ids, offsets)))
    return tuple(pooled.astype(dtype).reshape(shape) for pooled in results)
