"""The ops of detectors, against plain loops, and as whole Programs for any number of boxes."""

import itertools
import math

import jax
import numpy as np
import pytest
from counting import compiles

import tracer
import tracer.nn.functional as F
from tracer import nn, to_tensor
from tracer.static import InputSpec
from tracer.vision import ops


@pytest.fixture(autouse=True)
def quick_compiles():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def random_boxes(rng, count):
    corners = rng.uniform(-3, 10, (count, 2))
    return np.hstack([corners, corners + rng.exponential(5, (count, 2))]).astype("float32")


def greedy(boxes, threshold, scores, kinds):
    def overlap(a, b):
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
        return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)

    kept = []
    for i in np.argsort(-scores, kind="stable").tolist():
        if all(kinds[i] != kinds[j] or overlap(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return kept


def test_nms_is_greedy_for_any_number_of_boxes_in_a_few_compiles():
    def both(boxes, scores, kinds):
        return ops.nms(boxes, 0.1, scores), ops.nms(boxes, 0.2, scores, kinds, [0, 2], top_k=6)

    static, rng = tracer.to_static(both, full_graph=True), np.random.default_rng(0)
    for count in [*range(17, 29), 0]:
        boxes, kinds = random_boxes(rng, count), rng.integers(0, 3, count)
        scores = rng.integers(0, 9, count).astype("float32")  # with ties
        by_kind = [i for i in greedy(boxes, 0.2, scores, kinds) if kinds[i] != 1]
        for function in (both, static) if count in (0, 17) else [static]:
            found = [x.tolist() for x in function(*map(to_tensor, (boxes, scores, kinds)))]
            assert found == [greedy(boxes, 0.1, scores, kinds * 0), by_kind[:6]]
    assert len(static.explain().events) <= 4


def bin_weights(low, high, bins, size):
    """[bins, size]: RoIAlign along one axis, sample by sample."""
    width, weights = (high - low) / bins, np.zeros((bins, size))
    count = math.ceil(width)
    for i, k in itertools.product(range(bins), range(count)):
        place = low - 0.5 + (i + (k + 0.5) / count) * width
        if -1 <= place <= size:
            weights[i] += (1 - abs(np.arange(size) - np.clip(place, 0, size - 1))).clip(0) / count
    return weights


def test_roi_align_and_two_of_its_derivatives_match_a_loop():
    rng = np.random.default_rng(0)
    odd = [[2, 2, 2.3, 2.4], [5, 5, 5, 9], [6, 6, 1, 1], [-90, -70.3, 201, 150], [50, 50, 60, 60]]
    boxes, image = np.vstack([random_boxes(rng, 4), odd]), np.repeat([0, 2], [3, 6])
    rows = np.array([bin_weights(box[1], box[3], 2, 7) for box in boxes])
    columns = np.array([bin_weights(box[0], box[2], 3, 9) for box in boxes])
    matrix = np.einsum("rn,rih,rjw->rijnhw", np.eye(3)[image], rows, columns)
    x = to_tensor(rng.normal(size=(3, 2, 7, 9)), stop_gradient=False)
    seed = to_tensor(rng.normal(size=(9, 2, 2, 3)), stop_gradient=False)

    y = ops.roi_align(x, to_tensor(boxes), to_tensor([3, 0, 6]), (2, 3))
    (gradient,) = tracer.grad(y, x, seed, create_graph=True)
    (again,) = tracer.grad(gradient, seed, x.detach())

    for found in (y, again):
        np.testing.assert_allclose(found, np.einsum("rijnhw,nchw->rcij", matrix, x), atol=1e-12)
    np.testing.assert_allclose(gradient, np.einsum("rijnhw,rcij->nchw", matrix, seed), atol=1e-12)


def test_a_wild_box_ends_and_spoils_only_its_own_row():
    boxes = [[0, 0, 1e12, 1e12], [0, 0, math.inf, 3], [math.nan, 0, 3, 3], [1, 1, 3, 3]]
    y = ops.roi_align(tracer.ones([1, 1, 5, 5]), to_tensor(boxes), to_tensor([4]), 1).flatten()
    np.testing.assert_allclose(y, [0, math.nan, math.nan, 1], atol=1e-6)


def test_whole_offsets_move_a_convolution():
    tracer.seed(0)
    layer, x = ops.DeformConv2D(4, 6, 3, padding=1, groups=2), tracer.randn([2, 4, 6, 5])
    down = tracer.tile(to_tensor([1.0, 0.0]).reshape([1, 2, 1, 1]), [2, 9, 6, 5])
    expected = F.conv2d(x, layer.weight, layer.bias, padding=[0, 2, 1, 1], groups=2)
    found = layer(x, down, tracer.full([2, 9, 6, 5], 0.5))
    np.testing.assert_allclose(found * 2, expected, atol=1e-5)


class Detector(nn.Layer):
    def __init__(self):
        super().__init__()
        self.offsets, self.conv = nn.Conv2D(2, 18, 3), ops.DeformConv2D(2, 3, 3)
        self.align, self.head = ops.RoIAlign(2), nn.Linear(12, 1)

    def forward(self, image, boxes, scores):
        boxes, scores = boxes[scores > 0], scores[scores > 0]
        boxes = boxes[ops.nms(boxes, 0.3, scores)]
        features = self.conv(image, self.offsets(image))
        pooled = self.align(features, boxes, tracer.shape(boxes)[:1])
        return boxes, self.head(pooled.flatten(1))


def scenes(counts):
    rng = np.random.default_rng(1)
    for count in counts:
        image, scores = (rng.normal(size=x).astype("float32") for x in ([1, 2, 12, 12], count))
        yield [to_tensor(x) for x in (image, random_boxes(rng, count), scores - (count == 5) * 9)]


@pytest.mark.slow
def test_a_detector_trains_as_one_program_for_changing_boxes():
    tracer.seed(0)
    model = Detector()

    def gradients(*scene):
        return tracer.grad(model(*scene)[1].square().sum(), model.parameters())

    static = tracer.to_static(gradients, full_graph=True, dynamic=True)
    with compiles() as seen:
        found = [static(*scene) for scene in scenes(range(17, 25))]
    assert len(seen) <= 3
    for ours, expected in zip(found[0], gradients(*next(scenes([17]))), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_detector_is_saved_with_its_nms(tmp_path):
    tracer.seed(0)
    model = Detector().eval()
    specs = [InputSpec([1, 2, 12, 12]), InputSpec([None, 4]), InputSpec([None])]
    tracer.jit.save(model, tmp_path / "detector", specs)
    loaded, counts = tracer.jit.load(tmp_path / "detector"), []
    with tracer.no_grad():
        for scene in scenes([17, 5]):
            for found, expected in zip(loaded(*scene), model(*scene), strict=True):
                np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
            counts.append(len(found))
    assert counts[0] > 1 and counts[1] == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, b: ops.nms(b[:, :3]), r"boxes must be \[count, 4\]"),
        (lambda x, b: ops.nms(b, 0.3, b[0]), "one number for each box"),
        (lambda x, b: ops.nms(b, top_k=-1), "top_k must be at least 0"),
        (lambda x, b: ops.roi_align(x, b, to_tensor([2]), 2), "add up to all of them"),
        (lambda x, b: ops.roi_align(x, b, to_tensor([2, 1]), 2), "one integer for each image"),
        (lambda x, b: ops.deform_conv2d(x, x, x), r"offset must have the shape \[1, 32, 1, 1\]"),
    ],
)
def test_a_mistake_is_refused_eagerly_and_in_a_trace(call, message):
    for function in (call, tracer.to_static(call)):
        with pytest.raises(ValueError, match=message):
            function(tracer.ones([1, 2, 4, 4]), tracer.ones([3, 4]))
