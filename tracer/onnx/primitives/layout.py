"""Primitives that move entries by their positions alone."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import PRIMITIVES, common, is_fixed, node, rule, sizes
from tracer.sizes.extents import Dim, Shape

_END = np.iinfo(np.int64).max


def resized(shape: Shape, axis: int, size: Dim) -> tuple[Dim, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


@rule(PRIMITIVES, "transpose")
def _transpose(x: Array, *, permutation: Sequence[int]) -> Array:
    order = [int(axis) for axis in permutation]
    return node("Transpose", [x.shape[axis] for axis in order], x, perm=order)


@rule(PRIMITIVES, "squeeze")
def _squeeze(x: Array, *, dimensions: Sequence[int]) -> Array:
    shape = [n for axis, n in enumerate(x.shape) if axis not in dimensions]
    return node("Squeeze", shape, x, sizes(dimensions)) if dimensions else x


@rule(PRIMITIVES, "concatenate")
def _concatenate(*xs: Array, dimension: int) -> Array:
    shape = resized(xs[0].shape, dimension, sum(x.shape[dimension] for x in xs))
    return node("Concat", shape, *xs, axis=dimension)


@rule(PRIMITIVES, "stack")
def _stack(*xs: Array, axis: int) -> Array:
    return lax.concatenate([jnp.expand_dims(x, axis) for x in xs], axis)


@rule(PRIMITIVES, "split")
def _split(x: Array, *, axis: int, **params: Any) -> list[Array]:
    lengths, starts = params["sizes"], itertools.accumulate(params["sizes"], initial=0)
    return [cut(x, axis, start, length) for start, length in zip(starts, lengths)]


@rule(PRIMITIVES, "unstack")
def _unstack(x: Array, *, axis: int) -> list[Array]:
    return [cut(x, axis, i, 1).squeeze(axis) for i in range(x.shape[axis])]


@rule(PRIMITIVES, "tile")
def _tile(x: Array, *, reps: Sequence[Dim]) -> Array:
    return node("Tile", [n * k for n, k in zip(x.shape, reps)], common(x), sizes(reps))


@rule(PRIMITIVES, "rev")
def _reverse(x: Array, *, dimensions: Sequence[int]) -> Array:
    back, past = (sizes([n] * len(dimensions)) for n in (-1, -_END))
    return node("Slice", x.shape, x, back, past, sizes(dimensions), back) if dimensions else x


def cut(x: Array, axis: int, start: Dim | Array, length: Dim, step: int = 1) -> Array:
    """`length` entries along an axis, which must all be there."""
    if isinstance(start, Array):
        first = start.astype(np.int64).reshape(1)
        last = first + sizes([length * step])
    elif start == 0 and length == x.shape[axis] and step == 1:
        return x
    else:
        first, last = sizes([start]), sizes([start + length * step])
    steps = None if step == 1 else sizes([step])
    return node("Slice", resized(x.shape, axis, length), x, first, last, sizes([axis]), steps)


@rule(PRIMITIVES, "slice")
def _slice(x: Array, *, start_indices: Shape, limit_indices: Shape, strides: Any) -> Array:
    for axis, (start, limit) in enumerate(zip(start_indices, limit_indices)):
        step = strides[axis] if strides else 1
        x = cut(x, axis, start, (limit - start + step - 1) // step, step)
    return x


def _clamped(start: Array, most: Dim) -> Array:
    return jnp.clip(start.astype(np.int64), 0, jnp.asarray(most))


@rule(PRIMITIVES, "dynamic_slice")
def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Shape) -> Array:
    for axis, (start, length, size) in enumerate(zip(starts, slice_sizes, x.shape)):
        x = x if length == size else cut(x, axis, _clamped(start, size - length), length)
    return x


@rule(PRIMITIVES, "dynamic_update_slice")
def _dynamic_update(x: Array, update: Array, *starts: Array) -> Array:
    """What lies before the window, the window and what lies after it, an axis at a time."""
    axis = next((i for i, (n, m) in enumerate(zip(x.shape, update.shape)) if n != m), None)
    if axis is None:
        return update
    length = update.shape[axis]
    start = _clamped(starts[axis], x.shape[axis] - length)
    middle = _dynamic_update(cut(x, axis, start, length), update, *starts)
    # JAX cannot name the lengths of these two, and nothing asks for them.
    before = node("Slice", x.shape, x, sizes([0]), start.reshape(1), sizes([axis]))
    after = node("Slice", x.shape, x, start + sizes([length]), sizes([_END]), sizes([axis]))
    return node("Concat", x.shape, before, middle, after, axis=axis)


@rule(PRIMITIVES, "pad")
def _pad(x: Array, value: Array, *, padding_config: Sequence[tuple[Dim, Dim, int]]) -> Array:
    x, value, lows, highs = common(x), common(value), [], []
    for axis, (low, high, gap) in enumerate(padding_config):
        size = x.shape[axis]
        if gap and size != 0:  # a gap after each entry, the last of which `high` takes back
            x = jnp.expand_dims(x, axis + 1)
            x = _padded(x, value, [0] * x.ndim, resized([0] * x.ndim, axis + 1, gap))
            x, high = x.reshape(*x.shape[:axis], size * (gap + 1), *x.shape[axis + 2 :]), high - gap
        lows.append(low)
        highs.append(high)
    return _padded(x, value, lows, highs)


def _padded(x: Array, value: Array, lows: Shape, highs: Shape) -> Array:
    shape, amounts = [n + a + b for n, a, b in zip(x.shape, lows, highs)], [*lows, *highs]
    if is_fixed(amounts) and min(amounts, default=0) >= 0:
        return node("Pad", shape, x, sizes(amounts), value) if any(amounts) else x
    # Runtimes differ over a negative amount that takes off more than was there.
    grown = node("Pad", shape, x, jnp.maximum(sizes(amounts), 0), value)
    first = jnp.maximum(-sizes(lows), 0)
    return node("Slice", shape, grown, first, first + sizes(shape))
