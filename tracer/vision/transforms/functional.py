"""The transforms as functions. Pillow does the work for its images, and `pixels` for the rest.

A tensor is transformed as a NumPy array, so no size or crop is compiled for. Only one that needs a
gradient, or is in a trace, goes through ops. The result never shares memory with it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from tracer.core.dtypes import is_floating
from tracer.core.errors import located
from tracer.core.forking import Forked
from tracer.core.modes import modes
from tracer.core.tensor import Tensor, adopt_host, from_host
from tracer.nn.functional.arguments import PerAxis, one_of, per_axis
from tracer.tensor.inplace import replace
from tracer.tensor.manipulation import moveaxis
from tracer.vision.transforms import pixels
from tracer.vision.transforms.pixels import Pixels

__traceable__ = True  # `to_static` calls these as they are; see `core.modes.traceable`

Picture: TypeAlias = Any  # a Pillow image, an array [H, W] or [H, W, C], or a Tensor [..., C, H, W]
Fill: TypeAlias = float | Sequence[float] | str
Numbers: TypeAlias = float | Sequence[float]

_FILTERS = {each.name.lower(): each for each in Image.Resampling}
_PADDING_MODES = ("constant", "edge", "reflect", "symmetric")


def size_of(img: Picture) -> tuple[int, int]:
    """The height and width of a picture. Anything else is refused."""
    if isinstance(img, Image.Image):
        return img.height, img.width
    if isinstance(img, np.ndarray) and img.ndim in (2, 3):
        return img.shape[0], img.shape[1]
    if isinstance(img, Tensor) and img.ndim in (3, 4):
        return img.shape[-2], img.shape[-1]
    shape = f" of shape {list(img.shape)}" if isinstance(img, np.ndarray | Tensor) else ""
    raise TypeError(
        located(
            "A picture is a Pillow image, an array [H, W] or [H, W, C], or a tensor [C, H, W] or "
            f"[N, C, H, W]. This is a {type(img).__name__}{shape}."
        )
    )


def on_host(function: Callable[[Pixels], Pixels], x: Tensor) -> Tensor:
    """`function` of the tensor: of its NumPy array, unless ops have to be recorded."""
    is_traced = modes.recorder is not None and not isinstance(modes.recorder, Forked)
    if is_traced or (modes.grad and not x.stop_gradient):
        result: Tensor = function(x).clone()
        return result
    return adopt_host(np.ascontiguousarray(function(x.numpy())))


def _moved(x: Pixels, source: int, destination: int) -> Pixels:
    return (moveaxis if isinstance(x, Tensor) else np.moveaxis)(x, source, destination)


def _on_pixels(img: Picture, function: Callable[..., Pixels], *args: Any) -> Picture:
    """`function` of the picture's pixels with the channels last, as the same kind of picture."""
    size_of(img)
    if isinstance(img, Tensor):
        return on_host(lambda x: _moved(function(_moved(x, -3, -1), *args), -1, -3), img)
    array = np.asarray(img)
    result = function(np.atleast_3d(array), *args)
    result = result[..., 0] if array.ndim == 2 and result.shape[-1] == 1 else result
    if not isinstance(img, Image.Image):
        return result
    if img.mode == "1":  # whose bytes hold eight pixels each
        return Image.fromarray(result)
    made = Image.frombytes(img.mode, result.shape[1::-1], result.tobytes())
    if img.palette is not None:
        made.putpalette(img.palette)
    return made


def _pillow_colour(fill: Any, img: Image.Image) -> Any:
    """Pillow would read one integer as packed channels, so that 255 is red."""
    if isinstance(fill, str):
        return fill
    bands = len(img.getbands())
    parts = [fill] * bands if np.ndim(fill) == 0 else fill
    parts = [float(part) if img.mode == "F" else round(part) for part in parts]
    return parts[0] if len(parts) == 1 == bands else tuple(parts)


def to_tensor(pic: Picture, data_format: str = "CHW") -> Tensor:
    """A tensor in the layout "CHW" or "HWC". Bytes become float32 in [0, 1]; a tensor is kept."""
    size_of(pic)
    is_first = one_of(data_format.upper(), ("CHW", "HWC"), "to_tensor: data_format") == "CHW"
    if isinstance(pic, Tensor):
        return pic if is_first else moveaxis(pic, -3, -1)
    if isinstance(pic, Image.Image) and (pic.mode == "1" or pic.mode.startswith("I;16")):
        pic = pic.convert("L" if pic.mode == "1" else "I")
    array = np.atleast_3d(pic).transpose((2, 0, 1) if is_first else (0, 1, 2))
    if array.dtype != np.uint8:
        return from_host(array)
    scaled = array.astype(np.float32, order="C")
    scaled /= 255
    return adopt_host(scaled)


