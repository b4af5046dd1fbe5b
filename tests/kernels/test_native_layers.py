"""A compiled Program's native layers and Adam, against eager mode, which leaves them to XLA."""

import jax
import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import nn
from tracer_ops.backend import LAYERS, SEQUENCES

RNG = np.random.default_rng(0)
LOWEST = np.finfo("float32").min


def noise(*shape):
    return RNG.standard_normal(shape, "float32")


def results(function, arrays, live):
    """The output, and the gradients of the first `live` arrays."""
    tensors = [tracer.to_tensor(x, stop_gradient=i >= live) for i, x in enumerate(arrays)]
    tracer.seed(0)
    y = function(*tensors)
    y.sin().sum().backward()
    return [y.numpy(), *[x.grad.numpy() for x in tensors[:live]]]


def assert_agrees(static, function, arrays, live):
    pairs = zip(results(static, arrays, live), results(function, arrays, live), strict=True)
    for found, expected in pairs:
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, atol=2e-5 * max(np.abs(expected).max(), 1))


def assert_calls(static, arrays, *kernels, library=SEQUENCES):
    text = static.program(*map(tracer.to_tensor, arrays)).stablehlo()
    is_native = library.suits(jax.numpy.ones(1))
    assert all((f"@tracer_{kernel}(" in text) == is_native for kernel in kernels)


@pytest.mark.parametrize("dynamic", [False, True])
def test_linear_and_layer_norm_take_any_leading_sizes(dynamic):
    weights = [tracer.to_tensor(noise(*shape)) for shape in [(20, 83), (83,), (83,), (83,)]]

    def layers(x, scale):
        y = F.linear(x, weights[0] * scale, weights[1] * scale)
        return F.layer_norm(y, 83, weights[2] * scale, weights[3] + scale)

    static = tracer.to_static(layers, full_graph=True, dynamic=dynamic)
    for lead in [(13, 61), (9, 37), (3, 5, 2)]:
        assert_agrees(static, layers, [noise(*lead, 20), np.float32(0.7)], 2)
    fixed = tracer.to_static(layers)
    assert_calls(fixed, [noise(3, 20), np.float32(1)], "live_linear", "live_layer_norm")


def hidden(shape, value):
    """A bias that hides some keys, and all of them from the first sequence."""
    bias = np.where(RNG.random(shape) < 0.3, value, 0).astype("float32")
    bias[0] = value
    return bias


BIASES = {
    "boolean": lambda n, q, k: hidden((n, 1, 1, k), 1) == 0,
    "minus infinity": lambda n, q, k: hidden((n, 1, q, k), -np.inf),
    "one that swallows the scores": lambda n, q, k: hidden((n, 1, 1, k), -1e9),
    "the lowest float": lambda n, q, k: hidden((n, 4, 1, k), LOWEST),
    "shared by the batch": lambda n, q, k: noise(4, q, k),
}


@pytest.mark.slow
@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize(
    ("bias", "options", "live"),
    [
        *[(name, {}, 3) for name in BIASES],
        ("boolean", {"is_causal": True, "dropout_p": 0.3}, 3),
        ("shared by the batch", {}, 4),
    ],
)
def test_attention_at_a_capacity_takes_any_mask(bias, options, live):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, **options)

    heads = tracer.static.InputSpec([None, None, 4, 6])
    shared = tracer.static.InputSpec([None, None, 2, 6])
    static = tracer.to_static(attend, [heads, shared, shared], full_graph=True)
    for n, queries, keys in [(3, 70, 101), (3, 9, 11), (2, 11, 9)][: 1 + 2 * (bias == "boolean")]:
        arrays = [noise(n, queries, 4, 6), noise(n, keys, 2, 6), noise(n, keys, 2, 6)]
        arrays.append(BIASES[bias](n, queries, keys))
        assert_agrees(static, attend, arrays, live)
    assert_calls(tracer.to_static(attend), arrays, "attention")


@pytest.mark.slow
def test_second_and_forward_derivatives_still_go_through_a_transformer():
    layer, x = nn.TransformerEncoderLayer(16, 2, 16, 0.0), noise(2, 8, 16)

    def penalty(x):
        return tracer.grad(layer(x).sin().sum(), x, create_graph=True)[0]

    assert_agrees(tracer.to_static(penalty, full_graph=True), penalty, [x], 1)
    apply, state = tracer.to_jax(layer)
    tangent = jax.jit(lambda x: jax.jvp(lambda x: apply(state, x)[0], (x,), (x[::-1],))[1])(x)
    ends = [layer(tracer.to_tensor(x + step * x[::-1])).numpy() for step in (1e-3, -1e-3)]
    assert np.median(np.abs(tangent - (ends[0] - ends[1]) / 2e-3)) < 2e-3


