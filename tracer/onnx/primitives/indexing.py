"""Gathers, scatters and sorts.

XLA's gather and scatter are very general. Both come down to merging the axes that are indexed into
one, and working out a flat position for each entry of each window.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import (
    PRIMITIVES,
    Lacking,
    common,
    is_float,
    merged,
    node,
    nodes,
    rule,
    sizes,
)
from tracer.onnx.primitives.elementwise import is_nan
from tracer.onnx.primitives.layout import cut, resized
from tracer.sizes.extents import Dim, Shape

_MODES = lax.GatherScatterMode


class _Places(NamedTuple):
    """`flat` has positions in the merged `axes`, and `inside` whether none had to be clamped.

    Their axes are those of the indices, then `windows`: the `axes` that a window extends along.
    """

    axes: list[int]
    windows: list[int]
    flat: Array
    inside: Array


def _places(
    shape: Shape,
    indices: Array,
    lengths: Shape,
    indexed: Sequence[int],
    dropped: Sequence[int],
    batched: dict[int, int],
) -> _Places:
    batch, dropped = indices.shape[:-1], [*dropped, *batched]
    axes = [a for a, n in enumerate(shape) if a in indexed or a in dropped or lengths[a] != n]
    windows = [axis for axis in axes if axis not in dropped]
    whole = (*batch, *[lengths[axis] for axis in windows])
    flat, inside = None, jnp.ones(whole, bool)
    for axis in axes:
        if axis in indexed:
            start = cut(indices, len(batch), indexed.index(axis), 1).squeeze(-1).astype(np.int64)
            start = lax.broadcast_in_dim(start, whole, range(len(batch)))
            place = jnp.clip(start, 0, jnp.asarray(shape[axis] - lengths[axis]))
            inside &= place == start
        elif axis in batched:
            place = lax.broadcasted_iota(np.int64, whole, batched[axis])
        else:
            place = jnp.zeros(whole, np.int64)
        if axis in windows:
            place += lax.broadcasted_iota(np.int64, whole, len(batch) + windows.index(axis))
        flat = place if flat is None else flat * shape[axis] + place
    return _Places(axes, windows, jnp.zeros(whole, np.int64) if flat is None else flat, inside)


def _labels(rank: int, window_axes: Sequence[int], kept: Sequence[int]) -> list[int]:
    """For each axis of a gather's result, the operand's axis, or `~i` for the indices' axis `i`."""
    of_window, of_batch = iter(kept), iter(range(rank))
    return [next(of_window) if axis in window_axes else ~next(of_batch) for axis in range(rank)]


def take(x: Array, places: Array, axis: int) -> Array:
    """`jnp.take`, for places that are in range."""
    shape = (*x.shape[:axis], *places.shape, *x.shape[axis + 1 :])
    return node("Gather", shape, x, places, axis=axis)


