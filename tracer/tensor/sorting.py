"""Sorting and searching. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch
from tracer.core.checks import bounded
from tracer.core.dtypes import as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features, on_rows, refusal
from tracer.sizes import is_free
from tracer.tensor.arguments import (
    axis_in,
    dtype_name,
    integer,
    keywords,
    op,
    sorting_order,
)
from tracer.tensor.declarations import public
from tracer.tensor.selection import take_along_axis


@op("sort", ragged=along_features(), keeps_bounds=True, complex=False)
def _sort(x: jax.Array, *, axis: int, descending: bool) -> jax.Array:
    if x.ndim == 0:
        return x
    return jnp.flip(jnp.sort(jnp.flip(x, axis), axis), axis) if descending else jnp.sort(x, axis)


@public(Tensor, Ragged)
def sort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """`x` sorted along `axis`. The sort is always stable."""
    return _sort(x, axis=axis_in(axis, x.ndim, "sort"), descending=bool(descending))


@op("argsort", ragged=along_features(), bounds=range_rules.position)
def _argsort(x: jax.Array, *, axis: int, descending: bool) -> jax.Array:
    return sorting_order(jnp.atleast_1d(x), axis, descending).reshape(x.shape).astype(int)


def positions(found: Tensor, x: Tensor, axis: int) -> Tensor:
    """`found`, noted to be positions along `axis` of `x`."""
    return bounded(found, 0, x.shape[axis] - 1 if x.ndim else 0) if type(found) is Tensor else found


@public(Tensor, Ragged)
@keywords
def argsort(
    x: Tensor,
    axis: int = -1,
    descending: bool = False,
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    """The positions that would sort `x` along `axis`. The sort is always stable."""
    axis = axis_in(axis, x.ndim, "argsort")
    return _argsort(x, axis=axis, descending=bool(descending))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


@dispatch.op(
    "topk", sizes=("k",), ragged=along_features(), bounds=range_rules.among(0), complex=False
)
def _topk(x: jax.Array, *, k: int, axis: int, largest: bool) -> tuple[jax.Array, jax.Array]:
    if x.ndim == 0 and k == 1:
        return x, jnp.zeros((), int)
    rows = jnp.moveaxis(x, axis, -1)
    key = jax.lax.stop_gradient(rows)
    if is_floating(x.dtype):  # top_k would tell -0 from 0, and one NaN from another
        key = jnp.where(key == 0, 0, key if largest else -key)
        key = jnp.where(jnp.isnan(key), np.copysign(np.nan, 1 if largest else -1).item(), key)
    elif not largest:
        key = ~key
    places = jax.lax.top_k(key, k)[1]
    values = jnp.take_along_axis(rows, places, -1)
    return jnp.moveaxis(values, -1, axis), jnp.moveaxis(places, -1, axis).astype(int)


@public(Tensor, Ragged)
@keywords
def topk(
    x: Tensor,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> TopK:
    """The `k` largest or smallest along `axis`, by default the last, and where they are.

    They always come sorted.
    """
    axis = axis_in(-1 if axis is None else axis, x.ndim, "topk")
    values, places = _topk(x, k=integer(k), axis=axis, largest=bool(largest))
    return TopK(values, positions(places, x, axis))


def _bisect(row: jax.Array, wanted: jax.Array, side: str) -> jax.Array:
    """`jnp.searchsorted` in a row of a free size, of which JAX cannot take the logarithm."""
    size = jnp.asarray(row.shape[0]).astype(np.int32)

    def precedes(a: jax.Array, b: jax.Array) -> jax.Array:
        return (a < b) | (jnp.isnan(b) & ~jnp.isnan(a))

    def advance(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        passed, stride = state
        last = jnp.take(row, passed + stride - 1, mode="clip")
        passes = precedes(last, wanted) if side == "left" else ~precedes(wanted, last)
        return jnp.where(passes & (stride <= size - passed), passed + stride, passed), stride // 2

    start = jnp.zeros(wanted.shape, np.int32), np.int32(1) << (31 - jax.lax.clz(size | 1))
    return jax.lax.while_loop(lambda state: state[1] > 0, advance, start)[0]


@op("searchsorted", bounds=range_rules.insertion_point)
def _searchsorted(rows: jax.Array, values: jax.Array, *, side: str, dtype: str) -> jax.Array:
    def search(row: jax.Array, wanted: jax.Array) -> jax.Array:
        find = _bisect if is_free(row.shape[0]) else jnp.searchsorted
        return find(row, wanted, side).astype(as_dtype(dtype))

    if rows.ndim == 1:
        return search(rows, values)
    if rows.shape[:-1] != values.shape[:-1]:
        raise ValueError("all sizes but the last must agree")
    found: jax.Array = jnp.vectorize(search, signature="(n),(k)->(k)")(rows, values)
    return found


@public()
@keywords
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
    *,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in its sorted row: before equal elements, or after if `right`."""
    if sorter is not None:
        sorted_sequence = take_along_axis(sorted_sequence, sorter, -1)
    side = side or ("right" if right else "left")
    if side not in ("left", "right"):
        raise ValueError(located(f"searchsorted: side is 'left' or 'right', not {side!r}."))
    dtype = dtype_name("int32" if out_int32 else "int64")
    return _searchsorted(sorted_sequence, values, side=side, dtype=dtype)


@public(Tensor)
@keywords
def bucketize(
    x: Tensor,
    sorted_sequence: Tensor,
    out_int32: bool = False,
    right: bool = False,
    name: str | None = None,
) -> Tensor:
    """`searchsorted` of `x` in one vector of boundaries."""
    if sorted_sequence.ndim != 1:
        raise ValueError(located(f"bucketize needs a vector, not {sorted_sequence.shape}."))
    return searchsorted(sorted_sequence, x, out_int32, right)


def _isin_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if isinstance(operands[1], Ragged):
        raise refusal("Searching")
    return on_rows(op, operands, attrs, has_rows=(True, False))


@op("isin", ragged=_isin_ragged)
def _isin(x: jax.Array, members: jax.Array, *, invert: bool) -> jax.Array:
    found = jnp.any(x[..., None] == members.ravel(), -1)
    return ~found if invert else found


@public(Tensor, Ragged)
@keywords
def isin(
    x: Tensor,
    test_x: Tensor,
    assume_unique: bool = False,
    invert: bool = False,
    name: str | None = None,
) -> Tensor:
    """Which elements occur in `test_x`, or with `invert` do not. Repeats never matter."""
    return _isin(x, test_x, invert=bool(invert))
