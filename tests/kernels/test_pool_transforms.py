"""The kernels under JAX's transformations, and which lowering each one gets."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pooling_oracle import MODES, lookup_by_loop, offsets_of, pool_by_loop

from tracer_ops import has_native_kernels, lookup_pool, portable, segment_ids, segment_pool
from tracer_ops.backend import Lowering, using
from tracer_ops.segment import xla

VALUES = np.random.default_rng(0).permutation(24).reshape(8, 3).astype("float32") / 8
IDS = np.int32([3, 1, 1, 7, 0, 3, 2, 5])
OFFSETS = np.int32([0, 3, 3, 7])

PALLAS = [partial(using, Lowering.MOSAIC_GPU), partial(using, Lowering.MOSAIC_TPU)]
assert_close = partial(np.testing.assert_allclose, rtol=1e-5, atol=1e-5)


def native_calls(function, *arguments):
    lowered = function.trace(*arguments).lower(lowering_platforms=("cpu",))
    return lowered.as_text().count("custom_call @tracer_")


def max_gradient(values, offsets):
    return jax.grad(lambda values: segment_pool(values, offsets, "max").sum())(values)


@pytest.mark.parametrize("mode", MODES)
def test_gradients_agree_with_finite_differences(mode):
    loss = jax.jit(jax.value_and_grad(lambda x: (segment_pool(x, OFFSETS, mode) ** 2).sum()))
    steps = np.eye(VALUES.size, dtype="float32").reshape(-1, *VALUES.shape) / 32
    differences = [16 * (float(loss(VALUES + s)[0]) - float(loss(VALUES - s)[0])) for s in steps]
    assert_close(np.ravel(loss(VALUES)[1]), differences, atol=2e-3)


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize(
    ("lowering", "mode"),
    [
        *itertools.product([contextlib.nullcontext, portable], ["average", "max", "last"]),
        *itertools.product(PALLAS, ["max"]),
    ],
)
def test_second_derivatives_work_in_both_orders(lowering, mode):
    def loss(table):
        fused = lookup_pool(table, IDS, OFFSETS, mode, 2.0)
        return (fused**2 + segment_pool(table[IDS], OFFSETS, mode, 2.0) ** 2).sum() / 4

    with lowering():
        both = jax.jit(lambda x: (jax.hessian(loss)(x), jax.jacrev(jax.grad(loss))(x)))(VALUES)

    # Near VALUES the pooling is a matrix J, so the Hessian is J^T J.
    units = np.eye(9).reshape(9, 3, 3)
    jacobian = np.stack(
        [lookup_by_loop(VALUES, IDS, OFFSETS, mode, 0, u)[1].ravel() for u in units]
    )
    for hessian in both:
        assert_close(np.reshape(hessian, (24, 24)), jacobian.T @ jacobian)


@pytest.mark.exhaustive(drawn=5)
@pytest.mark.parametrize("lowering", [contextlib.nullcontext, portable, *PALLAS])
@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_maps_values_offsets_or_both(lowering, axes):
    stacks = np.stack([VALUES, -VALUES]), np.stack([OFFSETS, offsets_of([0, 6, 2])])
    arguments = [stack if axis == 0 else stack[0] for stack, axis in zip(stacks, axes)]

    with lowering():
        gradients = jax.jit(jax.vmap(max_gradient, axes))(*arguments)

    for i, gradient in enumerate(gradients):
        one = [stack[i if axis == 0 else 0] for stack, axis in zip(stacks, axes)]
        assert_close(gradient, pool_by_loop(*one, "max")[1])


def test_pooling_is_differentiated_inside_scan_cond_and_checkpoint():
    @jax.checkpoint
    def step(values, flag):
        pool = partial(segment_pool, offsets=OFFSETS)
        return values, jax.lax.cond(
            flag, partial(pool, mode="max"), partial(pool, mode="sum"), values
        )

    gradient = jax.grad(lambda x: jax.lax.scan(step, x, np.array([True, False]))[1].sum())(VALUES)

    assert_close(gradient, sum(pool_by_loop(VALUES, OFFSETS, mode)[1] for mode in ("max", "sum")))


@pytest.mark.cpu_only
def test_the_native_kernels_are_built_and_used():
    assert has_native_kernels(), "install a C++17 compiler, then run `make clean test`"
    assert native_calls(jax.jit(max_gradient), VALUES, OFFSETS) == 2


@pytest.mark.cpu_only
def test_portable_is_not_confused_by_a_cached_trace():
    function = jax.jit(max_gradient)
    before = native_calls(function, VALUES, OFFSETS)
    with portable():
        inside = native_calls(function, VALUES, OFFSETS)
    assert (before, inside, native_calls(function, VALUES, OFFSETS)) == (2, 0, 2)


def test_a_gradient_taken_after_portable_has_ended_is_still_portable():
    def pool(values):
        with portable():
            return segment_pool(values, OFFSETS, "max").sum()

    assert native_calls(jax.jit(jax.grad(pool)), VALUES) == 0
    assert native_calls(jax.jit(jax.grad(jax.jit(pool))), VALUES) == 0


@pytest.mark.cpu_only
def test_portable_leaves_other_threads_alone():
    counts = []
    other = threading.Thread(
        target=lambda: counts.append(native_calls(jax.jit(max_gradient), VALUES, OFFSETS))
    )
    with portable():
        other.start()
        other.join()
    assert counts == [2]


def test_one_export_serves_any_number_of_rows_and_sequences():
    def function(table, ids, offsets):
        gradient = jax.grad(lambda x: sum(lookup_pool(x, ids, offsets, MODES)).sum())(table)
        return gradient, segment_pool(table[ids], offsets, "max"), segment_ids(offsets, ids.size)

    words, rows, sequences = jax.export.symbolic_shape("words, rows, sequences")
    specs = [((words, 3), "float32"), ((rows,), "int32"), ((sequences + 1,), "int32")]
    export = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "rocm", "tpu"))
    exported = export(*(jax.ShapeDtypeStruct(*spec) for spec in specs))

    for ids, offsets in [(IDS, OFFSETS), (IDS[:5], OFFSETS[:2])]:
        gradient, pooled, _ = exported.call(VALUES, ids, offsets)
        assert_close(gradient, sum(lookup_by_loop(VALUES, ids, offsets, m)[1] for m in MODES))
        assert_close(pooled, lookup_by_loop(VALUES, ids, offsets, "max")[0])


@pytest.mark.parametrize("platform", ["cuda", "default"])
@pytest.mark.parametrize("sequences", [5, 2000])
def test_the_accelerators_ways_to_number_rows_are_right_too(sequences, platform, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda **ways: ways[platform]())
    lengths = np.random.default_rng(0).integers(0, 3, sequences)
    rows = int(lengths.sum()) + 2

    ids = jax.jit(lambda offsets: xla.segment_ids.__wrapped__(offsets, rows))(offsets_of(lengths))

    np.testing.assert_array_equal(ids, np.repeat(np.arange(sequences + 1), [*lengths, 2]))


@pytest.mark.cpu_only
def test_the_fused_lookup_never_holds_the_looked_up_rows():
    def gradient(table, ids, offsets):
        return jax.grad(lambda x: (sum(lookup_pool(x, ids, offsets, MODES)) ** 2).sum())(table)

    arguments = np.ones((100, 64), "float32"), np.ones(50_000, "int32"), OFFSETS
    on_cpu = jax.device_put(arguments, jax.devices("cpu")[0])
    memory = jax.jit(gradient).lower(*on_cpu).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 50_000


@pytest.mark.slow
def test_sharded_inputs_give_the_same_results():
    flags = f"{os.environ.get('XLA_FLAGS', '')} --xla_force_host_platform_device_count=4"
    environment = {**os.environ, "XLA_FLAGS": flags, "JAX_PLATFORMS": "cpu"}
    script = Path(__file__).with_name("sharded_pooling.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("lowering", [contextlib.nullcontext, *PALLAS])
def test_nonsense_that_is_traced_gives_finite_numbers(lowering):
    offsets, ids = jnp.int32([5, -(2**31), 2**31 - 1, 2]), jnp.int32([-1, 2**31 - 1] * 4)

    @jax.jit
    def gradients(ids, offsets):
        fused = jax.grad(lambda x: sum(lookup_pool(x, ids, offsets, ("sum", "max"))).sum())(VALUES)
        return fused, max_gradient(VALUES, offsets)

    with lowering():
        assert np.isfinite(gradients(ids, offsets)).all()
