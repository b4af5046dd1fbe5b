"""The kernels of layers against NumPy, in the native and the pure lowering."""

import contextlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracer
import tracer.nn.functional as F
import tracer_ops
from tracer_ops.image import Steps, convolve, max_pool, normalise_batch
from tracer_ops.matrix import multiply

LOWERINGS = pytest.mark.parametrize("lowering", [contextlib.nullcontext, tracer_ops.portable])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def run(function, *arrays):
    """The result, a cotangent for it, and the gradients."""
    tensors = [tracer.to_tensor(array, stop_gradient=False) for array in arrays]
    y = function(*tensors)
    cotangent = normal(*y.shape, seed=1)
    y.backward(tracer.to_tensor(cotangent))
    return y.numpy(), cotangent, [tensor.grad.numpy() for tensor in tensors]


def check_conv(shape, filters, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    x, w = normal(*shape), normal(*filters)
    y, g, gradients = run(
        lambda x, w: F.conv2d(x, w, None, stride, padding, dilation, groups), x, w
    )

    padded = np.pad(x.astype(float), [(0, 0), (0, 0), padding[:2], padding[2:]])
    expected, d_x, d_w = np.zeros(y.shape), np.zeros(padded.shape), np.zeros(w.shape)
    for group, i, j in np.ndindex(groups, *filters[2:]):
        ins = slice(group * filters[1], (group + 1) * filters[1])
        outs = slice(group * filters[0] // groups, (group + 1) * filters[0] // groups)
        down, across = (
            slice(k * d, k * d + (n - 1) * s + 1, s)
            for k, d, n, s in zip((i, j), dilation, y.shape[2:], stride)
        )
        cells, tap = padded[:, ins, down, across], w[outs, :, i, j]
        expected[:, outs] += np.einsum("nchw,oc->nohw", cells, tap, optimize=True)
        d_x[:, ins, down, across] += np.einsum("nohw,oc->nchw", g[:, outs], tap, optimize=True)
        d_w[outs, :, i, j] = np.einsum("nohw,nchw->oc", g[:, outs], cells, optimize=True)
    d_x = d_x[:, :, padding[0] :, padding[2] :][:, :, : shape[2], : shape[3]]
    for found, wanted in zip([y, *gradients], [expected, d_x, d_w]):
        np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max() + 1e-6)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=8, deadline=None, derandomize=True)
@given(
    st.integers(1, 3), pairs(1, 37), pairs(1, 4), pairs(0, 9), pairs(1, 3), pairs(1, 2), st.data()
)
def test_any_convolution_matches_a_loop(batch, channels, window, spare, stride, dilation, data):
    padding = data.draw(pairs(0, 3)) + data.draw(pairs(0, 3))
    sizes = [
        max((k - 1) * d + 1 + extra - sum(sides), 1)
        for k, d, extra, sides in zip(window, dilation, spare, (padding[:2], padding[2:]))
    ]
    check_conv((batch, channels[0], *sizes), (*channels[::-1], *window), stride, padding, dilation)


@pytest.mark.parametrize(
    ("shape", "filters"), [((3, 35, 29, 23), (21, 35, 3, 3)), ((5, 70, 9, 9), (403, 70, 2, 3))]
)
def test_a_convolution_large_enough_for_threads_and_blocks(shape, filters):
    check_conv(shape, filters, padding=(1, 1, 1, 1))


@pytest.mark.parametrize(
    ("filters", "groups"), [((6, 4, 1, 1), 1), ((4, 1, 3, 2), 4), ((6, 2, 3, 3), 2)]
)
def test_pure_lowerings_of_convolution(filters, groups):
    with tracer_ops.portable():
        check_conv((2, 4, 9, 8), filters, (2, 1), (1, 0, 2, 1), (2, 1), groups)


@LOWERINGS
def test_max_pool_gives_the_gradient_to_the_first_largest_cell(lowering):
    x = normal(3, 11, 9, 8).round()
    with lowering():
        y, g, (gradient,) = run(lambda x: F.max_pool2d(x, 3, 2, 1), x)

    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-np.inf)
    expected = np.zeros(padded.shape)
    for n, c, i, j in np.ndindex(y.shape):
        window = padded[n, c, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3]
        row, column = divmod(window.argmax(), 3)
        assert y[n, c, i, j] == window.max()
        expected[n, c, 2 * i + row, 2 * j + column] += g[n, c, i, j]
    np.testing.assert_allclose(gradient, expected[:, :, 1:-1, 1:-1], atol=2e-5)


def test_max_pool_keeps_nan():
    y, mask = F.max_pool1d(tracer.to_tensor([[[1, np.nan, 3, 2]]]), 2, return_mask=True)
    np.testing.assert_array_equal(y.numpy(), [[[np.nan, 3]]])
    assert mask.tolist() == [[[1, 2]]]


