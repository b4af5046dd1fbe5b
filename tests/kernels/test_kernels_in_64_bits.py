"""The kernels with JAX's x64 switch on, as tracer calls them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

from tracer_ops import lookup_pool, segment_pool
from tracer_ops.adam import adam_update
from tracer_ops.attention import dense_attention, padded_attention, segment_attention
from tracer_ops.backend import Lowering, using
from tracer_ops.dropout import Dropout
from tracer_ops.image import Steps, convolve, max_pool, normalise_batch
from tracer_ops.matrix import live_layer_norm, live_linear
from tracer_ops.segment import segment_ctc, segment_cumsum, segment_scan, take_rows

OFFSETS = np.array([0, 5, 5, 14], np.int32)
IDS = np.arange(16, dtype=np.int32)[::-1] // 2
STEPS = Steps((1, 1), ((1, 1), (1, 1)))
SCALE = np.float64(0.3)


def dropout():
    return Dropout(jnp.asarray(0.3), jnp.array([1, 2], np.uint32))


def heads(x, *lead):
    return [x.reshape(*lead, 2, -1)] * 3


def adam(x):
    x = jnp.tile(x, 16)
    numbers = jnp.asarray(0.1), jnp.asarray(0.2)
    return adam_update((x, x, x * x), x, (1.0, 0.9, 0.99), *numbers, in_place=True)[0]


# Functions of `x[16, 16]`.
KERNELS = {
    "pool": lambda x: segment_pool(x, OFFSETS, "sqrt") + segment_pool(x, OFFSETS, "max"),
    "lookup": lambda x: sum(lookup_pool(x, IDS, OFFSETS, ("average", "last"))),
    "take": lambda x: take_rows(x, jnp.asarray(IDS)),
    "cumsum": lambda x: segment_cumsum(x, jnp.asarray(OFFSETS)),
    "ctc": lambda x: segment_ctc(x, *map(jnp.asarray, (OFFSETS, IDS, OFFSETS // 4)), 0),
    "scan": lambda x: segment_scan(
        lambda w, states, row: (jnp.tanh(states[0] * w + row),), False, x[0], (x[:3],), x, OFFSETS
    )[1][0],
    "packed": lambda x: segment_attention(
        *heads(x, 16), OFFSETS, OFFSETS, scale=SCALE, causal=True, dropout=dropout()
    ),
    "dense": lambda x: dense_attention(
        *heads(x, 1, 16), x[None, None], scale=SCALE, causal=True, dropout=dropout()
    ),
    "padded": lambda x: padded_attention(*heads(x, 1, 16), scale=SCALE, causal=True),
    "linear": lambda x: live_linear(x, jnp.asarray(9), x, x[0]),
    "layer_norm": lambda x: live_layer_norm(x, jnp.asarray(9), x[0], x[1], 1e-5),
    "batch_norm": lambda x: normalise_batch(x, x[0], x[1], 1e-5)[0],
    "convolution": lambda x: convolve(x.reshape(1, 8, 8, 4), x[:2].reshape(2, 4, 2, 2), STEPS),
    "max_pool": lambda x: max_pool(x.reshape(1, 8, 8, 4), (2, 2), STEPS),
}


@pytest.fixture(autouse=True)
def switch():
    with jax.enable_x64(True):
        yield


def equations(jaxpr):
    for eqn in jaxpr.eqns:
        yield eqn
        for inner in jaxprs_in_params(eqn.params):
            yield from equations(inner)


def traced(name, lowering, dtype):
    """The equations of a kernel and its gradient."""
    function = adam if name == "adam" else jax.grad(lambda x: KERNELS[name](x).sum())
    with using(lowering):
        return list(equations(jax.make_jaxpr(function)(np.ones((16, 16), dtype))))


@pytest.mark.parametrize("lowering", [Lowering.XLA, Lowering.NATIVE])
@pytest.mark.parametrize("name", [*KERNELS, "adam"])
def test_a_float32_kernel_makes_no_array_of_64_bits(name, lowering):
    found = traced(name, lowering, "float32")
    results = [(eqn.primitive, x.aval) for eqn in found for x in eqn.outvars if x.aval.size > 4]
    assert not [each for each in results if each[1].dtype.itemsize == 8]
    if name not in ("scan", "dense"):
        assert any(eqn.primitive.name == "ffi_call" for eqn in found) is (lowering != Lowering.XLA)


@pytest.mark.exhaustive(drawn=5)
@pytest.mark.parametrize("name", KERNELS)
def test_a_float64_gradient_matches_differences_that_float32_cannot_see(name):
    x, direction = np.random.default_rng(0).normal(size=(2, 16, 16))
    both = jax.jit(jax.value_and_grad(lambda x: jnp.sin(KERNELS[name](x)).sum()))
    slope = (both(x + 1e-6 * direction)[0] - both(x - 1e-6 * direction)[0]) / 2e-6
    np.testing.assert_allclose((both(x)[1] * direction).sum(), slope, rtol=1e-6)


@pytest.mark.parametrize("lowering", [each for each in Lowering if each != Lowering.CUDNN])
def test_an_id_beyond_32_bits_is_clamped_and_not_wrapped(lowering):
    table, ids = np.arange(8, dtype="float32").reshape(4, 2), np.array([2**32 + 1, 2 - 2**32, 1])

    def total(table, ids):
        pooled = lookup_pool(table, ids, np.arange(4), "max")
        return pooled.sum(), pooled

    with using(lowering):
        gradient, pooled = jax.jit(jax.grad(total, has_aux=True))(table, ids)
    np.testing.assert_array_equal(pooled, table[[3, 0, 1]], strict=True)
    np.testing.assert_array_equal(gradient[:, 0], [1, 1, 0, 1])


def test_numpy_ids_do_not_wrap_with_the_switch_off_either():
    table, ids = np.arange(4, dtype="float32"), np.array([2**32 + 1])
    with jax.enable_x64(False):
        assert jax.jit(lambda offsets: lookup_pool(table, ids, offsets, "sum"))(np.arange(2)) == 3


def test_dropout_draws_the_same_cells_for_any_dtype_and_switch():
    def kept(dtype):
        return np.asarray(dropout().apply(jnp.ones(999, dtype), np.arange(999, dtype="uint32"))) > 0

    with jax.enable_x64(False):
        expected = kept("float32")
    np.testing.assert_array_equal([kept("float32"), kept("float64")], [expected] * 2)
