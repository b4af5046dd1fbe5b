"""Transforms of pixels [..., height, width, channels], written once for arrays and tensors.

They use only indexing and arithmetic, with tables of positions and weights that NumPy makes.
Resampling has no antialiasing, like OpenCV's and `interpolate`'s.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, TypeAlias

import numpy as np

from tracer import tensor
from tracer.core.dtypes import is_floating
from tracer.core.errors import located
from tracer.core.tensor import Tensor

Pixels: TypeAlias = Any  # a NumPy array or a Tensor
Taps: TypeAlias = tuple[np.ndarray, np.ndarray]  # positions and their weights, [taps, ...]

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _cubic(distance: np.ndarray) -> Any:
    """Keys' kernel, with a = -0.75."""
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return np.where(distance <= 1, near, -0.75 * (distance - 1) * (distance - 2) ** 2)


# The radius of each kernel, and its weight at a distance.
_KERNELS: dict[str, Any] = {
    "bilinear": (1, lambda distance: 1 - distance),
    "bicubic": (2, _cubic),
    "lanczos": (4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}
INTERPOLATIONS = ("nearest", *_KERNELS)


def _library(x: Pixels) -> Any:
    return tensor if isinstance(x, Tensor) else np


def _floats(x: Pixels) -> Pixels:
    return x if x.dtype in (np.float32, np.float64) else x.astype("float32")


def _stored(y: Pixels, like: Pixels) -> Pixels:
    """Floats in the dtype of `like`: rounded, and kept within its range."""
    if like.dtype.kind in "iu":
        y = y.round().clip(np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
    return y if y.dtype == like.dtype else y.astype(like.dtype)


def _constant(values: Any, like: Pixels) -> Pixels:
    array = np.asarray(values).astype(like.dtype)
    return tensor.to_tensor(array) if isinstance(like, Tensor) else array


def _take(x: Pixels, positions: np.ndarray, axis: int) -> Pixels:
    if isinstance(x, Tensor):
        return tensor.index_select(x, tensor.to_tensor(positions), axis)
    return x.take(positions, axis)


def _colour(fill: Any, x: Pixels) -> Pixels:
    colour = np.asarray(fill)
    if colour.dtype.kind not in "biuf" or colour.shape not in ((), (1,), (x.shape[-1],)):
        wanted = f"a number, or one for each of {x.shape[-1]} channels"
        raise ValueError(located(f"fill must be {wanted}, not {fill!r}."))
    return _constant(colour if is_floating(x.dtype) else _stored(colour * 1.0, x), x)


def flip(x: Pixels, axis: int) -> Pixels:
    return tensor.flip(x, axis) if isinstance(x, Tensor) else np.flip(x, axis).copy()


def pad(x: Pixels, sides: tuple[int, int, int, int], fill: Any, mode: str) -> Pixels:
    """`sides` are left, top, right and bottom, and `mode` is one of `numpy.pad`'s."""
    is_inside = []
    for axis, margins in ((-3, sides[1::2]), (-2, sides[::2])):
        places = np.arange(x.shape[axis])
        x = _take(x, np.pad(places, margins, "edge" if mode == "constant" else mode), axis)  # type: ignore[call-overload]
        is_inside.append(np.pad(places >= 0, margins))
    if mode != "constant":
        return x
    return _library(x).where(np.outer(*is_inside)[..., None], x, _colour(fill, x))


def _taps(places: np.ndarray, interpolation: str) -> Taps:
    """For samples at `places`, where the centres of pixels are whole numbers."""
    if interpolation == "nearest":
        return np.floor(places + 0.5).astype(int)[None], np.ones((1, *places.shape))
    radius, kernel = _KERNELS[interpolation]
    positions = np.add.outer(np.arange(1 - radius, radius + 1), np.floor(places).astype(int))
    weights = kernel(np.abs(positions - places))
    return positions, weights / weights.sum(0)


def _areas(old: int, new: int, whole: bool) -> Taps:
    """Each new pixel is the mean of those that it covers, or if `whole` of those it touches."""
    starts = np.arange(new) * old
    positions = np.add.outer(np.arange(-(-old // new) + 1), starts // new)
    shares = np.minimum((positions + 1) * new, starts + old) - np.maximum(positions * new, starts)
    weights = shares > 0 if whole else shares.clip(0)
    return positions, weights / weights.sum(0)


def resize(x: Pixels, size: tuple[int, int], interpolation: str) -> Pixels:
    """`interpolation` may also be "area", as in OpenCV, or "pooling", as in `interpolate`."""
    y = x
    for axis, new in zip((-3, -2), size):
        old = x.shape[axis]
        if interpolation == "nearest":
            y = _take(y, np.arange(new) * old // new, axis)
            continue
        if interpolation in _KERNELS:
            taps = _taps((np.arange(new) + 0.5) * old / new - 0.5, interpolation)
        else:
            taps = _areas(old, new, whole=interpolation == "pooling")
        total = None
        for positions, weights in zip(*taps):
            part = _floats(_take(y, positions.clip(0, old - 1), axis))
            part = part * _constant(weights.reshape(-1, *[1] * (-1 - axis)), part)
            total = part if total is None else total + part
        y = total
    return y if interpolation == "nearest" else _stored(y, x)


def rotate(
    x: Pixels, angle: float, interpolation: str, expand: bool, center: Any, fill: Any
) -> Pixels:
    """With Pillow's geometry: the picture spans from (0, 0) to (width, height)."""
    *batch, height, width, channels = x.shape
    size = new = np.array([width, height])
    cos, sin = (round(f(math.radians(angle)), 15) for f in (math.cos, math.sin))
    back, pivot = np.array([[cos, sin], [-sin, cos]]), size / 2 if center is None else center
    if expand:
        corners = (size * [[0, 0], [0, 1], [1, 0], [1, 1]] - pivot) @ back + pivot
        corners -= 0 if angle % 90 else corners.min(0)
        new = (np.ceil(corners.max(0)) - np.floor(corners.min(0))).astype(int)
    centres = np.stack(np.meshgrid(*map(np.arange, new)), -1) + 0.5 - (new - size) / 2
    columns, rows = np.moveaxis((centres - pivot) @ back + pivot - 0.5, -1, 0)
    flat = pad(x, (1, 1, 1, 1), fill, "constant").reshape([*batch, -1, channels])
    total = None
    taps = (zip(*_taps(places.ravel(), interpolation)) for places in (rows, columns))
    for (row, down), (column, along) in itertools.product(*taps):
        positions = (row.clip(-1, height) + 1) * (width + 2) + column.clip(-1, width) + 1
        part = _take(flat, positions, -2)
        if interpolation != "nearest":
            part = _floats(part) * _constant((down * along)[:, None], _floats(part))
        total = part if total is None else total + part
    y = total if interpolation == "nearest" else _stored(total, x)
    return y.reshape([*batch, *rows.shape, channels])  # type: ignore[union-attr]


def _luma(x: Pixels) -> Pixels:
    if x.shape[-1] not in (1, 3):
        raise ValueError(located(f"Colours need a picture of 1 or 3 channels, not {x.shape[-1]}."))
    y = _floats(x)
    return y if x.shape[-1] == 1 else (y * _constant(_LUMA, y)).sum(-1)[..., None]


def to_grayscale(x: Pixels, channels: int) -> Pixels:
    return _take(_stored(_luma(x), x), np.zeros(channels, int), -1)


def blend(x: Pixels, factor: float, towards: str) -> Pixels:
    """`x`, at `factor` times its distance from "black", its "mean" grey or each pixel's "grey"."""
    base: Any = 0.0 if towards == "black" else _luma(x)
    if towards == "mean":
        base = base.mean((-3, -2))[..., None, None, :]
    white = 1.0 if is_floating(x.dtype) else float(np.iinfo(x.dtype).max)
    return (base + factor * (_floats(x) - base)).clip(0.0, white).astype(x.dtype)


def turn_hue(x: Pixels, turns: float) -> Pixels:
    if _luma(x).shape == x.shape:
        return x
    y, where = _floats(x), _library(x).where
    red, green, blue = y[..., :1], y[..., 1:2], y[..., 2:]
    value = y.max(-1)[..., None]
    chroma = value - y.min(-1)[..., None]
    hue = where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = where(value == red, green - blue, hue) / where(chroma == 0, 1.0, chroma)
    sixths = (hue + 6 * turns + _constant([5, 3, 1], y)) % 6
    return _stored(value - chroma * (2 - abs(sixths - 2)).clip(0.0, 1.0), x)
