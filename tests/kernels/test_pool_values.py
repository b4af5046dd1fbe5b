"""Results and gradients of every lowering, against a NumPy loop."""

import contextlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pooling_oracle import MODES, lookup_by_loop, offsets_of, pool_by_loop

from tracer_ops import lookup_pool, portable, segment_ids, segment_pool
from tracer_ops.backend import Lowering, using
from tracer_ops.segment.coalesce import coalesce

SEQUENCES, CAPACITY, WORDS, PAD = 6, 128, 11, -7.0
# The Pallas kernels are interpreted on a CPU, and run for real on their own platform.
PALLAS = {"gpu": partial(using, Lowering.MOSAIC_GPU), "tpu": partial(using, Lowering.MOSAIC_TPU)}
LOWERINGS = {"default": contextlib.nullcontext, "portable": portable, **PALLAS}

every_lowering = pytest.mark.parametrize("lowering", LOWERINGS)
few_examples = settings(max_examples=40, deadline=None, derandomize=True, database=None)
some_lengths = st.lists(st.just(0) | st.integers(0, 21), min_size=SEQUENCES, max_size=SEQUENCES)
seeds = st.integers(0, 2**32 - 1)
assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


@partial(jax.jit, static_argnames="modes")
def pool_in_every_mode(values, ids, offsets, cotangent, modes=MODES):
    """For each mode: the plain result, the result when differentiated, and the gradient."""

    def pool(mode, values):
        if ids is None:
            return segment_pool(values, offsets, mode, PAD)
        return lookup_pool(values, ids, offsets, mode, PAD)

    results = {}
    for mode in modes:
        pooled, pull = jax.vjp(partial(pool, mode), values)
        results[mode] = pool(mode, values), pooled, pull(cotangent)[0]
    return results


def check_against_loop(lowering, values, ids, offsets, rng, modes=MODES, atol=1e-5):
    cotangent = rng.integers(-9, 9, (len(offsets) - 1, *values.shape[1:])).astype("float32")
    with LOWERINGS[lowering]():
        results = pool_in_every_mode(values, ids, offsets, cotangent, modes)
    for mode, (plain, pooled, gradient) in results.items():
        if ids is None:
            expected = pool_by_loop(values, offsets, mode, PAD, cotangent)
        else:
            expected = lookup_by_loop(values, ids, offsets, mode, PAD, cotangent)
        assert_close(plain, expected[0], err_msg=mode)
        assert_close(pooled, expected[0], err_msg=mode)
        assert_close(gradient, expected[1], atol=atol, err_msg=f"{mode} gradient")


def awkward_values(rng, shape):
    """Small integers, so that ties are common, and in most draws some NaN and infinities."""
    values = rng.integers(-3, 4, shape).astype("float32")
    odd = rng.random(shape) < rng.choice([0, 0.02, 0.2, 1])
    return np.where(odd, rng.choice(np.float32([np.nan, np.inf, -np.inf]), shape), values)


@every_lowering
def test_a_small_batch_gives_the_figures_worked_out_by_hand(lowering):
    values, offsets = np.float32([1, 3, 2, 4, 6, 5, 1]), [0, 2, 5, 7, 7]
    expected = {
        "SUM": [4, 12, 6, 0],
        "Average": [2, 4, 3, 0],
        "sqrt": [2.83, 6.93, 4.24, 0],
        "max": [3, 6, 5, 0],
        "min": [1, 2, 1, 0],
        "first": [1, 2, 5, 0],
        "last": [3, 6, 1, 0],
    }
    with LOWERINGS[lowering]():
        for mode, figures in expected.items():
            assert_close(segment_pool(values, offsets, mode), figures, atol=0.005)


@pytest.mark.exhaustive(drawn=3)
# 127 columns take one tile of every size, and 16 take exactly one.
@pytest.mark.parametrize(
    ("lowering", "row_shape"),
    [
        ("default", (127,)),
        ("default", (2, 8)),
        ("portable", (3, 1)),
        ("gpu", (3, 2)),
        ("tpu", (131,)),
    ],
)
@few_examples
@given(some_lengths, seeds)
def test_segment_pool_matches_a_loop_and_ignores_spare_rows(lowering, row_shape, lengths, seed):
    rng = np.random.default_rng(seed)
    values = awkward_values(rng, (CAPACITY, *row_shape))
    values[sum(lengths) :] = np.nan
    check_against_loop(lowering, values, None, offsets_of(lengths), rng)


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize(
    ("lowering", "width"), [("default", 127), ("portable", 3), ("gpu", 1), ("tpu", 1)]
)
@few_examples
@given(some_lengths, seeds)
def test_lookup_pool_matches_a_loop_and_ignores_spare_ids(lowering, width, lengths, seed):
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, WORDS, CAPACITY, dtype="int32")
    ids[sum(lengths) :] = rng.choice([-5, 0, 10**9])
    check_against_loop(lowering, awkward_values(rng, (WORDS, width)), ids, offsets_of(lengths), rng)


