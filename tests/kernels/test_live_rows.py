"""Linear layers and layer norm on the first rows of an array, against plain JAX on those rows."""

from contextlib import nullcontext
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tracer_ops import portable
from tracer_ops.matrix import default_precision, live_layer_norm, live_linear


def normalized(x, weight, bias):
    return (x - x.mean(1, keepdims=True)) / jnp.sqrt(x.var(1, keepdims=True) + 0.1) * weight + bias


@default_precision()
def derivatives(layer, operands, is_live):
    """The live results, and the first and second derivatives of a function of them."""

    def loss(operands):
        return jnp.sin(jnp.where(is_live, layer(*operands), 0)).sum()

    def penalty(operands):
        return sum(jnp.square(d).sum() for d in jax.grad(loss)(operands))

    y = jnp.where(is_live, layer(*operands), 0)
    return y, *jax.grad(loss)(operands), *jax.grad(penalty)(operands)


@pytest.mark.exhaustive(drawn=2)
@pytest.mark.parametrize("lowering", [nullcontext, portable])
@pytest.mark.parametrize(
    ("kernel", "plain", "weight_shape"),
    [
        (live_linear, lambda x, w, b: x @ w + b, (405, 123)),
        (partial(live_layer_norm, epsilon=0.1), normalized, (39,)),
    ],
    ids=["linear", "layer_norm"],
)
def test_spare_rows_show_in_no_value_and_no_derivative(lowering, kernel, plain, weight_shape):
    rng = np.random.default_rng(0)
    shapes = (1600, weight_shape[0]), weight_shape, weight_shape[-1:]
    x, *affine = (0.2 * rng.standard_normal(shape, "float32") for shape in shapes)
    theirs = jax.jit(partial(derivatives, plain))

    @jax.jit
    def ours(operands, count, is_live):
        return derivatives(lambda x, *affine: kernel(x, count, *affine), operands, is_live)

    for count in (0, 1, 11, 1600):
        is_live = np.arange(1600)[:, None] < count
        with lowering():
            results = ours((np.where(is_live, x, np.nan), *affine), np.int32(count), is_live)

        for found, expected in zip(results, theirs((x, *affine), is_live), strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
