"""Where Paddle keeps its tools for large models."""

from tracer.distributed.fleet import utils

__all__ = ["utils"]
