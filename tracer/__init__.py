"""PaddlePaddle's API on JAX: write ordinary layers and loops, add `@to_static`, get XLA's speed."""

from tracer import (
    amp,
    audio,
    autograd,
    callbacks,
    distributed,
    distribution,
    fft,
    geometric,
    io,
    jit,
    linalg,
    metric,
    nn,
    onnx,
    optimizer,
    regularizer,
    signal,
    static,
    text,
    vision,
)
from tracer import framework as framework
from tracer import tensor as tensor
from tracer.compat import paths as _paths
from tracer.compat import pickles as _pickles  # noqa: F401
from tracer.compat import utilities as utils
from tracer.compat import version
from tracer.compat.alias import alias_paddle
from tracer.compat.probes import disable_signal_handler, in_declarative_mode
from tracer.core import forking as _forking  # noqa: F401
from tracer.core.autograd.tape import grad
from tracer.core.dtypes import (
    bfloat16,
    complex64,
    complex128,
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
from tracer.core.numerics import check_numerics
from tracer.core.random import seed
from tracer.core.tensor import Tensor
from tracer.distributed.data_parallel import DataParallel
from tracer.hapi import Model
from tracer.interop.from_jax import from_jax
from tracer.interop.to_jax import to_jax
from tracer.io.streams import get_rng_state, set_rng_state
from tracer.jit import to_static
from tracer.nn.parameter import ParamAttr, create_parameter
from tracer.ragged import Ragged
from tracer.storage.checkpoint import load, save
from tracer.tensor import *  # noqa: F403  (the functions that are declared `@public`)
from tracer.tensor import device
from tracer.tensor.constants import dtype, e, inf, nan, newaxis, pi
from tracer.viz import flops, summary

__all__ = [
    "DataParallel",
    "Model",
    "ParamAttr",
    "Ragged",
    "Tensor",
    "alias_paddle",
    "amp",
    "audio",
    "autograd",
    "bfloat16",
    "bool",
    "callbacks",
    "check_numerics",
    "complex128",
    "complex64",
    "create_parameter",
    "device",
    "disable_signal_handler",
    "distributed",
    "distribution",
    "dtype",
    "e",
    "enable_grad",
    "fft",
    "float16",
    "float32",
    "float64",
    "flops",
    "from_jax",
    "geometric",
    "get_default_dtype",
    "get_rng_state",
    "grad",
    "in_declarative_mode",
    "inf",
    "int16",
    "int32",
    "int64",
    "int8",
    "io",
    "is_grad_enabled",
    "jit",
    "linalg",
    "load",
    "metric",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "onnx",
    "optimizer",
    "pi",
    "regularizer",
    "save",
    "seed",
    "set_default_dtype",
    "set_grad_enabled",
    "set_rng_state",
    "signal",
    "static",
    "summary",
    "text",
    "to_jax",
    "to_static",
    "uint8",
    "utils",
    "version",
    "vision",
]
__all__ += tensor.__all__
__version__ = version.full_version  # Paddle's, since that is what programs check it for

_paths.install()
