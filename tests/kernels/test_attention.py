"""Packed and dense attention, with their gradients, against NumPy in float64."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pooling_oracle import offsets_of

from tracer_ops import portable
from tracer_ops.attention import (
    dense,
    dense_attention,
    dense_attention_with_weights,
    packed,
    segment_attention,
)
from tracer_ops.attention.native import of_fixed_size
from tracer_ops.dropout import Dropout
from tracer_ops.matrix import default_precision

SCALE = 0.4
DROPOUT = Dropout(np.float32(0.25), np.uint32([7, 11]))
assert_close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-4)
some_lengths = st.lists(st.sampled_from([0, 1, 3, 17, 70]), min_size=4, max_size=4)
both_lowerings = pytest.mark.parametrize("lowering", [nullcontext, portable])


def by_numpy(q, k, v, dy, causal=False, bias=0.0, kept=1.0):
    """For one sequence of [rows, heads, size]: the result, and the gradients of q, k, v, bias."""
    repeats = q.shape[1] // k.shape[1]
    q, k, v, dy = (np.asarray(x, "float64").swapaxes(0, 1) for x in (q, k, v, dy))
    k, v = k.repeat(repeats, 0), v.repeat(repeats, 0)
    weights = np.exp(q @ k.mT * SCALE + bias) * (np.tri(q.shape[1], k.shape[1]) if causal else 1)
    weights /= weights.sum(2, keepdims=True)
    y = (weights * kept) @ v
    d_scores = weights * ((dy @ v.mT) * kept - (dy * y).sum(2, keepdims=True))
    dk, dv = d_scores.mT @ q * SCALE, (weights * kept).mT @ dy
    dk, dv = (d.reshape(len(d) // repeats, repeats, *d.shape[1:]).sum(1) for d in (dk, dv))
    return *(x.swapaxes(0, 1) for x in (y, d_scores @ k * SCALE, dk, dv)), d_scores


def draw(rng, queries, keys, batch=()):
    shapes = [(queries, 4, 8), (keys, 2, 8), (keys, 2, 5), (queries, 4, 5)]
    return [rng.normal(size=(*batch, *shape)).astype("float32") for shape in shapes]


@partial(jax.jit, static_argnames="causal")
def packed_both_ways(q, k, v, dy, offsets, causal=False, dropout=None):
    attend = partial(segment_attention, scale=SCALE, causal=causal, dropout=dropout)
    y, pull = jax.vjp(lambda *qkv: attend(*qkv, *offsets), q, k, v)
    return y, *pull(dy)


def by_sequence(q, k, v, dy, offsets, causal=False, kept=None):
    results = [np.zeros(x.shape) for x in (dy, q, k, v)]
    for rows, keys in zip(*(map(slice, each[:-1], each[1:]) for each in offsets)):
        if rows.start < rows.stop and keys.start < keys.stop:
            mask = 1.0 if kept is None else kept[:, rows, keys]
            parts = by_numpy(q[rows], k[keys], v[keys], dy[rows], causal, kept=mask)
            for result, part, place in zip(results, parts, (rows, rows, keys, keys)):
                result[place] = part
    return results


@both_lowerings
@pytest.mark.parametrize("causal", [False, True])
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(some_lengths, some_lengths, st.integers(0, 2**32 - 1))
def test_each_sequence_gets_what_it_would_alone(lowering, causal, q_lengths, k_lengths, seed):
    q, k, v, dy = draw(np.random.default_rng(seed), 290, 283)
    q[sum(q_lengths) :] = dy[sum(q_lengths) :] = np.nan
    k[sum(k_lengths) :] = v[sum(k_lengths) :] = np.inf
    offsets = offsets_of(q_lengths), offsets_of(k_lengths)

    with lowering():
        results = packed_both_ways(q, k, v, dy, offsets, causal)

    for found, expected in zip(results, by_sequence(q, k, v, dy, offsets, causal), strict=True):
        assert_close(found, expected)


@both_lowerings
@pytest.mark.parametrize("poisoned", range(4))
def test_a_nan_reaches_its_own_sequence_and_no_other(lowering, poisoned):
    arrays = draw(np.random.default_rng(0), 290, 283)
    arrays[poisoned][5, 1, 2] = np.nan
    offsets = (offsets_of([4, 3, 0, 5]),) * 2

    with lowering():
        results = packed_both_ways(*arrays, offsets)

    for found, expected in zip(results, by_sequence(*arrays, offsets)):
        assert_close(found, expected)


@pytest.mark.parametrize(
    ("lowering", "causal"), [(portable, False), (nullcontext, False), (nullcontext, True)]
)
def test_groups_of_tiles_take_one_long_sequence_among_short_ones(lowering, causal, monkeypatch):
    monkeypatch.setattr(packed, "_tiling", lambda *sizes: (8, 16, 3))
    offsets = (offsets_of([2] * 20 + [150] + [3] * 20),) * 2
    arrays = draw(np.random.default_rng(0), 251, 251)

    with lowering():
        results = packed_both_ways(*arrays, offsets, causal)

    for found, expected in zip(results, by_sequence(*arrays, offsets, causal)):
        assert_close(found, expected)


@both_lowerings
def test_packed_dropout_draws_the_same_forward_and_backward_at_any_capacity(lowering):
    offsets = (offsets_of([30, 0, 1, 100]),) * 2
    arrays = draw(np.random.default_rng(0), 131, 131)
    # With equal scores and one-hot values, the result shows which weights were kept.
    zeros, one_hot = np.zeros((159, 4, 1), "float32"), np.eye(159, 131, dtype="float32")[:, None]
    shown = segment_attention(zeros, zeros, one_hot, *offsets, scale=1.0, dropout=DROPOUT)
    kept = np.swapaxes(np.asarray(shown[:131]) > 0, 0, 1) / 0.75

    with lowering():
        results = packed_both_ways(*arrays, offsets, dropout=DROPOUT)

    assert 0.72 < np.mean(kept[:, 31:, 31:] > 0) < 0.78
    for found, expected in zip(results, by_sequence(*arrays, offsets, kept=kept)):
        assert_close(found, expected)


@pytest.mark.cpu_only
def test_the_native_kernel_runs_and_keeps_to_its_buffers_whatever_the_offsets():
    arrays = draw(np.random.default_rng(0), 290, 283)
    nonsense = np.int32([7, 2**31 - 1, -5, 100, 3]), np.int32([-9, 4, 2, 10**6, 0])

    assert "tracer_attention_grad" in packed_both_ways.lower(*arrays, nonsense).as_text()
    assert all(np.isfinite(x).all() for x in packed_both_ways(*arrays, nonsense))


def test_a_symbolic_number_of_sequences_keeps_the_rows_of_each():
    offsets = offsets_of([0, 2, 0, 0, 1, 0]), offsets_of([0, 1, 0, 3, 0, 0])
    symbolic = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n + 1"), "int32")
    exported = jax.export.export(jax.jit(partial(of_fixed_size, rows=4)))(symbolic, symbolic)

    assert np.array_equal(exported.call(*offsets), [[0, 2, 2, 3, 3], [0, 1, 4, 4, 4]])


def test_packed_memory_grows_with_the_rows():
    def temporaries(rows):
        arrays = [jax.ShapeDtypeStruct((rows, 4, 32), "float32")] * 4
        offsets = (jax.ShapeDtypeStruct((rows // 16,), "int32"),) * 2
        with portable():
            compiled = packed_both_ways.lower(*arrays, offsets).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporaries(160_000) < 40 * 160_000 * 4 * 32 * 4


@pytest.mark.parametrize(
    ("bias_shape", "causal", "dropout"),
    [((2, 1, 1, 9), True, None), ((1, 4, 11, 9), False, DROPOUT)],
)
def test_dense_attention_by_blocks_has_the_same_values_draws_and_gradients(
    bias_shape, causal, dropout, monkeypatch
):
    monkeypatch.setattr(dense, "_MOST_SCORES", 2 * 4 * 4 * 9)
    rng = np.random.default_rng(0)
    q, k, v, dy = draw(rng, 11, 9, batch=(2,))
    bias = rng.normal(size=bias_shape).astype("float32")
    options = {"scale": SCALE, "causal": causal, "dropout": dropout}

    @jax.jit
    @default_precision()
    def both_ways(*operands):
        y, pull = jax.vjp(partial(dense_attention, **options), *operands)
        return y, *pull(dy), dense_attention_with_weights(*operands, **options)[1]

    *results, d_bias, weights = both_ways(q, k, v, bias)

    assert "scan" in str(jax.make_jaxpr(both_ways)(q, k, v, bias))
    kept = (np.asarray(weights) > 0) / 0.75 if dropout else np.ones(2)
    each = [by_numpy(q[i], k[i], v[i], dy[i], causal, bias[i % len(bias)], kept[i]) for i in (0, 1)]
    *expected, d_scores = map(np.stack, zip(*each))
    for found, right in zip(results, expected, strict=True):
        assert_close(found, right)
    shared = tuple(axis for axis, size in enumerate(bias_shape) if size == 1)
    assert_close(d_bias, d_scores.sum(shared, keepdims=True))


@pytest.mark.parametrize("value_size", [5, 8])  # JAX's own attention takes only the second
def test_a_query_with_every_key_hidden_gives_zeros_and_no_gradient(value_size):
    rng = np.random.default_rng(0)
    q, k, _, _ = draw(rng, 5, 5, batch=(1,))
    v, dy = (rng.normal(size=(1, 5, heads, value_size)).astype("float32") for heads in (2, 4))
    padded_in_front = np.float32([-np.inf, -np.inf, 0, 0, 0]).reshape(1, 1, 1, 5)
    attend = partial(dense_attention, bias=padded_in_front, scale=SCALE, causal=True)

    y, pull = jax.vjp(jax.jit(attend), q, k, v)

    expected = by_numpy(*(x[0, 2:] for x in (q, k, v, dy)), causal=True)
    for found, right in zip((y, *pull(dy)), expected):
        assert_close(found[0], np.pad(right, ((2, 0), (0, 0), (0, 0))))


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
@pytest.mark.parametrize(
    ("dtype", "causal", "steps"),
    [("bfloat16", True, 702), ("float16", False, 702), ("float16", True, 701)],
)
def test_half_precision_on_a_gpu_has_first_and_second_derivatives(dtype, causal, steps):
    rng = np.random.default_rng(0)
    qkv = [rng.normal(size=(3, steps, heads, 24)).astype(dtype) for heads in (4, 2, 2)]

    def derivatives(qkv):
        def loss(qkv):
            y = dense_attention(*qkv, scale=0.2, causal=causal)
            return jnp.sum(y.astype("float32") ** 2)

        def penalty(qkv):
            return sum(jnp.sum(d.astype("float32") ** 2) for d in jax.grad(loss)(qkv))

        return *jax.grad(loss)(qkv), *jax.grad(penalty)(qkv)

    exact = jax.jit(default_precision()(derivatives))([x.astype("float32") for x in qkv])
    for found, expected in zip(jax.jit(derivatives)(qkv), exact):
        assert np.linalg.norm(found - expected) < 0.03 * np.linalg.norm(expected)
