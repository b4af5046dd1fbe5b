"""Generated names are Paddle's, so its optimizers' files resume training here."""

import numpy as np
import paddle
import pytest

import tracer

LAYERS = [
    ("Linear", 1, 1),
    ("Embedding", 2, 2),
    ("Conv1D", 1, 1, 1),
    ("Conv2D", 1, 1, 1),
    ("Conv2DTranspose", 1, 1, 1),
    ("BatchNorm", 1),
    ("BatchNorm1D", 1),
    ("BatchNorm2D", 1),
    ("LayerNorm", 1),
    ("GroupNorm", 1, 1),
    ("InstanceNorm2D", 1),
    ("PReLU",),
    ("ReLU6",),
    ("SyncBatchNorm", 1),
    ("InstanceNorm1D", 1),
    ("Bilinear", 1, 1, 1),
    ("SpectralNorm", [2, 2]),
    ("LSTM", 1, 1, 2, "bidirect"),
    ("GRU", 1, 1),
    ("SimpleRNN", 1, 1),
    ("LSTMCell", 1, 1),
    ("Transformer", 2, 1, 2, 2, 2),
    ("TransformerDecoderLayer", 2, 1, 2),
]


def test_layers_and_parameters_have_paddles_names():
    def names(lib):
        with lib.utils.unique_name.guard():
            layers = [getattr(lib.nn, name)(*args) for name, *args in LAYERS * 2]
        return [(x.full_name(), {k: p.name for k, p in x.state_dict().items()}) for x in layers]

    assert names(tracer) == names(paddle)


OPTIMIZERS = {
    "SGD": {},
    "Momentum": {},
    "Adam": {"beta1": 0.5, "amsgrad": True},
    "AdamW": {"weight_decay": 0.5, "apply_decay_param_fun": lambda name: ".b_" not in name},
    "Adagrad": {"initial_accumulator_value": 0.1},
    "RMSProp": {"momentum": 0.5},
    "Adamax": {},
    "NAdam": {},
    "RAdam": {},
    "Adadelta": {},
    "Lamb": {},
}


def start(lib, kind):
    nn = lib.nn
    with lib.utils.unique_name.guard():
        model = nn.Sequential(nn.Linear(3, 4, bias_attr=False), nn.BatchNorm1D(4), nn.Linear(4, 1))
        model[0].unused = nn.Linear(1, 1)
    rate = lib.optimizer.lr.LinearWarmup(lib.optimizer.lr.StepDecay(0.05, 2, 0.5), 2, 0.01, 0.05)
    made = getattr(lib.optimizer, kind)(rate, parameters=model.parameters(), **OPTIMIZERS[kind])
    return model, made, rate


def train(lib, model, optimizer, rate):
    x = lib.to_tensor(np.random.default_rng(0).normal(size=(8, 3)).astype("float32"))
    for _ in range(4):
        (model(x) - x[:, :1]).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        rate.step()
    return {name: x.numpy() for name, x in model.state_dict().items()}


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_training_goes_on_from_paddles_files(kind, tmp_path):
    paddle.seed(0)
    theirs = start(paddle, kind)
    train(paddle, *theirs)
    ours = start(tracer, kind)
    for source, target, name in zip(theirs, ours, ("a.pdparams", "a.pdopt")):
        paddle.save(source.state_dict(), str(tmp_path / name))
        target.set_state_dict(tracer.load(tmp_path / name))
    expected = train(paddle, *theirs)
    for name, found in train(tracer, *ours).items():
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=2e-5, err_msg=name)


def test_state_for_other_names_or_another_optimizer_is_refused():
    theirs = start(paddle, "Momentum")
    train(paddle, *theirs)
    state = theirs[1].state_dict()
    with pytest.raises(ValueError, match="another kind of optimizer"):
        start(tracer, "Adam")[1].set_state_dict(state)
    model, optimizer, _ = start(tracer, "Momentum")
    model[0].weight.name = "renamed"
    with pytest.raises(ValueError, match="linear_0.w_0.*unique_name.guard"):
        optimizer.set_state_dict(state)


def test_paddles_64_bit_and_complex_tensors_load_as_they_are(tmp_path):
    values = {"int64": 2**40, "float64": 0.1, "complex64": 1 - 2j, "complex128": 0.1j}
    state = {name: paddle.to_tensor(np.array([x], name)) for name, x in values.items()}
    paddle.save(state, str(tmp_path / "state.pdparams"))
    loaded = tracer.load(tmp_path / "state.pdparams")
    assert {x.dtype.name: x.item() for x in loaded.values()} == values


@pytest.mark.parametrize("options", [{"safetensors": False}, {"protocol": 2}])
def test_weights_go_back_to_paddle(options, tmp_path):
    path, ours, theirs = str(tmp_path / "file"), tracer.nn.Linear(2, 3), paddle.nn.Linear(2, 3)
    for dtype in ("float32", "bfloat16"):
        ours.to(dtype=dtype), theirs.to(dtype=dtype)
        tracer.save(ours.state_dict(), path, **options)
        assert theirs.set_state_dict(paddle.load(path)) == ([], [])
        assert theirs.weight.astype("float32").tolist() == ours.weight.tolist()
        tracer.save({"model": ours.state_dict(), "epoch": 3}, path, **options)
        found = paddle.load(path)
        assert found["model"]["weight"].astype("float32").tolist() == ours.weight.tolist()
        assert found["epoch"] == 3


def test_paddle_reads_a_flat_dict_as_safetensors(tmp_path):
    path, layer = str(tmp_path / "file"), tracer.nn.Linear(2, 3)
    tracer.save(layer.state_dict(), path)
    assert paddle.load(path, safetensors=True)["weight"].tolist() == layer.weight.tolist()


def test_a_checkpoint_with_paddles_random_state_gives_its_weights(tmp_path):
    state = {"model": {"w": paddle.ones([1])}, "random": paddle.get_rng_state(), "seen": {1}}
    paddle.save(state, str(tmp_path / "file"))
    loaded = tracer.load(tmp_path / "file")
    assert (loaded["model"]["w"].tolist(), loaded["seen"]) == ([1], {1})
    with pytest.raises(ValueError, match="Paddle.s state"):
        tracer.set_rng_state(loaded["random"])
