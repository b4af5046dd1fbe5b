"""Invertible functions of each element, and the distributions that they make of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.distribution.base import (
    Distribution,
    common_shape,
    parameters,
)
from tracer.distribution.continuous import Normal
from tracer.nn import functional as F
from tracer.tensor.creation import zeros


class Transform:
    """An invertible function of each element.

    A subclass defines `_forward`, `_inverse` and `_forward_log_det_jacobian`.
    """

    def __call__(self, input: Any) -> Any:
        """A tensor transformed, a distribution transformed, or a transform after this one."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def forward(self, x: Tensor) -> Tensor:
        """`y` for `x`."""
        return self._forward(x)

    def inverse(self, y: Tensor) -> Tensor:
        """`x` for `y`."""
        return self._inverse(y)

    def forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        """`log(abs(dy / dx))`, in a shape that broadcasts against `x`."""
        return self._forward_log_det_jacobian(x)

    def inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        """`log(abs(dx / dy))`, in a shape that broadcasts against `y`."""
        return -self.forward_log_det_jacobian(self.inverse(y))

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of `y` for that of `x`."""
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Sequence[int]:
        """The shape of `x` for that of `y`."""
        return self.forward_shape(shape)

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} does not define {what}.")

    def _forward(self, x: Tensor) -> Tensor:
        raise self._lacks("_forward")

    def _inverse(self, y: Tensor) -> Tensor:
        raise self._lacks("_inverse")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        raise self._lacks("_forward_log_det_jacobian")


class AffineTransform(Transform):
    """`y = loc + scale * x`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        (self.loc, self.scale), _ = parameters(loc, scale)

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        return common_shape(shape, self.loc.shape, self.scale.shape)

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()


class ExpTransform(Transform):
    """`y = exp(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`y = sigmoid(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.logit()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(x) + F.log_sigmoid(-x)


class TanhTransform(Transform):
    """`y = tanh(x)`."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return F.log_sigmoid(2 * x) + F.log_sigmoid(-2 * x) + math.log(4)


class ChainTransform(Transform):
    """Transforms applied one after the other."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        is_list = isinstance(transforms, list | tuple)
        if not is_list or not all(isinstance(each, Transform) for each in transforms):
            raise TypeError(located(f"transforms must be a list of Transforms: {transforms!r}."))
        self.transforms = transforms

    def forward_shape(self, shape: Sequence[int]) -> Sequence[int]:
        for each in self.transforms:
            shape = each.forward_shape(shape)
        return shape

    def _forward(self, x: Tensor) -> Tensor:
        for each in self.transforms:
            x = each.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for each in reversed(self.transforms):
            y = each.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total = zeros([], x.dtype)
        for each in self.transforms:
            total, x = total + each.forward_log_det_jacobian(x), each.forward(x)
        return total


def _summed(values: Tensor, rank: int) -> Tensor:
    return values.sum(list(range(-rank, 0))) if rank else values


class TransformedDistribution(Distribution):
    """The draws of `base` after each of `transforms`."""

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        self._base, self._chain = base, ChainTransform(transforms)
        shape = self._chain.forward_shape(base._extend_shape(()))
        super().__init__(shape[: len(shape) - len(base.event_shape)], base.event_shape)

    def _drawn(self, draw: Callable[[Sequence[int]], Tensor], shape: Sequence[int]) -> Tensor:
        """An axis of the batch that a transform adds or widens needs draws of its own."""
        batch, own = self._batch_shape, self._base.batch_shape
        own = (1,) * (len(batch) - len(own)) + own
        wider = [i for i in range(len(batch)) if own[i] != batch[i]]
        first = [*shape, *[batch[i] for i in wider]]
        x = draw(first).reshape([*first, *own, *self._event_shape])
        for k, axis in enumerate(wider):
            x = x.transpose(len(shape) + k, len(first) + axis)
        return self._chain.forward(x.reshape(self._extend_shape(shape)))

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(self._base.sample, shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(self._base.rsample, shape)

    def log_prob(self, value: Tensor) -> Tensor:
        stretch = zeros([], value.dtype)
        for each in reversed(self._chain.transforms):
            value = each.inverse(value)
            stretch = stretch + each.forward_log_det_jacobian(value)
        stretch = stretch.expand(common_shape(stretch.shape, self._event_shape))
        return self._base.log_prob(value) - _summed(stretch, len(self._event_shape))


class LogNormal(TransformedDistribution):
    """`exp` of a normal draw with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: Any, scale: Any) -> None:
        normal = Normal(loc, scale)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, [ExpTransform()])

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self._base.entropy() + self.loc

    def kl_divergence(self, other: LogNormal) -> Tensor:
        return self._base.kl_divergence(other._base)


class Independent(Distribution):
    """`base`, with so many of the last axes of its batch taken as parts of one outcome."""

    def __init__(self, base: Distribution, reinterpreted_batch_rank: int) -> None:
        batch, rank = base.batch_shape, reinterpreted_batch_rank
        if not 0 < rank <= len(batch):
            raise ValueError(located(f"Independent cannot take {rank} axes of the batch {batch}."))
        self._base, self._rank = base, rank
        super().__init__(batch[:-rank], batch[-rank:] + base.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._base.mean

    @property
    def variance(self) -> Tensor:
        return self._base.variance

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.sample(shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._base.rsample(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _summed(self._base.log_prob(value), self._rank)

    def entropy(self) -> Tensor:
        return _summed(self._base.entropy(), self._rank)
