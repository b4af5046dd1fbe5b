"""The counters behind names such as `linear_0.w_0`."""

from tracer.core.names import generate, guard, switch

__all__ = ["generate", "guard", "switch"]
