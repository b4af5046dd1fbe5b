"""Convolutions, pooling and resizing. ONNX has the channels first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.nn.functional.arguments import explicit_padding, fitting_a_window
from tracer.nn.functional.pooling import margins_of
from tracer.onnx.nodes import OPS, Rule, is_fixed, node, require, rule, sizes
from tracer.onnx.ops.layers import are_plain
from tracer.onnx.primitives.elementwise import is_nan
from tracer.onnx.primitives.windows import Pairs, convolve, pads_for, reach_of, window_counts
from tracer.sizes.extents import Dim, Shape, is_free

_Ints = tuple[int, ...]


def _channels_first(name: str) -> Callable[[Rule], Rule]:
    """The rule for the ops `name`, in which "{}" is the number of spatial axes."""

    def register(function: Rule) -> Rule:
        def apply(x: Array, *others: Any, channel_last: bool, **attrs: Any) -> Array | None:
            y = function(jnp.moveaxis(x, -1, 1) if channel_last else x, *others, **attrs)
            return jnp.moveaxis(y, 1, -1) if channel_last and y is not None else y

        return rule(OPS, *[name.format(dims) for dims in (1, 2, 3)])(apply)

    return register


def _require_a_window(x: Array, pairs: Pairs, reach: Shape) -> None:
    """On less, the model raises or pads some more, and runtimes do as they please."""
    for size, pair, least in zip(x.shape[2:], pairs, reach):
        if is_free(size):
            message = f"The input is too small: a layer has less than its window of {least}."
            require(jnp.asarray(size + sum(pair) - least) >= 0, message)


@_channels_first("conv{}d")
def _conv(
    x: Array, weight: Array, bias: Array | None, *, stride: _Ints, padding: Any, **attrs: Any
) -> Array | None:
    reach = reach_of(weight.shape[2:], attrs["dilation"])
    pairs = explicit_padding(padding, x.shape[2:], reach, stride)
    pairs = fitting_a_window(pairs, x.shape[2:], reach, stride)
    _require_a_window(x, pairs, reach)
    if jnp.iscomplexobj(x) or (bias is not None and bias.dtype != x.dtype):
        return None
    return convolve(x, weight, bias, pairs, stride, **attrs).astype(x.dtype)


@_channels_first("conv{}d_transpose")
def _conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: _Ints,
    padding: Pairs,
    output_padding: _Ints,
    dilation: _Ints,
    groups: int,
) -> Array | None:
    if not are_plain(x, weight, bias) or not is_fixed(padding, output_padding):
        return None
    if not all(0 <= extra < step for extra, step in zip(output_padding, stride)):
        return None
    columns = zip(
        x.shape[2:], stride, reach_of(weight.shape[2:], dilation), padding, output_padding
    )
    counts = [(n - 1) * step + k - sum(pair) + extra for n, step, k, pair, extra in columns]
    x, pads = pads_for(x, padding)
    attrs = {"strides": stride, "dilations": dilation, "output_padding": output_padding}
    shape = (x.shape[0], weight.shape[1] * groups, *counts)
    return node("ConvTranspose", shape, x, weight, bias, pads=pads, group=groups, **attrs)


def _pooling(x: Array, window: _Ints, stride: _Ints, margins: Pairs) -> Callable[..., Array] | None:
    """What makes a pooling node, unless a window could lie wholly in the padding."""
    _require_a_window(x, margins, window)
    if not are_plain(x) or not is_fixed(window, margins):
        return None
    if any(max(pair) >= k for pair, k in zip(margins, window)):
        return None
    shape = (*x.shape[:2], *window_counts(x.shape[2:], margins, window, stride))
    attrs = {"kernel_shape": window, "strides": stride, "pads": pads_for(x, margins)[1]}
    return lambda op, **more: node(op, shape, x, **attrs, **more)


@_channels_first("max_pool{}d")
def _max_pool(
    x: Array, *, window: _Ints, stride: _Ints, padding: Any, ceil_mode: bool, return_mask: bool
) -> Array | None:
    margins = margins_of(x.shape[2:], window, stride, padding, ceil_mode)[1]
    pool = _pooling(x, window, stride, margins)
    if pool is None or return_mask:
        return None
    # ONNX Runtime's maximum passes over a NaN, which would turn it into a plausible answer.
    return jnp.where(is_nan(pool("AveragePool")), np.nan, pool("MaxPool"))


@_channels_first("avg_pool{}d")
def _avg_pool(
    x: Array,
    divisor: Array | None,
    *,
    window: _Ints,
    stride: _Ints,
    padding: Any,
    ceil_mode: bool,
    exclusive: bool,
) -> Array | None:
    asked, margins = margins_of(x.shape[2:], window, stride, padding, ceil_mode)
    pool = _pooling(x, window, stride, margins)
    if pool is None or divisor is not None:
        return None
    # Paddle counts no more padding after the input than there is before it, and ONNX counts all.
    if not exclusive and (asked != margins or any(after > before for before, after in asked)):
        return None
    return pool("AveragePool", count_include_pad=int(not exclusive))


@_channels_first("adaptive_avg_pool")
def _adaptive_avg_pool(x: Array, **attrs: Shape) -> Array | None:
    if not are_plain(x) or any(n != 1 for n in attrs["sizes"]):
        return None
    return node("GlobalAveragePool", (*x.shape[:2], *attrs["sizes"]), x)


@_channels_first("interpolate")
def _interpolate(
    x: Array, *, ratios: Sequence[Any], mode: str, centred: bool, antialias: bool, **attrs: Shape
) -> Array | None:
    """Resize takes its ratios from the sizes. A scale factor may give others."""
    old, new = x.shape[2:], attrs["sizes"]

    def has_ratios(less: int) -> bool:
        """Whether they are (old - less) / (new - less)."""

        def fits(ratio: Any, n: Dim, m: Dim) -> bool:
            if isinstance(ratio, tuple):  # of free sizes
                return bool(ratio[0] * m == ratio[1] * n)
            if is_fixed(n, m):
                return bool(m and abs(ratio * m - n) < 1e-9)
            return bool(less == 0 and ratio and (1 / ratio).is_integer())  # of a scale factor

        return all(fits(ratio, n - less, m - less) for ratio, n, m in zip(ratios, old, new))

    shape = (*x.shape[:2], *new)
    resize = functools.partial(node, "Resize", shape, x, None, None, sizes(shape))
    if not are_plain(x) or antialias or mode == "bicubic":
        return None
    if mode == "nearest":  # only at a power of two does rounding pick the same pixel everywhere
        if not has_ratios(0) or not all(ratio in (1, 0.5, 0.25, 0.125) for ratio in ratios):
            return None
        return resize(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    if has_ratios(0):
        way = "pytorch_half_pixel" if centred else "asymmetric"
    elif has_ratios(1) and not centred:
        way = "align_corners"
    else:
        return None
    return resize(mode="linear", coordinate_transformation_mode=way)
