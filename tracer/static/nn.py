"""Control flow and the sequence functions, under the names of Paddle's static graph."""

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
from tracer.static.control_flow import case, cond, while_loop

__all__ = [
    "case",
    "cond",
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
    "while_loop",
]
