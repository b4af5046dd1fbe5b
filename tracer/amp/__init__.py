"""Mixed precision: `auto_cast` picks each op's dtype; `GradScaler` protects float16 gradients."""

from tracer.amp._auto_cast import auto_cast
from tracer.amp._scaler import GradScaler

__all__ = ["GradScaler", "auto_cast"]
