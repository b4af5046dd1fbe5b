"""The rules for JAX's primitives, through which any op exports that has no rule of its own."""

from tracer.onnx.primitives import (  # noqa: F401  # they fill the tables
    complex,
    elementwise,
    indexing,
    layout,
    matrices,
    random,
    reductions,
    special,
    windows,
)
