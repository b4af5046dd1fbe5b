"""`tracer.vision` gives Paddle's pictures, samples, models and results."""

import inspect
import random

import numpy as np
import paddle
import pytest
from oracle import compare
from picture_files import write_cifar, write_folder, write_mnist
from PIL import Image

import tracer

pytestmark = pytest.mark.usefixtures("quick_compiles")
BYTES = np.random.default_rng(0).integers(0, 256, (22, 30, 3), np.uint8)
KINDS = {
    "pillow": lambda framework: Image.fromarray(BYTES),
    "array": lambda framework: BYTES.copy(),
    "tensor": lambda framework: framework.to_tensor(BYTES.transpose(2, 0, 1) / np.float32(255)),
}
# Each with the kinds that Paddle lacks or gets wrong. tests/vision holds arrays to tensors.
TRANSFORMS = {
    **{f"Resize({size})": "" for size in (22, 9, 41, (7, 50))},
    **{f"Resize((13, 47), '{how}')": "" for how in ("nearest", "bicubic")},
    "Resize((9, 13), 'area')": "pillow",
    "Resize((9, 41), 'lanczos')": "tensor",
    "Resize(9, 'hamming')": "array tensor",
    "CenterCrop((7, 9))": "",
    "CenterCrop((25, 9))": "array tensor",
    **{f"Pad((1, 2, 3, 4), 0, '{how}')": "" for how in ("constant", "edge", "reflect")},
    "Pad((3, 1), 0, 'symmetric')": "tensor",
    "Pad(2, (1, 2, 3))": "tensor",
    "RandomCrop(16, 2)": "",
    "RandomCrop((26, 9), pad_if_needed=True)": "",
    "RandomResizedCrop(8)": "",
    "RandomResizedCrop((8, 5), (0.9, 1), (3, 4))": "",
    "RandomHorizontalFlip()": "",
    "RandomVerticalFlip(0.7)": "",
    "RandomRotation(40)": "array",
    "RandomRotation((10, 170), 'bilinear', True)": "array tensor",
    "RandomRotation((10, 170), expand=True)": "array",
    "RandomRotation(90, center=(3, 8), fill=(1, 0, 1))": "array",
    "ColorJitter(0.5, 0.5, 0.5, 0.3)": "array",
    "ColorJitter(0.5)": "",
    "Grayscale()": "",
    "Grayscale(3)": "",
    "RandomErasing(0.8, value=(1, 0, 1))": "",
    "RandomErasing(value='random')": "tensor",
    "ToTensor()": "",
    "ToTensor('HWC')": "",
    "Transpose()": "",
    "Normalize([1, 2, 3], 2.0, 'HWC', True)": "tensor",
    "Normalize(0.5, [1.0, 2.0, 3.0])": "pillow array",
    "Compose([Grayscale(), Normalize([127.5], [127.5])])": "array",
    "Compose([Transpose(), Normalize(127.5, 127.5)])": "tensor",
    "lambda x: hflip(crop(resize(x, 12), 2, 3, 20, 4))": "",
    "lambda x: normalize(to_tensor(x), [0.5] * 3, [0.2] * 3)": "",
}


@pytest.mark.parametrize(
    ("make", "kind"),
    [(make, kind) for make, lacking in TRANSFORMS.items() for kind in KINDS if kind not in lacking],
)
def test_a_transform_gives_paddles_picture_from_the_same_seeds(make, kind):
    def run(framework, seed):
        random.seed(seed), np.random.seed(seed)
        return eval(make, {**vars(framework.vision.transforms)})(KINDS[kind](framework))

    for seed in range(4):
        expected, found = run(paddle, seed), run(tracer, seed)
        assert type(found).__name__ == type(expected).__name__
        expected, found = np.array(expected), np.array(found)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        rounds = kind == "array" and found.dtype == np.uint8  # OpenCV's weights are fixed-point
        np.testing.assert_allclose(found.astype(float), expected, atol=1 if rounds else 2e-4)


