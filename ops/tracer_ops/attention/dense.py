"""Attention on [batch, steps, heads, size], in memory that grows with the steps, not their square.

When the scores would be large, queries go a block at a time, and the gradient computes each block's
scores again (Rabe and Staats, "Self-attention does not need O(n^2) memory"). That is plain JAX, so
it takes any mask, has every derivative, and can be sharded by batch or head.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer_ops.attention import cudnn
from tracer_ops.backend import Lowering, choose, lower
from tracer_ops.dropout import Dropout

_MOST_SCORES = 1 << 25  # that exist at once
_LEAST_SCORES_FOR_CUDNN = 1 << 22


def dense_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    *,
    scale: float,
    causal: bool = False,
    dropout: Dropout | None = None,
) -> Array:
    """`softmax(q @ k.T * scale + bias) @ v` for each head.

    `k` and `v` may have fewer heads. `bias` has four axes, and broadcasts to
    [batch, heads, queries, keys]. With `causal`, query `i` sees the keys up to `i`. A query
    from which every key is hidden gives zeros.
    """
    pure = partial(_pure, bias=bias, scale=scale, causal=causal, dropout=dropout)
    lowering = Lowering.XLA
    if bias is None and dropout is None and cudnn.takes(q, k, v, causal):
        is_large = _count_scores(q, k) >= _LEAST_SCORES_FOR_CUDNN
        lowering = choose({Lowering.CUDNN: cudnn.DTYPES}, q, k, v, worthwhile=is_large)
    fused = partial(cudnn.attention, scale, causal, pure)
    return lower(lowering, lambda: fused(q, k, v), lambda: pure(q, k, v))


def dense_attention_with_weights(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    *,
    scale: float,
    causal: bool = False,
    dropout: Dropout | None = None,
) -> tuple[Array, Array]:
    """`dense_attention`, and its weights: [batch, heads, queries, keys], after dropout."""
    return _attend(q, k, v, bias, scale, causal, dropout, 0, q.shape[1])


def _count_scores(q: Array, k: Array) -> int:
    """Zero for symbolic sizes, which cannot be compared."""
    count = math.prod(q.shape[:3]) * k.shape[1]
    return count if isinstance(count, int) else 0


def _pure(
    q: Array,
    k: Array,
    v: Array,
    *,
    bias: Array | None,
    scale: float,
    causal: bool,
    dropout: Dropout | None,
) -> Array:
    if _count_scores(q, k) > _MOST_SCORES and q.shape[1] > 1:
        return _by_blocks(q, k, v, bias, scale, causal, dropout)
    # JAX's function has no dropout, and no float16 on the CPU.
    alike = k.shape == v.shape and q.dtype == k.dtype == v.dtype
    if dropout is None and alike and q.dtype in ("float32", "bfloat16"):
        if bias is None:
            mask = _causal_mask(0, q.shape[1], k.shape[1]) if causal else None
            return jax.nn.dot_product_attention(q, k, v, mask=mask, scale=scale)
        bias, blind = _open_blind_rows(bias, causal, 0, q.shape[1], k.shape[1])
        y = jax.nn.dot_product_attention(q, k, v, bias, scale=scale)
        return jnp.where(blind.swapaxes(1, 2), 0, y)
    return _attend(q, k, v, bias, scale, causal, dropout, 0, q.shape[1])[0]


def _by_blocks(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    scale: float,
    causal: bool,
    dropout: Dropout | None,
) -> Array:
    queries = q.shape[1]
    size = 1 << (max(1, _MOST_SCORES * queries // _count_scores(q, k)).bit_length() - 1)
    whole = queries - queries % size
    # The blocks' gradients for what they share are added up in its dtype.
    wide_k, wide_v = _widen(k), _widen(v)
    has_rows = bias is not None and bias.shape[2] > 1
    shared_bias = None if bias is None or has_rows else _widen(bias)

    @jax.checkpoint
    def attend(block: tuple[Array | int, Array, Array | None]) -> Array:
        first, some, own_bias = block
        keys, values = wide_k.astype(k.dtype), wide_v.astype(v.dtype)
        added = shared_bias if own_bias is None else own_bias
        return _attend(some, keys, values, added, scale, causal, dropout, first, queries)[0]

    def split(x: Array, axis: int) -> tuple[Array, Array]:
        """The whole blocks along a new first axis, and the rest."""
        most, rest = jnp.split(x, [whole], axis)
        blocks = most.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
        return jnp.moveaxis(blocks, axis, 0), rest

    q_blocks, q_rest = split(q, 1)
    bias_blocks, bias_rest = split(bias, 2) if bias is not None and has_rows else (None, None)
    firsts = jnp.arange(0, whole, size, jnp.int32)
    y: Array = lax.map(attend, (firsts, q_blocks, bias_blocks))
    y = jnp.moveaxis(y, 0, 1).reshape(len(q), whole, *y.shape[3:])
    return y if whole == queries else jnp.concatenate([y, attend((whole, q_rest, bias_rest))], 1)


def _attend(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None,
    scale: float,
    causal: bool,
    dropout: Dropout | None,
    first: Array | int,
    queries: int,
) -> tuple[Array, Array]:
    """The result and the weights for `q`, which starts at query `first` of `queries`."""
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    wide = jnp.promote_types(jnp.result_type(q, k), jnp.float32)
    q = q * jnp.asarray(scale, jnp.result_type(q, 1.0))  # NumPy's float64 must not widen it
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=wide)
    batch, head, query, key = (lax.broadcasted_iota(jnp.uint32, scores.shape, i) for i in range(4))
    query += jnp.asarray(first, jnp.uint32)
    if bias is None:
        weights = jax.nn.softmax(jnp.where(key <= query, scores, -jnp.inf) if causal else scores)
    else:
        bias, blind = _open_blind_rows(bias, causal, first, q.shape[1], k.shape[1])
        weights = jnp.where(blind, 0, jax.nn.softmax(scores + bias))
    weights = weights.astype(v.dtype)
    if dropout is not None:
        heads, rows, keys = (jnp.asarray(n, jnp.uint32) for n in (q.shape[2], queries, k.shape[1]))
        weights = dropout.apply(weights, (batch * rows + query) * heads + head, batch * keys + key)
    # Not an einsum into "bqhd", for which XLA transposes the weights: five times slower on the CPU.
    return (weights @ v.swapaxes(1, 2)).swapaxes(1, 2), weights


def _open_blind_rows(
    bias: Array, causal: bool, first: Array | int, queries: int, keys: int
) -> tuple[Array, Array]:
    """`bias` with the causal mask in it, and which queries it leaves no key.

    Their softmax would be NaN, in the gradient too. So their bias becomes zero.
    """
    if causal:
        bias = jnp.where(_causal_mask(first, queries, keys), bias, -jnp.inf)
    blind = jnp.all(bias == -jnp.inf, 3, keepdims=True)
    return jnp.where(blind, 0, bias), blind


def _causal_mask(first: Array | int, queries: int, keys: int) -> Array:
    """JAX's own would compare positions of 64 bits."""
    return lax.iota(jnp.int32, keys) <= first + lax.iota(jnp.int32, queries)[:, None]


def _widen(x: Array) -> Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
