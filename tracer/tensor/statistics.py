"""Order statistics, histograms and differences."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import dispatch
from tracer.core.checks import bounded, check
from tracer.core.dtypes import DTypeLike, as_dtype, is_floating
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor import indexing, logic
from tracer.tensor.arguments import (
    Ints,
    Operand,
    axes,
    axis_in,
    dtype_name,
    floating,
    index_dtype,
    integer,
    keywords,
    op,
    sorting_order,
    summable,
)
from tracer.tensor.arithmetic import minus
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import neg
from tracer.tensor.manipulation import concat, flatten, reshape, stack
from tracer.tensor.sorting import positions
from tracer_ops.exact import quotient

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


@dispatch.op(
    "kthvalue", sizes=("k",), ragged=along_features(), bounds=range_rules.among(0), complex=False
)
def _kthvalue(
    x: jax.Array, *, k: int | None, axis: int, keepdim: bool
) -> tuple[jax.Array, jax.Array]:
    """With no `k`, the lower median, which is the first NaN if there is one."""
    rows = jnp.atleast_1d(x)
    size = rows.shape[axis]
    if size == 0 or (k is not None and not 1 <= k <= size):
        raise ValueError(f"an axis of size {size} has no element number {k or 1}")
    rank = jnp.asarray((size - 1) // 2 if k is None else k - 1)
    places = jnp.take(sorting_order(rows, axis), rank[None], axis, mode="clip")
    if k is None:
        missing = jnp.isnan(rows)
        first = jnp.argmax(missing, axis, keepdims=True)
        places = jnp.where(missing.any(axis, keepdims=True), first, places)
    found = jnp.take_along_axis(rows, places, axis), places.astype(int)
    return found if keepdim and x.ndim else (found[0].squeeze(axis), found[1].squeeze(axis))


def _ranked(x: Tensor, k: int | None, axis: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    values, places = _kthvalue(x, k=k, axis=axis, keepdim=bool(keepdim))
    return values, positions(places, x, axis)


@public(Tensor, Ragged)
@keywords
def kthvalue(
    x: Tensor, k: int, axis: int | None = None, keepdim: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The `k`-th smallest along `axis`, by default the last, and where it is. `k` counts from 1."""
    return _ranked(
        x, integer(k), axis_in(-1 if axis is None else axis, x.ndim, "kthvalue"), keepdim
    )


@op("quantile", ragged=along_features())
def _quantile(
    x: jax.Array,
    q: jax.Array,
    *,
    axis: tuple[int, ...] | None,
    keepdim: bool,
    interpolation: str,
    skip_nan: bool = False,
) -> jax.Array:
    x = floating(x)
    over = tuple(range(x.ndim)) if axis is None or not x.ndim else axis
    size = math.prod(x.shape[i] for i in over)
    if size == 0:
        return x.sum(over, keepdims=keepdim) + jnp.nan
    rows = jnp.moveaxis(summable(x), over, range(-len(over), 0))
    rows = jnp.sort(rows.reshape(*rows.shape[: x.ndim - len(over)], size))
    count = (~jnp.isnan(rows)).sum(-1, index_dtype(size))  # NaN sorts last
    place = q.astype(rows.dtype) * jnp.maximum(count - 1, 0).astype(rows.dtype)
    rounding = {"lower": jnp.floor, "higher": jnp.ceil, "nearest": jnp.round}.get(interpolation)
    place = place if rounding is None else rounding(place)
    low, high = (
        jnp.take_along_axis(rows, end.astype(int)[..., None], -1, mode="clip")[..., 0]
        for end in (jnp.floor(place), jnp.ceil(place))
    )
    share = 0.5 if interpolation == "midpoint" else place - jnp.floor(place)
    result = jnp.where(place == jnp.floor(place), low, low * (1 - share) + high * share)
    result = jnp.where(count == 0 if skip_nan else count < size, jnp.nan, result).astype(x.dtype)
    return jnp.expand_dims(result, over) if keepdim else result


