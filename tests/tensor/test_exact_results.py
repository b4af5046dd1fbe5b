"""A result that IEEE arithmetic gives exactly is exact: eagerly, compiled and at free sizes."""

import numpy as np
import pytest

import tracer as T
import tracer.nn.functional as F
from tracer import Ragged, geometric
from tracer.static import InputSpec

# For these n, n * (1 / n) is not 1 in float32.
SIZES = [41, 47, 55, 61]


def check(function, inputs, expected):
    """`function` of each input is `expected` of its array, bit for bit."""
    compiled = T.to_static(function, full_graph=True)
    for array in inputs:
        for run in (function, compiled):
            found = run(T.to_tensor(array)).numpy()
            np.testing.assert_array_equal(found, np.broadcast_to(expected(array), found.shape))


def image(x):
    return x.T.reshape([1, 2, -1, 1])


OF_ONES = {
    "mean": lambda x: x.mean() * x.mean(0),
    "std": lambda x: x.std(0) + x.var() + 1,
    "loss": lambda x: F.l1_loss(x, x * 2) * F.mse_loss(x, x * 2),
    "normalize": lambda x: F.normalize(x.sum(0).reshape([2, 1]).tile([1, 3]), float("inf")),
    "norms": lambda x: F.instance_norm(image(x) * 1024) + 1,
    "batch_norm": lambda x: F.batch_norm(x * 1024, x[0] * 0, x[0] * 1, training=True) + 1,
    "adaptive": lambda x: F.adaptive_avg_pool2d(image(x), 1),
    "pool": lambda x: F.avg_pool2d(image(x), (41, 1), 1),
    "accuracy": lambda x: T.metric.accuracy(x, x.argmax(1, keepdim=True)),
    "scatter": lambda x: T.put_along_axis(x[:1], x.long() * 0, x, 0, "mean", False, False),
    "hardswish": lambda x: F.hardswish(x.cumsum(0) + 2) / (x.cumsum(0) + 2),
}


@pytest.mark.exhaustive(drawn=6)
@pytest.mark.parametrize("function", OF_ONES.values(), ids=OF_ONES)
def test_the_mean_of_ones_is_one(function, each_engine):
    check(function, [np.ones((n, 2), "float32") for n in SIZES], lambda _: 1)


def test_means_of_sequences_and_segments_are_exact(each_engine):
    rows = T.ones([41, 3])
    ragged, ids = Ragged.from_lengths(rows, [41]), T.zeros([41], "int64")
    with T.no_grad():
        means = [ragged.mean(0), F.sequence_pool(ragged, "average"), ragged.std(0) + 1]
        means.append(geometric.send_u_recv(rows, ids, ids, "mean", out_size=1))
        means.append(F.layer_norm(rows.T * 1024, 41) + 1)
    assert {x for mean in means for x in mean.flatten().tolist()} == {1}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_logarithm_of_a_power_is_whole(dtype, each_engine):
    twos, tens = np.arange(-126, 128), np.arange(-37, 39 if dtype == "float32" else 23)
    check(lambda x: T.log2(x), [(2.0**twos).astype(dtype)], lambda _: twos)
    check(lambda x: T.log10(x), [np.array([f"1e{n}" for n in tens], dtype)], lambda _: tens)


def test_logarithms_keep_their_edges_and_their_slope(each_engine):
    values = np.array([0, -1, np.inf, np.nan, 3e38, 1.0001, 0.3], "float32")
    x = T.to_tensor(values, stop_gradient=False)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(T.log10(x).numpy(), np.log10(values), 1e-6)
        np.testing.assert_allclose(T.log2(x).numpy(), np.log2(values), 1e-6)
    np.testing.assert_allclose(T.grad(T.log2(x), x)[0][-2:], 1 / values[-2:] / np.log(2), 1e-6)


def test_rounding_to_decimals_gives_the_nearest_float(each_engine):
    cents = np.arange(2000)
    check(
        lambda x: x.round(2), [np.float32(cents / 100 + 0.001)], lambda _: np.float32(cents / 100)
    )
    check(lambda x: x.round(2), [np.float32([3e38, np.inf])], lambda x: x)


@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_whole_steps_of_linspace_are_whole(dtype, each_engine):
    check(
        lambda x: T.linspace(0, (x.shape[0] - 1) * 7, x.shape[0], dtype),
        [np.zeros(n) for n in (8, 42, 48, 5001)],
        lambda x: np.arange(len(x)) * 7,
    )
    assert T.linspace(0, 10, 7, dtype)[3].item() == 5
    assert T.linspace(2, 9, 1, dtype).tolist() == [2]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_arange_stops_short_of_its_end(dtype):
    for step in (0.1, -0.3, 1 / 49, 0.01):
        for start in (0, 0.1, -0.7, 1.3):
            for count in (3, 7, 49):
                found = T.arange(start, start + count * step, step, dtype).numpy()
                np.testing.assert_allclose(found, start + step * np.arange(count), 0, 1e-6)
    assert T.arange(0.1, 0.4, 0.1, dtype).shape == [3]
    assert T.arange(0, 1 + 1e-6, 0.1, dtype).shape == [11]


def test_each_whole_number_falls_in_its_own_bin(each_engine):
    for n in SIZES[:2]:
        check(lambda x, n=n: T.histogram(x, n, 0, n), [np.arange(n, dtype="float32")], lambda _: 1)


@pytest.mark.parametrize("options", [{"size": [41]}, {"size": [98]}, {"scale_factor": 1.25}])
def test_nearest_resizing_picks_the_same_pixels_at_every_size(options, tmp_path):
    def resize(x):
        return F.interpolate(x, **options)

    T.jit.save(T.to_static(resize), str(tmp_path / "resize"), [InputSpec([1, 1, None])])
    runs = [resize, T.to_static(resize), T.jit.load(str(tmp_path / "resize"))]
    for n in (3, 14, 41, 49, 82, 123):
        x = T.arange(n, dtype="float32").reshape([1, 1, n])
        count = options["size"][0] if "size" in options else int(n * 1.25)
        ratio = n / count if "size" in options or count == n else 0.8
        expected = (np.arange(count, dtype="float32") * np.float32(ratio)).astype(int)
        for run in runs:
            np.testing.assert_array_equal(run(x).flatten(), expected)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_resizing_keeps_a_flat_image_of_bytes(mode, each_engine):
    resized = F.interpolate(T.full([1, 1, 5, 7], 200, "uint8"), [13, 11], mode=mode)
    assert set(resized.flatten().tolist()) == {200}


def test_the_mean_of_no_integers_is_the_least_integer(each_engine):
    arrays = [np.array(x) for x in ([3, 5], [3, 20, 13], [1, 2, 3, 4])]
    check(lambda x: x[x > 9].mean(), arrays, lambda x: 16 if x.max() > 9 else -(2**63))
    assert T.zeros([0, 2], "int32").mean(0).tolist() == [-(2**31)] * 2


def test_a_shift_or_an_offset_keeps_its_64_bits():
    grid, large = np.arange(21.0).reshape(3, 7), 2**32 + 1
    check(lambda x: x.roll(large), [grid], lambda x: np.roll(x, large))
    check(lambda x: x.roll([large, -large], [0, 1]), [grid], lambda x: np.roll(x, [2, -5], [0, 1]))
    check(lambda x: x.clone().fill_diagonal_(-1, offset=large), [grid], lambda x: x)
