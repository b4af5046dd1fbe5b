"""Probability distributions whose parameters are tensors, and get gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.core.dtypes import DTypeLike
from tracer.core.errors import located
from tracer.core.modes import native
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.tensor.constants import finfo
from tracer.tensor.creation import to_tensor
from tracer.tensor.manipulation import broadcast_tensors
from tracer.tensor.sampling import gaussian, uniform
from tracer.tensor.selection import where

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal", "Uniform", "kl_divergence"]

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


@native
def _parameters(*given: Any) -> tuple[list[Tensor], list[int]]:
    """Tensors as they are and the rest as tensors of the common shape, and that shape."""
    floats = [x for x in given if isinstance(x, Tensor) and x._type.inexact]
    dtype: DTypeLike = floats[0].dtype if floats else None
    made = [x if isinstance(x, Tensor) else to_tensor(x, dtype or "float32") for x in given]
    spread = broadcast_tensors(made)
    return [x if isinstance(x, Tensor) else y for x, y in zip(given, spread)], spread[0].shape


class Distribution:
    """The base of the distributions. A draw has the shape [*shape, *batch_shape, *event_shape]."""

    def __init__(self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = ()) -> None:
        self._batch_shape, self._event_shape = tuple(batch_shape), tuple(event_shape)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}.")

    def _extend_shape(self, sample_shape: Sequence[int]) -> tuple[int, ...]:
        return (*sample_shape, *self._batch_shape, *self._event_shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the independent distributions that this one holds."""
        return self._batch_shape

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one outcome."""
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        """Random draws."""
        raise self._lacks("sample")

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        """Random draws through which gradients reach the parameters."""
        raise self._lacks("rsample")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def kl_divergence(self, other: Any) -> Tensor:
        """KL(self ‖ other), for one of the same kind."""
        raise self._lacks("kl_divergence")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the probability, or of the density, at `value`."""
        raise self._lacks("log_prob")

    def prob(self, value: Tensor) -> Tensor:
        """The probability, or the density, at `value`."""
        return self.log_prob(value).exp()

    def probs(self, value: Tensor) -> Tensor:
        """`prob`, under its older name."""
        return self.prob(value)


class Normal(Distribution):
    """The normal distribution. As in Paddle, gradients flow through `sample` too."""

    def __init__(self, loc: Any, scale: Any, name: str | None = None) -> None:
        (self.loc, self.scale), shape = _parameters(loc, scale)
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
        return (0.5 + _LOG_ROOT_TWO_PI + self.scale.log()).expand(self._batch_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return (
            -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - _LOG_ROOT_TWO_PI
        )

    def kl_divergence(self, other: Normal) -> Tensor:
        ratio, distance = self.scale / other.scale, (self.loc - other.loc) / other.scale
        return 0.5 * (ratio.square() + distance.square() - 1) - ratio.log()


class Uniform(Distribution):
    """Evenly between `low` and `high`. As in Paddle, the density at both ends is 0."""

    def __init__(self, low: Any, high: Any, name: str | None = None) -> None:
        (self.low, self.high), shape = _parameters(low, high)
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


class Categorical(Distribution):
    """Classes along the last axis. As in Paddle, `logits` is read in two ways.

    `sample`, `entropy` and `kl_divergence` take its softmax. `probs` and `log_prob` divide it by
    its sum, so for the log-probability of a draw use `log_softmax(logits)`.
    """

    def __init__(self, logits: Any, name: str | None = None) -> None:
        (self.logits,), shape = _parameters(logits)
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
        (given,), shape = _parameters(probs)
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
        return (uniform(self._extend_shape(shape), "float32") < self.probs).astype(self.probs.dtype)

    def rsample(self, shape: Sequence[int] = (), temperature: float = 1.0) -> Tensor:
        """Logits whose sigmoid is a soft draw, which hardens as `temperature` falls."""
        noise = uniform(self._extend_shape(shape), "float32").logit(1e-7)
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


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p ‖ q), for two distributions of one kind."""
    kinds = (Normal, Uniform, Categorical, Bernoulli)
    if [isinstance(p, kind) for kind in kinds] != [isinstance(q, kind) for kind in kinds]:
        pair = f"a {type(p).__name__} and a {type(q).__name__}"
        raise NotImplementedError(located(f"kl_divergence has no formula for {pair}."))
    return p.kl_divergence(q)
