"""Reading and writing elements by mask or by index. An index out of range raises IndexError."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.checks import check_index
from tracer.core.dtypes import converted, is_floating
from tracer.core.errors import located
from tracer.core.modes import guarded_size, modes, settings
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor, from_host
from tracer.ragged import Ragged
from tracer.ragged.rowwise import picking
from tracer.tensor import indexing
from tracer.tensor.arguments import (
    Operand,
    axis_in,
    broadcast_shape,
    deliver,
    index_dtype,
    keywords,
    last_of_each,
    op,
    promoted,
    summable,
    torch_form,
)
from tracer.tensor.creation import fill_value_for, full, to_tensor
from tracer.tensor.declarations import method, public
from tracer.tensor.inplace import replace
from tracer.tensor.manipulation import expand, flatten, stack, unbind
from tracer.tensor.masks import true_positions
from tracer_ops.exact import quotient


@op("where", ragged="rowwise", bounds=range_rules.among(1, 2), complex=True)
def _where(condition: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    x, y = promoted(x, y)
    return jnp.where(condition, x, y)


@public(Tensor, Ragged)
@keywords
def where(condition: Tensor, x: Operand = None, y: Operand = None, name: str | None = None) -> Any:
    """`x` where `condition` holds and `y` elsewhere. With neither, `nonzero` as a tuple."""
    if x is None and y is None:
        return nonzero(condition, as_tuple=True)
    if x is None or y is None:
        raise ValueError(located("where takes both x and y, or neither."))
    if (
        settings.default_dtype == "float64"
        and isinstance(x, int | float)
        and isinstance(y, int | float)
    ):
        x = full((), x) if isinstance(x, float) or isinstance(y, float) else x
    return _where(condition, x, y)


@method(Tensor)
def where_(condition: Tensor, x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """Set `x` to `y` wherever `condition` does not hold."""
    return replace(x, where(condition, x, y))


@op("masked_fill", ragged="rowwise", bounds=range_rules.among(0, 2))
def _masked_fill(x: jax.Array, mask: jax.Array, value: jax.Array) -> jax.Array:
    return jnp.where(mask, converted(value, x.dtype), x)


@public(Tensor, Ragged, in_place=True)
@keywords
def masked_fill(x: Tensor, mask: Tensor, value: Operand, name: str | None = None) -> Tensor:
    """`x` with `value` where `mask` holds."""
    if not isinstance(value, Tensor) and not is_floating(x.dtype):
        value = fill_value_for(value, x.dtype.name)
    return _masked_fill(x, mask, value)


@public(Tensor)
@keywords
def masked_select(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    """The elements where `mask` holds, as a vector. Its size depends on the values."""
    if mask.dtype.kind != "b":
        raise TypeError(located(f"masked_select needs a bool mask, not {mask.dtype}."))
    if x._type.shape != mask._type.shape:
        shape = broadcast_shape(x, mask)
        x, mask = expand(x, shape), expand(mask, shape)
    return indexing.getitem(x, mask) if x.ndim else indexing.getitem(flatten(x), flatten(mask))


@public(Tensor)
@keywords
def nonzero(x: Tensor, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: `[count, x.ndim]`, or one vector for each axis."""
    if x.ndim and modes.recorder is not None and modes.recorder.can_count(x):
        return true_positions(x) if as_tuple else stack(true_positions(x), axis=1)
    places = np.argwhere(x.numpy())
    return tuple(map(from_host, places.T)) if as_tuple else from_host(places)


def _checked(index: Any, x: Tensor, axis: Any, what: str) -> tuple[Tensor, int]:
    """An index into `axis` of `x` that is known to be in range, and that axis from the front."""
    if not x.ndim:
        raise ValueError(located(f"{what} cannot index a 0-D tensor."))
    index = index if isinstance(index, Tensor | Ragged) else to_tensor(index)
    axis = axis_in(axis, x.ndim, what)
    size = guarded_size(x._type.shape[axis])
    check_index(index, -size, size, f"{what}: index")
    return index, axis


def _vector(index: jax.Array) -> jax.Array:
    if index.ndim > 1 and index.shape[1:] != (1,):
        raise ValueError("the index must be a number, a vector or one column")
    return (index[:, 0] if index.ndim == 2 else index).astype(int)


@op("gather", ragged=picking, keeps_bounds=True)
def _gather(x: jax.Array, index: jax.Array, *, axis: int) -> jax.Array:
    return summable(x)[(slice(None),) * axis + (_vector(index),)].astype(x.dtype)


@public(Tensor, Ragged)
@keywords
def gather(
    x: Tensor,
    index: Any,
    axis: Any = None,
    name: str | None = None,
    out: Tensor | None = None,
    *,
    dim: int | None = None,
) -> Tensor:
    """The slices at `index` along `axis`, by default 0.

    `gather(x, dim, index)` and `gather(x, dim=..., index=...)` pick single elements instead, as
    `take_along_axis` does without broadcasting.
    """
    if isinstance(index, int) and isinstance(axis, Tensor | Ragged):
        dim, index, out = index, axis, name if isinstance(name, Tensor) else out
    if dim is not None:
        return deliver(take_along_axis(x, index, dim, broadcast=False), out)
    index, axis = _checked(index, x, 0 if axis is None else axis, "gather")
    return deliver(_gather(x, index, axis=axis), out)


