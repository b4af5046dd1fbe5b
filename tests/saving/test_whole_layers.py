"""A saved layer is the layer: its other methods, its own modes, its checks and its draws."""

import copy
import pickle

import jax
import numpy as np
import pytest

import tracer
from tracer import nn
from tracer.jit import CaptureError
from tracer.static import InputSpec

ROWS = [InputSpec([None, 2])]
X = np.random.default_rng(0).normal(size=(5, 2)).astype("float32")


def reloaded(layer, path, spec=ROWS):
    tracer.jit.save(layer, path / "m", spec)
    return tracer.jit.load(path / "m")


def exported(function, path, spec):
    tracer.jit.export(function, path / "m.hlo", spec, platforms=[jax.default_backend()])
    return jax.export.deserialize(bytearray((path / "m.hlo").read_bytes())).call


class Ranker(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(2, 1)

    def forward(self, x):
        return self.fc(x)

    @tracer.to_static(input_spec=[*ROWS, InputSpec([], "float32")])
    def score(self, x, scale):
        return self.fc(x) * scale

    @tracer.to_static
    def noisy(self, x):
        return x * np.random.rand()


def test_each_decorated_method_is_saved_and_shares_the_weights(tmp_path):
    model, x, scale = Ranker(), tracer.to_tensor(X), tracer.to_tensor(2.0)
    model.noisy(x)
    loaded = reloaded(model, tmp_path)
    (tmp_path / "again").mkdir()
    twins = copy.deepcopy(loaded), pickle.loads(pickle.dumps(loaded))
    for layer in (*twins, reloaded(loaded, tmp_path / "again", None), loaded):
        np.testing.assert_allclose(layer.score(x, scale), model(x) * 2, rtol=1e-6)
        layer.fc.weight.set_value(np.zeros((2, 1), "float32"))
        assert not layer.score(x, scale).numpy().any()
    with pytest.raises(CaptureError, match="was not saved"):
        loaded.noisy(x)


class Backbone(nn.Layer):
    def __init__(self):
        super().__init__()
        self.fc, self.norm, self.head = nn.Linear(2, 2), nn.BatchNorm1D(2), nn.Linear(2, 1)

    def train(self):
        super().train()
        self.norm.eval()
        self.fc.weight.stop_gradient = True

    def forward(self, x):
        return self.head(self.norm(self.fc(x)))


def test_a_layers_own_train_decides_what_trains(tmp_path):
    model, x = Backbone(), tracer.to_tensor(X)
    loaded = reloaded(model, tmp_path)
    assert model.norm.training and not model.fc.weight.stop_gradient
    for layer in (model, loaded):
        layer.train()
        layer(x).sum().backward()
        assert layer.fc.weight.grad is None and not layer.state_dict()["norm._mean"].numpy().any()
    np.testing.assert_allclose(loaded.head.weight.grad, model.head.weight.grad, rtol=1e-5)


class Merging(nn.Linear):
    merged = False

    def eval(self):
        super().eval()
        self.weight.set_value(self.weight + (not self.merged))
        self.merged = True

    def train(self):
        super().train()
        self.weight.set_value(self.weight - self.merged)
        self.merged = False

    def forward(self, x):
        return x @ (self.weight + (not self.merged))


def test_weights_that_eval_merges_are_saved_merged(tmp_path):
    model, x = Merging(2, 2), tracer.to_tensor(X)
    loaded = reloaded(model, tmp_path)
    assert not model.merged
    np.testing.assert_allclose(loaded(x), model(x), atol=1e-5)
    with pytest.raises(CaptureError, match="changes weights"):
        loaded.train()(x)


def test_an_export_marks_integers_and_refuses_results_that_cannot_be_marked(tmp_path):
    table, spec = nn.Embedding(10, 4), [InputSpec([None], "int32")]
    call = exported(lambda ids: table(ids).argmax(-1).astype("int32"), tmp_path, spec)
    assert call(np.array([3], "int32"))[0] == table.weight[3].argmax().item()
    assert call(np.array([500], "int32"))[0] == np.iinfo("int32").min
    with pytest.raises(CaptureError, match="signed integer"):
        exported(lambda ids: table(ids) > 0, tmp_path, spec)


def test_an_export_that_samples_takes_a_key(tmp_path):
    call = exported(lambda x: x + tracer.randn(x.shape), tmp_path, ROWS)
    draws = [np.asarray(call(np.zeros((500, 2), "float32"), jax.random.key(i))) for i in (0, 0, 1)]
    assert (draws[0] == draws[1]).all() and (draws[0] != draws[2]).all()
    assert abs(draws[0].std() - 1) < 0.1
