"""Sampling an image or a volume at a grid of points, whose coordinates run from -1 to 1."""

from __future__ import annotations

import itertools
import math

import jax.numpy as jnp
from jax import Array

from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import one_of, op, require_rank, widened
from tracer.tensor.arguments import Ints, integers, keywords
from tracer_ops.exact import quotient


@op("affine_grid", sizes=("shape",))
def _affine_grid(theta: Array, *, shape: tuple[int, ...], align_corners: bool) -> Array:
    sizes = shape[2:]
    if len(sizes) not in (2, 3) or theta.shape != (shape[0], len(sizes), len(sizes) + 1):
        raise ValueError(
            f"for {list(shape)}, theta must be [batch, 2, 3], or [batch, 3, 4] in 3-D."
        )
    wide = widened(theta)
    steps = [
        quotient(
            2 * jnp.arange(n, dtype=wide.dtype) + 1 - n,
            jnp.maximum(jnp.asarray(n) - align_corners, 1),
        )
        for n in sizes
    ]
    points = jnp.stack(
        [*jnp.meshgrid(*steps, indexing="ij")[::-1], jnp.ones(sizes, wide.dtype)], -1
    )
    return jnp.einsum("...k,nck->n...c", points, wide).astype(jnp.result_type(theta, 1.0))


@keywords
def affine_grid(
    theta: Tensor, out_shape: Ints, align_corners: bool = True, name: str | None = None
) -> Tensor:
    """The grid for `grid_sample`: `theta @ (x, y, 1)` at each pixel of [batch, channels, ...]."""
    return _affine_grid(theta, shape=integers(out_shape), align_corners=bool(align_corners))


def _in_pixels(coordinate: Array, size: Array, padding_mode: str, align_corners: bool) -> Array:
    first, span = (0.0, size - 1) if align_corners else (-0.5, size)
    place = (coordinate + 1) * span / 2
    if padding_mode == "reflection":
        turns, rest = jnp.divmod(jnp.abs(place), jnp.maximum(span, 1))
        place = jnp.where(turns % 2 == 0, rest, span - rest)
    place += first
    if padding_mode == "zeros":
        return place
    return jnp.where(place <= 0, 0, jnp.where(place >= size - 1, size - 1, place))


@op("grid_sample")
def _grid_sample(
    x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: bool
) -> Array:
    batch, channels, *sizes = x.shape
    if grid.ndim != x.ndim or grid.shape[0] != batch or grid.shape[-1] != len(sizes):
        raise ValueError(f"the grid must be {x.ndim}-D: [{batch}, ..., {len(sizes)}].")
    pixels = jnp.moveaxis(widened(x), 1, -1).reshape(batch, math.prod(sizes), channels)
    points = widened(grid).reshape(batch, math.prod(grid.shape[1:-1]), len(sizes))
    taps = []  # for each axis: its nearest positions, and their weights
    for size, coordinate in zip(sizes, jnp.unstack(points, axis=-1)[::-1]):
        place = _in_pixels(coordinate, jnp.asarray(size), padding_mode, align_corners)
        low = jnp.floor(place)
        nearest = [(jnp.round(place), jnp.ones_like(place))]
        taps.append(
            nearest if mode == "nearest" else [(low, low + 1 - place), (low + 1, place - low)]
        )
    y = jnp.zeros((), pixels.dtype)
    for corner in itertools.product(*taps):
        flat, inside, weight = (
            jnp.zeros((), jnp.int32),
            jnp.ones((), bool),
            jnp.ones((), pixels.dtype),
        )
        for size, (place, share) in zip(sizes, corner):
            flat = flat * size + place.astype(jnp.int32)
            inside &= (place >= 0) & (place < jnp.asarray(size))
            weight *= share
        found = jnp.take_along_axis(pixels, jnp.where(inside, flat, 0)[..., None], 1, mode="clip")
        y += jnp.where(inside[..., None], found, 0) * weight[..., None]
    y = jnp.moveaxis(y.reshape(*grid.shape[:-1], channels), -1, 1)
    return y.astype(jnp.result_type(x, 1.0))


@keywords
def grid_sample(
    x: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    name: str | None = None,
) -> Tensor:
    """The values of `x` at the points (x, y), or (x, y, z), on the last axis of `grid`.

    `mode` is "bilinear" or "nearest". Outside lie "zeros", the "border" or a "reflection". With
    `align_corners`, ±1 are the centres of the outer pixels, and otherwise their edges.
    """
    require_rank(x, (4, 5), "grid_sample")
    one_of(mode, ("bilinear", "nearest"), "grid_sample: mode")
    one_of(padding_mode, ("zeros", "border", "reflection"), "grid_sample: padding_mode")
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": bool(align_corners)}
    return _grid_sample(x, grid, **options)
