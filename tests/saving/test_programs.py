"""`jit.save` and `jit.load`, as their user meets them."""

import copy
import inspect
import os
import pickle
import random
import resource
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from saved_models import SPEC, Everything, everything

import tracer
import tracer.nn.functional as F
from tracer import Ragged, nn
from tracer.jit import CaptureError
from tracer.static import InputSpec

ROWS = InputSpec([None, 2])
X = np.array([[1, -2], [3, 0.5], [-1, 4]], "float32")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


@pytest.fixture
def reloaded(path):
    def save_and_load(function, *specs):
        tracer.jit.save(function, path, list(specs) or None)
        return tracer.jit.load(path)

    return save_and_load


ELSEWHERE = """
import sys, tracer
model = tracer.jit.load("model")
tokens, extra = tracer.load("inputs")
with tracer.no_grad():
    tracer.save([model(tokens, extra), model(tokens, -extra)], "results")
assert "saved_models" not in sys.modules
"""


@pytest.mark.slow
def test_a_program_runs_in_a_process_that_has_none_of_its_source(path):
    model, sequences = Everything(), [[1, 4], [], [0, 2, 2]]
    tracer.jit.save(model, path, SPEC)
    tracer.save([Ragged.from_list(sequences), tracer.to_tensor(X)], path.parent / "inputs")

    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=path.parent, check=True, timeout=120)

    assert model.training
    for found, extra in zip(tracer.load(path.parent / "results"), (X, -X), strict=True):
        expected = everything(model.state_dict(), sequences, extra)
        np.testing.assert_allclose(
            found.pop("scores"), expected.pop("scores"), rtol=1e-3, atol=1e-3
        )
        assert found == expected


