"""check_numerics names the op and the line at which numbers first go wrong."""

import inspect

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import nn

BOTH = pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return f"test_numerics.py:{first + [text in line for line in lines].index(True)}"


def leaf(values):
    return tracer.to_tensor(values, stop_gradient=False)


@BOTH
def test_the_first_nan_is_named_even_after_the_function_was_compiled(wrap):
    def f(x):
        y = tracer.log(x - 2)
        return (y * 2).sum()

    run, x = wrap(f), tracer.to_tensor([3.0, 1.0])
    assert np.isnan(run(x).item())
    with tracer.check_numerics(), pytest.raises(FloatingPointError) as raised:
        run(x)
    assert "log gave NaN in 1 of the 2 elements" in str(raised.value)
    assert "first at [1]" in str(raised.value)
    assert line_of(f, "tracer.log") in str(raised.value)
    assert np.isnan(run(x).item())


@BOTH
def test_a_bad_gradient_names_its_forward_line_and_leaves_the_weights(wrap):
    layer = nn.Linear(2, 2)
    opt = tracer.optimizer.SGD(0.1, parameters=layer.parameters())
    before = layer.weight.numpy()

    def step(x):
        distance = layer(x).square().sum().sqrt()
        distance.backward()
        opt.step()

    with tracer.check_numerics(), pytest.raises(FloatingPointError) as raised:
        wrap(step)(tracer.zeros([1, 2]))
    assert "sqrt_grad, the gradient of the sqrt at" in str(raised.value)
    assert line_of(step, ".sqrt()") in str(raised.value)
    assert line_of(step, "backward") in str(raised.value)
    np.testing.assert_array_equal(layer.weight.numpy(), before)


@BOTH
def test_the_switch_works_inside_a_function(wrap):
    def f(x):
        y = x + 1
        with tracer.check_numerics():
            y = 1 / y
        return y * 0 / 0

    run = wrap(f)
    assert np.isnan(run(tracer.to_tensor(1.0)).item())
    with pytest.raises(FloatingPointError, match="divide gave an infinity"):
        run(tracer.to_tensor(-1.0))
    assert repr(tracer.check_numerics(False)).endswith("off")


def test_a_plain_call_holds_until_it_is_undone():
    tracer.check_numerics()
    try:
        with tracer.check_numerics(False):
            tracer.log(tracer.zeros([]))
        with pytest.raises(FloatingPointError):
            tracer.log(tracer.zeros([]))
    finally:
        tracer.check_numerics(False)
    assert tracer.log(tracer.zeros([])).item() == -np.inf


def test_masks_are_let_through_forward_and_backward():
    outside = tracer.to_tensor([0.0, -np.inf, 0.0])
    x = leaf([1.0, 2.0, 3.0])
    with tracer.check_numerics():
        inside = tracer.triu(tracer.full([3, 3], -np.inf), 1)
        F.softmax(x + inside)[:, 0].sum().backward()
        F.log_softmax(x + outside)[0].backward()
        x.masked_fill(x > 2, np.inf).reshape([3, 1]).min().backward()
    assert np.isfinite(x.grad.numpy()).all()


def test_a_mask_does_not_hide_an_overflow_beside_it():
    with tracer.check_numerics(), pytest.raises(FloatingPointError, match=r"multiply.*at \[1\]"):
        tracer.to_tensor([-np.inf, 1e30]) * 1e30


@pytest.mark.parametrize("bad, word", [(np.nan, "NaN"), (np.inf, "inf")])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_bad_input_is_blamed_on_the_input(bad, word, dtype):
    x = tracer.to_tensor([1.0, bad], dtype)
    with tracer.check_numerics(), pytest.raises(FloatingPointError, match=f"already held {word}"):
        x * 2


def test_the_spare_rows_of_a_ragged_raise_nothing():
    x = tracer.Ragged.from_list([[[1.0], [2.0]], [], [[4.0]]])
    x.stop_gradient = False
    with tracer.check_numerics():
        y = F.sequence_softmax(tracer.log(x) / x)
        for mode in ("average", "max"):
            F.sequence_pool(y, mode).sum().backward(retain_graph=True)
        with pytest.raises(FloatingPointError, match="log gave NaN"):
            tracer.log(x - 3)


def test_it_is_not_a_decorator():
    with pytest.raises(TypeError, match="with tracer.check_numerics"):
        tracer.check_numerics(lambda: None)
