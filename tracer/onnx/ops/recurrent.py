"""Recurrent layers, as ONNX's LSTM, GRU and RNN."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tracer.onnx.nodes import OPS, is_fixed, node, nodes, rule, sizes
from tracer.onnx.ops.layers import are_plain

# ONNX's op, where each of its gates is among ours, and its attributes.
_CELLS: dict[str, tuple[str, tuple[int, ...], dict[str, Any]]] = {
    "lstm": ("LSTM", (0, 3, 1, 2), {}),
    "gru": ("GRU", (1, 0, 2), {"linear_before_reset": 1}),
    "tanh": ("RNN", (0,), {"activations": ["Tanh"]}),
    "relu": ("RNN", (0,), {"activations": ["Relu"]}),
}


def _not_empty(x: Array, *axes: int) -> Array:
    """With one entry along each of `axes` that has none. An empty batch aborts ONNX Runtime."""
    if is_fixed([x.shape[axis] for axis in axes]):
        return x
    missing = jnp.maximum(1 - sizes([n if i in axes else 1 for i, n in enumerate(x.shape)]), 0)
    return node("Pad", x.shape, x, jnp.concatenate([sizes([0] * x.ndim), missing]))


def _exact(x: Array) -> Array:
    """Without what `_not_empty` added."""
    return (
        x if is_fixed(x.shape) else node("Slice", x.shape, x, sizes([0] * x.ndim), sizes(x.shape))
    )


@rule(OPS, "rnn")
def _rnn(
    x: Array,
    lengths: Array | None,
    *operands: Any,
    mode: str,
    reverse: bool,
    time_major: bool,
    masked: bool = True,
) -> list[Array] | None:
    weight_ih, weight_hh, bias_ih, bias_hh, projection, *given = operands
    if not are_plain(x, *operands) or projection is not None or x.size == 0:
        return None
    if lengths is not None and not masked:
        return None
    x = x if time_major else x.swapaxes(0, 1)
    (steps, batch, _), width, (op, gates, attrs) = x.shape, weight_hh.shape[1], _CELLS[mode]

    def ordered(weight: Array) -> Array:
        parts = jnp.split(weight, len(gates))
        return jnp.concatenate([parts[gate] for gate in gates])[None]

    counts = jnp.full(batch, steps) if lengths is None else jnp.clip(lengths, 0, jnp.asarray(steps))
    initial = given or [jnp.zeros((batch, width), x.dtype)] * (1 + (mode == "lstm"))
    outputs, *last = nodes(
        op,
        [((steps, 1, batch, width), x.dtype), *[((1, batch, width), x.dtype)] * len(initial)],
        _not_empty(x, 0, 1),
        ordered(weight_ih),
        ordered(weight_hh),
        jnp.concatenate([ordered(bias_ih), ordered(bias_hh)], 1),
        None if lengths is None else _not_empty(counts.astype(np.int32), 0),
        *[_not_empty(state, 0)[None] for state in given],
        hidden_size=width,
        direction="reverse" if reverse else "forward",
        **attrs,
    )
    outputs = _exact(outputs.squeeze(1))
    # ONNX gives zeros for an empty sequence, where ours keeps its states.
    is_empty = (counts == 0)[:, None]
    last = [jnp.where(is_empty, old, _exact(new.squeeze(0))) for old, new in zip(initial, last)]
    return [outputs if time_major else outputs.swapaxes(0, 1), *last]
