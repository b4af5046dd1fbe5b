"""Mixed precision: `auto_cast` picks each op's dtype; `GradScaler` protects float16 gradients."""

from tracer.amp.casting import auto_cast
from tracer.amp.scaler import GradScaler

__all__ = ["GradScaler", "auto_cast"]
