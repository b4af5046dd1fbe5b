"""What the comparison with Paddle leaves open: true gradients, views, and saving at any size."""

import numpy as np
import pytest
import scipy.linalg

import tracer
from tracer import distribution as D
from tracer import fft, linalg, signal
from tracer.static import InputSpec

T = tracer.to_tensor

# Paddle has no gradient for these, or a wrong one. `x` is [2, 3, 3].
DIFFERENTIABLE = {
    "unfold": lambda x: x.flatten().unfold(0, 5, 2),
    "eig": lambda x: linalg.eig(x)[1].abs() * linalg.eigvals(x).abs()[:, None],
    "eigvalsh": lambda x: linalg.eigvalsh(x + x.mT),
    "lstsq": lambda x: linalg.lstsq(x[..., :2], x[..., 2:])[0],
    "diag_embed": lambda x: tracer.diag_embed(x, -1, 2, 0),
    "StudentT": lambda x: (d := D.StudentT(x[0].exp(), x[1], 2.0)).entropy() + d.log_prob(x),
    "Multinomial": lambda x: D.Multinomial(3, x.exp()).entropy(),
    "MultivariateNormal": lambda x: D.MultivariateNormal(x[:, 0], None, x @ x.mT).log_prob(x[0, 1]),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_the_gradient_agrees_with_finite_differences(name):
    rng, function = np.random.default_rng(0), DIFFERENTIABLE[name]
    at, direction = rng.normal(size=(2, 2, 3, 3))
    x = T(at, stop_gradient=False)
    result = function(x)
    weights = rng.normal(size=result.shape)
    result.backward(T(weights))
    ahead, behind = (function(T(at + step * direction)).numpy() for step in (1e-6, -1e-6))
    expected = ((ahead - behind) / 2e-6 * weights).sum()
    assert (x.grad.numpy() * direction).sum() == pytest.approx(expected, rel=1e-5)


def test_matrix_exp_is_exact_at_every_norm():
    turn = np.array([[-0.1, 1], [-1, 0]])
    x = np.stack([turn * scale for scale in (0, 1e-3, 1, 7, 15)] + [np.diag([-1e7, 0])])
    for dtype, tolerance in ("float32", 3e-6), ("float64", 1e-13):
        found = linalg.matrix_exp(T(x, dtype))
        np.testing.assert_allclose(found, scipy.linalg.expm(x), atol=tolerance)


windows = np.lib.stride_tricks.sliding_window_view
# With NumPy's view of the same elements. `x` is [3, 4].
VIEWS = {
    "narrow": (lambda x: x.narrow(1, 1, 2), lambda x: x[:, 1:3]),
    "tensor_split": (lambda x: x.tensor_split([1])[1], lambda x: x[1:]),
    "atleast_3d": (tracer.atleast_3d, np.atleast_3d),
    "swapaxes": (lambda x: x.swapaxes(0, 1), np.transpose),
    "view_as": (lambda x: x.view_as(x.T), lambda x: x.reshape(4, 3)),
    "unfold": (lambda x: x.unfold(0, 1, 2), lambda x: windows(x, 1, 0, writeable=True)[::2]),
    "bytes": (lambda x: x.view("int16"), lambda x: x.view("int16")),
    "as_complex": (lambda x: x.view(6, 2).as_complex(), lambda x: x.reshape(-1).view("complex64")),
    "as_real": (lambda x: x.view(6, 2).as_complex().as_real(), lambda x: x.reshape(6, 2)),
}


@pytest.mark.parametrize("wrap", [lambda f: f, tracer.to_static], ids=["eager", "static"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_write_to_a_view_or_its_base_shows_in_the_other(name, wrap):
    def write(x, make):
        view = make(x)
        view[1] = 7
        x[2] = -x[2]
        return view

    array = np.arange(12, dtype="float32").reshape(3, 4)
    x = T(array)
    found, expected = wrap(write)(x, VIEWS[name][0]), write(array, VIEWS[name][1])
    x[0], array[0] = 3.0, 3.0
    np.testing.assert_array_equal(x, array)
    np.testing.assert_array_equal(found, expected)


def test_frames_that_overlap_follow_their_base_and_refuse_a_write():
    x = tracer.arange(4)
    frames = x.unfold(0, 2, 1)
    x[1] = 9
    with pytest.raises(ValueError, match="overlap"):
        frames[0] = 0
    assert frames.tolist() == [[0, 9], [9, 2], [2, 3]]


# `x` is [None, 4].
SAVED = {
    "spectra": lambda x: [fft.irfft2(fft.fftshift(fft.rfft2(x))), fft.fftfreq(x.shape[0])],
    "stft": lambda x: [signal.istft(signal.stft(x.T, 4), 4, length=x.shape[0]), fft.fft(x, 8, 0)],
    "parts": lambda x: [x.narrow(0, -2, 1), tracer.crop(x, [-1, 2], [1, 1]), *x.tensor_split(3)],
    "picks": lambda x: [x.take(x.argmax(1), "wrap"), x.unfold(0, 2, 2), x.view("int16")],
    "scatters": lambda x: [x.select_scatter(x[0], 0, 1), x.slice_scatter(x[0], 0, 0, 2, 1)],
    "arranged": lambda x: [x.rot90(), x.kron(x), x[:, 0].diag_embed(1), tracer.block_diag([x, x])],
    "pairs": lambda x: [tracer.cartesian_prod([x[:, 0], x[0]]), tracer.tril_indices(x.shape[0], 3)],
    "ranks": lambda x: [x.log().nanmedian(0), x.log().nanmean(0), *x.round().mode(0), *x.cummin(0)],
    "sums": lambda x: [x.trapezoid(axis=0), x.corrcoef(False), x.inner(x), x.long().gcd(6)],
    "matrices": lambda x: [x.lstsq(x)[0], linalg.matrix_rank(x), linalg.matrix_exp(x @ x.T / 9)],
    "factors": lambda x: [*x.lu(), linalg.multi_dot([x, x.T, x]), x.cond(), x.cov()],
    "densities": lambda x: [
        D.MultivariateNormal(x, tracer.eye(4)).log_prob(x * 2),
        D.TanhTransform()(D.Laplace(x, 1.0)).log_prob(x.tanh()),
        D.Dirichlet(x.exp()).rsample().sum(1),
        D.LogNormal(x, 1.0).rsample() * D.Poisson(x.exp()).sample() * 0,
    ],
}


@pytest.mark.exhaustive(drawn=3)
@pytest.mark.parametrize("name", SAVED)
def test_it_can_be_saved_with_a_free_size(name, tmp_path):
    tracer.jit.save(SAVED[name], tmp_path / "f", [InputSpec([None, 4])])
    loaded = tracer.jit.load(tmp_path / "f")
    for rows in (7, 5, 6, 1) if name == "factors" else (7, 5, 6):
        x = T(np.random.default_rng(rows).normal(size=(rows, 4)), "float32")
        for found, expected in zip(loaded(x), SAVED[name](x), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-4, strict=True)


def test_a_numpy_integer_is_a_size_and_not_a_dtype():
    assert tracer.ones([3, 4]).view(np.int64(12)).shape == [12]
