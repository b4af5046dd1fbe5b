"""The gradient stored on a leaf.

`Tensor._grad` is None (never had one), ZERO (cleared: reads as zeros, takes no memory), a Tensor,
or, only inside a whole trace, a MaybeGradient.
"""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import jax

from tracer.core.dispatch import either, filled, op
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.tensor import Tensor


class _Zero:
    def __repr__(self) -> str:
        return "cleared"


ZERO = _Zero()


class MaybeGradient(NamedTuple):
    """A gradient that is None unless `present` turns out true. A `value` of None is ZERO."""

    value: Tensor | None
    present: Tensor


@op("accumulate")
def add(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + b


def _state(tensor: Tensor, exact: bool) -> Any:
    return tensor._grad if modes.recorder is None else modes.recorder.gradient(tensor, exact)


def _store(tensor: Tensor, state: Any) -> None:
    if modes.recorder is not None:
        modes.recorder.will_change(tensor, "_grad")
    tensor._grad = state


def get_gradient(tensor: Tensor) -> Tensor | None:
    """What `tensor.grad` gives."""
    state = _state(tensor, True)
    if state is not ZERO:
        found: Tensor | None = state
        return found
    zeros, owner = filled(tensor._type, 0), weakref.ref(tensor)

    def keep(written: Tensor) -> None:
        written._on_write = None
        if (target := owner()) is not None and target._grad is ZERO:
            _store(target, written)

    zeros._on_write = keep
    return zeros


def set_gradient(tensor: Tensor, gradient: Tensor | None) -> None:
    """What `tensor.grad = gradient` does."""
    if gradient is not None and getattr(gradient, "_type", None) is not tensor._type:
        found = getattr(gradient, "_type", type(gradient).__name__)
        raise ValueError(located(f"The gradient of a {tensor._type} tensor cannot be {found}."))
    _store(tensor, gradient)


def clear_gradient(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Make a gradient read as zeros, or as None. A tensor that never had one keeps None."""
    if not set_to_zero:
        _store(tensor, None)
        return
    state = _state(tensor, False)
    if type(state) is MaybeGradient:
        if state.value is not None:
            _store(tensor, MaybeGradient(None, state.present))
    elif state is not None and state is not ZERO:
        _store(tensor, ZERO)


def accumulate(leaf: Tensor, gradient: Tensor, exists: Tensor | None) -> None:
    """Add a fresh `gradient`, which is zeros where `exists` is false, to the leaf's."""
    state = _state(leaf, False)
    present = None
    if type(state) is MaybeGradient:
        present = None if exists is None else either(state.present, exists)
        state = state.value
    elif state is None:
        present = exists
    if isinstance(state, Tensor):
        gradient = add(state, gradient)
    _store(leaf, gradient if present is None else MaybeGradient(gradient, present))


def gradient_for_update(tensor: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """For optimizers: the gradient (None to skip the tensor), and a boolean scalar or None.

    The scalar is there when a branch on a tensor decides whether the gradient exists. Where it is
    false the gradient is zeros, and the tensor and its optimizer state must stay as they are.
    """
    recorder = modes.recorder
    state = tensor._grad
    if recorder is not None and type(state) is not MaybeGradient:
        state = recorder.gradient(tensor, True)
    present = None
    if type(state) is MaybeGradient:
        present = state.present
        state = ZERO if state.value is None else state.value
    return filled(tensor._type, 0) if state is ZERO else state, present
