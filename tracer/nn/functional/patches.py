"""Moving pixels between an image's grid and its channels."""

from __future__ import annotations

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import PerAxis, is_channel_last, op, per_axis, require_rank
from tracer.tensor.arguments import keywords, summable

_Ints = tuple[int, ...]


@op("pixel_shuffle", keeps_bounds=True)
def _pixel_shuffle(x: Array, *, factor: int, channel_last: bool) -> Array:
    x = jnp.moveaxis(x, -1, 1) if channel_last else x
    batch, channels, height, width = x.shape
    if channels % factor**2:
        raise ValueError(f"{channels} channels do not split into squares of {factor} x {factor}.")
    y = x.reshape(batch, channels // factor**2, factor, factor, height, width)
    y = y.transpose(0, 1, 4, 2, 5, 3).reshape(*y.shape[:2], height * factor, width * factor)
    return jnp.moveaxis(y, 1, -1) if channel_last else y


@keywords
def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Lay each run of `upscale_factor`² channels out as a square of pixels."""
    require_rank(x, (4,), "pixel_shuffle")
    (factor,) = per_axis(upscale_factor, 1, "upscale_factor")
    return _pixel_shuffle(x, factor=factor, channel_last=is_channel_last(data_format, 2))


@op("pixel_unshuffle", keeps_bounds=True)
def _pixel_unshuffle(x: Array, *, factor: int, channel_last: bool) -> Array:
    x = jnp.moveaxis(x, -1, 1) if channel_last else x
    batch, channels, height, width = x.shape
    if height % factor != 0 or width % factor != 0:
        raise ValueError(f"the image does not split into squares of {factor} x {factor}.")
    y = x.reshape(batch, channels, height // factor, factor, width // factor, factor)
    y = y.transpose(0, 1, 3, 5, 2, 4)
    y = y.reshape(batch, channels * factor**2, *y.shape[4:])
    return jnp.moveaxis(y, 1, -1) if channel_last else y


@keywords
def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    require_rank(x, (4,), "pixel_unshuffle")
    (factor,) = per_axis(downscale_factor, 1, "downscale_factor")
    return _pixel_unshuffle(x, factor=factor, channel_last=is_channel_last(data_format, 2))


def _patches(x: Array, *, window: _Ints, stride: _Ints, padding: _Ints, dilation: _Ints) -> Array:
    y = jnp.pad(summable(x), [(0, 0), (0, 0), padding[::2], padding[1::2]])
    # Each pass adds an axis of positions in the window, so the width has moved from axis 3 to 4.
    for place, axis, k, s, d in zip((2, 3), (2, 4), window, stride, dilation):
        starts = y.shape[axis] - (k - 1) * d
        if isinstance(starts, int) and starts < 1:
            raise ValueError("the padded image is smaller than the window.")
        cuts = [lax.slice_in_dim(y, i * d, i * d + starts, s, axis) for i in range(k)]
        y = jnp.stack(cuts, place)
    return y.reshape(y.shape[0], math.prod(y.shape[1:4]), math.prod(y.shape[4:])).astype(x.dtype)


_unfold = op("unfold", bounds=range_rules.among(0, zero=True))(_patches)


@op("fold", sizes=("sizes",))
def _fold(x: Array, *, sizes: _Ints, **geometry: Any) -> Array:
    cells = math.prod(geometry["window"])
    image = jax.ShapeDtypeStruct((x.shape[0], x.shape[1] // cells, *sizes), x.dtype)
    patches = functools.partial(_patches, **geometry)
    if (expected := jax.eval_shape(patches, image).shape) != x.shape:
        raise ValueError(f"it needs [batch, channels * {cells}, {expected[2]}] for these sizes.")
    folded: Array = jax.vjp(patches, jnp.zeros(image.shape, x.dtype))[1](x)[0]
    return folded


def _geometry(
    window: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> dict[str, _Ints]:
    if isinstance(padding, list | tuple) and len(padding) == 2:
        padding = [*padding, *padding]
    return {
        "window": per_axis(window, 2, "kernel_sizes"),
        "stride": per_axis(stride, 2, "strides"),
        "padding": per_axis(padding, 4, "paddings", 0),
        "dilation": per_axis(dilation, 2, "dilations"),
    }


@keywords
def unfold(
    x: Tensor,
    kernel_sizes: PerAxis,
    strides: PerAxis = 1,
    paddings: PerAxis = 0,
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """Each window of an image as a column: [batch, channels * cells of a window, windows].

    `paddings` is a number, [height, width] or [top, left, bottom, right].
    """
    require_rank(x, (4,), "unfold")
    return _unfold(x, **_geometry(kernel_sizes, strides, paddings, dilations))


@keywords
def fold(
    x: Tensor,
    output_sizes: PerAxis,
    kernel_sizes: PerAxis,
    strides: PerAxis = 1,
    paddings: PerAxis = 0,
    dilations: PerAxis = 1,
    name: str | None = None,
) -> Tensor:
    """The columns of `unfold` put back in an image of `output_sizes`. Overlaps add up."""
    require_rank(x, (3,), "fold")
    sizes = per_axis(output_sizes, 2, "output_sizes")
    return _fold(x, sizes=sizes, **_geometry(kernel_sizes, strides, paddings, dilations))
