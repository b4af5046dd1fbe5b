"""What remains of Paddle's static-graph namespace."""

from tracer.static import nn
from tracer.static.input_spec import InputSpec

__all__ = ["InputSpec", "nn"]
