"""Layers that pool, resize, pad or rearrange. Each calls a function in `functional`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.functional.arguments import Padding, PerAxis
from tracer.nn.layer import Layer


class _Bound(Layer):
    """A function whose arguments after the first are attributes, under Paddle's names for them."""

    _function: ClassVar[Callable[..., Any]]
    _settings: ClassVar[tuple[str, ...]]  # in the function's order

    def __init__(self, name: str | None, *values: Any) -> None:
        super().__init__()
        self._name = self.name = name  # Paddle's layers have one or the other
        for setting, value in zip(self._settings, values, strict=True):
            setattr(self, setting, value)

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if vars(self).pop("_function", None):  # version 0.1 kept it, and its arguments in a dict
            vars(self).update(zip(self._settings, vars(self).pop("_arguments").values()))

    def forward(self, x: Tensor) -> Any:
        return type(self)._function(x, *[getattr(self, setting) for setting in self._settings])

    def extra_repr(self) -> str:
        return ", ".join(f"{name.lstrip('_')}={getattr(self, name)}" for name in self._settings)


class MaxPool1D(_Bound):
    """The largest value in each window of [batch, channels, length]."""

    _function = F.max_pool1d
    _settings = ("kernel_size", "stride", "padding", "return_mask", "ceil_mode")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_size, stride, padding, return_mask, ceil_mode)


class MaxPool2D(_Bound):
    """The largest value in each window of an image."""

    _function = F.max_pool2d
    _settings = ("ksize", "stride", "padding", "return_mask", "ceil_mode", "data_format")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_size, stride, padding, return_mask, ceil_mode, data_format)


class MaxPool3D(_Bound):
    """The largest value in each window of a volume."""

    _function = F.max_pool3d
    _settings = ("ksize", "stride", "padding", "return_mask", "ceil_mode", "data_format")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_size, stride, padding, return_mask, ceil_mode, data_format)


class MaxUnPool2D(_Bound):
    """Zeros, with each value back at the position that max pooling reported for it."""

    ksize: PerAxis
    stride: PerAxis | None
    padding: PerAxis
    data_format: str
    output_size: Sequence[int] | None
    _settings = ("ksize", "stride", "padding", "data_format", "output_size")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        data_format: str = "NCHW",
        output_size: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_size, stride, padding, data_format, output_size)

    def forward(  # type: ignore[override]
        self, x: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        geometry = (self.ksize, self.stride, self.padding, self.data_format)
        size = self.output_size if output_size is None else output_size
        return F.max_unpool2d(x, indices, *geometry, size)


class AvgPool1D(_Bound):
    """The mean of each window of [batch, channels, length]."""

    _function = F.avg_pool1d
    _settings = ("kernel_size", "stride", "padding", "exclusive", "ceil_mode")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_size, stride, padding, exclusive, ceil_mode)


class AvgPool2D(_Bound):
    """The mean of each window of an image."""

    _function = F.avg_pool2d
    _settings = ("ksize", "stride", "padding", "ceil_mode", "exclusive", "divisor", "data_format")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            name, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format
        )


class AvgPool3D(_Bound):
    """The mean of each window of a volume."""

    _function = F.avg_pool3d
    _settings = ("ksize", "stride", "padding", "ceil_mode", "exclusive", "divisor", "data_format")

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            name, kernel_size, stride, padding, ceil_mode, exclusive, divisor_override, data_format
        )


class AdaptiveAvgPool1D(_Bound):
    """The means of `output_size` windows that cover the length."""

    _function = F.adaptive_avg_pool1d
    _settings = ("output_size",)

    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__(name, output_size)


class AdaptiveAvgPool2D(_Bound):
    """The means of a grid of `output_size` windows that cover the image."""

    _function = F.adaptive_avg_pool2d
    _settings = ("_output_size", "_data_format")

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, output_size, data_format)


class AdaptiveAvgPool3D(_Bound):
    """The means of a grid of `output_size` windows that cover the volume."""

    _function = F.adaptive_avg_pool3d
    _settings = ("_output_size", "_data_format")

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, output_size, data_format)


class AdaptiveMaxPool1D(_Bound):
    """The largest values of `output_size` windows that cover the length."""

    _function = F.adaptive_max_pool1d
    _settings = ("output_size", "return_mask")

    def __init__(
        self, output_size: int, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(name, output_size, return_mask)


class AdaptiveMaxPool2D(_Bound):
    """The largest values of a grid of `output_size` windows that cover the image."""

    _function = F.adaptive_max_pool2d
    _settings = ("_output_size", "_return_mask")

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, output_size, return_mask)


