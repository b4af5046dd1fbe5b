"""JAX's 64-bit types, switched on for tracer's own calls and never for the user's.

With the switch off, JAX cuts a 64-bit NumPy array or Python number without a word, and lowers some
primitives in 32 bits. So whatever hands data to JAX, or traces a kernel, does it through here.
With the switch on, `arange`, `zeros` and the like default to 64 bits, so a kernel names its dtypes.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import jax
from jax.extend.core import Literal, jaxprs_in_params

P = ParamSpec("P")
R = TypeVar("R")

_switch: Any = jax.enable_x64
_get, _set = _switch.get_local, _switch.set_local
WIDE_DTYPES = ("int64", "uint64", "float64", "complex128")


def enabled() -> AbstractContextManager[None]:
    """A `with` block in which the switch is on."""
    scope: AbstractContextManager[None] = _switch(True)
    return scope


def scoped(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, called with the switch on. It costs a quarter of what `enabled` does."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        outer = _get()
        try:
            _set(True)
            return function(*args, **kwargs)
        finally:
            _set(outer)

    call.__name__ = getattr(function, "__name__", "call")
    return call


class Jitted(Protocol):
    """`jitted` is JAX's own function, to trace or lower inside `enabled`."""

    jitted: Any

    def __call__(self, *args: Any) -> Any: ...


def jit(function: Callable[..., Any], **options: Any) -> Jitted:
    """`jax.jit`, for a function that is traced, compiled and called with the switch on."""
    jitted = jax.jit(function, **options)
    call = cast(Jitted, scoped(jitted))
    call.jitted = jitted
    return call


def jit_narrow(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jit` for a function whose jaxpr `is_narrow`. Its calls need no switch, and pay nothing."""
    return jax.jit(scoped(function))


def is_narrow(jaxpr: Any) -> bool:
    """Whether no value in `jaxpr` has 64 bits."""
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    values = [*jaxpr.invars, *jaxpr.constvars, *[x for x in jaxpr.outvars if type(x) is Literal]]
    values += [x for eqn in jaxpr.eqns for x in (*eqn.invars, *eqn.outvars)]
    if any(getattr(getattr(x.aval, "dtype", None), "name", "") in WIDE_DTYPES for x in values):
        return False
    return all(is_narrow(inner) for eqn in jaxpr.eqns for inner in jaxprs_in_params(eqn.params))


def device_put(*args: Any, **kwargs: Any) -> Any:
    """`jax.device_put`. Inside a user's `jax.jit` it gives an array too, and not a tracer."""
    with enabled(), jax.ensure_compile_time_eval():
        return jax.device_put(*args, **kwargs)
