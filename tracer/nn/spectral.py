"""Dividing a weight by its largest singular value, which power iteration estimates."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax

from tracer.core.dispatch import op
from tracer.core.dtypes import DTypeLike
from tracer.core.tensor import Tensor
from tracer.nn.initializer import Normal
from tracer.nn.layer import Layer
from tracer.nn.parameter import ParamAttr


def _matrix(weight: Array, dim: int) -> Array:
    return jnp.moveaxis(weight, dim, 0).reshape(weight.shape[dim], -1)


@op("power_iteration", differentiable=False)
def power_iteration(
    weight: Array, u: Array, v: Array, *, dim: int, steps: int, eps: float
) -> tuple[Array, Array]:
    """Better estimates `u` and `v` of the first left and right singular vectors."""
    matrix = _matrix(weight, dim)

    def unit(x: Array) -> Array:
        return (x / jnp.maximum(jnp.sqrt(jnp.sum(x * x)), eps)).astype(u.dtype)

    def step(_: Array, vectors: tuple[Array, Array]) -> tuple[Array, Array]:
        right = unit(vectors[0] @ matrix)
        return unit(matrix @ right), right

    found: tuple[Array, Array] = lax.fori_loop(0, steps, step, (u, v), unroll=steps <= 4)
    return found


@op("spectral_norm")
def spectrally_normed(weight: Array, u: Array, v: Array, *, dim: int) -> Array:
    return (weight / (u @ _matrix(weight, dim) @ v)).astype(weight.dtype)


@op("spectral_norm_by_element")
def spectrally_normed_by_element(weight: Array, u: Array, v: Array, *, dim: int) -> Array:
    """The same value, with the gradient of Paddle's named op, which GAN recipes were tuned on.

    That is not the derivative: it scales each element's cotangent, and mixes none of them.
    """
    fixed = lax.stop_gradient(weight)
    slopes = jnp.moveaxis(jnp.outer(u, v).reshape(jnp.moveaxis(weight, dim, 0).shape), 0, dim)
    sigma = jnp.sum(slopes * fixed)
    scale = 1 - slopes * jnp.sum(fixed) / sigma
    return ((fixed + scale * (weight - fixed)) / sigma).astype(weight.dtype)


class SpectralNorm(Layer):
    """Divides the weight that it is given by its largest singular value, with `dim` as the rows.

    Each call makes `power_iters` steps from `weight_u` and `weight_v`, which do not change.
    """

    def __init__(
        self,
        weight_shape: Sequence[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape = list(weight_shape)
        if not -len(weight_shape) <= dim < len(weight_shape) or min(weight_shape) < 1:
            raise ValueError(
                f"SpectralNorm: the shape {self._weight_shape} has no rows on axis {dim}."
            )
        self._dim, self._power_iters, self._eps = dim, power_iters, eps
        attr, rows = ParamAttr(initializer=Normal(), trainable=False), weight_shape[dim]
        self.weight_u = self.create_parameter([rows], attr)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // rows], attr)

    def forward(self, x: Tensor) -> Tensor:
        vectors = power_iteration(
            x, self.weight_u, self.weight_v, dim=self._dim, steps=self._power_iters, eps=self._eps
        )
        result: Tensor = spectrally_normed(x, *vectors, dim=self._dim)
        return result
