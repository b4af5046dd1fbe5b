"""Distinct values and how often they occur. In a whole trace, their number is a free size."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core import dispatch
from tracer.core.checks import bounded, check, check_index
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating, is_integer
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import rules as range_rules
from tracer.core.recorder import Recorder
from tracer.core.storage import at_least
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor.arguments import (
    axis_in,
    dtype_name,
    floating,
    integer,
    keywords,
    op,
    sorting_order,
    summable,
)
from tracer.tensor.declarations import public
from tracer.tensor.manipulation import cast, flatten
from tracer.tensor.masks import true_positions
from tracer.tensor.selection import index_select
from tracer.tensor.sorting import positions

_BINS = 4096  # that a Program has room for, at the least, if it cannot know the largest value


@dispatch.op("mode", ragged=along_features(), bounds=range_rules.among(0), complex=False)
def _mode(x: Array, *, axis: int, keepdim: bool) -> tuple[Array, Array]:
    rows = jnp.atleast_1d(x)
    if rows.shape[axis] == 0:
        raise ValueError("an empty axis has no most frequent element")
    order = sorting_order(rows, axis)
    ordered = jnp.take_along_axis(rows, order, axis)
    rank = lax.broadcasted_iota(np.int32, rows.shape, axis)
    run_start = lax.cummax(jnp.where(ordered != jnp.roll(ordered, 1, axis), rank, 0), axis)
    places = jnp.take_along_axis(order, jnp.argmax(rank - run_start, axis, keepdims=True), axis)
    found = jnp.take_along_axis(rows, places, axis), places.astype(int)
    return found if keepdim and x.ndim else (found[0].squeeze(axis), found[1].squeeze(axis))


@public(Tensor, Ragged)
@keywords
def mode(
    x: Tensor, axis: int = -1, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The most frequent element along `axis`, or the least of several, and where it last is."""
    axis = axis_in(axis, x.ndim, "mode")
    values, places = _mode(x, axis=axis, keepdim=bool(keepdim))
    return values, positions(places, x, axis)


@op("bincount", sizes=("length",))
def _bincount(x: Array, weights: Array | None, *, length: int) -> Array:
    if x.ndim != 1 or (weights is not None and weights.shape != x.shape):
        raise ValueError("it needs a vector, and one weight for each element")
    amounts = jnp.ones(x.shape, int) if weights is None else summable(floating(weights))
    return jnp.zeros(length, amounts.dtype).at[x.astype(int)].add(amounts, mode="drop")


@op("bin_count", differentiable=False)
def _bin_count(x: Array, least: Array) -> Array:
    return jnp.maximum(jnp.max(x.astype(int), initial=-1) + 1, least).astype(np.int32)


def _bins_needed(x: Tensor) -> int:
    values = x.numpy()
    if values.min(initial=0) < 0:
        raise _negative()
    return int(values.max()) + 1 if values.size else 0


def _negative() -> ValueError:
    return ValueError(located("bincount needs integers, and a minlength, that are all >= 0."))


def _traced_bins(recorder: Recorder, x: Tensor, least: int) -> Any:
    """The number of bins as a size. None if Python has to read `x` for it."""
    if (needed := recorder.measured_size(x, _bins_needed, "the number of bins")) is not None:
        return at_least(needed, least)
    if not recorder.can_count(x):
        return None
    check((x >= 0).all(), _negative())
    if (known := recorder.current_range(x._bounds)) is not None and known[1] < 2**24:
        most = at_least(least, 1 << max(known[1], 0).bit_length())
        check_index(x, 0, most, "bincount: value")
    else:
        most = at_least(at_least(x.size, least), _BINS)
        room = f"as many bins as minlength, the size of x or {_BINS}, whichever is most"
        error = IndexError(located(f"bincount: a Program has {room}. Raise minlength."))
        check((x < most).all(), error)
    return recorder.counted(_bin_count(x, least), most)


