"""The native CPU lowering of pooling, built from `ops/csrc/segment`.

Rows are float32 matrices here, indices are int32, and no axis is empty.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tracer_ops.backend import SEGMENTS
from tracer_ops.segment.arguments import POOL_MODES, Pooling

# The kernels that run at a capacity if the spare sequences are empty, and where their offsets are.
OFFSETS_AT = {
    "tracer_pool": 1,
    "tracer_unpool": 0,
    "tracer_lookup_grad": 1,
    "tracer_segment_ids": 0,
}


def segment_ids(offsets: jax.Array, rows: int) -> jax.Array:
    """The sequence of each row."""
    ids = SEGMENTS.call("segment_ids", [jax.ShapeDtypeStruct((rows,), np.int32)], offsets)[0]
    sequences = offsets.shape[0] - 1
    # At a capacity, the kernel counts the spare sequences too.
    return ids if type(sequences) is int else jnp.minimum(ids, jnp.asarray(sequences, np.int32))


def pool(
    values: jax.Array, ids: jax.Array | None, offsets: jax.Array, pooling: Pooling, track: bool
) -> tuple[jax.Array, jax.Array | None]:
    """Pool `values`, or `values[ids]`. With `track`, also return the winning rows."""
    shape = (offsets.shape[0] - 1, values.shape[1])
    types = [jax.ShapeDtypeStruct(shape, dtype) for dtype in (np.float32, np.int32)[: 1 + track]]
    mode, pad = POOL_MODES.index(pooling.mode), float(pooling.pad)
    results = SEGMENTS.call("pool", types, values, offsets, ids, mode=mode, pad=pad)
    return results[0], results[1] if track else None


def unpool(
    cotangent: jax.Array, offsets: jax.Array, winners: jax.Array | None, pooling: Pooling, rows: int
) -> jax.Array:
    """The gradient of `pool` for `values`."""
    result = jax.ShapeDtypeStruct((rows, cotangent.shape[1]), np.float32)
    mode = POOL_MODES.index(pooling.mode)
    return SEGMENTS.call("unpool", [result], offsets, cotangent, winners, mode=mode)[0]


def lookup_grad(
    cotangents: Sequence[jax.Array],
    ids: jax.Array,
    offsets: jax.Array,
    winners: Sequence[jax.Array | None],
    poolings: Sequence[Pooling],
    words: int,
) -> jax.Array:
    """The table's gradient, added up over several poolings of one lookup."""
    result = jax.ShapeDtypeStruct((words, cotangents[0].shape[1]), np.float32)
    operands = [array for pair in zip(cotangents, winners) for array in pair]
    modes = [POOL_MODES.index(pooling.mode) for pooling in poolings]
    return SEGMENTS.call("lookup_grad", [result], ids, offsets, *operands, modes=modes)[0]
