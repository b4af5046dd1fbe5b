"""An accelerator is told to multiply float32 in float32, unless the user has chosen otherwise."""

import re

import jax
import pytest

import tracer
import tracer_ops
from tracer import Ragged, nn


def precisions(layer, x, setting=None):
    """Of the products and of the convolutions, in a forward and backward pass lowered for a GPU."""

    def both_ways(x):
        y = layer(x)
        return tracer.grad((y[0] if isinstance(y, tuple) else y).sum(), layer.parameters())

    with jax.default_matmul_precision(setting):
        program = tracer.to_static(both_ways, full_graph=True).program(x)
        types = [jax.ShapeDtypeStruct(tuple(each.shape), each.dtype) for each in program.inputs]
        text = jax.jit(program.to_jax()).trace(*types).lower(lowering_platforms=("cuda",)).as_text()
    return [
        {re.search("HIGHEST|HIGH|DEFAULT|$", line)[0] for line in re.findall(rf"{name}\b.*", text)}
        for name in ("stablehlo.dot_general", "stablehlo.convolution")
    ]


def sequences():
    return Ragged.from_lengths(tracer.ones([5, 4]), [2, 3])


@pytest.mark.parametrize(
    ("make_layer", "make_input"),
    [
        (lambda: nn.Linear(512, 512), lambda: tracer.ones([2, 512])),
        (lambda: nn.GRU(4, 4), lambda: tracer.ones([2, 3, 4])),
        (lambda: nn.GRU(4, 4), sequences),
        (lambda: nn.MultiHeadAttention(4, 2), lambda: tracer.ones([2, 3, 4])),
        (lambda: nn.MultiHeadAttention(4, 2), sequences),
    ],
)
def test_every_product_is_float32_forward_and_backward(make_layer, make_input):
    assert precisions(make_layer(), make_input()) == [{"HIGHEST"}, set()]


def test_a_convolution_may_use_tf32():
    with tracer_ops.portable():
        assert precisions(nn.Conv2D(2, 2, 3), tracer.ones([1, 2, 4, 4])) == [set(), {"HIGH"}]


def test_the_users_own_setting_wins():
    assert precisions(nn.GRU(4, 4), sequences(), "tensorfloat32") == [{"HIGH"}, set()]
