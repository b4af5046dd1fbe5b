"""The native CPU lowering of attention, built from `ops/csrc/attention`.

It takes packed rows with their offsets, or padded batches with the true sizes of their first two
axes. Either way it spends no time on spare rows.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer_ops.backend import SEQUENCES
from tracer_ops.dropout import Dropout


def of_fixed_size(queries: Array, keys: Array, rows: int) -> tuple[Array, Array]:
    """Offsets of the same rows, whose size is not symbolic, so that a native kernel can take them.

    The sequences that have a query or a key are at most `rows`. The others move to the end.
    """
    if isinstance(queries.shape[0], int):
        return queries, keys
    slots = jnp.cumulative_sum(jnp.diff(queries + keys) > 0, dtype=np.int32, include_initial=True)
    first, second = (jnp.full(rows + 1, x[-1]).at[slots].min(x) for x in (queries, keys))
    return first, second


def _operands(
    qkv: Sequence[Array], layouts: Sequence[Array], dropout: Dropout | None, bias: Array | None
) -> list[Array]:
    probability, key = dropout or (0.0, np.zeros(2, np.uint32))
    added = jnp.zeros((0,) * 4, np.float32) if bias is None else bias
    return [*qkv, *layouts, added, jnp.asarray(probability, np.float32), jnp.asarray(key)]


def native_forward(
    scale: float,
    causal: bool,
    qkv: Sequence[Array],
    layouts: Sequence[Array],
    dropout: Dropout | None,
    bias: Array | None = None,
) -> tuple[Array, Array]:
    """The result, and each query's highest score and the log of its softmax's total."""
    q, _, v = qkv
    types = [jax.ShapeDtypeStruct((*q.shape[:-1], n), np.float32) for n in (v.shape[-1], 2)]
    operands = _operands(qkv, layouts, dropout, bias)
    y, statistics = SEQUENCES.call("attention", types, *operands, scale=float(scale), causal=causal)
    return y, statistics


def native_backward(
    scale: float,
    causal: bool,
    qkv: Sequence[Array],
    layouts: Sequence[Array],
    dropout: Dropout | None,
    results: tuple[Array, Array],
    dy: Array,
    bias: Array | None = None,
) -> tuple[Array, ...]:
    """The gradients of `qkv`, given the `results` of the forward pass."""
    types = [jax.ShapeDtypeStruct(x.shape, np.float32) for x in qkv]
    operands = *_operands(qkv, layouts, dropout, bias), *results, dy
    return tuple(
        SEQUENCES.call("attention_grad", types, *operands, scale=float(scale), causal=causal)
    )