def normalize(
    img: Picture, mean: Numbers, std: Numbers, data_format: str = "CHW", to_rgb: bool = False
) -> Picture:
    """`(img - mean) / std` for each channel, which `to_rgb` first reverses.

    A Pillow image becomes an array, whose `data_format` is "HWC". A grey one gains a first axis.
    """
    size_of(img)
    is_first = one_of(data_format.upper(), ("CHW", "HWC"), "normalize: data_format") == "CHW"
    img, axis = np.asarray(img) if isinstance(img, Image.Image) else img, -3 if is_first else -1
    shift, scale = (
        np.asarray(numbers, np.float32).reshape((-1, 1, 1) if is_first else (1, 1, -1))
        for numbers in (mean, std)
    )
    if not scale.all():
        raise ValueError(located(f"normalize: std must not be 0, and is {std}."))
    channels = img.shape[axis] if img.ndim >= -axis else 1
    if len({channels, shift.size, scale.size} - {1}) > 1:
        raise ValueError(
            located(
                f"normalize: as {data_format}, a picture of shape {list(img.shape)} has {channels} "
                f"channels, but there are {shift.size} means and {scale.size} stds. Put ToTensor "
                "or Transpose first, or pass the picture's data_format."
            )
        )

    def normalised(x: Pixels) -> Pixels:
        x = pixels.flip(x, axis) if to_rgb and x.ndim > 2 else x
        return ((x if is_floating(x.dtype) else x.astype("float32")) - shift) / scale

    return on_host(normalised, img) if isinstance(img, Tensor) else normalised(img)


