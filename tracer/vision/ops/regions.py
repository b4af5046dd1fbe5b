"""Features of a fixed size from boxes of any size."""

from __future__ import annotations

import operator

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import PerAxis, op, per_axis, require_rank, widened
from tracer.nn.layer import Layer
from tracer.tensor.creation import to_tensor
from tracer_ops.image import align_regions


@op("boxes_add_up", differentiable=False)
def _boxes_add_up(counts: Array, boxes: Array) -> Array:
    return jnp.all(counts >= 0) & (jnp.sum(counts) == jnp.asarray(boxes.shape[0]))


@op("roi_align")
def _roi_align(
    x: Array,
    boxes: Array,
    counts: Array,
    scale: Array,
    *,
    bins: tuple[int, int],
    samples: int,
    aligned: bool,
) -> Array:
    if boxes.shape[1:] != (4,) or counts.shape != x.shape[:1] or counts.dtype.kind not in "iu":
        raise ValueError("boxes must be [count, 4], and boxes_num one integer for each image.")
    pixels = jnp.moveaxis(widened(x), 1, -1)
    places = boxes.astype(pixels.dtype) * scale - (0.5 if aligned else 0)
    extents = places[:, 2:] - places[:, :2]
    numbers = jnp.arange(boxes.shape[0], dtype=np.int32)
    image = jnp.sum(numbers[:, None] >= jnp.cumsum(counts), 1, dtype=np.int32)
    extents = extents if aligned else jnp.maximum(extents, 1)
    pooled = align_regions(pixels, places[:, :2], extents, image, bins, samples)
    return jnp.moveaxis(pooled, -1, 1).astype(jnp.result_type(x, 1.0))


@traceable
def roi_align(
    x: Tensor,
    boxes: Tensor,
    boxes_num: Tensor,
    output_size: PerAxis,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = True,
    name: str | None = None,
) -> Tensor:
    """Each box of `x` as a grid of bins: [boxes, channels, *output_size]. Boxes get no gradient.

    The first `boxes_num[0]` boxes are of the first image, and so on. They are multiplied by
    `spatial_scale`, and if `aligned` moved back by half a pixel. A bin is the mean of
    `sampling_ratio`² bilinear samples or, if that is not positive, of about one for each pixel.
    """
    require_rank(x, (4,), "roi_align")
    counts = boxes_num if isinstance(boxes_num, Tensor) else to_tensor(boxes_num)
    boxes, bins = boxes.detach(), per_axis(output_size, 2, "roi_align: output_size")
    message = "roi_align: boxes_num must count each image's boxes, and add up to all of them."
    check(_boxes_add_up(counts, boxes), ValueError(located(message)))
    samples = max(operator.index(sampling_ratio), 0)
    return _roi_align(
        x, boxes, counts, spatial_scale, bins=bins, samples=samples, aligned=bool(aligned)
    )


class RoIAlign(Layer):
    """`roi_align`, with about one sample for each pixel."""

    def __init__(self, output_size: PerAxis, spatial_scale: float = 1.0) -> None:
        super().__init__()
        self._output_size, self._spatial_scale = output_size, spatial_scale

    def forward(self, x: Tensor, boxes: Tensor, boxes_num: Tensor, aligned: bool = True) -> Tensor:
        return roi_align(x, boxes, boxes_num, self._output_size, self._spatial_scale, -1, aligned)