@public(Tensor)
@keywords
def bincount(
    x: Tensor, weights: Tensor | None = None, minlength: int = 0, name: str | None = None
) -> Tensor:
    """How often each of 0, 1, 2... occurs in `x`, or its total weight. The size depends on `x`.

    A saved Program takes values below `minlength`, the size of `x` or 4,096, whichever is most.
    """
    least = integer(minlength)
    if not is_integer(x.dtype) or least < 0:
        raise _negative()
    length = None if modes.recorder is None else _traced_bins(modes.recorder, x, least)
    if length is None:
        length = max(_bins_needed(x), least)
    if weights is not None and weights.dtype.kind in "biu":
        weights = cast(weights, "float64")
    return _bincount(x, weights, length=length)


@dispatch.op("equal_runs", differentiable=False, complex=True)
def _equal_runs(x: Array, *, axis: int, sort: bool) -> tuple[Array, Array]:
    """An order of the slices along `axis`, and which in that order differ from the one before."""
    rows = jnp.moveaxis(x, axis, 0)
    rows = lax.collapse(rows[..., None], 1)
    order = rank = jnp.arange(rows.shape[0], dtype=np.int32)

    def by_column(order: Array, column: Array) -> tuple[Array, None]:
        return lax.sort_key_val(column[order], order)[1], None

    if sort and rows.size != 0:  # a stable sort for each column, from the last
        order = lax.scan(by_column, order, rows.T, reverse=True)[0]
        rows = rows[order]
    differs = jnp.any(rows != jnp.roll(rows, 1, 0), 1) if rows.size != 0 else False
    return order, (rank == 0) | differs


@dispatch.op("run_positions", differentiable=False)
def _run_positions(order: Array, is_first: Array, starts: Array) -> list[Array]:
    """Where each run starts in the original order, the run of each slice, and their lengths."""
    run = jnp.cumsum(is_first, dtype=np.int32) - 1
    inverse = jnp.zeros_like(run).at[order].set(run)
    lengths = jnp.zeros(starts.shape, np.int32).at[run].add(1, mode="drop")
    return [each.astype(int) for each in (order[starts], inverse, lengths)]


def _runs(x: Tensor, axis: int, sort: bool) -> list[Tensor]:
    """One slice of each run of equal ones, and then what `_run_positions` gives."""
    order, is_first = _equal_runs(x, axis=axis, sort=sort)
    (starts,) = true_positions(is_first)
    first, inverse, lengths = _run_positions(order, is_first, starts)
    values = index_select(dispatch.detach(x), bounded(first, 0, x.shape[axis] - 1), axis)
    return [values, first, inverse, lengths]


def _sorted_runs_on_host(x: Tensor, axis: int) -> list[Tensor]:
    """`_runs`, several times sooner than with XLA's sort on a CPU."""
    values = x.numpy()
    exact = values.astype(np.float64) if is_floating(x.dtype) else values
    along = None if x.ndim == 1 else axis
    distinct, *extras = np.unique(exact, True, True, True, along, equal_nan=False)
    return [from_host(distinct, x.dtype), *[from_host(extra.ravel()) for extra in extras]]


def _distinct(
    title: str, x: Tensor, axis: int | None, wanted: tuple[bool, bool, bool], dtype: DTypeLike
) -> Any:
    if as_dtype(dtype).name not in ("int32", "int64"):
        raise ValueError(located(f"{title}: dtype is int32 or int64, not {dtype}."))
    x = flatten(x) if axis is None or not x.ndim else x
    axis, sort = axis_in(0 if axis is None else axis, x.ndim, title), title == "unique"
    if sort and (modes.recorder is None or not modes.recorder.can_count(x)):
        values, *extras = _sorted_runs_on_host(x, axis)
    else:
        values, *extras = _runs(x, axis, sort)
    chosen = [each.astype(dtype_name(dtype)) for each, on in zip(extras, wanted) if on]
    return (values, *chosen) if chosen else values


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
    return _distinct("unique", x, axis, (return_index, return_inverse, return_counts), dtype)


@public(Tensor)
@keywords
def unique_consecutive(
    x: Tensor,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Any:
    """The first of each run of equal elements, or of equal slices along `axis`. See `unique`."""
    return _distinct("unique_consecutive", x, axis, (False, return_inverse, return_counts), dtype)
