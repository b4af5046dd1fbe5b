"""PaddlePaddle's API on JAX: write ordinary layers and loops, add `@to_static`, get XLA's speed."""

from tracer import optimizer, regularizer
from tracer import nn
from tracer import tensor as tensor
from tracer.core.dtypes import (
    bfloat16,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from tracer.core.dtypes import bool_ as bool
from tracer.core.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from tracer.core.random import get_rng_state, seed, set_rng_state
from tracer.core.tape import grad
from tracer.core.tensor import Tensor
from tracer.nn.parameter import ParamAttr, create_parameter

__all__ = [
    "ParamAttr",
    "Tensor",
    "bfloat16",
    "bool",
    "create_parameter",
    "enable_grad",
    "float16",
    "float32",
    "float64",
    "get_default_dtype",
    "get_rng_state",
    "grad",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "nn",
    "no_grad",
    "optimizer",
    "regularizer",
    "seed",
    "set_default_dtype",
    "set_grad_enabled",
    "set_rng_state",
    "uint8",
]
