"""Attention: ONNX's own op from opset 23 on, and before that the products that runtimes fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.onnx.nodes import OPS, OPSET, common, is_float, node, nodes, rule, sizes
from tracer.onnx.ops.layers import are_plain
from tracer.onnx.primitives.indexing import take
from tracer.onnx.primitives.layout import cut
from tracer.onnx.primitives.matrices import matmul
from tracer.sizes import declare, is_free


def _attend(
    qkv: Sequence[Array], bias: Array | None, causal: bool, scale: float, fused: bool
) -> Array:
    """On [batch, steps, heads, size]. A query from which every key is hidden gives zeros."""
    q, k, v = (x.swapaxes(1, 2) for x in qkv)
    queries, keys, may_be_blind = q.shape[2], k.shape[2], bias is not None
    if causal:
        is_seen = lax.iota(np.int64, keys) <= lax.iota(np.int64, queries)[:, None]
        bias = jnp.where(is_seen, jnp.zeros((), q.dtype) if bias is None else bias, -np.inf)
    if fused and are_plain(q, k, v, bias):
        mask = None if bias is None else jnp.broadcast_to(bias, (*bias.shape[:-2], queries, keys))
        y = node("Attention", (*q.shape[:3], v.shape[3]), q, k, v, mask, scale=scale)
    else:
        if k.shape[1] != q.shape[1]:
            k, v = (jnp.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
        wide = jnp.promote_types(q.dtype, np.float32)
        scores = matmul(q.astype(wide), k.astype(wide).mT) * scale
        scores = scores if bias is None else scores + bias.astype(wide)
        y = matmul(node("Softmax", scores.shape, scores, axis=-1).astype(v.dtype), v)
    if may_be_blind:
        y = jnp.where(jnp.all(jnp.atleast_1d(bias == -np.inf), -1, keepdims=True), 0, y)
    return y.swapaxes(1, 2)


def _scaled(q: Array, scale: Array | None) -> tuple[Array, float]:
    if scale is None and not is_free(q.shape[-1]):
        return q, q.shape[-1] ** -0.5
    return q * (jnp.asarray(q.shape[-1], float) ** -0.5 if scale is None else scale).astype(
        q.dtype
    ), 1.0


@rule(OPS, "attention")
def _attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    scale: Array | None,
    p: Array | None,
    seed: Array | None,
    *,
    hidden_score: float,
    causal: bool,
    need_weights: bool,
) -> tuple[Array] | None:
    if p is not None or need_weights or not is_float(q) or not q.dtype == k.dtype == v.dtype:
        return None
    if mask is not None and not is_float(mask):
        mask = jnp.where(mask, 0, jnp.asarray(hidden_score, jnp.promote_types(q.dtype, np.float32)))
    q, factor = _scaled(q, scale)
    batched = [x[None] if q.ndim == 3 else x for x in (q, k, v)]
    y = _attend(batched, mask, causal, factor, fused=OPSET.get() >= 23)
    return (y.squeeze(0) if q.ndim == 3 else y,)


def _packed(x: Array, offsets: Array | None) -> tuple[Array, Array]:
    """Rows and offsets. A tensor holds a row for each sequence, or sequences of one length."""
    if offsets is not None:
        return x, offsets.astype(np.int64)
    steps = x.shape[1] if x.ndim == 4 else 1
    return x.reshape(x.shape[0] * steps, *x.shape[-2:]), lax.iota(np.int64, x.shape[0] + 1) * steps


@rule(OPS, "sequence_attention")
def _sequence_attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array | None,
    k_offsets: Array | None,
    scale: Array | None,
    p: Array | None,
    seed: Array | None,
    *,
    causal: bool,
    nested: bool,
) -> Array | None:
    """A loop over the sequences, so that nothing is padded. ONNX's op takes no empty one."""
    if p is not None or not is_float(q) or not q.dtype == k.dtype == v.dtype:
        return None
    shape, dtype = (*q.shape[:-1], v.shape[-1]), q.dtype
    q, factor = _scaled(common(q), scale)
    (q, q_starts), (k, k_starts) = _packed(q, q_offsets), _packed(common(k), k_offsets)
    v = _packed(common(v), k_offsets)[0]
    dims: list[Any] = [n for x in (q, k, v) for n in x.shape if is_free(n)]
    queries, keys = jax.export.symbolic_shape(
        "_queries, _keys", scope=dims[0].scope if dims else None
    )

    def rows_of(x: Array, starts: Array, i: Array, count: Any) -> Array:
        start = take(starts, i, 0)
        declare(take(starts, i + 1, 0) - start, count, x.shape[0])
        return cut(x, 0, start, count)[None]

    def turn(i: Array, pieces: Array) -> Array:
        own = [rows_of(x, k_starts, i, keys) for x in (k, v)]
        y = _attend([rows_of(q, q_starts, i, queries), *own], None, causal, factor, fused=False)
        return node("SequenceInsert", (), pieces, y.squeeze(0))

    whole = (*q.shape[:2], v.shape[-1])
    first = nodes("SequenceConstruct", [((), q.dtype)], jnp.zeros((0, *whole[1:]), q.dtype))[0]
    count = jax.core.min_dim(q_starts.shape[0], k_starts.shape[0]) - 1
    pieces = lax.scan(lambda pieces, i: (turn(i, pieces), None), first, lax.iota(np.int64, count))[
        0
    ]
    spare = q.shape[0] - take(q_starts, jnp.asarray(count, np.int64), 0)
    rows = node("ConcatFromSequence", whole, pieces, axis=0)
    return node("Pad", whole, rows, sizes([0, 0, 0, 1, 0, 0]) * spare).reshape(shape).astype(dtype)
