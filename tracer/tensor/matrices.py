"""Diagonals, inverses and decompositions, of the matrices on the last two axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core import dispatch, views
from tracer.core.checks import check
from tracer.core.dtypes import is_floating
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import along_features
from tracer.tensor import reduction
from tracer.tensor.arguments import axis_in, floating, integer, keywords, op, promoted, summable
from tracer.tensor.declarations import method, public

_RCOND = 1e-15


@op("diagonal", ragged=along_features("linear"), keeps_bounds=True)
def _diagonal(x: Array, *, offset: int, axis: tuple[int, int]) -> Array:
    x = jnp.moveaxis(x, axis, (-2, -1))
    return x[_on_diagonal(x, offset)]


@op("put_diagonal", complex=True)
def _put_diagonal(x: Array, value: Array, *, offset: int, axis: tuple[int, int]) -> Array:
    x = jnp.moveaxis(x, axis, (-2, -1))
    return jnp.moveaxis(x.at[_on_diagonal(x, offset)].set(value), (-2, -1), axis)


def _on_diagonal(x: Array, offset: int) -> tuple[Any, ...]:
    """An index. `jnp.diagonal` compares the sizes, which may be free."""
    row, column = max(-offset, 0), max(offset, 0)
    count = jax.core.min_dim(x.shape[-2] - row, x.shape[-1] - column)
    steps = jnp.arange(jax.core.max_dim(count, 0), dtype=jnp.int32)
    return ..., row + steps, column + steps


_DIAGONAL = views.Kind(
    take=lambda x, offset, axis: _diagonal(x, offset=offset, axis=axis),
    put=lambda x, value, offset, axis: _put_diagonal(x, value, offset=offset, axis=axis),
    strides=lambda shape, old, new, offset, axis: (
        *[stride for i, stride in enumerate(old) if i not in axis],
        old[axis[0]] + old[axis[1]],
    ),
)


@public(Tensor, Ragged)
@keywords
def diagonal(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """A diagonal of two axes, as a new last axis in their place."""
    pair = axis_in(axis1, x.ndim, "diagonal"), axis_in(axis2, x.ndim, "diagonal")
    offset = integer(offset)
    return views.note(_diagonal(x, offset=offset, axis=pair), x, _DIAGONAL, offset, pair)


@public(Tensor, Ragged)
@keywords
def trace(
    x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, name: str | None = None
) -> Tensor:
    """The sum of `diagonal`."""
    return reduction.sum(
        diagonal(x, offset, axis1, axis2), -1, x.dtype if x.dtype == "int32" else None
    )


def matrix_op(name: str, square: bool = True, **traits: Any) -> Callable[[Callable[..., Any]], Any]:
    """Register an op on matrices. It computes in float32 or more, as LAPACK has no halves."""

    def define(kernel: Callable[..., Any]) -> Any:
        def apply(*operands: Array, **attrs: Any) -> Any:
            x, *others = promoted(*map(floating, operands))
            if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
                raise ValueError(f"the last two axes must hold {'square ' * square}matrices")
            results = kernel(*map(summable, (x, *others)), **attrs)
            return jax.tree.map(lambda y: y.astype(x.dtype) if is_floating(y.dtype) else y, results)

        return dispatch.op(name, **traits)(apply)

    return define


def _is_invertible(x: Array) -> Array:
    factors = lax.linalg.lu(lax.stop_gradient(x))[0]  # XLA shares this with the solver's own
    return jnp.all((factors != 0) | ~jnp.eye(x.shape[-1], dtype=bool))


def mirrored(x: Array, upper: bool) -> Array:
    """The symmetric matrix with this triangle of `x`. Both triangles share its gradient."""
    fixed = lax.stop_gradient(x.mT if upper else x)
    change = x - lax.stop_gradient(x)
    return jnp.tril(fixed) + jnp.tril(fixed, -1).mT + (change + change.mT) / 2


def _unless_singular(results: tuple[Tensor, Tensor], what: str) -> Tensor:
    check(results[1], ValueError(located(f"{what}: a matrix is singular. Use linalg.pinv.")))
    return results[0]


@matrix_op("inverse")
def _inverse(x: Array) -> tuple[Array, Array]:
    return jnp.linalg.inv(x), _is_invertible(x)


@public(Tensor)
@keywords
def inverse(x: Tensor, name: str | None = None) -> Tensor:
    """The inverse of each matrix. A singular one raises ValueError."""
    return _unless_singular(_inverse(x), "inverse")


@matrix_op("solve")
def _solve(x: Array, y: Array, *, left: bool) -> tuple[Array, Array]:
    if not left and y.ndim < 2:
        raise ValueError("with left=False, y must hold matrices")
    if not left:
        x, y = x.mT, y.mT
    vectors = y.ndim == 1 or y.shape == x.shape[:-1]
    found = jnp.linalg.solve(x, y[..., None])[..., 0] if vectors else jnp.linalg.solve(x, y)
    return found if left else found.mT, _is_invertible(x)


@method(Tensor)
@keywords
def solve(x: Tensor, y: Tensor, left: bool = True, name: str | None = None) -> Tensor:
    """The `z` for which `x @ z = y`, or `z @ x = y` unless `left`. `y` may hold vectors."""
    return _unless_singular(_solve(x, y, left=bool(left)), "solve")


@matrix_op("triangular_solve")
def _triangular_solve(x: Array, y: Array, *, upper: bool, transpose: bool, unit: bool) -> Array:
    batch = jnp.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    x, y = (jnp.broadcast_to(each, batch + each.shape[-2:]) for each in (x, y))
    return lax.linalg.triangular_solve(
        x, y, left_side=True, lower=not upper, transpose_a=transpose, unit_diagonal=unit
    )


@keywords
def triangular_solve(
    x: Tensor,
    y: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    name: str | None = None,
) -> Tensor:
    """`solve` with one triangle of `x`, or its transpose. `unitriangular` takes a diagonal of 1."""
    options = {"upper": bool(upper), "transpose": bool(transpose), "unit": bool(unitriangular)}
    result: Tensor = _triangular_solve(x, y, **options)
    return result


@matrix_op("cholesky")
def _cholesky(x: Array, *, upper: bool) -> tuple[Array, Array]:
    factor = jnp.linalg.cholesky(mirrored(x, upper))
    return factor.mT if upper else factor, ~jnp.isnan(factor).any()


@public(Tensor)
@keywords
def cholesky(x: Tensor, upper: bool = False, name: str | None = None) -> Tensor:
    """The lower triangle `L` for which `L @ L.T = x`, or its transpose. It reads that triangle."""
    results: tuple[Tensor, Tensor] = _cholesky(x, upper=bool(upper))
    factor, ok = results
    check(ok, ValueError(located("cholesky: a matrix is not positive definite.")))
    return factor


_det: Callable[..., Tensor] = matrix_op("det")(jnp.linalg.det)
_slogdet: Callable[..., Tensor] = matrix_op("slogdet")(lambda x: jnp.stack(jnp.linalg.slogdet(x)))


@keywords
def det(x: Tensor, name: str | None = None) -> Tensor:
    """The determinant of each matrix."""
    return _det(x)


@method(Tensor)
@keywords
def slogdet(x: Tensor, name: str | None = None) -> Tensor:
    """The sign of each determinant and the logarithm of its magnitude, stacked on a first axis."""
    return _slogdet(x)


@matrix_op("qr", square=False)
def _qr(x: Array, *, mode: str) -> tuple[Array, ...]:
    return tuple(jnp.linalg.qr(x, mode))


@method(Tensor)
@keywords
def qr(x: Tensor, mode: str = "reduced", name: str | None = None) -> Any:
    """`(Q, R)`, orthonormal and upper triangular. "complete" makes Q square; "r" gives only R."""
    if mode not in ("reduced", "complete", "r"):
        raise ValueError(located(f"qr: mode is 'reduced', 'complete' or 'r', not {mode!r}."))
    return _qr(x, mode="reduced")[1] if mode == "r" else _qr(x, mode=mode)


@matrix_op("svd", square=False)
def _svd(x: Array, *, full: bool) -> tuple[Array, ...]:
    return tuple(jnp.linalg.svd(x, full))


@keywords
def svd(x: Tensor, full_matrices: bool = False, name: str | None = None) -> tuple[Tensor, ...]:
    """`(U, S, VH)` with `x = U @ diag(S) @ VH`, and the singular values `S` falling."""
    return tuple(_svd(x, full=bool(full_matrices)))


@matrix_op("eigh")
def _eigh(x: Array, *, upper: bool) -> tuple[Array, ...]:
    return tuple(jnp.linalg.eigh(mirrored(x, upper)))


@keywords
def eigh(x: Tensor, UPLO: str = "L", name: str | None = None) -> tuple[Tensor, ...]:
    """The rising eigenvalues and the eigenvectors, as columns, from triangle "L" or "U"."""
    if UPLO not in ("L", "U"):
        raise ValueError(located(f"eigh: UPLO is 'L' or 'U', not {UPLO!r}."))
    return tuple(_eigh(x, upper=UPLO == "U"))


def _turning(x: Array, rcond: float) -> Array:
    """Zeros, with the part of the derivative that JAX's `pinv` leaves out.

    It takes the dropped singular values for 0. If they are not, their vectors turn the kept ones.
    """
    fixed = lax.stop_gradient(x)
    u, s, vh = jnp.linalg.svd(fixed, full_matrices=False)
    change = u.mT @ (x - fixed) @ vh.mT
    a, b, limit = s[..., :, None], s[..., None, :], rcond * s[..., :1, None]
    high, low = jnp.maximum(a, b), jnp.minimum(a, b)
    across = (high > limit) & (low <= limit)
    weight = jnp.where(across, low / jnp.where(across, high**2 - low**2, 1), 0)
    turn: Array = u @ (weight * (low * change + high * change.mT)) @ vh
    return turn


@matrix_op("pinv", square=False)
def _pinv(x: Array, *, rcond: float, hermitian: bool) -> Array:
    x = mirrored(x, False) if hermitian else x
    if rcond == _RCOND and x.dtype == "float32":
        rcond = 1e-6
    elif rcond > 1e-6 and x.size:
        x = x + _turning(x, rcond)
    return jnp.linalg.pinv(x, rcond, hermitian)


@method(Tensor)
@keywords
def pinv(
    x: Tensor, rcond: float = _RCOND, hermitian: bool = False, name: str | None = None
) -> Tensor:
    """The pseudo-inverse. Singular values up to `rcond` times the largest count as 0.

    In float32, rounding alone exceeds the default, which then means 1e-6.
    """
    result: Tensor = _pinv(x, rcond=float(rcond), hermitian=bool(hermitian))
    return result
