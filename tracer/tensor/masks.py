"""The positions at which a mask holds. How many there are depends on its values."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import bounded
from tracer.core.dispatch import op
from tracer.core.modes import modes
from tracer.core.tensor import Tensor, from_host


@op("count_true", differentiable=False)
def _count_true(mask: jax.Array) -> jax.Array:
    return jnp.sum(mask != 0, dtype=np.int32)


@op("true_positions", sizes=("count",), differentiable=False)
def _true_positions(mask: jax.Array, *, count: int) -> list[jax.Array]:
    flat = mask.ravel() != 0
    ranks = jnp.where(flat, jnp.cumsum(flat, dtype=np.int32) - 1, np.iinfo(np.int32).max)
    places = (
        jnp.zeros(count, np.int32)
        .at[ranks]
        .set(jnp.arange(flat.shape[0], dtype=np.int32), mode="drop")
    )
    found = []
    for size in reversed(mask.shape[1:]):
        found.append(places % size)
        places //= size
    return [each.astype(int) for each in (places, *reversed(found))]


def true_positions(mask: Tensor) -> tuple[Tensor, ...]:
    """`np.nonzero(mask)`. In a whole trace their length is a free size."""
    recorder = modes.recorder
    if type(mask.size) is int and not mask.size:
        return tuple([from_host(np.zeros(0, np.int64)) for _ in mask.shape])
    if recorder is None or not mask.ndim or not recorder.can_count(mask):
        return tuple(map(from_host, np.nonzero(np.atleast_1d(mask.numpy()))))
    count = recorder.counted(_count_true(mask), mask.size)
    found = _true_positions(mask, count=count)
    return tuple([bounded(each, 0, size - 1) for each, size in zip(found, mask.shape)])
