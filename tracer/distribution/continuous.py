"""Distributions of one real number that have a simple formula for their draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.core.tensor import Tensor
from tracer.distribution.base import (
    LOG_ROOT_TWO_PI,
    Distribution,
    Reparameterized,
    expanded_parameters,
    open_uniform,
    parameters,
)
from tracer.tensor.sampling import gaussian, uniform
from tracer.tensor.selection import where

_EULER = 0.5772156649015329


class Normal(Distribution):
    """The normal distribution. As in Paddle, gradients flow through `sample` too."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        (self.loc, self.scale), shape = parameters(loc, scale)
        self.name = name or "Normal"
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Random draws. A `seed` other than 0 always gives the same ones."""
        return gaussian(self._extend_shape(shape), self.loc.dtype, self.loc, self.scale, seed)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.sample(shape)

    def entropy(self) -> Tensor:
        return (0.5 + LOG_ROOT_TWO_PI + self.scale.log()).expand(self._batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - LOG_ROOT_TWO_PI
        )

    def kl_divergence(self, other: Normal) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio.square() + distance.square() - 1) - ratio.log()


class Uniform(Distribution):
    """Evenly between `low` and `high`. As in Paddle, the density at both ends is 0."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        (self.low, self.high), shape = parameters(low, high)
        self.name = name or "Uniform"
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def sample(self, shape: Sequence[int] = (), seed: int = 0) -> Tensor:
        """Random draws. A `seed` other than 0 always gives the same ones."""
        share = uniform(self._extend_shape(shape), self.low.dtype, seed=seed)
        return self.low + share * (self.high - self.low)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.sample(shape)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def _holds(self, value: Tensor) -> Tensor:
        return ((self.low < value) & (value < self.high)).astype(self.low.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._holds(value).log() - self.entropy()

    def prob(self, value: Tensor) -> Tensor:
        return self._holds(value) / (self.high - self.low)

    def kl_divergence(self, other: Uniform) -> Tensor:
        covered = (other.low <= self.low) & (self.high <= other.high)
        found: Tensor = where(covered, other.entropy() - self.entropy(), math.inf)
        return found


class Exponential(Reparameterized):
    """The wait for an event that comes `rate` times in a unit of time."""

    def __init__(self, rate: Any) -> None:
        (self.rate,), shape = parameters(rate)
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return self.rate.reciprocal()

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = -open_uniform(self._extend_shape(shape), self.rate.dtype).log()
        return noise.astype(self.rate.dtype) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        found: Tensor = where(value < 0, -math.inf, self.rate.log() - self.rate * value)
        return found

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""
        return -(-self.rate * value).clip(max=0.0).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        (share, rate), _ = parameters(value, self.rate)
        return -(-share).log1p() / rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def kl_divergence(self, other: Exponential) -> Tensor:
        ratio = other.rate / self.rate
        return ratio - ratio.log() - 1


class _ShiftedAndScaled(Reparameterized):
    def __init__(self, loc: Any, scale: Any) -> None:
        (self.loc, self.scale), shape = expanded_parameters(loc, scale)
        super().__init__(shape)

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.variance.sqrt()

    def _standard(self, value: Tensor) -> Tensor:
        return (value - self.loc) / self.scale


class Laplace(_ShiftedAndScaled):
    """A density that falls as `exp(-abs(x - loc) / scale)`."""

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        shares = open_uniform(self._extend_shape(shape), self.loc.dtype)
        return self.icdf(shares).astype(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""
        z = self._standard(value)
        tail = where(z < 0, z, -z).exp() / 2
        found: Tensor = where(z < 0, tail, 1 - tail)
        return found

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        (share, loc), _ = parameters(value, self.loc)
        depth = (2 * where(share < 0.5, share, 1 - share)).log()
        found: Tensor = loc + self.scale * where(share < 0.5, depth, -depth)
        return found

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()

    def kl_divergence(self, other: Laplace) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc).abs()
        return ratio * (-distance / self.scale).exp() + distance / other.scale - ratio.log() - 1


class Gumbel(_ShiftedAndScaled):
    """The limit of the largest of many draws."""

    @property
    def mean(self) -> Tensor:
        return self.loc + _EULER * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = (-open_uniform(self._extend_shape(shape), self.loc.dtype).log()).log()
        return self.loc - self.scale * noise.astype(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""
        return (-(-self._standard(value)).exp()).exp()

    def entropy(self) -> Tensor:
        return self.scale.log() + 1 + _EULER
