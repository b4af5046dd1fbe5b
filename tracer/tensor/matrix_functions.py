"""Powers and exponentials of matrices, chains of products, and LU and Cholesky factors."""

from __future__ import annotations

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import integer, keywords, op
from tracer.tensor.creation import clone, eye
from tracer.tensor.declarations import method
from tracer.tensor.matrices import inverse, matrix_op, triangular_solve
from tracer.tensor.products import matmul

_MOST_SQUARINGS = 40


@method(Tensor)
@keywords
def matrix_power(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """Each square matrix multiplied by itself `n` times, or its inverse `-n` times."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(located(f"matrix_power needs square matrices, not {x.shape}."))
    if (n := integer(n)) == 0:
        return clone(eye(x.shape[-1], dtype=x.dtype).expand(x.shape))
    result = base = clone(x) if n > 0 else inverse(x)
    for bit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if bit == "1" else result
    return result


@matrix_op("matrix_exp", complex=True)
def _matrix_exp(x: Array) -> Array:
    """Taylor's series of `x / 2**k`, whose norm is at most 1, and then `k` squarings.

    JAX's `expm` scales too little, which leaves float32 with three digits for some norms.
    """
    norm = jnp.abs(lax.stop_gradient(x)).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
    halvings = jnp.maximum(jnp.frexp(norm)[1], 0)
    small = x * jnp.ldexp(jnp.ones_like(norm), -halvings)
    identity, change = jnp.eye(x.shape[-1], dtype=x.dtype), jnp.zeros_like(x)
    for term in range(18 if norm.dtype == "float64" else 10, 0, -1):
        change = (small + small @ change) / term

    def squared(power: Array, count: Array) -> tuple[Array, None]:
        is_due = count < halvings
        step = lambda: jnp.where(is_due, power @ power, power)  # noqa: E731
        return lax.cond(is_due.any(), step, lambda: power), None

    result = lax.scan(squared, identity + change, jnp.arange(_MOST_SQUARINGS, dtype=np.int32))[0]
    return jnp.where(halvings > _MOST_SQUARINGS, jnp.nan, result)


@keywords
def matrix_exp(x: Tensor, name: str | None = None) -> Tensor:
    """The exponential of each square matrix, or NaN if its norm is above 1e12."""
    result: Tensor = _matrix_exp(x) if x.ndim else x.exp()
    return result


@op("multi_dot", amp="low", complex=True)
def _multi_dot(*factors: Array) -> Array:
    return jnp.linalg.multi_dot([x.astype(jnp.result_type(*factors)) for x in factors])


@method(Tensor)
@keywords
def multi_dot(x: Sequence[Tensor], name: str | None = None) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    return _multi_dot(*x)


@matrix_op("lu", square=False)
def _lu(x: Array) -> tuple[Array, Array, Array]:
    factors, pivots, _ = lax.linalg.lu(x)
    is_zero = (factors == 0) & jnp.eye(x.shape[-2], x.shape[-1], dtype=bool)
    rows = lax.broadcasted_iota(np.int32, x.shape, x.ndim - 2) + 1
    first = jnp.min(rows, (-2, -1), where=is_zero, initial=np.iinfo(np.int32).max)
    return factors, pivots + 1, jnp.where(is_zero.any((-2, -1)), first, 0)


@method(Tensor)
@keywords
def lu(
    x: Tensor, pivot: bool = True, get_infos: bool = False, name: str | None = None
) -> tuple[Tensor, ...]:
    """The factors L and U in one matrix, and the row that each row was swapped with, from 1.

    `get_infos` adds where the first 0 on the diagonal of U is, also from 1, or 0 if there is none.
    """
    if not pivot:
        raise NotImplementedError(located("lu always pivots. Leave out pivot=False."))
    return tuple(_lu(x)[: 3 if get_infos else 2])


@method(Tensor)
@keywords
def cholesky_solve(x: Tensor, y: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The `z` for which `a @ z = x`, where `y` is `cholesky(a, upper)`."""
    halfway = triangular_solve(y, x, upper, transpose=upper)
    return triangular_solve(y, halfway, upper, transpose=not upper)
