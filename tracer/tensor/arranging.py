"""Tensors put together from others: stacked, turned, on a diagonal, or in all their pairings."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.dtypes import DTypeLike, as_dtype
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import Ints, axis_in, integer, integers, keywords, op
from tracer.tensor.creation import clone, meshgrid, ones, to_tensor, tril, triu
from tracer.tensor.declarations import public
from tracer.tensor.manipulation import concat, flatten, flip, stack, transpose, unsqueeze
from tracer.tensor.masks import true_positions


def _at_least(rank: int, new_axes: Sequence[Sequence[int]], doc: str) -> Callable[..., Any]:
    """`new_axes` has those that a tensor gains, for each rank below `rank`."""

    def function(*inputs: Any, name: str | None = None) -> Any:
        given = [x if isinstance(x, Tensor) else to_tensor(x) for x in inputs]
        found = [x if x.ndim >= rank else unsqueeze(x, new_axes[x.ndim]) for x in given]
        return found[0] if len(found) == 1 else found

    function.__name__ = function.__qualname__ = f"atleast_{rank}d"
    function.__doc__ = f"{doc} Several tensors give a list."
    return public(Tensor)(function)


atleast_1d = _at_least(1, [[0]], "A tensor as it is, but a scalar as a vector.")
atleast_2d = _at_least(2, [[0, 1], [0]], "A tensor as it is, but a scalar or a vector as a row.")
atleast_3d = _at_least(
    3, [[0, 1, 2], [0, 2], [2]], "A tensor with 3 axes or more: `[1, n, 1]` or `[m, n, 1]`."
)


@public()
@keywords
def column_stack(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The tensors joined along axis 1. A vector counts as one column."""
    return concat([part if part.ndim > 1 else unsqueeze(flatten(part), 1) for part in x], 1)


@public(Tensor)
def rot90(x: Tensor, k: int = 1, axes: Ints = (0, 1), name: str | None = None) -> Tensor:
    """`x` after `k` quarter turns from the first of two `axes` towards the second."""
    plane = [axis_in(axis, x.ndim, "rot90") for axis in integers(axes)]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ValueError(located(f"rot90 needs two different axes of {x.shape}, not {axes}."))
    turns = integer(k) % 4
    if turns % 2:
        return transpose(flip(x, plane[turns == 1]), *plane)
    return flip(x, plane) if turns else x


@op("diag_embed", bounds=range_rules.among(0, zero=True))
def _diag_embed(x: jax.Array, *, offset: int, axis: tuple[int, int]) -> jax.Array:
    # Each column holds one element, so the vector is laid along the columns.
    widths = [(0, 0)] * (x.ndim - 1) + [(max(offset, 0), max(-offset, 0))]
    columns = jnp.pad(x, widths)[..., None, :]
    size = columns.shape[-1]
    row, column = (jax.lax.broadcasted_iota(np.int32, (size, size), i) for i in (0, 1))
    matrices = jnp.where(column == row + offset, columns, jnp.zeros((), x.dtype))
    return jnp.moveaxis(matrices, (-2, -1), axis)


@public(Tensor)
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices on the axes `dim1` and `dim2`, with the last axis of `input` as diagonal."""
    input = input if isinstance(input, Tensor) else to_tensor(input)
    pair = tuple([axis_in(axis, input.ndim + 1, "diag_embed") for axis in (dim1, dim2)])
    if pair[0] == pair[1]:
        raise ValueError(located(f"diag_embed needs two different axes, not {dim1} and {dim2}."))
    return _diag_embed(input, offset=integer(offset), axis=pair)


@public(Tensor)
@keywords
def diagflat(x: Tensor, offset: int = 0, name: str | None = None) -> Tensor:
    """A square matrix with the elements of `x` as its diagonal."""
    return diag_embed(flatten(x), offset)


@op("block_diag", bounds=range_rules.among(zero=True), complex=True)
def _block_diag(*blocks: jax.Array) -> jax.Array:
    matrix: jax.Array = jax.scipy.linalg.block_diag(*blocks)
    return matrix


@public(Tensor)
def block_diag(inputs: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as one row."""
    return _block_diag(*inputs)


@public()
def cartesian_prod(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """A row for each way to choose one element from each vector. One vector stays a vector."""
    if not x or any(vector.ndim != 1 for vector in x):
        raise ValueError(located(f"cartesian_prod needs vectors, not {[v.shape for v in x]}."))
    return stack(list(map(flatten, meshgrid(*x))), 1) if len(x) > 1 else clone(x[0])


@op("kron", bounds=range_rules.multiply, complex=True)
def _kron(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.kron(x, y)


@public(Tensor)
@keywords
def kron(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The Kronecker product: a copy of `y` times each element of `x`."""
    return _kron(x, y)


def _triangle(
    keep: Callable[..., Tensor], row: int, col: int | None, offset: int, dtype: DTypeLike
) -> Tensor:
    if as_dtype(dtype).name not in ("int32", "int64"):
        raise ValueError(located(f"The indices of a triangle are int32 or int64, not {dtype}."))
    mask = keep(ones([row, row if col is None else col], "bool"), offset)
    return stack(true_positions(mask)).astype(dtype)


@public()
def tril_indices(row: int, col: int, offset: int = 0, dtype: DTypeLike = "int64") -> Tensor:
    """The rows and the columns, `[2, count]`, that `tril` keeps of a matrix of this size."""
    return _triangle(tril, row, col, offset, dtype)


@public()
def triu_indices(
    row: int, col: int | None = None, offset: int = 0, dtype: DTypeLike = "int64"
) -> Tensor:
    """The rows and the columns, `[2, count]`, that `triu` keeps of a matrix of this size."""
    return _triangle(triu, row, col, offset, dtype)
