"""Normalisation. Statistics are taken in at least float32, whatever the input's precision."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from tracer.core import dispatch
from tracer.core.dtypes import float32
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, assign_all
from tracer.nn.functional.arguments import (
    Rows,
    feature_axis,
    is_channel_last,
    op,
    require_rank,
    widened,
)
from tracer.ragged import Ragged
from tracer.ragged.layout import live, mask
from tracer.ragged.rowwise import dispatcher_of, on_rows, refusal
from tracer.tensor.arguments import keywords, torch_form
from tracer_ops import exact
from tracer_ops.backend import SEQUENCES
from tracer_ops.image import normalise_batch
from tracer_ops.matrix import live_layer_norm


def _standardize(x: Array, axes: tuple[int, ...], epsilon: float) -> Array:
    centred = x - exact.mean(x, axes, keepdims=True)
    return centred * lax.rsqrt(exact.mean(centred * centred, axes, keepdims=True) + epsilon)


def _affine(x: Array, weight: Array | None, bias: Array | None, shape: Sequence[int]) -> Array:
    for array in (weight, bias):
        if array is not None and array.size != math.prod(shape):
            raise ValueError(f"the weight and the bias must have {math.prod(shape)} elements.")
    x = x if weight is None else x * weight.reshape(shape)
    return x if bias is None else x + bias.reshape(shape)


def channels_last(x: Array, channel_last: bool, *per_channel: Array | None) -> Array:
    if x.ndim < 2:
        raise ValueError("the input needs a batch axis and a channel axis.")
    x = x if channel_last else jnp.moveaxis(x, 1, -1)
    for array in per_channel:
        if array is not None and array.shape != x.shape[-1:]:
            raise ValueError(f"the input has {x.shape[-1]} channels, not {array.size}.")
    return x


def _batch_norm_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    x, *others = operands
    if any(isinstance(other, Ragged) for other in others):
        raise refusal("A Ragged as a weight of batch_norm")
    offsets = x._levels[-1]
    y, *updated = dispatcher_of(op)(mask(x._rows, offsets, 0), *others, offsets, **attrs)
    return x._with_rows(y), *updated


@dispatch.op("batch_norm", ragged=_batch_norm_ragged, weights=(1,), floats=1)
def _batch_norm(
    x: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array | None,
    bias: Array | None,
    momentum: Array,
    offsets: Array | None = None,  # of a Ragged, whose spare rows must hold zeros
    *,
    epsilon: float,
    channel_last: bool,
) -> tuple[Array, Array, Array]:
    rows = widened(channels_last(x, channel_last, running_mean, running_var, weight, bias))
    axes = tuple(range(x.ndim - 1))
    count = (rows.shape[0] if offsets is None else offsets[-1]) * math.prod(rows.shape[1:-1])
    if offsets is None:
        scale, shift = (
            jnp.full(rows.shape[-1], default, rows.dtype) if given is None else widened(given)
            for given, default in ((weight, 1), (bias, 0))
        )
        y, mean, variance = normalise_batch(rows, scale, shift, epsilon)
    else:
        mean = exact.quotient(jnp.sum(rows, axes), jnp.maximum(count, 1))
        squares = jnp.sum(jnp.square(rows - mean), axes, where=live(rows, offsets))
        variance = exact.quotient(squares, jnp.maximum(count, 1))
        y = _affine((rows - mean) * lax.rsqrt(variance + epsilon), weight, bias, mean.shape)
    if type(count) is not int or count < 2:
        too_few = jnp.asarray(count) < 2
        y, momentum = jnp.where(too_few, rows, y), jnp.where(too_few, 1, momentum)
    updated = moved_statistics((running_mean, running_var), (mean, variance), momentum)
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(x.dtype), updated[0], updated[1]


def moved_statistics(
    running: Sequence[Array], batch: Sequence[Array], momentum: Array
) -> list[Array]:
    """The next running statistics. They could never recover from a batch that overflowed."""
    moved = [
        (momentum * old + (1 - momentum) * new).astype(old.dtype)
        for old, new in zip(running, batch)
    ]
    is_finite = jnp.isfinite(jnp.stack(moved)).all()
    return [lax.stop_gradient(jnp.where(is_finite, new, old)) for old, new in zip(running, moved)]


@op("batch_norm_infer", ragged="rowwise", weights=(1,), floats=1)
def _batch_norm_infer(
    x: Array,
    mean: Array,
    variance: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    epsilon: float,
    channel_last: bool,
) -> Array:
    rows = widened(channels_last(x, channel_last, mean, variance, weight, bias))
    scale = lax.rsqrt(variance + epsilon) * (1 if weight is None else weight)
    y = _affine(rows - mean, scale, bias, mean.shape)
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(x.dtype)


def batch_norm(
    x: Rows,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Rows:
    """Normalise each channel by the running statistics or, in training, by the batch's own.

    The batch's mean and biased variance then update the running ones in place:
    running = momentum * running + (1 - momentum) * batch. A batch with an infinity or a NaN leaves
    them as they are. `use_global_stats` overrides `training`.
    As in Paddle, a batch with one value for each channel passes unchanged, and updates nothing.
    """
    last = is_channel_last(data_format)
    operands = (x, running_mean, running_var, weight, bias)
    if not training if use_global_stats is None else use_global_stats:
        return _batch_norm_infer(*operands, epsilon=epsilon, channel_last=last)
    y: Rows
    y, *updated = _batch_norm(*operands, momentum, epsilon=epsilon, channel_last=last)
    assign_all([running_mean, running_var], updated)
    return y


@dispatch.op("sequence_layer_norm", weights=(2,))
def _sequence_layer_norm(
    rows: Array, offsets: Array, weight: Array, bias: Array, *, epsilon: float
) -> Array:
    return live_layer_norm(rows, offsets[-1], weight, bias, epsilon)


def _layer_norm_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """The usual case has an op of its own, which spends no time on spare rows."""
    x, weight, bias = operands
    if (
        modes.amp is None
        and all(isinstance(each, Tensor) for each in (weight, bias))
        and x.dtype == weight.dtype == bias.dtype == float32
        and x.ndim == 2
        and x.shape[1:] == weight.shape == bias.shape == list(attrs["shape"])
    ):
        given = (x._rows, x._levels[-1], weight, bias)
        return x._with_rows(_sequence_layer_norm(*given, epsilon=attrs["epsilon"]))
    return on_rows(op, operands, attrs)


@op(
    "layer_norm",
    sizes=("shape",),
    ragged=_layer_norm_ragged,
    amp="full",
    native=True,
    weights=(1, 2),
    floats=1,
)
def _layer_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    shape: tuple[int, ...],
    epsilon: float,
    native: bool = False,
) -> Array:
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"the input's shape must end in {list(shape)}.")
    if native and weight is not None and bias is not None:
        is_plain = weight.shape == bias.shape == shape == x.shape[-1:]
        if is_plain and SEQUENCES.suits(x, weight, bias, at_capacity=True):
            return live_layer_norm(x, None, weight, bias, epsilon)
    y = _standardize(widened(x), tuple(range(-len(shape), 0)), epsilon)
    return _affine(y, weight, bias, shape).astype(x.dtype)


def layer_norm(
    x: Rows,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Rows:
    """Normalise over the last axes, whose sizes are `normalized_shape`; then scale and shift."""
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    if not isinstance(x, Tensor):
        feature_axis(x, -len(sizes), "layer_norm")
    return _layer_norm(x, weight, bias, shape=tuple(map(operator.index, sizes)), epsilon=epsilon)


@op("group_norm", amp="full", weights=(1, 2), floats=1)
def _group_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    groups: int,
    epsilon: float,
    channel_last: bool,
) -> Array:
    rows = widened(channels_last(x, channel_last, weight, bias))
    channels = rows.shape[-1]
    if groups < 1 or channels % groups:
        raise ValueError(f"{channels} channels do not split into {groups} groups.")
    grouped = rows.reshape(rows.shape[0], math.prod(rows.shape[1:-1]), groups, channels // groups)
    y = _affine(
        _standardize(grouped, (1, 3), epsilon).reshape(rows.shape), weight, bias, [channels]
    )
    return (y if channel_last else jnp.moveaxis(y, -1, 1)).astype(x.dtype)


@keywords
def _group_norm_as_torch(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    return group_norm(x, num_groups, epsilon, weight, bias)


@torch_form(_group_norm_as_torch, 2, lambda weight: isinstance(weight, Tensor | None))
@keywords
def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalise each sample's channels in `num_groups` groups; then scale and shift per channel."""
    last = is_channel_last(data_format)
    groups = operator.index(num_groups)
    return _group_norm(x, weight, bias, groups=groups, epsilon=epsilon, channel_last=last)


