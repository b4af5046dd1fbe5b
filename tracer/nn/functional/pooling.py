"""Pooling over windows. Kernels work with the channels last, as convolutions do."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core import dispatch
from tracer.core.checks import bounded, check_index
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import (
    Padding,
    Pairs,
    PerAxis,
    explicit_padding,
    fitting_a_window,
    is_channel_last,
    one_of,
    op,
    padding_pairs,
    per_axis,
    require_rank,
    widened,
)
from tracer.sizes import is_free
from tracer.tensor.arguments import keywords, last_of_each
from tracer_ops.exact import mean, quotient
from tracer_ops.image import Steps, lowest, max_pool

_Ints = tuple[int, ...]


def _geometry(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
    ceil_mode: bool,
    data_format: str,
) -> dict[str, Any]:
    dims = len(data_format) - 2
    require_rank(x, (dims + 2,), f"Pooling in {data_format}")
    last = is_channel_last(data_format, dims)
    window = per_axis(kernel_size, dims, "kernel_size")
    return {
        "window": window,
        "stride": window if stride is None else per_axis(stride, dims, "stride"),
        "padding": padding_pairs(padding, dims, last),
        "ceil_mode": bool(ceil_mode),
        "channel_last": last,
    }


def margins_of(
    sizes: Sequence[int], window: _Ints, stride: _Ints, padding: Pairs | str, ceil_mode: bool
) -> tuple[Pairs, Pairs]:
    """The padding asked for, and that with what `ceil_mode` adds to complete the last window."""
    asked = explicit_padding(padding, sizes, window, stride)
    fitting = fitting_a_window(asked, sizes, window, [s + ceil_mode * (s - 1) for s in stride])
    whole = tuple(
        (before, after + ((k - n - before - after) % s if ceil_mode else 0))
        for n, k, s, (before, after) in zip(sizes, window, stride, fitting)
    )
    return asked, whole


def _windows(window: _Ints, stride: _Ints, margins: Pairs) -> tuple[Any, ...]:
    return (1, *window, 1), (1, *stride, 1), ((0, 0), *margins, (0, 0))


def _spans_free_size(sizes: Sequence[int], window: _Ints, margins: Pairs) -> bool:
    """As in `max_pool1d(x, x.shape[2])`. A window cannot have a free size, but a reduction can."""
    is_unpadded = all(pair == (0, 0) for pair in margins)
    return any(map(is_free, window)) and window == tuple(sizes) and is_unpadded


def _first_largest(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    """Of two (value, position) pairs, the one that max pooling picks. NaN beats all."""
    tie = (a[0] == b[0]) | (jnp.isnan(a[0]) & jnp.isnan(b[0]))
    first = jnp.where(tie, a[1] < b[1], (a[0] > b[0]) | jnp.isnan(a[0]))
    return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1])


def _max_pool(
    x: Array,
    *,
    window: _Ints,
    stride: _Ints,
    padding: Pairs | str,
    ceil_mode: bool,
    channel_last: bool,
    return_mask: bool,
) -> Any:
    x = x if channel_last else jnp.moveaxis(x, 1, -1)
    sizes = x.shape[1:-1]
    margins = margins_of(sizes, window, stride, padding, ceil_mode)[1]
    if _spans_free_size(sizes, window, margins):
        cells = x.reshape(x.shape[0], *[1] * (len(sizes) - 1), math.prod(sizes), x.shape[-1])
        first = jnp.argmax(cells, -2, keepdims=True).astype(np.int32)
        results = [jnp.take_along_axis(cells, first, -2), first]
        results = [y if channel_last else jnp.moveaxis(y, -1, 1) for y in results]
        return tuple(results) if return_mask else results[0]
    if len(sizes) == 2:
        results = [max_pool(x, window, Steps(stride, margins))]
    elif len(sizes) == 3:
        windows = _windows(window, stride, margins)
        results = [lax.reduce_window(x, lowest(x.dtype), lax.max, *windows)]
    else:
        results = [
            max_pool(x[:, None], (1, *window), Steps((1, *stride), ((0, 0), *margins)))[:, 0]
        ]
    if return_mask:
        places = jnp.arange(math.prod(sizes), dtype=np.int32).reshape(*sizes, 1)
        pairs = (lax.stop_gradient(x), jnp.broadcast_to(places, x.shape))
        start, windows = (lowest(x.dtype), np.int32(2**31 - 1)), _windows(window, stride, margins)
        results.append(lax.reduce_window(pairs, start, _first_largest, *windows)[1])
    if any(not isinstance(m, int) or m >= k for pair, k in zip(margins, window) for m in pair):
        # A window can lie wholly in the padding. It gives what Paddle gives, which is finite.
        inside = jnp.ones((), bool)
        for n, count, k, s, pair in zip(sizes, results[0].shape[1:], window, stride, margins):
            starts = jnp.arange(count, dtype=np.int32) * s - pair[0]
            inside = inside[..., None] & (starts + k > 0) & (starts < n)
        least = (jnp.finfo if jnp.issubdtype(x.dtype, jnp.floating) else jnp.iinfo)(x.dtype).min
        results = [jnp.where(inside[..., None], y, fill) for y, fill in zip(results, (least, -1))]
    results = [y if channel_last else jnp.moveaxis(y, -1, 1) for y in results]
    return tuple(results) if return_mask else results[0]


def _avg_pool(
    x: Array,
    divisor: Array | None,
    *,
    window: _Ints,
    stride: _Ints,
    padding: Pairs | str,
    ceil_mode: bool,
    channel_last: bool,
    exclusive: bool,
) -> Array:
    x = x if channel_last else jnp.moveaxis(x, 1, -1)
    sizes = x.shape[1:-1]
    asked, margins = margins_of(sizes, window, stride, padding, ceil_mode)
    if _spans_free_size(sizes, window, margins):
        y = widened(x).sum(range(1, x.ndim - 1), keepdims=True)
    else:
        y = lax.reduce_window(widened(x), 0.0, lax.add, *_windows(window, stride, margins))
    counts = jnp.ones((), y.dtype)
    for n, outputs, k, s, (before, _) in zip(sizes, y.shape[1:], window, stride, asked):
        starts = jnp.arange(outputs, dtype=np.int32) * s - before
        # Paddle counts as much padding after the input as there is before it.
        low, high = (0, n) if exclusive else (-before, n + before)
        cells = jnp.minimum(starts + k, high) - jnp.maximum(starts, low)
        counts = counts[..., None] * jnp.maximum(cells, 1)
    y = quotient(y, counts[..., None])
    y = y if divisor is None else quotient(y * math.prod(window), divisor)
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(jnp.result_type(x, 1.0))


_pooling = functools.partial(op, sizes=("window", "stride"))
_max_pool1d, _max_pool2d, _max_pool3d = (_pooling(f"max_pool{n}d")(_max_pool) for n in (1, 2, 3))
_avg_pool1d, _avg_pool2d, _avg_pool3d = (_pooling(f"avg_pool{n}d")(_avg_pool) for n in (1, 2, 3))


def max_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """`max_pool2d` for [batch, channels, length]."""
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, "NCL")
    return _max_pool1d(x, **geometry, return_mask=bool(return_mask))


def max_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The largest value in each window; the first of equals gets the gradient. NaN propagates.

    `return_mask` adds each winner's position, row * width + column. A window that lies wholly in
    the padding gives the lowest finite number, and the position -1.
    """
    is_channel_last(data_format, 2)
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _max_pool2d(x, **geometry, return_mask=bool(return_mask))


