"""Normalisation layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tracer.core import job
from tracer.core.dtypes import DTypeLike, as_dtype
from tracer.core.tensor import Tensor
from tracer.nn import functional as F
from tracer.nn.activations import named_activation
from tracer.nn.functional.arguments import Rows, is_channel_last, require_rank
from tracer.nn.functional.synced_norm import synced_batch_norm
from tracer.nn.initializer import Constant
from tracer.nn.layer import Layer
from tracer.nn.parameter import Attr, ParamAttr, refuse_device


def _scale_and_shift(
    layer: Layer, size: int, dtype: DTypeLike, weight: Attr, bias: Attr
) -> tuple[Any, Any]:
    layer._weight_attr, layer._bias_attr = weight, bias
    return (
        layer.create_parameter([size], weight, dtype, default_initializer=Constant(1.0)),
        layer.create_parameter([size], bias, dtype, is_bias=True),
    )


class _BatchNorm(Layer):
    _ranks: tuple[int, ...] = (2, 3, 4, 5)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        is_channel_last(data_format)
        dtype = "float32" if as_dtype(None).itemsize < 4 else None
        self.weight, self.bias = _scale_and_shift(self, num_features, dtype, weight_attr, bias_attr)
        # Frozen parameters rather than buffers, as in Paddle: `parameters()` lists them.
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(None, fill, trainable=False), dtype)
            for fill in (Constant(0.0), Constant(1.0))
        )
        self._num_features, self._name = num_features, name
        self._momentum = momentum
        self._epsilon = epsilon
        self._data_format = data_format
        self._use_global_stats = use_global_stats

    def forward(self, input: Rows) -> Rows:
        require_rank(input, self._ranks, "This batch norm layer")
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )

    def extra_repr(self) -> str:
        size = self._mean.shape[0]
        return f"num_features={size}, momentum={self._momentum}, epsilon={self._epsilon}"


class BatchNorm2D(_BatchNorm):
    """Normalises each channel of a batch of images. See `functional.batch_norm`."""

    _ranks = (4,)


class BatchNorm1D(_BatchNorm):
    """Normalises each channel of [batch, channels], [batch, channels, length] or a Ragged."""

    _ranks = (2, 3)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        attrs = (weight_attr, bias_attr)
        super().__init__(
            num_features, momentum, epsilon, *attrs, data_format, use_global_stats, name
        )


class BatchNorm3D(_BatchNorm):
    """Normalises each channel of a batch of volumes."""

    _ranks = (5,)

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        settings = (weight_attr, bias_attr, data_format, use_global_stats, name)
        super().__init__(num_features, momentum, epsilon, *settings)


class SyncBatchNorm(_BatchNorm):
    """Batch norm for 2 to 5 axes, over the batches of all processes together.

    In training, every process must call it, and take its gradient, equally often.
    """

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        frozen = ParamAttr(trainable=False)  # as in Paddle, one that is turned off is still there
        weight, bias = (frozen if attr is False else attr for attr in (weight_attr, bias_attr))
        super().__init__(num_features, momentum, epsilon, weight, bias, data_format, None, name)

    def forward(self, x: Rows) -> Rows:
        stats = self._use_global_stats
        if not (self.training if stats is None else not stats) or not job.has_peers(
            "SyncBatchNorm"
        ):
            return super().forward(x)
        require_rank(x, self._ranks, "SyncBatchNorm")
        state = (self._mean, self._variance, self.weight, self.bias)
        return synced_batch_norm(x, *state, self._momentum, self._epsilon, self._data_format)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """`layer`, with each BatchNorm1D, 2D and 3D replaced by one of these on its parameters."""
        result = layer
        if isinstance(layer, BatchNorm1D | BatchNorm2D | BatchNorm3D):
            settings = (layer._momentum, layer._epsilon, False, False, layer._data_format)
            result = cls(layer._mean.shape[0], *settings)
            result.training, result._use_global_stats = layer.training, layer._use_global_stats
            for name, parameter in layer.named_parameters(include_sublayers=False):
                setattr(result, name, parameter)
        for name, child in list(layer._sublayer_table.items()):
            if child is not None:
                result.add_sublayer(name, cls.convert_sync_batchnorm(child))
        return result


class BatchNorm(_BatchNorm):
    """Batch norm for 2 to 5 axes, then the activation in `functional` named by `act`."""

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Attr = None,
        bias_attr: Attr = None,
        dtype: DTypeLike = "float32",
        data_layout: str = "NCHW",
        in_place: bool = False,
        moving_mean_name: str | None = None,
        moving_variance_name: str | None = None,
        do_model_average_for_mean_and_var: bool = True,
        use_global_stats: bool = False,
        trainable_statistics: bool = False,
    ) -> None:
        stats = True if use_global_stats else False if trainable_statistics else None
        super().__init__(num_channels, momentum, epsilon, param_attr, bias_attr, data_layout, stats)
        if as_dtype(dtype).itemsize > self._mean.dtype.itemsize:
            self.to(dtype=dtype)
        for statistic, name in (
            (self._mean, moving_mean_name),
            (self._variance, moving_variance_name),
        ):
            if name is not None:
                statistic.name = name
        self._act = None if act is None else named_activation(act)
        self._param_attr, self._data_layout = param_attr, data_layout
        self.training = not is_test

    def forward(self, input: Rows) -> Rows:
        output = super().forward(input)
        return output if self._act is None else self._act(output)


class LayerNorm(Layer):
    """Normalises over the last axes, whose sizes are `normalized_shape`. The weight is flat."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: None = None,
        dtype: DTypeLike = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse_device(device)
        sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self._normalized_shape = list(sizes)
        self._epsilon = epsilon
        self.weight, self.bias = _scale_and_shift(
            self,
            math.prod(sizes),
            dtype,
            weight_attr if elementwise_affine else False,
            bias_attr if elementwise_affine and bias else False,
        )

    def forward(self, input: Rows) -> Rows:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)

    def extra_repr(self) -> str:
        return f"normalized_shape={list(self._normalized_shape)}, epsilon={self._epsilon}"


