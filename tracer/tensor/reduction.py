"""Reductions and running totals. `axis` is an int or a list of them; None means all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from numpy.lib.array_utils import normalize_axis_index

from tracer.core import dispatch
from tracer.core.dtypes import DTypeLike, as_dtype, converted, is_floating, is_inexact, is_integer
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.ranges.intervals import RangeRule
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.reductions import (
    Identity,
    deviation,
    highest,
    integer_mean,
    lowest,
    moment,
    one,
    padded_with,
    zero,
)
from tracer.ragged.rowwise import along_features
from tracer.tensor import arguments
from tracer.tensor.arguments import (
    Ints,
    axes,
    axis_in,
    deliver,
    dtype_name,
    floating,
    integer,
    keywords,
    op,
    optional_dtype,
    summable,
)
from tracer.tensor.declarations import public
from tracer_ops import exact


class Reduction(Protocol):
    def __call__(
        self, x: Tensor, axis: Ints = None, keepdim: bool = False, name: str | None = None
    ) -> Tensor: ...


def _reducer(title: str, kernel: Callable[..., jax.Array], **traits: Any) -> Callable[..., Tensor]:
    @op(title, **traits)
    def apply(
        x: jax.Array, *, axis: Any, keepdim: bool, dtype: str | None = None, **attrs: Any
    ) -> jax.Array:
        if x.ndim == 0 and axis in (0, -1, (0,), (-1,)):
            axis = None
        if dtype is None:
            return kernel(x, axis=axis, keepdims=keepdim, **attrs)
        stored = as_dtype(dtype)
        return kernel(converted(x, stored), axis=axis, keepdims=keepdim, **attrs).astype(stored)

    return apply


def _reduction(title: str, kernel: Callable[..., jax.Array], doc: str, **traits: Any) -> Reduction:
    apply = _reducer(title, kernel, **traits)

    def function(
        x: Tensor, axis: Ints = None, keepdim: bool = False, name: str | None = None
    ) -> Tensor:
        return apply(x, axis=axes(axis), keepdim=bool(keepdim))

    function.__name__ = function.__qualname__ = title
    function.__doc__ = doc
    return function


def _plain(title: str, kernel: Callable[..., jax.Array], doc: str, identity: Identity) -> Reduction:
    function = _reduction(title, kernel, doc, ragged=padded_with(identity))
    return public(Tensor, Ragged)(keywords(function))


def _extreme(
    title: str, kernel: Callable[..., jax.Array], doc: str, identity: Identity
) -> Reduction:
    rule = padded_with(identity, needs_rows=True)
    function = _reduction(title, kernel, doc, ragged=rule, keeps_bounds=True, complex=False)
    return public(Tensor, Ragged)(function)


def _widened(x: jax.Array) -> jax.Array:
    return x if is_inexact(x.dtype) else x.astype(int)


def _factors(x: jax.Array) -> jax.Array:
    return x if x.dtype == "int32" else _widened(x)  # as in Paddle


def _count(x: jax.Array, axis: tuple[int, ...] | None) -> int:
    return x.size if axis is None else math.prod(x.shape[each] for each in axis)


def _average(x: jax.Array, **options: Any) -> jax.Array:
    if not is_integer(x.dtype):
        return exact.mean(floating(x), **options)
    total = jnp.sum(x.astype(int), **options)
    count = jnp.asarray(_count(x, options["axis"]), total.dtype)
    return integer_mean(total, count, x.dtype)


def _variance(
    x: jax.Array, *, axis: tuple[int, ...] | None, keepdims: bool, correction: float
) -> jax.Array:
    if not is_floating(x.dtype):
        raise TypeError("it needs floats")
    wide = x.astype(jnp.promote_types(x.dtype, "float32"))
    squares = jnp.square(wide - exact.mean(wide, axis, True)).sum(axis, keepdims=keepdims)
    divisor = jnp.maximum(jnp.asarray(_count(x, axis)) - correction, 0)
    return exact.quotient(squares, divisor).astype(x.dtype)


def _finder(find: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    def position(x: jax.Array, index_dtype: str, axis: int | None, keepdims: bool) -> jax.Array:
        rows = x.ravel() if axis is None else x
        along = normalize_axis_index(axis or 0, rows.ndim)
        if rows.shape[along] == 0:
            raise ValueError("an empty axis has no such position")
        found = find(rows, along, arguments.index_dtype(rows.shape[along]))
        kept = tuple(range(x.ndim)) if axis is None else along
        return (jnp.expand_dims(found, kept) if keepdims else found).astype(as_dtype(index_dtype))

    return position


def _total(x: jax.Array, **options: Any) -> jax.Array:
    return jnp.sum(_widened(x), **options)


def _log_total(x: jax.Array, **options: Any) -> jax.Array:
    result: jax.Array = jax.nn.logsumexp(floating(x), **options)
    return result


def _product(x: jax.Array, **options: Any) -> jax.Array:
    x = _factors(x)
    return jnp.prod(x, dtype=x.dtype if is_integer(x.dtype) else None, **options)


def _deviation(x: jax.Array, **options: Any) -> jax.Array:
    return deviation(_variance(x, **options))


_sum = _reducer(
    "sum", _total, ragged=padded_with(zero), amp="full", bounds=range_rules.total, complex=True
)
_prod = _reducer("prod", _product, ragged=padded_with(one), amp="full", complex=True)
_mean = _reducer("mean", _average, ragged=moment("mean"), amp="full", complex=True)
_var = _reducer("var", _variance, ragged=moment("var"), amp="full")
_std = _reducer("std", _deviation, ragged=moment("std"), amp="full")
_argmax = _reducer(
    "argmax", _finder(jax.lax.argmax), ragged=along_features(), bounds=range_rules.position
)
_argmin = _reducer(
    "argmin", _finder(jax.lax.argmin), ragged=along_features(), bounds=range_rules.position
)

# As in Paddle, `max` and `min` refuse `dim=`: code that says so expects the positions as well.
max = _extreme("max", jnp.max, "The largest. Ties share the gradient.", lowest)
min = _extreme("min", jnp.min, "The smallest. Ties share the gradient.", highest)
amax = public(Tensor, Ragged, name="amax")(keywords(max))
amin = public(Tensor, Ragged, name="amin")(keywords(min))
all = _plain("all", jnp.all, "Whether every element is non-zero.", one)
any = _plain("any", jnp.any, "Whether some element is non-zero.", zero)
logsumexp = _plain("logsumexp", _log_total, "`log(sum(exp(x)))`, with no overflow.", lowest)


@public(Tensor, Ragged)
@keywords
def sum(
    x: Tensor,
    axis: Ints = None,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The sum, after a cast to `dtype`. Booleans and integers give int64."""
    if isinstance(dtype, bool):  # sum(x, axis, keepdim), which Paddle also takes
        dtype, keepdim = keepdim or None, dtype
    return _sum(x, axis=axes(axis), keepdim=bool(keepdim), dtype=optional_dtype(dtype))


