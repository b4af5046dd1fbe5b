"""Linear, Embedding, Dropout and layers that only move numbers around."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracer.core.dtypes import DTypeLike
from tracer.core.tensor import Parameter, Tensor
from tracer.nn.functional.arguments import Rows, is_channel_last, require_rank
from tracer.nn.functional.common import check_probability, dropout, embedding, linear
from tracer.nn.functional.dropouts import alpha_dropout, dropout3d
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr, refuse_device


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merges the axes from `start_axis` to `stop_axis`, both included."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis = start_axis
        self.stop_axis = stop_axis

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


class Unflatten(Layer):
    """Splits `axis` into the sizes `shape`, of which one may be -1."""

    def __init__(self, axis: int, shape: Sequence[int] | Tensor, name: str | None = None) -> None:
        super().__init__()
        self.axis, self.shape, self.name = axis, shape, name

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.axis, self.shape)


class Linear(Layer):
    """x @ weight + bias, with `weight` of shape [in_features, out_features]."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name

    def forward(self, input: Rows) -> Rows:
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        return f"in_features={rows}, out_features={columns}, dtype={self.weight.dtype}"


class Embedding(Layer):
    """A table of `num_embeddings` vectors, looked up by id. See `functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: None = None,
        dtype: DTypeLike = None,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse_device(device)
        shape = [num_embeddings, embedding_dim]
        if min(shape) <= 0:
            raise ValueError(f"An Embedding needs positive sizes, not {shape}.")
        if _weight is None:
            self.weight = self.create_parameter(shape, weight_attr, dtype)
        elif _weight.shape != shape:
            raise ValueError(f"Embedding: _weight has shape {_weight.shape}, not {shape}.")
        else:
            self.weight = _weight if isinstance(_weight, Parameter) else Parameter(_weight)
        if _freeze:
            self.weight.stop_gradient = True
        if padding_idx is not None:
            if not -num_embeddings <= padding_idx < num_embeddings:
                raise ValueError(f"padding_idx {padding_idx} is not among {num_embeddings} rows.")
            table = self.weight.numpy()
            table[padding_idx] = 0
            self.weight.set_value(table)
        self._num_embeddings, self._embedding_dim, self._size = num_embeddings, embedding_dim, shape
        self._weight_attr, self._name = weight_attr, name
        self._padding_idx = padding_idx
        self._max_norm, self._norm_type = max_norm, norm_type
        self._sparse, self._scale_grad_by_freq = sparse, scale_grad_by_freq

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        if "_padding_idx" not in vars(self):  # a pickle of version 0.1
            self._padding_idx = vars(self).pop("padding_idx")
            options = vars(self).pop("_options")
            self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq = options

    @property
    def padding_idx(self) -> int | None:
        """The id whose vector is zeros and gets no gradient."""
        return self._padding_idx

    @padding_idx.setter
    def padding_idx(self, padding_idx: int | None) -> None:
        self._padding_idx = padding_idx

    def forward(self, x: Rows) -> Rows:
        options = (self._max_norm, self._norm_type, self._sparse, self._scale_grad_by_freq)
        return embedding(x, self.weight, self._padding_idx, *options)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return "{}, {}".format(*self.weight.shape) + padding


class Dropout(Layer):
    """In training, zeroes each element with probability `p`. See `functional.dropout`."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: int | Sequence[int] | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        check_probability(p)
        self.p = p
        self.inplace = inplace
        self.axis = axis
        self.mode = mode
        self.name = name

    def forward(self, input: Rows) -> Rows:
        return dropout(input, self.p, self.axis, self.training, self.inplace, self.mode)

    def extra_repr(self) -> str:
        return f"p={self.p}, axis={self.axis}, mode={self.mode}"


class Dropout2D(Layer):
    """In training, zeroes each whole channel of each image with probability `p`."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        check_probability(p)
        self.p = p
        self.data_format, self.name = data_format, name
        self._axes = (0, 3 if is_channel_last(data_format, 2) else 1)

    def forward(self, input: Tensor) -> Tensor:
        require_rank(input, (4,), "Dropout2D")
        return dropout(input, self.p, self._axes, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class Dropout3D(Layer):
    """In training, zeroes each whole channel of each volume with probability `p`."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__()
        check_probability(p)
        self.p, self.data_format, self.name = p, data_format, name

    def forward(self, input: Tensor) -> Tensor:
        return dropout3d(input, self.p, self.training, self.data_format)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class AlphaDropout(Layer):
    """Dropout for `SELU`: in training, it keeps a mean of 0 and a variance of 1."""

    def __init__(self, p: float = 0.5, name: str | None = None) -> None:
        super().__init__()
        check_probability(p)
        self.p, self.name = p, name

    def forward(self, input: Rows) -> Rows:
        return alpha_dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"