@public(Tensor)
@keywords
def index_select(x: Tensor, index: Tensor, axis: int = 0, name: str | None = None) -> Tensor:
    """The slices at the positions in the vector `index` along `axis`."""
    index, axis = _checked(index, x, axis, "index_select")
    return _gather(x, index if index.ndim else flatten(index), axis=axis)


def _check_coordinates(x: Tensor, index: Tensor, what: str) -> None:
    if not index.ndim or index.shape[-1] > x.ndim:
        raise ValueError(located(f"{what}: {index.shape} cannot hold positions in {x.shape}."))
    for axis, column in enumerate(unbind(index, -1)):
        _checked(column, x, axis, what)


@op("gather_nd", keeps_bounds=True)
def _gather_nd(x: jax.Array, index: jax.Array) -> jax.Array:
    picked = summable(x)[jnp.unstack(index.astype(int), axis=-1)].astype(x.dtype)
    return jnp.broadcast_to(picked, index.shape[:-1] + x.shape[index.shape[-1] :])


@public(Tensor)
@keywords
def gather_nd(x: Tensor, index: Tensor, name: str | None = None) -> Tensor:
    """`x[i, j, ...]` for each position `(i, j, ...)` along the last axis of `index`."""
    _check_coordinates(x, index, "gather_nd")
    return _gather_nd(x, index)


@op("scatter_nd_add")
def _scatter_nd_add(x: jax.Array, index: jax.Array, updates: jax.Array) -> jax.Array:
    expected = index.shape[:-1] + x.shape[index.shape[-1] :]
    if updates.shape != expected:
        raise ValueError(f"updates must have shape {list(expected)}")
    total = summable(x)
    if index.shape[-1] == 0:
        return (total + updates.reshape(-1, *x.shape).sum(0, total.dtype)).astype(x.dtype)
    places = jnp.unstack(index.astype(int), axis=-1)
    return total.at[places].add(updates.astype(total.dtype)).astype(x.dtype)


@public(Tensor)
@keywords
def scatter_nd_add(x: Tensor, index: Tensor, updates: Tensor, name: str | None = None) -> Tensor:
    """`x` with `updates` added at the positions that `gather_nd` would read."""
    _check_coordinates(x, index, "scatter_nd_add")
    return _scatter_nd_add(x, index, updates)


@op("index_add")
def _index_add(
    x: jax.Array, index: jax.Array, value: jax.Array, alpha: jax.Array, *, axis: int
) -> jax.Array:
    expected = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    if value.shape != expected:
        raise ValueError(f"value must have shape {list(expected)}")
    places = (slice(None),) * axis + (jnp.atleast_1d(_vector(index)),)
    total = summable(x)
    return total.at[places].add((alpha * summable(value)).astype(total.dtype)).astype(x.dtype)


@public(Tensor, in_place=True)
@keywords
def index_add(
    x: Tensor, index: Any, axis: Any, value: Tensor, alpha: float = 1, name: str | None = None
) -> Tensor:
    """`x` with `alpha * value` added to the slices at `index` along `axis`."""
    if isinstance(index, int) and isinstance(axis, Tensor):  # index_add(x, dim, index, source)
        index, axis = axis, index
    index, axis = _checked(index, x, axis, "index_add")
    return _index_add(x, index, value, alpha, axis=axis)


@op("scatter", bounds=range_rules.scatter)
def _scatter(x: jax.Array, index: jax.Array, updates: jax.Array, *, overwrite: bool) -> jax.Array:
    index = _vector(index)
    updates = updates[: index.shape[0]] if index.ndim else updates
    if updates.shape != index.shape + x.shape[1:]:
        raise ValueError(f"updates must have shape {list(index.shape + x.shape[1:])}")
    updates = converted(updates, x.dtype)
    if overwrite:
        return x.at[last_of_each([index], x.shape[:1])].set(updates)
    return summable(x).at[index].set(0).at[index].add(summable(updates)).astype(x.dtype)


def _scatter_elements(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand = None,
    reduce: str | None = None,
    out: Tensor | None = None,
    value: Operand = None,
) -> Tensor:
    if (src is None) == (value is None):
        raise TypeError(located("scatter(x, dim, index, ...) takes exactly one of src and value."))
    values = value if src is None else src
    written = put_along_axis(input, index, values, dim, reduce or "assign", broadcast=False)
    return deliver(written, out)


