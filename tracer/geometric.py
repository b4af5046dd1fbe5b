"""Reductions by segment id, and message passing on graphs.

An empty segment gives zeros. A maximum or minimum propagates NaN, and gives the whole gradient to
the first row that wins.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check, check_index
from tracer.core.dispatch import op
from tracer.core.dtypes import is_floating
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import rules as range_rules
from tracer.core.recorder import Recorder
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor, adopt_host
from tracer.ragged import Ragged
from tracer.ragged.build import as_tensor, at_capacity, inner_level, rows_between
from tracer.ragged.layout import (
    host_values,
    is_computed,
    live,
    locate,
    move_rows,
    per_row,
    take_or_zero,
    zero_spare_integers,
)
from tracer.ragged.rowwise import rows_like
from tracer.sizes.capacities import capacity_for
from tracer_ops import lookup_pool, segment_pool
from tracer_ops.exact import quotient

__traceable__ = True  # `to_static` calls these as they are; see `core.modes.traceable`

__all__ = [
    "segment_max",
    "segment_mean",
    "segment_min",
    "segment_sum",
    "send_u_recv",
    "send_ue_recv",
    "send_uv",
]

_REDUCTIONS = ("sum", "mean", "max", "min")
_MESSAGES: dict[str, Callable[[jax.Array, jax.Array], jax.Array]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda u, v: quotient(u * 1.0, v + 1e-12),  # as in Paddle, so that 0 / 0 is 0
}

# Up to this many elements, copying to a capacity costs far less than compiling for a new shape.
_SMALL = 1 << 20


def _mean(sums: jax.Array, counts: jax.Array) -> jax.Array:
    """As in Paddle, a mean of integers is rounded towards zero."""
    counts = per_row(jnp.maximum(counts, 1), sums).astype(sums.dtype)
    if sums.dtype.kind not in "iu":
        return quotient(sums, counts)
    return jax.lax.div(sums, jnp.broadcast_to(counts, sums.shape))


@op("segment_reduce")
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


def _count_segments(caller: str, segment_ids: Tensor) -> int:
    ids = segment_ids.numpy().ravel()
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
    return int(ids[-1]) + 1 if len(ids) else 0


_COUNTERS = {name: functools.partial(_count_segments, f"segment_{name}") for name in _REDUCTIONS}


@op("segment_count", differentiable=False)
def _segment_count(ids: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The number of segments, and whether the ids are sorted and not negative."""
    ids = ids.ravel()
    count = jnp.max(ids.astype(np.int32), initial=-1) + 1  # the caller checks the ids' range
    return count, jnp.all(ids[1:] >= ids[:-1]) & jnp.all(ids >= 0)


@op("segment_offsets", sizes=("count",), differentiable=False)
def _segment_offsets(ids: jax.Array, *, count: int) -> jax.Array:
    lengths = jnp.zeros(count, np.int32).at[ids.ravel()].add(1, mode="drop")
    return jnp.cumulative_sum(lengths, dtype=np.int32, include_initial=True)


def _traced_count(recorder: Recorder, reduce: str, ids: Tensor) -> Any:
    """The number of segments as a size. None if Python has to read the ids for it."""
    count = recorder.measured_size(ids, _COUNTERS[reduce], "the number of segments")
    if count is not None or not recorder.can_count(ids):
        return count
    found, ok = _segment_count(ids)
    known = recorder.current_range(ids._bounds)
    most = ids.size if known is None else 1 << max(known[1], 0).bit_length()
    check(ok, ValueError(located(f"segment_{reduce}: segment_ids must be sorted, from 0 or more.")))
    check_index(ids, 0, most, f"segment_{reduce}: segment id")
    return recorder.counted(found, most)


