"""Norms of vectors and matrices."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor.arguments import Ints, axes, deliver, floating, keywords, op
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import magnitude
from tracer.tensor.manipulation import cast


@op("p_norm", ragged=along_features(), amp="full")
def _vector_norm(x: jax.Array, *, p: str, axis: tuple[int, ...] | None, keepdim: bool) -> jax.Array:
    """`p` is a string because JSON has no infinity."""
    order, x = float(p), floating(x)
    wide = x.astype(jnp.promote_types(x.dtype, "float32"))
    if math.isinf(order):
        result = (jnp.max if order > 0 else jnp.min)(magnitude(wide), axis, keepdims=keepdim)
    elif order in (0, 1):
        result = jnp.sum(magnitude(wide) if order else wide != 0, axis, keepdims=keepdim)
    else:
        powers = jnp.square(wide) if order == 2 else magnitude(wide) ** order
        total = powers.sum(axis, keepdims=keepdim)
        flat = (total == 0) & (order > 0)  # where the root's slope is infinite, give 0
        result = jnp.where(flat, 0, jnp.where(flat, 1, total) ** (1 / order))
    return result.astype(x.dtype)


@op("matrix_norm", ragged=along_features(), amp="full")
def _matrix_norm(x: jax.Array, *, p: str, axis: tuple[int, ...] | None, keepdim: bool) -> jax.Array:
    if p not in ("nuc", "1.0", "-1.0", "2.0", "-2.0", "inf", "-inf"):
        raise ValueError(f"over two axes, p is 'fro', 'nuc', ±1, ±2 or ±inf, not {p}")
    result: jax.Array = jnp.linalg.norm(x, p if p == "nuc" else float(p), axis, keepdim)
    return result


@public(Tensor, Ragged)
@keywords
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Ints = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike = None,
    name: str | None = None,
) -> Tensor:
    """The `p`-norm, by default with `p = 2`, of the flattened tensor or along `axis`.

    Over exactly two axes it is a matrix norm: 2 is then the largest singular value, "nuc" their
    sum, and "fro" the root of the sum of squares.
    """
    if isinstance(p, str) and p not in ("fro", "nuc"):
        raise ValueError(located(f"norm: p is a number, 'fro' or 'nuc', not {p!r}."))
    over = (-2, -1) if p == "nuc" and axis is None else axes(axis)
    matrix = p == "nuc" or (p != "fro" and over is not None and len(over) == 2)
    order = "2.0" if p is None or p == "fro" else p if isinstance(p, str) else str(float(p))
    x = x if dtype is None else cast(x, dtype)
    apply = _matrix_norm if matrix else _vector_norm
    return deliver(apply(x, p=order, axis=over, keepdim=bool(keepdim)), out)
