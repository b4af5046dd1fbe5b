"""Every layer and function gives Paddle's values, gradients and state, eagerly and compiled."""

import importlib.util
import inspect
import re

import numpy as np
import paddle
import pytest
from nn_cases import CASES, Fixed

import tracer

pytestmark = [
    pytest.mark.filterwarnings("ignore:When training, we now always track"),
    pytest.mark.usefixtures("quick_compiles"),
]
SOURCE = """
def run(m, xs, weights):
    a, b, c, d, e = [*xs, None, None, None, None, None][:5]
    outputs = flatten([{call}])
    for output, weight in zip(outputs, weights):
        if weight is not None and not output.stop_gradient:
            output.backward(weight, retain_graph=True)
    return outputs
"""


def flatten(result):
    if isinstance(result, (tuple, list)):
        return [leaf for item in result for leaf in flatten(item)]
    return [result]


def names(framework):
    return {"nn": framework.nn, "F": framework.nn.functional, "flatten": flatten}


def load(framework, call, folder):
    """`call` inside a function with a source file, which `to_static` needs."""
    path = folder / "case.py"
    path.write_text(SOURCE.format(call=call))
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("case", path))
    vars(module).update(names(framework))
    module.__spec__.loader.exec_module(module)
    return module.run


def observe(framework, run, make, state, inputs, weights):
    """Everything that one call and its backward pass leave behind, by name."""
    layer = make and eval(make, names(framework))
    if make:
        assert list(layer.state_dict()) == list(state)
        layer.set_state_dict(state)
    xs = [framework.to_tensor(x.array if isinstance(x, Fixed) else x) for x in inputs]
    for x, given in zip(xs, inputs):
        x.stop_gradient = isinstance(given, Fixed) or given.dtype != "float32"
    weights = [None if w is None else framework.to_tensor(w) for w in weights]
    seen = {f"output {i}": y for i, y in enumerate(run(layer, xs, weights))}
    leaves = {f"input {i}": x for i, x in enumerate(xs)} | (layer.state_dict() if make else {})
    for name, leaf in leaves.items():
        seen[name] = leaf
        if not leaf.stop_gradient:
            seen[f"gradient of {name}"] = leaf.grad
            if leaf.grad is None:
                seen[f"gradient of {name}"] = framework.to_tensor(np.zeros(leaf.shape, "float32"))
    return {name: tensor.numpy() for name, tensor in seen.items()}


@pytest.mark.parametrize(
    ("make", "inputs", "call"), [c[1:] for c in CASES], ids=[c[0] for c in CASES]
)
def test_values_gradients_and_state_are_paddles(make, inputs, call, tmp_path):
    rng = np.random.default_rng(1)
    state = {}
    if make:
        drawn = {}  # a recurrent layer lists each weight under two names
        for name, tensor in eval(make, names(paddle)).state_dict().items():
            values = rng.uniform(0.5, 1.5, tensor.shape) - ("variance" not in name)
            state[name] = drawn.setdefault(id(tensor), np.asarray(values, "float32"))
    theirs, ours = load(paddle, call, tmp_path), load(tracer, call, tmp_path)
    weights = [
        rng.normal(size=y.shape).astype("float32") if y.dtype == "float32" else None
        for name, y in observe(paddle, theirs, make, state, inputs, []).items()
        if name.startswith("output")
    ]
    expected = observe(paddle, theirs, make, state, inputs, weights)

    for run in (ours, tracer.to_static(ours, full_graph=True)):
        found = observe(tracer, run, make, state, inputs, weights)
        assert list(found) == list(expected)
        for name, value in expected.items():
            assert (found[name].shape, found[name].dtype) == (value.shape, value.dtype)
            np.testing.assert_allclose(found[name], value, rtol=2e-4, atol=2e-5, err_msg=name)


