"""Parameters as one flat vector."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import jax.numpy as jnp
from jax import Array

from tracer.core.dispatch import op
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor, assign_all, placed_like


@op("ravel_all", differentiable=False)
def ravel_all(*parts: Array) -> Array:
    return jnp.concatenate([part.ravel() for part in parts])


@op("unravel_all", differentiable=False)
def _unravel_all(vector: Array, *likes: Array) -> list[Array]:
    sizes = [like.size for like in likes]
    if vector.ndim != 1 or vector.size < sum(sizes):
        raise ValueError(f"the parameters need a vector of {sum(sizes)} elements")
    parts = jnp.split(vector, list(itertools.accumulate(sizes)))
    return [part.reshape(like.shape).astype(like.dtype) for part, like in zip(parts, likes)]


@traceable
def _overwrite(vector: Tensor, parameters: list[Tensor]) -> None:
    values = _unravel_all(vector, *parameters)
    assign_all(parameters, [placed_like(new, old) for new, old in zip(values, parameters)])


def parameters_to_vector(parameters: Iterable[Tensor], name: str | None = None) -> Tensor:
    """The numbers of all parameters end to end, as a new leaf that takes a gradient."""
    vector: Tensor = ravel_all(*parameters)
    vector.stop_gradient = False
    return vector


def vector_to_parameters(
    vec: Tensor, parameters: Iterable[Tensor], name: str | None = None
) -> None:
    """Fill the parameters, in order, from the start of `vec`."""
    _overwrite(vec, list(parameters))
