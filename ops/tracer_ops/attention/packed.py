"""Attention within each sequence of packed rows, with no padding and no longest length.

This is FlashAttention's algorithm (Dao et al., 2022) in plain XLA. Each query sees one run of keys,
and the runs only move forward from row to row. So a tile of queries sees one run too, which a loop
reads a chunk at a time, keeping a running softmax. The gradient keeps each row's log-sum-exp and
computes the scores again: by tiles of queries for `q`, and by tiles of keys for `k` and `v`, so
that nothing is scattered and results repeat.

Tiles that need about as many chunks go through the loop together. Work therefore follows the sum of
the squared lengths, and memory follows the rows. There is no second derivative.

On the CPU, float32 goes to `native` instead.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.attention.native import native_backward, native_forward, of_fixed_size
from tracer_ops.backend import SEQUENCES, Lowering, lower
from tracer_ops.dropout import Dropout
from tracer_ops.indices import as_int32
from tracer_ops.matrix import default_precision
from tracer_ops.segment import segment_ids, segment_pool

_Arrays: TypeAlias = tuple[Array, ...]
_Pair: TypeAlias = tuple[Array, Array]
_Saved: TypeAlias = tuple[_Arrays, _Pair, Dropout | None, _Pair]

# Scores in one turn of the loop. A CPU wants them in its cache, and an accelerator wants few turns.
_SCORES_ON_A_CPU, _SCORES_ELSEWHERE = 1 << 16, 1 << 24


@partial(jax.jit, static_argnames=("scale", "causal"), inline=True)
def segment_attention(
    q: Array,
    k: Array,
    v: Array,
    q_offsets: Array,
    k_offsets: Array,
    *,
    scale: float,
    causal: bool = False,
    dropout: Dropout | None = None,
) -> Array:
    """`softmax(q @ k.T * scale) @ v` for each head of each sequence. Rows are [rows, heads, size].

    `k` and `v` may have fewer heads. With `causal`, a sequence's query `i` sees its keys up to `i`.
    A query with no keys gives zeros, as a spare row does. A NaN stays in its own sequence.
    """
    dtype = jnp.result_type(q, k, v)
    if 0 in (q.size, k.size, v.size, q_offsets.shape[0] - 1):
        return jnp.zeros((*q.shape[:2], v.shape[2]), dtype)
    k, v = (jnp.repeat(x.astype(dtype), q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    offsets = as_int32(q_offsets), as_int32(k_offsets)
    qkv = (q.astype(dtype), k, v)
    lowering = Lowering.NATIVE if SEQUENCES.suits(*qkv) else Lowering.XLA
    if lowering is Lowering.NATIVE:
        offsets = of_fixed_size(*offsets, rows=q.shape[0] + k.shape[0])
    y: Array = _attention(lowering, float(scale), causal, qkv, offsets, dropout)
    return y


class _Runs(NamedTuple):
    """For each row of one side: its sequence, and the run of the other side's that it meets."""

    sequence: Array
    start: Array
    end: Array


def _runs(own: Array, other: Array, rows: int, causal: bool, of_keys: bool = False) -> _Runs:
    own, other = jnp.asarray(own), jnp.asarray(other)  # a gradient gets constants as NumPy's
    sequence = segment_ids(own, rows)
    start, end = other[sequence], other[jnp.minimum(sequence + 1, other.shape[0] - 1)]
    diagonal = start + lax.iota(np.int32, rows) - own[sequence]
    if causal and of_keys:
        start = jnp.minimum(diagonal, end)
    elif causal:
        end = jnp.minimum(diagonal + 1, end)
    return _Runs(sequence, start, end)


class _Chunk(NamedTuple):
    """Which scores one turn computes. Each field broadcasts to [tiles, heads, own, other]."""

    own: Array  # row numbers
    other: Array
    visible: Array


