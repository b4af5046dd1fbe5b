"""The gradient stored on a leaf. `Tensor._grad` is a Gradient, or None if it never had one."""

from __future__ import annotations

from typing import NamedTuple

import jax

from tracer.core.autograd import sparse
from tracer.core.autograd.sparse import MaskedRows, Sparse
from tracer.core.dispatch import any_exists, filled, op
from tracer.core.errors import located
from tracer.core.modes import modes
from tracer.core.tensor import Tensor


class Gradient(NamedTuple):
    """What a leaf has accumulated: a value, and whether it exists.

    A `value` of None is zeros that take no memory, as after `clear_grad()`. If those were sparse,
    they have `no_rows` and optimizers skip them. `present` is None if the gradient surely exists.
    Inside a whole trace a tensor branch may decide that, and then it is a boolean scalar: where it
    is false, the value is zeros and eager mode would have None.
    """

    value: Tensor | Sparse | None
    present: Tensor | None = None
    no_rows: bool = False

    def plus(self, value: Tensor | Sparse, exists: Tensor | None) -> Gradient:
        if self.no_rows:
            return Gradient(value, exists)
        present = None if self.present is None else any_exists([self.present, exists])
        return Gradient(value if self.value is None else total(self.value, value), present)


# Each is the only one of its kind, so that a guard can test for it by identity.
CLEARED = Gradient(None)
CLEARED_SPARSE = Gradient(None, no_rows=True)


def cleared(state: Gradient | None) -> Gradient | None:
    """What `clear_grad()` puts in its place, or None if it has nothing to clear."""
    if state is None or state.value is None:
        return None
    if not isinstance(state.value, Tensor):
        return CLEARED_SPARSE
    return CLEARED if state.present is None else Gradient(None, state.present)


@op("accumulate", complex=True)
def add(a: jax.Array, b: jax.Array) -> jax.Array:
    return a + b


def total(a: Tensor | Sparse, b: Tensor | Sparse) -> Tensor | Sparse:
    """The sum of two gradients. It is sparse only if both are."""
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        dense: Tensor = add(sparse.densified(a), sparse.densified(b))
        return dense
    return sparse.joined(a, b)


def _load(tensor: Tensor, exact: bool) -> Gradient | None:
    recorder = modes.recorder
    return tensor._grad if recorder is None else recorder.gradient(tensor, exact)


def _store(tensor: Tensor, state: Gradient | None) -> None:
    if modes.recorder is not None:
        modes.recorder.will_change(tensor, "_grad")
    tensor._grad = state


def get_gradient(tensor: Tensor) -> Tensor | None:
    """What `tensor.grad` gives. It is stored from then on, so that a write to it counts."""
    state = _load(tensor, exact=True)
    if state is None:
        return None
    value, type = state.value, tensor._type
    if value is None:
        value = sparse.no_rows(type) if state.no_rows else filled(type, 0)
    elif not isinstance(value, Tensor):
        value = sparse.masked(value)
    if value is not state.value:
        stored = Gradient(value)
        if modes.recorder is not None and modes.recorder.whole:
            _store(tensor, stored)
        elif tensor._grad is state:  # or another thread, which trains, has replaced it meanwhile
            tensor._grad = stored
    return sparse.densified(value)


def set_gradient(tensor: Tensor, gradient: Tensor | None) -> None:
    """What `tensor.grad = gradient` does. A sparse gradient stays sparse."""
    if gradient is None:
        _store(tensor, None)
        return
    if getattr(gradient, "_type", None) is not tensor._type:
        found = getattr(gradient, "_type", type(gradient).__name__)
        raise ValueError(located(f"The gradient of a {tensor._type} tensor cannot be {found}."))
    state = _load(tensor, exact=False) if tensor.ndim == 2 else None
    _store(tensor, Gradient(sparse.replaced(state and state.value, gradient)))


def clear_gradient(tensor: Tensor, set_to_zero: bool = True) -> None:
    """Make a gradient read as zeros, or as None. A tensor that never had one keeps None."""
    if not set_to_zero:
        _store(tensor, None)
        return
    state = modes.recorder and modes.recorder.cleared_unread(tensor)
    state = state or cleared(_load(tensor, exact=False))
    if state is not None:
        _store(tensor, state)


def accumulate(leaf: Tensor, gradient: Tensor | Sparse, exists: Tensor | None) -> None:
    """Add a fresh `gradient`, which is zeros where `exists` is false, to the leaf's."""
    state = _load(leaf, exact=False)
    _store(leaf, Gradient(gradient, exists) if state is None else state.plus(gradient, exists))


def gradient_for_update(tensor: Tensor) -> tuple[Tensor | Sparse | None, Tensor | None]:
    """For optimizers: the gradient (None to skip the tensor), and a boolean scalar or None.

    The scalar is there when the values of tensors decide whether the gradient exists. Where it is
    false the gradient is zeros, and the tensor and its optimizer state must stay as they are.
    """
    state = tensor._grad
    if modes.recorder is not None and (state is None or state.present is None):
        state = modes.recorder.gradient(tensor, exact=True)
    if state is None or state.no_rows:
        return None, None
    if isinstance(state.value, MaskedRows):
        return state.value, sparse.any_counted(*state.value)
    return filled(tensor._type, 0) if state.value is None else state.value, state.present
