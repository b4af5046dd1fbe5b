"""Pooling on a TPU, in Pallas: one kernel forward, and one backward that writes each row once.

A TPU runs a grid in order and streams blocks through its fast memory. The rows are cut into tiles
and the sequences into groups, and the grid walks through both at once, as merging two sorted lists
does: each step moves on to the next tile or to the next group. So fast memory holds one of each,
however many sequences there are and however long, and a block of a result is visited in one run.

Rows are float matrices here, indices are int32, and no axis is empty.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.pallas import Ref, block, ds, launch_on_tpu, program_id, when
from tracer_ops.segment import xla
from tracer_ops.segment.arguments import Pooling
from tracer_ops.segment.xla import NO_WINNER

_TILE, _GROUP, _LANES = 128, 128, 128


class _Steps(NamedTuple):
    """For each step of the grid: its tile, its group, and the group's sequences in that tile."""

    tile: Array
    group: Array
    first: Array
    end: Array


def pool(
    values: Array, ids: Array | None, offsets: Array, pooling: Pooling, track: bool
) -> tuple[Array, Array | None]:
    """Pool `values`, or `values[ids]`. With `track`, also return the winning rows."""
    values = values if ids is None else xla.take_rows(values, ids)

    def reduce_tile(*refs: Ref) -> None:
        steps, (bounds, tile, pooled, *winners) = _Steps(*refs[:4]), refs[4:]
        step, row = program_id(1), _row_numbers(steps, tile.shape)
        rows = tile[...].astype(np.float32)

        @when((step == 0) | (steps.group[step] != steps.group[jnp.maximum(step - 1, 0)]))
        def _() -> None:
            for result, start in zip((pooled, *winners), (-0.0, NO_WINNER)):
                result[...] = jnp.full(result.shape, start, result.dtype)

        def reduce_sequence(i: Array, _: None) -> None:
            inside, at = (row >= bounds[0, i]) & (row < bounds[1, i]), ds(i, 1)
            if not winners:
                pooled[at, :] += jnp.where(inside, rows, -0.0).sum(0, keepdims=True)
                return
            new, winner = _extreme(pooling, rows, row, inside)
            old, holder = pooled[at, :], winners[0][at, :]
            beats = (old == old) & ~(new <= old if pooling.mode == "max" else new >= old)
            wins = (winner != NO_WINNER) & ((holder == NO_WINNER) | beats)
            pooled[at, :] = jnp.where(wins, new, old)
            winners[0][at, :] = jnp.where(wins, winner, holder)

        lax.fori_loop(steps.first[step], steps.end[step], reduce_sequence, None)

    shape, (by_tile, by_group) = (len(offsets) - 1, values.shape[1]), _blocks(values.shape[1])
    dtypes = (np.float32, np.int32)[: 1 + pooling.has_winners]
    types = [(jax.ShapeDtypeStruct(shape, dtype), by_group) for dtype in dtypes]
    results = _launch(reduce_tile, offsets, pooling, values.shape, [(values, by_tile)], types)
    empty = (offsets[1:] == offsets[:-1])[:, None]
    pooled = jnp.where(empty, np.float32(pooling.pad), xla.scale(results[0], offsets, pooling))
    return pooled.astype(values.dtype), results[1] if track else None


def _extreme(pooling: Pooling, rows: Array, row: Array, inside: Array) -> tuple[Array, Array]:
    """The maximum or minimum of the rows `inside`, and the first row that has it. NaN wins."""

    def first(matches: Array) -> Array:
        return jnp.where(inside & matches, row, NO_WINNER).min(0, keepdims=True)

    reduce, worst = (jnp.max, -np.inf) if pooling.mode == "max" else (jnp.min, np.inf)
    best = reduce(jnp.where(inside & (rows == rows), rows, worst), 0, keepdims=True)
    nan = first(rows != rows)
    has_nan = nan != NO_WINNER
    return jnp.where(has_nan, np.nan, best), jnp.where(has_nan, nan, first(rows == best))


