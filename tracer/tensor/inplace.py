"""In-place forms. Each computes a new value, makes the tensor hold it, and returns the tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import views
from tracer.core.dispatch import cast, op
from tracer.core.dtypes import converted
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.ranges import rules as range_rules
from tracer.core.tensor import Tensor


@op("overwrite", bounds=range_rules.among(1))
def overwrite(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new`, with a gradient of zero for what it replaces."""
    return jnp.broadcast_to(converted(new, old.dtype), old.shape)


def replace(x: Tensor, result: Tensor) -> Tensor:
    """Make `x` hold `result`, which has its shape. Floats and integers keep their dtype."""
    if result._type is not x._type:
        if result.shape != x.shape:
            shapes = f"{x.shape} tensor cannot hold a result of shape {result.shape}"
            raise ValueError(located(f"In place, a {shapes}."))
        result = views.shaped_like(x, result)
        if result._type.inexact == x._type.inexact and bool not in (x.dtype, result.dtype):
            result = cast(result, dtype=x._type.dtype.name)
    if modes.grad and result._stop and not x._refresh()._stop and result._type.inexact:
        result = overwrite(x, result)
    return overwritten(x, result)


def overwritten(x: Tensor, result: Tensor) -> Tensor:
    """Make `x` hold `result`. If that has another type, `x` shares memory with nothing any more."""
    if result._type is x._type:
        return x._become(result)
    x._require_no_leaf()
    views.move_out(x)
    x._take(result)
    return x


def _retyped(x: Tensor, convert: Callable[[], Tensor]) -> Tensor:
    """Make `x` what `convert` gives. If that is a view of `x`, their elements stay shared."""
    x._require_no_leaf()
    is_shared, read_only, dtype = views.is_shared(x), x._read_only, x.dtype
    result = convert()
    if result._view is None and result._type is x._type:
        return x._become(result)
    view, result._view = result._view if is_shared else None, None
    views.move_out(x)
    x._take(result)
    if view is not None and type(x) is Tensor:
        if modes.recorder is not None:
            modes.recorder.will_change(x, "_view")
        x._view = view
    if read_only is not None and x.dtype == dtype:
        views.read_only(x, read_only)
    return x


def in_place_form(function: Callable[..., Tensor], retypes: bool) -> Callable[..., Tensor]:
    """The in-place form of `function`. Unless `retypes`, the shape and a float dtype must stay."""

    @functools.wraps(function)
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if retypes:
            return _retyped(x, lambda: function(x, *args, **kwargs))
        return replace(x, function(x, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return method
