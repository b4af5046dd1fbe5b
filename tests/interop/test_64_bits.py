"""int64 and float64 cross to JAX and back with all their bits, whatever the user's x64 switch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import tracer
from tracer import Ragged, nn
from tracer.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error:Explicitly requested dtype")
LARGE = 987654321987


@pytest.fixture(params=[False, True], ids=["x64 off", "x64 on"])
def wide(request):
    with jax.enable_x64(request.param):
        yield request.param


def exported(function, spec, folder):
    tracer.jit.export(function, folder / "hlo", spec)
    return jax.export.deserialize(bytearray((folder / "hlo").read_bytes()))


def test_an_export_has_64_bit_inputs_outputs_and_constants(tmp_path):
    offset = tracer.to_tensor([2**40])

    def function(ids, x):
        return ids % 1000, ids.cumsum(0) + offset, ids.argmax(), x - 1

    call = exported(
        function, [InputSpec([None], "int64"), InputSpec([1], "float64")], tmp_path
    ).call
    inputs = np.array([LARGE, 1]), np.array([1 + 2**-40])
    expected = [[987, 1], [LARGE + 2**40, LARGE + 2**40 + 1], 0, [2**-40]]

    with jax.enable_x64(True):
        assert [y.tolist() for y in call(*inputs)] == expected
        arrays = jax.device_put(inputs)
    assert [y.tolist() for y in call(*arrays)] == expected
    with pytest.raises(ValueError, match="expected int64"):  # JAX has cut them
        call(*inputs)


def test_an_export_with_32_bit_specs_needs_no_switch(tmp_path):
    call = exported(
        lambda x: x.astype("int64") * LARGE, [InputSpec([None], "int32")], tmp_path
    ).call
    assert call(np.array([2], "int32")).tolist() == [2 * LARGE]


class Inside(nn.Embedding):
    """Takes 32-bit arrays, and has 64-bit ones all through."""

    def forward(self, x, ids):
        rows = super().forward((ids * LARGE).cumsum(0) % 5) * x
        best = rows.sum(1).argsort()[0] + rows.sum(1).argmax() + tracer.topk(x, 1)[1][0]
        y, turns = rows.sort(0)[best % 3].astype("float64"), 0
        while y.abs().sum() < 20:
            y, turns = y * 2, turns + 1
        return ((y + 1e9 - 1e9) ** 2).sum().astype("float32"), best * LARGE + turns


def test_a_layer_with_64_bits_inside_works_under_jit_grad_and_vmap(wide):
    tracer.seed(0)
    layer = Inside(5, 2)
    apply, state = tracer.to_jax(layer)
    xs, ids = np.array([[1, 2], [-3, 0.5]], "float32"), np.array([3, 1, 4])
    function = jax.value_and_grad(lambda state, x, ids: apply(state, x, ids)[0], has_aux=True)
    over_rows = (None, 0, None)

    results = [jax.jit(jax.vmap(function, over_rows))(state, xs, ids)]
    results.append(jax.vmap(function, over_rows)(state, xs, ids))

    for i, x in enumerate(xs):
        loss, number = layer(tracer.to_tensor(x), tracer.to_tensor(ids))
        (gradient,) = tracer.grad(loss, layer.weight)
        for (losses, numbers), gradients in jax.device_get(results):
            assert numbers[i] == number.item()
            np.testing.assert_allclose(losses[i], loss.item(), rtol=1e-5)
            np.testing.assert_allclose(gradients["weight"][i], gradient.numpy(), rtol=1e-4)


def test_a_program_has_derivatives_of_any_order_and_mode(wide):
    def cube(x, ids):
        return (x.astype("float64")[(ids * LARGE).argmax()] ** 3).astype("float32")

    x, ids = np.array([1, 2], "float32"), np.array([0, 1])
    program = tracer.to_static(cube).program(*map(tracer.to_tensor, (x, ids))).to_jax()
    hessian = jax.jit(jax.hessian(lambda x, ids: program(x, ids)[0]))(x, ids)
    assert hessian.tolist() == [[0, 0], [0, 12]]


class Labelled(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y.reshape([-1]).tanh() / x.shape[0], y.argmax(1) * LARGE


def test_the_user_can_export_apply_for_any_size_and_several_platforms(wide):
    layer, x = Labelled(2, 2), np.eye(3, 2, dtype="float32")
    apply, state = tracer.to_jax(layer)

    def function(x):
        y, labels = apply(state, jnp.tanh(x.reshape(-1)).reshape(x.shape))[0]
        return jnp.tanh(y), labels

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2"), "float32")
    found = jax.export.export(jax.jit(function), platforms=("cpu", "cuda"))(spec).call(x)

    y, labels = layer(tracer.to_tensor(np.tanh(x)))
    np.testing.assert_allclose(found[0], np.tanh(y.numpy()), atol=1e-5)
    assert found[1].tolist() == labels.tolist()


class Totals(nn.Layer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", tracer.to_tensor([LARGE]))
        self.register_buffer("time", tracer.to_tensor(np.array([1e9 + 0.5])))

    def forward(self, tokens):
        self.total += tokens.sum()
        return self.time + 1, tokens % 1000


def test_state_and_raggeds_keep_their_bits_through_jit(wide):
    apply, state = tracer.to_jax(Totals())
    for function in (apply, jax.jit(apply)):
        (time, tokens), new = function(state, Ragged.from_list([[LARGE], [1]]))
        assert (time.tolist(), tokens.to_list()) == ([1e9 + 1.5], [[987], [1]])
        assert new["total"].tolist() == [2 * LARGE + 1]


def test_an_array_for_jnp_is_narrow_only_if_nothing_is_lost(wide):
    small, large = tracer.to_tensor([1, 2]), tracer.to_tensor([LARGE])
    assert jnp.asarray(small).dtype == ("int64" if wide else "int32")
    assert jnp.sum(jnp.asarray(small)) == 3 and jnp.asarray(large).tolist() == [LARGE]
    assert (
        np.from_dlpack(small).dtype == tracer.from_dlpack(tracer.to_dlpack(small)).dtype == "int64"
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_a_jax_function_sees_the_users_switch_unless_it_is_given_64_bits(wide, compiled):
    seen = []

    @tracer.from_jax
    def shifted(x, step):
        seen.append(jnp.zeros(1).dtype)
        return x % 1000 + step if x.dtype.kind == "f" else x % 1000

    function = (
        tracer.to_static(lambda x: shifted(x, 0.5)) if compiled else lambda x: shifted(x, 0.5)
    )

    assert function(tracer.ones([1])).tolist() == [1.5]
    assert set(seen) == {np.dtype("float64" if wide else "float32")}
    assert function(tracer.to_tensor([LARGE])).tolist() == [987]
    assert function(tracer.to_tensor(np.array([2**-40]))).tolist() == [0.5 + 2**-40]
    assert jax.enable_x64.value == wide


def test_the_custom_rules_of_a_jax_function_see_that_switch_too():
    reverse, forward = jax.custom_vjp(lambda x: x), jax.custom_jvp(lambda x: x)
    reverse.defvjp(lambda x: (x, None), lambda _, seed: (seed * (jnp.ones(1) + 1),))
    forward.defjvp(lambda x, dx: (x[0], dx[0] * (jnp.ones(1) + 2)))
    x = tracer.to_tensor([1.0], stop_gradient=False)
    slopes = [tracer.grad(tracer.from_jax(f)(x), x)[0].item() for f in (reverse, forward)]
    assert slopes == [2, 3]
