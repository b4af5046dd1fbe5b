"""Mixed precision: `auto_cast` picks each op's dtype; `GradScaler` protects float16 gradients."""

from tracer.amp.casting import auto_cast, is_bfloat16_supported, is_float16_supported
from tracer.amp.halving import decorate
from tracer.amp.scaler import GradScaler

__all__ = ["GradScaler", "auto_cast", "decorate", "is_bfloat16_supported", "is_float16_supported"]
