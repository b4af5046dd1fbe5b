"""Kernels for batches of sequences, on plain JAX arrays.

A batch is one array of rows and `offsets`: sequence `i` is rows `offsets[i]:offsets[i + 1]`.
Each kernel has a native lowering for the CPU and a pure-XLA one for everything else.
"""

from tracer_ops._arguments import POOL_MODES
from tracer_ops._native import has_native_kernels, portable
from tracer_ops._pooling import lookup_pool, segment_ids, segment_pool

__all__ = [
    "POOL_MODES",
    "has_native_kernels",
    "lookup_pool",
    "portable",
    "segment_ids",
    "segment_pool",
]
