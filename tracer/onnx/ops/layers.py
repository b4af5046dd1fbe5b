"""Products, activations and norms."""

from __future__ import annotations

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.nn.functional.arguments import widened
from tracer.onnx.nodes import OPS, OPSET, common, is_float, mapped, node, require, rule
from tracer.onnx.primitives.indexing import top_k
from tracer.onnx.primitives.matrices import matmul
from tracer.sizes.extents import Dim, is_free


def are_plain(*arrays: Array | None) -> bool:
    """Whether all have one of the dtypes that runtimes have every kernel for, and the same one."""
    dtypes = {x.dtype.name for x in arrays if x is not None}
    return dtypes in ({"float32"}, {"float16"})


@rule(OPS, "linear")
def _linear(x: Array, weight: Array, bias: Array | None) -> Array | None:
    if not are_plain(x, weight, bias) or x.ndim < 2 or weight.ndim != 2:
        return None
    y = matmul(x, weight)
    return y if bias is None else mapped("Add", y, bias)


OPS["sequence_linear"] = lambda rows, offsets, weight, bias: _linear(rows, weight, bias)


@rule(OPS, "matmul")
def _matmul(x: Array, y: Array, *, transpose_x: bool, transpose_y: bool) -> Array | None:
    if not are_plain(x, y) or min(x.ndim, y.ndim) < 2:
        return None
    return matmul(x.mT if transpose_x else x, y.mT if transpose_y else y)


@rule(OPS, "topk")
def _topk(x: Array, *, k: Dim, axis: int, largest: bool) -> list[Array] | None:
    return top_k(x, k=k, axis=axis, largest=largest) if x.ndim else None


@rule(OPS, "squeeze")
def _squeeze(x: Array, *, axis: tuple[int, ...] | None) -> None:
    """An axis stays unless its size is 1, and a graph cannot change its number of axes."""
    for size in x.shape if axis is None or not x.ndim else [x.shape[i] for i in axis]:
        if is_free(size):
            require(jnp.asarray(size) != 1, f"squeeze() would drop the axis of size {size}.")


# Activations


def _activation(op: str, x: Array, *others: Any, **attrs: Any) -> Array | None:
    return node(op, x.shape, x, *others, **attrs) if are_plain(x) else None


def _softmax(op: str, x: Array, axis: int) -> Array | None:
    return (
        node(op, x.shape, common(x), axis=axis).astype(x.dtype) if is_float(x) and x.ndim else None
    )


OPS.update(
    relu=lambda x: _activation("Relu", x),
    relu6=lambda x: _activation("Clip", x, np.zeros((), x.dtype), np.full((), 6, x.dtype)),
    hardswish=lambda x: _activation("HardSwish", x),
    softmax=lambda x, *, axis: _softmax("Softmax", x, axis),
    log_softmax=lambda x, *, axis: _softmax("LogSoftmax", x, axis),
)


@rule(OPS, "gelu")
def _gelu(x: Array, *, approximate: bool) -> Array | None:
    if OPSET.get() < 20:
        return None
    return _activation("Gelu", x, approximate="tanh" if approximate else "none")


# Norms


def or_constant(x: Array | None, shape: Any, value: float, like: Array) -> Array:
    return jnp.full(shape, value, like.dtype) if x is None else x.reshape(shape)


@rule(OPS, "batch_norm_infer")
def _batch_norm(x: Array, *operands: Any, epsilon: float, channel_last: bool) -> Array | None:
    if not are_plain(x, *operands) or (channel_last and x.ndim > 2) or x.ndim < 2:
        return None
    mean, variance, weight, bias = operands
    affine = or_constant(weight, mean.shape, 1, x), or_constant(bias, mean.shape, 0, x)
    return node("BatchNormalization", x.shape, x, *affine, mean, variance, epsilon=float(epsilon))


@rule(OPS, "layer_norm")
def _layer_norm(
    x: Array, weight: Array | None, bias: Array | None, *, shape: tuple[Dim, ...], epsilon: float
) -> Array | None:
    if not are_plain(x, weight, bias):
        return None
    affine = or_constant(weight, shape, 1, x), None if bias is None else bias.reshape(shape)
    return node("LayerNormalization", x.shape, x, *affine, axis=-len(shape), epsilon=float(epsilon))


@rule(OPS, "sequence_layer_norm")
def _sequence_layer_norm(
    rows: Array, offsets: Array, weight: Array, bias: Array, *, epsilon: float
) -> Array | None:
    return _layer_norm(rows, weight, bias, shape=rows.shape[-1:], epsilon=epsilon)


@rule(OPS, "group_norm")
def _group_norm(
    x: Array, *affine: Array | None, groups: int, epsilon: float, channel_last: bool
) -> Array | None:
    """As an instance norm of the groups, which more runtimes have than GroupNormalization."""
    if not are_plain(x, *affine) or channel_last:
        return None
    grouped = x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups)
    plain = np.ones(groups, x.dtype), np.zeros(groups, x.dtype)
    y = node("InstanceNormalization", grouped.shape, grouped, *plain, epsilon=float(epsilon))
    y = y.reshape(x.shape)
    for apply, each in zip((jnp.multiply, jnp.add), affine):
        y = y if each is None else apply(y, each.reshape(-1, *[1] * (x.ndim - 2)))
    return y


@rule(OPS, "rms_norm")
def _rms_norm(
    x: Array, weight: Array | None, *, shape: tuple[Dim, ...], epsilon: float
) -> tuple[Array, Array] | None:
    if not are_plain(x, weight) or OPSET.get() < 23:
        return None
    scale, axes = or_constant(weight, shape, 1, x), tuple(range(-len(shape), 0))
    y = node("RMSNormalization", x.shape, x, scale, axis=axes[0], epsilon=float(epsilon))
    return y, (jnp.mean(widened(x) ** 2, axes) + epsilon) ** -0.5
