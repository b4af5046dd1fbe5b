"""Convolution, max pooling and batch normalisation, with channels last."""

from tracer_ops.image.batch_norm import normalise_batch
from tracer_ops.image.convolution import Steps, convolve, convolves_natively
from tracer_ops.image.pooling import lowest, max_pool

__all__ = ["Steps", "convolve", "convolves_natively", "lowest", "max_pool", "normalise_batch"]
