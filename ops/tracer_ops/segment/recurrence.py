"""A recurrence along every segment at once, with no padding.

The loop runs as many times as the longest segment has rows, a number that only the device knows,
so one executable serves every batch. Such a loop has no reverse mode in JAX: the gradient walks
back over the states saved for each row. There is no second derivative.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from tracer_ops.matrix import default_precision

States = tuple[Array, ...]
Step = Callable[[Any, States, Array], States]


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
@default_precision()
def segment_scan(
    step: Step, reverse: bool, weights: Any, initial: States, rows: Array, offsets: Array
) -> tuple[States, States]:
    """Each segment's last states, and the states after each row. Other rows get zeros.

    For every segment, from its `initial` states (each `[segments, size]`), this is

        for row in reversed(segment) if reverse else segment:
            states = step(weights, states, row)

    `step` sees one row of every segment at a time, and may not close over traced arrays.
    """

    def advance(time: Array, carry: tuple[States, States]) -> tuple[States, States]:
        states, history = carry
        places, active = _places(time, offsets, rows.shape[0], reverse)
        states = _choose(active, step(weights, states, _read(rows, places)), states)
        return states, tuple(_write(past, places, state) for past, state in zip(history, states))

    empty = tuple(jnp.zeros((rows.shape[0], state.shape[1]), state.dtype) for state in initial)
    result: tuple[States, States] = lax.fori_loop(0, _longest(offsets), advance, (initial, empty))
    return result


def _forward(step: Step, reverse: bool, *operands: Any) -> tuple[Any, Any]:
    result = segment_scan(step, reverse, *operands)
    return result, (*operands, result[1])


@default_precision()
def _backward(step: Step, reverse: bool, saved: Any, cotangents: Any) -> tuple[Any, ...]:
    weights, initial, rows, offsets, history = saved
    d_last, d_history = cotangents
    longest = _longest(offsets)

    def retreat(done: Array, carry: Any) -> Any:
        d_weights, d_states, d_rows = carry
        time = longest - 1 - done
        places, active = _places(time, offsets, rows.shape[0], reverse)
        earlier = jnp.where(
            active, _places(time - 1, offsets, rows.shape[0], reverse)[0], rows.shape[0]
        )
        states = _choose(active & (time == 0), initial, [_read(past, earlier) for past in history])
        d_states = tuple(d + _read(past, places) for d, past in zip(d_states, d_history))
        _, pullback = jax.vjp(step, weights, states, _read(rows, places))
        d_step, d_earlier, d_row = pullback(_choose(active, d_states, [0] * len(d_states)))
        d_weights = jax.tree.map(jnp.add, d_weights, d_step)
        return d_weights, _choose(active, d_earlier, d_states), _write(d_rows, places, d_row)

    start = (jax.tree.map(jnp.zeros_like, weights), d_last, jnp.zeros_like(rows))
    return (*lax.fori_loop(0, longest, retreat, start), None)


segment_scan.defvjp(_forward, _backward)


def _longest(offsets: Array) -> Array:
    return jnp.max(jnp.diff(offsets), initial=0)


def _places(time: Array, offsets: Array, outside: int, reverse: bool) -> tuple[Array, Array]:
    """Each segment's row at `time`, or `outside` if it has none; and whether it has one."""
    active = (time >= 0) & (time < jnp.diff(offsets))
    places = offsets[1:] - 1 - time if reverse else offsets[:-1] + time
    return jnp.where(active, places, outside), active


def _read(rows: Array, places: Array) -> Array:
    return jnp.take(rows, places, axis=0, mode="fill", fill_value=0)


def _write(rows: Array, places: Array, values: Array) -> Array:
    return rows.at[places].set(values, mode="drop")


def _choose(active: Array, new: Any, old: Any) -> States:
    return tuple(jnp.where(active[:, None], a, b) for a, b in zip(new, old))
