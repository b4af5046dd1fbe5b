"""Layers that pool, resize or pad. Each calls a function of a like name in `functional`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.functional.arguments import Padding, Sizes
from tracer.nn.layer import Layer


class _Bound(Layer):
    """A function with all its arguments fixed but the first."""

    def __init__(self, function: Callable[..., Any], **arguments: Any) -> None:
        super().__init__()
        self._function = function
        self._arguments = arguments

    def forward(self, x: Tensor) -> Any:
        return self._function(x, **self._arguments)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._arguments.items())


class MaxPool1D(_Bound):
    """The largest value in each window of [batch, channels, length]."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
        )


class MaxPool2D(_Bound):
    """The largest value in each window of an image."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool2d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format,
        )


class AvgPool1D(_Bound):
    """The mean of each window of [batch, channels, length]."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            exclusive=exclusive,
            ceil_mode=ceil_mode,
        )


class AvgPool2D(_Bound):
    """The mean of each window of an image."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool2d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format,
        )


class AdaptiveAvgPool1D(_Bound):
    """The means of `output_size` windows that cover the length."""

    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__(F.adaptive_avg_pool1d, output_size=output_size)


class AdaptiveAvgPool2D(_Bound):
    """The means of a grid of `output_size` windows that cover the image."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(F.adaptive_avg_pool2d, output_size=output_size, data_format=data_format)


class AdaptiveMaxPool2D(_Bound):
    """The largest values of a grid of `output_size` windows that cover the image."""

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(F.adaptive_max_pool2d, output_size=output_size, return_mask=return_mask)


class Upsample(_Bound):
    """Resizes to `size`, or by `scale_factor`."""

    def __init__(
        self,
        size: Sizes | Tensor | None = None,
        scale_factor: float | Sequence[float] | Tensor | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate,
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class Pad2D(_Bound):
    """Pads an image by one number, or by [left, right, top, bottom]."""

    def __init__(
        self,
        padding: Sizes | Tensor,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        sides = [padding] * 4 if isinstance(padding, int) else padding
        super().__init__(F.pad, pad=sides, mode=mode, value=value, data_format=data_format)
