"""Connectionist temporal classification (Graves et al., 2006) on packed frames and labels.

A sequence of L labels has 2L + 1 states: a blank before, between and after them. The states of all
sequences lie in one vector, `alpha`, and a loop advances it as many times as the longest sequence
has frames, a number that only the device knows.

The gradient needs each `alpha` again, last first. Keeping all would take the batch's frames times
its states, so the forward pass keeps one in `_BLOCK`, and the backward pass recomputes a block at a
time. There is no second derivative.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tracer_ops.indices import as_int32
from tracer_ops.segment.pooling import segment_ids

_BLOCK = 64
_NEVER = -1e30  # the logarithm of zero; with -inf, gradients would be NaN


class _States(NamedTuple):
    """One entry for each state, but `ends`, which has one for each sequence."""

    position: Array  # in its sequence
    symbol: Array
    can_skip: Array  # whether it can be reached from the label before, with no blank between
    first_frame: Array
    frames: Array
    ends: Array


def segment_ctc(
    log_probs: Array, frames: Array, labels: Array, label_offsets: Array, blank: int
) -> Array:
    """Minus the log-probability of each sequence's labels, which is infinite if they cannot be.

    `log_probs` is `[rows, classes]` with the offsets `frames`.
    """
    sequences = frames.shape[0] - 1
    if sequences == 0:
        return jnp.zeros(0, log_probs.dtype)
    frames, labels, label_offsets = as_int32(frames), as_int32(labels), as_int32(label_offsets)
    offsets = 2 * label_offsets + lax.iota(np.int32, sequences + 1)
    count = 2 * labels.shape[0] + sequences
    sequence = segment_ids(offsets, count)
    position = lax.iota(np.int32, count) - offsets[sequence]
    label = jnp.take(labels, label_offsets[sequence] + position // 2, mode="clip")
    symbol = jnp.where(position % 2 == 1, label, blank).astype(np.int32)
    can_skip = (position % 2 == 1) & (position > 1) & (symbol != jnp.roll(symbol, 2))
    lengths = jnp.diff(frames, append=frames[-1:])[sequence]
    states = _States(position, symbol, can_skip, frames[sequence], lengths, offsets[1:] - 1)
    alpha = _last_alpha(log_probs, states)
    on_label = jnp.where(jnp.diff(label_offsets) > 0, alpha[states.ends - 1], _NEVER)
    total = _log_sum(alpha[states.ends], on_label)
    return jnp.where(total < _NEVER / 2, np.inf, -total)


def _log_sum(*terms: Array) -> Array:
    top = lax.stop_gradient(jnp.max(jnp.stack(terms), 0))
    return top + jnp.log(sum(jnp.exp(term - top) for term in terms))


def _emitted(log_probs: Array, states: _States, time: Array) -> Array:
    found = log_probs.at[states.first_frame + time, states.symbol].get(mode="clip")
    return jnp.where(time < states.frames, jnp.maximum(found, _NEVER), 0)


def _advance(alpha: Array, emitted: Array, states: _States, time: Array) -> Array:
    stepped = jnp.where(states.position > 0, jnp.roll(alpha, 1), _NEVER)
    skipped = jnp.where(states.can_skip, jnp.roll(alpha, 2), _NEVER)
    return jnp.where(time < states.frames, _log_sum(alpha, stepped, skipped) + emitted, alpha)


def _forward(log_probs: Array, states: _States) -> tuple[Array, tuple[Array, _States, Array]]:
    def advance(time: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        alpha, kept = carry
        slot = jnp.where(time % _BLOCK == 0, time // _BLOCK, kept.shape[0] - 1)
        after = _advance(alpha, _emitted(log_probs, states, time), states, time)
        return after, lax.dynamic_update_index_in_dim(kept, alpha, slot, 0)

    alpha = jnp.where(states.position == 0, 0, jnp.asarray(_NEVER).astype(log_probs.dtype))
    kept = jnp.zeros((log_probs.shape[0] // _BLOCK + 2, *alpha.shape), alpha.dtype)
    alpha, kept = lax.fori_loop(0, states.frames.max(), advance, (alpha, kept))
    return alpha, (log_probs, states, kept)


def _backward(saved: tuple[Array, _States, Array], d_alpha: Array) -> tuple[Array, None]:
    log_probs, states, kept = saved
    longest = states.frames.max()
    blocks = -(-longest // _BLOCK)

    def retreat_block(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        start = (blocks - 1 - done) * _BLOCK
        steps = jnp.minimum(longest - start, _BLOCK)

        def advance(step: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (alpha, past), time = carry, start + step
            after = _advance(alpha, _emitted(log_probs, states, time), states, time)
            return after, past.at[step].set(alpha)

        empty = jnp.zeros((_BLOCK, *d_alpha.shape), d_alpha.dtype)
        _, past = lax.fori_loop(0, steps, advance, (kept[start // _BLOCK], empty))

        def retreat(back: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            (d_after, d_probs), time = carry, start + steps - 1 - back
            step = partial(_advance, states=states, time=time)
            _, pullback = jax.vjp(step, past[time - start], _emitted(log_probs, states, time))
            d_before, d_emitted = pullback(d_after)
            row = jnp.where(time < states.frames, states.first_frame + time, log_probs.shape[0])
            return d_before, d_probs.at[row, states.symbol].add(d_emitted, mode="drop")

        result: tuple[Array, Array] = lax.fori_loop(0, steps, retreat, carry)
        return result

    return lax.fori_loop(0, blocks, retreat_block, (d_alpha, jnp.zeros_like(log_probs)))[1], None


@jax.custom_vjp
def _last_alpha(log_probs: Array, states: _States) -> Array:
    return _forward(log_probs, states)[0]


_last_alpha.defvjp(_forward, _backward)