class Tuned(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(5, 2), nn.BatchNorm1D(2), nn.Linear(2, 3)

    def forward(self, tokens):
        x = F.dropout(
            self.norm(F.sequence_pool(self.embed(tokens), "average")), 0.2, training=self.training
        )
        return self.out(x * 2 if x.sum() > 0 else x)


def fine_tune(model, compiled):
    tracer.seed(1)
    model.train()
    opt = tracer.optimizer.SGD(0.1, parameters=model.parameters())

    def step(tokens, labels):
        loss = F.cross_entropy(model(tokens), labels)
        loss.backward()
        opt.step()
        opt.clear_grad()
        return loss

    step = tracer.to_static(step, full_graph=True) if compiled else step
    batch = Ragged.from_list([[1, 4], [3], [0, 2, 2]]), tracer.to_tensor([0, 2, 1])
    return [step(*batch).item() for _ in range(4)]


def test_a_loaded_layer_is_fine_tuned_as_the_original_is_and_saved_again(reloaded):
    tracer.seed(0)
    model = Tuned()
    loaded = reloaded(model, SPEC[0])
    twin = copy.deepcopy(loaded)

    expected = fine_tune(model, compiled=True)

    assert len(set(expected)) == 4
    np.testing.assert_allclose(fine_tune(loaded, compiled=True), expected, rtol=1e-4)
    np.testing.assert_allclose(fine_tune(twin, compiled=False), expected, rtol=1e-4)
    for state in (loaded.state_dict(), twin.state_dict(), reloaded(loaded).state_dict()):
        assert list(state) == list(model.state_dict())
        for name, value in model.state_dict().items():
            np.testing.assert_allclose(state[name], value, atol=1e-5, err_msg=name)


def test_a_loaded_layer_is_inlined_in_a_static_function_and_in_another_save(reloaded):
    linear = nn.Linear(2, 2)
    loaded = reloaded(linear, ROWS)

    def outer(x):
        return loaded(x * 2).sum(0) / x.shape[0]

    static, x = tracer.to_static(outer, full_graph=True), tracer.to_tensor(X, stop_gradient=False)
    weight, bias = linear.weight.numpy(), linear.bias.numpy()
    for function in (static, reloaded(outer, ROWS)):
        y = function(x)
        np.testing.assert_allclose(y, (2 * X @ weight + bias).mean(0), atol=2e-5)
        np.testing.assert_allclose(tracer.grad(y[0], x)[0], [weight[:, 0] * 2 / 3] * 3, atol=1e-5)
    assert "linear" in [op.type for op in static.program(x).ops]


def test_tied_and_frozen_weights_stay_so_and_a_frozen_one_can_thaw(reloaded):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight, model[0].bias.stop_gradient = model[0].weight, True

    state = (loaded := reloaded(model, ROWS)).state_dict()

    assert state["0.weight"] is state["1.weight"] and len(loaded.parameters()) == 3
    assert state["0.bias"].stop_gradient
    state["0.bias"].stop_gradient = False
    loaded(X).sum().backward()
    np.testing.assert_allclose(state["0.bias"].grad, 3 * model[0].weight.numpy().sum(1), atol=2e-5)


def test_a_ragged_from_any_constructor_is_an_input(reloaded):
    def pooled(batch):
        return F.sequence_pool(batch, "sum")

    loaded = reloaded(pooled, InputSpec([None], lod_level=1))
    padded, lengths = tracer.to_tensor(X), tracer.to_tensor([2, 0, 1])
    nested = tracer.to_static(lambda x, n: loaded(Ragged.from_padded(x, n)), full_graph=True)
    inside = reloaded(nested, InputSpec([None, None]), InputSpec([None], "int64"))

    assert loaded(Ragged.from_padded(padded, lengths)).tolist() == [-1, 0, -1]
    assert loaded(Ragged.from_padded(padded * 2, lengths + 0)).tolist() == [-2, 0, -2]
    assert nested(padded, lengths).tolist() == inside(padded, lengths).tolist() == [-1, 0, -1]
    assert loaded(Ragged.from_list([[], []], "float32")).tolist() == [0, 0]
    assert loaded(Ragged.from_list([], "float32")).tolist() == []
    with pytest.raises(ValueError, match="each length must be from 0"):
        inside(padded, lengths + 1).tolist()


def test_a_batch_of_one_or_of_none_is_a_size_like_any_other(reloaded):
    def function(x):
        return (x.sum() + 6) / max(x.shape[0], 1) if len(x) != 1 else -x.sum()

    loaded = reloaded(function, ROWS)
    assert [loaded(X[:count]).item() for count in (0, 1, 2)] == [6, 1, 4.25]
    with pytest.raises(ValueError, match=r"cannot take 'x' \[1, 2\].*squeeze.*Name its axis"):
        reloaded(lambda x: x.squeeze(), ROWS)(X[:1])


Pair = namedtuple("Pair", "low high")


def test_arguments_and_results_keep_their_names_and_nesting(reloaded):
    def function(batch, scale, mode):
        return {"pair": Pair(batch["x"][0] * scale, None), 3: [mode, (batch["x"][1],)]}

    loaded = reloaded(function, {"x": [ROWS, ROWS]}, InputSpec([], name="factor"), "fast")
    x, two = tracer.to_tensor(X), tracer.to_tensor(2.0)

    for found in (loaded({"x": [x, -x]}, factor=two), loaded(x, -x, two)):
        assert (found["pair"].low.tolist(), found["pair"].high) == ((2 * X).tolist(), None)
        assert (found[3][0], found[3][1][0].tolist()) == ("fast", (-X).tolist())
    with pytest.raises(ValueError, match="'mode' was fixed at 'fast'"):
        loaded({"x": [x, x]}, two, "slow")


def test_the_spec_defaults_to_that_of_to_static_and_then_to_the_last_call(reloaded):
    assert reloaded(tracer.to_static(nn.Linear(2, 5), [ROWS]))(X).shape == [3, 5]
    static = tracer.to_static(nn.Linear(2, 5))
    with pytest.raises(ValueError, match="inputs of Linear are not known. Pass input_spec"):
        reloaded(static)
    static(tracer.to_tensor(X))
    assert reloaded(static)(X).shape == [3, 5]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (ROWS, "must be a list"),
        ([ROWS, ROWS], r"2 items, for a function that takes \(input\)"),
        ([[None, 2]], "Put each shape in an InputSpec"),
        ([InputSpec([None, 3])], r"linear cannot take \(float32\[input_axis0, 3\]"),
    ],
)
def test_a_spec_that_does_not_fit_is_refused(spec, message, path):
    with pytest.raises((TypeError, CaptureError), match=message):
        tracer.jit.save(nn.Linear(2, 5), path, spec)


def test_a_renamed_file_loads_and_a_loaded_layer_pickles(path):
    tracer.jit.save(linear := nn.Linear(2, 5), path, [ROWS])
    renamed = path.with_suffix(".program.safetensors").rename(path.with_name("download"))

    loaded = pickle.loads(pickle.dumps(tracer.jit.load(renamed)))

    np.testing.assert_allclose(loaded(X), X @ linear.weight.numpy(), atol=1e-5)


def sampled(x):
    return x * random.random()


def fetched(x):
    return x.numpy().sum()


SEEN = [0]


def counted(x):
    SEEN[0] += 1
    return x * SEEN[0]