class AdaptiveMaxPool3D(_Bound):
    """The largest values of a grid of `output_size` windows that cover the volume."""

    _function = F.adaptive_max_pool3d
    _settings = ("_output_size", "_return_mask")

    def __init__(
        self,
        output_size: int | Sequence[int | None],
        return_mask: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name, output_size, return_mask)


class Upsample(_Bound):
    """Resizes to `size`, or by `scale_factor`."""

    _function = F.interpolate
    _settings = (
        "size",
        "scale_factor",
        "mode",
        "align_corners",
        "align_mode",
        "data_format",
        "recompute_scale_factor",
    )

    def __init__(
        self,
        size: PerAxis | Tensor | None = None,
        scale_factor: float | Sequence[float] | Tensor | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            name,
            size,
            scale_factor,
            mode,
            align_corners,
            align_mode,
            data_format,
            recompute_scale_factor,
        )


class UpsamplingNearest2D(_Bound):
    """Resizes an image by taking the nearest pixel."""

    _function = F.interpolate
    _settings = ("size", "scale_factor", "mode", "align_corners", "align_mode", "data_format")

    def __init__(
        self,
        size: PerAxis | Tensor | None = None,
        scale_factor: float | Sequence[float] | Tensor | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, size, scale_factor, "nearest", False, 0, data_format)


class UpsamplingBilinear2D(_Bound):
    """Resizes an image bilinearly, with the corners aligned."""

    _function = F.interpolate
    _settings = ("size", "scale_factor", "mode", "align_corners", "align_mode", "data_format")

    def __init__(
        self,
        size: PerAxis | Tensor | None = None,
        scale_factor: float | Sequence[float] | Tensor | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, size, scale_factor, "bilinear", True, 0, data_format)


class _Pad(_Bound):
    _function = F.pad
    _settings = ("padding", "_mode", "value", "_data_format")


def _sides(padding: PerAxis | Tensor, dims: int) -> Sequence[int] | Tensor:
    return [padding] * 2 * dims if isinstance(padding, int) else padding


class Pad1D(_Pad):
    """Pads a signal by one number, or by [left, right]."""

    def __init__(
        self,
        padding: PerAxis | Tensor,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(name, _sides(padding, 1), mode, value, data_format)


class Pad2D(_Pad):
    """Pads an image by one number, or by [left, right, top, bottom]."""

    def __init__(
        self,
        padding: PerAxis | Tensor,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, _sides(padding, 2), mode, value, data_format)


class Pad3D(_Pad):
    """Pads a volume by one number, or by [left, right, top, bottom, front, back]."""

    def __init__(
        self,
        padding: PerAxis | Tensor,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, _sides(padding, 3), mode, value, data_format)


class ZeroPad2D(Pad2D):
    """Pads an image with zeros."""

    def __init__(
        self, padding: PerAxis | Tensor, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(padding, "constant", 0.0, data_format, name)


class ChannelShuffle(_Bound):
    """Splits the channels into `groups` runs, and takes one from each run in turn."""

    _function = F.channel_shuffle
    _settings = ("_groups", "_data_format")

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(name, groups, data_format)


class LocalResponseNorm(_Bound):
    """x / (k + alpha * m) ** beta, where m is the mean square of the `size` nearest channels."""

    _function = F.local_response_norm
    _settings = ("size", "alpha", "beta", "k", "data_format")

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(name, size, alpha, beta, k, data_format)


class PixelShuffle(_Bound):
    """Lays each run of `upscale_factor`² channels out as a square of pixels."""

    _function = F.pixel_shuffle
    _settings = ("_upscale_factor", "_data_format")

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(name, upscale_factor, data_format)


class PixelUnshuffle(_Bound):
    """The inverse of PixelShuffle."""

    _function = F.pixel_unshuffle
    _settings = ("_downscale_factor", "_data_format")

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(name, downscale_factor, data_format)


class Unfold(_Bound):
    """Each window of an image as a column."""

    _function = F.unfold
    _settings = ("kernel_sizes", "strides", "paddings", "dilations")

    def __init__(
        self,
        kernel_sizes: PerAxis,
        dilations: PerAxis = 1,
        paddings: PerAxis = 0,
        strides: PerAxis = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(name, kernel_sizes, strides, paddings, dilations)


class Fold(_Bound):
    """The columns of Unfold put back in an image. Overlaps add up."""

    _function = F.fold
    _settings = ("output_sizes", "kernel_sizes", "strides", "paddings", "dilations")

    def __init__(
        self,
        output_sizes: PerAxis,
        kernel_sizes: PerAxis,
        dilations: PerAxis = 1,
        paddings: PerAxis = 0,
        strides: PerAxis = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(name, output_sizes, kernel_sizes, strides, paddings, dilations)
