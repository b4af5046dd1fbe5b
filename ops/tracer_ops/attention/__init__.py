"""Scaled dot-product attention, for padded batches and for packed rows."""

from tracer_ops.attention.dense import dense_attention, dense_attention_with_weights
from tracer_ops.attention.packed import segment_attention
from tracer_ops.attention.padded import padded_attention

__all__ = [
    "dense_attention",
    "dense_attention_with_weights",
    "padded_attention",
    "segment_attention",
]
