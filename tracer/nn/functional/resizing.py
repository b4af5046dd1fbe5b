"""Changing the size of an image or a signal: padding and interpolation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.storage import as_size
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import (
    Pairs,
    PerAxis,
    is_channel_last,
    one_of,
    op,
    per_axis,
    require_rank,
    table_library,
    widened,
)
from tracer.nn.functional.pooling import average_to
from tracer.sizes import is_free
from tracer.tensor.arguments import keywords, torch_form

_BORDERS = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_RANKS = {
    "nearest": (3, 4, 5),
    "area": (3, 4, 5),
    "linear": (3,),
    "bilinear": (4,),
    "bicubic": (4,),
    "trilinear": (5,),
}


@op("pad", sizes=("widths",), bounds=range_rules.among(0, 1))
def _pad(x: Array, value: Array, *, widths: Pairs, mode: str) -> Array:
    if mode != "constant":
        amounts = [(k, n) for pair, n in zip(widths, x.shape) for k in pair if k != 0]
        if any(is_free(k) or is_free(n) for k, n in amounts):
            for axis, pair in enumerate(widths):
                x = x if pair == (0, 0) else _with_borders(x, axis, *pair, mode)
            return x
        x = jnp.pad(x, [(max(a, 0), max(b, 0)) for a, b in widths], _BORDERS[mode])
        widths = tuple((min(a, 0), min(b, 0)) for a, b in widths)
    config = [(before, after, 0) for before, after in widths]
    return lax.pad(x, value.reshape(()).astype(x.dtype), config)


def _with_borders(x: Array, axis: int, before: int, after: int, mode: str) -> Array:
    """For free sizes and amounts, whose values `jnp.pad` would need."""
    size = x.shape[axis]
    places, last = jnp.arange(size + before + after) - before, jnp.asarray(size - 1)
    if mode == "reflect":
        places = last - abs(last - abs(places))
    elif mode == "circular":
        places %= last + 1
    return jnp.take(x, places, axis, mode="clip")


def _is_channel_last(data_format: str | None, ndim: int) -> bool:
    if data_format is None:
        return False
    name = data_format.upper()
    return is_channel_last(name.replace("W", "L") if len(name) == 3 else name, ndim - 2)


@keywords
def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Add cells before and after axes; a negative number removes some.

    `pad` is a flat list of (before, after) pairs. With one for each spatial axis, they run from the
    last to the first: [left, right, top, bottom]. Mode "constant" takes any other number of pairs,
    from the last axis back; a pair for every axis starts at the first, if `pad_from_left_axis`.
    """
    one_of(mode, ("constant", *_BORDERS), "pad: mode")
    flat = list(map(as_size, pad.tolist() if isinstance(pad, Tensor) else pad))
    pairs = list(zip(flat[::2], flat[1::2]))[::-1]
    spatial = len(pairs) == x.ndim - 2 and x.ndim <= 5
    if len(flat) % 2 or len(pairs) > x.ndim or not (spatial or mode == "constant"):
        wanted = f"at most {x.ndim}" if mode == "constant" else "the spatial axes'"
        raise ValueError(located(f"pad: shape {x.shape} takes {wanted} pairs, not {flat}."))
    if spatial and pairs and _is_channel_last(data_format, x.ndim):
        pairs.append((0, 0))
    elif len(pairs) == x.ndim and pad_from_left_axis:
        pairs.reverse()
    widths = ((0, 0),) * (x.ndim - len(pairs)) + tuple(pairs)
    for pair, size in zip(widths, x.shape) if mode == "reflect" else ():
        for amount in (k for k in pair if type(k) is not int or k > 0):
            message = "pad: reflect padding must be smaller than the axis that it pads."
            check(amount < size, ValueError(located(message)))
    return _pad(x, value, widths=widths, mode=mode)


def _filter(distance: Any, cubic: bool, antialias: bool) -> Any:
    """The triangle, or Keys' cubic with the coefficient that Paddle and torch use."""
    d, where = abs(distance), np.where if isinstance(distance, np.ndarray) else jnp.where
    if not cubic:
        return where(d < 1, 1 - d, 0)
    a = -0.5 if antialias else -0.75
    far = where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
    return where(d < 1, ((a + 2) * d - a - 3) * d * d + 1, far)


