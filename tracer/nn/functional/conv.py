"""Convolutions. Kernels work with the channels last, which every platform runs best."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import (
    Padding,
    Pairs,
    PerAxis,
    explicit_padding,
    fitting_a_window,
    is_channel_last,
    op,
    padding_pairs,
    per_axis,
    require_rank,
)
from tracer_ops.image import Steps, convolve

_Ints = tuple[int, ...]


def _check_operands(x: Array, weight: Array, bias: Array | None, inputs: int, outputs: int) -> None:
    if x.shape[-1] != inputs:
        raise ValueError(f"the input has {x.shape[-1]} channels, but the weight expects {inputs}.")
    if bias is not None and bias.shape != (outputs,):
        raise ValueError(f"the bias must have one element for each of {outputs} output channels.")
    if x.dtype != weight.dtype:
        raise ValueError("the input and the weight must have the same dtype. Use astype().")


def _ending_with_a_window(x: Array, pairs: Pairs, reach: Sequence[int], stride: _Ints) -> Array:
    """`x` padded, less what no window reaches. JAX can then differentiate it for free sizes."""
    config = [
        (before, (n + before + after - k) // step * step + k - n - before, 0)
        for n, (before, after), k, step in zip(x.shape[1:], pairs, reach, stride)
    ]
    return lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *config, (0, 0, 0)])


def _convolve(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: _Ints,
    padding: Pairs | str,
    dilation: _Ints,
    groups: int,
    channel_last: bool,
) -> Array:
    dims = len(stride)
    if x.ndim != dims + 2 or weight.ndim != dims + 2:
        raise ValueError(f"the input and the weight must be {dims + 2}-D.")
    x = x if channel_last else jnp.moveaxis(x, 1, -1)
    _check_operands(x, weight, bias, weight.shape[1] * groups, weight.shape[0])
    reach = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilation)]
    pairs = explicit_padding(padding, x.shape[1:-1], reach, stride)
    pairs = fitting_a_window(pairs, x.shape[1:-1], reach, stride)
    if max(stride) > 1 and any(map(jax.export.is_symbolic_dim, x.shape[1:-1])):
        x, pairs = _ending_with_a_window(x, pairs, reach, stride), ((0, 0),) * dims
    if dims == 1:
        x, weight = x[:, None], weight[:, :, None]
        stride, pairs, dilation = (1, *stride), ((0, 0), *pairs), (1, *dilation)
    if dims == 3:
        layout = ("NDHWC", "OIDHW", "NDHWC")
        y = lax.conv_general_dilated(x, weight, stride, pairs, None, dilation, layout, groups)
    else:
        y = convolve(x, weight, Steps(stride, pairs, dilation), groups)
    y = y[:, 0] if dims == 1 else y
    y = y if bias is None else y + bias
    return y if channel_last else jnp.moveaxis(y, -1, 1)


_OPS = {
    dims: op(f"conv{dims}d", amp="low", precision="high", weights=(1,))(_convolve)
    for dims in (1, 2, 3)
}


def _conv(
    dims: int,
    operands: tuple[Tensor, Tensor, Tensor | None],
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    data_format: str,
) -> Tensor:
    last = is_channel_last(data_format, dims)
    pairs, gaps = padding_pairs(padding, dims, last), per_axis(dilation, dims, "dilation")
    _refuse_same_with_dilation(pairs, gaps, operands[1])
    return _OPS[dims](
        *operands,
        stride=per_axis(stride, dims, "stride"),
        padding=pairs,
        dilation=gaps,
        groups=operator.index(groups),
        channel_last=last,
    )


def _refuse_same_with_dilation(padding: Pairs | str, dilation: _Ints, weight: Tensor) -> None:
    if padding == "SAME" and any(d > 1 and k > 1 for d, k in zip(dilation, weight.shape[2:])):
        totals = [d * (k - 1) for d, k in zip(dilation, weight.shape[2:])]
        numbers = [n for total in totals for n in (total // 2, total - total // 2)]
        raise ValueError(
            located(
                f'padding="SAME" with dilation={list(dilation)} can mean two things: Paddle '
                "ignores the dilation, and other frameworks apply it. For Paddle's numbers pass "
                f"dilation=1. To apply it pass padding={numbers}, which keeps the size at stride 1."
            )
        )


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`, of shape [out, in / groups, width]."""
    return _conv(1, (x, weight, bias), stride, padding, dilation, groups, data_format)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`, of shape [out, in / groups, height, width].

    `padding` is "SAME", "VALID", a number, [height, width], [top, bottom, left, right], or a pair
    for each of the four axes.
    """
    return _conv(2, (x, weight, bias), stride, padding, dilation, groups, data_format)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Cross-correlate `x` with `weight`, of shape [out, in / groups, depth, height, width]."""
    return _conv(3, (x, weight, bias), stride, padding, dilation, groups, data_format)


def _convolve_transposed(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: _Ints,
    padding: Pairs,
    output_padding: _Ints,
    dilation: _Ints,
    groups: int,
    channel_last: bool,
) -> Array:
    x = x if channel_last else jnp.moveaxis(x, 1, -1)
    inputs, outputs, *window = weight.shape
    weight = weight.astype(jnp.promote_types(x.dtype, weight.dtype))
    x = x.astype(weight.dtype)
    _check_operands(x, weight, bias, inputs, outputs * groups)
    flipped = jnp.flip(weight, tuple(range(2, weight.ndim)))
    grouped = flipped.reshape(groups, inputs // groups, outputs, *window)
    filters = grouped.transpose(*range(3, grouped.ndim), 1, 0, 2)
    filters = filters.reshape(*window, inputs // groups, groups * outputs)
    pairs = [
        ((k - 1) * d - before, (k - 1) * d - after + extra)
        for k, d, (before, after), extra in zip(window, dilation, padding, output_padding)
    ]
    axes = "DHW"[-len(window) :]
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
    y = lax.conv_general_dilated(
        x, filters, (1,) * len(axes), pairs, stride, dilation, layout, groups
    )
    y = y if bias is None else y + bias
    return y if channel_last else jnp.moveaxis(y, -1, 1)


_TRANSPOSED = {
    dims: op(f"conv{dims}d_transpose", precision="high", weights=(1,))(_convolve_transposed)
    for dims in (1, 2, 3)
}


def _conv_transpose(
    dims: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: Padding,
    output_padding: PerAxis,
    dilation: PerAxis,
    groups: int,
    output_size: PerAxis | None,
    data_format: str,
) -> Tensor:
    what = f"conv{dims}d_transpose"
    require_rank(x, [dims + 2], what)
    require_rank(weight, [dims + 2], what)
    last = is_channel_last(data_format, dims)
    steps, gaps = per_axis(stride, dims, "stride"), per_axis(dilation, dims, "dilation")
    sizes = x.shape[1:-1] if last else x.shape[2:]
    reach = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], gaps)]
    asked = padding_pairs(padding, dims, last)
    _refuse_same_with_dilation(asked, gaps, weight)
    pairs = explicit_padding(asked, sizes, reach, steps)
    extra = per_axis(output_padding, dims, "output_padding", 0)
    if output_size is not None:
        if any(extra):
            raise ValueError(located(f"Give {what} output_size or output_padding, not both."))
        least = [(n - 1) * s + k - sum(p) for n, s, k, p in zip(sizes, steps, reach, pairs)]
        extra = tuple(map(operator.sub, per_axis(output_size, dims, "output_size"), least))
    if not all(0 <= e < max(s, d) for e, s, d in zip(extra, steps, gaps)):
        raise ValueError(
            located(
                f"{what}: output_size or output_padding adds {list(extra)} to the "
                f"result's size, but must add at least 0 and less than the stride, {list(steps)}."
            )
        )
    return _TRANSPOSED[dims](
        x,
        weight,
        bias,
        stride=steps,
        padding=pairs,
        output_padding=extra,
        dilation=gaps,
        groups=operator.index(groups),
        channel_last=last,
    )


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    output_size: PerAxis | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """`conv2d_transpose` with `weight` of shape [in, out / groups, width]."""
    steps = (stride, padding, output_padding, dilation)
    return _conv_transpose(1, x, weight, bias, *steps, groups, output_size, data_format)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    output_size: PerAxis | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The gradient of `conv2d` for its input, with `weight` of shape [in, out / groups, h, w].

    A stride leaves the result's size open: pick it with `output_padding` or `output_size`.
    """
    steps = (stride, padding, output_padding, dilation)
    return _conv_transpose(2, x, weight, bias, *steps, groups, output_size, data_format)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
    output_size: PerAxis | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """`conv2d_transpose` with `weight` of shape [in, out / groups, depth, height, width]."""
    steps = (stride, padding, output_padding, dilation)
    return _conv_transpose(3, x, weight, bias, *steps, groups, output_size, data_format)
