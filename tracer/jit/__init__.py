"""`to_static`, and saving what it captures."""

from tracer.jit.errors import CaptureError
from tracer.jit.function import StaticFunction, enable_to_static, not_to_static, to_static
from tracer.jit.saving.export import export
from tracer.jit.saving.loading import TranslatedLayer, load
from tracer.jit.saving.writing import save
from tracer.runtime import compiles
from tracer.runtime.disk_cache import enable_cache
from tracer.runtime.program import Program

__all__ = [
    "CaptureError",
    "Program",
    "StaticFunction",
    "TranslatedLayer",
    "enable_cache",
    "enable_to_static",
    "export",
    "load",
    "not_to_static",
    "save",
    "to_static",
]

compiles.listen()