@public(Tensor, in_place=True)
@torch_form(_scatter_elements, 1, lambda dim: isinstance(dim, int), "dim")
@keywords
def scatter(
    x: Tensor,
    index: Any,
    updates: Any,
    overwrite: Any = True,
    name: str | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`x` with the rows at `index` replaced by `updates`.

    A row that is named twice gets the last update, or their sum if `overwrite` is False.
    `scatter(x, dim, index, src, reduce)` writes single elements instead, as `put_along_axis` does.
    """
    index, _ = _checked(index, x, 0, "scatter")
    return deliver(_scatter(x, index, updates, overwrite=bool(overwrite)), out)


def _corner(x: jax.Array, like: jax.Array, whole_axis: int | None = None) -> jax.Array:
    """The part of `x` that `like` covers."""
    sizes = [x.shape[i] if i == whole_axis else n for i, n in enumerate(like.shape)]
    if x.ndim != like.ndim or any(n != m and n > m for n, m in zip(sizes, x.shape)):
        raise ValueError(f"indices of shape {list(like.shape)} do not fit in {list(x.shape)}")
    return x[tuple(map(slice, sizes))]


@op("take_along_axis", ragged=picking, keeps_bounds=True)
def _take_along_axis(x: jax.Array, index: jax.Array, *, axis: int, broadcast: bool) -> jax.Array:
    x = x if broadcast else _corner(x, index, axis)
    return jnp.take_along_axis(summable(x), index.astype(int), axis).astype(x.dtype)


@public(Tensor, Ragged)
@keywords
def take_along_axis(arr: Tensor, indices: Tensor, axis: int, broadcast: bool = True) -> Tensor:
    """For each element of `indices`, the element of `arr` at that position along `axis`."""
    indices, axis = _checked(indices, arr, axis, "take_along_axis")
    return _take_along_axis(arr, indices, axis=axis, broadcast=bool(broadcast))


@public(Tensor)
def index_sample(x: Tensor, index: Tensor) -> Tensor:
    """`x[i, index[i, j]]` for every `i` and `j`."""
    if x.ndim != 2 or index.ndim != 2 or x.shape[0] != index.shape[0]:
        shapes = f"{x.shape} and {index.shape}"
        raise ValueError(located(f"index_sample needs matrices with as many rows, not {shapes}."))
    check_index(index, 0, x.shape[1], "index_sample: index")
    return _take_along_axis(x, index, axis=1, broadcast=False)


_REDUCES = ("assign", "add", "mul", "multiply", "mean", "amax", "amin")


def _multiplied(
    x: jax.Array, places: tuple[jax.Array, ...], values: jax.Array, axis: int
) -> jax.Array:
    """JAX differentiates a scattered product only at distinct places, so take a layer at a time."""

    def step(product: jax.Array, layer: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        return product.at[layer[:-1]].multiply(layer[-1], unique_indices=True), None

    return jax.lax.scan(step, x, tuple(jnp.moveaxis(a, axis, 0) for a in (*places, values)))[0]


@op("put_along_axis", bounds=range_rules.scatter)
def _put_along_axis(
    x: jax.Array,
    index: jax.Array,
    values: jax.Array,
    *,
    axis: int,
    reduce: str,
    include_self: bool,
    broadcast: bool,
) -> jax.Array:
    if broadcast and index.ndim == x.ndim:
        index = jnp.broadcast_to(index, (*x.shape[:axis], index.shape[axis], *x.shape[axis + 1 :]))
    _corner(x, index, axis)
    is_one_value = values.size == 1
    values = values if broadcast or is_one_value else _corner(values, index)
    values = jnp.broadcast_to(converted(values, x.dtype), index.shape)
    narrow = index_dtype(x.size)
    grid = tuple(jax.lax.broadcasted_iota(narrow, index.shape, i) for i in range(index.ndim))
    places = (*grid[:axis], index.astype(narrow), *grid[axis + 1 :])
    if reduce == "assign":
        return x.at[places if is_one_value else last_of_each(places, x.shape)].set(values)
    if not include_self:
        limits: Any = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
        least, most = (limits.min, limits.max) if limits else (-np.inf, np.inf)
        x = x.at[places].set({"add": 0, "mean": 0, "amax": least, "amin": most}.get(reduce, 1))
    if reduce in ("amax", "amin"):
        return x.at[places].max(values) if reduce == "amax" else x.at[places].min(values)
    if reduce in ("mul", "multiply"):
        return _multiplied(x, places, values, axis)
    total = summable(x).at[places].add(summable(values))
    if reduce == "add":
        return total.astype(x.dtype)
    counts = jnp.maximum(jnp.full(x.shape, int(include_self), narrow).at[places].add(1), 1)
    return (quotient(total, counts) if is_floating(x.dtype) else total // counts).astype(x.dtype)


@public(Tensor, in_place=True)
@keywords
def put_along_axis(
    arr: Tensor,
    indices: Tensor,
    values: Operand,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    broadcast: bool = True,
) -> Tensor:
    """`arr` with `values` at the places that `take_along_axis` would read.

    `reduce` is "assign", "add", "mul", "mean", "amax" or "amin". It takes in the element that
    was there if `include_self`.
    """
    if reduce not in _REDUCES:
        raise ValueError(located(f"put_along_axis: reduce is one of {_REDUCES}, not {reduce!r}."))
    indices, axis = _checked(indices, arr, axis, "put_along_axis")
    options = {"include_self": bool(include_self), "broadcast": bool(broadcast)}
    return _put_along_axis(arr, indices, values, axis=axis, reduce=reduce, **options)
