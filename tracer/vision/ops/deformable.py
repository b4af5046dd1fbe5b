"""Deformable convolution (Dai et al., 2017), and with a mask its second version (Zhu et al., 2019).

Each window is sampled into a column of channels, and a convolution of size 1 does the rest.
"""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.nn.conv import filter_initializer, require_groups
from tracer.nn.functional import conv2d
from tracer.nn.functional.arguments import PerAxis, op, per_axis, require_rank, widened
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr

_Pair = tuple[int, int]


@op("deformed_windows")
def _deformed_windows(
    x: Array,
    offset: Array,
    mask: Array | None,
    *,
    window: _Pair,
    stride: _Pair,
    padding: _Pair,
    dilation: _Pair,
    groups: int,
) -> Array:
    """[batch, channels * taps, rows, columns]: what each tap of each window reads."""
    (batch, channels, *sizes), taps = x.shape, math.prod(window)
    geometry = list(zip(sizes, window, stride, padding, dilation))
    outputs = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in geometry]
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not split into {groups} deformable groups.")
    for name, given, each in (("offset", offset, 2), ("mask", mask, 1)):
        wanted = [batch, each * groups * taps, *outputs]
        if given is not None and list(given.shape) != wanted:
            raise ValueError(f"the {name} must have the shape {wanted}.")
    pixels = jnp.moveaxis(widened(x).reshape(batch, groups, channels // groups, *sizes), 2, -1)
    shape = (batch, groups, *window, *outputs)
    moves = offset.astype(pixels.dtype).reshape(*shape[:4], 2, *outputs)
    neighbours = []  # for each axis: two pixels, whether each is in the image, and their weights
    for axis, (size, _, step, margin, spacing) in enumerate(geometry):
        tap, cell = (lax.broadcasted_iota(np.int32, shape, first + axis) for first in (2, 4))
        place = (cell * step - margin + tap * spacing) + moves[:, :, :, :, axis]
        low, end = jnp.floor(place), jnp.asarray(size, place.dtype)
        neighbours.append(
            [
                (pixel.astype(np.int32), (place > -1) & (pixel >= 0) & (pixel < end), weight)
                for pixel, weight in ((low, low + 1 - place), (low + 1, place - low))
            ]
        )
    image, group = (lax.broadcasted_iota(np.int32, shape, axis) for axis in (0, 1))
    y = jnp.zeros((), pixels.dtype)
    for (row, has_row, down), (column, has_column, along) in itertools.product(*neighbours):
        weight = down * along if mask is None else down * along * mask.reshape(shape)
        found = pixels.at[image, group, row, column].get(mode="clip")
        y += jnp.where((has_row & has_column)[..., None], found, 0) * weight[..., None]
    y = jnp.moveaxis(y, -1, 2).reshape(batch, channels * taps, *outputs)
    return y.astype(jnp.result_type(x, 1.0))


@traceable
def deform_conv2d(
    x: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    deformable_groups: int = 1,
    groups: int = 1,
    mask: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`conv2d`, with each tap of each window moved by `offset` and multiplied by `mask`.

    `offset` is [batch, deformable_groups * taps * 2, rows, columns], with y before x in each pair.
    `mask` has half as many channels. Between pixels `x` is bilinear, and around them it is zero.
    """
    require_rank(x, (4,), "deform_conv2d")
    require_rank(weight, (4,), "deform_conv2d: weight")
    columns = _deformed_windows(
        x,
        offset,
        mask,
        window=tuple(weight.shape[2:]),
        stride=per_axis(stride, 2, "stride"),
        padding=per_axis(padding, 2, "padding", 0),
        dilation=per_axis(dilation, 2, "dilation"),
        groups=operator.index(deformable_groups),
    )
    return conv2d(columns, weight.reshape([weight.shape[0], -1, 1, 1]), bias, groups=groups)


class DeformConv2D(Layer):
    """`deform_conv2d` with learned filters. Another layer predicts its offset and its mask."""

    weight: Any
    bias: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        deformable_groups: int = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        require_groups((in_channels, out_channels), groups)
        self._in_channels, self._out_channels = in_channels, out_channels
        self._kernel_size = list(per_axis(kernel_size, 2, "kernel_size"))
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._deformable_groups, self._groups = deformable_groups, groups
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        fill = filter_initializer(self._kernel_size, in_channels)
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=fill)
        self.bias = self.create_parameter(shape[:1], bias_attr, is_bias=True)

    def forward(self, x: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            x,
            offset,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self._dilation,
            self._deformable_groups,
            self._groups,
            mask,
        )
