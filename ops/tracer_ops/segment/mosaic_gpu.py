"""Pooling on a GPU, in Pallas: each row is read once forward and written once backward.

A program walks down rows, and each of its threads keeps a few columns. There are no atomics and the
order of every sum is fixed, so results repeat exactly.

One program for each sequence would leave a long one to a single warpgroup. So the rows are also cut
into tiles, and a tile that lies wholly inside a sequence gets a program of its own:

    rows       |  tile 0  |  tile 1  |  tile 2  |  tile 3  |
    sequence         [head|  whole      whole   |tail)

Forward, one launch reduces the whole tiles, and a second folds each sequence's head, tiles and
tail. Backward, one launch writes both kinds of piece.

Rows are float matrices here, indices are int32, and no axis is empty. Every index is clamped.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from tracer_ops.pallas import Columns, Ref, launch_on_gpu, when
from tracer_ops.segment.arguments import Pooling
from tracer_ops.segment.xla import NO_WINNER

_LOADS_IN_FLIGHT = 8

# The reduction of some rows and, if winners are tracked, the row that each number came from.
_Partial: TypeAlias = tuple[Array, ...]


class _Batch(NamedTuple):
    """The offsets, as a program sees them. The spare rows count as one more sequence."""

    offsets: Ref
    rows: int

    @property
    def sequences(self) -> int:
        return int(self.offsets.shape[0]) - 1

    @property
    def tile(self) -> int:
        return _tile_size(self.rows)

    def bounds(self, sequence: Array) -> tuple[Array, Array]:
        """Where a sequence starts and ends."""
        start = jnp.where(sequence == 0, 0, _clamp(self.offsets[sequence], 0, self.rows))
        end = _clamp(self.offsets[jnp.minimum(sequence + 1, self.sequences)], start, self.rows)
        return start, jnp.where(sequence == self.sequences, self.rows, end)

    def whole_tiles(self, start: Array, end: Array) -> tuple[Array, Array]:
        """The end of a sequence's head and the start of its tail. Without a whole tile, its end."""
        head, tail = (start + (self.tile - 1)) & -self.tile, end & -self.tile
        has_tiles = (start <= head) & (head < tail)  # `head` can overflow
        return jnp.where(has_tiles, head, end), jnp.where(has_tiles, tail, end)

    def sequence_of(self, row: Array) -> Array:
        """The last sequence that starts at or before `row`, by binary search."""
        found = row * 0
        for bit in reversed(range(self.sequences.bit_length())):
            probe = jnp.minimum(found + (1 << bit), self.sequences)
            found = jnp.where(self.offsets[probe] <= row, probe, found)
        return found


