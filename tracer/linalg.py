"""Linear algebra."""

from tracer.tensor.norms import norm

__all__ = ["norm"]
