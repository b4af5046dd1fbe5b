"""Rules for primitives that read or write at computed positions.

XLA clamps or drops a position by the stored size, so these do it first by the true one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from tracer.sizes.extents import Extents, Shape, fit, is_free
from tracer.sizes.step import Step, identity, rule, shapes_of
from tracer_ops.indices import as_int32

_CLIP, _DROP = lax.GatherScatterMode.CLIP, lax.GatherScatterMode.FILL_OR_DROP


def _partial_axes(shape: Shape, window: Shape) -> list[int]:
    """The axes on which a window has a free size, and does not span the array."""
    return [axis for axis, dim in enumerate(window) if is_free(dim) and dim != shape[axis]]


def _with_room(x: Array, shape: Shape, window: Shape, extents: Extents) -> Array:
    """`x`, long enough for a window at capacity to start at any live position."""
    partial = _partial_axes(shape, window)
    room = [extents.capacity(dim) * (axis in partial) for axis, dim in enumerate(window)]
    return fit(x, [length + more for length, more in zip(x.shape, room)])


def _clamped(starts: Sequence[Array], shape: Shape, window: Shape, extents: Extents) -> list[Array]:
    return [
        jnp.clip(as_int32(jnp.asarray(start)), 0, extents.size(dim - part))
        for start, dim, part in zip(starts, shape, window, strict=True)
    ]


@rule("dynamic_slice")
def _dynamic_slice(step: Step) -> Any:
    (x, *starts), shape, window, extents = step.operands, step.shapes[0], step.result, step.extents
    return step.bind(
        _with_room(x, shape, window, extents),
        *_clamped(starts, shape, window, extents),
        slice_sizes=extents.capacities(window),
    )


@rule("dynamic_update_slice")
def _dynamic_update_slice(step: Step) -> Any:
    (x, update, *starts), (shape, window), extents = step.operands, step.shapes[:2], step.extents
    x, starts = _with_room(x, shape, window, extents), _clamped(starts, shape, window, extents)
    live = extents.live(window, _partial_axes(shape, window))
    if live is not None:
        update = lax.select(live, update, lax.dynamic_slice(x, starts, update.shape))
    return step.bind(x, update, *starts)


def _within(indices: Array, limits: Shape, drops: bool, extents: Extents) -> Array:
    """Index vectors clamped to [0, limits], or with -1 where they are above them."""
    indices = as_int32(jnp.asarray(indices))
    if not limits:
        return indices
    most = jnp.stack([jnp.asarray(extents.size(limit), indices.dtype) for limit in limits])
    most = jnp.broadcast_to(most, indices.shape)
    return jnp.where(indices > most, -1, indices) if drops else jnp.clip(indices, 0, most)


@rule("gather")
def _gather(step: Step) -> Any:
    (x, indices), shape, extents = step.operands, step.shapes[0], step.extents
    window, drops = step["slice_sizes"], step["mode"] == _DROP
    limits = [shape[axis] - window[axis] for axis in step["dimension_numbers"].start_index_map]
    return step.bind(
        _with_room(x, shape, window, extents),
        _within(indices, limits, drops, extents) if any(map(is_free, limits)) else indices,
        slice_sizes=extents.capacities(window),
        mode=_DROP if drops else _CLIP,
        indices_are_sorted=False,
        unique_indices=False,
    )


def _scatter_window(eqn: JaxprEqn) -> tuple[Shape, dict[int, int]]:
    """The shape of one update, and for its partial axes, the axis of the updates that each is."""
    numbers, (shape, _, updates) = eqn.params["dimension_numbers"], shapes_of(eqn.invars)
    absent = (*numbers.inserted_window_dims, *numbers.operand_batching_dims)
    present = [axis for axis in range(len(shape)) if axis not in absent]
    among_updates = dict(zip(present, numbers.update_window_dims, strict=True))
    window = [updates[among_updates[axis]] if axis in present else 1 for axis in range(len(shape))]
    return window, {axis: among_updates[axis] for axis in _partial_axes(shape, window)}


def _can_scatter(eqn: JaxprEqn) -> bool:
    indexed = eqn.params["dimension_numbers"].scatter_dims_to_operand_dims
    is_single = math.prod(shapes_of(eqn.invars)[1][:-1]) == 1
    if is_single or not indexed:
        return is_single
    # With no identity, the spare end of one update could overwrite the start of another.
    return eqn.primitive.name != "scatter" or set(indexed).isdisjoint(_scatter_window(eqn)[1])


@rule(
    "scatter",
    *[f"scatter-{name}" for name in ("add", "sub", "mul", "min", "max")],
    covers=_can_scatter,
)
def _scatter(step: Step) -> Any:
    (x, indices, updates), shapes, extents = step.operands, step.shapes, step.extents
    window, partial = _scatter_window(step.eqn)
    indexed = step["dimension_numbers"].scatter_dims_to_operand_dims
    limits = [shapes[0][axis] - window[axis] for axis in indexed]
    indices = _within(indices, limits, step["mode"] != _CLIP, extents)
    indices = extents.masked(indices, shapes[1], range(indices.ndim - 1), -1)
    x = _with_room(x, shapes[0], window, extents)

    def scatter(x: Array, updates: Array) -> Any:
        return step.bind(
            x, indices, updates, mode=_DROP, indices_are_sorted=False, unique_indices=False
        )

    live = extents.live(shapes[2], partial.values())
    if live is None:
        return scatter(x, updates)
    if operation := step.eqn.primitive.name.partition("-")[2]:
        return scatter(x, jnp.where(live, updates, identity(operation, x.dtype)))
    return lax.select(scatter(jnp.zeros(x.shape, bool), live), scatter(x, updates), x)
