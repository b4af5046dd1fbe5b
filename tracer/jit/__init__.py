"""`to_static`, and saving what it captures."""

from tracer.jit.errors import CaptureError
from tracer.jit.function import StaticFunction, enable_to_static, not_to_static, to_static
from tracer.runtime.program import Program

__all__ = [
    "CaptureError",
    "Program",
    "StaticFunction",
    "enable_to_static",
    "not_to_static",
    "to_static",
]