@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_adam_in_place_follows_its_formula(decay):
    shapes = [(301, 333), (1500,), (1500,), (1500,)]  # one that threads share, and a stack
    values = [noise(*shape) for shape in shapes]
    parameters = [tracer.create_parameter(shape, "float32") for shape in shapes]
    for parameter, value in zip(parameters, values):
        parameter.set_value(value)
    optimizer = tracer.optimizer.AdamW(0.1, parameters=parameters, weight_decay=decay)

    @tracer.to_static(full_graph=True)
    def step(*gradients):
        sum((p * g).sum() for p, g in zip(parameters, gradients)).backward()
        optimizer.step()
        optimizer.clear_grad(False)

    moments = [np.zeros((2, *shape)) for shape in shapes]
    for turn, used in enumerate([3, 4, 4], 1):  # the last one's count falls behind the others'
        gradients = [noise(*shape) for shape in shapes[:used]]
        step(*map(tracer.to_tensor, gradients))
        for i, g in enumerate(gradients):
            count, (m, v) = turn - (i == 3), moments[i]
            m[:], v[:] = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            change = m / (1 - 0.9**count) / (np.sqrt(v / (1 - 0.999**count)) + 1e-8)
            values[i] = values[i] * (1 - 0.1 * decay) - 0.1 * change
    for parameter, value in zip(parameters, values):
        np.testing.assert_allclose(parameter.numpy(), value, atol=2e-5)
    assert_calls(step, gradients, "adam", library=LAYERS)


def assert_same_with_nans(function, arrays, live):
    static = tracer.to_static(function, full_graph=True)
    for found, expected in zip(results(static, arrays, live), results(function, arrays, live)):
        np.testing.assert_array_equal(np.isfinite(found), np.isfinite(expected))
        found, expected = found[np.isfinite(found)], expected[np.isfinite(expected)]
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max(initial=1))


def test_rows_without_a_gradient_still_spread_an_infinity():
    def masked(x, weight, bias, kept):
        return tracer.where(kept, F.linear(x, weight, bias), 0.0)

    kept = RNG.random((40, 50, 1)) < 0.3
    kept[3, 7] = False
    for spoilt, at in [(2, 0), (0, (3, 7, 5)), (1, (4, 9))]:
        arrays = [noise(40, 50, 70), noise(70, 300) / 8, noise(300), kept]
        arrays[spoilt][at] = np.inf if spoilt < 2 else 0
        assert_same_with_nans(masked, arrays, 3)


@pytest.mark.parametrize("hiding", [-1e4, -np.inf])
def test_padding_is_left_out_of_attention_only_where_it_adds_nothing(hiding):
    def attend(q, k, v, bias, kept):
        return tracer.where(kept, F.scaled_dot_product_attention(q, k, v, bias), 0.0)

    real = np.arange(20) < np.array([[20], [1], [7], [7], [7], [7]])
    q, k, v = noise(3, 6, 20, 2, 8)
    q[3], k[3, -1] = np.abs(q[3]) + 1, 1e5  # a score that outweighs a finite mask
    v[4, -1, 0, 0], q[5, -1, 0, 0] = np.inf, np.nan
    bias = np.where(real, 0, hiding).astype("float32")[:, None, None]
    static = tracer.to_static(attend, full_graph=True)
    arrays = [q, k, v, bias, real[..., None, None]]
    found, expected = (results(function, arrays, 3) for function in (static, attend))
    np.testing.assert_allclose(found[0], expected[0], atol=1e-4)
    for ours, theirs in zip(found[1:], expected[1:]):
        np.testing.assert_allclose(ours[:3], theirs[:3], atol=1e-4)
        assert (
            np.isnan(ours[4:]).any((1, 2, 3)).tolist()
            == np.isnan(theirs[4:]).any((1, 2, 3)).tolist()
        )


def test_equal_layers_may_want_different_gradients():
    def layers(weight, bias, x, mask):
        y = F.linear(F.linear(x, weight), weight)
        y = F.scaled_dot_product_attention(y, y, y, mask)
        return F.scaled_dot_product_attention(y, y, y, bias)

    arrays = [noise(16, 16) / 4, noise(2, 1, 1, 20), noise(2, 20, 2, 16), noise(2, 1, 1, 20)]
    assert_agrees(tracer.to_static(layers, full_graph=True), layers, arrays, 2)
