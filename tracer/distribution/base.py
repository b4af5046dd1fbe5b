"""What all distributions share."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracer.core.checks import check
from tracer.core.dtypes import DType, as_dtype, float32, float64
from tracer.core.errors import located
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.tensor.constants import finfo
from tracer.tensor.creation import to_tensor
from tracer.tensor.manipulation import broadcast_tensors
from tracer.tensor.sampling import uniform
from tracer.tensor.selection import where

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def wide(dtype: DType) -> DType:
    return float64 if dtype == float64 else float32


@traceable
def parameters(*given: Any) -> tuple[list[Tensor], list[int]]:
    """Float tensors as they are and the rest as such of the common shape, and that shape."""
    kept = [isinstance(x, Tensor) and x._type.inexact for x in given]
    floats: list[Any] = list(itertools.compress(given, kept))
    floats += [x for x in given if isinstance(x, np.ndarray) and x.dtype == "float64"]
    dtype = floats[0].dtype if floats else wide(as_dtype(None))
    made = [x if is_kept else to_tensor(x, dtype) for x, is_kept in zip(given, kept)]
    spread = broadcast_tensors(made)
    return [x if is_kept else y for x, y, is_kept in zip(made, spread, kept)], spread[0].shape


def expanded_parameters(*given: Any) -> tuple[list[Tensor], list[int]]:
    """`parameters`, with the float tensors in the common shape too."""
    found, shape = parameters(*given)
    return [x if x.shape == shape else x.expand(shape) for x in found], shape


@traceable
def common_shape(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    found: list[int] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, -len(shape)):
            if type(found[axis]) is int and found[axis] == 1:
                found[axis] = size
            elif type(size) is type(found[axis]) is int and size not in (1, found[axis]):
                raise ValueError(located(f"The shapes {list(map(list, shapes))} do not fit."))
    return tuple(found)


@traceable
def require(holds: Tensor, message: str) -> None:
    check(holds.all(), ValueError(located(message)))


@traceable
def open_uniform(shape: Sequence[int], dtype: DType) -> Tensor:
    """Draws that are neither 0 nor 1, in float32 or more."""
    return uniform(shape, wide(dtype)).clip(finfo(wide(dtype)).eps / 4)


def xlogy(x: Tensor, y: Tensor) -> Tensor:
    """`x * log(y)`, which is 0 where both are."""
    found: Tensor = x * where((x == 0) & (y == 0), 1.0, y).log()
    return found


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


class Reparameterized(Distribution):
    """One that defines `rsample`. Its `sample` is the same with no gradient."""

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(shape).detach()
