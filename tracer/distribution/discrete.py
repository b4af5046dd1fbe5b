"""Distributions of classes and of counts."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.distribution.base import (
    LOG_ROOT_TWO_PI,
    Distribution,
    parameters,
    wide,
    xlogy,
)
from tracer.nn import functional as F
from tracer.tensor.constants import finfo
from tracer.tensor.creation import arange, zeros
from tracer.tensor.sampling import poisson, uniform
from tracer.tensor.selection import where


class Categorical(Distribution):
    """Classes along the last axis. As in Paddle, `logits` is read in two ways.

    `sample`, `entropy` and `kl_divergence` take its softmax. `probs` and `log_prob` divide it by
    its sum, so for the log-probability of a draw use `log_softmax(logits)`.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,), shape = parameters(logits)
        self.name = name or "Categorical"
        super().__init__(shape[:-1])

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        rows = F.softmax(self.logits.detach()).reshape([-1, self.logits.shape[-1]])
        return rows.multinomial(math.prod(shape), True).t().reshape(self._extend_shape(shape))

    def _expected(self, values: Tensor, keepdim: bool) -> Tensor:
        shares = F.softmax(self.logits)
        found: Tensor = shares * where(shares == 0, 0.0, values)  # a masked class adds nothing
        return found.sum(-1, keepdim=keepdim)

    def entropy(self) -> Tensor:
        return -self._expected(F.log_softmax(self.logits), False)

    def kl_divergence(self, other: Categorical) -> Tensor:
        """KL(self ‖ other), with a last axis of size 1."""
        return self._expected(F.log_softmax(self.logits) - F.log_softmax(other.logits), True)

    def prob(self, value: Tensor) -> Tensor:
        """The share of each class in `value`. A vector of classes serves every distribution."""
        shares = self.logits / self.logits.sum(-1, keepdim=True)
        if shares.ndim == 1 or value.ndim == 1:
            return shares[..., value]
        return shares.take_along_axis(value, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.prob(value).log()


class Bernoulli(Distribution):
    """1 with probability `probs`, which is kept one rounding step away from 0 and 1."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, probs: Any, name: str | None = None) -> None:
        (given,), shape = parameters(probs)
        margin = finfo(given.dtype).eps
        self.probs = given.clip(margin, 1 - margin)
        self.logits = self.probs.logit()
        self.name = name or "Bernoulli"
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return (uniform(self._extend_shape(shape), wide(self.probs.dtype)) < self.probs).astype(
            self.probs.dtype
        )

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """Logits whose sigmoid is a soft draw, which hardens as `temperature` falls."""
        noise = uniform(self._extend_shape(shape), wide(self.probs.dtype)).logit(1e-7)
        return (noise.astype(self.probs.dtype) + self.logits) / temperature

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of `value` or less."""
        found: Tensor = where(value < 0, 0.0, where(value < 1, 1 - self.probs, 1.0))
        return found

    def log_prob(self, value: Tensor) -> Tensor:
        return value * F.log_sigmoid(self.logits) + (1 - value) * F.log_sigmoid(-self.logits)

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def kl_divergence(self, other: Bernoulli) -> Tensor:
        return self.log_prob(self.probs) - other.log_prob(self.probs)


class Poisson(Distribution):
    """The number of events, if `rate` are expected. As in Paddle, a number has the shape [1]."""

    def __init__(self, rate: Any) -> None:
        (self.rate,), shape = parameters([rate] if isinstance(rate, int | float) else rate)
        super().__init__(shape)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.expand(self._extend_shape(shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        (count, rate), _ = parameters(value, self.rate)
        return xlogy(count, rate) - rate - (count + 1).lgamma()

    def entropy(self) -> Tensor:
        """A sum over the counts, or for a large rate its asymptotic series."""
        limit = 100 if self.rate.dtype == "float64" else 12  # where the two are equally exact
        small, large = self.rate.clip(max=limit), self.rate.clip(limit)
        counts = arange(2 * limit + 24, dtype=small.dtype).reshape([-1] + [1] * small.ndim)
        logs = Poisson(small).log_prob(counts).clip(-1e4)  # at a rate of 0, 0 * log(0) is 0
        x = large.reciprocal()
        series = x * (1 / 12 + x * (1 / 24 + x * (19 / 360 + x * 9 / 80)))
        asymptote = large.log() / 2 + LOG_ROOT_TWO_PI + 0.5 - series
        found: Tensor = where(self.rate < limit, -(logs.exp() * logs).sum(0), asymptote)
        return found

    def kl_divergence(self, other: Poisson) -> Tensor:
        p, q = self.rate, other.rate
        return xlogy(p, p) - xlogy(p, q) - p + q


class Multinomial(Distribution):
    """How often each class on the last axis comes in `total_count` draws. `probs` is normalized."""

    probs: Tensor  # type: ignore[assignment]

    def __init__(self, total_count: int, probs: Any) -> None:
        (weights,), shape = parameters(probs)
        if not isinstance(total_count, int) or total_count < 1 or not shape:
            found = f"{total_count!r} and the shape {shape}"
            raise ValueError(located(f"Multinomial needs a count >= 1 and classes, not {found}."))
        self.total_count, self.probs = total_count, weights / weights.sum(-1, keepdim=True)
        super().__init__(shape[:-1], shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        sizes = self._extend_shape(shape)
        rows = self.probs.detach().expand(sizes).reshape([-1, sizes[-1]])
        drawn = rows.multinomial(self.total_count, True)
        counts = zeros(rows.shape, "int32").put_along_axis(drawn, 1, -1, "add")
        return counts.astype(rows.dtype).reshape(sizes)

    def log_prob(self, value: Tensor) -> Tensor:
        counts = value.astype(self.probs.dtype)
        orders = (counts.sum(-1) + 1).lgamma() - (counts + 1).lgamma().sum(-1)
        return orders + xlogy(counts, self.probs).sum(-1)

    def entropy(self) -> Tensor:
        n, p = self.total_count, self.probs
        k = arange(n + 1, dtype=p.dtype).reshape([-1] + [1] * p.ndim)
        log_orders = math.lgamma(n + 1)
        ways = log_orders - (k + 1).lgamma() - (n - k + 1).lgamma()
        binomial = (ways + xlogy(k, p) + xlogy(n - k, 1 - p)).exp()  # of each class's count
        return ((binomial * (k + 1).lgamma()).sum(0) - n * xlogy(p, p)).sum(-1) - log_orders
