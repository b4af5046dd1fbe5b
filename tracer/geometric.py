"""Reductions by segment id, and message passing on graphs.

An empty segment gives zeros. A maximum or minimum propagates NaN, and gives the whole gradient to
the first row that wins.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import range_rules
from tracer.core.checks import check_index
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.tensor import Tensor, adopt_host
from tracer.ragged.build import as_tensor, at_capacity, inner_level, rows_between
from tracer.ragged.layout import capacity_for, host_values, is_computed, per_row
from tracer_ops import lookup_pool, segment_pool

__native__ = True  # `to_static` calls these functions as they are; see `core.modes.native`

__all__ = ["segment_max", "segment_mean", "segment_min", "segment_sum", "send_u_recv"]

_REDUCTIONS = ("sum", "mean", "max", "min")

# Up to this many elements, copying to a capacity costs far less than compiling for a new shape.
_SMALL = 1 << 20


def _mean(sums: jax.Array, counts: jax.Array) -> jax.Array:
    """As in Paddle, a mean of integers is rounded towards zero."""
    counts = per_row(jnp.maximum(counts, 1), sums).astype(sums.dtype)
    return jax.lax.div(sums, jnp.broadcast_to(counts, sums.shape))


@op("segment_reduce", bounds=range_rules.pooled)
def _segment_reduce(data: jax.Array, offsets: jax.Array, *, reduce: str) -> jax.Array:
    if reduce == "mean" and data.dtype.kind in "iu":
        return _mean(segment_pool(data, offsets, "sum"), jnp.diff(offsets))
    return segment_pool(data, offsets, "average" if reduce == "mean" else reduce)


def _index_vector(caller: str, name: str, index: Any) -> Tensor:
    ids = as_tensor(index)
    if ids.dtype.kind not in "iu":
        raise TypeError(located(f"{caller}: {name} must be integers, not {ids.dtype}."))
    if ids.ndim != 1 and ids.shape[1:] != [1]:
        raise ValueError(located(f"{caller}: {name} must have one axis, not {ids.shape}."))
    return ids


def _segment(reduce: str, data: Tensor, segment_ids: Tensor) -> Tensor:
    caller, data = f"segment_{reduce}", as_tensor(data)
    ids = _index_vector(caller, "segment_ids", segment_ids).numpy().ravel()
    if data.shape[:1] != [len(ids)]:
        raise ValueError(located(f"{caller}: there are {len(ids)} ids, but data is {data.shape}."))
    if (falls := ids[1:] < ids[:-1]).any():
        at = falls.argmax()
        raise ValueError(
            located(
                f"{caller}: segment_ids must be sorted, but {ids[at]} at position {at} comes "
                f"before {ids[at + 1]}. Sort the rows, or use send_u_recv."
            )
        )
    if len(ids) and ids[0] < 0:
        raise IndexError(located(f"{caller}: segment id {ids[0]} is negative."))
    count = int(ids[-1]) + 1 if len(ids) else 0
    offsets = np.searchsorted(ids, np.arange(count + 1)).astype(np.int32)
    if data.size > _SMALL or not is_computed(data):
        result: Tensor = _segment_reduce(data, adopt_host(offsets), reduce=reduce)
        return result
    pooled = _segment_reduce(at_capacity(data), inner_level(offsets), reduce=reduce)
    return rows_between(pooled, 0, count)


def segment_sum(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the sum of the rows of `data` with id `i`. The ids must be sorted.

    The last id sets the size of the result, so under `to_static` this runs deferred. With a Ragged
    and `F.sequence_pool`, or with `send_u_recv`, a function stays whole.
    """
    return _segment("sum", data, segment_ids)


def segment_mean(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the mean of the rows of `data` with id `i`; see `segment_sum`."""
    return _segment("mean", data, segment_ids)


def segment_max(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the maximum of the rows of `data` with id `i`; see `segment_sum`."""
    return _segment("max", data, segment_ids)


def segment_min(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the minimum of the rows of `data` with id `i`; see `segment_sum`."""
    return _segment("min", data, segment_ids)


@op("send_u_recv", bounds=range_rules.pooled)
def _send_u_recv(
    x: jax.Array, source: jax.Array, target: jax.Array, *, reduce: str, rows: int
) -> jax.Array:
    """Edges come at a capacity. The spare ones have the target `rows`, which is left out."""
    source, target = source.ravel().astype(np.int32), target.ravel().astype(np.int32)
    if 0 in (rows, source.shape[0], x.shape[0]):
        return jnp.zeros((rows, *x.shape[1:]), x.dtype)
    counts = jnp.zeros(rows, np.int32).at[target].add(1, mode="drop")
    # The gradient of every reduction is a scattered sum, which half precision would saturate.
    wide = x.astype(jnp.promote_types(x.dtype, np.int32 if x.dtype.kind in "iu" else np.float32))
    if reduce in ("max", "min"):
        _, source = jax.lax.sort((target, source), num_keys=1)
        offsets = jnp.cumulative_sum(counts, include_initial=True)
        return lookup_pool(wide, source, offsets, reduce).astype(x.dtype)
    sums = jax.ops.segment_sum(jnp.take(wide, source, axis=0, mode="clip"), target, rows)
    return (_mean(sums, counts) if reduce == "mean" else sums).astype(x.dtype)


def send_u_recv(
    x: Tensor,
    src_index: Tensor,
    dst_index: Tensor,
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Tensor:
    """Send row `src_index[e]` of `x` along each edge `e`, and reduce what reaches each node.

    `reduce_op` is `sum`, `mean`, `max` or `min`. The result has `out_size` rows if that is
    positive, and otherwise as many as `x`.
    """
    if reduce_op not in _REDUCTIONS:
        choices = ", ".join(_REDUCTIONS)
        raise ValueError(located(f"Unknown reduce_op {reduce_op!r}. Use one of {choices}."))
    x = as_tensor(x)
    source = _index_vector("send_u_recv", "src_index", src_index)
    target = _index_vector("send_u_recv", "dst_index", dst_index)
    if x.ndim == 0 or source.shape[0] != target.shape[0]:
        found = f"{x.shape}, {source.shape} and {target.shape}"
        raise ValueError(located(f"send_u_recv takes rows and two indices per edge, not {found}."))
    rows: Any = x.shape[0]
    if jax.export.is_symbolic_dim(out_size):
        rows = out_size
    elif out_size is not None and operator.index(out_size) > 0:
        rows = operator.index(out_size)
    check_index(source, 0, x.shape[0], "send_u_recv: src_index")
    check_index(target, 0, rows, "send_u_recv: dst_index")
    origins, ends, width = host_values(source), host_values(target), math.prod(x.shape[1:])
    if origins is None or ends is None or not is_computed(x) or max(x.size, rows * width) > _SMALL:
        result: Tensor = _send_u_recv(x, source, target, reduce=reduce_op, rows=rows)
        return result
    capacity = capacity_for(rows, width)
    edges = np.zeros((2, capacity_for(len(ends), width)), np.int32)
    edges[1] = capacity
    edges[:, : len(ends)] = origins.ravel(), ends.ravel()
    padded = _send_u_recv(at_capacity(x), *map(adopt_host, edges), reduce=reduce_op, rows=capacity)
    return rows_between(padded, 0, rows)
