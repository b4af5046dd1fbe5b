"""Probability distributions whose parameters are tensors, and get gradients."""

from tracer.distribution.base import Distribution
from tracer.distribution.continuous import Exponential, Gumbel, Laplace, Normal, Uniform
from tracer.distribution.discrete import Bernoulli, Categorical, Multinomial, Poisson
from tracer.distribution.gamma import Beta, Dirichlet, Gamma, StudentT
from tracer.distribution.kl import kl_divergence
from tracer.distribution.multivariate import MultivariateNormal
from tracer.distribution.transform import (
    AffineTransform,
    ChainTransform,
    ExpTransform,
    Independent,
    LogNormal,
    SigmoidTransform,
    TanhTransform,
    Transform,
    TransformedDistribution,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Categorical",
    "ChainTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Gumbel",
    "Independent",
    "Laplace",
    "LogNormal",
    "Multinomial",
    "MultivariateNormal",
    "Normal",
    "Poisson",
    "SigmoidTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "kl_divergence",
]
