"""A tracer layer inside plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn

X = np.random.default_rng(0).normal(size=(4, 2)).astype("float32")


def test_an_optax_loop_trains_as_tracer_does_and_leaves_the_layer_alone():
    tracer.seed(0)
    model = nn.Sequential(nn.Linear(2, 3, bias_attr=False), nn.BatchNorm1D(3), nn.Linear(3, 2))
    apply, state = tracer.to_jax(model)
    start = {name: x.tolist() for name, x in model.state_dict().items()}
    rule = optax.sgd(0.1, momentum=0.9)

    def loss_of(state):
        y, state = apply(state, X)
        return jnp.mean((y - X) ** 2), state

    @jax.jit
    def jax_step(state, momentum):
        (loss, state), gradients = jax.value_and_grad(loss_of, has_aux=True)(state)
        updates, momentum = rule.update(gradients, momentum)
        return loss, optax.apply_updates(state, updates), momentum

    opt = tracer.optimizer.Momentum(0.1, 0.9, parameters=model.parameters())

    @tracer.to_static
    def tracer_step(x):
        loss = F.mse_loss(model(x), x)
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    momentum, losses = rule.init(state), []
    for _ in range(4):
        loss, state, momentum = jax_step(state, momentum)
        losses.append(float(loss))

    assert {name: x.tolist() for name, x in model.state_dict().items()} == start
    np.testing.assert_allclose(
        losses, [tracer_step(tracer.to_tensor(X)).item() for _ in losses], 1e-4
    )
    for name, value in model.state_dict().items():
        np.testing.assert_allclose(state[name], value, atol=1e-5, err_msg=name)
    assert model.set_state_dict(state) == ([], [])


class Looping(nn.Linear):
    def forward(self, x):
        y = super().forward(x) if x.sum() > 0 else x
        while y.abs().sum() < 20:
            y = y * 2
        return y


def test_vmap_gives_each_example_its_own_branch_loop_and_gradient():
    layer = Looping(2, 2)
    apply, state = tracer.to_jax(layer)
    rows = np.array([[1, 2], [-1, -3], [40, 9]], "float32")

    def total(state, row):
        return apply(state, row)[0].sum()

    totals, gradients = jax.jit(jax.vmap(jax.value_and_grad(total), (None, 0)))(state, rows)

    for row, found, gradient in zip(rows, totals, gradients["bias"]):
        y = row @ layer.weight.numpy() + layer.bias.numpy() if row.sum() > 0 else row
        factor = 2 ** max(0, np.ceil(np.log2(20 / np.abs(y).sum())))
        np.testing.assert_allclose(found, y.sum() * factor, atol=1e-3)
        np.testing.assert_array_equal(gradient, [factor * (row.sum() > 0)] * 2)


class Bag(nn.Embedding):
    def forward(self, tokens):
        rows = super().forward(tokens)
        return F.sequence_pool(rows, "sum"), rows


def test_a_ragged_goes_in_and_out_of_jit_and_an_ensemble_is_a_vmap():
    apply, _ = tracer.to_jax(Bag(3, 1))
    tokens = Ragged.from_list([[0, 2, 2], [], [1]])
    tables = np.array([[1, 10, 100], [2, 20, 200]], "float32")[..., None]

    def total(table, tokens):
        return apply({"weight": table}, tokens)[0][0].sum()

    (pooled, rows), _ = jax.jit(apply)({"weight": tables[0]}, tokens)
    totals, gradients = jax.jit(jax.vmap(jax.value_and_grad(total), (0, None)))(tables, tokens)

    assert pooled.tolist() == [[201], [0], [10]]
    assert rows.to_list() == [[[1], [100], [100]], [], [[10]]]
    assert (totals.tolist(), gradients[1].tolist()) == ([211, 422], [[1], [1], [2]])


def test_a_bad_index_raises_or_under_jit_gives_nan():
    apply, state = tracer.to_jax(nn.Embedding(3, 2))
    with pytest.raises(IndexError, match="out of range"):
        apply(state, np.array([0, 3]))
    assert np.isnan(jax.jit(apply)(state, np.array([0, 3]))[0]).all()
    assert not np.isnan(jax.jit(apply)(state, np.array([0, 2]))[0]).any()


def test_dropout_follows_the_key_and_the_mode_is_that_of_the_conversion():
    layer, ones = nn.Dropout(0.5), np.ones(64, "float32")
    apply, state = tracer.to_jax(layer)
    evaluate, _ = tracer.to_jax(layer.eval())

    a, b, again = [apply(state, ones, key=jax.random.key(n))[0].tolist() for n in (0, 1, 0)]

    assert a == again != b and set(a) == {0, 2}
    assert evaluate(state, ones)[0].tolist() == ones.tolist()
    with pytest.raises(TypeError, match="Pass key="):
        apply(state, ones)


def test_a_tied_weight_comes_once_and_gets_both_gradients():
    model = nn.Sequential(nn.Linear(1, 1, bias_attr=False), nn.Linear(1, 1, bias_attr=False))
    model[1].weight = model[0].weight
    apply, state = tracer.to_jax(model)

    gradient = jax.grad(lambda w: apply({"0.weight": w}, np.ones(1, "float32"))[0][0])

    assert list(state) == ["0.weight"] and gradient(np.full((1, 1), 3, "float32")) == 6


class Fetching(nn.Layer):
    def forward(self, x):
        return x.numpy()


def test_what_cannot_work_is_refused():
    apply, state = tracer.to_jax(nn.Linear(2, 3))
    with pytest.raises(KeyError, match="'weight' is not in it"):
        apply(X, state)
    with pytest.raises(ValueError, match=r"state\['bias'\] must be float32\[3\], not float32\[2\]"):
        apply(state | {"bias": X[0]}, X)
    with pytest.raises(TypeError, match="takes a Layer"):
        tracer.to_jax(F.relu)
    with pytest.raises(tracer.jit.CaptureError, match=r"return x.numpy\(\)"):
        tracer.to_jax(Fetching())[0]({}, X)
