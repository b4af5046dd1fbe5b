"""Losses. Each is one op, reduction included."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core.checks import check, check_index, is_within
from tracer.core.errors import located
from tracer.core.registry import OpDef, RaggedRule
from tracer.core.tensor import Tensor
from tracer.nn.functional.activations import softmax
from tracer.nn.functional.arguments import one_of, op, widened
from tracer.ragged import layout
from tracer.ragged.rowwise import dispatcher_of, on_rows
from tracer.tensor.arguments import floating, keywords
from tracer.tensor.manipulation import unsqueeze
from tracer.tensor.norms import p_norm
from tracer_ops.exact import mean, quotient

_REDUCTIONS = ("mean", "sum", "none")
_IGNORED = -100  # the binary label that adds no loss


def _reduce(losses: Array, reduction: str, weights: Array | None = None) -> Array:
    """The "mean" divides by the sum of `weights`, if given, and is 0 when that is."""
    if reduction == "weights":  # for a Ragged, which adds up its live rows itself
        return jnp.ones_like(losses) if weights is None else weights.reshape(losses.shape)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return jnp.sum(losses)
    if weights is None:
        return mean(floating(losses))
    total = jnp.sum(weights)
    return quotient(jnp.sum(losses), jnp.where(total == 0, 1, total))


@op("ragged_loss")
def _reduce_live_rows(
    losses: Array, weights: Array | None, offsets: Array, *, reduction: str
) -> Array:
    is_live = layout.live(losses, offsets)
    total = jnp.sum(widened(losses), where=is_live)
    if reduction != "sum":
        weights = jnp.ones(losses.shape, total.dtype) if weights is None else widened(weights)
        count = offsets[-1] if reduction == "batchmean" else jnp.sum(weights, where=is_live)
        total = quotient(total, jnp.where(count == 0, 1, count))
    return total.astype(losses.dtype)


def _over_live_rows(weighted: bool = False) -> RaggedRule:
    """The rule of a loss on a Ragged. If `weighted`, its mean divides by the labels' weights."""

    def rule(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        reduction = attrs["reduction"]
        losses = on_rows(op, operands, {**attrs, "reduction": "none"})
        if reduction == "none":
            return losses
        weights = None
        if weighted and reduction == "mean":
            weights = on_rows(op, operands, {**attrs, "reduction": "weights"})._rows
        return _reduce_live_rows(losses._rows, weights, losses._levels[-1], reduction=reduction)

    return rule


def _reduction(reduction: str) -> str:
    return one_of(reduction, _REDUCTIONS, "reduction")


def _pick(scores: Array, label: Array, axis: int) -> Array:
    """Each label's score. A compare fuses with its neighbours and needs no scatter going back."""
    classes = lax.broadcasted_iota(jnp.int32, scores.shape, axis)
    return jnp.sum(jnp.where(classes == label.astype(jnp.int32), scores, 0), axis, keepdims=True)


def _class_weights(weight: Array, classes: int) -> Array:
    if weight.shape != (classes,):
        raise ValueError(f"the weight must have one element for each of {classes} classes.")
    return weight


@op("cross_entropy", ragged=_over_live_rows(weighted=True), amp="full")
def _cross_entropy(
    x: Array,
    label: Array,
    weight: Array | None,
    smoothing: Array | None,
    *,
    soft_label: bool,
    axis: int,
    ignore_index: int,
    use_softmax: bool,
    reduction: str,
) -> Array:
    axis = axis + x.ndim if axis < 0 else axis
    if not 0 <= axis < x.ndim:
        raise ValueError("axis is out of range.")
    classes, squeeze = x.shape[axis], label.ndim == x.ndim - 1
    label = jnp.expand_dims(label, axis) if squeeze else label
    hard_shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    if label.shape != (x.shape if soft_label else hard_shape):
        raise ValueError(
            "labels must have the input's shape without the class axis, or, with "
            "soft_label=True, the input's whole shape."
        )
    log_p = jax.nn.log_softmax(widened(x), axis) if use_softmax else jnp.log(widened(x))
    weights = counted = None if soft_label else label != ignore_index
    if soft_label or smoothing is not None:
        places = lax.broadcasted_iota(jnp.int32, x.shape, axis)
        target = label if soft_label else places == label.astype(jnp.int32)
        target = target.astype(log_p.dtype)
        if smoothing is not None:
            target = (1 - smoothing) * target + smoothing / classes
        losses = -jnp.sum(target * jnp.where(target == 0, 0, log_p), axis, keepdims=True)
        if weight is not None:
            mixed = jnp.moveaxis(target, axis, -1) @ _class_weights(weight, classes)
            weights = jnp.expand_dims(mixed, axis)
    elif use_softmax:
        losses = -_pick(log_p, label, axis)
    else:  # the log comes last, or a zero among the other classes would make the gradient NaN
        losses = -jnp.log(jnp.where(label == ignore_index, 1, _pick(widened(x), label, axis)))
    if weight is not None:
        if not soft_label and smoothing is None:
            weights = jnp.take(_class_weights(weight, classes), label, mode="clip")
        assert weights is not None
        weights = weights if counted is None else weights * counted
        losses = losses * weights
    elif ignore_index < 0:
        weights = None  # as in Paddle, labels ignored by a negative index count in the mean
    losses = losses if counted is None else jnp.where(counted, losses, 0)
    loss = _reduce(losses.squeeze(axis) if squeeze else losses, reduction, weights)
    return loss.astype(jnp.result_type(x, 1.0))


def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Tensor:
    """-log(softmax(input)[label]), with the classes along `axis`.

    `label` holds class ids, or probabilities with `soft_label`. A label equal to `ignore_index`
    adds no loss. As in Paddle, it still counts in the "mean" if `ignore_index` is negative and
    there is no `weight`. With `use_softmax=False`, `input` holds probabilities already.
    """
    axis, ignore_index = operator.index(axis), operator.index(ignore_index)
    if not -input.ndim <= axis < input.ndim:
        raise ValueError(located(f"cross_entropy: shape {input.shape} has no axis {axis}."))
    smoothing = None
    if type(label_smoothing) not in (int, float) or label_smoothing:
        smoothing = label_smoothing
        ok = (smoothing >= 0) & (smoothing <= 1)
        check(ok, ValueError(located("cross_entropy: label_smoothing must be in [0, 1].")))
        soft_label = label.shape == input.shape
        if reduction == "none" and label.ndim == input.ndim - 1:  # Paddle keeps the class axis
            label = unsqueeze(label, axis)
    if not soft_label:
        check_index(label, 0, input.shape[axis], "cross_entropy: label", ignore_index)
    elif ignore_index > 0:
        raise ValueError(located("cross_entropy: soft labels have no ignore_index."))
    return _cross_entropy(
        input,
        label,
        weight,
        smoothing,
        soft_label=bool(soft_label),
        axis=axis,
        ignore_index=ignore_index,
        use_softmax=bool(use_softmax),
        reduction=_reduction(reduction),
    )


@op("nll_loss", ragged=_over_live_rows(weighted=True), amp="full", floats=1)
def _nll_loss(
    x: Array, label: Array, weight: Array | None, *, ignore_index: int, reduction: str
) -> Array:
    if x.ndim == 2 and label.shape == (x.shape[0], 1):
        label = label[:, 0]
    if label.shape != (x.shape[0], *x.shape[2:]):
        raise ValueError("labels must have the input's shape without axis 1, the classes.")
    counted = label != ignore_index
    weights = counted.astype(x.dtype)
    if weight is not None:
        weights *= jnp.take(_class_weights(weight, x.shape[1]), label, mode="clip")
    losses = jnp.where(counted, -_pick(x, label[:, None], 1)[:, 0], 0) * weights
    return _reduce(losses, reduction, weights)


def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """-input[label], for log-probabilities with the classes along axis 1."""
    if input.ndim < 2:
        raise ValueError(located(f"nll_loss takes [batch, classes, ...], not {input.shape}."))
    ignore_index = operator.index(ignore_index)
    check_index(label, 0, input.shape[1], "nll_loss: label", ignore_index)
    return _nll_loss(
        input, label, weight, ignore_index=ignore_index, reduction=_reduction(reduction)
    )


def _error(x: Array, label: Array) -> Array:
    """Signed integers stay integers, as in Paddle. Unsigned ones would wrap."""
    return (widened(x) if x.dtype.kind in "ub" else x) - label


@op("mse_loss", ragged=_over_live_rows(), amp="full")
def _mse_loss(x: Array, label: Array, *, reduction: str) -> Array:
    return _reduce(jnp.square(_error(x, label)), reduction)


def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """(input - label)²."""
    return _mse_loss(input, label, reduction=_reduction(reduction))


@op("l1_loss", ragged=_over_live_rows(), amp="full")
def _l1_loss(x: Array, label: Array, *, reduction: str) -> Array:
    error = _error(x, label)
    return _reduce(error * jnp.sign(error), reduction)  # unlike jnp.abs, no gradient at zero


def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """|input - label|."""
    return _l1_loss(input, label, reduction=_reduction(reduction))


def _same_shape(x: Array, label: Array) -> None:
    if x.shape != label.shape:
        raise ValueError("the input and the label must have the same shape.")


@op("smooth_l1_loss", ragged=_over_live_rows(), amp="full", floats=1)
def _smooth_l1_loss(x: Array, label: Array, delta: Array, *, huber: bool, reduction: str) -> Array:
    _same_shape(x, label)
    error = jnp.abs(x - label)
    losses = jnp.where(error <= delta, 0.5 * error * error, delta * (error - 0.5 * delta))
    if not huber:
        losses = jnp.where(delta == 0, error, quotient(losses, jnp.where(delta == 0, 1, delta)))
    return _reduce(losses, reduction)


def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Huber's loss: quadratic up to `delta`, then linear. Divided by `delta` unless `is_huber`."""
    return _smooth_l1_loss(
        input, label, delta, huber=bool(is_huber), reduction=_reduction(reduction)
    )


def _is_probability_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    (x,) = operands
    return dispatcher_of(op)(layout.mask(x._rows, x._levels[-1], 0))


@op("is_probability", ragged=_is_probability_ragged, differentiable=False)
def _is_probability(x: Array) -> Array:
    return jnp.all((x >= 0) & (x <= 1))


def _floored_log(x: Array) -> Array:
    """log(x), but at least -100. Its slope stays finite at 0, so a wrong answer can recover."""
    slope = lax.stop_gradient(1 / jnp.maximum(x, 1e-12))
    steep = lax.stop_gradient(jnp.maximum(jnp.log(x), -100)) + slope * (x - lax.stop_gradient(x))
    return jnp.where(x < 1e-12, steep, jnp.log(jnp.maximum(x, 1e-13)))


@op("binary_cross_entropy", ragged=_over_live_rows(), amp="full", floats=1)
def _binary_cross_entropy(x: Array, label: Array, weight: Array | None, *, reduction: str) -> Array:
    _same_shape(x, label)
    p = widened(x)
    losses = -(label * _floored_log(p) + (1 - label) * _floored_log(1 - p))
    return _reduce(losses if weight is None else losses * weight, reduction).astype(x.dtype)


def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """-(label * log(input) + (1 - label) * log(1 - input)), with each log at least -100."""
    advice = "Apply sigmoid first, or use binary_cross_entropy_with_logits."
    error = ValueError(located(f"binary_cross_entropy takes probabilities in [0, 1]. {advice}"))
    if not is_within(input, 0, 1):
        check(_is_probability(input), error)
    return _binary_cross_entropy(input, label, weight, reduction=_reduction(reduction))


@op("binary_cross_entropy_with_logits", ragged=_over_live_rows(), amp="full", floats=1)
def _binary_cross_entropy_with_logits(
    x: Array, label: Array, weight: Array | None, pos_weight: Array | None, *, reduction: str
) -> Array:
    _same_shape(x, label)
    positive = label if pos_weight is None else label * pos_weight
    losses = positive * jax.nn.softplus(-x) + (1 - label) * jax.nn.softplus(x)
    losses = jnp.where(label == _IGNORED, 0, losses)
    return _reduce(losses if weight is None else losses * weight, reduction)


def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(logit). `pos_weight` scales the positive term.

    A label of -100 adds no loss, but counts in the "mean".
    """
    return _binary_cross_entropy_with_logits(
        logit, label, weight, pos_weight, reduction=_reduction(reduction)
    )


@op("kl_div", ragged=_over_live_rows(), amp="full", floats=2)
def _kl_div(x: Array, label: Array, *, log_target: bool, reduction: str) -> Array:
    _same_shape(x, label)
    if log_target:
        losses = jnp.exp(label) * (label - x)
    else:
        empty = label <= 0
        losses = label * jnp.where(empty, 0, jnp.log(jnp.where(empty, 1, label)) - x)
    if reduction == "batchmean":
        return quotient(jnp.sum(losses), x.shape[0] if x.ndim else 1)
    return _reduce(losses, reduction)


def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """label * (log(label) - input). "batchmean" divides the sum by the size of the batch."""
    one_of(reduction, (*_REDUCTIONS, "batchmean"), "reduction")
    return _kl_div(input, label, log_target=bool(log_target), reduction=reduction)


@op("margin_ranking_loss", ragged=_over_live_rows(), amp="full", floats=1)
def _margin_ranking_loss(
    x: Array, other: Array, label: Array, margin: Array, *, reduction: str
) -> Array:
    return _reduce(jax.nn.relu(label * (other - x) + margin), reduction)


def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """max(0, margin - label * (input - other)), with labels of 1 or -1."""
    return _margin_ranking_loss(input, other, label, margin, reduction=_reduction(reduction))


def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """(input - label)², with no reduction."""
    return mse_loss(input, label, "none")


@op("log_loss", ragged="rowwise", amp="full")
def _log_loss(x: Array, label: Array, epsilon: Array) -> Array:
    _same_shape(x, label)
    return -label * jnp.log(x + epsilon) - (1 - label) * jnp.log(1 - x + epsilon)


def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-4, name: str | None = None
) -> Tensor:
    """-label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon), with no reduction."""
    return _log_loss(input, label, epsilon)


def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """`cross_entropy` with no reduction and a class axis of size 1. It is always the stable one."""
    label = unsqueeze(label, axis) if label.ndim == logits.ndim - 1 else label
    loss = cross_entropy(logits, label, None, ignore_index, "none", soft_label, axis)
    return (loss, softmax(logits, axis)) if return_softmax else loss


@op("sigmoid_focal_loss", ragged=_over_live_rows(), amp="full", floats=1)
def _sigmoid_focal_loss(
    x: Array, label: Array, normalizer: Array | None, alpha: Array, gamma: Array, *, reduction: str
) -> Array:
    _same_shape(x, label)
    losses = label * jax.nn.softplus(-x) + (1 - label) * jax.nn.softplus(x)
    missed = label * jax.nn.sigmoid(-x) + (1 - label) * jax.nn.sigmoid(x)
    missed = jnp.maximum(widened(missed), 1e-37)  # the slope of a power at 0 may be infinite
    losses *= (alpha * label + (1 - alpha) * (1 - label)) * missed**gamma
    losses = jnp.where(label == _IGNORED, 0, losses)
    losses = losses if normalizer is None else quotient(losses, normalizer)
    return _reduce(losses, reduction).astype(x.dtype)


def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Binary cross-entropy times (1 - p)**gamma, where p is the probability given to the label.

    Positive labels weigh `alpha` and negative ones 1 - alpha. All is divided by `normalizer`.
    """
    reduction = _reduction(reduction)
    return _sigmoid_focal_loss(logit, label, normalizer, alpha, gamma, reduction=reduction)