def test_the_table_covers_every_layer_and_function_that_paddle_has():
    used = set(re.findall(r"\b(?:nn|F)\.\w+", " ".join(f"{c[1]} {c[3]}" for c in CASES)))
    ours, theirs = names(tracer), names(paddle)
    shared = {
        f"{prefix}.{name}"
        for prefix in ("nn", "F")
        for name in ours[prefix].__all__
        if callable(getattr(theirs[prefix], name, None))
    }
    # These compute nothing by themselves. tests/nn and the optimizers' tests cover them.
    containers = {"nn.Layer", "nn.LayerDict", "nn.LayerList", "nn.ParameterList", "nn.Parameter"}
    containers |= {"nn.ParameterDict"}
    clips = {"nn.ClipGradByGlobalNorm", "nn.ClipGradByNorm", "nn.ClipGradByValue"}
    only_on_gpus = {"nn.SyncBatchNorm", "F.rms_norm"}  # in Paddle; tests/nn covers them
    decoding = {"nn.RNNCellBase", "nn.BeamSearchDecoder", "nn.dynamic_decode"}  # test_decoding.py
    decoding |= {"F.ctc_loss", "nn.CTCLoss"}  # with the other functions of sequences
    assert shared - used == containers | clips | only_on_gpus | decoding


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "self"]


# Bases whose dtype follows the default, and two that take more than Paddle's do.
OWN_ARGUMENTS = ("Layer", "RNNCellBase", "Initializer", "Parameter", "ctc_loss")


def shared_names():
    for path in ("nn", "nn.functional", "nn.initializer", "nn.utils"):
        ours, theirs = eval(f"tracer.{path}"), eval(f"paddle.{path}")
        for name in ours.__all__:
            if callable(getattr(theirs, name, None)) and name not in OWN_ARGUMENTS:
                yield pytest.param(getattr(ours, name), getattr(theirs, name), id=f"{path}.{name}")


@pytest.mark.parametrize(("ours", "theirs"), shared_names())
def test_arguments_and_defaults_are_paddles(ours, theirs):
    if inspect.isclass(ours):
        ours, theirs = ours.__init__, theirs.__init__
    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize(
    "make",
    [
        *("Linear(200, 100)", "Embedding(200, 100)", "Conv1D(40, 80, 5)", "PReLU(3)"),
        *("Conv2D(64, 96, 3, groups=2)", "Conv2DTranspose(32, 64, 3)", "BatchNorm2D(4)"),
        *("LayerNorm(4)", "GroupNorm(2, 4)", "InstanceNorm2D(4)", "LSTM(20, 600)"),
        "TransformerEncoderLayer(128, 2, 200)",
        *(
            f"Conv2D(40, 100, 3, weight_attr=nn.initializer.{initializer})"
            for initializer in [
                *("Constant(2)", "Normal(1, 3)", "Uniform(1, 2)", "TruncatedNormal(std=0.02)"),
                *("TruncatedNormal(1, 2, 0, 3)", "TruncatedNormal(0, 1, 2, 5)", "XavierNormal()"),
                *("XavierUniform(10, 20, 2.0)", "KaimingNormal()", "KaimingUniform()"),
                "KaimingNormal(None, 0.5, 'leaky_relu', 'fan_out')",
            ]
        ),
        "Linear(300, 100, nn.initializer.Orthogonal(2.0))",
        "Conv3D(16, 48, 3)",
        "Linear(50, 400, nn.initializer.KaimingUniform())",
    ],
)
def test_new_weights_are_distributed_like_paddles(make):
    paddle.seed(0), tracer.seed(0)
    theirs, ours = (eval(f"nn.{make}", names(f)).state_dict() for f in (paddle, tracer))
    for name, expected in theirs.items():
        assert ours[name].stop_gradient == expected.stop_gradient
        expected, found = expected.numpy(), ours[name].numpy()
        marks = [0.02, 0.25, 0.5, 0.75, 0.98]
        np.testing.assert_allclose(
            np.quantile(found, marks),
            np.quantile(expected, marks),
            atol=0.12 * expected.std() + 1e-7,
        )
