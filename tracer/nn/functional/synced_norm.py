"""Batch norm with the statistics of all processes' batches together, which may differ in size.

Each process fills its own row of a table with its count, mean and variance, and the tables are
summed. That is one exchange each way, and unlike a sum of squares it loses nothing to a large mean.
"""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from tracer.core import job
from tracer.core.dispatch import op
from tracer.core.tensor import Tensor, assign_all
from tracer.nn.functional.arguments import Rows, is_channel_last, widened
from tracer.nn.functional.norm import batch_norm, channels_last, moved_statistics
from tracer.ragged import Ragged
from tracer.ragged.layout import live, mask
from tracer.runtime.exchanges import summed


@op("own_moments", weights=(1,))
def _own_moments(
    x: Array, running: Array, offsets: Array | None, *, rank: int, size: int, channel_last: bool
) -> Array:
    """[1, size, 3, channels]. With `offsets`, the spare rows of `x` must hold zeros."""
    rows = widened(channels_last(x, channel_last, running))
    axes = tuple(range(x.ndim - 1))
    length: Any = rows.shape[0] if offsets is None else offsets[-1]
    count = jnp.asarray(length * math.prod(rows.shape[1:-1])).astype(rows.dtype)
    mean = jnp.sum(rows, axes) / jnp.maximum(count, 1)
    counted = None if offsets is None else live(rows, offsets)
    variance = jnp.sum(jnp.square(rows - mean), axes, where=counted) / jnp.maximum(count, 1)
    own = jnp.stack([jnp.broadcast_to(count, mean.shape), mean, variance])
    return jnp.zeros((1, size, *own.shape), own.dtype).at[0, rank].set(own)


@op("merged_moments")
def _merged_moments(
    table: Array, running_mean: Array, running_var: Array, momentum: Array
) -> list[Array]:
    """The job's mean and variance, then the next running ones."""
    counts, means, variances = jnp.unstack(table, axis=1)
    shares = counts / jnp.maximum(counts.sum(0), 1)
    mean = jnp.sum(shares * means, 0)
    variance = jnp.sum(shares * (variances + jnp.square(means - mean)), 0)
    momentum = jnp.where(counts.any(), momentum, 1)
    moved = moved_statistics((running_mean, running_var), (mean, variance), momentum)
    return [mean, variance, *moved]


def synced_batch_norm(
    x: Rows,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float,
    epsilon: float,
    data_format: str,
) -> Rows:
    """`batch_norm` in training, as if on the batches of all processes joined."""
    offsets = x._levels[-1] if isinstance(x, Ragged) else None
    rows = mask(x._rows, x._levels[-1], 0) if isinstance(x, Ragged) else x
    place = {"rank": job.rank(), "size": job.size(), "channel_last": is_channel_last(data_format)}
    table = summed(_own_moments(rows, running_mean, offsets, **place))
    mean, variance, *moved = _merged_moments(table, running_mean, running_var, momentum)
    y = batch_norm(x, mean, variance, weight, bias, False, momentum, epsilon, data_format)
    assign_all([running_mean, running_var], moved)
    return y
