"""The gradient stored on a leaf. `Tensor._grad` is a Gradient, or None if it never had one."""

from __future__ import annotations

import weakref
from typing import NamedTuple

import jax

from tracer.core.dispatch import any_exists, filled, op
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.tensor import Tensor
from tracer.ir.types import TensorType


class Gradient(NamedTuple):
    """What a leaf has accumulated: a value, and whether it exists.

    A `value` of None is zeros that take no memory, as after `clear_grad()`. `present` is None if
    the gradient surely exists. Inside a whole trace a tensor branch may decide that, and then it is
    a boolean scalar: where it is false, the value is zeros and eager mode would have None.
    """

    value: Tensor | None
    present: Tensor | None = None

    def dense(self, type: TensorType) -> Tensor:
        return filled(type, 0) if self.value is None else self.value

    def plus(self, value: Tensor, exists: Tensor | None) -> Gradient:
        present = None if self.present is None else any_exists([self.present, exists])
        return Gradient(value if self.value is None else add(self.value, value), present)

    def cleared(self) -> Gradient:
        return CLEARED if self.present is None else Gradient(None, self.present)


CLEARED = Gradient(None)  # the only one of its kind, so that a guard can test for it by identity


@op("accumulate")
def add(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + b


def _load(tensor: Tensor, exact: bool) -> Gradient | None:
    recorder = modes.recorder
    return tensor._grad if recorder is None else recorder.gradient(tensor, exact)


def _store(tensor: Tensor, state: Gradient | None) -> None:
    if modes.recorder is not None:
        modes.recorder.will_change(tensor, "_grad")
    tensor._grad = state


def get_gradient(tensor: Tensor) -> Tensor | None:
    """What `tensor.grad` gives."""
    state = _load(tensor, exact=True)
    if state is None:
        return None
    if state.value is not None:
        return state.value
    zeros, owner = state.dense(tensor._type), weakref.ref(tensor)

    def keep(written: Tensor) -> None:
        written._on_write = None
        if (target := owner()) is not None and target._grad is CLEARED:
            _store(target, Gradient(written))

    zeros._on_write = keep
    return zeros


def set_gradient(tensor: Tensor, gradient: Tensor | None) -> None:
    """What `tensor.grad = gradient` does."""
    if gradient is not None and getattr(gradient, "_type", None) is not tensor._type:
        found = getattr(gradient, "_type", type(gradient).__name__)
        raise ValueError(located(f"The gradient of a {tensor._type} tensor cannot be {found}."))
    _store(tensor, None if gradient is None else Gradient(gradient))


def clear_gradient(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Make a gradient read as zeros, or as None. A tensor that never had one keeps None."""
    if not set_to_zero:
        _store(tensor, None)
    elif (state := _load(tensor, exact=False)) is not None and state.value is not None:
        _store(tensor, state.cleared())


def accumulate(leaf: Tensor, gradient: Tensor, exists: Tensor | None) -> None:
    """Add a fresh `gradient`, which is zeros where `exists` is false, to the leaf's."""
    state = _load(leaf, exact=False)
    _store(leaf, Gradient(gradient, exists) if state is None else state.plus(gradient, exists))


def gradient_for_update(tensor: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """For optimizers: the gradient (None to skip the tensor), and a boolean scalar or None.

    The scalar is there when a branch on a tensor decides whether the gradient exists. Where it is
    false the gradient is zeros, and the tensor and its optimizer state must stay as they are.
    """
    state = tensor._grad
    if modes.recorder is not None and (state is None or state.present is None):
        state = modes.recorder.gradient(tensor, exact=True)
    return (None, None) if state is None else (state.dense(tensor._type), state.present)
