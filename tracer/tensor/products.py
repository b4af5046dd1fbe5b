"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core.errors import located
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import on_rows, refusal, rows_like
from tracer.sizes import is_free
from tracer.tensor.arguments import axis_in, integer, integers, keywords, op, values_of
from tracer.tensor.arithmetic import minus, times
from tracer.tensor.creation import to_tensor
from tracer.tensor.declarations import public
from tracer.tensor.manipulation import roll
from tracer.tensor.selection import where
from tracer_ops.matrix import multiply


@op("matmul", ragged="bilinear", amp="low", complex=True)
def _matmul(x: jax.Array, y: jax.Array, *, transpose_x: bool, transpose_y: bool) -> jax.Array:
    if not transpose_x and x.ndim and y.ndim == 2 and x.dtype == y.dtype:
        return multiply(x, y, transpose_y)
    return jnp.matmul(
        x.mT if transpose_x and x.ndim > 1 else x, y.mT if transpose_y and y.ndim > 1 else y
    )


@public(Tensor, Ragged)
@keywords
def matmul(
    x: Tensor,
    y: Tensor,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    """`x @ y`, by NumPy's rules, after swapping the last two axes of either if asked."""
    return _matmul(x, y, transpose_x=bool(transpose_x), transpose_y=bool(transpose_y))


@public(Tensor, Ragged)
@keywords
def mm(input: Tensor, mat2: Tensor, name: str | None = None) -> Tensor:
    """`input @ mat2`."""
    return matmul(input, mat2)


@public(Tensor)
@keywords
def bmm(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """`[batch, n, k] @ [batch, k, m]`, with no broadcasting."""
    if x.ndim != 3 or y.ndim != 3 or x.shape[0] != y.shape[0]:
        raise ValueError(located(f"bmm needs 3-D tensors of one batch size: {x.shape}, {y.shape}."))
    return matmul(x, y)


@public(Tensor, Ragged)
@keywords
def mv(x: Tensor, vec: Tensor, name: str | None = None) -> Tensor:
    """A matrix times a vector."""
    if x.ndim != 2 or vec.ndim != 1:
        raise ValueError(located(f"mv needs a matrix and a vector: {x.shape}, {vec.shape}."))
    return matmul(x, vec)


@public(Tensor, Ragged)
@keywords
def cross(x: Tensor, y: Tensor, axis: int | None = 9, name: str | None = None) -> Tensor:
    """The cross product along `axis`. The default, 9, means the first axis of size 3."""
    threes = [i for i, size in enumerate(x.shape) if size == 3 and (i or isinstance(x, Tensor))]
    is_default = axis in (9, None)
    if is_default:
        axis = threes[0] if threes else 0
    axis = axis_in(axis or 0, x.ndim, "cross")
    if axis not in threes or y.ndim != x.ndim or y.shape[axis] != 3:
        raise ValueError(located(f"cross needs a common axis of size 3: {x.shape}, {y.shape}."))
    result = _cross(x, y, axis)
    for earlier in reversed(range(axis if is_default and isinstance(x, Tensor) else 0)):
        if is_free(size := x.shape[earlier]):  # it is the first 3 on some calls
            result = where(to_tensor(size) == 3, _cross(x, y, earlier), result)
    return result


def _cross(x: Tensor, y: Tensor, axis: int) -> Tensor:
    return roll(minus(times(x, roll(y, -1, axis)), times(roll(x, -1, axis), y)), -1, axis)


@op("tensordot", ragged="bilinear", amp="low", complex=True)
def _tensordot(
    x: jax.Array, y: jax.Array, *, left: tuple[int, ...], right: tuple[int, ...]
) -> jax.Array:
    for i, j in zip(left, right):  # an axis of size 1 broadcasts
        if x.shape[i] == 1:
            y = y.sum(j, y.dtype, keepdims=True)
        elif y.shape[j] == 1:
            x = x.sum(i, x.dtype, keepdims=True)
    return jnp.tensordot(x, y, (left, right))


@public(Tensor, Ragged)
@keywords
def tensordot(x: Tensor, y: Tensor, axes: Any = 2, name: str | None = None) -> Tensor:
    """Sums of products over the last `axes` axes of `x` and the first of `y`.

    `axes` may also list the axes of both, or be two lists. The longer list completes the other.
    """
    if isinstance(axes, Tensor):
        axes = values_of(axes).tolist()
    if not isinstance(axes, list | tuple):
        if not 0 <= integer(axes) <= min(x.ndim, y.ndim):
            raise ValueError(located(f"tensordot: {x.shape} and {y.shape} lack {axes} axes."))
        axes = [range(-axes, 0), range(axes)]
    elif not axes or isinstance(axes[0], int | np.integer):
        axes = [axes]
    left, right = integers(axes[0]), integers(axes[1]) if len(axes) > 1 else ()
    return _tensordot(
        x,
        y,
        left=tuple([axis_in(i, x.ndim, "tensordot") for i in left + right[len(left) :]]),
        right=tuple([axis_in(i, y.ndim, "tensordot") for i in right + left[len(right) :]]),
    )


@op("dot", ragged="rowwise", complex=True)
def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError("it needs two vectors, or two batches of vectors, of the same shape")
    return jnp.einsum("...i,...i->...", x, y)


@public(Tensor, Ragged)
@keywords
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows."""
    return _dot(x, y)


@op("outer", bounds=range_rules.multiply, complex=True)
def _outer(x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.outer(x, y)


@public(Tensor)
@keywords
def outer(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The outer product of the flattened tensors."""
    return _outer(x, y)


def _einsum_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """Row by row, if one letter names the rows of every Ragged. Shapes show that it comes first."""
    terms = attrs["equation"].replace(" ", "").partition("->")[0].split(",")
    heads = [
        (term.replace("...", "") if len(term) == np.ndim(x) + 3 else term)[:1]
        for term, x in zip(terms, operands)
    ]
    batches = [(head, x) for head, x in zip(heads, operands) if isinstance(x, Ragged)]
    if len(terms) != len(operands) or len({head for head, _ in batches}) > 1:
        raise refusal(f"einsum {attrs['equation']!r}")
    letter, first = batches[0]
    count = first._levels[0].shape[0] - 1
    spread = [
        first._with_rows(rows_like(first, x, "einsum"))
        if head == letter != "." and isinstance(x, Tensor) and x.shape[0] == count
        else x
        for head, x in zip(heads, operands)
    ]
    return on_rows(op, spread, attrs)


@op("einsum", ragged=_einsum_ragged, amp="low", complex=True)
def _einsum(*operands: jax.Array, equation: str) -> jax.Array:
    return jnp.einsum(equation, *operands)


@public()
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums of products in Einstein's notation, as in `einsum("ij,jk->ik", a, b)`."""
    return _einsum(*operands, equation=equation)


def _scaled_sum(
    base: jax.Array, product: jax.Array, beta: jax.Array, alpha: jax.Array
) -> jax.Array:
    # As in BLAS, a factor of 0 drops its term, NaN and all: `base` may come from `empty`.
    base, product = jnp.where(beta == 0, 0, base), jnp.where(alpha == 0, 0, product)
    return beta * jnp.broadcast_to(base, product.shape) + alpha * product


_add_product = op("add_product", complex=True)(_scaled_sum)


@op("addmm", amp="low", complex=True)
def _addmm(
    base: jax.Array, x: jax.Array, y: jax.Array, beta: jax.Array, alpha: jax.Array
) -> jax.Array:
    if x.ndim != 2 or y.ndim != 2:
        raise ValueError("x and y must be matrices")
    return _scaled_sum(base, x @ y, beta, alpha)


@public(Tensor, in_place=True)
@keywords
def addmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * (x @ y)`. A factor of 0 drops its term, even if that is NaN."""
    return _addmm(input, x, y, beta, alpha)


@public(Tensor, in_place=True)
@keywords
def baddbmm(
    input: Tensor,
    x: Tensor,
    y: Tensor,
    beta: float = 1.0,
    alpha: float = 1.0,
    name: str | None = None,
) -> Tensor:
    """`beta * input + alpha * bmm(x, y)`. As in `addmm`, a factor of 0 drops its term."""
    return _add_product(input, bmm(x, y), beta, alpha)


@public(Tensor)
@keywords
def inner(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The dot product of each vector on the last axis of `x` with each of `y`. A number scales."""
    if x.ndim and y.ndim and x.shape[-1] == y.shape[-1]:
        return _tensordot(x, y, left=(x.ndim - 1,), right=(y.ndim - 1,))
    if x.size != 1 and y.size != 1:
        raise ValueError(located(f"inner needs last axes of one size: {x.shape}, {y.shape}."))
    return times(x, y)
