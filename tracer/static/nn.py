"""The sequence functions, under the names that Paddle's static graph gave them."""

from tracer.nn.functional.sequence import (
    sequence_concat,
    sequence_conv,
    sequence_cumsum,
    sequence_expand,
    sequence_first_step,
    sequence_last_step,
    sequence_mask,
    sequence_pad,
    sequence_pool,
    sequence_reverse,
    sequence_slice,
    sequence_softmax,
    sequence_unpad,
)

__all__ = [
    "sequence_concat",
    "sequence_conv",
    "sequence_cumsum",
    "sequence_expand",
    "sequence_first_step",
    "sequence_last_step",
    "sequence_mask",
    "sequence_pad",
    "sequence_pool",
    "sequence_reverse",
    "sequence_slice",
    "sequence_softmax",
    "sequence_unpad",
]
