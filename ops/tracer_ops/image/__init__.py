"""Convolution, pooling and batch normalisation, with channels last."""

from tracer_ops.image.batch_norm import normalise_batch
from tracer_ops.image.convolution import Steps, convolve, convolves_natively
from tracer_ops.image.pooling import lowest, max_pool
from tracer_ops.image.regions import align_regions

__all__ = [
    "Steps",
    "align_regions",
    "convolve",
    "convolves_natively",
    "lowest",
    "max_pool",
    "normalise_batch",
]
