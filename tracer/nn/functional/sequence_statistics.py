"""Losses and batch statistics on a Ragged, taken over its live rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core import ragged_rows
from tracer.core.dispatch import op
from tracer.core.ragged import Ragged
from tracer.core.ragged_rules import RULES, dispatcher_of, on_rows, refusal
from tracer.core.registry import OpDef
from tracer.nn.functional.arguments import widened

_WEIGHTED_LOSSES = ("cross_entropy", "nll_loss")
_PLAIN_LOSSES = (
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "smooth_l1_loss",
)


@op("ragged_loss")
def _total(
    losses: jax.Array, weights: jax.Array | None, offsets: jax.Array, *, reduction: str
) -> jax.Array:
    is_live = ragged_rows.live(losses, offsets)
    total = jnp.sum(widened(losses), where=is_live)
    if reduction != "sum":
        weights = jnp.ones(losses.shape) if weights is None else widened(weights)
        count = offsets[-1] if reduction == "batchmean" else jnp.sum(weights, where=is_live)
        total = total / jnp.where(count == 0, 1, count)
    return total.astype(losses.dtype)


def _loss(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    reduction = attrs["reduction"]
    losses = on_rows(op, operands, {**attrs, "reduction": "none"})
    if reduction == "none":
        return losses
    weights = None
    if reduction == "mean" and op.name in _WEIGHTED_LOSSES:
        weights = on_rows(op, operands, {**attrs, "reduction": "weights"})._rows
    return _total(losses._rows, weights, losses._levels[-1], reduction=reduction)


def _is_probability(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    (x,) = operands
    return dispatcher_of(op)(ragged_rows.mask(x._rows, x._levels[-1], 0))


def _batch_norm(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    x, *others = operands
    if any(isinstance(other, Ragged) for other in others):
        raise refusal("A Ragged as a weight of batch_norm")
    offsets = x._levels[-1]
    y, *updated = dispatcher_of(op)(
        ragged_rows.mask(x._rows, offsets, 0), *others, offsets, **attrs
    )
    return x._with_rows(y), *updated


RULES.update(dict.fromkeys(_WEIGHTED_LOSSES + _PLAIN_LOSSES, _loss))
RULES.update(is_probability=_is_probability, batch_norm=_batch_norm)