class GroupNorm(Layer):
    """Normalises each sample's channels in `num_groups` groups."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        device: None = None,
        dtype: DTypeLike = None,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse_device(device)
        is_channel_last(data_format)
        self._num_groups, self._num_channels = num_groups, num_channels
        self._epsilon = epsilon
        self._data_format = data_format
        attrs = (weight_attr, bias_attr) if affine else (False, False)
        self.weight, self.bias = _scale_and_shift(self, num_channels, dtype, *attrs)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )

    def extra_repr(self) -> str:
        return f"num_groups={self._num_groups}, epsilon={self._epsilon}"


class InstanceNorm1D(Layer):
    """Normalises each channel of each signal. It keeps no running statistics for `momentum`."""

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._num_features, self._epsilon, self._momentum = num_features, epsilon, momentum
        self._weight_attr, self._bias_attr, self._data_format = weight_attr, bias_attr, data_format
        self.scale, self.bias = _scale_and_shift(self, num_features, None, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        require_rank(input, (2, 3), "InstanceNorm1D")
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )


class _InstanceNorm(Layer):
    """A group norm with one group for each channel."""

    _dims: int

    def _configure(
        self,
        num_features: int,
        epsilon: float,
        momentum: float,
        weight_attr: Attr,
        bias_attr: Attr,
        data_format: str,
    ) -> None:
        self._channel_axis = self._dims + 1 if is_channel_last(data_format, self._dims) else 1
        self._num_features, self._momentum = num_features, momentum
        self._epsilon, self._data_format = epsilon, data_format
        self.scale, self.bias = _scale_and_shift(self, num_features, None, weight_attr, bias_attr)

    def forward(self, input: Tensor) -> Tensor:
        require_rank(input, (self._dims + 2,), f"InstanceNorm{self._dims}D")
        groups = input.shape[self._channel_axis]
        return F.group_norm(input, groups, self._epsilon, self.scale, self.bias, self._data_format)


class InstanceNorm2D(_InstanceNorm):
    """Normalises each channel of each image. It keeps no running statistics for `momentum`."""

    _dims = 2

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._configure(num_features, epsilon, momentum, weight_attr, bias_attr, data_format)


class InstanceNorm3D(_InstanceNorm):
    """Normalises each channel of each volume. It keeps no running statistics for `momentum`."""

    _dims = 3

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._configure(num_features, epsilon, momentum, weight_attr, bias_attr, data_format)
