"""Runs a small op's jaxpr on NumPy, so that it never waits for the compiler."""

# Each of these adds its rules to the table.
from tracer.core.eager.on_numpy import (  # noqa: F401
    control,
    elementwise,
    indexing,
    layout,
    matrices,
    random,
    reductions,
    windows,
)