def test_data_sets_give_paddles_samples(tmp_path):
    write_folder(tmp_path / "photos")
    calls = [("DatasetFolder", [str(tmp_path / "photos")]), ("ImageFolder", [str(tmp_path)])]
    for backend in (None, "cv2"):
        options = ["test", None, True, backend]
        calls += [("FashionMNIST", [*write_mnist(tmp_path, "t10k", 100), *options])]
        calls += [(f"Cifar{n}", [write_cifar(tmp_path, n), *options]) for n in (10, 100)]
    for name, args in [*calls, ("Cifar10", [write_cifar(tmp_path, 10)])]:
        theirs, ours = (getattr(x.vision.datasets, name)(*args) for x in (paddle, tracer))
        assert len(ours) == len(theirs) > 0
        for i in range(len(ours)):
            assert type(ours[i]) is type(theirs[i])
            for found, expected in zip(ours[i], theirs[i], strict=True):
                assert type(found) is type(expected)
                np.testing.assert_array_equal(np.array(found), np.array(expected), strict=True)


@pytest.mark.filterwarnings("ignore:When training, we now always track")
@pytest.mark.parametrize(
    "make",
    [
        "LeNet()",
        "resnet18(num_classes=3)",
        "ResNet(resnet.BottleneckBlock, 50, 2, 0, False, 4)",
        "vgg16(batch_norm=True, num_classes=0)",
        "mobilenet_v2(scale=0.35)",
    ],
)
def test_a_model_has_paddles_state_and_outputs(make):
    built = []
    for framework in (paddle, tracer):
        with framework.utils.unique_name.guard():
            built.append(eval(make, {**vars(framework.vision.models)}))
    theirs, ours = built
    layouts = [[(k, x.name, list(x.shape)) for k, x in each.state_dict().items()] for each in built]
    assert layouts[0] == layouts[1]
    ours.set_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    shape = (4, 1, 28, 28) if make == "LeNet()" else (4, 3, 48, 48)
    images = np.random.default_rng(0).normal(size=shape).astype("float32")
    for layer in (*theirs.sublayers(), *ours.sublayers()):
        layer.training = type(layer).__name__ != "Dropout"
    expected = theirs(paddle.to_tensor(images)).numpy()
    with tracer.no_grad():
        found = tracer.to_static(ours, full_graph=True)(tracer.to_tensor(images)).numpy()
    np.testing.assert_allclose(found, expected, atol=5e-3 * np.abs(expected[0] - expected[1]).max())


def floats(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def boxes(count, spread):
    """None is under a pixel wide, where the gradient of Paddle's `roi_align` is wrong."""
    corners = floats(count, 2) * spread + 4
    return np.concatenate([corners, corners + np.abs(floats(1, count, 2)[0]) * 8 + 1], 1)


DETECTIONS = {"b": boxes(40, 3), "s": floats(40), "c": np.arange(40) % 3}
REGIONS = {"x": floats(3, 2, 9, 12), "b": boxes(9, 4), "n": np.array([4, 0, 5], "int32")}
WINDOWS = {"x": floats(2, 4, 7, 6), "w": floats(6, 2, 3, 2), "b": floats(6)}
WINDOWS |= {"o": floats(2, 24, 4, 6) * 2, "m": floats(2, 12, 4, 6)}
GEOMETRY = "[2, 1], 1, [1, 2], 2, 2"


@pytest.mark.parametrize(
    ("call", "inputs"),
    [
        ("nms(b), ops.nms(b, 0.1, s)", DETECTIONS),
        ("nms(b, 0.2, s, c, [0, 2]), ops.nms(b, 0.2, s, c, [0, 1, 2], 5)", DETECTIONS),
        ("roi_align(x, b.detach(), n, (2, 3)), ops.RoIAlign(2, 3.0)(x, b.detach(), n)", REGIONS),
        ("roi_align(x, b.detach(), n, 3, 0.5, 2, False)", REGIONS),
        (f"deform_conv2d(x, o, w, b, {GEOMETRY}, m)", WINDOWS),
        (f"deform_conv2d(x, o - o.detach(), w, None, {GEOMETRY})", WINDOWS),
    ],
)
def test_an_op_gives_paddles_values_and_gradients(call, inputs, tmp_path):
    expression = f"ops.{call}".replace("ops.", "P.vision.ops.")
    compare(expression, inputs, tmp_path, gradients="nms" not in call)


@pytest.mark.parametrize("part", ["datasets", "models", "ops", "transforms"])
def test_arguments_and_defaults_are_paddles(part):
    def parameters(item):
        found = inspect.signature(item.__init__ if inspect.isclass(item) else item).parameters
        return [(p.name, p.kind, p.default) for p in found.values()]

    ours, theirs = getattr(tracer.vision, part), getattr(paddle.vision, part)
    for name in ours.__all__:
        twin = getattr(theirs, name, None) or getattr(theirs.functional, name)
        assert parameters(getattr(ours, name)) == parameters(twin), name
