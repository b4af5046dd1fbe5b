"""Inputs and arguments that are rare, but that a ported program can have."""

import pickle

import numpy as np
import pytest

import tracer
import tracer.nn.functional as F
from tracer import nn, to_tensor

BYTES = np.random.default_rng(0).integers(1, 9, (2, 3, 4, 2, 2)).astype("uint8")
OF_FLOATS = {
    "softmax": lambda x, y: F.softmax(x) + F.log_softmax(y) + F.log_sigmoid(x),
    "norms": lambda x, y: F.layer_norm(x, 2) + F.group_norm(x, 2) + F.rms_norm(x, 2)[0],
    "batch_norm": lambda x, y: nn.BatchNorm2D(4)(x) + nn.BatchNorm2D(4).eval()(y),
    "losses": lambda x, y: F.l1_loss(x, y) + F.mse_loss(x, y) + F.smooth_l1_loss(x, y),
    "distance": lambda x, y: F.pairwise_distance(x, y),
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, y),
}


@pytest.mark.parametrize("function", OF_FLOATS.values(), ids=OF_FLOATS)
def test_integers_give_the_result_of_floats(function):
    expected = function(*to_tensor(BYTES, "float32"))
    np.testing.assert_allclose(function(*to_tensor(BYTES)), expected, 1e-5, 1e-5)


def test_batch_norm_passes_a_lone_sample_on_at_a_free_size():
    eager, compiled = nn.BatchNorm1D(2), tracer.to_static(nn.BatchNorm1D(2), full_graph=True)
    for n in (3, 4, 5, 1):
        x, before = tracer.arange(2.0 * n).reshape([n, 2]) + 3, eager._variance.tolist()
        np.testing.assert_allclose(compiled(x), found := eager(x), atol=1e-5)
    assert found.tolist() == [[3, 4]] and eager._variance.tolist() == before
    np.testing.assert_allclose(compiled._variance, before, 1e-6)


def test_an_empty_batch_keeps_its_other_sizes():
    x = tracer.zeros([0, 3, 4])
    assert x.reshape([x.shape[0], -1]).shape == [0, 12]
    assert x.unflatten(2, [-1, 2]).shape == [0, 3, 2, 2]


def test_size_is_a_number_that_can_be_called():
    def flatten(x, count):
        return x.reshape([x.size(0), -1]) * x.size(-1) + x.size + count, x.size()

    compiled = tracer.to_static(flatten, full_graph=True)
    for n in (2, 3, 4, 5):
        x = tracer.ones([n, 2, 3])
        for run in (flatten, compiled):
            y, shape = run(x, x.size)
            assert (y.tolist(), shape) == ([[3 + 12 * n] * 6] * n, [n, 2, 3])
    assert type(pickle.loads(pickle.dumps(x.size))) is int
    with pytest.raises(IndexError, match="has no axis 3"):
        x.size(3)


class Scale(nn.Layer):
    def forward(self, x, by=1):
        if by is None:
            raise KeyError("no factor")
        return x * by


@pytest.mark.parametrize("static", [False, True])
def test_hooks_take_keywords_and_can_go_first(static):
    layer = Scale()
    layer.register_forward_pre_hook(
        lambda _, xs, named: (xs, {"by": named["by"] + 1}), with_kwargs=True
    )
    layer.register_forward_post_hook(lambda _, xs, named, y: y + named["by"], with_kwargs=True)
    layer.register_forward_post_hook(lambda _, xs, y: y * 10, prepend=True)

    def run(x):
        return layer(x, by=2)

    assert (tracer.to_static(run, full_graph=True) if static else run)(tracer.ones([])).item() == 33


def test_only_a_hook_that_is_always_called_sees_an_exception():
    layer, seen = Scale(), []
    layer.register_forward_post_hook(lambda _, xs, y: seen.append("usual"))
    layer.register_forward_post_hook(lambda _, xs, y: seen.append(y), always_call=True)
    layer(2)
    with pytest.raises(KeyError, match="no factor"):
        layer(2, by=None)
    assert seen == ["usual", 2, None]


def test_train_takes_a_mode_and_sublayers_a_set_to_skip():
    model = nn.Sequential(Scale(), Scale())
    assert not any(layer.training for layer in model.train(False).sublayers(True))
    seen = {model[0]}
    assert [name for name, _ in model.named_sublayers(layers_set=seen)] == ["1"]
    assert seen == {model[0], model[1]}


def test_state_can_be_keyed_by_the_tensors_own_names():
    layer = nn.Linear(1, 1)
    state = {layer.weight.name: np.float32([[2]]), layer.bias.name: np.float32([3])}
    assert layer.set_state_dict(state, use_structured_name=False) == ([], [])
    assert layer(tracer.ones([1])).item() == 5
