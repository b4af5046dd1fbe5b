"""Transforms that draw anew for each picture. The same seeds give the draws that Paddle makes."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from tracer.core.errors import located
from tracer.core.random import host_generator
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import PerAxis, per_axis
from tracer.vision.transforms import functional as F
from tracer.vision.transforms.base import BaseTransform, Keys
from tracer.vision.transforms.functional import Fill, Numbers, Picture

_TRIES = 10


def _interval(
    given: Any, what: str, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    if np.shape(given) != (2,) or not least <= given[0] <= given[1] <= most:
        wanted = f"(low, high), in that order and within [{least}, {most}]"
        raise ValueError(located(f"{what} must be {wanted}, not {given!r}."))
    return given[0], given[1]


def _probability(prob: float) -> float:
    if not 0 <= prob <= 1:
        raise ValueError(located(f"prob must be in [0, 1], not {prob!r}."))
    return prob


def _rectangles(
    area: int, scale: Sequence[float], ratio: Sequence[float]
) -> Iterator[tuple[int, int]]:
    """The two sides of a few rectangles, with a share `scale` of `area` and sides in `ratio`."""
    for _ in range(_TRIES):
        part = np.random.uniform(scale[0], scale[1]) * area
        shape = math.exp(np.random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        yield round(math.sqrt(part * shape)), round(math.sqrt(part / shape))


class _RandomFlip(BaseTransform):
    _flip: ClassVar[Callable[[Picture], Picture]]

    def __init__(self, prob: float = 0.5, keys: Keys = None) -> None:
        super().__init__(keys)
        self.prob = _probability(prob)

    def _apply_image(self, image: Picture) -> Picture:
        return type(self)._flip(image) if random.random() < self.prob else image


class RandomHorizontalFlip(_RandomFlip):
    """Swaps left and right with probability `prob`."""

    _flip = F.hflip


class RandomVerticalFlip(_RandomFlip):
    """Swaps top and bottom with probability `prob`."""

    _flip = F.vflip


class RandomCrop(BaseTransform):
    """Keeps a rectangle of `size`, after `pad` if there is a `padding`.

    A picture that is too small is an error, unless `pad_if_needed`.
    """

    def __init__(
        self,
        size: PerAxis,
        padding: PerAxis | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size = per_axis(size, 2, "RandomCrop: size")
        self.padding, self.pad_if_needed = padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    def _apply_image(self, image: Picture) -> Picture:
        if self.padding is not None:
            image = F.pad(image, self.padding, self.fill, self.padding_mode)
        old = F.size_of(image)
        spare = [have - want for have, want in zip(old, self.size)]
        if min(spare) < 0:
            if not self.pad_if_needed:
                raise ValueError(
                    located(
                        f"RandomCrop: a picture of {list(old)} is too small for {list(self.size)}. "
                        "Resize it first, or pass pad_if_needed=True."
                    )
                )
            image = F.pad(image, [max(-n, 0) for n in spare[::-1]], self.fill, self.padding_mode)
        top, left = [random.randint(0, abs(n)) for n in spare] if any(spare) else (0, 0)
        return F.crop(image, top, left, *self.size)


class RandomResizedCrop(BaseTransform):
    """Resizes to `size` a part with a share `scale` of the area, and width / height `ratio`."""

    def __init__(
        self,
        size: PerAxis,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.size, self.interpolation = per_axis(size, 2, "RandomResizedCrop: size"), interpolation
        self.scale, self.ratio = _interval(scale, "scale", 0), _interval(ratio, "ratio", 1e-9)

    def _rectangle(self, rows: int, columns: int) -> tuple[int, int, int, int]:
        for width, height in _rectangles(rows * columns, self.scale, self.ratio):
            if 0 < height <= rows and 0 < width <= columns:
                top, left = random.randint(0, rows - height), random.randint(0, columns - width)
                return top, left, height, width
        height = max(min(rows, round(columns / self.ratio[0])), 1)
        width = max(min(columns, round(rows * self.ratio[1])), 1)
        return (rows - height) // 2, (columns - width) // 2, height, width

    def _apply_image(self, image: Picture) -> Picture:
        part = F.crop(image, *self._rectangle(*F.size_of(image)))
        return F.resize(part, self.size, self.interpolation)


class RandomRotation(BaseTransform):
    """`rotate` by an angle within `degrees`, which is (low, high) or a limit in both directions."""

    def __init__(
        self,
        degrees: Numbers,
        interpolation: str = "nearest",
        expand: bool = False,
        center: Sequence[float] | None = None,
        fill: Fill = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.degrees = _interval(_around(0, degrees), "RandomRotation: degrees")
        self.interpolation, self.expand, self.center = interpolation, expand, center
        self.fill = fill

    def _apply_image(self, image: Picture) -> Picture:
        angle = random.uniform(*self.degrees)
        return F.rotate(image, angle, self.interpolation, self.expand, self.center, self.fill)


def _around(middle: float, spread: Any, least: float = -math.inf) -> Any:
    return (max(middle - spread, least), middle + spread) if np.ndim(spread) == 0 else spread


class ColorJitter(BaseTransform):
    """The four `adjust_` functions, in a random order, with random factors.

    Each argument is (low, high), or how far the factor may be from 1; for `hue`, from 0.
    """

    def __init__(
        self,
        brightness: Numbers | None = 0,
        contrast: Numbers | None = 0,
        saturation: Numbers | None = 0,
        hue: Numbers | None = 0,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        self.brightness, self.contrast = brightness, contrast
        self.saturation, self.hue = saturation, hue
        self._adjustments()

    def _adjustments(self) -> list[tuple[Any, tuple[float, float], float]]:
        """Each function, with its range of factors and the one that changes nothing."""
        table = [
            ("brightness", F.adjust_brightness, 1, (0, math.inf)),
            ("contrast", F.adjust_contrast, 1, (0, math.inf)),
            ("saturation", F.adjust_saturation, 1, (0, math.inf)),
            ("hue", F.adjust_hue, 0, (-0.5, 0.5)),
        ]
        return [
            (adjust, _interval(_around(same, spread, limits[0]), name, *limits), same)
            for name, adjust, same, limits in table
            if (spread := getattr(self, name)) is not None
        ]

    def _apply_image(self, image: Picture) -> Picture:
        adjustments = self._adjustments()
        random.shuffle(adjustments)
        for adjust, (low, high), same in adjustments:
            if not low == high == same:
                image = adjust(image, random.uniform(low, high))
        return image


class RandomErasing(BaseTransform):
    """With probability `prob`, paints a rectangle with `value`, or with noise if that is "random".

    It has a share `scale` of the area, and height / width `ratio`.
    """

    def __init__(
        self,
        prob: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: Fill = 0,
        inplace: bool = False,
        keys: Keys = None,
    ) -> None:
        super().__init__(keys)
        if isinstance(value, str) and value != "random":
            raise ValueError(
                located(f"RandomErasing: value is numbers or 'random', not {value!r}.")
            )
        self.prob, self.value, self.inplace = _probability(prob), value, inplace
        self.scale, self.ratio = _interval(scale, "scale", 0, 1), _interval(ratio, "ratio", 1e-9)

    def _paint(self, image: Picture, height: int, width: int) -> np.ndarray:
        is_tensor = isinstance(image, Tensor)
        like = image if is_tensor else np.atleast_3d(image)
        channels = like.shape[-3 if is_tensor else -1]
        if not isinstance(self.value, str):
            if np.size(self.value) not in (1, channels):
                wanted = f"a number, or one for each of {channels} channels"
                raise ValueError(located(f"RandomErasing: value must be {wanted}."))
            paint = np.reshape(self.value, (-1, 1, 1) if is_tensor else (1, 1, -1))
        elif is_tensor:
            paint = host_generator().normal(size=(channels, height, width))
        else:
            paint = np.random.normal(size=(height, width, channels)) * 255
        # Through int64, so that noise wraps around in bytes the same way on every processor.
        return (paint.astype(int) if like.dtype.kind in "iu" else paint).astype(like.dtype)

    def _apply_image(self, image: Picture) -> Picture:
        rows, columns = F.size_of(image)
        if random.random() < self.prob:
            for height, width in _rectangles(rows * columns, self.scale, self.ratio):
                if height < rows and width < columns:
                    paint = self._paint(image, height, width)
                    top, left = (np.random.randint(n + 1) for n in (rows - height, columns - width))
                    return F.erase(image, top, left, height, width, paint, self.inplace)
        return image
