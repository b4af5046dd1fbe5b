"""Copies of a tensor with some elements written over, and counters."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import dispatch
from tracer.core.checks import check
from tracer.core.dtypes import converted
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.tensor import indexing
from tracer.tensor.arguments import Ints, Operand, axis_in, index_dtype, integer, keywords, op
from tracer.tensor.arithmetic import plus
from tracer.tensor.creation import clone, fill_value_for, to_tensor, zeros
from tracer.tensor.declarations import method, public
from tracer.tensor.inplace import replace
from tracer.tensor.manipulation import broadcast_tensors, expand, stack
from tracer.tensor.selection import nonzero, scatter_nd_add


@public(Tensor, in_place=True)
@keywords
def index_put(
    x: Tensor,
    indices: Sequence[Tensor],
    value: Tensor,
    accumulate: bool = False,
    name: str | None = None,
) -> Tensor:
    """`x` after `x[indices] = value`. With `accumulate`, every value is added to its place."""
    if not accumulate:
        result = clone(x)
        indexing.setitem(result, tuple(indices), value)
        return result
    columns = [each for i in indices for each in (nonzero(i, True) if i.dtype == bool else [i])]
    places = stack(broadcast_tensors(columns), -1)
    value = value if isinstance(value, Tensor) else to_tensor(value, x.dtype)
    return scatter_nd_add(x, places, expand(value, places.shape[:-1] + x.shape[len(columns) :]))


@public(Tensor, in_place=True)
@keywords
def index_fill(
    x: Tensor, index: Tensor, axis: int, value: Operand, name: str | None = None
) -> Tensor:
    """`x` with `value` all over the slices at `index` along `axis`."""
    if isinstance(index, int) and isinstance(axis, Tensor):  # index_fill(x, dim, index, value)
        index, axis = axis, index
    result = clone(x)
    place = (slice(None),) * axis_in(axis, x.ndim, "index_fill") + (index,)
    indexing.setitem(result, place, fill_value_for(value, x.dtype.name))
    return result


@dispatch.op("masked_scatter", bounds=range_rules.among(0, 2))
def _masked_scatter(x: jax.Array, mask: jax.Array, value: jax.Array) -> tuple[jax.Array, jax.Array]:
    if mask.dtype != bool:
        raise TypeError("the mask must be bool")
    mask = jnp.broadcast_to(mask, x.shape)
    enough = mask.sum() <= value.size
    if value.size == 0:
        return x, enough
    taken = jnp.take(
        value.ravel(), jnp.cumsum(mask.ravel(), dtype=index_dtype(x.size)) - 1, mode="clip"
    ).reshape(x.shape)
    return jnp.where(mask, converted(taken, x.dtype), x), enough


@public(Tensor, in_place=True)
@keywords
def masked_scatter(x: Tensor, mask: Tensor, value: Tensor, name: str | None = None) -> Tensor:
    """`x` with the elements of `value`, in order, where `mask` holds."""
    results: tuple[Tensor, Tensor] = _masked_scatter(x, mask, value)
    result, enough = results
    check(enough, ValueError(located("masked_scatter: the mask has more places than value fills.")))
    return result


@public(Tensor)
def scatter_nd(index: Tensor, updates: Tensor, shape: Ints, name: str | None = None) -> Tensor:
    """`scatter_nd_add` into zeros of this shape."""
    return scatter_nd_add(zeros(shape, updates.dtype), index, updates)


@op("fill_diagonal", bounds=range_rules.among(0, 1))
def _fill_diagonal(x: jax.Array, value: jax.Array, *, offset: int, wrap: bool) -> jax.Array:
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ValueError("it needs a matrix, or more axes that all have one size")
    row, *others, column = [jax.lax.broadcasted_iota(jnp.int32, x.shape, i) for i in range(x.ndim)]
    row = row % (x.shape[-1] + 1) if wrap else row
    chosen = (row < x.shape[-1]) & (column - row == np.clip(offset, -(2**31), 2**31 - 1).item())
    for other in others:
        chosen &= other == row
    return jnp.where(chosen, value.astype(x.dtype), x)


@method(Tensor)
def fill_diagonal_(
    x: Tensor, value: Operand, offset: int = 0, wrap: bool = False, name: str | None = None
) -> Tensor:
    """Set a diagonal to `value`. With `wrap` it starts again below each square of a tall matrix."""
    value = fill_value_for(value, x.dtype.name)
    return replace(x, _fill_diagonal(x, value, offset=integer(offset), wrap=bool(wrap)))


@public(Tensor)
def increment(x: Tensor, value: float = 1.0, name: str | None = None) -> Tensor:
    """Add `value`, in place, to a tensor of one element."""
    if x.size != 1:
        raise ValueError(located(f"increment takes a tensor of one element, not {x.shape}."))
    return x._become(plus(x, fill_value_for(value, x.dtype.name)))
