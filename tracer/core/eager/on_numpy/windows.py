"""Rules for convolution and pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from tracer.core.eager.on_numpy.layout import padded, sliced
from tracer.core.eager.on_numpy.reductions import identity, product
from tracer.core.eager.on_numpy.translation import Equation, NoRule, rule
from tracer.core.eager.on_numpy.values import (
    COPY,
    ROW,
    Value,
    apply,
    constant,
    reshaped,
    transposed,
)
from tracer.ir.types import Shape


def _patches(x: Value, window: Shape, dilation: Shape, strides: Shape, counts: Shape) -> Value:
    """A copy of each window of `x`, with the axes `[*window, *counts]`."""
    shape, dtype = (*window, *counts), x.dtype
    steps = [math.prod(x.shape[axis + 1 :]) * dtype.itemsize for axis in range(len(x.shape))]
    steps = [step * n for step, n in zip(steps * 2, (*dilation, *strides))]

    def patches(array: Any) -> Any:
        return np.ndarray(shape, dtype, np.ascontiguousarray(array), 0, steps).copy()

    size, run = math.prod(shape), next((n for n in shape[::-1] if n > 1), 1)
    return apply(patches, [x], shape, dtype, size * (2 * COPY + ROW / run), 4)


def _spread(x: Value, filler: Any, padding: Sequence[Sequence[int]], dilation: Shape) -> Value:
    config = [(low, high, gap - 1) for (low, high), gap in zip(padding, dilation)]
    return padded(x, constant(filler, x.dtype), config)


@rule("conv_general_dilated", "f")
def _convolve(
    eqn: Equation,
    x: Value,
    weight: Value,
    *,
    window_strides: Shape,
    padding: Any,
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    **_: Any,
) -> Value:
    if not x.dtype == weight.dtype == eqn.dtype:
        raise NoRule("conv_general_dilated")
    if not x.size or not weight.size or 0 in eqn.shape:
        return constant(0, eqn.dtype)
    (batch_axis, channel_axis, *spatial), weight_axes, result_axes = dimension_numbers
    batch, features, *counts = [eqn.shape[axis] for axis in result_axes]
    weight = transposed(weight, weight_axes)
    groups, (channels, *window) = feature_group_count * batch_group_count, weight.shape[1:]
    # Either kind of group is a block of channels, once the groups of a batch stand first.
    x = transposed(x, [channel_axis, batch_axis, *spatial])
    x = reshaped(x, [x.shape[0], batch_group_count, batch, *x.shape[2:]])
    x = transposed(x, [1, 0, *range(2, len(x.shape))])
    x = reshaped(x, [groups * channels, *x.shape[2:]])
    x = _spread(x, 0, [(0, 0), (0, 0), *padding], (1, 1, *lhs_dilation))
    taps, places = (groups * channels, 1, *window), (1, batch, *counts)
    columns = _patches(x, taps, (1, 1, *rhs_dilation), (1, 1, *window_strides), places)
    stack, depth = [groups] * (groups > 1), channels * math.prod(window)
    result = product(
        reshaped(weight, [*stack, features // groups, depth]),
        reshaped(columns, [*stack, depth, math.prod(places)]),
    )
    held = [result_axes[1], result_axes[0], *result_axes[2:]]
    return transposed(reshaped(result, [features, batch, *counts]), np.argsort(held).tolist())


def _reduce_window(
    function: np.ufunc,
    eqn: Equation,
    x: Value,
    *,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Any,
    base_dilation: Shape,
    window_dilation: Shape,
) -> Value:
    nothing, shape = identity(function, x.dtype), eqn.shape
    if not x.size or 0 in shape:
        return constant(nothing)
    x = _spread(x, nothing, padding, base_dilation)
    patches = _patches(x, window_dimensions, window_dilation, window_strides, shape)
    taps = reshaped(patches, [math.prod(window_dimensions), *shape])
    return apply(
        lambda x: function.reduce(x, 0, x.dtype), [taps], shape, x.dtype, taps.size * 0.4, 4
    )


for _name, _function in [("sum", np.add), ("max", np.maximum), ("min", np.minimum)]:
    rule(f"reduce_window_{_name}")(functools.partial(_reduce_window, _function))


@rule("select_and_scatter_add", "f")
def _unpool(
    eqn: Equation,
    source: Value,
    x: Value,
    *,
    select_prim: Any,
    window_dimensions: Shape,
    window_strides: Shape,
    padding: Any,
) -> Value:
    """The gradient of max pooling. Of equal elements in a window, the first gets it."""
    if select_prim is not lax.ge_p or any(edge < 0 for pair in padding for edge in pair):
        raise NoRule("select_and_scatter_add")
    if not source.size:
        return constant(0, x.dtype)
    ones, counts = (1,) * len(x.shape), source.shape
    whole = _spread(x, -math.inf, padding, ones)
    patches = _patches(whole, window_dimensions, ones, window_strides, counts)
    shape, dtype = whole.shape, x.dtype
    count = math.prod(window_dimensions)

    def unpool(patches: Any, source: Any) -> Any:
        best, chosen = patches[0], np.zeros(counts, np.int32)
        for i in range(1, count):
            stays = best >= patches[i]
            best, chosen = np.where(stays, best, patches[i]), np.where(stays, chosen, i)
        result = np.zeros(shape, dtype)
        for i, starts in enumerate(itertools.product(*map(range, window_dimensions))):
            ends = [a + (n - 1) * step + 1 for a, n, step in zip(starts, counts, window_strides)]
            result[tuple(map(slice, starts, ends, window_strides))] += np.where(
                chosen == i, source, 0
            )
        return result

    operands = [reshaped(patches, [count, *counts]), source]
    found = apply(unpool, operands, shape, dtype, patches.size * 7, 20 * count)
    return sliced(found, [slice(low, low + n) for (low, _), n in zip(padding, x.shape)])
