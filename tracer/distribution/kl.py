"""The Kullback-Leibler divergence."""

from __future__ import annotations

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.distribution.base import Distribution
from tracer.distribution.continuous import Exponential, Laplace, Normal, Uniform
from tracer.distribution.discrete import Bernoulli, Categorical, Poisson
from tracer.distribution.gamma import Beta, Dirichlet, Gamma
from tracer.distribution.multivariate import MultivariateNormal
from tracer.distribution.transform import LogNormal

_WITH_A_FORMULA = (
    *(Bernoulli, Beta, Categorical, Dirichlet, Exponential, Gamma, Laplace, LogNormal),
    *(MultivariateNormal, Normal, Poisson, Uniform),
)


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q), for two distributions of one kind."""
    if any(isinstance(p, kind) != isinstance(q, kind) for kind in _WITH_A_FORMULA):
        pair = f"a {type(p).__name__} and a {type(q).__name__}"
        raise NotImplementedError(located(f"kl_divergence has no formula for {pair}."))
    return p.kl_divergence(q)
