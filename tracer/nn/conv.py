"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partialmethod
from typing import Any, ClassVar

from tracer.core.dtypes import DTypeLike
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.functional.arguments import (
    Padding,
    PerAxis,
    is_channel_last,
    one_of,
    padding_pairs,
    per_axis,
)
from tracer.nn.initializer import Normal
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr, refuse_device


def require_groups(channels: tuple[int, int], groups: int) -> None:
    if groups < 1 or any(count % groups for count in channels):
        raise ValueError(f"{list(channels)} channels do not split into {groups} groups.")


def filter_initializer(kernel_size: list[int], in_channels: int) -> Normal:
    return Normal(0.0, math.sqrt(2 / (math.prod(kernel_size) * in_channels)))


class _Conv(Layer):
    weight: Any
    bias: Any

    def _configure(
        self,
        dims: int,
        channels: tuple[int, int],
        kernel_size: PerAxis,
        stride: PerAxis,
        padding: Padding,
        dilation: PerAxis,
        groups: int,
        data_format: str,
        padding_mode: str = "zeros",
    ) -> None:
        require_groups(channels, groups)
        pairs = padding_pairs(padding, dims, is_channel_last(data_format, dims))
        self._in_channels, self._out_channels = channels
        self._kernel_size = list(per_axis(kernel_size, dims, "kernel_size"))
        self._stride = list(per_axis(stride, dims, "stride"))
        self._dilation = list(per_axis(dilation, dims, "dilation"))
        self._groups = groups
        self._data_format = data_format
        self._channel_dim = data_format.index("C")
        self._padding, self._padding_mode = padding, padding_mode
        self._border: tuple[Any, ...] | None = None  # arguments of `pad`, unless it pads with zeros
        one_of(padding_mode, ("zeros", "reflect", "replicate", "circular"), "padding_mode")
        if padding_mode != "zeros":
            if isinstance(pairs, str):
                raise ValueError(f"padding_mode={padding_mode!r} needs `padding` as numbers.")
            self._reversed_padding_repeated_twice = list(sum(reversed(pairs), ()))
            self._border = (sum(reversed(pairs), ()), padding_mode, 0.0, data_format)
            pairs = ((0, 0),) * dims
        # Only subclasses read these two.
        self._padding_algorithm = padding.upper() if isinstance(padding, str) else "EXPLICIT"
        sides = [0] * 2 * dims if isinstance(pairs, str) else list(sum(pairs, ()))
        self._updated_padding = sides[::2] if sides[::2] == sides[1::2] else sides

    def extra_repr(self) -> str:
        return (
            f"{self._in_channels}, {self._out_channels}, kernel_size={self._kernel_size}, "
            f"stride={self._stride}, padding={self._padding}, groups={self._groups}"
        )


class _ForwardConv(_Conv):
    """What Conv1D, Conv2D and Conv3D share. Each names its default `data_format` as it derives."""

    _dims: ClassVar[int]

    def __init_subclass__(cls, data_format: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if data_format is not None:
            cls._dims = len(data_format) - 2
            cls.__init__ = partialmethod(_ForwardConv.__init__, data_format=data_format)  # type: ignore[assignment, method-assign]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: None = None,
        dtype: DTypeLike = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        refuse_device(device)
        geometry = (kernel_size, stride, padding, dilation, groups)
        channels = (in_channels, out_channels)
        self._configure(self._dims, channels, *geometry, data_format, padding_mode)
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        fill = filter_initializer(self._kernel_size, in_channels)
        self.weight = self.create_parameter(shape, weight_attr, dtype, default_initializer=fill)
        bias_attr = bias_attr if bias else False
        self._param_attr, self._bias_attr, self.output_padding = weight_attr, bias_attr, 0
        self.bias = self.create_parameter(shape[:1], bias_attr, dtype, is_bias=True)

    def _convolve(self, function: Callable[..., Tensor], x: Tensor) -> Tensor:
        return function(
            x if self._border is None else F.pad(x, *self._border),
            self.weight,
            self.bias,
            self._stride,
            self._padding if self._border is None else 0,
            self._dilation,
            self._groups,
            self._data_format,
        )


class Conv1D(_ForwardConv, data_format="NCL"):
    """A 1-D convolution with learned filters. See `functional.conv1d`."""

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(F.conv1d, x)


class Conv2D(_ForwardConv, data_format="NCHW"):
    """A 2-D convolution with learned filters. See `functional.conv2d`."""

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(F.conv2d, x)


class Conv3D(_ForwardConv, data_format="NCDHW"):
    """A 3-D convolution with learned filters. See `functional.conv3d`."""

    def forward(self, x: Tensor) -> Tensor:
        return self._convolve(F.conv3d, x)


class _TransposedConv(_Conv):
    def _create(self, output_padding: PerAxis, weight_attr: Attr, bias_attr: Attr) -> None:
        self.output_padding = output_padding
        self._param_attr, self._bias_attr = weight_attr, bias_attr
        shape = [self._in_channels, self._out_channels // self._groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([self._out_channels], bias_attr, is_bias=True)

    def _convolve(self, function: Callable[..., Tensor], x: Tensor, size: PerAxis | None) -> Tensor:
        return function(
            x,
            self.weight,
            self.bias,
            self._stride,
            self._padding,
            self.output_padding if size is None else 0,
            dilation=self._dilation,
            groups=self._groups,
            output_size=size,
            data_format=self._data_format,
        )


class Conv1DTranspose(_TransposedConv):
    """A transposed 1-D convolution with learned filters. See `functional.conv1d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__()
        channels = (in_channels, out_channels)
        self._configure(1, channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)

    def forward(self, x: Tensor, output_size: PerAxis | None = None) -> Tensor:
        return self._convolve(F.conv1d_transpose, x, output_size)


class Conv2DTranspose(_TransposedConv):
    """A transposed 2-D convolution with learned filters. See `functional.conv2d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        channels = (in_channels, out_channels)
        self._configure(2, channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)

    def forward(self, x: Tensor, output_size: PerAxis | None = None) -> Tensor:
        return self._convolve(F.conv2d_transpose, x, output_size)


class Conv3DTranspose(_TransposedConv):
    """A transposed 3-D convolution with learned filters. See `functional.conv3d_transpose`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
    ) -> None:
        super().__init__()
        channels = (in_channels, out_channels)
        self._configure(3, channels, kernel_size, stride, padding, dilation, groups, data_format)
        self._create(output_padding, weight_attr, bias_attr)

    def forward(self, x: Tensor, output_size: PerAxis | None = None) -> Tensor:
        return self._convolve(F.conv3d_transpose, x, output_size)
