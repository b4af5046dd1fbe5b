"""What remains of Paddle's static-graph namespace."""

from tracer.static import nn
from tracer.static._input_spec import InputSpec

__all__ = ["InputSpec", "nn"]
