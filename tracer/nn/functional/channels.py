"""Moving channels, and normalising across neighbouring ones."""

from __future__ import annotations

import operator

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import is_channel_last, op, per_axis, require_rank, widened
from tracer.tensor.arguments import integer


@op("channel_shuffle", keeps_bounds=True)
def _channel_shuffle(x: Array, *, groups: int, axis: int) -> Array:
    if groups < 1 or x.shape[axis] % groups:
        raise ValueError(f"{x.shape[axis]} channels do not split into {groups} groups.")
    split = x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])
    return split.swapaxes(axis, axis + 1).reshape(x.shape)


def channel_shuffle(
    x: Tensor, groups: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Split the channels into `groups` runs, and take one from each run in turn."""
    require_rank(x, (4,), "channel_shuffle")
    axis = 3 if is_channel_last(data_format, 2) else 1
    return _channel_shuffle(x, groups=operator.index(groups), axis=axis)


@op("temporal_shift")
def _temporal_shift(x: Array, *, frames: int, cuts: tuple[int, int], axis: int) -> Array:
    if frames < 1 or x.shape[0] % frames:
        raise ValueError(f"{x.shape[0]} frames are not a whole number of clips of {frames}.")
    clips = x.reshape(x.shape[0] // frames, frames, *x.shape[1:])
    moved = [
        lax.pad(part, jnp.zeros((), x.dtype), [(0, 0, 0), (step, -step, 0), *[(0, 0, 0)] * 3])
        for part, step in zip(jnp.split(clips, cuts, axis + 1), (1, -1, 0))
    ]
    return jnp.concatenate(moved, axis + 1).reshape(x.shape)


def temporal_shift(
    x: Tensor,
    seg_num: int,
    shift_ratio: float = 0.25,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Tensor:
    """In clips of `seg_num` frames, which lie one after another, move some channels in time.

    The first share `shift_ratio` comes from the frame before, and the next from the frame after.
    """
    require_rank(x, (4,), "temporal_shift")
    if not 0 <= shift_ratio <= 0.5:
        message = f"temporal_shift: shift_ratio must be in [0, 0.5], not {shift_ratio}."
        raise ValueError(located(message))
    axis = 3 if is_channel_last(data_format, 2) else 1
    share = operator.index(x.shape[axis]) * np.float32(shift_ratio)  # rounded as in Paddle
    return _temporal_shift(x, frames=integer(seg_num), cuts=(int(share), int(2 * share)), axis=axis)


@op("local_response_norm", amp="full")
def _local_response_norm(
    x: Array, alpha: Array, beta: Array, k: Array, *, size: int, axis: int
) -> Array:
    wide = widened(x)
    margins = [(size // 2, (size - 1) // 2) if i == axis else (0, 0) for i in range(x.ndim)]
    squares = jnp.pad(wide * wide, margins)
    total = sum(lax.slice_in_dim(squares, i, i + x.shape[axis], axis=axis) for i in range(size))
    return (wide / (k + alpha * total / size) ** beta).astype(jnp.result_type(x, 1.0))


def local_response_norm(
    x: Tensor,
    size: int,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """x / (k + alpha * m) ** beta, where m is the mean square of the `size` nearest channels."""
    require_rank(x, (3, 4, 5), "local_response_norm")
    (size,) = per_axis(size, 1, "local_response_norm: size")
    axis = x.ndim - 1 if is_channel_last(data_format) else 1
    return _local_response_norm(x, alpha, beta, k, size=size, axis=axis)
