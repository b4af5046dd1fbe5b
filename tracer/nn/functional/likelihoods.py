"""Losses for targets that are not one class: measurements, counts, signs, sets and masks."""

from __future__ import annotations

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core.checks import check, check_index, is_within
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import op, widened
from tracer.nn.functional.losses import _over_live_rows, _reduce, _reduction, _same_shape
from tracer.tensor.manipulation import unsqueeze

_HALF_LOG_TAU = math.log(math.tau) / 2


@op("gaussian_nll_loss", ragged=_over_live_rows(), amp="full")
def _gaussian_nll_loss(
    x: Array, label: Array, variance: Array, epsilon: Array, *, full: bool, reduction: str
) -> Array:
    if variance.shape not in (x.shape, (*x.shape[:-1], 1)):
        raise ValueError("variance must have the input's shape, or one number for each last axis.")
    fixed = lax.stop_gradient(variance)
    floored = jnp.maximum(fixed, epsilon) + (variance - fixed)  # a tiny variance still learns
    losses = (jnp.log(floored) + (x - label) ** 2 / floored) / 2
    return _reduce(losses + _HALF_LOG_TAU if full else losses, reduction)


def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-6,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """(log(v) + (input - label)² / v) / 2 for v = max(variance, epsilon).

    `full` adds the constant log(2π) / 2. `variance` may lack the last axis.
    """
    if not is_within(variance, 0, math.inf):
        negative = ValueError(located("gaussian_nll_loss: a variance is negative."))
        check(~(variance < 0).any(), negative)
    if variance.ndim == input.ndim - 1:
        variance = unsqueeze(variance, -1)
    options = {"full": bool(full), "reduction": _reduction(reduction)}
    return _gaussian_nll_loss(input, label, variance, epsilon, **options)


@op("poisson_nll_loss", ragged=_over_live_rows(), amp="full")
def _poisson_nll_loss(
    x: Array, label: Array, epsilon: Array, *, log_input: bool, full: bool, reduction: str
) -> Array:
    _same_shape(x, label)
    losses = jnp.exp(x) - label * x if log_input else x - label * jnp.log(x + epsilon)
    if full:
        count = jnp.where(label > 1, label, 1).astype(losses.dtype)
        losses += jnp.where(label > 1, (count + 0.5) * jnp.log(count) - count + _HALF_LOG_TAU, 0)
    return _reduce(losses, reduction)


def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-8,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """rate - label * log(rate), where `input` is the rate's logarithm or else the rate itself.

    `full` adds Stirling's estimate of log(label!). `epsilon` is added to a rate in the logarithm.
    """
    check(epsilon > 0, ValueError(located("poisson_nll_loss: epsilon must be positive.")))
    options = {"log_input": bool(log_input), "full": bool(full), "reduction": _reduction(reduction)}
    return _poisson_nll_loss(input, label, epsilon, **options)


@op("hinge_embedding_loss", ragged=_over_live_rows(), amp="full")
def _hinge_embedding_loss(x: Array, label: Array, margin: Array, *, reduction: str) -> Array:
    apart = jnp.where(label == -1, jax.nn.relu(margin - x), 0)
    return _reduce(jnp.where(label == 1, x, apart), reduction)


def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The distance `input` where the label is 1, and max(0, margin - input) where it is -1."""
    return _hinge_embedding_loss(input, label, margin, reduction=_reduction(reduction))


@op("soft_margin_loss", ragged=_over_live_rows(), amp="full")
def _soft_margin_loss(x: Array, label: Array, *, reduction: str) -> Array:
    _same_shape(x, label)
    return _reduce(jax.nn.softplus(-label.astype(jnp.result_type(x, 1.0)) * x), reduction)


def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """log(1 + exp(-label * input)), for labels of 1 and -1."""
    return _soft_margin_loss(input, label, reduction=_reduction(reduction))


@op("multi_label_soft_margin_loss", ragged=_over_live_rows(), amp="full")
def _multi_label_soft_margin_loss(
    x: Array, label: Array, weight: Array | None, *, reduction: str
) -> Array:
    _same_shape(x, label)
    losses = label * jax.nn.softplus(-x) + (1 - label) * jax.nn.softplus(x)
    return _reduce((losses if weight is None else losses * weight).mean(-1), reduction)


def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """The binary cross entropy of the logits, times `weight`, averaged over the last axis."""
    return _multi_label_soft_margin_loss(input, label, weight, reduction=_reduction(reduction))


@op("dice_loss", amp="full")
def _dice_loss(x: Array, label: Array, epsilon: Array) -> Array:
    if x.ndim < 2 or label.shape != (*x.shape[:-1], 1):
        raise ValueError("the input must be [batch, ..., classes], and the label [batch, ..., 1].")
    chances, axes = widened(x), tuple(range(1, x.ndim))
    truth = (label == jnp.arange(x.shape[-1], dtype=jnp.int32)).astype(chances.dtype)
    overlap = 2 * jnp.sum(chances * truth, axes) / (jnp.sum(chances + truth, axes) + epsilon)
    return jnp.mean(1 - overlap).astype(jnp.result_type(x, 1.0))


def dice_loss(
    input: Tensor, label: Tensor, epsilon: float = 1e-5, name: str | None = None
) -> Tensor:
    """The batch's mean of 1 - 2 Σ p y / (Σ p + Σ y + epsilon), where y is the label as one-hot.

    `input` holds probabilities p, with the classes last. `label` has a last axis of size 1.
    """
    check_index(label, 0, input.shape[-1], "dice_loss: label")
    return _dice_loss(input, label, epsilon)
