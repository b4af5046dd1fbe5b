"""Products of matrices and vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tracer.core import range_rules
from tracer.core.errors import located
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import on_rows, refusal, rows_like
from tracer.tensor.arguments import keywords, op
from tracer.tensor.declarations import public
from tracer_ops.matrix import multiply


@op("matmul", ragged="bilinear", amp="low", bounds=range_rules.sum_of_products)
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


@op("dot", ragged="rowwise", bounds=range_rules.sum_of_products)
def _dot(x: jax.Array, y: jax.Array) -> jax.Array:
    if x.shape != y.shape or x.ndim not in (1, 2):
        raise ValueError("it needs two vectors, or two batches of vectors, of the same shape")
    return jnp.einsum("...i,...i->...", x, y)


@public(Tensor, Ragged)
@keywords
def dot(x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    """The inner product of two vectors, or of each pair of rows."""
    return _dot(x, y)


@op("outer", bounds=range_rules.multiply)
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


@op("einsum", ragged=_einsum_ragged, amp="low", bounds=range_rules.contraction)
def _einsum(*operands: jax.Array, equation: str) -> jax.Array:
    return jnp.einsum(equation, *operands)


@public()
def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Sums of products in Einstein's notation, as in `einsum("ij,jk->ik", a, b)`."""
    return _einsum(*operands, equation=equation)


@op("addmm", amp="low")
def _addmm(
    base: jax.Array, x: jax.Array, y: jax.Array, beta: jax.Array, alpha: jax.Array
) -> jax.Array:
    if x.ndim != 2 or y.ndim != 2:
        raise ValueError("x and y must be matrices")
    product = x @ y
    return beta * jnp.broadcast_to(base, product.shape) + alpha * product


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
    """`beta * input + alpha * (x @ y)`."""
    return _addmm(input, x, y, beta, alpha)
