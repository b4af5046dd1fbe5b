"""Flax, Equinox and torch beside tracer."""

import equinox as eqx
import flax.linen
import jax
import jax.numpy as jnp
import numpy as np
import paddle
import pytest
import torch

import tracer
from tracer import nn

X = np.random.default_rng(0).normal(size=(5, 3)).astype("float32")


def flax_model():
    module = flax.linen.Sequential([flax.linen.Dense(4), jnp.tanh, flax.linen.Dense(2)])
    return module.apply, module.init(jax.random.key(0), X)


def equinox_model():
    module = eqx.nn.MLP(3, 2, 4, 1, jnp.tanh, key=jax.random.key(0))
    weights, rest = eqx.partition(module, eqx.is_array)
    return lambda weights, x: jax.vmap(eqx.combine(weights, rest))(x), weights


class Hybrid(nn.Layer):
    def __init__(self, apply, weights):
        super().__init__()
        leaves, tree = jax.tree.flatten(weights)
        self.first = nn.Linear(3, 3)
        self.weights = nn.ParameterList([self.create_parameter(x.shape) for x in leaves])
        for parameter, leaf in zip(self.weights, leaves):
            parameter.set_value(leaf)
        self.rest = tracer.from_jax(lambda leaves, x: apply(tree.unflatten(leaves), x))

    def forward(self, x):
        return self.rest(list(self.weights), self.first(x))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("make", [flax_model, equinox_model])
def test_a_jax_model_trains_inside_a_layer_as_it_does_in_jax(make, compiled):
    apply, weights = make()
    model = Hybrid(apply, weights)
    opt = tracer.optimizer.SGD(0.1, parameters=model.parameters())
    state = (model.first.weight.numpy(), model.first.bias.numpy(), weights)
    loss_of = jax.jit(jax.value_and_grad(lambda s: jnp.mean(apply(s[2], X @ s[0] + s[1]) ** 2)))

    def step(x):
        loss = model(x).square().mean()
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    step = tracer.to_static(step, full_graph=True) if compiled else step
    for _ in range(3):
        expected, gradients = loss_of(state)
        state = jax.tree.map(lambda x, g: x - 0.1 * g, state, gradients)
        np.testing.assert_allclose(step(tracer.to_tensor(X)), expected, rtol=1e-4)


def test_an_equinox_module_of_tensors_is_an_argument():
    module = eqx.nn.MLP(3, "scalar", 4, 1, key=jax.random.key(0))
    held = jax.tree.map(
        lambda x: tracer.to_tensor(x, stop_gradient=False) if eqx.is_array(x) else x, module
    )

    tracer.from_jax(lambda module, x: module(x))(held, X[0]).backward()

    expected = eqx.filter_grad(lambda module: module(X[0]))(module)
    np.testing.assert_allclose(held.layers[0].weight.grad, expected.layers[0].weight, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32", "int64", "float64", "bool"])
def test_torch_reads_a_tensor_with_no_copy_and_tracer_copies_torch(dtype):
    fresh = tracer.to_tensor([[0, 1], [1, 1]], dtype)
    for tensor in (fresh, fresh.T):
        for shared in (torch.from_dlpack(tensor), torch.from_dlpack(tracer.to_dlpack(tensor))):
            assert shared.data_ptr() == tracer.to_dlpack(tensor).unsafe_buffer_pointer()
            assert (shared.dtype, shared.tolist()) == (getattr(torch, dtype), tensor.tolist())

    theirs = torch.tensor([[0, 1], [0, 0]], dtype=getattr(torch, dtype))
    ours = tracer.from_dlpack(theirs.T)
    theirs.zero_()
    assert (ours.dtype, ours.tolist()) == (dtype, [[0, 0], [1, 0]])


def test_a_torch_integer_keeps_all_of_its_bits():
    assert tracer.from_dlpack(torch.arange(6)[::2]).tolist() == [0, 2, 4]
    assert tracer.from_dlpack(torch.tensor([2**40])).tolist() == [2**40]


def test_tracer_copies_paddles_bfloat16():
    ours = tracer.from_dlpack(paddle.to_tensor([[1.0, 2.5]]).astype("bfloat16"))
    assert (ours.dtype, ours.tolist()) == (tracer.bfloat16, [[1.0, 2.5]])