def max_pool3d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """`max_pool2d` for volumes."""
    is_channel_last(data_format, 3)
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _max_pool3d(x, **geometry, return_mask=bool(return_mask))


@op("max_unpool2d", sizes=("sizes",))
def _max_unpool2d(x: Array, places: Array, *, sizes: _Ints) -> Array:
    if x.shape != places.shape:
        raise ValueError("the input and the indices must have the same shape.")
    planes, cells = math.prod(x.shape[:2]), math.prod(x.shape[2:])
    empty, values = jnp.zeros((planes, math.prod(sizes)), x.dtype), x.reshape(planes, cells)
    index = (jnp.arange(planes, dtype=np.int32)[:, None], places.reshape(planes, cells))
    fixed = lax.stop_gradient(values)
    # Windows that overlap can share a winner. As in Paddle and torch, each gets its gradient.
    y = empty.at[last_of_each(index, empty.shape)].set(fixed)
    y = y.at[index].add(jnp.where(jnp.isfinite(fixed), values - fixed, 0))
    return y.reshape(*x.shape[:2], *sizes)


@keywords
def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """Zeros, with each value back at the position that `max_pool2d` reported for it."""
    one_of(data_format, ("NCHW",), "max_unpool2d: data_format")
    geometry = _geometry(x, kernel_size, stride, 0, False, data_format)
    steps, margins = geometry["stride"], per_axis(padding, 2, "padding", 0)
    columns = zip(x.shape[2:], steps, geometry["window"], margins)
    sizes = usual = tuple([(n - 1) * s + k - 2 * p for n, s, k, p in columns])
    if output_size is not None:
        sizes = per_axis(
            output_size[2:] if len(output_size) == 4 else output_size, 2, "output_size"
        )
        if not all(m - s < n < m + s for n, m, s in zip(sizes, usual, steps)):
            wanted = f"within less than a stride of {list(usual)}, not {list(sizes)}"
            raise ValueError(located(f"max_unpool2d: output_size must be {wanted}."))
    check_index(indices, 0, math.prod(sizes), "max_unpool2d: index")
    return _max_unpool2d(x, indices, sizes=sizes)


