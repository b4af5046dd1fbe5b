"""In-place forms. Each computes a new value, makes the tensor hold it, and returns the tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import range_rules
from tracer.core.dispatch import cast, op
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.tensor import Tensor


@op("overwrite", bounds=range_rules.among(1))
def overwrite(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new`, with a gradient of zero for what it replaces."""
    return jnp.broadcast_to(new, old.shape).astype(old.dtype)


def replace(x: Tensor, result: Tensor) -> Tensor:
    """Make `x` hold `result`, which has its shape. A float or `int32` tensor keeps its dtype."""
    if result._type is not x._type:
        if result.shape != x.shape:
            shapes = f"{x.shape} tensor cannot hold a result of shape {result.shape}"
            raise ValueError(located(f"In place, a {shapes}."))
        if (x._type.inexact or x._type.wraps) and result._type.inexact == x._type.inexact:
            result = cast(result, dtype=x._type.dtype_name)
    if modes.grad and result._stop and not x._stop and result._type.inexact:
        result = overwrite(x, result)
    return x._become(result)


def in_place_form(function: Callable[..., Tensor], retypes: bool) -> Callable[..., Tensor]:
    """The in-place form of `function`. Unless `retypes`, the shape and a float dtype must stay."""
    finish = Tensor._become if retypes else replace

    @functools.wraps(function)
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return finish(x, function(x, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return method
