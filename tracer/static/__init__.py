"""What remains of Paddle's static-graph namespace."""

from tracer.static import nn
from tracer.static.build_strategy import BuildStrategy
from tracer.static.input_spec import InputSpec

__all__ = ["BuildStrategy", "InputSpec", "nn"]