def avg_pool1d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d` for [batch, channels, length]."""
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, "NCL")
    return _avg_pool1d(x, None, **geometry, exclusive=bool(exclusive))


def avg_pool2d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window, padding left out if `exclusive`.

    `divisor_override` scales that mean by the window's size / divisor_override.
    """
    is_channel_last(data_format, 2)
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _avg_pool2d(x, divisor_override, **geometry, exclusive=bool(exclusive))


def avg_pool3d(
    x: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`avg_pool2d` for volumes."""
    is_channel_last(data_format, 3)
    geometry = _geometry(x, kernel_size, stride, padding, ceil_mode, data_format)
    return _avg_pool3d(x, divisor_override, **geometry, exclusive=bool(exclusive))


def _cover(size: int, outputs: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions in each of `outputs` windows that cover `size`, as [outputs, widest].

    A narrower window repeats a position to fill its row. The second array is False at repeats.
    """
    index = np.arange(outputs)[:, None]
    starts, stops = index * size // outputs, -(-(index + 1) * size // outputs)
    places = starts + np.arange((stops - starts).max())
    return np.minimum(places, stops - 1), places < stops


@op("adaptive_avg_pool", sizes=("sizes",))
def _adaptive_avg_pool(x: Array, *, sizes: _Ints, channel_last: bool) -> Array:
    y = widened(x if channel_last else jnp.moveaxis(x, 1, -1))
    for axis, outputs in enumerate(sizes, 1):
        size = y.shape[axis]
        if size % outputs == 0:
            y = y.reshape(*y.shape[:axis], outputs, size // outputs, *y.shape[axis + 1 :])
            y = mean(y, axis + 1)
        else:
            places, distinct = _cover(size, outputs)
            distinct = distinct.reshape(distinct.shape + (1,) * (y.ndim - axis - 1))
            sums = jnp.take(y, places, axis, mode="clip").sum(axis + 1, where=distinct)
            y = quotient(sums, distinct.sum(1, dtype=np.int32))
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(jnp.result_type(x, 1.0))


@dispatch.op("adaptive_max_pool2d", sizes=("sizes",))
def _adaptive_max_pool2d(x: Array, *, sizes: _Ints) -> tuple[Array, Array]:
    """Despite its name, for any number of axes."""
    covers = [_cover(size, outputs)[0] for size, outputs in zip(x.shape[2:], sizes)]
    dims = len(sizes)
    spread = [
        np.expand_dims(cover, [i for i in range(2 * dims) if i % dims != axis])
        for axis, cover in enumerate(covers)
    ]
    places = np.ravel_multi_index(spread, x.shape[2:]).reshape(*sizes, -1)
    cells = jnp.take(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), places, 2, mode="clip")
    winners = jnp.argmax(cells, -1, keepdims=True)
    found = (cells, jnp.broadcast_to(places.astype(np.int32), cells.shape))
    values, mask = (jnp.take_along_axis(array, winners, -1)[..., 0] for array in found)
    return values, mask


def _output_sizes(x: Tensor, output_size: Any, dims: int, channel_last: bool) -> _Ints:
    require_rank(x, (dims + 2,), "Adaptive pooling")
    sizes = x.shape[1:-1] if channel_last else x.shape[2:]
    if 0 in sizes:
        raise ValueError(located(f"Adaptive pooling has nothing to pool in shape {x.shape}."))
    if isinstance(output_size, list | tuple) and len(output_size) == dims:
        output_size = [old if new is None else new for old, new in zip(sizes, output_size)]
    return per_axis(output_size, dims, "output_size")


def average_to(x: Tensor, output_size: Any, dims: int, channel_last: bool) -> Tensor:
    sizes = _output_sizes(x, output_size, dims, channel_last)
    return _adaptive_avg_pool(x, sizes=sizes, channel_last=channel_last)


def adaptive_avg_pool1d(x: Tensor, output_size: int, name: str | None = None) -> Tensor:
    """`adaptive_avg_pool2d` for [batch, channels, length]."""
    return average_to(x, output_size, 1, False)


def adaptive_avg_pool2d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The means of a grid of `output_size` windows that cover the image. None keeps a size."""
    return average_to(x, output_size, 2, is_channel_last(data_format, 2))


def adaptive_avg_pool3d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`adaptive_avg_pool2d` for volumes."""
    return average_to(x, output_size, 3, is_channel_last(data_format, 3))


def _largest(x: Tensor, output_size: Any, dims: int, return_mask: bool) -> Any:
    values, mask = _adaptive_max_pool2d(x, sizes=_output_sizes(x, output_size, dims, False))
    return (values, bounded(mask, 0, math.prod(x.shape[2:]) - 1)) if return_mask else values


def adaptive_max_pool1d(
    x: Tensor, output_size: int, return_mask: bool = False, name: str | None = None
) -> Any:
    """`adaptive_max_pool2d` for [batch, channels, length]."""
    return _largest(x, output_size, 1, return_mask)


def adaptive_max_pool2d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """The largest values of a grid of `output_size` windows, with their positions if asked."""
    return _largest(x, output_size, 2, return_mask)


def adaptive_max_pool3d(
    x: Tensor,
    output_size: int | Sequence[int | None],
    return_mask: bool = False,
    name: str | None = None,
) -> Any:
    """`adaptive_max_pool2d` for volumes."""
    return _largest(x, output_size, 3, return_mask)
