"""In-place forms. Each computes a new value, makes the tensor hold it, and returns the tensor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.tensor import Tensor
from tracer.tensor import sampling, selection
from tracer.tensor.arguments import Operand, op
from tracer.tensor.creation import fill_value_for
from tracer.tensor.manipulation import cast


@op("overwrite")
def _overwrite(old: jax.Array, new: jax.Array) -> jax.Array:
    """`new`, with a gradient of zero for what it replaces."""
    return jnp.broadcast_to(new, old.shape).astype(old.dtype)


def _replace(x: Tensor, result: Tensor) -> Tensor:
    if result._type is not x._type:
        if result.shape != x.shape:
            shapes = f"{x.shape} tensor cannot hold a result of shape {result.shape}"
            raise ValueError(located(f"In place, a {shapes}."))
        if x._type.inexact and result._type.inexact:
            result = cast(result, x.dtype)
    if modes.grad and result._stop and not x._stop and result._type.inexact:
        result = _overwrite(x, result)
    return x._become(result)


def in_place(function: Callable[..., Tensor], retypes: bool = False) -> Callable[..., Tensor]:
    """The in-place form of `function`. Unless `retypes`, the shape and a float dtype must stay."""
    finish = Tensor._become if retypes else _replace

    @functools.wraps(function)
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return finish(x, function(x, *args, **kwargs))

    method.__name__ = method.__qualname__ = f"{function.__name__}_"
    method.__doc__ = f"`{function.__name__}`, in place."
    return method


def fill_(x: Tensor, value: Operand) -> Tensor:
    """Set every element to `value`."""
    return x._become(_overwrite(x, fill_value_for(value, x.dtype.name)))


def zero_(x: Tensor) -> Tensor:
    """Set every element to 0."""
    return x._become(_overwrite(x, 0))


def uniform_(
    x: Tensor, min: float = 0, max: float = 1.0, seed: int = 0, name: str | None = None
) -> Tensor:
    """Fill with floats drawn evenly from [min, max)."""
    return _replace(x, sampling.uniform(x.shape, x.dtype, min, max, seed))


def normal_(x: Tensor, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> Tensor:
    """Fill with normal draws."""
    return _replace(x, sampling.gaussian(x.shape, x.dtype, mean, std))


def bernoulli_(x: Tensor, p: Operand = 0.5, name: str | None = None) -> Tensor:
    """Fill with 1 with probability `p`, and otherwise with 0."""
    return _replace(x, sampling.bernoulli(x, p))


def where_(condition: Tensor, x: Tensor, y: Operand, name: str | None = None) -> Tensor:
    """Set `x` to `y` wherever `condition` does not hold."""
    return _replace(x, selection.where(condition, x, y))