JAX_SINE = tracer.from_jax(lambda x: x.at[0].set(1))


def foreign(x):
    return JAX_SINE(x)


def unbound(x):
    return tracer.unbind(x)


def looked_up(x):
    return x * {1: 5}.get(x.shape[0], 2)


def searched(x):
    return x * [1, 3].count(x.shape[0])


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (sampled, "random"),
        (fetched, "numpy"),
        (counted, "SEEN.*Python state"),
        (foreign, "JAX function.*jit.export"),
        (looked_up, "value of a size that is None"),
        (searched, "size that is not fixed"),
        (unbound, "value of a size that is None"),
    ],
)
def test_what_is_not_one_program_is_refused_at_its_line(function, cause, path):
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(CaptureError, match=f"(?s)({cause})") as caught:
        tracer.jit.save(function, path, [ROWS])

    assert f"{__file__}:{line}" in str(caught.value)
    assert (os.listdir(path.parent), SEEN) == ([], [0])


def test_text_made_from_a_free_size_is_refused(path):
    with pytest.raises(CaptureError, match="value of a size that is None"):
        tracer.jit.save(lambda x: f"{x.shape[0]} rows", path, [ROWS])


class Labelled(nn.Linear):
    def forward(self, x, labels=None):
        return F.cross_entropy(x, labels) if self.training else super().forward(x)


def test_a_layer_that_only_evaluates_is_saved_and_says_so_in_training(reloaded):
    loaded = reloaded(Labelled(2, 4), ROWS)
    assert loaded(X).shape == [3, 4]
    with pytest.raises(CaptureError, match=r"Only evaluation mode was saved, so call eval\(\)"):
        loaded.train()(X)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"

    def function(tokens, extra):
        return F.sequence_pool(tokens, "max").unsqueeze(1) + extra

    tracer.jit.save(function, path, SPEC)
    return tracer.jit.load(path)


def tokens(count=3, dtype="int64"):
    return Ragged.from_list([[1]] * count, dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f(tokens(), X[:, :1]), r"'extra' must be .*\[None, 2\], not .*\[3, 1\]"),
        (lambda f: f(tokens(), X[0]), r"'extra' must be .*, not .*\[2\]"),
        (lambda f: f(tokens(), X.astype(int)), "'extra' must be a Tensor of float32"),
        (lambda f: f(tokens(), X.tolist()), "'extra' must be .*, not a list"),
        (lambda f: f(tracer.arange(3), X), "'tokens' must be a Ragged"),
        (lambda f: f(tokens(3, "float32"), X), "'tokens' must be a Ragged .* of int"),
        (lambda f: f(tokens(2), X), "'extra' has size 3 on axis 0, but 'tokens' has 2 sequences"),
        (lambda f: f(tokens()), "'extra' is missing"),
        (lambda f: f(tokens(), X, X), r"takes \(tokens, extra\), not 3"),
        (lambda f: f(tokens(), more=X), "'more' is unknown"),
    ],
)
def test_an_input_that_does_not_fit_is_refused_by_name(saved, call, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        call(saved)
    assert f"{__file__}:{inspect.getsourcelines(call)[1]}" in str(caught.value)


def test_an_input_is_cast_to_the_width_of_its_spec(reloaded):
    def function(x, narrow, wide):
        x.add_(1)
        return x * 1, narrow * 1, wide * 2**32

    specs = InputSpec([1]), InputSpec([None], "int32", lod_level=1), InputSpec([1], "int64")
    loaded, x = reloaded(function, *specs), tracer.to_tensor([1.0], "float64")

    y, narrow, wide = loaded(x, tokens(1), np.array([3], "int32"))

    assert [y.dtype, narrow.dtype, x.dtype] == ["float32", "int32", "float64"]
    assert [x.tolist(), narrow.to_list(), wide.tolist()] == [[2], [[1]], [3 * 2**32]]
    with pytest.raises(OverflowError, match="'narrow' has a number that does not fit in int32"):
        loaded(x, Ragged.from_list([[2**32 + 1]]), np.array([3]))
    assert x.tolist() == [2]


def test_a_full_disk_leaves_the_previous_program(reloaded, path):
    reloaded(nn.Linear(2, 1), ROWS)
    large, limits = nn.Linear(2, 2**18), resource.getrlimit(resource.RLIMIT_FSIZE)

    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="Nothing was saved"):
            tracer.jit.save(large, path, [ROWS])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    assert os.listdir(path.parent) == ["model.program.safetensors"]
    assert tracer.jit.load(path).weight.shape == [2, 1]
