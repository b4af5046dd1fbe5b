"""Tensor's methods and properties that are not functions too: gradients, values and axes."""

from __future__ import annotations

import sys
import weakref
from typing import Any

import numpy as np

from tracer.core import gradients, tape, views
from tracer.core.dispatch import copy_of, value_for
from tracer.core.errors import located
from tracer.core.tensor import Tensor, assign_all, placed_like
from tracer.ragged import Ragged
from tracer.tensor import manipulation
from tracer.tensor.declarations import method, tensor_property


@method(Tensor)
def backward(x: Tensor, grad_tensor: Tensor | None = None, retain_graph: bool = False) -> None:
    """Add the gradient of `x` (of its sum, unless `grad_tensor` weights it) to every leaf's."""
    tape.backward([x], [grad_tensor], retain_graph)


@method(Tensor)
def gradient(x: Tensor) -> np.ndarray | None:
    """`x.grad` as a NumPy array, or None."""
    found = gradients.get_gradient(x)
    return None if found is None else found.numpy()


@method(Tensor)
def detach(x: Tensor) -> Tensor:
    """The same numbers, cut off from the tape."""
    return views.note(copy_of(x), x, views.DETACHED, sys._getframe(1))


@method(Tensor)
def set_value(x: Tensor, value: Any) -> None:
    """Replace the numbers by others of the same shape. The tape does not see it."""
    new = value_for(x, value)
    if new.shape != x.shape:
        raise ValueError(located(f"set_value: the tensor is {x.shape}, the value {new.shape}."))
    assign_all([x], [placed_like(new, x)])


@method(Tensor)
def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    """`set_value`, returning the tensor. No gradient flows to `src`."""
    set_value(x, src)
    return x


@tensor_property("data", set_value)
def _data(x: Tensor) -> Tensor:
    """Detached; writing to it writes to the tensor."""
    view, owner, origin = copy_of(x), weakref.ref(x), x._view

    def write_through(written: Tensor) -> None:
        target = owner()
        if target is None and origin is not None:
            origin.warn_if_rearranged()
            target = origin.remade()
        if target is not None:
            set_value(target, written)

    view._on_write = write_through
    return view


@tensor_property("T")
@views.rearranging
def _reversed_axes(x: Tensor) -> Tensor:
    """The tensor with its axes reversed."""
    return manipulation.transpose(x, range(x.ndim)[::-1])


@tensor_property("mT")
@views.rearranging
def _matrix_transpose(x: Tensor) -> Tensor:
    """The tensor with its last two axes swapped."""
    return manipulation.transpose(x, -2, -1)


@method(Tensor, Ragged, aliases=["ndimension"])
def dim(x: Tensor) -> int:
    """The number of axes."""
    return x.ndim


method(Tensor)(tape.register_hook)
method(Tensor)(tape.retain_grads)
method(Tensor, aliases=["clear_grad"])(gradients.clear_gradient)
tensor_property("grad", gradients.set_gradient)(gradients.get_gradient)
