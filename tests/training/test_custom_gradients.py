import gc
import math
import weakref

import pytest

import tracer
from tracer.autograd import PyLayer


def leaf(value):
    return tracer.to_tensor(value, stop_gradient=False)


class Tanh(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y = tracer.tanh(x)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensor()
        return dy * (1 - y * y)


class Several(PyLayer):
    @staticmethod
    def forward(ctx, pair, factor, extra):
        ctx.factor = factor
        ctx.save_for_backward(extra)
        constant = extra * 2
        ctx.mark_non_differentiable(constant)
        return pair[0], "text", pair[1] + extra, constant

    @staticmethod
    def backward(ctx, first, second, constant):
        return [first * ctx.factor + constant, second + ctx.saved_tensor()[0]], None


def test_a_saved_output_gives_the_first_and_second_derivative():
    x, y = leaf(0.5), math.tanh(0.5)
    (first,) = tracer.grad(Tanh.apply(x), x, create_graph=True)
    (second,) = tracer.grad(first, x)
    assert [first.item(), second.item()] == pytest.approx([1 - y * y, -2 * y * (1 - y * y)], 1e-5)


def test_lists_keywords_plain_values_and_unused_outputs():
    a, b, c = leaf(1.0), leaf(2.0), leaf(3.0)
    first, text, second, constant = Several.apply([a, b], 7, extra=c)
    c.set_value(tracer.to_tensor(100.0))
    first.backward()
    assert first is not a
    assert (text, second.item(), constant.stop_gradient) == ("text", 5, True)
    assert (a.grad.item(), b.grad.item(), c.grad) == (7, 3, None)


def test_the_wrong_number_or_shape_of_gradients_is_refused():
    for result, cause in [((None, None), "one gradient for each"), (tracer.ones([3]), "shape")]:
        wrong = type("Wrong", (Tanh,), {"backward": staticmethod(lambda ctx, dy: result)})
        with pytest.raises(ValueError, match=cause):
            wrong.apply(leaf(1.0)).backward()


def test_a_dropped_result_is_freed_without_the_collector():
    x = leaf(1.0)
    gc.disable()
    try:
        y, alive = Tanh.apply(x), weakref.ref(x)
        del x, y
        assert alive() is None
    finally:
        gc.enable()


def test_backward_from_several_tensors_weights_each():
    x = leaf(2.0)
    tracer.autograd.backward([x * x, x * 3], [tracer.to_tensor(10.0), None])
    assert x.grad.item() == 43
