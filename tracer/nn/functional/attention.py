"""Scaled dot-product attention, on [batch, steps, heads, size]."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.random import next_seed
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import require_rank
from tracer.nn.functional.common import check_probability, never_drops, seeded_dropout
from tracer.tensor.manipulation import reshape
from tracer_ops.attention import dense_attention, dense_attention_with_weights


@op("attention", amp="low")
def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    scale: Array | None,
    p: Array | None,
    seed: Array,
    *,
    hidden_score: float,
    causal: bool,
    need_weights: bool,
) -> tuple[Array, ...]:
    unbatched = q.ndim == 3
    q, k, v = (x[None] if unbatched else x for x in (q, k, v))
    if k.ndim != 4 or k.shape[:3] != v.shape[:3] or k.shape[::3] != q.shape[::3]:
        raise ValueError("query, key and value must be [batch, steps, heads, size], and agree.")
    if q.shape[2] % k.shape[2]:
        raise ValueError("the query's heads must be a multiple of the key's.")
    shape = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    bias = None
    if mask is not None:
        bias = (
            mask if jnp.issubdtype(mask.dtype, jnp.floating) else jnp.where(mask, 0, hidden_score)
        )
        jax.eval_shape(lambda bias: jnp.broadcast_to(bias, shape), bias)  # raises unless it fits
        bias = jnp.expand_dims(bias, range(4 - bias.ndim))
    size_scale = q.shape[-1] ** -0.5
    if scale is not None:
        q, size_scale = q * scale, 1.0
    dropout = None if p is None else seeded_dropout(p, seed)
    if need_weights:
        y, weights = dense_attention_with_weights(
            q, k, v, bias, scale=size_scale, causal=causal, dropout=dropout
        )
        return y[0] if unbatched else y, weights
    y = dense_attention(q, k, v, bias, scale=size_scale, causal=causal, dropout=dropout)
    return (y[0] if unbatched else y,)


def _dropout_operands(p: Any) -> tuple[Any, Tensor | None]:
    check_probability(p)
    return (None, None) if never_drops(p) else (p, next_seed())


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """softmax(query @ key.T * scale + attn_mask) @ value for each head; scale is size ** -0.5.

    Inputs are [batch, steps, heads, size]; `key` and `value` may have fewer heads. `attn_mask`
    broadcasts to [batch, heads, queries, keys]; where a boolean one is False, the key is hidden.
    """
    require_rank(query, (3, 4), "scaled_dot_product_attention")
    if backend is not None:
        raise NotImplementedError(located(f"backend={backend!r} is not supported. Leave it out."))
    if not enable_gqa and query.shape[-2] != key.shape[-2]:
        raise ValueError(located("The query and the key differ in heads. Pass enable_gqa=True."))
    dropout = _dropout_operands(dropout_p if training else 0.0)
    options = {"hidden_score": -jnp.inf, "causal": bool(is_causal), "need_weights": False}
    output: Tensor = _attention(query, key, value, attn_mask, scale, *dropout, **options)[0]
    return output


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Any, p: float, need_weights: bool) -> Any:
    """(output,) or (output, weights). A query with every key hidden attends to all, not to NaN."""
    options = {"hidden_score": -1e9, "causal": False, "need_weights": bool(need_weights)}
    return _attention(q, k, v, mask, None, *_dropout_operands(p), **options)


def split_heads(x: Tensor, heads: int) -> Tensor:
    require_rank(x, (3,), "MultiHeadAttention")
    batch, steps, features = x.shape
    return reshape(x, [batch, steps, heads, features // heads])
