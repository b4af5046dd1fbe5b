"""Paddle's second path to some top-level names. New code should use `tracer.<name>`."""

from tracer.core.dtypes import get_default_dtype, set_default_dtype
from tracer.core.random import seed
from tracer.nn.parameter import ParamAttr

__all__ = ["ParamAttr", "get_default_dtype", "seed", "set_default_dtype"]
