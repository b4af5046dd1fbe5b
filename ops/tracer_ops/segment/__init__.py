"""Pooling and recurrences along each sequence of a batch."""

from tracer_ops.segment.arguments import POOL_MODES
from tracer_ops.segment.ctc import segment_ctc
from tracer_ops.segment.cumulative import segment_cumsum
from tracer_ops.segment.pooling import lookup_pool, segment_ids, segment_pool, take_rows
from tracer_ops.segment.recurrence import States, segment_scan

__all__ = [
    "POOL_MODES",
    "States",
    "lookup_pool",
    "segment_ctc",
    "segment_cumsum",
    "segment_ids",
    "segment_pool",
    "segment_scan",
    "take_rows",
]
