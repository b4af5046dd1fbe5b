"""Tensor's methods and properties that are not functions too: gradients, values and axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracer.core import views
from tracer.core.autograd import gradients, tape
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
    """A view of all of `x`, cut off from the tape."""
    result = copy_of(x)
    views.link(result, x, (), tracks=False)
    return result


@method(Tensor)
def set_value(x: Tensor, value: Any) -> None:
    """Replace the numbers by others of the same shape. The tape does not see it."""
    x._require_writable()
    assign_all([x], [_successor(x, value)])


def _successor(x: Tensor, value: Any) -> Tensor:
    new = value_for(x, value)
    if new.shape != x.shape:
        raise ValueError(located(f"set_value: the tensor is {x.shape}, the value {new.shape}."))
    return placed_like(new, x)


@method(Tensor)
def copy_(x: Tensor, src: Tensor, blocking: bool = True) -> Tensor:
    """`set_value`, returning the tensor. No gradient flows to `src`."""
    set_value(x, src)
    return x


def _set_data(x: Tensor, value: Any) -> None:
    new = _successor(x, value)
    views.move_out(x)
    assign_all([x], [new])


@tensor_property("data", _set_data)
def _data(x: Tensor) -> Tensor:
    """`detach()`. Assigning to it gives `x` new memory, and leaves its views the old."""
    return detach(x)


@tensor_property("T")
def _reversed_axes(x: Tensor) -> Tensor:
    """The tensor with its axes reversed."""
    return manipulation.transpose(x, range(x.ndim)[::-1])


@tensor_property("mT")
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
