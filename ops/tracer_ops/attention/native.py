"""The native CPU lowering of packed attention, built from `ops/csrc/attention`."""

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
    qkv: Sequence[Array], offsets: Sequence[Array], dropout: Dropout | None
) -> list[Array]:
    probability, key = dropout or (0.0, np.zeros(2, np.uint32))
    return [*qkv, *offsets, jnp.asarray(probability, np.float32), jnp.asarray(key)]


def native_forward(
    scale: float,
    causal: bool,
    qkv: Sequence[Array],
    offsets: Sequence[Array],
    dropout: Dropout | None,
) -> tuple[Array, Array]:
    """The result, and each row's log-sum-exp."""
    types = [jax.ShapeDtypeStruct((*qkv[0].shape[:2], n), np.float32) for n in (qkv[2].shape[2], 1)]
    operands = _operands(qkv, offsets, dropout)
    y, log_total = SEQUENCES.call("attention", types, *operands, scale=float(scale), causal=causal)
    return y, log_total


def native_backward(
    scale: float,
    causal: bool,
    qkv: Sequence[Array],
    offsets: Sequence[Array],
    dropout: Dropout | None,
    results: tuple[Array, Array],
    dy: Array,
) -> tuple[Array, ...]:
    """The gradients of `qkv`, given the `results` of the forward pass."""
    types = [jax.ShapeDtypeStruct(x.shape, np.float32) for x in qkv]
    operands = *_operands(qkv, offsets, dropout), *results, dy
    return tuple(
        SEQUENCES.call("attention_grad", types, *operands, scale=float(scale), causal=causal)
    )
