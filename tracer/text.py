"""The best sequence of tags under a linear-chain model."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import Array

from tracer.core.checks import bounded
from tracer.core.dispatch import op
from tracer.core.modes import traceable
from tracer.core.tensor import Tensor
from tracer.nn.functional.arguments import widened
from tracer.nn.layer import Layer
from tracer.ragged import Ragged
from tracer.ragged.ragged import as_ragged
from tracer_ops.segment import States, segment_scan

__all__ = ["ViterbiDecoder", "viterbi_decode"]


def _extend(transitions: Array, states: States, row: Array) -> States:
    """The best score of a path that ends in each tag here, and of one that goes on to each tag."""
    best = states[1] + row
    return best, jnp.max(best[:, :, None] + transitions, axis=1)


def _retrace(transitions: Array, states: States, best: Array) -> States:
    """The best tag here, and the score of going from each tag to that one."""
    tag = jnp.argmax(best + states[1], axis=1)
    return tag[:, None], transitions.T[tag]


@op("viterbi_decode", amp="full", differentiable=False, weights=(2,))
def _viterbi(
    potentials: Array, offsets: Array, transitions: Array, *, with_ends: bool
) -> tuple[Array, Array]:
    tags, least = potentials.shape[-1], 2 if with_ends else 1
    if potentials.ndim != 2 or transitions.shape != (tags, tags) or tags < least:
        raise ValueError(f"it needs at least {least} tags, and transition_params of [tags, tags].")
    rows = widened(potentials)
    transitions = transitions.astype(rows.dtype)
    zeros = jnp.zeros((offsets.shape[0] - 1, tags), rows.dtype)
    start, stop = (zeros + transitions[i] if with_ends else zeros for i in (-1, -2))
    (last, _), (best, _) = segment_scan(_extend, False, transitions, (zeros, start), rows, offsets)
    initial = zeros[:, :1].astype(int), stop
    _, (path, _) = segment_scan(_retrace, True, transitions, initial, best, offsets)
    scores = jnp.where(jnp.diff(offsets) > 0, jnp.max(last + stop, axis=1), 0)
    return scores.astype(jnp.result_type(potentials, 1.0)), path[:, 0]


@traceable
def viterbi_decode(
    potentials: Tensor | Ragged,
    transition_params: Tensor,
    lengths: Tensor | None = None,
    include_bos_eos_tag: bool = True,
    name: str | None = None,
) -> tuple[Tensor, Any]:
    """The score of each sequence's best tags, and those tags. An empty sequence scores 0.

    `transition_params[i, j]` scores tag `j` after tag `i`. With `include_bos_eos_tag`, its last row
    also scores the first tag, and the row before that the last tag. A Ragged of `[tags]` gives a
    Ragged; `[batch, steps, tags]` with `lengths` gives `[batch, longest]`, padded with zeros.
    """
    batch = as_ragged("viterbi_decode", potentials, lengths)
    scores, tags = _viterbi(*batch._parts(), transition_params, with_ends=bool(include_bos_eos_tag))
    paths = batch._with_rows(bounded(tags, 0, batch.shape[-1] - 1))
    return scores, paths if isinstance(potentials, Ragged) else paths.to_padded()


class ViterbiDecoder(Layer):
    """`viterbi_decode` with these `transitions`."""

    def __init__(
        self, transitions: Tensor, include_bos_eos_tag: bool = True, name: str | None = None
    ) -> None:
        super().__init__()
        self.transitions = transitions
        self.include_bos_eos_tag = include_bos_eos_tag

    def forward(
        self, potentials: Tensor | Ragged, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        return viterbi_decode(potentials, self.transitions, lengths, self.include_bos_eos_tag)
