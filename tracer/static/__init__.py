"""What remains of Paddle's static-graph namespace."""

from tracer.static import nn

__all__ = ["nn"]
