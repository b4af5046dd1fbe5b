"""The normal distribution of a vector."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.distribution.base import (
    LOG_ROOT_TWO_PI,
    Reparameterized,
    common_shape,
    parameters,
)
from tracer.tensor.creation import eye, to_tensor
from tracer.tensor.matrices import cholesky, triangular_solve
from tracer.tensor.products import einsum
from tracer.tensor.sampling import gaussian


def _applied(matrix: Tensor, vectors: Tensor) -> Tensor:
    return einsum("...ij,...j->...i", matrix, vectors)


class MultivariateNormal(Reparameterized):
    """A normal vector. Give its covariance, the inverse of that, or its lower Cholesky factor."""

    def __init__(
        self,
        loc: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            names = "covariance_matrix, precision_matrix and scale_tril"
            raise ValueError(located(f"MultivariateNormal takes exactly one of {names}."))
        (matrix,), shape = parameters(given[0])
        loc = loc if isinstance(loc, Tensor) else to_tensor(loc, matrix.dtype)
        if len(shape) < 2 or shape[-1] != shape[-2] or loc.shape[-1:] not in ([], shape[-1:]):
            found = f"{loc.shape} and {shape}"
            raise ValueError(located(f"MultivariateNormal needs [..., n], [..., n, n]: {found}."))
        sizes = common_shape(loc.shape, shape[:-1])
        self.loc: Tensor = loc.expand(sizes)
        spread = matrix.expand([*sizes, shape[-1]])
        self.covariance_matrix = None if covariance_matrix is None else spread
        self.precision_matrix = None if precision_matrix is None else spread
        self.scale_tril = None if scale_tril is None else spread
        if precision_matrix is not None:  # with the axes reversed, the factor's inverse is lower
            upper = cholesky(matrix.flip([-2, -1])).flip([-2, -1])
            self._factor = triangular_solve(upper.mT, eye(shape[-1], dtype=matrix.dtype), False)
        else:
            self._factor = cholesky(matrix) if scale_tril is None else matrix.tril()
        super().__init__(sizes[:-1], sizes[-1:])

    def _whitening(self) -> Tensor:
        identity = eye(self._event_shape[0], dtype=self._factor.dtype)
        return triangular_solve(self._factor, identity, upper=False)

    def _log_scale(self) -> Tensor:
        return self._factor.diagonal(0, -2, -1).abs().log().sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        noise = gaussian(self._extend_shape(shape), self.loc.dtype)
        return self.loc + _applied(self._factor, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = _applied(self._whitening(), value - self.loc).square().sum(-1)
        return -distance / 2 - self._log_scale() - self._event_shape[0] * LOG_ROOT_TWO_PI

    def entropy(self) -> Tensor:
        total = self._log_scale() + self._event_shape[0] * (0.5 + LOG_ROOT_TWO_PI)
        return total.expand(self._batch_shape)

    def kl_divergence(self, other: MultivariateNormal) -> Tensor:
        whitening = other._whitening()
        spread = (whitening @ self._factor).square().sum([-2, -1])
        distance = _applied(whitening, self.loc - other.loc).square().sum(-1)
        scales = other._log_scale() - self._log_scale()
        return (spread + distance - self._event_shape[0]) / 2 + scales
