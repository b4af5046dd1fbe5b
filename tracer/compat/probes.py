"""Answers to what Paddle programs ask about the framework, and switches with nothing to switch."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, ClassVar, NoReturn, TypeVar

import jax
import numpy as np

from tracer.compat.unsupported import refusal
from tracer.core import dtypes
from tracer.core.dtypes import DTypeLike
from tracer.core.modes import modes, traceable
from tracer.nn.parameter import Attr, ParamAttr
from tracer.tensor.device import Place, get_device

F = TypeVar("F")

VarDesc = SimpleNamespace(
    VarType=SimpleNamespace(
        BOOL=dtypes.bool_,
        UINT8=dtypes.uint8,
        INT8=dtypes.int8,
        INT16=dtypes.int16,
        INT32=dtypes.int32,
        INT64=dtypes.int64,
        FP16=dtypes.float16,
        BF16=dtypes.bfloat16,
        FP32=dtypes.float32,
        FP64=dtypes.float64,
    )
)


def in_declarative_mode() -> bool:
    """False, under `to_static` too: a function behaves the same with and without it."""
    return False


class StaticModeScope:
    """A `with` block that matters only in Paddle's old static mode, such as `fp16_guard`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        pass


def disable_signal_handler() -> None:
    """Nothing to switch off: tracer handles no signal."""


def set_prim_eager_enabled(value: bool) -> None:
    """Nothing to switch: Paddle needs this for higher derivatives, which every op here has."""


def dygraph_only(function: F) -> F:
    """`function` itself: there is no static mode to keep it from."""
    return function


@traceable  # a trace is guarded by the mode that it starts in
def amp_state() -> bool:
    """Whether `auto_cast` is on."""
    return modes.amp is not None


class _RandomStreams:
    """Paddle's named random streams for tensor parallelism. There are none, as in one process."""

    states_: ClassVar[dict[str, object]] = {}

    def rng_state(self, name: str = "model_parallel_rng") -> NoReturn:
        raise refusal("tracer.distributed.fleet.meta_parallel.RNGStatesTracker.rng_state")


def get_rng_state_tracker() -> _RandomStreams:
    return _RandomStreams()


def gpu_count() -> int:
    return jax.local_device_count() if jax.default_backend() == "gpu" else 0


def empty_cache() -> None:
    """Nothing to give back: JAX keeps its pool of memory, and reuses what tensors have freed."""


def current_place() -> Place:
    return Place(get_device())


@traceable
def convert_dtype(dtype: DTypeLike) -> str:
    """The name of a dtype."""
    return np.dtype(dtype).name


def attr_list(param_attr: Attr | list[Attr], n: int) -> list[Any]:
    """`n` ParamAttrs, from one or from a list of `n`."""
    if not isinstance(param_attr, list | tuple):
        return [ParamAttr._to_attr(param_attr) for _ in range(n)]
    if len(param_attr) != n:
        raise ValueError(f"Give one attr, or a list of {n}, not of {len(param_attr)}.")
    return [ParamAttr._to_attr(attr) for attr in param_attr]