@public(Tensor, Ragged)
@keywords
def quantile(
    x: Tensor,
    q: Operand,
    axis: Ints = None,
    keepdim: bool = False,
    interpolation: str = "linear",
    name: str | None = None,
) -> Tensor:
    """The value below which a share `q` of the elements lie. Several shares add a first axis.

    `interpolation` is "linear", "lower", "higher", "nearest" or "midpoint". NaN propagates.
    """
    return quantiles("quantile", x, q, axis, keepdim, interpolation, skip_nan=False)


def quantiles(
    title: str, x: Tensor, q: Operand, axis: Ints, keepdim: bool, interpolation: str, skip_nan: bool
) -> Tensor:
    if interpolation not in _INTERPOLATIONS:
        wanted = f"one of {_INTERPOLATIONS}, not {interpolation!r}"
        raise ValueError(located(f"{title}: interpolation is {wanted}."))
    rank = 1 if isinstance(q, list | tuple) else getattr(q, "ndim", 0)
    shares = list(q) if rank else [q]
    if not shares or rank > 1:
        raise ValueError(located(f"{title}: q is a number, or a vector of one or more."))
    for share in shares:
        check((share >= 0) & (share <= 1), ValueError(located(f"{title}: q must be in [0, 1].")))
    over = axes(axis)
    over = over and tuple([axis_in(each, x.ndim, title) for each in over])
    options = {"axis": over, "keepdim": bool(keepdim), "interpolation": interpolation}
    found = [_quantile(x, share, **options, skip_nan=skip_nan) for share in shares]
    return found[0] if len(found) == 1 else stack(found)


def _lower_if_spelled_as_in_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if ("input" in kwargs or "dim" in kwargs) and len(args) < 4:
            kwargs.setdefault("mode", "min")
        return function(*args, **kwargs)

    return call


@public(Tensor, Ragged)
@_lower_if_spelled_as_in_torch
@keywords
def median(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    mode: str = "avg",
    name: str | None = None,
) -> Any:
    """The middle value: of two, their mean ("avg") or the lower ("min"). NaN propagates.

    "min" along an axis gives the positions too. It is the default with `input=` or `dim=`.
    """
    if mode not in ("avg", "min"):
        raise ValueError(located(f"median: mode is 'avg' or 'min', not {mode!r}."))
    if mode == "avg":
        return quantile(x, 0.5, axis, keepdim, "midpoint")
    if axis is not None:
        return _ranked(x, None, axis_in(axis, x.ndim, "median"), keepdim)
    return reshape(_ranked(flatten(x), None, 0, False)[0], [1] * x.ndim if keepdim else [])


@dispatch.op("cummax", ragged=along_features(), bounds=range_rules.among(0), complex=False)
def _cummax(x: jax.Array, *, axis: int) -> tuple[jax.Array, jax.Array]:
    rows = jnp.atleast_1d(x)
    leads = (rows == jax.lax.cummax(jax.lax.stop_gradient(rows), axis)) | jnp.isnan(rows)
    index = jax.lax.broadcasted_iota(jnp.int32, rows.shape, axis)
    places = jax.lax.cummax(jnp.where(leads, index, 0), axis)
    values = jnp.take_along_axis(summable(rows), places, axis).astype(x.dtype)
    return values.reshape(x.shape), places.reshape(x.shape).astype(int)


