"""Norms of vectors and matrices."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp

from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.reductions import deviation
from tracer.ragged.rowwise import along_features
from tracer.tensor.arguments import Ints, axes, deliver, floating, keywords, op, promoted
from tracer.tensor.declarations import public
from tracer.tensor.elementwise import magnitude
from tracer.tensor.manipulation import cast


def p_norm(x: jax.Array, *, p: str, axis: tuple[int, ...] | None, keepdim: bool) -> jax.Array:
    """In a kernel: a vector norm. `p` is a string because JSON has no infinity."""
    order, x = float(p), floating(x)
    wide = x.astype(jnp.promote_types(x.dtype, "float32"))
    axis = None if x.ndim == 0 and axis in ((0,), (-1,)) else axis
    if math.isinf(order):
        find, start = (jnp.max, 0) if order > 0 else (jnp.min, math.inf)
        result = find(magnitude(wide), axis, keepdims=keepdim, initial=start)
    elif order in (0, 1):
        result = jnp.sum(magnitude(wide) if order else wide != 0, axis, keepdims=keepdim)
    else:
        powers = jnp.square(wide) if order == 2 else magnitude(wide) ** order
        total = powers.sum(axis, keepdims=keepdim)
        flat = (total == 0) & (order > 0)  # where the root's slope is infinite, give 0
        result = jnp.where(flat, 0, jnp.where(flat, 1, total) ** (1 / order))
    return result.astype(x.dtype)


_vector_norm = op("p_norm", ragged=along_features(), amp="full")(p_norm)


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


@keywords
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Ints = None,
    keepdim: bool = False,
    name: str | None = None,
    *,
    dtype: DTypeLike = None,
) -> Tensor:
    """The `p`-norm of the elements along any number of axes, by default all."""
    x = x if dtype is None else cast(x, dtype)
    return _vector_norm(x, p=str(float(p)), axis=axes(axis), keepdim=bool(keepdim))


@keywords
def matrix_norm(
    x: Tensor,
    p: float | str = "fro",
    axis: Ints = (-2, -1),
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """`norm` over two axes."""
    if len(axes(axis) or ()) != 2:
        raise ValueError(located(f"matrix_norm needs two axes, not {axis}."))
    return norm(x, p, axis, keepdim)


@op("cdist", ragged="rowwise", amp="full")
def _cdist(x: jax.Array, y: jax.Array, *, p: str, by_product: bool) -> jax.Array:
    if min(x.ndim, y.ndim) < 2 or x.shape[-1] != y.shape[-1]:
        raise ValueError("it needs [..., n, width] and [..., m, width]")
    x, y = promoted(floating(x), floating(y))
    if not by_product:
        return p_norm(x[..., None, :] - y[..., None, :, :], p=p, axis=(-1,), keepdim=False)
    squares = (x * x).sum(-1)[..., None] + (y * y).sum(-1)[..., None, :] - 2 * x @ y.mT
    return deviation(jnp.maximum(squares, 0))


_BY_PRODUCT = {
    "use_mm_for_euclid_dist_if_necessary": False,
    "donot_use_mm_for_euclid_dist": False,
    "use_mm_for_euclid_dist": True,
}


@public(Tensor, Ragged)
@keywords
def cdist(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    name: str | None = None,
) -> Tensor:
    """The `p`-distance from each row of `x` to each row of `y`.

    Only "use_mm_for_euclid_dist" goes through a matrix product, which is faster and less exact.
    """
    if compute_mode not in _BY_PRODUCT or not p >= 0:
        wanted = f"p >= 0 and a compute_mode among {list(_BY_PRODUCT)}"
        raise ValueError(located(f"cdist needs {wanted}, not {p} and {compute_mode!r}."))
    return _cdist(x, y, p=str(float(p)), by_product=bool(p == 2) and _BY_PRODUCT[compute_mode])


@public(Tensor)
@keywords
def dist(x: Tensor, y: Tensor, p: float = 2, name: str | None = None) -> Tensor:
    """The `p`-norm of all the elements of `x - y`."""
    return vector_norm(x - y, p)