def instance_norm(
    x: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Normalise each channel of each sample. As in Paddle, running statistics do not move."""
    if not use_input_stats or is_channel_last(data_format):
        raise NotImplementedError(
            located(
                "instance_norm takes the channels on axis 1, and the input's own statistics. "
                "Paddle does so whatever it is told. For other layouts use group_norm, and for "
                "running statistics batch_norm."
            )
        )
    require_rank(x, (2, 3, 4, 5), "instance_norm")
    return group_norm(x, x.shape[1], eps, weight, bias)


@dispatch.op("rms_norm", sizes=("shape",), ragged="rowwise", weights=(1,), floats=1)
def _rms_norm(
    x: Array, weight: Array | None, *, shape: tuple[int, ...], epsilon: float
) -> tuple[Array, Array]:
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"the input's shape must end in {list(shape)}.")
    axes, wide = tuple(range(-len(shape), 0)), widened(x)
    factor = lax.rsqrt(exact.mean(wide * wide, axes, keepdims=True) + epsilon)
    return _affine(wide * factor, weight, None, shape).astype(x.dtype), factor.squeeze(axes)


def rms_norm(
    input: Rows,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    eps: float = 1e-5,
    name: str | None = None,
) -> tuple[Rows, Rows]:
    """`input * factor * weight` and `factor`, 1 / sqrt(mean(input²) + eps) on the last axes."""
    sizes = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
    feature_axis(input, -len(sizes), "rms_norm")
    y, factor = _rms_norm(input, weight, shape=tuple(map(operator.index, sizes)), epsilon=eps)
    return y, factor