def resize(img: Picture, size: PerAxis, interpolation: str = "bilinear") -> Picture:
    """Resize to (height, width) or, for one number, so that the shorter side is that long.

    `interpolation` is "nearest", "bilinear", "bicubic" or "lanczos"; for a Pillow image also "box"
    or "hamming", and for the others "area". Only Pillow images are smoothed as they shrink.
    """
    old, new = size_of(img), per_axis(size, 2, "resize: size")
    if 0 in old:
        raise ValueError(located(f"resize: the picture is empty, {old[0]} × {old[1]}."))
    if np.ndim(size) == 0:
        new = tuple([new[0] * side // min(old) for side in old])
    if isinstance(img, Image.Image):
        chosen = _FILTERS[one_of(interpolation, _FILTERS, "resize: interpolation")]
        return img.resize((new[1], new[0]), chosen)
    one_of(interpolation, (*pixels.INTERPOLATIONS, "area"), "resize: interpolation")
    pools = interpolation == "area" and isinstance(img, Tensor)
    return _on_pixels(img, pixels.resize, new, "pooling" if pools else interpolation)


def pad(img: Picture, padding: PerAxis, fill: Fill = 0, padding_mode: str = "constant") -> Picture:
    """Add `padding`: one number, (left and right, top and bottom) or (left, top, right, bottom).

    `padding_mode` is "constant", which uses `fill`, or "edge", "reflect" or "symmetric".
    """
    one_of(padding_mode, _PADDING_MODES, "pad: padding_mode")
    sides: Any = per_axis(
        np.tile(padding, 2) if np.size(padding) == 2 else padding, 4, "padding", 0
    )
    if isinstance(img, Image.Image) and padding_mode == "constant":
        return ImageOps.expand(img, sides, _pillow_colour(fill, img))
    return _on_pixels(img, pixels.pad, sides, fill, padding_mode)


def crop(img: Picture, top: int, left: int, height: int, width: int) -> Picture:
    """A rectangle of the picture. Beyond its edge a Pillow image is black, and the others end."""
    if isinstance(img, Image.Image):
        return img.crop((left, top, left + width, top + height))
    top, left, height, width = per_axis([top, left, height, width], 4, "crop: each number", 0)
    return _on_pixels(img, lambda x: x[..., top : top + height, left : left + width, :])


def center_crop(img: Picture, output_size: PerAxis) -> Picture:
    """The middle of the picture, of (height, width) or a square. A small one gets black margins."""
    old, new = size_of(img), per_axis(output_size, 2, "center_crop: size")
    top, left = (round((have - want) / 2) for have, want in zip(old, new))
    if not isinstance(img, Image.Image) and (new[0] > old[0] or new[1] > old[1]):
        margin = max(new[0] - old[0], new[1] - old[1])
        img, top, left = pad(img, margin), top + margin, left + margin
    return crop(img, top, left, *new)


def hflip(img: Picture) -> Picture:
    """Swap left and right."""
    if isinstance(img, Image.Image):
        return ImageOps.mirror(img)
    return _on_pixels(img, pixels.flip, -2)


def vflip(img: Picture) -> Picture:
    """Swap top and bottom."""
    if isinstance(img, Image.Image):
        return ImageOps.flip(img)
    return _on_pixels(img, pixels.flip, -3)


def rotate(
    img: Picture,
    angle: float,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = 0,
) -> Picture:
    """Turn by `angle` degrees anticlockwise about `center`, (x, y). `expand` keeps the corners."""
    if not isinstance(img, Image.Image):
        one_of(interpolation, pixels.INTERPOLATIONS, "rotate: interpolation")
        return _on_pixels(img, pixels.rotate, angle, interpolation, expand, center, fill)
    one_of(interpolation, ("nearest", "bilinear", "bicubic"), "rotate: interpolation")
    pivot = None if center is None else (center[0], center[1])
    colour = _pillow_colour(fill, img)
    return img.rotate(angle, _FILTERS[interpolation], expand, pivot, fillcolor=colour)


def to_grayscale(img: Picture, num_output_channels: int = 1) -> Picture:
    """The brightness of an RGB picture, as one channel or as three equal ones."""
    one_of(num_output_channels, (1, 3), "to_grayscale: num_output_channels")
    if isinstance(img, Image.Image):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    return _on_pixels(img, pixels.to_grayscale, num_output_channels)


def _enhanced(img: Picture, factor: float, enhancer: Any, towards: str) -> Picture:
    if not factor >= 0:
        raise ValueError(located(f"A colour's factor must be at least 0, not {factor}."))
    if isinstance(img, Image.Image):
        return enhancer(img).enhance(factor)
    if isinstance(img, np.ndarray) and is_floating(img.dtype) and img.max(initial=0) > 1:
        message = "Colours in floats go up to 1. Divide this array by 255, or make it uint8."
        raise ValueError(located(message))
    return _on_pixels(img, pixels.blend, float(factor), towards)


def adjust_brightness(img: Picture, brightness_factor: float) -> Picture:
    """Multiply the pixels by the factor, up to white: 255 for bytes and 1 for floats."""
    return _enhanced(img, brightness_factor, ImageEnhance.Brightness, "black")


def adjust_contrast(img: Picture, contrast_factor: float) -> Picture:
    """Multiply each pixel's distance from the picture's mean grey by the factor."""
    return _enhanced(img, contrast_factor, ImageEnhance.Contrast, "mean")


def adjust_saturation(img: Picture, saturation_factor: float) -> Picture:
    """Multiply each pixel's distance from its own grey by the factor."""
    return _enhanced(img, saturation_factor, ImageEnhance.Color, "grey")


def adjust_hue(img: Picture, hue_factor: float) -> Picture:
    """Turn the hues by a share of the colour wheel, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(located(f"hue_factor must be in [-0.5, 0.5], not {hue_factor}."))
    if not isinstance(img, Image.Image):
        return _on_pixels(img, pixels.turn_hue, float(hue_factor))
    if Image.getmodebase(img.mode) == "L":
        return img
    turned = [(level + int(hue_factor * 255)) % 256 for level in range(256)]
    made = img.convert("HSV").point([*turned, *range(256), *range(256)]).convert(img.mode)
    if img.mode == "RGBA":
        made.putalpha(img.getchannel("A"))
    return made


def erase(img: Picture, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Picture:
    """Set `h` rows from `i` and `w` columns from `j` to `v`, which has the picture's layout."""
    rows, columns = slice(i, i + h), slice(j, j + w)

    def erased(x: Pixels) -> Pixels:
        y = x.clone() if isinstance(x, Tensor) else x.copy()
        y[..., rows, columns] = v
        return y

    if isinstance(img, Tensor):
        size_of(img)
        needs_ops = isinstance(v, Tensor) and not v.stop_gradient
        made = erased(img) if needs_ops else on_host(erased, img)
        return replace(img, made) if inplace else made

    def painted(x: np.ndarray) -> np.ndarray:
        y = x if inplace and isinstance(img, np.ndarray) else x.copy()
        y[rows, columns] = np.atleast_3d(v) if np.ndim(v) == 2 else v
        return y

    result = _on_pixels(img, painted)
    if inplace and isinstance(img, Image.Image):
        img.paste(result)
    return img if inplace else result
