"""Loading, casting and overflow either keep the weights right or say that they cannot."""

import jax
import numpy as np
import pytest

import tracer
from tracer import nn
from tracer.core.tensor import Parameter

TIERS = {"eager": lambda step: step, "whole": lambda step: tracer.to_static(step, full_graph=True)}


def holder(dtype):
    layer = nn.Layer()
    layer.register_buffer("first", tracer.zeros([1]))
    layer.register_buffer("x", tracer.zeros([1], dtype))
    return layer


@pytest.mark.parametrize("make", [np.asarray, tracer.to_tensor])
@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (np.uint16(0x3FC0), "bfloat16", 1.5),
        (np.uint16(0x3FC0), "float32", 1.5),
        (np.uint16(0x3FC0), "int32", 0x3FC0),
        (np.float64(0.1), "float16", np.float16(0.1)),
        (np.float32(1e-9), "float16", 0),
        (np.float32(-np.inf), "float16", -np.inf),
        (np.float32(-3), "int8", -3),
        (np.int64(1), "bool", True),
        (np.complex64(2), "float32", 2),
        (np.float32(70000), "float16", None),
        (tracer.bfloat16.type(70000), "float16", None),
        (np.int32(70000), "float16", None),
        (np.float64(1e39), "bfloat16", None),
        (np.complex128(1e39j), "complex64", None),
        (np.float32(0.5), "int8", None),
        (np.float32(np.nan), "int64", None),
        (np.float32(2**31), "int32", None),
        (np.int64(2**40), "int32", None),
        (np.int8(-1), "uint8", None),
        (np.int64(2), "bool", None),
        (np.complex64(1j), "float64", None),
    ],
)
def test_a_loaded_value_is_rounded_or_refused(value, dtype, expected, make):
    layer, state = holder(dtype), {"first": [1.0], "x": make(np.array([value]))}
    if expected is None:
        with pytest.raises(ValueError, match=f"x is {dtype} here, which cannot hold"):
            layer.set_state_dict(state)
        assert (layer.first.item(), layer.x.item()) == (0, 0)
    else:
        layer.set_state_dict(state)
        assert (layer.x.dtype, layer.x.item()) == (dtype, expected)


def test_set_value_takes_the_bits_of_bfloat16():
    x = tracer.zeros([1], "bfloat16")
    x.set_value(np.uint16([0x3FC0]))
    assert x.item() == 1.5


def test_a_dict_with_none_of_the_keys_is_an_error():
    layer = nn.Linear(1, 1)
    with pytest.raises(ValueError, match="none of this layer's keys, weight, bias.*has model"):
        layer.set_state_dict({"model": layer.state_dict()})
    assert nn.ReLU().set_state_dict({}) == ([], [])


@pytest.mark.parametrize("tier", TIERS)
def test_master_weights_serve_a_model_that_is_cast_after_its_optimizer_is_made(tier):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1.0), bias_attr=False)
    optimizer = tracer.optimizer.SGD(1e-3, layer.parameters(), multi_precision=True)
    assert optimizer.state_dict() == {}
    layer.to(dtype="bfloat16")

    @TIERS[tier]
    def step():
        layer.weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    for _ in range(100):
        step()
    assert layer.weight.item() == tracer.bfloat16.type(0.9)
    assert optimizer.state_dict()["master.0"].item() == pytest.approx(0.9, abs=1e-5)


@pytest.mark.parametrize("tier", [lambda step: step, tracer.to_static])
@pytest.mark.parametrize(
    "change",
    [
        lambda opt, p: opt._param_groups[0]["params"].append(p),
        lambda opt, p: opt._param_groups[0].update(params=[p]),
        lambda opt, p: opt._param_groups.append({"params": [p]}),
        lambda opt, p: opt._param_groups.append(p),
        lambda opt, p: opt._parameter_list.append(p),
    ],
)
def test_a_parameter_that_is_added_to_an_optimizer_is_an_error(change, tier):
    layer = nn.Linear(1, 1)
    optimizer = tracer.optimizer.SGD(0.5, [layer.weight])
    step = tier(lambda: optimizer.step())
    step(), step()
    change(optimizer, layer.bias)
    with pytest.raises(RuntimeError, match="cannot be added"):
        step()


@pytest.mark.parametrize("tier", TIERS)
def test_a_batch_that_overflows_leaves_batch_norms_statistics(tier):
    model = nn.Sequential(nn.Linear(2, 2, nn.initializer.Assign(np.eye(2) * 8)), nn.BatchNorm1D(2))

    @TIERS[tier]
    def run(x):
        with tracer.amp.auto_cast(dtype="float16"):
            return model(x)

    run(tracer.to_tensor([[1e4, 1e3], [0, 0]]))  # only the first channel overflows
    assert (model[1]._mean.tolist(), model[1]._variance.tolist()) == ([0, 0], [1, 1])
    run(tracer.to_tensor([[1.0, 2], [0, 0]]))
    np.testing.assert_allclose(model[1]._mean, [0.4, 0.8], rtol=1e-6)


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("size", [1, 200_000])
@pytest.mark.parametrize("kind", ["Adam", "Adamax"])
def test_counted_steps_run_with_jit_disabled(kind, size, tier):
    weight = Parameter(tracer.ones([size]))
    optimizer = getattr(tracer.optimizer, kind)(0.1, parameters=[weight])

    @TIERS[tier]
    def step():
        weight.sum().backward()
        optimizer.step()

    with jax.disable_jit():
        step()
    np.testing.assert_allclose(weight, 0.9, rtol=1e-5)
