"""Sorting, searching and counting. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch, range_rules
from tracer.core.checks import bounded
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features, on_rows, refusal
from tracer.tensor.arguments import axis_in, dtype_name, integer, keywords, op
from tracer.tensor.declarations import public
from tracer.tensor.selection import take_along_axis


@op("sort", ragged=along_features(), keeps_bounds=True)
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
    return jnp.argsort(jnp.atleast_1d(x), axis, descending=descending).reshape(x.shape).astype(int)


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


@dispatch.op("topk", ragged=along_features(), bounds=range_rules.among(0))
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
    places = jax.lax.top_k(key, k)[1].astype(int)
    values = jnp.take_along_axis(rows, places, -1)
    return jnp.moveaxis(values, -1, axis), jnp.moveaxis(places, -1, axis)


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


@op("searchsorted", bounds=range_rules.insertion_point)
def _searchsorted(rows: jax.Array, values: jax.Array, *, side: str, dtype: str) -> jax.Array:
    def search(row: jax.Array, wanted: jax.Array) -> jax.Array:
        return jnp.searchsorted(row, wanted, side).astype(as_dtype(dtype))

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


@op("bincount")
def _bincount(x: jax.Array, weights: jax.Array | None, *, length: int) -> jax.Array:
    if weights is not None and weights.dtype != "float32":
        weights = weights.astype(float)
    return jnp.bincount(x, weights, length=length)


@public(Tensor)
@keywords
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None
) -> Tensor:
    """How often each of 0, 1, 2... occurs in `x`, or its total weight. The size depends on `x`."""
    values = x.numpy()
    if values.dtype.kind not in "iu" or values.min(initial=0) < 0 or minlength < 0:
        raise ValueError(located("bincount needs integers, and a minlength, that are all >= 0."))
    length = max(int(values.max()) + 1 if values.size else 0, integer(minlength))
    return _bincount(x, weights, length=length)


@public(Tensor)
@keywords
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
    name: str | None = None,
) -> Any:
    """The distinct elements, or slices along `axis`, always sorted. It has no gradient.

    Each flag adds to a tuple: where each first occurs, which one each of `x` is, and how often.
    """
    values = x.numpy()
    exact = values.astype(np.float64) if is_floating(x.dtype) else values
    axis = None if axis is None else axis_in(axis, x.ndim, "unique")
    distinct, *extras = np.unique(exact, True, True, True, axis, equal_nan=False)
    wanted = (return_index, return_inverse, return_counts)
    results = [from_host(extra.ravel(), dtype) for extra, on in zip(extras, wanted) if on]
    first = from_host(distinct, x.dtype)
    return (first, *results) if results else first
