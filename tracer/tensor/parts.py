"""Parts of a tensor, and copies of it with a part replaced."""

from __future__ import annotations

import itertools

import jax
import jax.numpy as jnp

from tracer.core.checks import check, check_index
from tracer.core.dtypes import is_integer
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import Ints, axis_in, integer, integers, keywords, op, summable
from tracer.tensor.creation import clone
from tracer.tensor.declarations import public
from tracer.tensor.indexing import getitem, setitem
from tracer.tensor.selection import nonzero, where


def _along(axis: int, entry: object) -> tuple[object, ...]:
    return (*[slice(None)] * axis, entry)


def _run(title: str, x: Tensor, axis: int, start: int | Tensor, length: int) -> Tensor:
    error = IndexError(located(f"{title}: the start and the length reach outside axis {axis}."))
    for fits in (start >= 0, length >= 0, start + length <= x.shape[axis]):
        check(fits, error)
    return getitem(x, _along(axis, slice(start, start + length)))


@public(Tensor)
def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """A view of `length` slices along `dim`. A negative `start` counts from the end."""
    if not input.ndim:
        raise ValueError(located("narrow cannot index a 0-D tensor."))
    axis = axis_in(dim, input.ndim, "narrow")
    if isinstance(start, Tensor):
        start = where(start < 0, start + input.shape[axis], start)
    elif (start := integer(start)) < 0:
        start += input.shape[axis]
    return _run("narrow", input, axis, start, integer(length))


@public()
@keywords
def crop(x: Tensor, shape: Ints = None, offsets: Ints = None, name: str | None = None) -> Tensor:
    """A copy of the box of this shape that starts at `offsets`. A size of -1 reaches the end."""
    sizes = x.shape if shape is None else integers(shape)
    starts: Ints = [0] * x.ndim if offsets is None else offsets
    if len(sizes) != x.ndim or len(starts) != x.ndim:
        raise ValueError(located(f"crop needs a size and an offset for each axis of {x.shape}."))
    for axis, (start, size) in enumerate(zip(starts, sizes)):
        if size == -1 or not isinstance(start, Tensor):
            start = integer(start)
        x = _run("crop", x, axis, start, x.shape[axis] - start if size == -1 else size)
    return clone(x)


@public(Tensor)
@keywords
def tensor_split(
    x: Tensor, num_or_indices: Ints, axis: int = 0, name: str | None = None
) -> list[Tensor]:
    """`x` cut into so many parts, the longer ones first, or into views at these positions."""
    if not x.ndim:
        raise ValueError(located("tensor_split cannot cut a 0-D tensor."))
    axis = axis_in(axis, x.ndim, "tensor_split")
    if isinstance(num_or_indices, list | tuple) or getattr(num_or_indices, "ndim", 0) > 0:
        cuts = itertools.pairwise([None, *integers(num_or_indices), None])
        return [getitem(x, _along(axis, slice(*ends))) for ends in cuts]
    if (count := integer(num_or_indices)) < 1:
        raise ValueError(located(f"tensor_split needs at least one part, not {count}."))
    sizes = [(x.shape[axis] + i) // count for i in range(count - 1, 0, -1)]
    return list(map(clone, tensor_split(x, list(itertools.accumulate(sizes)), axis)))


@op("take", keeps_bounds=True)
def _take(x: jax.Array, index: jax.Array, *, clip: bool) -> jax.Array:
    if not is_integer(index.dtype):
        raise TypeError("the index must be integers")
    index = index.astype(int)
    places = jnp.clip(index, 0, x.size - 1) if clip else index % x.size
    return summable(x).ravel()[places].astype(x.dtype)


@public(Tensor)
@keywords
def take(x: Tensor, index: Tensor, mode: str = "raise", name: str | None = None) -> Tensor:
    """The elements at `index` in the flattened tensor. One out of range can "wrap" or "clip"."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(located(f"take: mode is 'raise', 'wrap' or 'clip', not {mode!r}."))
    if mode == "raise":
        check_index(index, -x.size, x.size, "take: index")
    return _take(x, index, clip=mode == "clip")


@public(Tensor)
def argwhere(input: Tensor) -> Tensor:
    """The positions of the non-zero elements: `[count, input.ndim]`."""
    found: Tensor = nonzero(input)
    return found


def _with(x: Tensor, index: tuple[object, ...], value: Tensor) -> Tensor:
    result = clone(x)
    setitem(result, index, value)
    return result


@public(Tensor)
@keywords
def slice_scatter(
    x: Tensor,
    value: Tensor,
    axes: Ints,
    starts: Ints,
    ends: Ints,
    strides: Ints,
    name: str | None = None,
) -> Tensor:
    """A copy of `x` with `value` in place of `x[start:end:stride]` along each of `axes`."""
    columns = [integers(each) for each in (axes, starts, ends, strides)]
    if len(set(map(len, columns))) != 1:
        raise ValueError(located("slice_scatter needs a start, an end and a stride for each axis."))
    slices = {axis_in(axis, x.ndim, "slice_scatter"): slice(*run) for axis, *run in zip(*columns)}
    return _with(x, tuple([slices.get(axis, slice(None)) for axis in range(x.ndim)]), value)


@public(Tensor)
@keywords
def select_scatter(
    x: Tensor, values: Tensor, axis: int, index: int, name: str | None = None
) -> Tensor:
    """A copy of `x` with `values` as its slice at `index` along `axis`."""
    return _with(x, _along(axis_in(axis, x.ndim, "select_scatter"), index), values)