def _segment(reduce: str, data: Tensor, segment_ids: Tensor) -> Tensor:
    caller, data = f"segment_{reduce}", as_tensor(data)
    given = _index_vector(caller, "segment_ids", segment_ids)
    if data.shape[:1] != given.shape[:1]:
        found = f"there are {given.shape[0]} ids, but data is {data.shape}"
        raise ValueError(located(f"{caller}: {found}."))
    recorder = modes.recorder
    if recorder is not None and (count := _traced_count(recorder, reduce, given)) is not None:
        whole: Tensor = _segment_reduce(data, _segment_offsets(given, count=count), reduce=reduce)
        return whole
    ids, count = given.numpy().ravel(), _COUNTERS[reduce](given)
    offsets = np.searchsorted(ids, np.arange(count + 1)).astype(np.int32)
    if data.size > _SMALL or not is_computed(data):
        result: Tensor = _segment_reduce(data, adopt_host(offsets), reduce=reduce)
        return result
    pooled = _segment_reduce(at_capacity(data), inner_level(offsets), reduce=reduce)
    return rows_between(pooled, 0, count)


def segment_sum(data: Tensor, segment_ids: Tensor, name: str | None = None) -> Tensor:
    """Row `i` is the sum of the rows of `data` with id `i`. The ids must be sorted.

    The last id sets the size of the result.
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


@op("send_u_recv", sizes=("rows",))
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
        offsets = jnp.cumulative_sum(counts, dtype=np.int32, include_initial=True)
        return lookup_pool(wide, source, offsets, reduce).astype(x.dtype)
    sums = jax.ops.segment_sum(jnp.take(wide, source, axis=0, mode="clip"), target, rows)
    return (_mean(sums, counts) if reduce == "mean" else sums).astype(x.dtype)


def _along(x: jax.Array, index: jax.Array) -> jax.Array:
    """`x[index]`. The gradient is a scattered sum, so half precision is widened for it."""
    wide = x.astype(jnp.promote_types(x.dtype, np.float32)) if is_floating(x.dtype) else x
    return take_or_zero(wide, index.ravel(), jnp.ones((), bool)).astype(x.dtype)


@op("graph_messages")
def _messages(
    x: jax.Array,
    y: jax.Array,
    source: jax.Array,
    target: jax.Array | None,
    edges: jax.Array | None,
    *,
    combine: str,
) -> jax.Array:
    """`x[source]` combined with `y[target]`, or with `y`. The offsets `edges` end the live ones."""
    pair = [_along(x, source), y if target is None else _along(y, target)]
    rank = max(x.ndim, y.ndim, 2)
    pair = [jnp.expand_dims(each, range(1, 1 + rank - each.ndim)) for each in pair]
    if edges is not None:
        pair = [jnp.where(live(each, edges), each, 1) for each in pair]
    return _MESSAGES[combine](*pair)


@op("graph_nodes")
def _nodes(
    index: jax.Array, edges: jax.Array, nodes: jax.Array, *, spare: int
) -> tuple[jax.Array, jax.Array]:
    """Numbers of nodes in their graphs as rows of the batch, and whether all are in range."""
    graph, _, is_live = locate(edges, index.shape[0])
    start, end = (jnp.take(nodes, i, mode="clip") for i in (graph, graph + 1))
    index = index.ravel().astype(int)
    ok = jnp.all((index >= 0) & (index < end - start), where=is_live)
    return jnp.where(is_live, start + index, spare).astype(np.int32), ok


def _choice(name: str, value: str, known: Collection[str]) -> str:
    if value not in known:
        raise ValueError(located(f"Unknown {name} {value!r}. Use one of {', '.join(known)}."))
    return value


def _edges(caller: str, x: Tensor, src_index: Any, dst_index: Any) -> tuple[Tensor, Tensor]:
    source = _index_vector(caller, "src_index", src_index)
    target = _index_vector(caller, "dst_index", dst_index)
    if x.ndim == 0 or source.shape[0] != target.shape[0]:
        found = f"{x.shape}, {source.shape} and {target.shape}"
        raise ValueError(located(f"{caller} takes rows and two indices per edge, not {found}."))
    check_index(source, 0, x.shape[0], f"{caller}: src_index")
    return source, target


def _is_batch(caller: str, out_size: Any, *operands: Any) -> bool:
    """Whether the nodes and edges are Raggeds, with one sequence for each graph."""
    if not any(isinstance(x, Ragged) for x in operands):
        return False
    if not all(isinstance(x, Ragged) and x.lod_level == 1 for x in operands):
        raise TypeError(
            located(
                f"{caller}: in a batch of graphs, the features and both indices are all Raggeds "
                "of one level. Each graph numbers its own nodes from 0."
            )
        )
    if out_size is not None:
        raise ValueError(located(f"{caller}: a Ragged keeps its lengths, so leave out out_size."))
    return True


def _rows_at(caller: str, name: str, x: Any, index: Any, edges: Any, spare: int = 0) -> Tensor:
    """The rows of the Ragged `x` that `index` names, lined up with `edges`, then `spare`."""
    if x._levels[0].shape != edges._levels[0].shape:
        counts = f"{len(x)} graphs of nodes, but {len(edges)} of edges"
        raise ValueError(located(f"{caller}: there are {counts}."))
    numbers = _index_vector(caller, name, rows_like(edges, index, caller))
    results: tuple[Tensor, Tensor] = _nodes(numbers, edges._levels[0], x._levels[0], spare=spare)
    rows, ok = results
    rule = "it must be from 0 to below the number of nodes in its graph"
    check(ok, IndexError(located(f"{caller}: {name} is out of range: {rule}.")))
    return rows


def _receive_in_batch(
    caller: str, x: Any, messages: Tensor, source: Tensor, edges: Any, dst_index: Any, reduce: str
) -> Any:
    capacity = x._rows.shape[0]
    target = _rows_at(caller, "dst_index", x, dst_index, edges, capacity)
    return x._with_rows(_send_u_recv(messages, source, target, reduce=reduce, rows=capacity))


def _result_rows(x: Tensor, out_size: Any) -> Any:
    rows = 0 if out_size is None else as_size(out_size)
    return rows if rows > 0 else x.shape[0]


def _receive(x: Tensor, source: Tensor, target: Tensor, reduce: str, rows: Any) -> Tensor:
    origins, ends, width = host_values(source), host_values(target), math.prod(x.shape[1:])
    if origins is None or ends is None or not is_computed(x) or max(x.size, rows * width) > _SMALL:
        result: Tensor = _send_u_recv(x, source, target, reduce=reduce, rows=rows)
        return result
    capacity = capacity_for(rows, width)
    edges = np.zeros((2, capacity_for(len(ends), width)), np.int32)
    edges[1] = capacity
    edges[:, : len(ends)] = origins.ravel(), ends.ravel()
    padded = _send_u_recv(at_capacity(x), *map(adopt_host, edges), reduce=reduce, rows=capacity)
    return rows_between(padded, 0, rows)


def _padded(x: Tensor, width: int) -> Tensor:
    return move_rows(x, 1, slice(None), slice(len(x)), (capacity_for(len(x), width),))


def _send(x: Tensor, y: Tensor, source: Tensor, target: Tensor | None, combine: str) -> Tensor:
    """One message for each edge. Small graphs go through a capacity, as in `_receive`."""
    given = [each for each in (x, y, source, target) if each is not None]
    count, width = source.shape[0], max(math.prod(each.shape[1:]) for each in given)
    if not all(map(is_computed, given)) or max(x.size, y.size, count * width) > _SMALL:
        result: Tensor = _messages(x, y, source, target, None, combine=combine)
        return result
    padded = [None if each is None else _padded(each, width) for each in (x, y, source, target)]
    edges = adopt_host(np.array([0, count], np.int32))
    return rows_between(_messages(*padded, edges, combine=combine), 0, count)


@op("graph_edge_numbers", bounds=range_rules.position)
def _numbers(edges: jax.Array, *, axis: int) -> jax.Array:
    return jnp.arange(edges.shape[axis], dtype=np.int32)


def _in_order(edges: Tensor) -> Tensor:
    """`arange(len(edges))`, made on the host where that saves a compile."""
    if is_computed(edges):
        return adopt_host(np.arange(edges.shape[0], dtype=np.int32))
    numbers: Tensor = _numbers(edges, axis=0)
    return numbers


def send_u_recv(
    x: Tensor | Ragged,
    src_index: Tensor | Ragged,
    dst_index: Tensor | Ragged,
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Any:
    """Send row `src_index[e]` of `x` along each edge `e`, and reduce what reaches each node.

    `reduce_op` is `sum`, `mean`, `max` or `min`. The result has `out_size` rows if that is
    positive, and otherwise as many as `x`. In a batch of graphs all three are Raggeds, and each
    graph numbers its own nodes from 0.
    """
    caller, reduce = "send_u_recv", _choice("reduce_op", reduce_op, _REDUCTIONS)
    if _is_batch(caller, out_size, x, src_index, dst_index):
        assert isinstance(x, Ragged)
        source = _rows_at(caller, "src_index", x, src_index, src_index)
        return _receive_in_batch(caller, x, x._rows, source, src_index, dst_index, reduce)
    nodes = as_tensor(x)
    source, target = _edges(caller, nodes, src_index, dst_index)
    rows = _result_rows(nodes, out_size)
    check_index(target, 0, rows, f"{caller}: dst_index")
    return _receive(nodes, source, target, reduce, rows)


def send_ue_recv(
    x: Tensor | Ragged,
    y: Tensor | Ragged,
    src_index: Tensor | Ragged,
    dst_index: Tensor | Ragged,
    message_op: str = "add",
    reduce_op: str = "sum",
    out_size: Any = None,
    name: str | None = None,
) -> Any:
    """`send_u_recv` of each source's row of `x` combined with its edge's row of `y`.

    `message_op` is `add`, `sub`, `mul` or `div`. The rows broadcast, to one axis at least.
    """
    caller, reduce = "send_ue_recv", _choice("reduce_op", reduce_op, _REDUCTIONS)
    combine = _choice("message_op", message_op, _MESSAGES)
    if _is_batch(caller, out_size, x, y, src_index, dst_index):
        assert isinstance(x, Ragged) and isinstance(y, Ragged)
        source = _rows_at(caller, "src_index", x, src_index, y)
        messages = _messages(x._rows, y._rows, source, None, y._levels[0], combine=combine)
        return _receive_in_batch(caller, x, messages, _in_order(source), y, dst_index, reduce)
    nodes, features = as_tensor(x), as_tensor(y)
    source, target = _edges(caller, nodes, src_index, dst_index)
    if features.shape[:1] != source.shape[:1]:
        raise ValueError(
            located(f"{caller}: there are {source.shape[0]} edges, but y is {features.shape}.")
        )
    rows = _result_rows(nodes, out_size)
    check_index(target, 0, rows, f"{caller}: dst_index")
    messages = _send(nodes, features, source, None, combine)
    return _receive(messages, _in_order(source), target, reduce, rows)


def send_uv(
    x: Tensor | Ragged,
    y: Tensor | Ragged,
    src_index: Tensor | Ragged,
    dst_index: Tensor | Ragged,
    message_op: str = "add",
    name: str | None = None,
) -> Any:
    """For each edge, its source's row of `x` combined with its target's row of `y`.

    See `send_ue_recv` for `message_op`. Raggeds give a Ragged of each graph's edges.
    """
    caller, combine = "send_uv", _choice("message_op", message_op, _MESSAGES)
    if _is_batch(caller, None, x, y, src_index, dst_index):
        assert isinstance(x, Ragged) and isinstance(y, Ragged) and isinstance(src_index, Ragged)
        source = _rows_at(caller, "src_index", x, src_index, src_index)
        target = _rows_at(caller, "dst_index", y, dst_index, src_index)
        edges = src_index._levels[0]
        messages = _messages(x._rows, y._rows, source, target, edges, combine=combine)
        return src_index._with_rows(zero_spare_integers(messages, edges))
    senders, receivers = as_tensor(x), as_tensor(y)
    source, target = _edges(caller, senders, src_index, dst_index)
    check_index(target, 0, receivers.shape[0] if receivers.ndim else 0, f"{caller}: dst_index")
    return _send(senders, receivers, source, target, combine)