def _taps(
    size: int, outputs: int, ratio: float, cubic: bool, centred: bool, antialias: bool
) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, taps] positions along one axis, and their weights."""
    xp = jnp if isinstance(ratio, Array) else table_library(size, outputs)
    index = xp.arange(outputs)[:, None]
    centres = (index + 0.5) * ratio - 0.5 if centred or antialias else index * ratio
    stretch = max(ratio, 1) if antialias and isinstance(ratio, float) else 1
    reach = int(np.ceil((1 + cubic) * stretch))
    places = xp.floor(centres).astype(int) + np.arange(1 - reach, reach + 1)
    weights = _filter((places - centres) / stretch, cubic, antialias)
    if antialias:
        weights = weights * ((places >= 0) & (places < size))
        weights /= weights.sum(1, keepdims=True)
    return places.clip(0, size - 1), weights


@op("interpolate", sizes=("sizes", "ratios"))
def _interpolate(
    x: Array,
    *,
    sizes: tuple[int, ...],
    ratios: tuple[Any, ...],
    mode: str,
    centred: bool,
    antialias: bool,
    channel_last: bool,
) -> Array:
    y = x if channel_last else jnp.moveaxis(x, 1, -1)
    before = y.shape[1:-1]
    if before == sizes:  # as in Paddle, whatever the scale
        return x
    for axis, (outputs, ratio) in enumerate(zip(sizes, ratios), 1):
        size, xp = y.shape[axis], table_library(y.shape[axis], outputs)
        if isinstance(ratio, tuple):  # of sizes that were None when the Program was saved
            ratio = ratio[0] / jax.core.max_dim(ratio[1], 1) * jax.core.min_dim(outputs - 1, 1)
        elif 0.5 < ratio < 1 and table_library(*before) is not np:  # small sizes may stay
            stays = jnp.all(jnp.stack([jnp.asarray(n - m) == 0 for n, m in zip(before, sizes)]))
            ratio, xp = jnp.where(stays, 1, ratio), jnp
        if mode != "nearest":
            places, weights = _taps(size, outputs, ratio, mode == "bicubic", centred, antialias)
            y = widened(y)
            weights = weights.reshape(weights.shape + (1,) * (y.ndim - axis - 1)).astype(y.dtype)
            y = jnp.sum(jnp.take(y, places, axis, mode="clip") * weights, axis + 1)
            continue
        # float32, because that decides which pixel Paddle picks at an exact boundary.
        places = (xp.arange(outputs, dtype=np.float32) * xp.float32(ratio)).astype(int)
        if xp is np and np.array_equal(places, np.arange(size).repeat(outputs // size)):
            y = jnp.repeat(y, outputs // size, axis)  # its gradient is a sum, not a scatter
        else:
            y = jnp.take(y, places, axis, mode="clip")
    if mode != "nearest" and x.dtype.kind in "iu":
        # Paddle rounds only with `antialias`. Otherwise 199.99998 must still not become 199.
        y = jnp.round(y if antialias else y * 1024) / (1 if antialias else 1024)
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(x.dtype)


def _scaled(size: int, scale: float) -> int:
    if table_library(size) is np:
        return int(size * scale)
    numerator, denominator = scale.as_integer_ratio()
    if denominator > 16:
        raise ValueError(
            located(f"interpolate: scale_factor {scale} needs sizes that are not None.")
        )
    return size * numerator // denominator


def _interpolate_as_torch(
    x: Tensor,
    size: PerAxis | Tensor | None,
    scale_factor: float | Sequence[float] | Tensor | None,
    mode: str,
    align_corners: bool,
    recompute_scale_factor: bool | None,
    antialias: bool = False,
) -> Tensor:
    return interpolate(
        x, size, scale_factor, mode, align_corners, 0, None, recompute_scale_factor, antialias
    )


@torch_form(_interpolate_as_torch, 5, lambda recompute: isinstance(recompute, bool | None))
@keywords
def interpolate(
    x: Tensor,
    size: PerAxis | Tensor | None = None,
    scale_factor: float | Sequence[float] | Tensor | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "area", "linear", "bilinear", "bicubic" or "trilinear". Output pixel i
    samples at (i + 0.5) * ratio - 0.5, or at i * ratio with `align_corners` or, for the linear
    modes, `align_mode=1`. `antialias` widens the filter when shrinking.
    """
    mode = one_of(mode.lower(), _RANKS, "interpolate: mode")
    one_of(align_mode, (0, 1), "interpolate: align_mode")
    require_rank(x, _RANKS[mode], f"interpolate with mode {mode!r}")
    if (size is None) == (scale_factor is None):
        raise ValueError(located("interpolate takes exactly one of size and scale_factor."))
    if align_corners and mode in ("nearest", "area"):
        raise ValueError(located(f"interpolate: mode {mode!r} has no align_corners."))
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(located("interpolate: antialias needs mode 'bilinear' or 'bicubic'."))
    last, dims = _is_channel_last(data_format, x.ndim), x.ndim - 2
    before = x.shape[1:-1] if last else x.shape[2:]
    scales = []
    if scale_factor is not None:
        given: Any = scale_factor.tolist() if isinstance(scale_factor, Tensor) else scale_factor
        scales = list(map(float, given if isinstance(given, Sequence) else [given]))
        scales *= dims if len(scales) == 1 else 1
        if len(scales) != dims:
            raise ValueError(located(f"scale_factor must be one number or {dims}, not {scales}."))
        size = list(map(_scaled, before, scales))
    after = per_axis(size, dims, "interpolate: the new size")
    if mode == "area":
        return average_to(x, after, dims, last)
    ratios: list[Any]
    fixed = scales and not recompute_scale_factor and not align_corners
    if table_library(*before, *after) is not np and not (fixed and min(scales) > 1):
        if antialias or (fixed and not all((1 / scale).is_integer() for scale in scales)):
            raise ValueError(located("interpolate: this shrinking needs sizes that are not None."))
        ratios = [(n - 1, m - 1) if align_corners else (n, m) for n, m in zip(before, after)]
        if fixed:
            ratios = [(round(1 / scale), 1) for scale in scales]
    elif align_corners:
        ratios = [(n - 1) / max(m - 1, 1) for n, m in zip(before, after)]
    elif scales and not recompute_scale_factor:
        ratios = [1 / scale for scale in scales]
    else:
        ratios = [n / m for n, m in zip(before, after)]
    # As in Paddle, an axis that shrinks to one pixel is sampled at its start. For a free size the
    # kernel sees to that, which spares a branch.
    is_single = [table_library(m) is np and m == 1 and not antialias for m in after]
    return _interpolate(
        x,
        sizes=after,
        ratios=tuple([0.0 if single else r for r, single in zip(ratios, is_single)]),
        mode=mode,
        centred=not align_corners and (align_mode == 0 or mode == "bicubic"),
        antialias=bool(antialias),
        channel_last=last,
    )


@keywords
def upsample(
    x: Tensor,
    size: PerAxis | Tensor | None = None,
    scale_factor: float | Sequence[float] | Tensor | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    name: str | None = None,
) -> Tensor:
    """`interpolate`, under its older name."""
    return interpolate(x, size, scale_factor, mode, align_corners, align_mode, data_format)
