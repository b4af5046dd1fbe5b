"""The ops behind the recurrent layers: one for each layer and direction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer.core.checks import check_index
from tracer.core.dispatch import op
from tracer.core.errors import located
from tracer.core.registry import OpDef
from tracer.core.tensor import Tensor, from_host
from tracer.nn.functional.arguments import require_rank
from tracer.ragged import Ragged
from tracer.ragged.layout import live
from tracer.ragged.rowwise import refusal
from tracer_ops.segment import States, segment_scan

# weight_ih, weight_hh, bias_ih, bias_hh, and weight_ho or None.
Weights = tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]


def _step(mode: str, weights: Any, states: States, projected: Array) -> States:
    """One time step. `projected` is the input, already multiplied by its weight."""
    weight, bias, projection = weights
    recurrent = states[0] @ weight + bias
    if mode == "gru":
        x_reset, x_update, x_new = jnp.split(projected, 3, -1)
        h_reset, h_update, h_new = jnp.split(recurrent, 3, -1)
        new = jnp.tanh(x_new + jax.nn.sigmoid(x_reset + h_reset) * h_new)
        return ((states[0] - new) * jax.nn.sigmoid(x_update + h_update) + new,)
    if mode == "lstm":
        write, keep, new, read = jnp.split(projected + recurrent, 4, -1)
        cell = jax.nn.sigmoid(keep) * states[1] + jax.nn.sigmoid(write) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(read) * jnp.tanh(cell)
        return (hidden if projection is None else hidden @ projection, cell)
    return ((jnp.tanh if mode == "tanh" else jax.nn.relu)(projected + recurrent),)


def _prepare(
    mode: str, x: Array, batch: int, operands: Sequence[Any]
) -> tuple[Array, tuple[Any, ...], States]:
    """All inputs projected in one product, the weights for `_step`, and the initial states."""
    weight_ih, weight_hh, bias_ih, bias_hh, weight_ho, *given = operands
    if x.shape[-1] != weight_ih.shape[1]:
        raise ValueError(f"the layer's input_size is {weight_ih.shape[1]}, not {x.shape[-1]}.")
    projected = x @ weight_ih.T + bias_ih
    sizes = [weight_hh.shape[1]] + [weight_hh.shape[0] // 4] * (mode == "lstm")
    shapes = [(batch, size) for size in sizes]
    if given and [state.shape for state in given] != shapes:
        raise ValueError(f"for each layer and direction the states must have shapes {shapes}.")
    dtype = projected.dtype
    states = given or [jnp.zeros(shape, dtype) for shape in shapes]
    return projected, (weight_hh.T, bias_hh, weight_ho), tuple(s.astype(dtype) for s in states)


@op("rnn_cell", weights=(1,))
def _cell(x: Array, *operands: Any, mode: str) -> States:
    projected, weights, states = _prepare(mode, x, x.shape[0], operands)
    return _step(mode, weights, states, projected)


def _rnn_ragged(op: OpDef, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
    x, lengths, *others = operands
    if any(isinstance(other, Ragged) for other in (lengths, *others)):
        raise refusal(op.name)
    if lengths is not None or x.lod_level != 1 or x.ndim != 2:
        wanted = "one level, vectors for rows, and no sequence_length"
        raise ValueError(located(f"A recurrent layer takes a Ragged with {wanted}."))
    rows, *last = _sequence_rnn(*x._parts(), *others, mode=attrs["mode"], reverse=attrs["reverse"])
    return (x._with_rows(rows), *last)


@op("rnn", ragged=_rnn_ragged, saves=True, weights=(2,))
def _rnn(
    x: Array,
    lengths: Array | None,
    *operands: Any,
    mode: str,
    reverse: bool,
    time_major: bool,
    masked: bool = True,
) -> States:
    x = x if time_major else x.swapaxes(0, 1)
    inside = None
    if lengths is not None:
        if lengths.shape != x.shape[1:2]:
            raise ValueError("sequence_length must have one length for each sequence.")
        inside = (jnp.arange(x.shape[0])[:, None] < lengths)[..., None]
        x = jnp.where(inside, x, 0) if masked else x
    projected, weights, initial = _prepare(mode, x, x.shape[1], operands)

    def advance(states: States, now: tuple[Array, Array | None]) -> tuple[States, Array]:
        row, active = now
        new = _step(mode, weights, states, row)
        if active is None:
            return new, new[0]
        kept = tuple(jnp.where(active, a, b) for a, b in zip(new, states))
        return kept, jnp.where(active, new[0], 0) if masked else new[0]

    last, outputs = lax.scan(advance, initial, (projected, inside), reverse=reverse)
    return (outputs if time_major else outputs.swapaxes(0, 1), *last)


@op("sequence_rnn", saves=True, weights=(2,))
def _sequence_rnn(rows: Array, offsets: Array, *operands: Any, mode: str, reverse: bool) -> States:
    rows = jnp.where(live(rows, offsets), rows, 0)
    projected, weights, initial = _prepare(mode, rows, offsets.shape[0] - 1, operands)
    last, history = segment_scan(
        partial(_step, mode), reverse, weights, initial, projected, offsets
    )
    return (history[0], *last)


def recur_once(mode: str, x: Tensor, weights: Weights, states: Sequence[Tensor]) -> Any:
    """The states after one step. No `states` means zeros."""
    require_rank(x, (2,), "A recurrent cell")
    return _cell(x, *weights, *states, mode=mode)


def recur(
    mode: str,
    x: Tensor | Ragged,
    lengths: Any,
    weights: Weights,
    states: Sequence[Tensor],
    reverse: bool,
    time_major: bool,
    masked: bool = True,
) -> Any:
    """(outputs, *last states) along whole sequences. Past its end a sequence keeps its states.

    Its outputs there are zero if `masked`, and otherwise one step on from those states.
    """
    if not isinstance(x, Ragged):
        require_rank(x, (3,), "A recurrent layer")
        if lengths is not None:
            lengths = lengths if isinstance(lengths, Tensor) else from_host(lengths)
            check_index(lengths, 0, x.shape[0 if time_major else 1] + 1, "sequence_length")
    options = {"reverse": bool(reverse), "time_major": bool(time_major), "masked": masked}
    return _rnn(x, lengths, *weights, *states, mode=mode, **options)


@op("gather_tree", keeps_bounds=True)
def _gather_tree(ids: Array, parents: Array) -> Array:
    if ids.shape != parents.shape:
        raise ValueError("ids and parents must both be [steps, batch, beams].")

    def back(beams: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        earlier, tokens = (jnp.take_along_axis(x, beams, 1) for x in step)
        return earlier, tokens

    last = lax.broadcasted_iota(jnp.int32, ids.shape[1:], 1)
    return lax.scan(back, last, (parents.astype(jnp.int32), ids), reverse=True)[1]


def gather_tree(ids: Tensor, parents: Tensor) -> Tensor:
    """The whole sequences of a beam search, from each step's ids and the beams that they extend."""
    require_rank(ids, (3,), "gather_tree")
    check_index(parents, 0, ids.shape[2], "gather_tree: parent")
    sequences: Tensor = _gather_tree(ids, parents)
    return sequences
