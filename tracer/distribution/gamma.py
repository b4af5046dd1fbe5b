"""The gamma distribution, and those that are drawn with it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.core.dtypes import DType
from tracer.core.errors import located
from tracer.core.modes import traceable
from tracer.core.random import as_key, next_seed
from tracer.core.tensor import Tensor
from tracer.distribution.base import (
    Reparameterized,
    expanded_parameters,
    parameters,
    require,
    xlogy,
)
from tracer.nn import functional as F
from tracer.tensor.arguments import op, summable
from tracer.tensor.constants import finfo
from tracer.tensor.manipulation import stack
from tracer.tensor.sampling import gaussian
from tracer.tensor.selection import where


@jax.custom_jvp
def _log_gamma_from_one(alpha: Array, key: Array) -> Array:
    """Marsaglia and Tsang's method, for `alpha >= 1`, on all elements at once.

    JAX's gives each element a key and a loop of its own, which cannot run at a capacity.
    """
    d = alpha - 1 / 3

    def attempt(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        key, found, is_due = state
        key, first, second = jax.random.split(key, 3)
        z = jax.random.normal(first, d.shape, d.dtype)
        log_v = 3 * jnp.log1p(z * jax.lax.rsqrt(9 * d))  # NaN below -1, which is never accepted
        limit = z * z / 2 + d * (log_v - jnp.expm1(log_v))
        is_accepted = -jax.random.exponential(second, d.shape, d.dtype) < limit
        return key, jnp.where(is_due, log_v, found), is_due & ~is_accepted

    start = key, jnp.zeros_like(d), (d > 0) & (d < np.finfo(d.dtype).max / 9)
    return jnp.log(d) + jax.lax.while_loop(lambda state: state[2].any(), attempt, start)[1]


@_log_gamma_from_one.defjvp
def _log_gamma_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    found = _log_gamma_from_one(*primals)
    drawn = jnp.exp(found)
    return found, tangents[0] * (jax.lax.random_gamma_grad(primals[0], drawn) / drawn)


@op("log_gamma_draw")
def _log_gamma(seed: Array, concentration: Array) -> Array:
    alpha, (first, second) = summable(concentration), jax.random.split(as_key(seed))
    # A draw at `alpha` is one at `alpha + 1`, times a uniform draw to the power `1 / alpha`.
    shrinkage = jax.random.exponential(second, alpha.shape, alpha.dtype) / alpha
    is_small = alpha < 1
    return _log_gamma_from_one(alpha + is_small, first) - jnp.where(is_small, shrinkage, 0)


@traceable
def _log_draws(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """Logarithms of gamma draws, which at a small concentration would themselves round to 0."""
    require(concentration > 0, "A distribution's concentration must be above 0.")
    return _log_gamma(next_seed(), concentration.expand(shape))


def _inside(shares: Tensor, dtype: DType) -> Tensor:
    """Away from 0 and 1, where a density may be infinite."""
    return shares.astype(dtype).clip(finfo(dtype).tiny, 1 - finfo(dtype).eps / 2)


class Gamma(Reparameterized):
    """A density that is proportional to `x ** (concentration - 1) * exp(-rate * x)`."""

    def __init__(self, concentration: Any, rate: Any) -> None:
        (self.concentration, self.rate), shape = parameters(concentration, rate)
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        drawn = _log_draws(self.concentration, self._extend_shape(shape)).exp() / self.rate
        return drawn.astype(self.rate.dtype).clip(finfo(self.rate.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        alpha = self.concentration
        scale = alpha * self.rate.log() - alpha.lgamma()
        return xlogy(alpha - 1, value) - self.rate * value + scale

    def entropy(self) -> Tensor:
        alpha = self.concentration
        return alpha - self.rate.log() + alpha.lgamma() + (1 - alpha) * alpha.digamma()

    def kl_divergence(self, other: Gamma) -> Tensor:
        p, q, ratio = self.concentration, other.concentration, other.rate / self.rate
        return (p - q) * p.digamma() - p.lgamma() + q.lgamma() - q * ratio.log() + p * (ratio - 1)


class Dirichlet(Reparameterized):
    """Shares that add up to 1, along the last axis."""

    def __init__(self, concentration: Any) -> None:
        (self.concentration,), shape = parameters(concentration)
        if not shape:
            raise ValueError(located("Dirichlet needs a concentration with at least one axis."))
        super().__init__(shape[:-1], shape[-1:])

    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_volume(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total().digamma()

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total()

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total() + 1)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        shares = F.softmax(_log_draws(self.concentration, self._extend_shape(shape)))
        return _inside(shares, self.concentration.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return xlogy(self.concentration - 1, value).sum(-1) - self._log_volume()

    def entropy(self) -> Tensor:
        return self._log_volume() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def kl_divergence(self, other: Dirichlet) -> Tensor:
        expected = ((self.concentration - other.concentration) * self._mean_log()).sum(-1)
        return expected + other._log_volume() - self._log_volume()


class Beta(Reparameterized):
    """A density on [0, 1] that is proportional to `x ** (alpha - 1) * (1 - x) ** (beta - 1)`."""

    def __init__(self, alpha: Any, beta: Any) -> None:
        (self.alpha, self.beta), shape = expanded_parameters(alpha, beta)
        super().__init__(shape)

    def _pair(self) -> Dirichlet:
        return Dirichlet(stack([self.alpha, self.beta], -1))

    @property
    def mean(self) -> Tensor:
        return self.alpha / (self.alpha + self.beta)

    @property
    def variance(self) -> Tensor:
        total = self.alpha + self.beta
        return self.alpha * self.beta / (total.square() * (total + 1))

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._pair().rsample(shape)[..., 0].clone()

    def log_prob(self, value: Tensor) -> Tensor:
        (share, _), _ = parameters(value, self.alpha)
        return self._pair().log_prob(stack([share, 1 - share], -1))

    def entropy(self) -> Tensor:
        return self._pair().entropy()

    def kl_divergence(self, other: Beta) -> Tensor:
        return self._pair().kl_divergence(other._pair())


class StudentT(Reparameterized):
    """Student's t distribution with `df` degrees of freedom, shifted and scaled."""

    def __init__(self, df: Any, loc: Any, scale: Any, name: str | None = None) -> None:
        (self.df, self.loc, self.scale), shape = expanded_parameters(df, loc, scale)
        require((self.df > 0) & (self.scale > 0), "StudentT needs a df and a scale above 0.")
        self.name = name or "StudentT"
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        found: Tensor = where(self.df > 1, self.loc, math.nan)
        return found

    @property
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / where(self.df > 2, self.df - 2, 1.0)
        found: Tensor = where(self.df > 2, finite, where(self.df > 1, math.inf, math.nan))
        return found

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        sizes, half = self._extend_shape(shape), self.df / 2
        spread = ((half.log() - _log_draws(half, sizes)) / 2).exp().astype(self.loc.dtype)
        return gaussian(sizes, self.loc.dtype, self.loc, self.scale * spread)

    def _log_volume(self) -> Tensor:
        gammas = (self.df / 2).lgamma() - ((self.df + 1) / 2).lgamma()
        return self.scale.log() + (math.pi * self.df).log() / 2 + gammas

    def log_prob(self, value: Tensor) -> Tensor:
        z = (value - self.loc) / self.scale
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_volume()

    def entropy(self) -> Tensor:
        upper = (self.df + 1) / 2
        return upper * (upper.digamma() - (self.df / 2).digamma()) + self._log_volume()