@LOWERINGS
@pytest.mark.parametrize(("shape", "offset"), [((7, 3), 0), ((4, 21, 60, 61), 300)])
def test_batch_norm_is_accurate_even_far_from_zero(lowering, shape, offset):
    channels, axes = shape[1], (0, *range(2, len(shape)))
    x, weight, bias = normal(*shape) + offset, normal(channels), normal(channels, seed=2)
    running = tracer.zeros([channels]), tracer.ones([channels])
    with lowering():
        y, g, gradients = run(
            lambda x, w, b: F.batch_norm(x, *running, w, b, True), x, weight, bias
        )

    def mean(array):
        return array.mean(axes, np.float64, keepdims=True)

    variance = mean((x - mean(x)) ** 2)
    unit, scale = (x - mean(x)) / np.sqrt(variance + 1e-5), weight.reshape(variance.shape)
    d_x = (g - mean(g) - unit * mean(g * unit)) * scale / np.sqrt(variance + 1e-5)
    expected = [unit * scale + bias.reshape(scale.shape), d_x, (g * unit).sum(axes), g.sum(axes)]
    for found, wanted in zip([y, *gradients], expected):
        np.testing.assert_allclose(found, wanted, atol=2e-4 * np.abs(wanted).max())
    np.testing.assert_allclose(running[0].numpy(), 0.1 * mean(x).ravel(), rtol=1e-4, atol=1e-6)
    np.testing.assert_allclose(running[1].numpy(), 0.9 + 0.1 * variance.ravel(), rtol=1e-4)


@pytest.mark.cpu_only
def test_native_kernels_have_second_derivatives_and_vmap():
    def loss(filters, images):
        steps = Steps((2, 1), ((1, 1), (0, 1)))
        x = normalise_batch(convolve(images, filters, steps), filters[:, 0, 0, 0], jnp.ones(3), 0.1)
        return jnp.sum(jnp.sin(max_pool(x[0], (2, 2), steps))) + jnp.sum(x[1] * x[2])

    def penalty(filters, images):
        return sum(jnp.sum(x**2) for x in jax.grad(loss, (0, 1))(filters, images))

    function = jax.jit(jax.vmap(jax.grad(penalty, (0, 1)), (None, 0)))
    operands = normal(3, 2, 3, 3), normal(2, 2, 6, 5, 2)
    with tracer_ops.portable():
        assert "tracer_" not in function.lower(*operands).as_text()
        expected = function(*operands)
    assert "tracer_convolution" in function.lower(*operands).as_text()

    for found, wanted in zip(function(*operands), expected):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


@pytest.mark.cpu_only
def test_a_compiled_network_changes_layout_only_at_its_ends():
    unit = [tracer.nn.Conv2D(5, 5, 3, padding=1), tracer.nn.BatchNorm2D(5), tracer.nn.ReLU()]
    network = tracer.to_static(tracer.nn.Sequential(*unit * 3))
    program = network.program(tracer.zeros([2, 5, 7, 7]))
    inputs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in program.inputs]
    text = jax.jit(program.to_jax()).lower(*inputs).compile().as_text()
    assert len(re.findall(r"= f32\[2,\d,7,\d\]\S* copy\(", text)) == 2


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("shape", "columns"), [((389,), 343), ((2, 3, 1027), 131)])
def test_a_few_rows_times_a_large_matrix(shape, columns, transposed):
    x, w = normal(*shape), normal(shape[-1], columns)
    stored = w.T.copy() if transposed else w
    y, g, (d_x, d_w) = run(lambda x, w: tracer.matmul(x, w, transpose_y=transposed), x, stored)

    text = jax.jit(multiply, static_argnums=2).lower(x, stored, transposed).as_text()
    assert ("tracer_thin_product" in text) is (jax.default_backend() == "cpu" and not transposed)
    rows, seeds = x.reshape(-1, shape[-1]), g.reshape(-1, columns)
    # Up to 1,027 products of about 1 are added in any order. Leaving one out would show.
    np.testing.assert_allclose(y, x.astype(float) @ w, atol=1e-3)
    np.testing.assert_allclose(d_x, g.astype(float) @ w.T, atol=1e-3)
    np.testing.assert_allclose(d_w.T if transposed else d_w, rows.T @ seeds, atol=2e-4)


def test_mixed_precision_keeps_images_low_and_statistics_full():
    conv, norm = tracer.nn.Conv2D(3, 4, 1), tracer.nn.BatchNorm2D(4)
    x = tracer.to_tensor(normal(2, 3, 6, 6))
    with tracer.amp.auto_cast(dtype="bfloat16"):
        y = F.max_pool2d(norm(conv(x)), 2)
    y.astype("float32").square().sum().backward()

    assert y.dtype == tracer.bfloat16
    assert conv.weight.grad.dtype == norm._variance.dtype == tracer.float32
    expected = F.max_pool2d(norm(conv(x)), 2).numpy()
    np.testing.assert_allclose(y.astype("float32").numpy(), expected, atol=0.06)