@public(Tensor, Ragged)
@keywords
def cummax(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The largest so far along `axis`, or of the flattened tensor, and where it last was."""
    if as_dtype(dtype).name not in ("int32", "int64"):
        raise ValueError(located(f"cummax: dtype is int32 or int64, not {dtype}."))
    x = flatten(x) if axis is None else x
    axis = axis_in(axis or 0, x.ndim, "cummax")
    values, places = _cummax(x, axis=axis)
    return values, positions(dispatch.cast(places, dtype=dtype_name(dtype)), x, axis)


@dispatch.op("histogram", differentiable=False)
def _histogram(
    x: jax.Array,
    weight: jax.Array | None,
    low: jax.Array | None,
    high: jax.Array | None,
    *,
    bins: int,
    density: bool,
) -> tuple[jax.Array, jax.Array]:
    if bins < 1 or (weight is not None and weight.shape != x.shape):
        raise ValueError("it needs at least one bin, and one weight for each element")
    x = summable(floating(x)).ravel()
    if low is None or high is None:
        ends = jnp.nanmin(x, initial=math.inf), jnp.nanmax(x, initial=-math.inf)
        low, high = (jnp.where(jnp.asarray(x.size) > 0, end, 0) for end in ends)
        low, high = low - (low == high), high + (low == high)
    inside = (x >= low) & (x <= high)
    places = jnp.clip(quotient((x - low) * bins, high - low).astype(jnp.int32), 0, bins - 1)
    amounts = (
        inside.astype(int) if weight is None else jnp.where(inside, floating(weight).ravel(), 0)
    )
    counts = jnp.zeros(bins, summable(amounts).dtype).at[places].add(summable(amounts))
    if density:
        counts = quotient(quotient(floating(counts), counts.sum()) * bins, high - low)
    return counts, jnp.isfinite(high - low)


@public(Tensor)
@keywords
def histogram(
    input: Tensor,
    bins: int = 100,
    min: float = 0.0,
    max: float = 0.0,
    weight: Tensor | None = None,
    density: bool = False,
    name: str | None = None,
) -> Tensor:
    """The count, or total `weight`, in each of `bins` equal parts of [min, max].

    If `min` equals `max`, the range is that of the values. `density` makes the area 1.
    """
    error = ValueError(located("histogram: the range must be finite, with min <= max."))
    check((min <= max) & (max - min < math.inf), error)
    ends = (None, None) if min == max else (min, max)
    counts: Tensor
    counts, finite = _histogram(input, weight, *ends, bins=integer(bins), density=bool(density))
    if ends[0] is None and input._type.inexact:
        check(finite, error)
    return counts if counts._type.inexact else bounded(counts, 0, input.size)


@public(Tensor, Ragged)
@keywords
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`x[i + 1] - x[i]` along `axis`, `n` times over, after `prepend` and `append` are added."""
    if n < 1 or not x.ndim:
        raise ValueError(located(f"diff needs an axis and n >= 1, not {x.shape} and {n}."))
    axis = axis_in(axis, x.ndim, "diff")
    if prepend is not None or append is not None:
        x = concat([part for part in (prepend, x, append) if part is not None], axis)
    subtract = logic.logical_xor if x.dtype == bool else minus
    before = (slice(None),) * axis
    for _ in range(n):
        later, earlier = (indexing.getitem(x, (*before, s)) for s in (slice(1, None), slice(-1)))
        x = subtract(later, earlier)
    return x


@public(Tensor, Ragged)
@keywords
def cummin(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest so far along `axis`, or of the flattened tensor, and where it last was."""
    reverse = neg if is_floating(x.dtype) else logic.bitwise_not
    values, places = cummax(reverse(x), axis, dtype)
    return reverse(values), places


@op("trapezoid")
def _trapezoid(y: jax.Array, x: jax.Array | None, dx: jax.Array, *, axis: int) -> jax.Array:
    y = floating(y)
    if x is not None and x.shape[axis if x.ndim > 1 else 0] != y.shape[axis]:
        raise ValueError("x must have one point for each of y")
    rows = jnp.moveaxis(summable(y), axis, -1)
    steps = dx if x is None else jnp.diff(jnp.moveaxis(x, axis if x.ndim > 1 else 0, -1))
    return ((rows[..., 1:] + rows[..., :-1]) * steps.astype(rows.dtype) / 2).sum(-1).astype(y.dtype)


@public(Tensor)
@keywords
def trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Operand = None, axis: int = -1, name: str | None = None
) -> Tensor:
    """The integral of `y` by the trapezoidal rule, from samples at `x`, or `dx` or 1 apart."""
    if (x is not None and dx is not None) or getattr(dx, "ndim", 0) > 0:
        raise ValueError(located("trapezoid takes either the points x or one number dx."))
    from_end = axis_in(axis, y.ndim, "trapezoid") - y.ndim
    return _trapezoid(y, x, 1.0 if dx is None else dx, axis=from_end)