def _distance(x: Array, y: Array, epsilon: Array, *, p: str, keepdim: bool = False) -> Array:
    return p_norm(x - y + epsilon, p=p, axis=(-1,), keepdim=keepdim)


_pairwise_distance = op("pairwise_distance", ragged="rowwise", amp="full", floats=2)(_distance)


@keywords
def pairwise_distance(
    x: Tensor,
    y: Tensor,
    p: float = 2.0,
    epsilon: float = 1e-6,
    keepdim: bool = False,
    name: str | None = None,
) -> Tensor:
    """The `p`-norm of x - y + epsilon along the last axis."""
    return _pairwise_distance(x, y, epsilon, p=str(float(p)), keepdim=bool(keepdim))


@op("triplet_margin_loss", ragged=_over_live_rows(), amp="full", floats=3)
def _triplet_margin_loss(
    x: Array,
    positive: Array,
    negative: Array,
    margin: Array,
    epsilon: Array,
    *,
    p: str,
    swap: bool,
    reduction: str,
) -> Array:
    if not x.shape == positive.shape == negative.shape:
        raise ValueError("the three inputs must have the same shape.")
    near, far = (_distance(x, other, epsilon, p=p) for other in (positive, negative))
    if swap:
        far = jnp.minimum(far, _distance(positive, negative, epsilon, p=p))
    return _reduce(jax.nn.relu(near - far + margin), reduction)


