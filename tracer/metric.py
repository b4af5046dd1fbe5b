"""Measures of a model's quality."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tracer.core.checks import check_index
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.modes import native
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor
from tracer.ragged import Ragged
from tracer.ragged.rowwise import dispatcher_of, rows_like
from tracer.tensor.arguments import deliver
from tracer.tensor.sorting import topk

__all__ = ["accuracy"]


def _accuracy_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    best, label = operands
    assert isinstance(best, Ragged)
    return dispatcher_of(op)(best._rows, rows_like(best, label, "accuracy"), best._levels[-1])


@op("accuracy", ragged=_accuracy_ragged, differentiable=False)
def _accuracy(
    best: jax.Array, label: jax.Array, offsets: jax.Array | None = None
) -> tuple[jax.Array, jax.Array, jax.Array]:
    hits = jnp.any(best == label.reshape(-1, 1), axis=1)
    total = jnp.asarray(hits.size if offsets is None else offsets[-1], "int32")
    correct = (hits & (jnp.arange(hits.size) < total)).sum(dtype="int32")
    return (correct / jnp.maximum(total, 1)).astype("float32"), correct, total


@native
def accuracy(
    input: Tensor,
    label: Tensor,
    k: int = 1,
    correct: Tensor | None = None,
    total: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """The share of the rows of `input` whose label is among their `k` highest scores.

    `label` is `[rows]` or `[rows, 1]`; both may be Raggeds. `correct` and `total`, if given,
    receive the two counts.
    """
    if input.ndim != 2 or label.shape not in (input.shape[:1], [input.shape[0], 1]):
        shapes = f"{input.shape} and {label.shape}"
        raise ValueError(located(f"accuracy needs [rows, classes] and one label a row: {shapes}."))
    check_index(label, 0, input.shape[1], "accuracy: label")
    results: tuple[Tensor, Tensor, Tensor] = _accuracy(topk(input, k).indices, label)
    share, hits, rows = results
    deliver(hits, correct)
    deliver(rows, total)
    return share
