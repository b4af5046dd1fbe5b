"""Eigenvalues and singular values, and what follows from them."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import Operand, keywords
from tracer.tensor.arithmetic import maximum
from tracer.tensor.constants import finfo
from tracer.tensor.creation import to_tensor, zeros
from tracer.tensor.declarations import method, public
from tracer.tensor.matrices import inverse, matrix_op, mirrored
from tracer.tensor.norms import matrix_norm

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


@matrix_op("eig", complex=True)
def _eig(x: Array) -> tuple[Array, ...]:
    return tuple(lax.linalg.eig(x, compute_left_eigenvectors=False, enable_eigvec_derivs=True))


@method(Tensor)
@keywords
def eig(x: Tensor, name: str | None = None) -> tuple[Tensor, ...]:
    """The eigenvalues, and the eigenvectors as columns of length 1. Both are complex."""
    return tuple(_eig(x))


_eigvals = matrix_op("eigvals", complex=True)(jnp.linalg.eigvals)


@method(Tensor)
@keywords
def eigvals(x: Tensor, name: str | None = None) -> Tensor:
    """The eigenvalues, as complex numbers."""
    values: Tensor = _eigvals(x)
    return values


@matrix_op("eigvalsh")
def _eigvalsh(x: Array, *, upper: bool) -> Array:
    values: Array = jnp.linalg.eigvalsh(mirrored(x, upper))
    return values


@public(Tensor)
@keywords
def eigvalsh(x: Tensor, UPLO: str = "L", name: str | None = None) -> Tensor:
    """The rising eigenvalues of a symmetric matrix, from its triangle "L" or "U"."""
    if UPLO not in ("L", "U"):
        raise ValueError(located(f"eigvalsh: UPLO is 'L' or 'U', not {UPLO!r}."))
    values: Tensor = _eigvalsh(x, upper=UPLO == "U")
    return values


_svdvals = matrix_op("svdvals", square=False)(jnp.linalg.svdvals)


@keywords
def svdvals(x: Tensor, name: str | None = None) -> Tensor:
    """The singular values, falling."""
    values: Tensor = _svdvals(x)
    return values


@keywords
def matrix_rank(
    x: Tensor,
    tol: Operand = None,
    hermitian: bool = False,
    atol: Operand = None,
    rtol: Operand = None,
    name: str | None = None,
) -> Tensor:
    """How many singular values exceed both `atol`, or `tol`, and `rtol` times the largest.

    With no positive `atol`, `rtol` defaults to the dtype's epsilon times the longer side.
    """
    if tol is not None:
        if atol is not None or rtol is not None:
            raise ValueError(located("matrix_rank takes tol, or atol and rtol, but not both."))
        atol, rtol = tol, 0.0
    values = (eigvalsh(x).abs() if hermitian else svdvals(x)).detach()
    least = to_tensor(0.0 if atol is None else atol, values.dtype)
    if rtol is None:
        longer = to_tensor(x.shape[-2:], values.dtype).max()
        rtol = (least <= 0) * longer * finfo(values.dtype).eps
    largest = values.max(-1) if values.shape[-1] != 0 else values.sum(-1)
    count: Tensor = (values > maximum(least, largest * rtol).unsqueeze(-1)).sum(-1)
    return count


@method(Tensor)
@keywords
def cond(x: Tensor, p: float | str | None = None, name: str | None = None) -> Tensor:
    """The condition number: the matrix norm `p`, by default 2, of `x` times that of its inverse."""
    found: Tensor
    if p is None or p in (2, -2):
        values = svdvals(x)
        found = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        found = matrix_norm(x, p) * matrix_norm(inverse(x), p)
    return found


@matrix_op("lstsq", square=False)
def _lstsq(x: Array, y: Array, *, rcond: float | None) -> tuple[Array, ...]:
    if y.ndim < 2 or y.shape[-2] != x.shape[-2]:
        raise ValueError("y must hold matrices with as many rows as those of x")
    longer = jnp.asarray(jax.core.max_dim(*x.shape[-2:])).astype(x.dtype)
    cutoff = np.finfo(x.dtype).eps * longer if rcond is None else rcond
    solution = jnp.linalg.pinv(x, cutoff) @ y
    values = jnp.linalg.svdvals(x)
    rank = (values > cutoff * values[..., :1]).sum(-1, jnp.int32)
    return solution, jnp.square(x @ solution - y).sum(-2), rank, values


@method(Tensor)
@keywords
def lstsq(
    x: Tensor,
    y: Tensor,
    rcond: float | None = None,
    driver: str | None = None,
    name: str | None = None,
) -> tuple[Any, ...]:
    """The shortest `z` that brings `x @ z` nearest to `y`, residuals, rank and singular values.

    Singular values up to `rcond` times the largest count as 0. `driver` says which results are
    empty: with the default, "gelsy", the residuals and singular values; with "gels" the rank and
    singular values; with "gelsd" and "gelss" none. Only a tall `x` has residuals.
    """
    if (driver := driver or "gelsy") not in _DRIVERS:
        raise ValueError(located(f"lstsq: driver is one of {_DRIVERS}, not {driver!r}."))
    solution, residuals, rank, values = _lstsq(x, y, rcond=None if rcond is None else float(rcond))
    is_tall = driver != "gelsy" and x.shape[-2] > x.shape[-1]
    return (
        solution,
        residuals if is_tall else zeros([0], solution.dtype),
        zeros([0], "int64") if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else zeros([0], solution.dtype),
    )
