"""Products of matrices, and the factorisations that a short loop can do.

The loops are the textbook's, a column at a time. They are for the small matrices inside a model.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import PRIMITIVES, common, merged, node, rule
from tracer.onnx.primitives.indexing import take


def matmul(x: Array, y: Array) -> Array:
    """For operands of one dtype with at least two axes."""
    shape = (*jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1])
    return node("MatMul", shape, common(x), common(y)).astype(x.dtype)


@rule(PRIMITIVES, "dot_general")
def _dot(
    x: Array, y: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any
) -> Array:
    (x_sums, y_sums), (x_batch, y_batch) = dimension_numbers
    x_rest = [axis for axis in range(x.ndim) if axis not in (*x_sums, *x_batch)]
    y_rest = [axis for axis in range(y.ndim) if axis not in (*y_sums, *y_batch)]
    batch, dtype = [x.shape[axis] for axis in x_batch], preferred_element_type or x.dtype

    def matrices(z: Array, lead: Sequence[int], *groups: Sequence[int]) -> Array:
        sides = [math.prod(z.shape[axis] for axis in group) for group in groups]
        moved = z.astype(dtype).transpose(*lead, *groups[0], *groups[1])
        return merged(moved, *[z.shape[axis] for axis in lead], *sides)

    shape = (*batch, *[x.shape[axis] for axis in x_rest], *[y.shape[axis] for axis in y_rest])
    if not batch:  # MatMul takes the leading axes as they are
        x_batch, x_rest = x_rest[:-1], x_rest[-1:]
    left, right = matrices(x, x_batch, x_rest, x_sums), matrices(y, y_batch, y_sums, y_rest)
    return merged(matmul(left, right), *shape)


def _row(x: Array, i: Array) -> Array:
    return take(x, i.reshape(1), x.ndim - 2)


def _column(x: Array, i: Array) -> Array:
    return take(x, i.reshape(1), x.ndim - 1)


def _grid(x: Array) -> tuple[Array, Array]:
    return lax.iota(np.int64, x.shape[-2])[:, None], lax.iota(np.int64, x.shape[-1])


def _repeat(count: Any, turn: Any, start: Any) -> Any:
    return lax.fori_loop(np.int64(0), jnp.asarray(count, np.int64), turn, start)


@rule(PRIMITIVES, "cholesky")
def _cholesky(x: Array) -> Array:
    rows, columns = _grid(x)

    def turn(i: Array, x: Array) -> Array:
        column = jnp.where(rows >= i, _column(x, i) / jnp.sqrt(_row(_column(x, i), i)), 0)
        return jnp.where(columns == i, column, x - column * jnp.where(columns > i, column.mT, 0))

    lower = _repeat(x.shape[-1], turn, x)
    return jnp.where(jnp.isfinite(lower).all((-2, -1), keepdims=True), lower, np.nan)


@rule(PRIMITIVES, "triangular_solve")
def _triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, **params: Any
) -> Array:
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    size, rows = a.shape[-1], _grid(a)[0]

    def turn(count: Array, b: Array) -> Array:
        i = count if lower else size - 1 - count
        column = _column(a, i)
        solved = _row(b, i) if params["unit_diagonal"] else _row(b, i) / _row(column, i)
        is_ahead = rows > i if lower else rows < i
        return jnp.where(rows == i, solved, jnp.where(is_ahead, b - column * solved, b))

    found: Array = _repeat(size, turn, b if left_side else b.mT)
    return found if left_side else found.mT


def _swapped(x: Array, i: Array, others: Array) -> Array:
    """`x` with row `i` of each matrix in the place of its row `others`, and that in `i`'s."""
    rows, others = _grid(x)[0], others[..., None, None]
    order = jnp.where(rows == i, others, jnp.where(rows == others, i, rows))
    return jnp.take_along_axis(x, order, -2, mode="clip")


@rule(PRIMITIVES, "lu")
def _lu(x: Array) -> list[Array]:
    (rows, columns), count = _grid(x), jax.core.min_dim(*x.shape[-2:])

    def turn(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, pivots = state
        best = jnp.where(rows >= i, abs(_column(x, i)), -1).squeeze(-1).argmax(-1)
        x = _swapped(x, i, best)
        pivot = _row(_column(x, i), i)
        factors = _column(x, i) / jnp.where(pivot == 0, 1, pivot)
        below = jnp.where(columns == i, factors, x - factors * _row(x, i))
        pivots = jnp.where(lax.iota(np.int64, count) == i, best[..., None], pivots)
        return jnp.where((rows > i) & (columns >= i), below, x), pivots

    x, pivots = _repeat(count, turn, (x, jnp.zeros((*x.shape[:-2], count), np.int64)))
    return [x, pivots, _permutation(pivots, permutation_size=x.shape[-2])]


@rule(PRIMITIVES, "lu_pivots_to_permutation")
def _permutation(pivots: Array, *, permutation_size: int) -> Array:
    def turn(i: Array, order: Array) -> Array:
        return _swapped(order, i, take(pivots, i, pivots.ndim - 1))

    start = lax.broadcasted_iota(
        np.int64, (*pivots.shape[:-1], permutation_size, 1), pivots.ndim - 1
    )
    order: Array = _repeat(pivots.shape[-1], turn, start)
    return order.squeeze(-1)
