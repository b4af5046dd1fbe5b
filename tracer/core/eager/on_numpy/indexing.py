"""Rules for the primitives that take positions as an operand."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.lax import GatherScatterMode

from tracer.core.dtypes import bool_, int64
from tracer.core.eager.on_numpy.elementwise import each
from tracer.core.eager.on_numpy.layout import sliced
from tracer.core.eager.on_numpy.translation import ANY, NUMBERS, REAL, Equation, NoRule, rule
from tracer.core.eager.on_numpy.values import COPY, Value, apply, constant, dense, reshaped
from tracer.ir.types import Shape


def _window(shape: Shape, starts: Sequence[Any], sizes: Shape) -> tuple[Any, ...]:
    firsts = [min(max(int(i), 0), n - size) for i, n, size in zip(starts, shape, sizes)]
    return (*[slice(first, first + size) for first, size in zip(firsts, sizes)], ...)


@rule("dynamic_slice", ANY)
def _dynamic_slice(eqn: Equation, x: Value, *starts: Value, **_: Any) -> Value:
    shape = eqn.shape
    if all(start.constant is not None for start in starts):
        return sliced(x, _window(x.shape, [start.constant for start in starts], shape)[:-1])

    def take(array: Any, *starts: Any) -> Any:
        return array[_window(array.shape, starts, shape)].copy()

    return apply(take, [x, *starts], shape, x.dtype, math.prod(shape) * 2 * COPY, 3 + len(starts))


@rule("dynamic_update_slice", ANY)
def _dynamic_update_slice(eqn: Equation, x: Value, part: Value, *starts: Value) -> Value:
    def put(array: Any, part: Any, *starts: Any) -> Any:
        result = np.array(array)
        result[_window(array.shape, starts, part.shape)] = part
        return result

    work = (x.size + 2 * part.size) * COPY
    return apply(put, [x, part, *starts], x.shape, x.dtype, work, 4 + len(starts))


def _places(
    operand: Shape, indices: Value, sizes: Shape, numbers: Any, shape: Shape
) -> tuple[Value, Value]:
    """For each element that a gather reads or a scatter writes: its flat position in the operand,
    with its window moved into range, and whether the window was in range. Both await a broadcast.

    `shape` is that of the elements, and `sizes` that of a window.
    """
    windowed, collapsed, mapped, batched, batching = numbers
    if indices.dtype == np.uint64:
        raise NoRule("indices of uint64")
    strides = [math.prod(operand[axis + 1 :]) for axis in range(len(operand))]
    grid = [axis for axis in range(len(shape)) if axis not in windowed]
    spread = [1 if axis in windowed else n for axis, n in enumerate(shape)]
    within = [axis for axis in range(len(operand)) if axis not in (*collapsed, *batched)]
    lines = [*zip(windowed, within), *zip([grid[axis] for axis in batching], batched)]
    moving = {position for position, _ in lines}
    compact = tuple([n if axis in moving else 1 for axis, n in enumerate(shape)])

    def offsets() -> Any:
        ranges = np.indices(compact, sparse=True)
        return sum([ranges[position] * strides[axis] for position, axis in lines], np.int64(0))

    places = apply(offsets, [], compact if lines else (), int64, math.prod(compact) * 2, 10)
    fits = constant(True)
    for column, axis in enumerate(mapped):
        start = sliced(indices, [*[slice(None)] * len(grid), slice(column, column + 1)])
        start = reshaped(start, spread)
        inside = each(np.maximum, [start, constant(0, int64)], int64)
        inside = each(np.minimum, [inside, constant(operand[axis] - sizes[axis], int64)])
        same = each(np.equal, [inside, start], bool_)
        fits = same if fits.equals(True) else each(np.logical_and, [fits, same])
        if strides[axis] > 1:
            inside = each(np.multiply, [inside, constant(strides[axis], int64)])
        places = inside if places.equals(0) else each(np.add, [places, inside])
    return places, fits


@rule("gather", ANY)
def _gather(
    eqn: Equation,
    x: Value,
    indices: Value,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> Value:
    shape, size = eqn.shape, math.prod(eqn.shape)
    if not size:
        return constant(np.empty(shape, x.dtype))
    if not x.size or mode == GatherScatterMode.ONE_HOT:
        raise NoRule("gather")
    places, fits = _places(x.shape, indices, slice_sizes, dimension_numbers, shape)
    if (axis := _axis_taken(x.shape, indices.shape[:-1], slice_sizes, dimension_numbers)) is None:
        found = apply(np.ndarray.take, [x, dense(places, shape)], shape, x.dtype, size * 1.5)
    else:
        starts = reshaped(indices, indices.shape[:-1])
        work = size * COPY + 4 * starts.size * math.prod(x.shape[:axis])
        found = apply(
            lambda x, at: x.take(at, axis, None, "clip"), [x, starts], shape, x.dtype, work, 2
        )
    if mode != GatherScatterMode.FILL_OR_DROP:
        return found
    filler = np.asarray(fill_value).astype(x.dtype)

    def filled(found: Any, fits: Any) -> Any:
        return found if np.count_nonzero(fits) == fits.size else np.where(fits, found, filler)

    return apply(filled, [found, fits], shape, x.dtype, 0, 2)


def _axis_taken(operand: Shape, grid: Shape, sizes: Shape, numbers: Any) -> int | None:
    """The axis, if a gather is `np.take` along one."""
    windowed, collapsed, mapped, batched, _ = numbers
    if len(mapped) != 1 or tuple(collapsed) != tuple(mapped) or batched:
        return None
    axis: int = mapped[0]
    is_whole = tuple(sizes) == (*operand[:axis], 1, *operand[axis + 1 :])
    others = (*range(axis), *range(axis + len(grid), len(operand) - 1 + len(grid)))
    return axis if is_whole and tuple(windowed) == others else None


def _scatter(
    function: np.ufunc | None,
    eqn: Equation,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    dimension_numbers: Any,
    mode: GatherScatterMode,
    update_jaxpr: Any,
    **_: Any,
) -> Value:
    """Updates are applied in order, so the last of several writes to one place stays."""
    if function is None and update_jaxpr is not None:
        raise NoRule("scatter")
    if not x.size or not updates.size:
        return x
    windowed, inserted, _, batched, _ = dimension_numbers
    spans = iter([updates.shape[axis] for axis in windowed])
    sizes = tuple([1 if i in (*inserted, *batched) else next(spans) for i in range(len(x.shape))])
    places, fits = _places(x.shape, indices, sizes, dimension_numbers, updates.shape)
    combine = np.ndarray.put if function is None else function.at

    def scatter(array: Any, places: Any, values: Any, fits: Any) -> Any:
        if np.count_nonzero(fits) != fits.size:
            kept = np.broadcast_to(fits, places.shape)
            places, values = places[kept], values[kept]
        result = np.array(array, order="C")
        combine(result.reshape(-1), places.ravel(), values.ravel())
        return result

    fits = constant(True) if mode == GatherScatterMode.CLIP else fits
    operands = [x, dense(places, updates.shape), updates, fits]
    return apply(scatter, operands, x.shape, x.dtype, x.size * COPY + updates.size * 3, 8)


for _name, _function, _kinds in [
    ("scatter", None, ANY),
    ("scatter-add", np.add, NUMBERS),
    ("scatter-sub", np.subtract, NUMBERS),
    ("scatter-mul", np.multiply, REAL),
    ("scatter-max", np.maximum, REAL),
    ("scatter-min", np.minimum, REAL),
]:
    rule(_name, _kinds)(functools.partial(_scatter, _function))
