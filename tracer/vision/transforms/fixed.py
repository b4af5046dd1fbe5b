"""Transforms that do the same to every picture. Each calls a function in `functional`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import PerAxis
from tracer.vision.transforms import functional as F
from tracer.vision.transforms.base import BaseTransform, Keys
from tracer.vision.transforms.functional import Fill, Numbers, Picture


class ToTensor(BaseTransform):
    """Makes a tensor in the layout "CHW" or "HWC". Bytes become float32 in [0, 1]."""

    def __init__(self, data_format: str = "CHW", keys: Keys = None) -> None:
        super().__init__(keys)
        self.data_format = data_format

    def _apply_image(self, image: Picture) -> Tensor:
        return F.to_tensor(image, self.data_format)


class Transpose(BaseTransform):
    """Reorders the axes, by default from HWC to CHW. A Pillow image becomes an array."""

    def __init__(self, order: Sequence[int] = (2, 0, 1), keys: Keys = None) -> None:
        super().__init__(keys)
        self.order = order

    def _apply_image(self, image: Picture) -> Picture:
        F.size_of(image)
        if isinstance(image, Tensor):
            return F.on_host(lambda x: x.transpose(self.order), image)
        return np.atleast_3d(image).transpose(self.order)


class Normalize(BaseTransform):
    """`normalize`. One number stands for three, so it gives a grey picture three channels."""

    def __init__(
        self,
        mean: Numbers = 0.0,
        std: Numbers = 1.0,
        data_format: str = "CHW",
        to_rgb: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.mean, self.std = ([x] * 3 if np.ndim(x) == 0 else x for x in (mean, std))
        self.data_format, self.to_rgb = data_format, to_rgb

    def _apply_image(self, image: Picture) -> Picture:
        return F.normalize(image, self.mean, self.std, self.data_format, self.to_rgb)  # type: ignore[arg-type]


class Resize(BaseTransform):
    """`resize` to (height, width) or, for one number, so that the shorter side is that long."""

    def __init__(self, size: PerAxis, interpolation: str = "bilinear", keys: Keys = None) -> None:
        super().__init__(keys)
        self.size, self.interpolation = size, interpolation

    def _apply_image(self, image: Picture) -> Picture:
        return F.resize(image, self.size, self.interpolation)


class CenterCrop(BaseTransform):
    """Keeps the middle, of (height, width) or a square."""

    def __init__(self, size: PerAxis, keys: Keys = None) -> None:
        super().__init__(keys)
        self.size = size

    def _apply_image(self, image: Picture) -> Picture:
        return F.center_crop(image, self.size)


class Pad(BaseTransform):
    """Adds margins, as `pad` does."""

    def __init__(
        self, padding: PerAxis, fill: Fill = 0, padding_mode: str = "constant", keys: Keys = None
    ) -> None:
        super().__init__(keys)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _apply_image(self, image: Picture) -> Picture:
        return F.pad(image, self.padding, self.fill, self.padding_mode)


class Grayscale(BaseTransform):
    """Keeps only the brightness, as one channel or as three equal ones."""

    def __init__(self, num_output_channels: int = 1, keys: Keys = None) -> None:
        super().__init__(keys)
        self.num_output_channels = num_output_channels

    def _apply_image(self, image: Picture) -> Picture:
        return F.to_grayscale(image, self.num_output_channels)
