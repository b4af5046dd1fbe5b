"""Arrays and tensors are transformed alike, as Pillow would, and with no compile."""

import random
import warnings

import numpy as np
import pytest
from counting import compiles
from picture_files import noise, write_folder
from PIL import Image

import tracer
from tracer.vision import datasets
from tracer.vision import transforms as T

BYTES = noise(10, 13, 3)
FLOATS = BYTES.transpose(2, 0, 1) / np.float32(255)
FUNCTIONS = {
    "resize": lambda x: T.resize(x, (7, 20), "bicubic"),
    "pad": lambda x: T.pad(T.pad(x, (1, 2), 1), (2, 0, 1, 3), padding_mode="symmetric"),
    "crop": lambda x: T.vflip(T.hflip(T.center_crop(x, (12, 5)))),
    "rotate": lambda x: T.rotate(x, 25, "bilinear", True, (2, 3), (1, 0, 1)),
    "colour": lambda x: T.adjust_hue(T.adjust_saturation(T.adjust_contrast(x, 0.7), 0.5), 0.2),
    "grey": lambda x: T.adjust_brightness(T.to_grayscale(x, 3), 0.9),
    "erase": lambda x: T.erase(x, 1, 2, 3, 4, 0.5),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_arrays_tensors_batches_and_traces_agree(name):
    function = FUNCTIONS[name]
    expected = function(FLOATS.transpose(1, 2, 0)).transpose(2, 0, 1)
    batch = tracer.to_tensor(np.stack([FLOATS / 2, FLOATS]))
    for found in [
        function(batch[1]),
        function(batch)[1],
        function(tracer.to_tensor(FLOATS, stop_gradient=False)),
        tracer.to_static(function, full_graph=True)(batch)[1],
    ]:
        assert found.dtype == tracer.float32
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)


def test_integers_are_normalised_in_float32_eagerly_too():
    assert T.Normalize(1, 2)(tracer.ones([3, 2, 2], "int64")).dtype == tracer.float32


def test_a_gradient_flows_through_a_chain_of_transforms():
    chain = T.Compose([T.Resize(6), T.Pad(1), T.CenterCrop(7), T.Normalize(0.0, [1, 2, 3])])
    x = tracer.to_tensor(FLOATS, stop_gradient=False)
    total = tracer.to_static(chain, full_graph=True)(x).sum()
    total.backward()
    np.testing.assert_allclose((x.grad * x).sum().item(), total.item(), rtol=1e-5)  # it is linear
    np.testing.assert_allclose(chain(x.detach()).sum().item(), total.item(), rtol=1e-5)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("function", "tolerance"),
    [
        (lambda x: T.rotate(x, 31, expand=True, center=(2, 3), fill=200), 0),
        (lambda x: T.rotate(x, 90, expand=True), 0),
        (lambda x: T.center_crop(T.rotate(x, -12, "bilinear"), 6), 1),
        (lambda x: T.center_crop(T.pad(x, (1, 0), 255), (13, 16)), 0),
        (lambda x: T.erase(T.pad(x, 2, padding_mode="reflect"), 1, 2, 3, 4, 9), 0),
        (lambda x: T.adjust_contrast(x, 1.4), 1),
        (lambda x: T.adjust_saturation(x, 1.4), 1),
        (lambda x: T.adjust_hue(x, -0.2), 8),  # Pillow has 256 hues
    ],
)
def test_bytes_are_transformed_as_pillow_does(function, tolerance, mode):
    image = Image.fromarray(BYTES).convert(mode)
    expected, found = np.array(function(image)), function(np.array(image))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.astype(int), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("mode", ["P", "1", "RGBA", "F", "I;16"])
def test_a_pillow_image_keeps_its_mode_and_colours(mode):
    image = Image.fromarray(BYTES).convert("L" if mode == "I;16" else "RGB").convert(mode)
    for how in ("constant", "edge"):
        back = T.center_crop(T.pad(image, 2, 1, how), (10, 13))
        assert back.mode == mode
        np.testing.assert_array_equal(back.convert("RGB"), image.convert("RGB"))
    assert T.to_tensor(image).shape == [len(image.getbands()), 10, 13]


@pytest.mark.parametrize("kind", [np.array, Image.fromarray, T.to_tensor])
def test_only_inplace_changes_the_picture(kind):
    picture = kind(BYTES)
    T.erase(
        T.crop(picture, 0, 0, 5, 5) if kind is T.to_tensor else T.hflip(picture),
        0,
        0,
        2,
        2,
        0,
        True,
    )
    T.RandomErasing(1.0)(picture)
    np.testing.assert_array_equal(picture, kind(BYTES))
    assert T.erase(picture, 0, 0, 10, 13, 0, inplace=True) is picture
    assert not np.array(picture).any()


def augmentation():
    geometry = [T.RandomRotation(20), T.RandomCrop(230, 4, True), T.RandomResizedCrop(200)]
    colours = [T.ColorJitter(0.3, 0.3, 0.3, 0.1), T.Normalize(0.5, 0.2), T.RandomErasing(1.0)]
    return T.Compose([T.ToTensor(), *geometry, T.RandomHorizontalFlip(), *colours])


def test_large_tensors_compile_nothing():
    with compiles() as seen:
        shapes = [augmentation()(noise(size, 250, 3)).shape for size in (220, 260)]
    assert shapes == [[3, 200, 200]] * 2 and not seen


def test_workers_transform_tensors_and_repeat_from_a_seed(tmp_path):
    write_folder(tmp_path)
    photos = datasets.DatasetFolder(tmp_path, transform=augmentation())

    def epoch():
        tracer.seed(0), random.seed(0), np.random.seed(0)
        with warnings.catch_warnings(action="error"):  # a loader warns if it gives its workers up
            return [x.numpy() for x, _ in tracer.io.DataLoader(photos, batch_size=3, num_workers=2)]

    np.testing.assert_array_equal(epoch(), epoch())


def test_a_subclass_shares_one_draw_between_its_keys():
    class Shift(T.BaseTransform):
        def _get_params(self, inputs):
            return random.random()

        def _apply_image(self, image):
            return image + self.params

        _apply_boxes = _apply_image

    image, boxes, label = Shift(["image", "boxes"])((0.0, 0.0, "cat"))
    assert image == boxes > 0 and label == "cat"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.Resize(4)("cat.png"), "A picture is.*This is a str"),
        (lambda: T.Resize(0)(BYTES), "size must be an integer of at least 1"),
        (lambda: T.Resize(4, "hamming")(BYTES), "interpolation must be one of"),
        (lambda: T.Resize(4, keys=["image", "boxes"]), "no _apply_boxes"),
        (lambda: T.Normalize()(Image.fromarray(BYTES)), "10 channels.*ToTensor or Transpose"),
        (lambda: T.Normalize(0, 0)(FLOATS), "std must not be 0"),
        (lambda: T.RandomCrop(11)(BYTES), "too small.*pad_if_needed"),
        (lambda: T.Pad(1, "red")(BYTES), "fill must be a number"),
        (lambda: T.ColorJitter(hue=0.6), r"hue must be.*0\.5"),
        (lambda: T.ColorJitter(-0.1), "brightness must be"),
        (lambda: T.ColorJitter(0.1)(BYTES * 1.0), "Divide this array by 255"),
        (lambda: T.Grayscale()(FLOATS), "1 or 3 channels, not 13"),
    ],
)
def test_a_mistake_is_named_with_the_users_line(call, message):
    with pytest.raises((TypeError, ValueError, NotImplementedError), match=message) as caught:
        call()
    assert __file__ in str(caught.value)
