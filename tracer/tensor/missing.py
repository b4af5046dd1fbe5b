"""Statistics that leave out NaN. Where nothing is left, a sum is 0 and the others are NaN."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import dispatch
from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor import reduction
from tracer.tensor.arguments import Ints, Operand, axes, axis_in, keywords, sorting_order
from tracer.tensor.arithmetic import over
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import isnan
from tracer.tensor.logic import logical_not
from tracer.tensor.manipulation import cast
from tracer.tensor.selection import masked_fill
from tracer.tensor.statistics import quantiles


@public(Tensor, Ragged)
@keywords
def nansum(
    x: Tensor,
    axis: Ints = None,
    dtype: DTypeLike = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """`sum` without the NaNs."""
    return reduction.sum(masked_fill(x, isnan(x), 0), axis, dtype, keepdim)


@public(Tensor, Ragged)
@keywords
def nanmean(x: Tensor, axis: Ints = None, keepdim: bool = False, name: str | None = None) -> Tensor:
    """`mean` without the NaNs. Integers give floats."""
    count = reduction.sum(logical_not(isnan(x)), axis, keepdim=keepdim)
    if x.dtype.name not in ("float16", "bfloat16"):
        return over(nansum(x, axis, keepdim=keepdim), count)
    return cast(over(nansum(x, axis, "float32", keepdim), count), x.dtype)


@public(Tensor, Ragged)
@keywords
def nanquantile(
    x: Tensor, q: Operand, axis: Ints = None, keepdim: bool = False, interpolation: str = "linear"
) -> Tensor:
    """`quantile` without the NaNs."""
    return quantiles("nanquantile", x, q, axis, keepdim, interpolation, skip_nan=True)


@dispatch.op("lower_nanmedian", ragged=along_features())
def _lower_median(x: jax.Array, *, axis: int, keepdim: bool) -> tuple[jax.Array, jax.Array]:
    rows = jnp.atleast_1d(x)
    if rows.shape[axis] == 0:
        raise ValueError("there are no elements to rank")
    count = (~jnp.isnan(rows)).sum(axis, jnp.int32, keepdims=True)
    places = jnp.take_along_axis(sorting_order(rows, axis), jnp.maximum(count - 1, 0) // 2, axis)
    found = jnp.take_along_axis(rows, places, axis), jnp.where(count, places, -1).astype(int)
    return found if keepdim and x.ndim else (found[0].squeeze(axis), found[1].squeeze(axis))


@public(Tensor, Ragged)
@keywords
def nanmedian(
    x: Tensor, axis: Ints = None, keepdim: bool = False, mode: str = "avg", name: str | None = None
) -> Any:
    """`median` without the NaNs.

    "min" along an `axis` that is an int gives the positions too, with -1 where all is NaN.
    """
    if mode not in ("avg", "min"):
        raise ValueError(located(f"nanmedian: mode is 'avg' or 'min', not {mode!r}."))
    if mode == "avg":
        return quantiles("nanmedian", x, 0.5, axis, keepdim, "midpoint", skip_nan=True)
    if isinstance(axis, int):
        return _lower_median(x, axis=axis_in(axis, x.ndim, "nanmedian"), keepdim=bool(keepdim))
    chosen = {axis_in(i, x.ndim, "nanmedian") for i in axes(axis) or range(x.ndim)}
    kept = [i for i in range(x.ndim) if i not in chosen]
    rows = x.transpose([*kept, *sorted(chosen)]).flatten(len(kept)) if x.ndim else x
    values = _lower_median(rows, axis=len(kept), keepdim=False)[0]
    return values.unsqueeze(sorted(chosen)) if keepdim and x.ndim else values
