"""Convolutions, and reductions over windows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import PRIMITIVES, Lacking, common, is_fixed, is_float, node, rule
from tracer.onnx.primitives.layout import cut
from tracer.onnx.primitives.reductions import elementwise
from tracer.sizes.extents import Dim, Shape
from tracer.sizes.step import identity

Pairs = Sequence[tuple[Dim, Dim]]


def pads_for(x: Array, pairs: Pairs, fill: Any = 0) -> tuple[Array, list[int]]:
    """`x` and a node's attribute `pads`. Amounts that it cannot hold go into `x` instead."""
    amounts = [pair[side] for side in (0, 1) for pair in pairs]
    if is_fixed(amounts) and min(amounts) >= 0:
        return x, list(map(int, amounts))
    widths = [(0, 0, 0)] * 2 + [(*pair, 0) for pair in pairs]
    return lax.pad(x, np.array(fill, x.dtype), widths), [0] * len(amounts)


def reach_of(window: Shape, dilation: Sequence[int]) -> list[Dim]:
    return [(k - 1) * gap + 1 for k, gap in zip(window, dilation)]


def window_counts(shape: Shape, pairs: Pairs, reach: Shape, stride: Sequence[int]) -> list[Dim]:
    columns = zip(shape, pairs, reach, stride)
    return [jax.core.max_dim((n + sum(pair) - k) // step + 1, 0) for n, pair, k, step in columns]


def _shifted(
    x: Array, counts: Shape, window: Shape, stride: Sequence[int], dilation: Sequence[int]
) -> Iterator[Array]:
    """For each place in a window, what is there in all windows."""
    if not is_fixed(window):
        raise Lacking("a window whose size is free", "Give that size in the InputSpec.")
    for place in itertools.product(*map(range, window)):
        part = x
        for axis, (i, count, step, gap) in enumerate(zip(place, counts, stride, dilation)):
            part = cut(part, axis, i * gap, count, step)
        yield part


def convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    pairs: Pairs,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
) -> Array:
    """With the channels first."""
    batch, outputs, window = x.shape[0], weight.shape[0], weight.shape[2:]
    reach = reach_of(window, dilation)
    counts = window_counts(x.shape[2:], pairs, reach, stride)
    if is_float(x) and x.dtype != np.float64:
        x, pads = pads_for(common(x), pairs)
        operands = [each if each is None else each.astype(x.dtype) for each in (weight, bias)]
        attrs = {"strides": tuple(stride), "dilations": tuple(dilation), "group": groups}
        return node("Conv", (batch, outputs, *counts), x, *operands, pads=pads, **attrs)
    # ONNX Runtime has no kernel for these dtypes.
    x = lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0)] * 2 + [(*pair, 0) for pair in pairs])
    shape = (*x.shape[:2], *counts)
    parts = _shifted(x, shape, (1, 1, *window), (1, 1, *stride), (1, 1, *dilation))
    patches = jnp.stack(list(parts), 2).reshape(batch, groups, weight[0].size, *counts)
    y = jnp.einsum("ngk...,gok->ngo...", patches, weight.reshape(groups, outputs // groups, -1))
    y = y.reshape(batch, outputs, *counts)
    return y if bias is None else y + jnp.expand_dims(bias, range(1, y.ndim - 1))


@rule(PRIMITIVES, "conv_general_dilated")
def _convolution(x: Array, weight: Array, *, dimension_numbers: Any, **params: Any) -> Array:
    if params["batch_group_count"] != 1:
        raise Lacking("a convolution over groups of the batch")
    dtype = params["preferred_element_type"] or x.dtype
    x, weight = (
        each.transpose(order).astype(dtype) for each, order in zip((x, weight), dimension_numbers)
    )
    gaps = [(0, 0, gap - 1) for gap in (1, 1, *params["lhs_dilation"])]
    pairs, stride, dilation = (params[x] for x in ("padding", "window_strides", "rhs_dilation"))
    x = lax.pad(x, np.zeros((), dtype), gaps)
    y = convolve(x, weight, None, pairs, stride, dilation, params["feature_group_count"])
    return y.transpose(np.argsort(dimension_numbers.out_spec).tolist())


def _windows(x: Array, fill: Any, params: dict[str, Any]) -> Iterator[Array]:
    window, stride, dilation = (
        params[f"window_{x}"] for x in ("dimensions", "strides", "dilation")
    )
    widths = [(*pair, gap - 1) for pair, gap in zip(params["padding"], params["base_dilation"])]
    x = lax.pad(x, fill, widths)
    reach = reach_of(window, dilation)
    counts = window_counts(x.shape, [(0, 0)] * x.ndim, reach, stride)
    return _shifted(x, counts, window, stride, dilation)


def _reduce_by(name: str, function: Any, x: Array, **params: Any) -> Array:
    return functools.reduce(function, _windows(x, identity(name, x.dtype), params))


for _name, _function in (("sum", lax.add), ("max", lax.max), ("min", lax.min)):
    PRIMITIVES[f"reduce_window_{_name}"] = functools.partial(_reduce_by, _name, _function)


@rule(PRIMITIVES, "reduce_window")
def _reduce_window(*operands: Array, jaxpr: Any, consts: Any, **params: Any) -> Sequence[Array]:
    half, combine = len(operands) // 2, elementwise(jaxpr, consts)
    totals: Sequence[Array] = operands[half:]
    for parts in zip(*[_windows(x, fill, params) for x, fill in zip(operands, totals)]):
        totals = combine(*totals, *parts)
    return totals
