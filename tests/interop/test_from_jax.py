"""JAX functions and arrays inside tracer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
from tracer import Ragged, nn

X = np.array([[1, -2], [3, 0.5]], "float32")


def waves(weights, x, power, *, scale):
    return {"y": jnp.sin(x @ weights["w"]) ** power * scale, "best": x.argmax(1)}


@pytest.mark.parametrize("compiled", [False, True])
def test_values_and_gradients_are_those_of_jax(compiled):
    def function(w, x, scale):
        found = tracer.from_jax(waves)({"w": w}, x, 2, scale=scale)
        return found, tracer.grad(found["y"].sum(), w)[0]

    function = tracer.to_static(function, full_graph=True) if compiled else function
    w = tracer.to_tensor(X.T, stop_gradient=False)

    for scale in (0.5, 3.0):
        found, gradient = function(w, tracer.to_tensor(X), scale)
        np.testing.assert_allclose(found["y"], np.sin(X @ X.T) ** 2 * scale, atol=2e-5)
        np.testing.assert_allclose(gradient, X.T @ np.sin(2 * X @ X.T) * scale, atol=2e-4)
        assert found["best"].tolist() == [0, 0]


def test_a_custom_rule_and_a_second_derivative_are_honoured():
    rounded = jax.custom_jvp(lambda x: jnp.round(x))
    rounded.defjvp(lambda x, dx: (rounded(*x), dx[0]))
    x = tracer.to_tensor(2.25, stop_gradient=False)

    (first,) = tracer.grad(tracer.from_jax(lambda x: rounded(x) ** 3)(x), x, create_graph=True)

    assert (first.item(), tracer.grad(first, x)[0].item()) == (12, 12)


def test_a_jax_key_is_an_argument():
    noise = tracer.from_jax(lambda x, key: x + jax.random.normal(key, x.shape))
    key = jax.random.key(3)
    np.testing.assert_allclose(
        noise(tracer.zeros([2]), key), jax.random.normal(key, (2,)), atol=1e-5
    )


def test_a_tensor_that_is_closed_over_and_a_ragged_are_refused():
    weight = nn.Linear(2, 2).weight
    with pytest.raises((TypeError, ValueError), match="not among its arguments"):
        tracer.from_jax(lambda x: x @ jnp.asarray(weight))(tracer.to_tensor(X))
    with pytest.raises(TypeError, match="Ragged"):
        tracer.from_jax(jnp.cumsum)(Ragged.from_list([[1.0], []]))


@pytest.mark.cpu_only
def test_jax_and_numpy_read_a_tensor_in_place_and_it_keeps_its_value():
    layer = nn.Linear(2, 2)
    opt = tracer.optimizer.SGD(1.0, parameters=layer.parameters())

    @tracer.to_static
    def step(x):
        layer(x).sum().backward()
        opt.step()
        opt.clear_grad()

    for _ in range(3):  # until the step reuses the memory of its weights
        step(tracer.to_tensor(X))
    before, view = layer.weight.numpy().copy(), np.from_dlpack(layer.weight)
    array = layer.weight.__jax_array__()
    assert view.ctypes.data == array.unsafe_buffer_pointer()
    assert jnp.asarray(layer.weight).unsafe_buffer_pointer() == array.unsafe_buffer_pointer()
    step(tracer.to_tensor(X))
    assert view.tolist() == array.tolist() == before.tolist() != layer.weight.tolist()


def test_an_array_that_comes_in_through_dlpack_is_copied():
    array = X.copy()
    tensor = tracer.from_dlpack(array)
    array[:] = 0
    assert tensor.tolist() == X.tolist()