def unpool(
    cotangent: Array, offsets: Array, winners: Array | None, pooling: Pooling, rows: int
) -> Array:
    """The gradient of `pool` for the rows."""

    def write_tile(*refs: Ref) -> None:
        steps, (bounds, shares, *won, tile) = _Steps(*refs[:4]), refs[4:]
        step, row = program_id(1), _row_numbers(steps, tile.shape)

        @when((step == 0) | (steps.tile[step] != steps.tile[jnp.maximum(step - 1, 0)]))
        def _() -> None:
            tile[...] = jnp.zeros(tile.shape, tile.dtype)

        def add_sequence(i: Array, gradient: Array) -> Array:
            at = ds(i, 1)
            gets = row == won[0][at, :] if won else (row >= bounds[0, i]) & (row < bounds[1, i])
            return jnp.where(gets, shares[at, :], gradient)

        before = tile[...].astype(np.float32)
        after = lax.fori_loop(steps.first[step], steps.end[step], add_sequence, before)
        tile[...] = after.astype(tile.dtype)

    shape, (by_tile, by_group) = (rows, cotangent.shape[1]), _blocks(cotangent.shape[1])
    shares = xla.scale(cotangent.astype(np.float32), offsets, pooling)
    operands = [(array, by_group) for array in (shares, winners) if array is not None]
    result = jax.ShapeDtypeStruct(shape, cotangent.dtype), by_tile
    return _launch(write_tile, offsets, pooling, shape, operands, [result])[0]


def _row_numbers(steps: _Steps, shape: tuple[int, int]) -> Array:
    return steps.tile[program_id(1)] * _TILE + lax.broadcasted_iota(np.int32, shape, 0)


def _blocks(width: int) -> tuple[Any, Any]:
    """A step's block of an array that has a row for each row, and of one with a row a sequence."""
    lanes = min(width, _LANES)
    return (
        block((_TILE, lanes), lambda column, step, *steps: (_Steps(*steps).tile[step], column)),
        block((_GROUP, lanes), lambda column, step, *steps: (_Steps(*steps).group[step], column)),
    )


def _launch(
    body: Callable[..., None],
    offsets: Array,
    pooling: Pooling,
    shape: tuple[int, ...],
    operands: list[tuple[Array, Any]],
    results: list[tuple[jax.ShapeDtypeStruct, Any]],
) -> tuple[Array, ...]:
    """Run `body(*steps, bounds, *operands, *results)`. `bounds` has a group's starts and ends."""
    offsets = lax.cummax(jnp.clip(offsets, 0, shape[0]))  # bad ones must not lead outside
    starts, ends = offsets[:-1], offsets[1:]
    if pooling.mode == "first":
        ends = jnp.minimum(ends, starts + 1)
    elif pooling.mode == "last":
        starts = jnp.maximum(starts, ends - 1)
    bounds = jnp.pad(jnp.stack([starts, ends]), ((0, 0), (0, -len(starts) % _GROUP)))
    bounds = bounds.reshape(2, -1, _GROUP).swapaxes(0, 1)
    by_group = block(
        (None, 2, _GROUP), lambda _, step, *steps: (_Steps(*steps).group[step], 0, 0), scalars=True
    )
    steps = _merge(offsets, shape[0])
    grid = (-(-shape[1] // _LANES), len(steps.tile))
    return tuple(launch_on_tpu(body, grid, steps, [(bounds, by_group), *operands], results))


def _merge(offsets: Array, rows: int) -> _Steps:
    """The path through tiles and groups. It enters each group in the tile where that starts."""

    def count(ordered: Array, limits: Array) -> Array:
        """How many of `ordered` are at most each limit."""
        return jnp.searchsorted(ordered, limits, "right", method="scan_unrolled").astype(np.int32)

    tiles, groups = -(-rows // _TILE), -(-(len(offsets) - 1) // _GROUP)
    entries = jnp.minimum(offsets[:-1:_GROUP] // _TILE, tiles - 1).at[0].set(0)
    step = lax.iota(np.int32, tiles + groups - 1)
    group = count(entries + lax.iota(np.int32, groups), step) - 1
    tile = step - group
    first, end = count(offsets[1:], tile * _TILE), count(offsets[:-1], tile * _TILE + (_TILE - 1))
    return _Steps(tile, group, *(jnp.clip(i - group * _GROUP, 0, _GROUP) for i in (first, end)))
