"""Draws and densities against SciPy."""

import numpy as np
import pytest
from scipy import stats

import tracer
from tracer import distribution as D

T = tracer.to_tensor
DRAWS = 4000


def f64(*values):
    return [T(value, "float64") for value in values]


CONTINUOUS = {
    "Beta": (lambda: D.Beta(*f64(0.3, 2.0)), stats.beta(0.3, 2)),
    "Gamma": (lambda: D.Gamma(*f64(0.4, 3.0)), stats.gamma(0.4, scale=1 / 3)),
    "Exponential": (lambda: D.Exponential(*f64(3.0)), stats.expon(scale=1 / 3)),
    "Laplace": (lambda: D.Laplace(*f64(1.0, 2.0)), stats.laplace(1, 2)),
    "Gumbel": (lambda: D.Gumbel(*f64(1.0, 2.0)), stats.gumbel_r(1, 2)),
    "LogNormal": (lambda: D.LogNormal(*f64(1.0, 0.5)), stats.lognorm(0.5, scale=np.e)),
    "StudentT": (lambda: D.StudentT(*f64(2.5, 1.0, 2.0)), stats.t(2.5, 1, 2)),
}


@pytest.fixture(autouse=True)
def seeded():
    tracer.seed(0)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_draws_follow_the_density(name):
    make, expected = CONTINUOUS[name]
    ours = make()
    drawn = ours.sample([DRAWS]).numpy()
    assert stats.kstest(drawn, expected.cdf).pvalue > 1e-3
    np.testing.assert_allclose(ours.log_prob(T(drawn[:5])), expected.logpdf(drawn[:5]), 1e-9)
    found = ours.mean, ours.variance, ours.entropy()
    np.testing.assert_allclose(found, [expected.mean(), expected.var(), expected.entropy()], 1e-9)


@pytest.mark.slow
def test_poisson_draws_and_entropy_hold_at_any_rate():
    rates = np.array([0, 0.5, 11, 13, 300, 2e4, 1e7], "float32")
    drawn = D.Poisson(T(rates)).sample([DRAWS]).numpy().astype("float64")
    assert (drawn == drawn.round()).all()
    assert (abs(drawn.mean(0) - rates) <= 4 * np.sqrt(rates / DRAWS)).all()
    np.testing.assert_allclose(drawn.var(0), rates, 0.1)
    expected = [0, *[stats.poisson(float(rate)).entropy() for rate in rates[1:5]]]
    np.testing.assert_allclose(D.Poisson(T(rates[:5])).entropy(), expected, 3e-5, 1e-6)
    with pytest.raises(ValueError, match="rate is negative"):
        tracer.poisson(T(-rates))


@pytest.mark.parametrize("given", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_a_normal_vector_has_its_covariance(given):
    loc, covariance = np.array([1.0, -2]), np.array([[2, -0.9], [-0.9, 1]])
    form = {"precision_matrix": np.linalg.inv, "scale_tril": np.linalg.cholesky}.get(given, np.copy)
    ours = D.MultivariateNormal(T(loc), **{given: T(form(covariance))})
    drawn = ours.sample([DRAWS]).numpy()
    np.testing.assert_allclose(np.cov(drawn.T), covariance, atol=0.15)
    expected = stats.multivariate_normal(loc, covariance).logpdf(drawn)
    np.testing.assert_allclose(ours.log_prob(T(drawn)), expected)


def test_counts_of_classes_add_up_and_have_their_means():
    ours = D.Multinomial(5, T([[0.0, 1, 3], [2, 1, 1]]))
    drawn = ours.sample([DRAWS]).numpy()
    assert (drawn.sum(-1) == 5).all() and not drawn[:, 0, 0].any()
    np.testing.assert_allclose(drawn.mean(0), ours.mean, atol=0.08)
    np.testing.assert_allclose(ours.entropy()[0], stats.binom(5, 0.25).entropy(), 1e-5)


@pytest.mark.slow
def test_gradients_of_draws_are_those_of_the_mean():
    alpha = T(0.7, stop_gradient=False)
    D.Beta(alpha, 2.0).rsample([DRAWS]).mean().backward()
    assert alpha.grad.item() == pytest.approx(2 / 2.7**2, rel=0.05)
    assert D.Beta(alpha, 2.0).sample().stop_gradient


def test_a_transform_that_widens_the_batch_gives_independent_draws():
    scale = T([[1.0], [2.0]])
    ours = D.AffineTransform(tracer.zeros([3]), scale)(D.Normal(tracer.zeros([2, 1]), 1.0))
    drawn = ours.sample([DRAWS]).numpy().reshape(DRAWS, 6)
    np.testing.assert_allclose(np.cov(drawn.T), np.diag([1, 1, 1, 4, 4, 4]), atol=0.3)


def test_one_scale_stretches_each_element_of_an_event():
    base = D.Independent(D.Normal(tracer.zeros([3]), 1.0), 1)
    found = D.TransformedDistribution(base, [D.AffineTransform(0.0, 2.0)]).log_prob(
        tracer.ones([3])
    )
    assert found.item() == pytest.approx(3 * stats.norm(0, 2).logpdf(1))


def test_a_log_normal_is_not_taken_for_a_normal():
    with pytest.raises(NotImplementedError, match="no formula"):
        D.kl_divergence(D.LogNormal(0.0, 1.0), D.Normal(0.0, 1.0))


def test_integer_parameters_give_float_draws():
    drawn = D.Laplace(T([0, 1]), T([1, 2])).sample([4]).numpy()
    assert drawn.dtype == "float32" and (drawn != drawn.round()).all()