@public(Tensor, Ragged)
@keywords
def mean(
    x: Tensor,
    axis: Ints = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The mean, after a cast to `dtype`. That of integers is an integer, rounded towards 0."""
    return _mean(x, axis=axes(axis), keepdim=bool(keepdim), dtype=optional_dtype(dtype))


@public(Tensor, Ragged)
@keywords
def prod(
    x: Tensor,
    axis: Ints = None,
    keepdim: bool = False,
    dtype: DTypeLike = None,
    out: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The product, after a cast to `dtype`."""
    result = _prod(x, axis=axes(axis), keepdim=bool(keepdim), dtype=optional_dtype(dtype))
    return deliver(result, out)


@public(Tensor, Ragged)
@keywords
def var(
    x: Tensor,
    axis: Ints = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    correction: float = 1,
) -> Tensor:
    """The variance, with divisor `n - correction`. `unbiased=False` means a correction of 0."""
    if unbiased is not None:
        if correction != 1:
            raise ValueError(located("var takes unbiased or correction, not both."))
        correction = bool(unbiased)
    return _var(x, axis=axes(axis), keepdim=bool(keepdim), correction=float(correction))


@public(Tensor, Ragged)
@keywords
def std(
    x: Tensor,
    axis: Ints = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The standard deviation, with divisor `n - 1` if `unbiased` and `n` if not."""
    return _std(x, axis=axes(axis), keepdim=bool(keepdim), correction=float(bool(unbiased)))


def _position(
    apply: Callable[..., Tensor], x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike
) -> Tensor:
    if as_dtype(dtype).name not in ("int32", "int64"):
        raise ValueError(located(f"{apply.__name__}: dtype is int32 or int64, not {dtype}."))
    axis = None if axis is None else integer(axis)
    return apply(x, axis=axis, keepdim=bool(keepdim), index_dtype=dtype_name(dtype))


@public(Tensor, Ragged)
@keywords
def argmax(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the first largest element; in the flattened tensor if `axis` is None."""
    return _position(_argmax, x, axis, keepdim, dtype)


@public(Tensor, Ragged)
@keywords
def argmin(
    x: Tensor,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: DTypeLike = "int64",
    name: str | None = None,
) -> Tensor:
    """The position of the first smallest element; in the flattened tensor if `axis` is None."""
    return _position(_argmin, x, axis, keepdim, dtype)


def _running(
    title: str,
    kernel: Callable[..., jax.Array],
    widen: Callable[[jax.Array], jax.Array],
    bounds: RangeRule | None,
) -> Callable[..., Tensor]:
    @op(title, ragged=along_features(), amp="full", bounds=bounds, complex=True)
    def apply(x: jax.Array, *, axis: int | None, dtype: str | None) -> jax.Array:
        x = widen(x) if dtype is None else converted(x, as_dtype(dtype))
        if x.ndim == 0 and axis in (0, -1):
            return x
        return kernel(x, axis, summable(x).dtype).astype(x.dtype)

    return apply


_cumsum = _running("cumsum", jnp.cumsum, _widened, range_rules.running_total)
_cumprod = _running("cumprod", jnp.cumprod, _factors, None)


@public(Tensor, Ragged, in_place=True)
@keywords
def cumsum(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor."""
    return _cumsum(x, axis=None if axis is None else integer(axis), dtype=optional_dtype(dtype))


@public(Tensor, Ragged, in_place=True)
@keywords
def cumprod(
    x: Tensor, dim: int | None = None, *, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """The running product along `dim`, or of the flattened tensor."""
    return _cumprod(x, axis=None if dim is None else integer(dim), dtype=optional_dtype(dtype))


@op("logcumsumexp", ragged=along_features())
def _logcumsumexp(x: jax.Array, *, axis: int | None, dtype: str | None) -> jax.Array:
    x = floating(x if dtype is None else x.astype(as_dtype(dtype)))
    rows = summable(x.ravel() if axis is None else jnp.atleast_1d(x))
    totals = jax.lax.cumlogsumexp(rows, axis or 0).astype(x.dtype)
    return totals if axis is None else totals.reshape(x.shape)


@public(Tensor, Ragged)
@keywords
def logcumsumexp(
    x: Tensor, axis: int | None = None, dtype: DTypeLike = None, name: str | None = None
) -> Tensor:
    """`log(cumsum(exp(x)))`, with no overflow."""
    axis = None if axis is None else axis_in(axis, x.ndim, "logcumsumexp")
    return _logcumsumexp(x, axis=axis, dtype=optional_dtype(dtype))


@public(Tensor, Ragged)
@keywords
def count_nonzero(
    x: Tensor, axis: Ints = None, keepdim: bool = False, name: str | None = None
) -> Tensor:
    """How many elements are not zero."""
    return sum(dispatch.cast(x, dtype="bool"), axis, keepdim=keepdim)
