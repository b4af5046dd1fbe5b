"""Linear maps, lookups, dropout and small vector functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core import dispatch
from tracer.core.autograd.sparse import LOOKUP
from tracer.core.checks import check, check_index
from tracer.core.dtypes import float32
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.random import as_key, next_seed
from tracer.core.ranges import rules as range_rules
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, assign_all
from tracer.nn.functional.arguments import (
    Rows,
    feature_axis,
    is_channel_last,
    one_of,
    op,
    require_rank,
    widened,
)
from tracer.ragged import Ragged
from tracer.ragged.rowwise import on_rows, refusal
from tracer.runtime.in_place import borrowing, can_borrow
from tracer.tensor.arguments import deliver, integer, keywords
from tracer.tensor.norms import p_norm
from tracer_ops.dropout import Dropout
from tracer_ops.exact import quotient
from tracer_ops.matrix import live_linear, multiply


@dispatch.op("sequence_linear", weights=(2,))
def _sequence_linear(rows: Array, offsets: Array, weight: Array, bias: Array | None) -> Array:
    return live_linear(rows, offsets[-1], weight, bias)


def _linear_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    """The usual case has an op of its own, which spends no time on spare rows."""
    x, weight, bias = operands
    others = [weight] if bias is None else [weight, bias]
    if (
        modes.amp is None
        and all(isinstance(each, Tensor) and each.dtype == x.dtype == float32 for each in others)
        and x.ndim > 1
        and weight.shape[:-1] == x.shape[-1:]
        and (bias is None or bias.shape == weight.shape[1:])
    ):
        return x._with_rows(_sequence_linear(x._rows, x._levels[-1], weight, bias))
    return on_rows(op, operands, attrs, "bilinear")


@op("linear", ragged=_linear_ragged, amp="low", native=True, weights=(1,))
def _linear(x: Array, weight: Array, bias: Array | None, *, native: bool = False) -> Array:
    if x.ndim == 0 or weight.ndim not in (1, 2) or x.shape[-1] != weight.shape[0]:
        raise ValueError("the input's last size must be the first size of a 2-D weight.")
    if native and weight.ndim == 2 and (bias is None or bias.shape == weight.shape[1:]):
        return live_linear(x, None, weight, bias)
    y = multiply(x, weight) if weight.ndim == 2 else multiply(x, weight[:, None])[..., 0]
    return y if bias is None else y + bias


def linear(x: Rows, weight: Tensor, bias: Tensor | None = None, name: str | None = None) -> Rows:
    """x @ weight + bias, with `weight` of shape [in, out]."""
    return _linear(x, weight, bias)


@op("bilinear", ragged="rowwise", weights=(2,))
def _bilinear(a: Array, b: Array, weight: Array, bias: Array | None) -> Array:
    if a.ndim != 2 or b.ndim != 2 or weight.shape[1:] != (a.shape[1], b.shape[1]):
        raise ValueError("it needs [batch, n], [batch, m] and a weight of [out, n, m].")
    y = jnp.einsum("bi,oij,bj->bo", a, weight, b)
    return y if bias is None else y + bias


def bilinear(
    x1: Rows, x2: Rows, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Rows:
    """x1 @ weight[k] @ x2 + bias[0, k] for each pair of rows and each output k."""
    return _bilinear(x1, x2, weight, bias)


def _embedding_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    if isinstance(operands[1], Ragged):
        raise refusal("Looking up rows")
    return on_rows(op, operands, attrs, "linear", has_rows=(True, False))


@jax.custom_jvp
def _take(weight: Array, ids: Array) -> Array:
    return jnp.take(weight, ids, axis=0, mode="clip")


@_take.defjvp
def _take_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    """The gradient is a long sum, so half precision is widened for it."""
    (weight, ids), wide = primals, jnp.promote_types(primals[0].dtype, jnp.float32)
    taken = jnp.take(tangents[0].astype(wide), ids, axis=0, mode="clip")
    return _take(weight, ids), taken.astype(weight.dtype)


def _look_up(ids: Array, weight: Array, padding_idx: int | None) -> Array:
    if weight.ndim != 2:
        raise ValueError("the weight must be a 2-D table.")
    rows = _take(weight, ids)
    return rows if padding_idx is None else jnp.where((ids == padding_idx)[..., None], 0, rows)


@op("embedding", ragged=_embedding_ragged)
def _embedding(ids: Array, weight: Array, *, padding_idx: int | None) -> Array:
    return _look_up(ids, weight, padding_idx)


@dispatch.op(LOOKUP)
def _sparse_embedding(
    ids: Array, weight: Array, offsets: Array | None, *, padding_idx: int | None
) -> Array:
    """`embedding`, for which a backward pass gives the table a sparse gradient."""
    return _look_up(ids, weight, padding_idx)


def _sparse_lookup(x: Any, weight: Tensor, padding_idx: int | None) -> Any:
    ids, offsets = (x._rows, x._levels[-1]) if isinstance(x, Ragged) else (x, None)

    def look_up(table: Tensor) -> Any:
        return _sparse_embedding(ids, table, offsets, padding_idx=padding_idx)

    rows = borrowing(weight, look_up) if can_borrow(weight) else look_up(weight)
    # An AMP list that names `embedding` would have cast the whole table.
    if (amp := modes.amp) and "embedding" in (amp.low if rows.dtype == float32 else amp.full):
        rows = dispatch.cast(rows, dtype=amp.dtype.name if rows.dtype == float32 else "float32")
    return rows if offsets is None else x._with_rows(rows)


@dispatch.op("embedding_renorm", differentiable=False)
def _renorm(ids: Array, weight: Array, max_norm: Array, *, norm_type: float) -> Array:
    rows = weight[ids.ravel()]
    norms = jnp.linalg.norm(rows, norm_type, axis=1, keepdims=True)
    return weight.at[ids.ravel()].set(
        rows * jnp.where(norms > max_norm, max_norm / (norms + 1e-7), 1)
    )


@dispatch.op("embedding_scale_gradient")
def _scale_gradient_by_count(ids: Array, weight: Array) -> Array:
    counts = jnp.zeros(len(weight), weight.dtype).at[ids.ravel()].add(1)
    frozen = lax.stop_gradient(weight)
    return frozen + (weight - frozen) / jnp.maximum(counts, 1)[:, None]


def embedding(
    x: Rows,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Rows:
    """The rows of `weight` at the ids in `x`. Id `padding_idx` gives zeros and no gradient.

    `max_norm` first shrinks the rows looked up, in place. With `sparse`, the gradient holds only
    those rows, and an optimizer can leave the others alone. `scale_grad_by_freq` makes it dense.
    """
    rows = weight.shape[0]
    if padding_idx is not None:
        padding_idx = operator.index(padding_idx)
        if not -rows <= padding_idx < rows:
            raise ValueError(located(f"padding_idx {padding_idx} is not among {rows} rows."))
        padding_idx %= rows
    check_index(x, 0, rows, "embedding: id")
    if max_norm:
        assign_all([weight], [_renorm(x, weight, max_norm, norm_type=norm_type)])
    if scale_grad_by_freq:
        weight = _scale_gradient_by_count(x, weight)
    elif (
        sparse
        and isinstance(weight, Tensor)
        and ((modes.grad and not weight._stop) or can_borrow(weight))
    ):
        rows_found: Rows = _sparse_lookup(x, weight, padding_idx)
        return rows_found
    return _embedding(x, weight, padding_idx=padding_idx)


@op("one_hot", sizes=("classes",), ragged="rowwise", bounds=range_rules.unit)
def _one_hot(x: Array, *, classes: int, dtype: str) -> Array:
    return jax.nn.one_hot(x.astype(jnp.int32), classes, dtype=dtype)


@keywords
def one_hot(x: Rows, num_classes: int = -1, name: str | None = None) -> Rows:
    """A new last axis of `num_classes` floats, 1 at each id. -1 takes the largest id plus one."""
    classes = integer(num_classes)
    if classes == -1:
        ids: Any = x
        classes = int((ids.values if isinstance(x, Ragged) else ids).numpy().max()) + 1
    check_index(x, 0, classes, "one_hot: id")
    return _one_hot(x, classes=classes, dtype="float32")


def seeded_dropout(p: Array, seed: Array) -> Dropout:
    """The kernel of dropout, from an op's operands."""
    return Dropout(p.reshape(()), jax.random.key_data(as_key(seed)))


