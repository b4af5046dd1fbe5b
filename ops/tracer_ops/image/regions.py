"""RoIAlign (He et al., 2017): each bin of a box is the mean of bilinear samples on a regular grid.

A box's size decides how many samples a bin has, so the loop over them has no static length, and JAX
cannot reverse it. But pooling is linear in the image. Its gradient is the same loop with each read
turned into a write, and the gradient of that is pooling again. Boxes get no gradient.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


class _Samples(NamedTuple):
    """Along one axis, sample k of a bin lies at `start + k * step`, for k below `number`."""

    start: Array  # [boxes, bins]
    step: Array  # these three are [boxes, 1]
    number: Array
    share: Array  # of one sample in its bin's mean


class _Grid(NamedTuple):
    image: Array  # of each box
    rows: _Samples
    columns: _Samples


def align_regions(
    x: Array, corners: Array, extents: Array, image: Array, bins: tuple[int, int], samples: int
) -> Array:
    """From `x` [batch, height, width, channels] to [boxes, *bins, channels].

    `corners` and `extents` are [boxes, 2], as (x, y) in pixels, and `image` is [boxes]. A bin has
    `samples` along each axis, or if that is not positive, as many as it spans pixels.
    """
    corners, extents = lax.stop_gradient((corners, extents))
    rows = _samples(corners[:, 1:], extents[:, 1:], bins[0], samples, x.shape[1])
    columns = _samples(corners[:, :1], extents[:, :1], bins[1], samples, x.shape[2])
    grid = _Grid(image, rows, columns)
    pooled: Array = _read(jnp.zeros((image.shape[0], *bins, x.shape[3]), x.dtype), x, grid)
    return pooled


def _samples(corner: Array, extent: Array, bins: int, samples: int, size: int) -> _Samples:
    width = extent / lax.optimization_barrier(jnp.asarray(bins, extent.dtype))  # no reciprocal
    count = jnp.full_like(width, samples) if samples > 0 else jnp.ceil(width)
    divisor = jnp.maximum(count, 1)
    step = width / divisor
    start = corner + jnp.arange(bins, dtype=width.dtype) * width + step / 2
    if samples <= 0:
        # Only so many can touch the image, as they are over half a pixel apart. Skipping the
        # others keeps a wild box from stalling the loop.
        most = 2 * jnp.asarray(size, count.dtype) + 8
        skipped = jnp.clip(jnp.floor((-1 - start) / step) - 1, 0, count - most)
        start += jnp.where(count > most, skipped * step, 0)
        count = jnp.where(jnp.isnan(count), 1, jnp.clip(count, 0, most))
    return _Samples(start, step, count.astype(np.int32), 1 / divisor)


def _neighbours(samples: _Samples, k: Array, size: int) -> list[tuple[Array, Array]]:
    """The two pixels around sample `k` of each bin, each with its weight."""
    place = samples.start + k.astype(samples.step.dtype) * samples.step
    last = jnp.asarray(size - 1, place.dtype)
    share = jnp.where((place < -1) | (place > last + 1) | (k >= samples.number), 0, samples.share)
    place = jnp.clip(place, 0, last)
    low = jnp.floor(place)
    pairs = [(low, low + 1 - place), (jnp.minimum(low + 1, last), place - low)]
    return [(pixel.astype(np.int32), weight * share) for pixel, weight in pairs]


def _sweep(
    visit: Callable[[Array, Any, Array], Array], total: Array, grid: _Grid, shape: tuple[int, ...]
) -> Array:
    """Fold `visit(total, pixel, weight)` over the four pixels around every sample."""
    across = jnp.maximum(grid.columns.number, 1)

    def turn(k: Array, total: Array) -> Array:
        rows = _neighbours(grid.rows, lax.div(k, across), shape[1])
        columns = _neighbours(grid.columns, lax.rem(k, across), shape[2])
        for (row, down), (column, along) in itertools.product(rows, columns):
            pixel = (grid.image[:, None, None], row[:, :, None], column[:, None, :])
            total = visit(total, pixel, down[:, :, None, None] * along[:, None, :, None])
        return total

    turns = jnp.max(grid.rows.number * across, initial=0)
    result: Array = lax.fori_loop(np.int32(0), turns, turn, total)
    return result


def _weighted(values: Array, weight: Array) -> Array:
    return jnp.where(weight == 0, 0, values * weight)  # a box must not see a NaN outside it


@jax.custom_vjp
def _read(pooled: Array, x: Array, grid: _Grid) -> Array:
    """`pooled`, plus the samples of `x`."""

    def visit(total: Array, pixel: Any, weight: Array) -> Array:
        return total + _weighted(x.at[pixel].get(mode="clip"), weight)

    return _sweep(visit, pooled, grid, x.shape)


@jax.custom_vjp
def _write(x: Array, pooled: Array, grid: _Grid) -> Array:
    """`x`, plus each bin of `pooled` spread over the pixels that it samples."""

    def visit(total: Array, pixel: Any, weight: Array) -> Array:
        return total.at[pixel].add(_weighted(pooled, weight), mode="drop")

    return _sweep(visit, x, grid, x.shape)


def _define_gradient(function: Any, transpose: Any) -> None:
    def forward(total: Array, source: Array, grid: _Grid) -> Any:
        return function(total, source, grid), (jnp.zeros_like(source), grid)

    def backward(saved: tuple[Array, _Grid], cotangent: Array) -> Any:
        zeros, grid = saved
        return cotangent, transpose(zeros, cotangent, grid), None

    function.defvjp(forward, backward)


_define_gradient(_read, _write)
_define_gradient(_write, _read)
