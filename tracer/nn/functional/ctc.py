"""The loss of connectionist temporal classification, on Raggeds and on padded tensors."""

from __future__ import annotations

import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer.core.checks import check_index
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import one_of, require_rank, widened
from tracer.ragged import Ragged
from tracer.ragged.layout import live, locate
from tracer.ragged.ragged import as_ragged
from tracer.tensor.manipulation import transpose
from tracer_ops.exact import mean
from tracer_ops.segment import segment_ctc, segment_pool


@op("ctc_loss", amp="full", saves=True)
def _ctc_loss(
    scores: Array,
    frames: Array,
    labels: Array,
    label_offsets: Array,
    *,
    blank: int,
    reduction: str,
    norm_by_times: bool,
    zero_infinity: bool,
) -> Array:
    if frames.shape != label_offsets.shape:
        counts = f"{frames.shape[0] - 1} and {label_offsets.shape[0] - 1}"
        raise ValueError(f"log_probs and labels have {counts} sequences.")
    log_probs = jax.nn.log_softmax(jnp.where(live(scores, frames), widened(scores), 0))
    times, lengths = jnp.diff(frames), jnp.diff(label_offsets)
    losses = segment_ctc(log_probs, frames, labels, label_offsets, blank)
    # A label that repeats needs a frame for the blank between.
    repeats = (locate(label_offsets, labels.shape[0])[1] > 0) & (labels == jnp.roll(labels, 1))
    counts_as_zero = lengths + segment_pool(repeats.astype(np.int32), label_offsets, "sum") > times
    losses = jnp.where(counts_as_zero | (zero_infinity & jnp.isinf(losses)), 0, losses)
    if norm_by_times:
        finite = jnp.where(jnp.isfinite(losses), losses, 0)
        change = (finite - lax.stop_gradient(finite)) / jnp.maximum(times, 1)
        losses = lax.stop_gradient(losses) + change
    if reduction == "mean":
        losses = mean(losses / jnp.maximum(lengths, 1))
    return (jnp.sum(losses) if reduction == "sum" else losses).astype(scores.dtype)


def ctc_loss(
    log_probs: Tensor | Ragged,
    labels: Tensor | Ragged,
    input_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    blank: int = 0,
    reduction: str = "mean",
    norm_by_times: bool = False,
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of `labels`, summed over their alignments with the frames.

    `log_probs` holds scores, which get a softmax here: `[steps, batch, classes]`, or a Ragged of
    `[classes]`. `labels` is `[batch, longest]` or a Ragged. A Ragged needs no lengths.

    "mean" first divides each loss by its number of labels, at least 1. `norm_by_times` divides only
    the gradient by the number of frames. As in Paddle, a sequence with too few frames for its
    labels counts as 0. With `zero_infinity`, so does one whose labels have probability 0.
    """
    one_of(reduction, ("mean", "sum", "none"), "reduction")
    require_rank(log_probs, (2 if isinstance(log_probs, Ragged) else 3,), "ctc_loss: log_probs")
    require_rank(labels, (1 if isinstance(labels, Ragged) else 2,), "ctc_loss: labels")
    if log_probs.dtype.kind in "biu":
        raise TypeError(located(f"ctc_loss: log_probs must be floats, not {log_probs.dtype}."))
    by_batch = log_probs if isinstance(log_probs, Ragged) else transpose(log_probs, (1, 0, 2))
    scores = as_ragged("ctc_loss: log_probs", by_batch, input_lengths)
    targets = as_ragged("ctc_loss: labels", labels, label_lengths)
    check_index(blank := operator.index(blank), 0, scores.shape[1], "ctc_loss: blank")
    check_index(targets, 0, scores.shape[1], "ctc_loss: label")
    options = {"norm_by_times": bool(norm_by_times), "zero_infinity": bool(zero_infinity)}
    loss: Tensor = _ctc_loss(
        *scores._parts(), *targets._parts(), blank=blank, reduction=reduction, **options
    )
    return loss