def _sweep(
    runs: _Runs,
    sequences: int,
    own: _Arrays,
    other: _Arrays,
    initial: Callable[[_Arrays], _Arrays],
    step: Callable[[_Arrays, _Arrays, _Arrays, _Chunk], _Arrays],
) -> _Arrays:
    """Fold each row's run of `other` rows into a state, and give the states row by row.

    Arrays are [rows, heads, size] outside, and [tiles, heads, rows, size] for `initial(own)` and
    `step(state, own, other, chunk)`.
    """
    rows, heads = own[0].shape[:2]
    size, span, together = _tiling(rows, other[0].shape[0], sequences, heads)
    tiles = -(-rows // (size * together)) * together
    start, end = (jnp.pad(x, (0, tiles * size - rows)).reshape(tiles, size) for x in runs[1:])
    first = jnp.min(start, 1, where=start < end, initial=other[0].shape[0])
    turns = -(-jnp.maximum(jnp.max(end, 1, where=start < end, initial=0) - first, 0) // span)
    order = lax.iota(np.int32, tiles)
    order = order if tiles == together else lax.sort_key_val(turns, order)[1]

    def read(arrays: _Arrays, numbers: Array) -> _Arrays:
        return tuple(x.at[numbers].get(mode="clip").swapaxes(1, 2) for x in arrays)

    def sweep_group(group: Array) -> _Arrays:
        numbers = group[:, None] * size + lax.iota(np.int32, size)
        mine = read(own, numbers)
        low, high = start[group][:, None, :, None], end[group][:, None, :, None]

        def turn(count: Array, state: _Arrays) -> _Arrays:
            others = first[group][:, None] + count * span + lax.iota(np.int32, span)
            across = others[:, None, None, :]
            chunk = _Chunk(numbers[:, None, :, None], across, (low <= across) & (across < high))
            return step(state, mine, read(other, others), chunk)

        state: _Arrays = lax.fori_loop(np.int32(0), turns[group].max(), turn, initial(mine))
        return tuple(x.swapaxes(1, 2) for x in state)

    states = lax.map(sweep_group, order.reshape(-1, together))
    places = jnp.zeros_like(order).at[order].set(lax.iota(np.int32, tiles), unique_indices=True)
    in_order = [x.reshape(tiles, *x.shape[2:])[places] for x in states]
    return tuple(lax.slice_in_dim(x.reshape(-1, *x.shape[2:]), 0, rows) for x in in_order)


def _tiling(rows: int, others: int, sequences: int, heads: int) -> tuple[int, int, int]:
    """The rows of a tile and of a chunk, and how many tiles go through the loop together."""
    if not all(isinstance(n, int) for n in (rows, others, sequences, heads)):
        return 32, 64, 8
    on_cpu = jax.default_backend() == "cpu"
    least, most = (16, 128) if on_cpu else (64, 256)
    size, span = (min(max(1 << (n // sequences).bit_length(), least), most) for n in (rows, others))
    scores = _SCORES_ON_A_CPU if on_cpu else _SCORES_ELSEWHERE
    tiles = -(-rows // size)
    groups = -(-tiles // max(1, scores // (heads * size * 2 * span)))
    return size, 2 * span, -(-tiles // groups)


def _product(a: Array, b: Array, transposed: bool = False) -> Array:
    """`a @ b` or `a @ b.T` for each tile and head: in the dtype of `b`, added up in float32."""
    axes = ((3,), (3 if transposed else 2,)), ((0, 1), (0, 1))
    wide = jnp.promote_types(b.dtype, np.float32)
    return lax.dot_general(a.astype(b.dtype), b, axes, preferred_element_type=wide)


def _drop(dropout: Dropout | None, x: Array, query: Array, key: Array) -> Array:
    if dropout is None:
        return x
    head = lax.broadcasted_iota(np.int32, (1, x.shape[1], 1, 1), 1)
    return dropout.apply(x, (query * x.shape[1] + head).astype(np.uint32), key.astype(np.uint32))


def _finite(x: Array) -> Array:
    """A weight of zero would not keep another sequence's NaN out of a product."""
    return jnp.where(jnp.isfinite(x), x, 0)


def _not_finite(x: Array, offsets: Array, runs: _Runs) -> Array:
    """What `_finite` took from the sequence that each of `runs` is in, to add to its result."""
    sums = segment_pool(jnp.where(jnp.isfinite(x), 0, x), offsets, "sum")
    return jnp.where((runs.start < runs.end)[:, None, None], sums[runs.sequence], 0)


@default_precision()
def _xla_forward(
    scale: float, causal: bool, qkv: _Arrays, offsets: _Pair, dropout: Dropout | None
) -> _Pair:
    """The result, and each row's log-sum-exp in two terms, as the native kernel gives it."""
    q, k, v = qkv
    wide = jnp.promote_types(q.dtype, np.float32)

    def initial(own: _Arrays) -> _Arrays:
        column = jnp.zeros((*own[0].shape[:3], 1), wide)
        return column + np.finfo(wide).min, column, column + jnp.zeros(v.shape[2], wide)

    def step(state: _Arrays, own: _Arrays, other: _Arrays, chunk: _Chunk) -> _Arrays:
        top, total, y = state
        scores = jnp.where(chunk.visible, _product(own[0], other[0], True) * scale, -np.inf)
        higher = jnp.maximum(top, scores.max(3, keepdims=True))
        weights, shrink = jnp.exp(scores - higher), jnp.exp(top - higher)
        y = y * shrink + _product(_drop(dropout, weights, chunk.own, chunk.other), other[1])
        return higher, total * shrink + weights.sum(3, keepdims=True), y

    runs = _runs(*offsets, q.shape[0], causal)
    top, total, y = _sweep(runs, offsets[0].shape[0] - 1, (q,), (k, _finite(v)), initial, step)
    total = jnp.where((runs.start < runs.end)[:, None, None], total, 1)
    y = (y / total + _not_finite(v, offsets[1], runs)).astype(q.dtype)
    return y, jnp.concatenate([top, jnp.log(total)], 2)


@default_precision()
def _xla_backward(
    scale: float,
    causal: bool,
    qkv: _Arrays,
    offsets: _Pair,
    dropout: Dropout | None,
    results: _Pair,
    dy: Array,
) -> _Arrays:
    (q, k, v), y, log_total = qkv, results[0], results[1].sum(2, keepdims=True)
    wide, sequences = log_total.dtype, offsets[0].shape[0] - 1
    # What the softmax's gradient subtracts from each score's.
    mean = (y.astype(wide) * dy).sum(2, keepdims=True)
    queries, keys = (q, dy, log_total, mean), (k, v)

    def for_queries(state: _Arrays, own: _Arrays, other: _Arrays, chunk: _Chunk) -> _Arrays:
        (q, dy, log_total, mean), (k, v) = own, other
        weights = jnp.exp(_product(q, k, True) * scale - log_total)
        d_weights = _drop(dropout, _product(dy, v, True), chunk.own, chunk.other)
        d_scores = jnp.where(chunk.visible, weights * (d_weights - mean), 0)
        return (state[0] + _product(d_scores, _finite(k)),)

    def for_keys(state: _Arrays, own: _Arrays, other: _Arrays, chunk: _Chunk) -> _Arrays:
        (k, v), (q, dy, log_total, mean) = own, other
        weights = jnp.exp(_product(k, q, True) * scale - log_total.swapaxes(2, 3))
        d_weights = _drop(dropout, _product(v, dy, True), chunk.other, chunk.own)
        d_scores = jnp.where(chunk.visible, weights * (d_weights - mean.swapaxes(2, 3)), 0)
        kept = _drop(dropout, jnp.where(chunk.visible, weights, 0), chunk.other, chunk.own)
        return state[0] + _product(d_scores, _finite(q)), state[1] + _product(kept, _finite(dy))

    def zeros(own: _Arrays, count: int) -> _Arrays:
        return tuple(jnp.zeros(x.shape, wide) for x in own[:count])

    runs = _runs(*offsets, q.shape[0], causal)
    (dq,) = _sweep(runs, sequences, queries, keys, partial(zeros, count=1), for_queries)
    runs = _runs(*offsets[::-1], k.shape[0], causal, of_keys=True)
    dk, dv = _sweep(runs, sequences, keys, queries, partial(zeros, count=2), for_keys)
    # A `q` or `k` that is not finite has already made its sequence's `d_scores` NaN.
    dv += _not_finite(dy, offsets[0], runs)
    return tuple(d.astype(q.dtype) for d in (dq * scale, dk * scale, dv))


def _forward(
    lowering: Lowering,
    scale: float,
    causal: bool,
    qkv: _Arrays,
    offsets: _Pair,
    dropout: Dropout | None,
) -> tuple[Array, _Saved]:
    given = (scale, causal, qkv, offsets, dropout)
    results = lower(lowering, lambda: native_forward(*given), lambda: _xla_forward(*given))
    return results[0], (qkv, offsets, dropout, results)


def _backward(
    lowering: Lowering, scale: float, causal: bool, saved: _Saved, dy: Array
) -> tuple[_Arrays, None, None]:
    given = (scale, causal, *saved, dy)
    return (
        lower(lowering, lambda: native_backward(*given), lambda: _xla_backward(*given)),
        None,
        None,
    )


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _attention(
    lowering: Lowering,
    scale: float,
    causal: bool,
    qkv: _Arrays,
    offsets: _Pair,
    dropout: Dropout | None,
) -> Array:
    return _forward(lowering, scale, causal, qkv, offsets, dropout)[0]


_attention.defvjp(_forward, _backward)