def triplet_margin_loss(
    input: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    epsilon: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """max(0, d(input, positive) - d(input, negative) + margin), by `pairwise_distance`.

    With `swap`, d(positive, negative) takes the second one's place where it is smaller.
    """
    check(margin >= 0, ValueError(located("triplet_margin_loss: margin must not be negative.")))
    options = {"p": str(float(p)), "swap": bool(swap), "reduction": _reduction(reduction)}
    return _triplet_margin_loss(input, positive, negative, margin, epsilon, **options)


@op("cosine_embedding_loss", ragged=_over_live_rows(), amp="full", floats=2)
def _cosine_embedding_loss(
    a: Array, b: Array, label: Array, margin: Array, *, reduction: str
) -> Array:
    if a.shape != b.shape or a.ndim not in (1, 2) or label.ndim != 1:
        raise ValueError("it needs two vectors or batches of one shape, and a vector of labels.")
    cosine = (a * b).sum(-1) * lax.rsqrt(((a * a).sum(-1) + 1e-11) * ((b * b).sum(-1) + 1e-11))
    apart = jnp.where(label == -1, jax.nn.relu(cosine - margin), 0)
    return _reduce(jnp.where(label == 1, 1 - cosine, apart), reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    label: Tensor,
    margin: float = 0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """1 - cosine where the label is 1, and max(0, cosine - margin) where it is -1."""
    return _cosine_embedding_loss(input1, input2, label, margin, reduction=_reduction(reduction))
