"""Paddle's own model files run unchanged on tracer, and give Paddle's outputs."""

import ast
import builtins
import functools
import importlib
import inspect
import sys
import types
from pathlib import Path

import numpy as np
import paddle
import pytest

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
VISION = Path(paddle.vision.__file__).parent
# What the files import besides the public API. The test never asks for pretrained weights.
STAND_INS = {
    "paddle.base.param_attr": tracer,
    "paddle.utils.download": types.SimpleNamespace(get_weights_path_from_url=None),
}


def redirected_import(name, globals=None, locals=None, fromlist=(), level=0):
    if level:
        return vision_ops() if name == "ops" else load(name)
    if name in STAND_INS:
        return STAND_INS[name]
    if name.partition(".")[0] == "paddle":
        module = importlib.import_module(name.replace("paddle", "tracer", 1))
        return module if fromlist else tracer
    return builtins.__import__(name, globals, locals, fromlist, level)


def run_module(path, source, **names):
    module = sys.modules[f"on_tracer_{path.stem}"] = types.ModuleType(f"on_tracer_{path.stem}")
    hooked = {**vars(builtins), "__import__": redirected_import}
    vars(module).update(names, __file__=str(path), __builtins__=hooked)
    exec(compile(source, str(path), "exec"), vars(module))
    return module


@functools.cache
def load(name):
    path = VISION / "models" / f"{name}.py"
    return run_module(path, path.read_text())


@functools.cache
def vision_ops():
    """The one class of `vision/ops.py` that the models use. The rest wraps Paddle's C++."""
    path = VISION / "ops.py"
    tree = ast.parse(path.read_text())
    tree.body = [
        node
        for node in tree.body
        if getattr(node, "module", None) == "__future__"
        or getattr(node, "name", None) == "ConvNormActivation"
    ]
    return run_module(path, tree, **{name: getattr(tracer.nn, name) for name in tracer.nn.__all__})


MODELS = [
    ("alexnet", "alexnet", 224),
    ("densenet", "densenet121", 64),
    ("googlenet", "googlenet", 224),
    ("inceptionv3", "inception_v3", 107),
    ("lenet", "LeNet", 28),
    ("mobilenetv1", "mobilenet_v1", 64),
    ("mobilenetv2", "mobilenet_v2", 64),
    ("mobilenetv3", "mobilenet_v3_small", 64),
    ("resnet", "resnext50_32x4d", 64),
    ("shufflenetv2", "shufflenet_v2_swish", 64),
    ("squeezenet", "squeezenet1_1", 64),
    ("vgg", "vgg11", 32),
]


def test_every_family_is_listed():
    assert [name for name, *_ in MODELS] == sorted(
        path.stem for path in (VISION / "models").glob("[a-z]*.py")
    )


def settle_statistics(model, images):
    """Give batch norm real statistics. With the initial ones, deep outputs ignore the input."""
    for layer in model.sublayers():
        if isinstance(layer, (paddle.nn.BatchNorm, paddle.nn.BatchNorm2D)):
            layer._momentum = 0.0
    model(images)


@pytest.mark.filterwarnings("ignore:When training, we now always track")
@pytest.mark.parametrize(("family", "maker", "size"), MODELS)
def test_outputs_are_paddles(family, maker, size):
    paddle.seed(0)
    shape = (6, 1 if family == "lenet" else 3, size, size)
    images = np.random.default_rng(0).normal(size=shape).astype("float32")
    theirs, ours = getattr(paddle.vision.models, maker)(), getattr(load(family), maker)()
    with paddle.no_grad():
        settle_statistics(theirs, paddle.to_tensor(images))
        theirs.eval()
        images = images[:2]  # statistics of so few would magnify rounding in the last layers
        expected = theirs(paddle.to_tensor(images))
    state = {name: tensor.numpy() for name, tensor in theirs.state_dict().items()}
    assert list(ours.state_dict()) == list(state)
    assert inspect.getfile(ours.forward) == inspect.getfile(type(theirs).forward)
    ours.set_state_dict(state)

    with tracer.no_grad():
        found = tracer.to_static(ours.eval(), full_graph=True)(tracer.to_tensor(images))

    pairs = zip(found, expected, strict=True) if family == "googlenet" else [(found, expected)]
    for actual, wanted in pairs:
        between_images = np.abs(wanted.numpy()[0] - wanted.numpy()[1]).max()
        assert between_images > 0
        np.testing.assert_allclose(
            actual.numpy(), wanted.numpy(), rtol=0, atol=5e-3 * between_images
        )
