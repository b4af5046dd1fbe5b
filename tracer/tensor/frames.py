"""Cutting an axis into frames that may overlap, and adding them up again."""

from __future__ import annotations

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core import views
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import axis_in, integer, keywords, op, summable
from tracer.tensor.declarations import public


def _starts(count: int, step: int) -> Array:
    return (jnp.arange(count, dtype=np.int32) * step)[:, None]


@op("frames", sizes=("size",), keeps_bounds=True)
def _frames(x: Array, *, axis: int, size: int, step: int) -> Array:
    if size > x.shape[axis]:
        raise ValueError(f"a frame of {size} does not fit in an axis of size {x.shape[axis]}")
    rows = jnp.moveaxis(summable(x), axis, -1)
    last = x.ndim - 1
    numbers = lax.GatherDimensionNumbers((*range(last), x.ndim), (), (last,))
    starts = _starts((x.shape[axis] - size) // step + 1, step)
    found = lax.gather(rows, starts, numbers, (*rows.shape[:-1], size), mode="clip")
    return jnp.moveaxis(found, last, axis).astype(x.dtype)


@op("overlap_add", complex=True)
def overlap_add(frames: Array, *, step: int) -> Array:
    """`[..., count, size]` summed into one axis, on which the frames start `step` apart."""
    *batch, count, size = frames.shape
    total = summable(jnp.zeros((*batch, (count - 1) * step + size), frames.dtype))
    last = len(batch)
    numbers = lax.ScatterDimensionNumbers((*range(last), last + 1), (), (last,))
    total = lax.scatter_add(total, _starts(count, step), summable(frames), numbers, mode="clip")
    return total.astype(frames.dtype)


@op("put_frames", complex=True)
def _put_frames(x: Array, frames: Array, *, axis: int, step: int) -> Array:
    places = _starts(frames.shape[axis], step) + jnp.arange(frames.shape[-1], dtype=np.int32)
    rows = jnp.moveaxis(x, axis, -1).at[..., places].set(jnp.moveaxis(frames, axis, -2))
    result: jax.Array = jnp.moveaxis(rows, -1, axis)
    return result


def _put(x: Tensor, value: Tensor, axis: int, size: int, step: int) -> Tensor:
    if step < size and value.shape[axis] != 1:
        raise ValueError(
            located(
                "The frames that unfold gave overlap, so several of their elements are one, and "
                "they cannot be written to. Write to a clone() of them."
            )
        )
    return _put_frames(x, value, axis=axis, step=step)


_FRAMES = views.Kind(
    take=lambda x, axis, size, step: _frames(x, axis=axis, size=size, step=step),
    put=_put,
    strides=lambda shape, old, new, axis, size, step: (
        *[stride * step if i == axis else stride for i, stride in enumerate(old)],
        old[axis],
    ),
)


@public(Tensor)
@keywords
def unfold(x: Tensor, axis: int, size: int, step: int, name: str | None = None) -> Tensor:
    """A view of the runs of `size` that start `step` apart along `axis`, each on a new last axis.

    If they overlap, it cannot be written to.
    """
    axis, size, step = axis_in(axis, x.ndim, "unfold"), integer(size), integer(step)
    if not x.ndim or size < 0 or step < 1:
        found = f"{x.shape}, {size} and {step}"
        raise ValueError(located(f"unfold needs an axis, size >= 0 and step >= 1, not {found}."))
    return views.note(_frames(x, axis=axis, size=size, step=step), x, _FRAMES, axis, size, step)
