"""Layers that compare two batches of vectors, row by row."""

from __future__ import annotations

from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.functional.arguments import Rows
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr
from tracer.tensor.arguments import keywords


class Bilinear(Layer):
    """x1 @ weight[k] @ x2 + bias[0, k] for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._in1_features, self._in2_features = in1_features, in2_features
        self._out_features, self._name = out_features, name
        self._weight_attr, self._bias_attr = weight_attr, bias_attr
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Rows, x2: Rows) -> Rows:
        return F.bilinear(x1, x2, self.weight, self.bias)


class CosineSimilarity(Layer):
    """x1 · x2 / max(‖x1‖ ‖x2‖, eps) along `axis`."""

    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self._axis, self._eps = axis, eps

    def forward(self, x1: Rows, x2: Rows) -> Rows:
        return F.cosine_similarity(x1, x2, self._axis, self._eps)


class PairwiseDistance(Layer):
    """The p-norm of x - y + epsilon along the last axis."""

    @keywords
    def __init__(
        self, p: float = 2.0, epsilon: float = 1e-6, keepdim: bool = False, name: str | None = None
    ) -> None:
        super().__init__()
        self.p, self.epsilon, self.keepdim, self.name = p, epsilon, keepdim, name

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return F.pairwise_distance(x, y, self.p, self.epsilon, self.keepdim)
