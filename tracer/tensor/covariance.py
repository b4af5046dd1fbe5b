"""Covariance and correlation."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from tracer.core.checks import check
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.tensor.arguments import floating, keywords, op, summable
from tracer.tensor.declarations import method


@op("cov", amp="full")
def _cov(
    x: jax.Array, repeats: jax.Array | None, weights: jax.Array | None, *, rowvar: bool, ddof: int
) -> jax.Array:
    if x.ndim not in (1, 2):
        raise ValueError("it needs a vector or a matrix")
    rows = jnp.atleast_2d(summable(floating(x if rowvar else x.T)))
    ones = jnp.ones(rows.shape[1], rows.dtype)
    repeats, weights = (ones if w is None else w.astype(rows.dtype) for w in (repeats, weights))
    if repeats.shape != ones.shape or weights.shape != ones.shape:
        raise ValueError(f"it needs a weight for each of {rows.shape[1]} observations")
    shares = repeats * weights
    total = shares.sum()
    centred = rows - (rows * shares).sum(1, keepdims=True) / total
    freedom = jnp.maximum(total - ddof * (shares * weights).sum() / total, 0)
    return ((centred * shares) @ centred.T / freedom).astype(floating(x).dtype)


@method(Tensor)
@keywords
def cov(
    x: Tensor,
    rowvar: bool = True,
    ddof: bool = True,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The covariance of the rows of `x`, or unless `rowvar` its columns. `ddof` makes it unbiased.

    `fweights` says how often each observation was made, and `aweights` how much it counts.
    """
    if fweights is not None:
        is_count = (fweights >= 0) & (fweights == fweights.round())
        check(is_count.all(), ValueError(located("cov: fweights must be whole and not negative.")))
    if aweights is not None:
        check((aweights >= 0).all(), ValueError(located("cov: aweights must not be negative.")))
    found = _cov(x, fweights, aweights, rowvar=bool(rowvar), ddof=int(ddof))
    return found.reshape([]) if found.shape[0] == 1 else found


@method(Tensor)
@keywords
def corrcoef(x: Tensor, rowvar: bool = True, name: str | None = None) -> Tensor:
    """Pearson's correlation of the rows of `x`, or unless `rowvar` its columns."""
    products = cov(x, rowvar)
    spread = (products.diagonal() if products.ndim else products).sqrt()
    found: Tensor = products / spread / (spread.unsqueeze(1) if products.ndim else spread)
    return found.clip(-1, 1)
