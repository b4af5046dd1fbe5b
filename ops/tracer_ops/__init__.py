"""Kernels for batches of sequences, on plain JAX arrays.

A batch is one array of rows and `offsets`: sequence `i` is rows `offsets[i]:offsets[i + 1]`.
Each kernel has a pure-XLA lowering for every platform, and faster ones for some.
"""

from tracer_ops.backend import has_native_kernels, portable
from tracer_ops.segment import POOL_MODES, lookup_pool, segment_ids, segment_pool

__all__ = [
    "POOL_MODES",
    "has_native_kernels",
    "lookup_pool",
    "portable",
    "segment_ids",
    "segment_pool",
]