def _tile_size(rows: int) -> int:
    """Near the root of `rows`, so that neither a tile nor a sequence's list of them is long."""
    return 1 << max(5, math.isqrt(rows // 16).bit_length())


def _clamp(index: Array, low: Array | int, high: int) -> Array:
    return jnp.minimum(jnp.maximum(index, low), high)


def pool(
    values: Array, ids: Array | None, offsets: Array, pooling: Pooling, track: bool
) -> tuple[Array, Array | None]:
    """Pool `values`, or `values[ids]`. With `track`, also return the winning rows."""
    if values.shape[1] == 1:  # Mosaic GPU has no vector of one element
        pooled, winners = pool(jnp.tile(values, 2), ids, offsets, pooling, track)
        return pooled[:, :1], None if winners is None else winners[:, :1]
    rows = len(values if ids is None else ids)
    tiles = rows // _tile_size(rows) if pooling.adds or pooling.has_winners else 0

    def reduce_tile(tile: Array, columns: Columns, inputs: list[Ref], *results: Ref) -> None:
        batch, fold = _Batch(inputs[0], rows), _Fold(pooling, track, columns, *inputs[1:])
        start = tile * batch.tile
        sequence = batch.sequence_of(start)
        end = start + batch.tile

        @when((sequence < batch.sequences) & (end <= batch.bounds(sequence)[1]))
        def _() -> None:
            for result, part in zip(results, fold.over(fold.row, start, end, fold.identity(start))):
                columns.store(result, tile, part)

    def reduce_sequence(
        sequence: Array, columns: Columns, inputs: list[Ref], partials: list[Ref], *results: Ref
    ) -> None:
        batch, fold = _Batch(inputs[0], rows), _Fold(pooling, track, columns, *inputs[1:])
        start, end = _rows_used(pooling, *batch.bounds(sequence))
        head, tail = batch.whole_tiles(start, end)
        total = fold.over(fold.row, start, head, fold.identity(start))

        def read_tile(tile: Array) -> _Partial:
            return tuple(columns.load(partial, tile) for partial in partials)

        if partials:
            shift = batch.tile.bit_length() - 1
            total = fold.over(read_tile, head >> shift, tail >> shift, total)
            total = fold.over(fold.row, tail, end, total)
        total = (_scale(pooling, columns, total[0], end - start), *total[1:])
        empty = columns.full(end) == columns.full(start)
        pads: list[ArrayLike] = [np.float32(pooling.pad), NO_WINNER]
        for result, part, pad in zip(results, total, pads):
            columns.store(result, sequence, lax.select(empty, columns.full(pad), part))

    def types(count: int, dtype: DTypeLike) -> list[jax.ShapeDtypeStruct]:
        dtypes = (dtype, np.int32)[: 1 + track]
        return [jax.ShapeDtypeStruct((count, values.shape[1]), each) for each in dtypes]

    inputs, count = [offsets, values, ids], len(offsets) - 1
    partials = launch_on_gpu(reduce_tile, tiles, types(tiles, np.float32), inputs) if tiles else ()
    results = launch_on_gpu(reduce_sequence, count, types(count, values.dtype), inputs, partials)
    return results[0], results[1] if track else None


class _Fold(NamedTuple):
    """Reduces rows, or the partial results of tiles, in order."""

    pooling: Pooling
    track: bool
    columns: Columns
    values: Ref
    ids: Ref | None

    def identity(self, start: Array) -> _Partial:
        """The result of no rows. If no row beats it, they all equal it, so the first has won."""
        number = {"max": -np.inf, "min": np.inf}.get(self.pooling.mode, -0.0)
        return (self.columns.full(np.float32(number)), self.columns.full(start))[: 1 + self.track]

    def row(self, row: Array) -> _Partial:
        """The result of one row."""
        index = row if self.ids is None else _clamp(self.ids[row], 0, self.values.shape[0] - 1)
        values = self.columns.load(self.values, index).astype(np.float32)
        return (values, self.columns.full(row)) if self.track else (values,)

    def over(
        self, read: Callable[[Array], _Partial], start: Array, end: Array, total: _Partial
    ) -> _Partial:
        """`total` followed by `read(i)` for each `i` from `start` to `end`."""

        def step(turn: Array, total: _Partial) -> _Partial:
            # All the loads come first, so that they overlap. Those past the end repeat the last.
            first = start + turn * _LOADS_IN_FLIGHT
            last = end - 1 - first
            items = [read(first + jnp.minimum(i, last)) for i in range(_LOADS_IN_FLIGHT)]
            some = items[0]  # adding these up first rounds the large total less often
            for i in range(1, _LOADS_IN_FLIGHT):
                some = self._combine(some, items[i], last - i)
            return self._combine(total, some, last)

        turns = lax.div(end - start + (_LOADS_IN_FLIGHT - 1), np.int32(_LOADS_IN_FLIGHT))
        result: _Partial = lax.fori_loop(np.int32(0), turns, step, total)
        return result

    def _combine(self, total: _Partial, item: _Partial, left: Array) -> _Partial:
        """`left` is negative for a repeated item, which only a sum has to leave out."""
        old, new = total[0], item[0]
        if not self.pooling.has_winners:
            return (lax.select(self.columns.full(left) >= 0, old + new, old),)
        is_max = self.pooling.mode == "max"
        if not self.track:
            return (jnp.maximum(old, new) if is_max else jnp.minimum(old, new),)
        wins = (old == old) & ~(new <= old if is_max else new >= old)  # NaN wins, and stays
        return tuple(lax.select(wins, a, b) for a, b in zip(item, total))


def _rows_used(pooling: Pooling, start: Array, end: Array) -> tuple[Array, Array]:
    if pooling.mode == "first":
        return start, jnp.minimum(end - 1, start) + 1
    return jnp.maximum(start, end - 1) if pooling.mode == "last" else start, end


def _scale(pooling: Pooling, columns: Columns, sums: Array, length: Array) -> Array:
    if pooling.mode not in ("average", "sqrt"):
        return sums
    count = columns.full(jnp.maximum(length, 1)).astype(np.float32)
    return sums / count if pooling.mode == "average" else sums * lax.rsqrt(count)


def unpool(
    cotangent: Array, offsets: Array, winners: Array | None, pooling: Pooling, rows: int
) -> Array:
    """The gradient of `pool` for the rows."""
    if cotangent.shape[1] == 1:
        winners = None if winners is None else jnp.tile(winners, 2)
        return unpool(jnp.tile(cotangent, 2), offsets, winners, pooling, rows)[:, :1]
    tiles = rows // _tile_size(rows)

    def write_rows(program: Array, columns: Columns, inputs: list[Ref], gradient: Ref) -> None:
        batch = _Batch(inputs[0], rows)

        def write(sequence: Array, *pieces: tuple[Array, Array]) -> None:
            start, end = _rows_used(pooling, *batch.bounds(sequence))
            index = jnp.minimum(sequence, batch.sequences - 1)
            zeros = columns.full(np.float32(0))
            share = columns.load(inputs[1], index).astype(np.float32)
            share = _scale(pooling, columns, share, end - start)
            share = lax.select(columns.full(sequence) < batch.sequences, share, zeros)
            chosen = columns.full(start) if inputs[2] is None else columns.load(inputs[2], index)

            def write_row(row: Array, _: None) -> None:
                gets = chosen == columns.full(row)
                values = share if pooling.adds else lax.select(gets, share, zeros)
                columns.store(gradient, row, values)

            for piece in pieces:
                lax.fori_loop(*piece, write_row, None)

        @when(program < tiles)
        def _() -> None:
            start = program * batch.tile
            sequence, end = batch.sequence_of(start), start + batch.tile
            when(end <= batch.bounds(sequence)[1])(lambda: write(sequence, (start, end)))

        @when(program >= tiles)
        def _() -> None:
            start, end = batch.bounds(program - tiles)
            head, tail = batch.whole_tiles(start, end)
            write(program - tiles, (start, head), (tail, end))

    result = jax.ShapeDtypeStruct((rows, cotangent.shape[1]), cotangent.dtype)
    inputs = [offsets, cotangent, winners]
    return launch_on_gpu(write_rows, tiles + len(offsets), [result], inputs)[0]
