"""Scaled dot-product attention, on [batch, steps, heads, size] or on Raggeds of [heads, size]."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.random import next_seed
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import Rows, require_rank
from tracer.nn.functional.common import check_probability, never_drops, seeded_dropout
from tracer.ragged import Ragged
from tracer.ragged.rowwise import check_same_lengths, rows_like
from tracer.tensor.manipulation import reshape, transpose
from tracer_ops.attention import (
    dense_attention,
    dense_attention_with_weights,
    padded_attention,
    segment_attention,
)


def _attention_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[Any]:
    q, k, v, mask, *numbers = operands
    if mask is not None or attrs["need_weights"]:
        raise ValueError(
            located(
                "Attention on a Ragged takes no mask and gives no weights: each query sees the "
                "keys of its own sequence. For a causal mask, pass is_causal=True, or "
                "tgt_is_causal=True to a decoder. For anything else, use to_padded()."
            )
        )
    levels = [x._levels if isinstance(x, Ragged) else () for x in (q, k, v)]
    if len(levels[1]) != len(levels[2]) or len({len(x) or 1 for x in levels}) > 1:
        found = ", ".join(str(len(x)) for x in levels)
        raise ValueError(
            located(
                "Attention takes a key and a value that are both Raggeds or both Tensors, and two "
                f"levels only if all three have them. The query, key and value have {found} levels."
            )
        )
    if len(levels[0]) == 2:
        check_same_lengths("attention", levels[0][:1], levels[1][:1])
    if isinstance(k, Ragged):
        v, k = rows_like(k, v, "attention's key and value"), k._rows
    offsets = [x[-1] if x else None for x in levels[:2]]
    options = {"causal": attrs["causal"], "nested": len(levels[0]) == 2}
    y = _sequence_attention(q._rows if levels[0] else q, k, v, *offsets, *numbers, **options)
    return (q._with_rows(y) if levels[0] else y,)


def _packed(x: Array, offsets: Array | None) -> tuple[Array, Array]:
    """Rows and offsets. A tensor holds a row for each sequence, or sequences of one length."""
    if offsets is not None:
        return x, offsets
    steps = x.shape[1] if x.ndim == 4 else 1
    return x.reshape(x.shape[0] * steps, *x.shape[-2:]), jnp.arange(
        x.shape[0] + 1, dtype=jnp.int32
    ) * steps


@op("sequence_attention", amp="low", saves=True, weights=(0,), floats=3)
def _sequence_attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array | None,
    k_offsets: Array | None,
    scale: Array | None,
    p: Array | None,
    seed: Array,
    *,
    causal: bool,
    nested: bool,
) -> Array:
    lead = q.shape[:-1]
    (q, q_offsets), (k, _), (v, k_offsets) = map(_packed, (q, k, v), (q_offsets, *[k_offsets] * 2))
    if nested:  # an inner level ends with spare sequences, and their number may differ
        size = jax.core.min_dim(q_offsets.shape[0], k_offsets.shape[0])
        q_offsets, k_offsets = q_offsets[:size], k_offsets[:size]
    if (
        not q.ndim == k.ndim == v.ndim == 3
        or k.shape[:2] != v.shape[:2]
        or k.shape[2] != q.shape[2]
    ):
        raise ValueError("the rows of query, key and value must be [heads, size], and agree.")
    if q.shape[1] % k.shape[1]:
        raise ValueError("the query's heads must be a multiple of the key's.")
    if q_offsets.shape != k_offsets.shape:
        counts = f"{q_offsets.shape[0] - 1} and {k_offsets.shape[0] - 1}"
        raise ValueError(f"the query and the key have {counts} sequences.")
    q, size_scale = _scaled(q, scale)
    dropout = None if p is None else seeded_dropout(p, seed)
    y: Array = segment_attention(
        q, k, v, q_offsets, k_offsets, scale=size_scale, causal=causal, dropout=dropout
    )
    return y.reshape(*lead, y.shape[-1])


def _scaled(q: Array, scale: Array | None) -> tuple[Array, float]:
    """The kernels take a constant scale, so one that may change goes into the query."""
    return (q, q.shape[-1] ** -0.5) if scale is None else (q * scale, 1.0)


@op("attention", ragged=_attention_ragged, amp="low", native=True, weights=(0,), floats=3)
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
    native: bool = False,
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
        bias = mask
        if not jnp.issubdtype(mask.dtype, jnp.floating):
            bias = jnp.where(
                mask, 0, jnp.asarray(hidden_score, jnp.promote_types(q.dtype, jnp.float32))
            )
        jax.eval_shape(lambda bias: jnp.broadcast_to(bias, shape), bias)  # raises unless it fits
        bias = jnp.expand_dims(bias, range(4 - bias.ndim))
    q, size_scale = _scaled(q, scale)
    dropout = None if p is None else seeded_dropout(p, seed)
    if need_weights:
        y, weights = dense_attention_with_weights(
            q, k, v, bias, scale=size_scale, causal=causal, dropout=dropout
        )
        return y[0] if unbatched else y, weights
    kernel = padded_attention if native else dense_attention
    y = kernel(q, k, v, bias, scale=size_scale, causal=causal, dropout=dropout)
    return (y[0] if unbatched else y,)


def _dropout_operands(p: Any) -> tuple[Any, Tensor | None]:
    check_probability(p)
    return (None, None) if never_drops(p) else (p, next_seed())


def scaled_dot_product_attention(
    query: Rows,
    key: Tensor | Ragged,
    value: Tensor | Ragged,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Rows:
    """softmax(query @ key.T * scale + attn_mask) @ value for each head; scale is size ** -0.5.

    Inputs are [batch, steps, heads, size]; `key` and `value` may have fewer heads. `attn_mask`
    broadcasts to [batch, heads, queries, keys]; where a boolean one is False, the key is hidden.
    A query from which every key is hidden gives zeros.

    With Raggeds whose rows are [heads, size], each sequence attends within itself. A Tensor
    beside them holds one sequence, or one row, for each of theirs.
    """
    require_rank(query, (3, 4), "scaled_dot_product_attention")
    if backend is not None:
        raise NotImplementedError(located(f"backend={backend!r} is not supported. Leave it out."))
    if not enable_gqa and query.shape[-2] != key.shape[-2]:
        raise ValueError(located("The query and the key differ in heads. Pass enable_gqa=True."))
    dropout = _dropout_operands(dropout_p if training else 0.0)
    options = {"hidden_score": -jnp.inf, "causal": bool(is_causal), "need_weights": False}
    output: Rows = _attention(query, key, value, attn_mask, scale, *dropout, **options)[0]
    return output


@op("attention_mask_after_cache", sizes=("queries", "keys"))
def _mask_after_cache(mask: Array | None, *, queries: int, keys: int) -> Array:
    rows, columns = (jnp.arange(n, dtype=jnp.int32) for n in (queries, keys))
    visible = columns <= rows[:, None] + (keys - queries)
    if mask is None:
        return visible
    return jnp.where(visible, mask, -jnp.inf if jnp.issubdtype(mask.dtype, jnp.floating) else False)


def causal_after_cache(mask: Tensor | None, q: Tensor, k: Tensor) -> Tensor:
    """`mask`, made causal for queries that are the last steps of the keys."""
    result: Tensor = _mask_after_cache(mask, queries=q.shape[1], keys=k.shape[1])
    return result


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, p: float, need_weights: bool, causal: bool
) -> Any:
    """(output,) or (output, weights). A query with every key hidden attends to all, not to NaN."""
    options = {"hidden_score": -1e9, "causal": bool(causal), "need_weights": bool(need_weights)}
    return _attention(q, k, v, mask, None, *_dropout_operands(p), **options)


def split_heads(x: Tensor, heads: int, may_be_rows: bool = False) -> Tensor:
    """With `may_be_rows`, a Tensor may also hold one row for each sequence."""
    ranks = (2,) if isinstance(x, Ragged) else (2, 3) if may_be_rows else (3,)
    require_rank(x, ranks, "MultiHeadAttention")
    *lead, features = x.shape
    return reshape(x, [*lead, heads, features // heads])


def swap_heads(x: Tensor) -> Tensor:
    """Between [batch, steps, heads, size] and a cache's order. A Ragged has only one order."""
    return x if isinstance(x, Ragged) else transpose(x, (0, 2, 1, 3))