@op("dropout", ragged="rowwise")
def _dropout(
    x: Array, p: Array, seed: Array, *, axes: tuple[int, ...] | None, upscale: bool
) -> Array:
    shape = [size if axes is None or i in axes else 1 for i, size in enumerate(x.shape)]
    place = lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)
    return seeded_dropout(p, seed).apply(x, place, upscale=upscale)


@op("dropout_downscale", ragged="rowwise")
def _downscale(x: Array, p: Array) -> Array:
    return x * (1 - p.reshape(())).astype(x.dtype)


def check_probability(p: Any) -> None:
    ok = (p >= 0) & (p <= 1)
    if ok is not True:
        shown = f", not {p}" if type(p) in (int, float) else ""
        check(ok, ValueError(located(f"A dropout probability must be between 0 and 1{shown}.")))


def never_drops(p: Any) -> bool:
    """Whether `p` is zero, so that no random numbers are drawn. A tensor is not looked at."""
    return not isinstance(p, Tensor) and bool(p == 0)


def dropout(
    x: Rows,
    p: float | Tensor = 0.5,
    axis: int | Sequence[int] | None = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Rows:
    """Zero each element with probability `p`; with `axis`, one draw per index of those axes.

    "upscale_in_train" divides what is kept by 1 - p. "downscale_in_infer" multiplies by 1 - p
    when not `training` instead.
    """
    one_of(mode, ("upscale_in_train", "downscale_in_infer"), "dropout: mode")
    check_probability(p)
    upscale = mode == "upscale_in_train"
    if (upscale and not training) or never_drops(p):
        return x
    if training:
        axes = None if axis is None else _mask_axes(x, axis)
        result = _dropout(x, p, next_seed(), axes=axes, upscale=upscale)
    else:
        result = _downscale(x, p)
    return deliver(result, x if inplace and isinstance(x, Tensor) else None)


def dropout2d(
    x: Tensor,
    p: float = 0.5,
    training: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Zero each whole channel of each image with probability `p`."""
    require_rank(x, (4,), "dropout2d")
    return dropout(x, p, (0, 3 if is_channel_last(data_format, 2) else 1), training)


def _mask_axes(x: Tensor | Ragged, axis: int | Sequence[int]) -> tuple[int, ...]:
    axes = tuple(map(operator.index, axis if isinstance(axis, Sequence) else [axis]))
    if not all(-x.ndim <= i < x.ndim for i in axes):
        raise ValueError(located(f"dropout: axis {axis} is out of range for shape {x.shape}."))
    return tuple([i % x.ndim for i in axes])


def _norm(x: Array, p: float, axis: int) -> Array:
    return p_norm(x, p=str(p), axis=(axis,), keepdim=True)


@op("normalize", ragged="rowwise", amp="full")
def _normalize(x: Array, epsilon: Array, *, p: float, axis: int) -> Array:
    wide = widened(x)
    return quotient(wide, jnp.maximum(_norm(wide, p, axis), epsilon)).astype(
        jnp.result_type(x, 1.0)
    )


@keywords
def normalize(
    x: Rows,
    p: float = 2,
    axis: int = 1,
    epsilon: float = 1e-12,
    out: Tensor | None = None,
    name: str | None = None,
) -> Rows:
    """x / max(‖x‖ₚ, epsilon) along `axis`."""
    return deliver(_normalize(x, epsilon, p=p, axis=feature_axis(x, axis, "normalize")), out)


@op("cosine_similarity", ragged="rowwise", amp="full")
def _cosine_similarity(a: Array, b: Array, epsilon: Array, *, axis: int) -> Array:
    dtype = jnp.result_type(a, b, 1.0)
    a, b = jnp.broadcast_arrays(widened(a), widened(b))
    scale = jnp.maximum(_norm(a, 2, axis) * _norm(b, 2, axis), epsilon)
    return quotient(jnp.sum(a * b, axis), scale.squeeze(axis)).astype(dtype)


@keywords
def cosine_similarity(x1: Rows, x2: Rows | Tensor, axis: int = 1, eps: float = 1e-8) -> Rows:
    """x1 · x2 / max(‖x1‖ ‖x2‖, eps) along `axis`, after broadcasting."""
    pair: Any = (x1, x2)
    widest = max(pair, key=lambda x: (x.ndim, isinstance(x, Ragged)))
    return _cosine_similarity(x1, x2, eps, axis=feature_axis(widest, axis, "cosine_similarity"))


@op("label_smooth", ragged="rowwise")
def _label_smooth(label: Array, prior: Array | None, epsilon: Array) -> Array:
    return (1 - epsilon) * label + epsilon * (
        1 / label.shape[-1] if prior is None else prior.ravel()
    )


def label_smooth(
    label: Rows, prior_dist: Tensor | None = None, epsilon: float = 0.1, name: str | None = None
) -> Rows:
    """(1 - epsilon) * label + epsilon * prior_dist, which is uniform by default."""
    feature_axis(label, -1, "label_smooth")
    check((epsilon >= 0) & (epsilon <= 1), ValueError("label_smooth: epsilon must be in [0, 1]."))
    return _label_smooth(label, prior_dist, epsilon)