@rule(PRIMITIVES, "gather")
def _gather(
    x: Array,
    indices: Array,
    *,
    dimension_numbers: lax.GatherDimensionNumbers,
    slice_sizes: Shape,
    mode: lax.GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Array:
    dims = dimension_numbers
    batched = dict(zip(dims.operand_batching_dims, dims.start_indices_batching_dims))
    axes, windows, flat, inside = _places(
        x.shape, indices, slice_sizes, dims.start_index_map, dims.collapsed_slice_dims, batched
    )
    kept = [a for a in range(x.ndim) if a not in dims.collapsed_slice_dims and a not in batched]
    before = list(range(min(axes, default=0)))
    after = [a for a in range(len(before), x.ndim) if a not in axes]
    lead = [x.shape[a] for a in before] + [math.prod(x.shape[a] for a in axes)]
    rows = merged(x.transpose(*before, *axes, *after), *lead, *[x.shape[a] for a in after])
    found = take(rows, flat, len(before))
    if mode == _MODES.FILL_OR_DROP:
        inside = jnp.expand_dims(inside, range(inside.ndim, inside.ndim + len(after)))
        found = jnp.where(inside, found, np.array(fill_value, x.dtype))
    order = [*before, *[~i for i in range(indices.ndim - 1)], *windows, *after]
    return found.transpose([order.index(a) for a in _labels(found.ndim, dims.offset_dims, kept)])


def _scatter(
    reduction: str,
    x: Array,
    indices: Array,
    updates: Array,
    *,
    dimension_numbers: lax.ScatterDimensionNumbers,
    mode: lax.GatherScatterMode,
    update_jaxpr: Any,
    **_: Any,
) -> Array:
    if reduction == "none" and update_jaxpr is not None:
        raise Lacking("a scatter with a function of its own")
    dims = dimension_numbers
    batched = dict(zip(dims.operand_batching_dims, dims.scatter_indices_batching_dims))
    kept = [a for a in range(x.ndim) if a not in dims.inserted_window_dims and a not in batched]
    labels = _labels(updates.ndim, dims.update_window_dims, kept)
    lengths = [updates.shape[labels.index(a)] if a in kept else 1 for a in range(x.ndim)]
    axes, windows, flat, inside = _places(
        x.shape,
        indices,
        lengths,
        dims.scatter_dims_to_operand_dims,
        dims.inserted_window_dims,
        batched,
    )
    rest = [a for a in range(x.ndim) if a not in axes]
    moved = x.transpose(*axes, *rest)
    count, width = (math.prod(x.shape[a] for a in each) for each in (axes, rest))
    order = [*[~i for i in range(indices.ndim - 1)], *windows, *rest]
    updates = merged(updates.transpose([labels.index(a) for a in order]), flat.size, width)
    # What is dropped goes to one more row.
    spare = jnp.zeros(moved.shape[len(axes) :], x.dtype)
    rows = jnp.concatenate([merged(moved, count, width), merged(spare, 1, width)])
    flat = merged(flat if mode == _MODES.CLIP else jnp.where(inside, flat, count), flat.size, 1)
    rows = cut(_put(rows, flat, updates, reduction), 0, 0, count)
    return merged(rows, *moved.shape).transpose(np.argsort([*axes, *rest]).tolist())


def _put(rows: Array, places: Array, updates: Array, reduction: str) -> Array:
    if reduction == "none":
        return node("ScatterND", rows.shape, rows, places, updates)
    if is_float(rows):  # ONNX Runtime does not reduce in half precision
        rows = rows.astype(jnp.promote_types(rows.dtype, np.float32))
    # Its ScatterND shares the rows among threads, which loses updates to one place.
    spread, rows = node("Expand", updates.shape, places, sizes(updates.shape)), common(rows)
    found = node(
        "ScatterElements", rows.shape, rows, spread, updates.astype(rows.dtype), reduction=reduction
    )
    if is_float(rows) and reduction in ("max", "min"):
        found = jnp.where(_put(is_nan(rows), places, is_nan(updates), "max") > 0, np.nan, found)
    return found


PRIMITIVES["scatter"] = functools.partial(_scatter, "none")
for _reduction in ("add", "mul", "min", "max"):
    for _name in (f"scatter-{_reduction}", f"scatter_{_reduction}"):
        PRIMITIVES[_name] = functools.partial(_scatter, _reduction)


@rule(PRIMITIVES, "scatter-sub", "scatter_sub")
def _scatter_sub(x: Array, indices: Array, updates: Array, **params: Any) -> Array:
    return _scatter("add", x, indices, -updates, **params)


# Sorts


def _keys(x: Array) -> list[Array]:
    """What orders `x` with NaN as the largest, the least significant first. ONNX does not say."""
    if x.dtype == np.uint64:
        return [x.astype(np.int64) ^ np.iinfo(np.int64).min]
    if not is_float(x):
        return [common(x)]
    if x.dtype == np.float64:
        return [jnp.where(is_nan(x), 0, x), is_nan(x).astype(np.int32)]
    return [jnp.where(is_nan(x), np.inf, jnp.minimum(x.astype(np.float64), 1e300))]


def _along(x: Array, places: Array, axis: int) -> Array:
    return node("GatherElements", places.shape, x, places, axis=axis)


def first_places(keys: Sequence[Array], count: Dim, axis: int, largest: bool) -> Array:
    """Where the `count` smallest or largest entries are. Of equals, the earlier comes first."""
    passes = [part for key in reversed(keys) for part in _keys(key)]
    order = None
    for turn, key in enumerate(passes, 1):
        key = key if order is None else _along(key, order, axis)
        shape = resized(key.shape, axis, count) if turn == len(passes) else key.shape
        types = [(shape, key.dtype), (shape, np.dtype(np.int64))]
        _, places = nodes("TopK", types, key, sizes([shape[axis]]), axis=axis, largest=int(largest))
        order = places if order is None else _along(order, places, axis)
    assert order is not None
    return order


@rule(PRIMITIVES, "sort")
def _sort(*xs: Array, dimension: int, num_keys: int, **_: Any) -> list[Array]:
    order = first_places(xs[:num_keys], xs[0].shape[dimension], dimension, largest=False)
    return [_along(x, order, dimension) for x in xs]


@rule(PRIMITIVES, "top_k")
def top_k(x: Array, *, k: Dim, axis: int = -1, largest: bool = True, **_: Any) -> list[Array]:
    places = first_places([x], k, axis % x.ndim, largest)
    return [_along(x, places, axis), places]


@rule(PRIMITIVES, "lt_to")
def _sorts_before(x: Array, y: Array) -> Array:
    return (x < y) | (is_nan(y) & ~is_nan(x)) if is_float(x) else x < y


PRIMITIVES["le_to"] = lambda x, y: ~_sorts_before(y, x)
PRIMITIVES["eq_to"] = lambda x, y: ~(_sorts_before(x, y) | _sorts_before(y, x))