@pytest.mark.parametrize("lookup", [False, True])
@pytest.mark.parametrize(("longest", "width"), [(300, 72), (20_000, 72), (9_000, 16)])
def test_batches_large_enough_for_threads_match_a_loop(longest, width, lookup):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 3, 200) * rng.integers(0, 100, 200)
    lengths[77] = longest
    rows = 34_000
    values = rng.integers(-999, 999, (500 if lookup else rows, width)).astype("float32")
    values[rng.integers(0, len(values), 9), 5] = np.nan
    ids = rng.integers(0, 500, rows, dtype="int32") if lookup else None
    check_against_loop("default", values, ids, offsets_of(lengths), rng, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("lowering", PALLAS)
@settings(few_examples, max_examples=8)
@given(seeds)
def test_pallas_splits_long_sequences_and_walks_past_runs_of_empty_ones(lowering, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 4, 300) * (rng.random(300) < rng.choice([0, 0.1, 1]))
    lengths[rng.integers(0, 300, 2)] = rng.choice([32, 128, 129, 500], 2)
    values = awkward_values(rng, (2_000, 2))
    values[lengths.sum() :] = np.nan
    modes = ("average", "min", "last")
    check_against_loop(lowering, values, None, offsets_of(lengths), rng, modes)


@pytest.mark.skipif(jax.default_backend() == "cpu", reason="too large for Pallas's interpreter")
@pytest.mark.parametrize("width", [1, 6, 16, 48, 64, 100, 128, 384, 1030])
def test_pallas_on_the_device_takes_any_width_and_many_sequences(width):
    rng = np.random.default_rng(width)
    lengths = rng.poisson(1, 100_000 if width == 16 else 3_000)
    lengths[77] = 20_000
    values = rng.integers(-99, 99, (lengths.sum() + 999, width)).astype("float32")
    values[rng.integers(0, len(values), 9), 0] = np.nan
    modes = ("average", "max")
    check_against_loop(jax.default_backend(), values, None, offsets_of(lengths), rng, modes)


@pytest.mark.exhaustive(drawn=2)
@every_lowering
def test_a_tuple_of_modes_gives_each_result_and_the_sum_of_their_gradients(lowering):
    rng = np.random.default_rng(0)
    table, ids = rng.normal(size=(WORDS, 5)).astype("float32"), rng.integers(0, WORDS, 12)
    offsets, modes = offsets_of([4, 0, 6]), ("max", "average", "min", "last")
    cotangents = tuple(rng.normal(size=(4, 3, 5)).astype("float32"))

    with LOWERINGS[lowering]():
        pooled, pull = jax.vjp(lambda table: lookup_pool(table, ids, offsets, modes), table)

    expected = [lookup_by_loop(table, ids, offsets, m, 0, c) for m, c in zip(modes, cotangents)]
    assert_close(pooled, [result for result, _ in expected])
    assert_close(pull(cotangents)[0], sum(gradient for _, gradient in expected))


@pytest.mark.parametrize(
    ("rows", "offsets", "width"), [(0, [0, 0], 2), (3, [0], 2), (3, [0, 3], 0)]
)
def test_no_rows_no_sequences_and_no_columns_work(rows, offsets, width):
    rng, offsets = np.random.default_rng(0), np.int32(offsets)
    check_against_loop("default", np.ones((rows, width), "float32"), None, offsets, rng)
    check_against_loop("default", np.ones((4, width), "float32"), np.ones(rows, int), offsets, rng)


@pytest.mark.parametrize("lowering", ["default", "portable"])
@pytest.mark.parametrize(("rows", "width"), [(1_000_000, 1), (200_000, 21)])
def test_a_long_float32_sum_does_not_drift(lowering, rows, width):
    values = np.full((rows, width), 0.1, "float32")
    values[-9:] = np.nan
    with LOWERINGS[lowering]():
        means = segment_pool(values, [0, 3, 3, 700, rows - 9], "average", 0.1)
    np.testing.assert_allclose(means, 0.1, rtol=2e-5)


@pytest.mark.exhaustive(drawn=3)
@every_lowering
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_accumulates_in_float32(lowering, dtype):
    def pool(values):
        return [segment_pool(values, [0, 8000], mode) for mode in ("sum", "average", "max")]

    with LOWERINGS[lowering]():
        pooled = jax.jit(pool)(jnp.ones((8000, 3), dtype))
        gradient = jax.jit(jax.grad(lambda x: pool(x)[0].sum()))(jnp.ones((8000, 3), dtype))

    assert [(each.dtype, float(each[0, 0])) for each in pooled] == [
        (dtype, 8000),
        *[(dtype, 1)] * 2,
    ]
    assert gradient.dtype == dtype and (np.asarray(gradient) == 1).all()


@pytest.mark.parametrize(("dtype", "sum_dtype"), [("int32", "int32"), ("uint8", "uint32")])
def test_integers_are_exact_and_their_means_are_floats(dtype, sum_dtype):
    large = min(np.iinfo(dtype).max, 2**24 + 1)
    values, offsets = np.array([large, 200, 0, 7, 9], dtype), np.int32([0, 2, 2, 4])

    results = jax.jit(lambda: lookup_pool(values, np.arange(5), offsets, MODES, 3))()

    for mode, pooled in zip(MODES, results):
        assert pooled.dtype == dict(sum=sum_dtype, average="f4", sqrt="f4").get(mode, dtype)
        tolerance = 1e-6 if pooled.dtype == "f4" else 0
        assert_close(pooled, pool_by_loop(values, offsets, mode, 3)[0], rtol=tolerance)


def test_64_bit_types_keep_their_precision_when_jax_allows_them():
    values, offsets = 1 + np.arange(6.0) * 1e-12, np.int64([0, 2, 2, 5])
    with jax.enable_x64(True):
        results = pool_in_every_mode(values, None, offsets, np.ones(3))
        narrow = pool_in_every_mode(values.astype("f4"), None, offsets, np.ones(3, "f4"), ("max",))
        wide = segment_pool(np.int64([2**60, 1]), [0, 2, 2], "sum", -(2**60) - 1)
    for mode, (pooled, _, gradient) in results.items():
        expected = pool_by_loop(values, offsets, mode, PAD)
        assert_close(pooled, expected[0], rtol=1e-14, atol=0)
        assert_close(gradient, expected[1], rtol=1e-14, atol=0)
    assert {array.dtype.name for array in narrow["max"]} == {"float32"}
    assert wide.tolist() == [2**60 + 1, -(2**60) - 1]


@every_lowering
@pytest.mark.parametrize("pad", [0.0, -0.0, np.nan, -np.inf])
def test_the_pad_value_comes_back_with_its_sign(lowering, pad):
    with LOWERINGS[lowering]():
        pooled = segment_pool(np.ones(2, "float32"), [0, 0, 2], "average", pad)
    assert repr(pooled.tolist()) == repr([pad, 1.0])  # a GPU has its own bits for NaN


@pytest.mark.parametrize("lowering", ["default", "portable"])
@few_examples
@given(some_lengths)
def test_segment_ids_number_the_rows_and_mark_spare_ones(lowering, lengths):
    with LOWERINGS[lowering]():
        ids = segment_ids(offsets_of(lengths), CAPACITY)
    expected = np.repeat(np.arange(SEQUENCES + 1), [*lengths, CAPACITY - sum(lengths)])
    np.testing.assert_array_equal(ids, expected.astype("int32"), strict=True)


@pytest.mark.parametrize("lowering", [contextlib.nullcontext, portable])
def test_coalesce_adds_up_the_rows_of_each_id(lowering):
    rng, size = np.random.default_rng(0), 3000
    ids = rng.integers(0, size + 500, 9000).clip(max=size).astype("int32")
    rows = rng.integers(-9, 9, (9000, 33)).astype("float32") * (ids < size)[:, None]
    expected = np.zeros((size + 1, 33))
    np.add.at(expected, ids, rows)
    with lowering():
        unique, sums = map(np.asarray, jax.jit(lambda *xs: coalesce(*xs, size))(ids, rows))

    assert len(set(unique)) == len(ids) and set(unique[unique < size]) == set(ids) - {size}
    np.testing.assert_array_equal(sums, expected[unique.clip(max=size)])
